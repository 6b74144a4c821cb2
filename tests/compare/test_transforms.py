"""Differences under a transform: what they count as, what is said, and what an update keeps."""

import json

import pytest

from probe_matrix.compare.accepted import read_accepted
from probe_matrix.compare.baseline import updated
from probe_matrix.compare.causes import group_by_cause
from probe_matrix.compare.comparison import compare
from probe_matrix.output.ci import annotation_lines, junit, markdown
from probe_matrix.output.diff import terminal_lines
from probe_matrix.store.files import write_results
from support.results import cell, checks, command, results
from support.under import ONNX, failing, slow, tried, without_tool

PASSES = tried("vmap")
UNCHECKED = tried("vmap", "passed", "values-unchecked")
WRONG = tried("vmap", "wrong", "other-values", message="got 1, expected 2")
FAILS = failing("vmap", "run")


def run(*under, torch="2.6.0", **more):
    return results(torch, cell(under=under), **more)


def kinds(comparison):
    found = {"regression": comparison.regressions, "gain": comparison.gains}
    return [name for name, items in {**found, "change": comparison.changes}.items() for _ in items]


@pytest.fixture
def diff(tmp_path, capsys):
    def diff(old, new, *options):
        write_results(old, tmp_path / "old.json")
        write_results(new, tmp_path / "new.json")
        code, out, err = command(
            capsys, "diff", tmp_path / "old.json", tmp_path / "new.json", *options
        )
        return code, (out + err).replace(f"{tmp_path}/", "")

    return diff


@pytest.mark.parametrize(
    ("before", "after", "forwards", "backwards"),
    [
        (PASSES, FAILS, ["regression"], ["gain"]),
        (PASSES, WRONG, ["regression"], ["gain"]),
        (PASSES, tried("vmap", "crash", "died", "run"), ["regression"], ["gain"]),
        (slow(), FAILS, ["regression"], ["gain"]),
        (UNCHECKED, FAILS, ["regression"], ["gain"]),
        (PASSES, slow(), ["change"], ["gain"]),
        (PASSES, UNCHECKED, ["change"], []),
        (UNCHECKED, WRONG, ["change"], ["change"]),
        (FAILS, FAILS._replace(failed_op="aten::sort"), ["change"], ["change"]),
        (FAILS, FAILS._replace(message="in other words"), [], []),
        (PASSES, tried("vmap", "skipped", "not-tried"), ["change"], ["change"]),
        (FAILS, without_tool("vmap"), [], []),
    ],
)
def test_what_a_difference_counts_as(before, after, forwards, backwards):
    assert kinds(compare(run(before), run(after))) == forwards
    assert kinds(compare(run(after), run(before))) == backwards


def test_the_callers_of_one_operator_are_one_alert_that_names_the_packages():
    def callers(result, **packages):
        cells = (cell(op, under=(result,)) for op in ("torch.histc", "torch.Tensor.histc"))
        return results("2.6.0", *cells, **packages)

    newer = {**ONNX, "onnxscript": "0.3.0"}
    found = compare(callers(tried("onnx"), **ONNX), callers(failing(), **newer))
    [alert] = group_by_cause(found.regressions)
    assert alert.cause == "aten::histc fails under onnx, while it is translated to ONNX"
    texts = "\n".join(terminal_lines(found)), markdown(found), junit(found)
    for text in *texts, annotation_lines(found)[0]:
        assert "onnxscript went from 0.2.0 to 0.3.0" in text
        assert "--dtype float32 --under onnx" in text
        assert "no function" in text
    assert "torch.histc [CPU: float32] under onnx: passes -> fails" in texts[0]


def test_no_operator_is_blamed_for_a_failure_that_names_none():
    found = compare(run(tried("onnx")), run(failing(failed_op=None, message="bad opset")))
    assert "aten::" not in group_by_cause(found.regressions)[0].cause


@pytest.mark.parametrize(
    ("now", "said"),
    [
        ((), "Tried under onnx in old.json, but not in new.json"),
        ((without_tool(),), "but skipped in new.json (onnxruntime is not installed)"),
    ],
)
def test_an_answer_that_was_not_renewed_is_said_beside_no_regressions(diff, now, said):
    code, text = diff(run(tried("export"), tried("onnx")), run(tried("export"), *now))
    assert (code, said in text) == (0, True)
    assert text.endswith("0 changes (1 cell compared but 1 not under onnx)\n")


