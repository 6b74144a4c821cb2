"""The table of a run's transforms, in the terminal and in matrix.md."""

from probe_matrix.core.transforms import Transform
from probe_matrix.output.report import markdown_report, terminal_report
from probe_matrix.output.transforms import unanswered
from support.results import cell, results, side_by_side
from support.under import failing, slow, tried, without_tool

BREAK = tried("compile", "fails", "graph-break", "capture", failed_op="aten::item")


def rows(lines):
    return [" ".join(line.split()) for line in lines]


def test_nothing_short_of_a_plain_pass_reads_like_one():
    run = results(
        "2.6.0",
        cell("aten::a", under=(BREAK, failing(), slow())),
        cell("aten::b", under=(tried("compile", "passed", "values-unchecked"), without_tool())),
        cell("aten::c", key="SparseCPU", under=(tried("compile"),)),
        cell("aten::d", "refused"),
    )
    lines = rows(terminal_report(run))
    start = lines.index("operator on compile onnx vmap")
    assert lines[start + 2 : start + 6] == [
        "aten::a CPU graph break fails slow fallback",
        "aten::b CPU runs, values unchecked skipped not probed",
        "aten::c SparseCPU passes n/a n/a",
        "",
    ]
    text = " ".join(lines)
    assert "it fails while it is translated to ONNX, at aten::histc. no function" in text
    assert "onnxruntime is not installed" in text
    assert "partial" not in text
    assert "| fails (translation, aten::histc) |" in markdown_report(run)


def test_a_large_run_is_counted_and_its_failures_are_grouped():
    cells = [cell(f"aten::f{it}", under=(failing(message=f"node {it}"),)) for it in range(70)]
    lines = rows(terminal_report(results("2.6.0", *cells, cell(under=(tried("onnx"),)))))
    assert {"fails 70", "passes 1"} <= set(lines)
    assert "and 67 more: Under ONNX export" in " ".join(lines)
    assert "for aten::f0 on CPU: node 0" in lines


def test_each_release_has_its_row():
    old, new = results("2.6.0", cell(under=(slow(),))), results("2.7.0", cell())
    lines = rows(terminal_report(side_by_side(old, new)))
    assert "aten::add.Tensor CPU, 2.6.0 slow fallback" in lines
    assert "aten::add.Tensor CPU, 2.7.0 not probed" in lines


def test_text_stays_text():
    hostile = failing(failed_op="a|<b>\x1b[2J", message="::error::[x](y) <i>\x1b[2J")
    run = results("2.6.0", cell(under=(hostile,)))
    assert not any(mark in markdown_report(run) for mark in ("<b>", "<i>", "a|", "[x]", "\x1b"))
    assert not any("\x1b" in it or it.strip().startswith("::") for it in terminal_report(run))


def test_a_transform_without_an_answer_is_a_warning():
    run = results("2.6.0", cell(under=(without_tool(), slow())))
    untried, skipped = unanswered(run, [Transform.EXPORT, Transform.ONNX, Transform.VMAP])
    assert untried.startswith("nothing was tried under export:")
    assert skipped == "onnx was skipped for 1 cell of torch 2.6.0: onnxruntime is not installed"
