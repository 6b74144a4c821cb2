"""The one file that holds a run on a device."""

import json
import lzma
import zipfile
from dataclasses import replace

import pytest

from probe_matrix.core.keys import key_named
from probe_matrix.core.outcomes import EDITION
from probe_matrix.core.usage_error import InputError
from probe_matrix.store import archive as module
from probe_matrix.store.archive import NAME, Archive, Part, Progress
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.record import Record
from support.results import cell, checks, results

RUN = results("2.6.0", cell("aten::abs", key="CUDA"), cell("aten::neg", "refused", "CUDA"))
ABS, NEG = RUN.cells


def saved(path, *cells):
    archive = Archive(replace(RUN, cells=()), Progress())
    for each in cells:
        archive.add(Part.PROBED, each)
    archive.save(path)
    return path


def test_a_later_line_replaces_an_earlier_one_and_derived_cells_stay_apart(tmp_path):
    archive = Archive.read(saved(tmp_path / "a.zip", ABS, NEG))
    checked = ABS._replace(checks=checks(values="passed"))
    derived = ABS._replace(status=cell(status="registered").status)
    archive.add(Part.PROBED, checked)
    archive.add(Part.DERIVED, derived)
    archive.save(tmp_path / "a.zip")
    found = read_results(tmp_path / "a.zip")
    assert (found.cells, found.partial) == ([checked, NEG], True)
    assert Archive.read(tmp_path / "a.zip").cells[Part.DERIVED] == {ABS.id: derived}


def test_in_a_folder_it_wins_over_older_results(tmp_path):
    write_results(replace(RUN, cells=[NEG]), tmp_path / "results.jsonl.xz")
    saved(tmp_path / NAME, ABS)
    assert read_results(tmp_path).cells == [ABS]


def test_a_save_that_is_cut_leaves_the_last_one_whole(tmp_path, monkeypatch):
    archive = Archive.read(saved(tmp_path / NAME, ABS))
    archive.add(Part.PROBED, NEG)

    def cut(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.replace", cut)
    with pytest.raises(KeyboardInterrupt):
        archive.save(tmp_path / NAME)
    assert read_results(tmp_path).cells == [ABS]


def as_a_run_has_it(cell):
    """What is made out of an older result when it is read depends on the key, and is not stored."""
    checks = (it._replace(late_excuse=None, edition=EDITION) for it in cell.checks)
    return cell._replace(checks=tuple(checks))


def test_the_cells_of_a_whole_release_fit_into_16_mb(tmp_path):
    """The CPU's cells stand for a GPU's, with the same long errors, and then their checks."""
    keys = ["CPU", "QuantizedCPU", "SparseCPU", "SparseCsrCPU", "NestedTensorCPU"]
    recorded = Record().load("2.11", keys)
    cells = [it._replace(key=key_named(it.key).on("cuda").name) for it in recorded.cells]
    cells = list(map(as_a_run_has_it, cells))
    archive = Archive(replace(recorded, cells=()), Progress())
    for each in cells:
        archive.add(Part.PROBED, each._replace(checks=()))
    for each in filter(lambda it: it.checks, cells):
        archive.add(Part.PROBED, each)
    archive.save(tmp_path / NAME)
    assert len(cells) > 45_000
    assert (tmp_path / NAME).stat().st_size < 8 << 20
    assert read_results(tmp_path).cells == cells


def rewritten(path, name, content):
    with zipfile.ZipFile(path) as file:
        members = {it: file.read(it) for it in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for member, data in {**members, name: content}.items():
            file.writestr(member, data)


BATCH = "cells/00001.jsonl.xz"


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("run.json", b"{}", "not the archive of a run"),
        ("run.json", b'{"probe-matrix-archive": 2}', "upgrade pytest-probe-matrix"),
        (BATCH, b"no xz", "damaged"),
        (BATCH, lzma.compress(b"[1]\n"), "damaged"),
        (BATCH, lzma.compress(json.dumps({**ABS.to_json(), "status": "x"}).encode()), "cell 1"),
        (BATCH, lzma.compress(b" " * 200_000), "decompresses to more than"),
    ],
    ids=["foreign", "newer", "bytes", "lines", "cell", "large"],
)
def test_a_bad_archive_is_named(tmp_path, monkeypatch, name, content, complaint):
    monkeypatch.setattr(module, "MAX_DECOMPRESSED", 100_000)
    rewritten(saved(tmp_path / NAME, ABS), name, content)
    with pytest.raises(InputError, match=f"{NAME}: .*{complaint}"):
        read_results(tmp_path)


def test_half_a_copy_is_named(tmp_path):
    path = saved(tmp_path / NAME, ABS)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        read_results(path)
