"""A check whose outcome changed: the rule, its cause, accepting it, and updating a baseline."""

import pytest

from probe_matrix.compare.accepted import read_accepted
from probe_matrix.compare.baseline import updated
from probe_matrix.compare.causes import cause_of, group_by_cause
from probe_matrix.compare.comparison import compare
from probe_matrix.core.usage_error import InputError
from support.results import cell, checks, results


def run(release="2.6.0", **outcomes):
    return results(release, cell("aten::flip", checks=checks(**outcomes)))


def found(comparison):
    return [
        (each.kind, each.check)
        for each in (*comparison.regressions, *comparison.gains, *comparison.changes)
    ]


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("passed", "wrong", "regression"),
        ("passed", "fails", "regression"),
        ("passed", "crash", "regression"),
        ("wrong", "passed", "gain"),
        ("fails", "passed", "gain"),
        ("crash", "passed", "gain"),
        ("passed", "skipped", "change"),
        ("wrong", "skipped", "change"),
        ("skipped", "wrong", "change"),
        ("skipped", "passed", "change"),
        ("fails", "crash", "change"),
        ("wrong: by 1", "wrong: by 2", None),
        ("passed: float64", "passed: the CPU", None),
    ],
)
def test_the_rule(old, new, kind):
    assert found(compare(run(empty=old), run(empty=new))) == ([(kind, "empty")] if kind else [])


@pytest.mark.parametrize(
    ("recipe", "outcome", "kind"),
    [
        ("same", "fails", "change"),
        ("same", "wrong", "regression"),
        ("same", "crash", "regression"),
        ("other", "fails", "regression"),
    ],
)
def test_an_error_on_arguments_that_did_not_run_before_is_no_loss(recipe, outcome, kind):
    old = cell(recipe="same", variant=2, checks=checks(shapes="passed"))
    new = cell(recipe=recipe, checks=checks(shapes=outcome))
    assert found(compare(results("2.6.0", old), results("2.6.0", new))) == [(kind, "shapes")]


def test_a_check_that_only_one_side_made_is_not_compared_and_that_is_said():
    both = run(values="passed", empty="crash")
    for other in (run(), run(values="passed"), run(backward="wrong")):
        for comparison in (compare(other, both), compare(both, other)):
            assert found(comparison) == []
            assert any("were not made in" in it for it in comparison.gaps)


def test_a_call_that_stops_running_is_one_regression_whatever_it_passed():
    refused = results("2.6.0", cell("aten::flip", "refused"))
    assert found(compare(run(values="passed", empty="passed"), refused)) == [("regression", None)]
    assert found(compare(refused, run(values="wrong"))) == [("gain", None)]


def test_a_kernel_that_replaces_a_fallback_and_is_wrong_is_a_gain_and_a_regression():
    old = cell(key="CUDA", fallback="cpu", checks=checks(values="passed"))
    new = cell(key="CUDA", checks=checks(values="wrong"))
    comparison = compare(results("2.6.0", old), results("2.6.0", new))
    assert found(comparison) == [("regression", "values"), ("gain", None)]


def test_a_skipped_check_says_why():
    [change] = compare(run(values="passed"), run(values="skipped: it is random")).changes
    assert cause_of(change) == "a check is skipped now: it is random"


def test_a_changed_recipe_is_remarked_on_and_excuses_nothing():
    old = results("2.6.0", cell(recipe="a", checks=checks(values="passed")))
    new = results("2.6.0", cell(recipe="b", checks=checks(values="wrong")))
    [alert] = group_by_cause(compare(old, new).regressions)
    assert [row.remark for row in alert.rows()] == ["the recipe changed too"]


