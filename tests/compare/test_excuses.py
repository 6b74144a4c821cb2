"""An excuse for one changed result must not hide another."""

import pytest

from probe_matrix.checks.registry import Check
from probe_matrix.checks.summaries.drift import DriftKind
from probe_matrix.checks.summaries.stored import ResultPart, TrialSummary, pack
from probe_matrix.compare.comparison import compare
from support.results import cell, checks, results


def number(value, name="result", **more):
    return ResultPart(name, "float32", (), [value], 1e-5, **more)


def trial(check, *parts, name="plain", **more):
    return TrialSummary(Check(check), name, name, parts, **more)


def run(*trials, op="shop::scale", cpu="AVX512", **outcomes):
    made = cell(op, checks=checks(**outcomes), summaries=pack(trials))
    return results("2.6.0", made, cpu_capability=cpu)


def alerts(old, new):
    return [(it.check, it.drift.kind, it.drift.trial) for it in compare(old, new).regressions]


@pytest.mark.parametrize(("outcome", "is_alert"), [("passed", True), ("skipped", False)])
def test_a_mended_result_excuses_no_gradient_that_was_right(outcome, is_alert):
    wrong, mended = trial("values", number(3), reference=[number(2)]), trial("values", number(2))
    old = run(wrong, trial("backward", number(1)), values="wrong", backward=outcome)
    new = run(mended, trial("backward", number(5)), values="passed", backward=outcome)
    assert alerts(old, new) == [("backward", DriftKind.OTHER_VALUES, "plain")] * is_alert
    assert [it.check for it in compare(old, new).gains] == ["values"]


def test_stray_memory_is_a_gap_and_excuses_no_overwritten_input():
    def wrong(*parts):
        return run(trial("values", *parts, reference=[number(2)]), op="aten::neg", values="wrong")

    stray = compare(wrong(number(3)), wrong(number(4)))
    assert not stray.regressions
    assert [it.partition(",")[0] for it in stray.gaps] == ["Wrong on both sides"]
    assert not compare(wrong(number(3)), wrong(number(3))).gaps
    overwrites = wrong(number(4), number(0, "the argument self", is_undeclared=True))
    assert alerts(wrong(number(3)), overwrites) == [("values", DriftKind.OVERWRITES, "plain")]


def test_a_machine_that_fails_in_one_trial_does_not_excuse_the_next():
    def later(value):
        lost = trial("values", error="RuntimeError: GPU is lost")
        return run(lost, trial("values", number(value), name="large"), values="passed")

    old = run(trial("values", number(1)), trial("values", number(1), name="large"), values="passed")
    assert [it.blames_machine for it in compare(old, later(1)).changes] == [True]
    assert alerts(old, later(1)) == []
    assert alerts(old, later(2)) == [("values", DriftKind.OTHER_VALUES, "large")]


@pytest.mark.parametrize("is_illegal", [True, False])
def test_a_lesser_processor_excuses_only_an_illegal_instruction(is_illegal):
    crash = trial("values", error="it died", crashed=True, met_illegal_instruction=is_illegal)
    old = run(trial("values", number(1)), values="passed")
    assert bool(alerts(old, run(crash, cpu="AVX2", values="passed"))) is not is_illegal
