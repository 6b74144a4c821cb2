"""Damage to a journal costs only the lines that it hit."""

import json
from contextlib import closing

import pytest

from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Status
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.files import read_results
from probe_matrix.store.journal import NAME, Journal
from support.results import cell

BUILD = Environment("torch-2.6.0+cpu-py3.11-linux-x86_64", "2.6.0+cpu", "3.11", "linux-x86_64")
CELLS = [cell(f"aten::op{number:03}")._replace(environment=BUILD.id) for number in range(101)]
DAMAGE = {
    "garbage": lambda line: b"garbage\n",
    "cut": lambda line: line[:60] + b"\n",
    "cut, and joined to the next": lambda line: line[:60],
    "bad bytes": lambda line: line[:70] + b"\xff\xfe" + line[70:],
    "zeros": lambda line: b"\0" * len(line),
    "an object that is no cell": lambda line: b'{"a": 1}\n',
    "a list": lambda line: b"[1, 2]\n",
    "the end of the list": lambda line: b"]}\n",
    "nested too deeply": lambda line: b"[" * 100_000 + b"\n",
    "an unknown status": lambda line: line.replace(b'"ok"', b'"oj"').replace(b'"id"', b'"ix"'),
}


@pytest.fixture
def lines(tmp_path):
    with closing(Journal(tmp_path, Results([BUILD], []))) as journal:
        for each in CELLS:
            journal.add(each)
    return (tmp_path / NAME).read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("number", [1, 10])
def test_the_other_lines_are_read_with_a_message(tmp_path, lines, caplog, kind, number):
    lines[number - 1] = DAMAGE[kind](lines[number - 1])
    (tmp_path / NAME).write_bytes(b"".join(lines))
    found = read_results(tmp_path)
    assert found.cells == [each for place, each in enumerate(CELLS, 2) if place != number]
    assert (found.partial, found.environments) == (True, [BUILD])
    assert f"1 damaged line (line {number})" in caplog.text


def test_a_last_line_that_is_still_being_written_is_no_damage(tmp_path, lines, caplog):
    (tmp_path / NAME).write_bytes(b"".join(lines)[:-20])
    assert (read_results(tmp_path).cells, caplog.text) == (CELLS[:-1], "")


def test_a_newer_format_and_a_file_without_a_cell_are_refused(tmp_path, lines):
    newer = json.dumps({**json.loads(lines[0]), "format": 99}).encode() + b"\n"
    for content, cause in (b"".join([newer, *lines[1:]]), "newer than"), (b"{}\n", "not a results"):
        (tmp_path / NAME).write_bytes(content)
        with pytest.raises(InputError, match=cause):
            read_results(tmp_path)


def test_it_is_read_on_top_of_a_complete_run(tmp_path, lines):
    refused = [each._replace(status=Status.REFUSED) for each in CELLS]
    extra = CELLS[0]._replace(op="aten::z")
    earlier = Results([BUILD], [*refused, extra])
    (tmp_path / "results.json").write_text(json.dumps(earlier.to_json()))
    found = read_results(tmp_path)
    assert (found.cells, found.partial) == ([*CELLS, extra], True)
