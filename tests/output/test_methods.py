"""Dry runs and PyTorch's own lists in a run's report, in `show` and in `findings`."""

import re

import pytest

from probe_matrix.lookup.support import support
from probe_matrix.output.findings import defects
from probe_matrix.output.report import markdown_report, terminal_report
from support.methods import history, known, record_with
from support.results import command, results, side_by_side

WORDS = {
    "dry-own": "accepted+",
    "dry-resolved": "accepted+",
    "dry-inner": "no-kernel+ in other",
    "dry-refused": "refused+",
    "dry-read-back": "inconclusive+",
    "listed": "tested^",
    "listed-not": "refused^",
}


@pytest.mark.parametrize("way", WORDS)
def test_the_table_says_how_a_cell_is_known_and_the_legend_explains_it(way):
    found = results("2.14.1", known(way))
    text = "\n".join(terminal_report(found))
    assert re.search(rf"^aten::qr +{re.escape(WORDS[way])}$", text, re.MULTILINE)
    assert f"| `aten::qr` | {WORDS[way]} |" in markdown_report(found)
    meaning = r"^\+ +dry run" if way.startswith("dry") else r"^\^ +not executed"
    assert re.search(meaning, text, re.MULTILINE)
    assert not re.search(r"\bok\b|a kernel was reached" if way == "listed-not" else r"\bok\b", text)
    assert max(map(len, text.splitlines())) <= 100


def test_a_summary_counts_accepted_calls_apart_and_names_the_dry_run():
    ways = ["dry-own"] * 300 + ["dry-refused"] * 200 + ["own"]
    cells = [known(way, f"aten::op{number}") for number, way in enumerate(ways)]
    lines = [line.split() for line in terminal_report(results("2.14.1", *cells))]
    assert ["cells", "on", "refused", "accepted", "registered"] in lines
    assert ["CUDA", "(dry", "run)", "200", "300", "1"] in lines


def test_a_summary_does_not_say_that_a_declared_refusal_reached_a_kernel():
    cells = [known("listed-not", f"aten::op{number}", "MPS") for number in range(500)]
    text = "\n".join(terminal_report(results("2.14.1", *cells)))
    assert "refused (declared)  PyTorch's own tests" in text
    assert "a kernel was reached" not in text


def test_a_death_in_a_dry_run_is_not_listed_before_the_real_failures():
    callers = known("dry-inner", "aten::b"), known("dry-inner", "aten::c")
    lines = terminal_report(results("2.14.1", known("dry-died", "aten::a"), *callers))
    assert "aten::other has no CUDA kernel" in lines[lines.index("Where it fails:") + 1]


@pytest.mark.parametrize(
    ("ways", "differ"),
    [
        (("own", "dry-refused"), False),
        (("own", "dry-own", "own"), False),
        (("own", "dry-missing"), True),
        (("dry-own", "own", "dry-refused"), True),
    ],
)
def test_releases_differ_only_where_pytorch_does(ways, differ):
    parts = [results(f"2.{minor}.0", known(way)) for minor, way in enumerate(ways)]
    assert any(it.startswith("! CUDA") for it in terminal_report(side_by_side(*parts))) is differ


def test_a_process_that_dies_in_a_dry_run_is_no_finding():
    assert list(defects([known("dry-crash")])) == []
    assert list(defects([known("dry-crash", evidence="executed")]))


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    return record_with(tmp_path, history("own", "dry-refused", "own"))


def test_show_tells_dtypes_apart_and_warns_that_other_releases_were_not_tried(record, capsys):
    out = command(capsys, "show", "aten::qr", "--key=CUDA")[1]
    assert out.splitlines()[2:8] == [
        "  CUDA  float32   2.12      registered",
        "                  2.13      accepted (dry-run)",
        "                  2.14      registered",
        "        bfloat16  2.12      registered",
        "                  2.13      refused (dry-run)",
        "                  2.14      registered",
    ]
    assert "It may still fail on a GPU" in out
    assert "Only some of these releases" in out


def test_a_release_that_was_not_tried_is_not_called_free_of_refusals(record, capsys):
    out = command(capsys, "show", "--key=CUDA", "--status=refused")[1]
    assert "torch 2.14.0; they are: registered. A registered kernel that was not tried" in out


def test_a_list_of_layers_is_for_the_newest_release_that_has_their_dtype(record, capsys):
    layer = known("dry-own", "torch.nn.Linear")
    record.store(results("2.15.0", layer, layer._replace(dtype="bfloat16")))
    record.store(results("2.16.0", known("resolved", "torch.nn.Linear")))
    assert "in torch 2.15.0." in command(capsys, "show", "nn.[A-Z]*", "--dtype=bfloat16")[1]
    assert "in torch 2.16.0." in command(capsys, "show", "nn.[A-Z]*")[1]


def test_an_accepted_call_is_not_among_those_that_are_ok(record, capsys):
    out = command(capsys, "show", "--key=CUDA", "--status=ok", "--torch=2.13")[1]
    assert out.startswith("No such cell is ok")
    [found] = support("aten::qr", "CUDA", "float32", record=record)
    assert found.at("2.13") == "registered"
