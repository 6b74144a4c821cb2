"""`diff` and `merge` say the same when the cells do not fit in memory."""

import json
import random
import tempfile
from dataclasses import replace

import pytest

from probe_matrix.store import storeroom
from probe_matrix.store.files import write_results
from probe_matrix.store.record import Record
from support.results import cell, command, results


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record = Record()
    ops = record.operators()[::150]
    for name, releases in ("old", ["1.13", "2.6"]), ("new", ["2.1", "2.14"]):
        found = record.lookup(ops, releases)
        write_results(found, tmp_path / f"{name}.json")
    # A part of the same run, with the cells of an operator far apart.
    write_results(replace(found, cells=found.cells[::3]), tmp_path / "shuffled.json")
    head, start, rest = (tmp_path / "shuffled.json").read_text().partition('"cells": [\n')
    lines, end, tail = rest.partition("\n],")
    shuffled = random.Random(0).sample(lines.split(",\n"), lines.count(",\n") + 1)
    (tmp_path / "shuffled.json").write_text(head + start + ",\n".join(shuffled) + end + tail)
    return tmp_path


def test_the_answers_do_not_depend_on_the_memory(inputs, monkeypatch, capsys):
    def answers():
        return (
            command(capsys, "diff", "old.json", "new.json", "--json"),
            command(capsys, "diff", "new.json", "shuffled.json", "--all"),
            command(capsys, "merge", "old.json", "shuffled.json", "new.json", "-o", "all.json"),
            (inputs / "all.json").read_text(),
        )

    in_memory = answers()
    assert json.loads(in_memory[0][1])["changes"]
    monkeypatch.setattr(storeroom, "MEMORY", 0)
    assert answers() == in_memory


def test_a_cell_that_is_given_twice_is_found_in_the_file(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(storeroom, "MEMORY", 0)
    path = tmp_path / "r.json"
    write_results(results("2.6.0", cell("a::a"), cell("a::b"), cell("a::c", "crash")), path)
    path.write_text(path.read_text().replace("a::c", "a::a"))
    code, _, error = command(capsys, "diff", path, path)
    assert code == 2
    assert "given twice, with different results" in error


def test_a_temporary_folder_that_cannot_be_written_is_explained(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(storeroom, "MEMORY", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    write_results(results("2.6.0", cell()), tmp_path / "r.json")
    code, _, error = command(capsys, "diff", tmp_path / "r.json", tmp_path / "r.json")
    assert code == 2
    assert "TMPDIR" in error