@pytest.mark.parametrize(
    ("dtype", "outcome", "kind"),
    [
        ("bfloat16", "wrong", "change"),
        ("float32", "wrong", "regression"),
        ("float32", "fails: needs AVX512", "change"),
        ("float32", "crash: killed by SIGILL", "change"),
        ("bfloat16", "crash: killed by SIGSEGV", "regression"),
    ],
)
def test_a_processor_with_fewer_instructions_excuses_what_depends_on_it(dtype, outcome, kind):
    old, new = (cell(dtype=dtype, checks=checks(values=it)) for it in ("passed", outcome))
    wide = results("2.6.0", old, cpu_capability="AVX512")
    assert found(compare(wide, results("2.6.0", new, cpu_capability="AVX2"))) == [(kind, "values")]
    assert compare(wide, results("2.6.0", new, cpu_capability="AVX512")).regressions


def test_checks_that_break_with_the_ordinary_values_are_one_alert_on_one_cell():
    old = run(values="passed", signed="passed", backward="passed", empty="passed")
    new = run(values="wrong", signed="wrong", backward="fails: no formula", empty="crash")
    alerts = group_by_cause(compare(old, new).regressions)
    assert [(each.cause, len(each.differences), each.cells) for each in alerts] == [
        ("aten::flip crashes on empty tensors", 1, 1),
        ("aten::flip gives a wrong result", 2, 1),
        ("fails in the backward pass: no formula", 1, 1),
    ]


@pytest.mark.parametrize(
    ("fields", "accepted"),
    [
        ("check: empty", ["empty"]),
        ("checks: [Values, non_contiguous]", ["values"]),
        ("outcome: wrong", ["values"]),
        ("check: empty, outcome: wrong", []),
        ("key: CUDA", [None, "values", "empty"]),
        ("status: ok", [None]),
        ("status: ok, check: values", ["values"]),
    ],
)
def test_an_accepted_list_can_name_a_check(tmp_path, fields, accepted):
    old = cell(key="CUDA", checks=checks(values="passed", empty="passed"))
    new = cell(key="CUDA", fallback="cpu", checks=checks(values="wrong", empty="fails"))
    (tmp_path / "a.yaml").write_text(f"- {{op: add, reason: r, {fields}}}")
    comparison = compare(results("2.6.0", old), results("2.6.0", new))
    applied = read_accepted(tmp_path / "a.yaml").apply(comparison)
    assert [each.check for each in applied.accepted] == accepted
    assert len(applied.regressions) == 3 - len(accepted)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [("check: valeus", "did you mean values"), ("outcome: passed", "outcome of a failed check")],
)
def test_a_mistake_in_an_accepted_check_is_named(tmp_path, fields, complaint):
    (tmp_path / "a.yaml").write_text(f"- {{op: add, reason: r, {fields}}}")
    with pytest.raises(InputError, match=complaint):
        read_accepted(tmp_path / "a.yaml")


@pytest.mark.parametrize("release", ["2.6.0", "2.7.1"])
def test_an_update_keeps_the_checks_that_the_run_did_not_make(release):
    baseline = run(values="passed", empty="passed")
    merged = updated(baseline, run(release, backward="fails", empty="crash")).cells[-1]
    assert merged.checks == checks(values="passed", backward="fails", empty="crash")
    assert updated(baseline, run(release)).cells[-1].checks == baseline.cells[0].checks


def test_an_update_drops_the_checks_of_a_call_that_no_longer_runs():
    refused = results("2.6.0", cell("aten::flip", "refused"))
    assert updated(run(values="passed"), refused) == refused


@pytest.mark.parametrize(
    ("op", "torch", "kind"),
    [
        ("aten::gelu", "2.6.0", "change"),
        ("aten::gelu", "2.7.1", "regression"),
        ("shop::gelu", "2.6.0", "regression"),
    ],
)
def test_an_unchanged_kernel_may_overflow_on_a_wider_processor(op, torch, kind):
    old = results("2.6.0", cell(op, checks=checks(extremes="passed")), cpu_capability="AVX2")
    new = results(torch, cell(op, checks=checks(extremes="wrong")), cpu_capability="AVX512")
    assert found(compare(old, new)) == [(kind, "extremes")]