def test_a_tool_that_both_sides_lack_is_said(diff):
    assert "Neither side has an answer under onnx" in diff(*[run(without_tool())] * 2)[1]


def test_under_leaves_out_whatever_is_about_something_else(diff):
    old = results(
        "2.6.0",
        cell(under=(tried("onnx"), PASSES), checks=checks(values="passed")),
        cell("aten::abs", under=(tried("onnx"),)),
        cell("aten::neg"),
        cell("aten::sin"),
    )
    new = results(
        "2.7.0",
        cell(under=(failing(), FAILS), checks=checks(values="wrong")),
        cell("aten::abs", "refused"),
        cell("aten::neg", "refused"),
        cell("aten::sin"),
    )
    code, text = diff(old, new, "--under", "ONNX", "--json")
    found = json.loads(text)
    assert (code, found["compared"]) == (1, 2)
    removed, lost = found["regressions"]
    assert (removed["op"], removed["new"]) == ("aten::abs", "refused")
    fields = [lost[name] for name in ("under", "old_outcome", "outcome", "stage", "failed_op")]
    assert fields == ["onnx", "passed", "fails", "translation", "aten::histc"]
    assert found["notes"] == [
        "Neither side has an answer under onnx, so not compared: 1 cell, aten::sin on CPU with "
        "float32."
    ]


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ((), (), "old.json and new.json were not probed under onnx"),
        ((PASSES,), (tried("onnx"),), "old.json was not probed under onnx"),
        ((tried("onnx"),), (), "new.json was not probed under onnx"),
        ((tried("onnx"),), (without_tool(),), "onnxruntime is not installed"),
    ],
)
def test_under_never_says_no_regressions_of_what_was_not_probed(diff, before, after, said):
    code, text = diff(run(*before), run(*after), "--under", "onnx")
    assert (code, said in text, "no regressions" in text) == (2, True, False), text


def test_the_old_releases_of_the_record_were_not_probed(capsys):
    code, _, err = command(capsys, "diff", "1.4", "1.5", "--under", "onnx")
    assert (code, "were not probed under onnx" in err) == (2, True)


@pytest.mark.parametrize(
    ("fields", "accepted"),
    [
        ("op: add.Tensor", ["onnx", "vmap"]),
        ("op: add.Tensor, under: onnx", ["onnx"]),
        ("op: add.Tensor, outcome: wrong", ["vmap"]),
        ("failed_op: histc", ["onnx"]),
        ("op: add.Tensor, status: ok", []),
        ("op: add.Tensor, check: values", []),
    ],
)
def test_what_an_entry_accepts(tmp_path, fields, accepted):
    (tmp_path / "a.yaml").write_text(f"- {{{fields}, reason: known}}")
    found = compare(run(tried("onnx"), PASSES), run(failing(), WRONG))
    found = read_accepted(tmp_path / "a.yaml").apply(found)
    assert [each.under for each in found.accepted] == accepted


@pytest.mark.parametrize(("now", "packages"), [((), {}), ((without_tool(),), {"onnx": "9.0"})])
def test_an_update_keeps_what_it_could_not_try_with_the_versions_behind_it(now, packages):
    baseline = run(tried("onnx"), PASSES, **ONNX)
    after = updated(baseline, run(*now, FAILS, **packages))
    assert after.cells[0].under == (tried("onnx"), FAILS)
    assert after.environments == baseline.environments


def test_an_update_that_adds_onnx_to_some_cells_keeps_one_environment():
    baseline = results("2.6.0", cell(), cell("aten::abs"))
    after = updated(baseline, run(tried("onnx"), **ONNX))
    assert [each.onnxruntime for each in after.environments] == [ONNX["onnxruntime"]]
    assert len(after.cells) == 2


def test_an_update_with_other_packages_settles_the_alert():
    now = run(failing(), **{**ONNX, "onnxruntime": "2.0"})
    after = updated(run(tried("onnx"), **ONNX), now)
    assert after.environments == now.environments
    assert kinds(compare(after, now)) == []


@pytest.mark.parametrize(("after", "kind"), [(FAILS, "change"), (WRONG, "regression")])
def test_an_error_on_arguments_that_did_not_run_before_is_no_loss(after, kind):
    assert kinds(compare(run_with(PASSES, variant=1), run_with(after, variant=0))) == [kind]


def run_with(result, variant):
    return results("2.6.0", cell(under=(result,), recipe="same", variant=variant))
