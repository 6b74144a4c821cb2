"""`bisect --under` on a made-up record, and its probing on the installed torch."""

import json
import sys
from pathlib import Path

import pytest

from probe_matrix.core.keys import parse_key
from probe_matrix.core.transforms import Transform
from probe_matrix.run.bisection import CellFinder
from probe_matrix.store.record import Record
from support.results import cell, command, results
from support.under import failing, slow, tried, without_tool

HISTORY = {
    "2.1.2": (failing(), slow()),
    "2.2.2": (failing(message="in other words"), slow()),
    "2.3.1": (without_tool(), slow()),
    "2.4.1": (tried("onnx"), slow()),
    "2.5.1": (tried("onnx"), tried("vmap")),
    "2.6.0": (),
}


@pytest.fixture
def bisect(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    for release, under in HISTORY.items():
        Record().store(results(release, cell(under=under)))

    def bisect(*options, bad="2.5"):
        ends = "--good=2.1", f"--bad={bad}", "--record-only"
        return command(capsys, "bisect", "add.Tensor", "--key=CPU", *ends, *options)

    return bisect


def test_a_release_that_skipped_the_transform_may_hide_the_change(bisect):
    code, out, _ = bisect("--under=onnx")
    assert code == 1
    assert "last good  2.2.2  ok, under onnx: fails (translation, aten::histc)" in out
    assert "undecided  2.3.1  ok, under onnx: skipped: onnxruntime is not installed" in out
    assert "first bad  2.4.1  ok, under onnx: passes" in out


def test_it_finds_the_end_of_a_slow_fallback(bisect):
    code, out, _ = bisect("--under=vmap", "--json")
    found = json.loads(out)
    assert (code, found["first_bad"], found["under"], found["reason"]) == (0, "2.5.1", "vmap", None)


@pytest.mark.parametrize(
    ("options", "bad", "cause"),
    [
        (["--under=onnx"], "2.6", "gives no verdict on the transform onnx: not probed under onnx"),
        (["--under=values"], "2.5", "follow it with --check"),
        (["--check=onnx"], "2.5", "follow it with --under"),
        (["--under=forward-ad", "--dtype=int64"], "2.5", "is not tried on CPU with int64"),
    ],
)
def test_a_search_without_an_answer_is_refused(bisect, options, bad, cause):
    code, _, err = bisect(*options, bad=bad)
    assert (code, cause in err) == (2, True), err


def test_a_probe_tries_the_transform_and_no_check():
    finder = CellFinder(
        "aten::relu", parse_key("CPU"), "float32", None, Record(), print, under=Transform.VMAP
    )
    found = finder._run(Path(sys.executable))
    assert ([(it.transform, it.outcome) for it in found.under], found.checks) == (
        [("vmap", "passed")],
        (),
    )
