"""The decision is pure, so each of its rules can be shown without a process."""

import pytest

from probe_matrix.checks.decision import decide
from probe_matrix.checks.endings import Ending, Glimpse, Stage
from probe_matrix.checks.inquiry import CpuQuestion, Purpose, Replies, Subject
from probe_matrix.checks.registry import Check
from probe_matrix.checks.trial import Basis, Special, Trial
from probe_matrix.core.cell import Target
from probe_matrix.core.outcomes import CheckResult
from probe_matrix.core.status import Fault
from probe_matrix.core.verdict import Observation

SAME = Ending(Stage.SAME_VALUES)
OTHER = Ending(Stage.OTHER_VALUES, message="result has other values")
OTHER_FORM = Ending(Stage.OTHER_FORM, message="result has the shape [1], not [2]")
UNCOVERED = Ending(Stage.UNCOVERED)
REJECTED = Ending(Stage.REFERENCE, Observation(exception="RuntimeError", message="no"))
RAISED = Ending(Stage.CALL, Observation(called=True, exception="RuntimeError", message="boom"))
SMALL, LARGE = Trial(name="small"), Trial(name="large")
NEW = Trial(name="new", is_variation=True)


def died(signal=None, fault=Fault.SIGNAL):
    return Ending(Stage.CALL, Observation(called=True, fault=fault, signal=signal, message="died"))


def outcome(answer, trials, bases, key="CPU", cpu_is_wrong=False, **facts):
    """Answers every question with `answer(question)`, and gives the result and the questions."""
    subject = Subject(Check.VALUES, "aten::sin", Target(key), trials, lambda _: bases, str, **facts)
    replies = Replies()
    while not isinstance(step := decide(subject, replies), CheckResult):
        for question in step:
            assert question not in replies.endings, "it asked again"
            if isinstance(question, CpuQuestion):
                replies.wrong_on_cpu[question] = cpu_is_wrong
            else:
                replies.endings[question] = answer(question)
    assert decide(subject, replies) == step
    return step, list(replies.endings)


def by_basis(endings, key="CPU", **facts):
    def answer(question):
        return endings[question.basis.name.lower()]

    return outcome(answer, [SMALL], [Basis[it.upper()] for it in endings], key, **facts)[0]


@pytest.mark.parametrize(
    ("endings", "expected", "reason"),
    [
        ({"wider": SAME}, "passed", None),
        ({"decomposition": SAME, "wider": OTHER}, "passed", None),
        ({"decomposition": OTHER, "wider": OTHER}, "wrong", "other-values"),
        ({"decomposition": UNCOVERED, "wider": OTHER}, "wrong", "other-values"),
        # The same kernel in another dtype clears nobody, but another independent reference does.
        ({"numpy": OTHER, "wider": SAME}, "wrong", "other-values"),
        ({"numpy": OTHER, "decomposition": SAME, "wider": SAME}, "passed", None),
        ({"numpy": SAME, "plain": OTHER_FORM}, "passed", None),
        ({"numpy": OTHER, "plain": REJECTED}, "skipped", "reference-raised"),
        ({"wider": SAME, "functional": OTHER}, "wrong", "other-values"),
        ({"wider": REJECTED}, "skipped", "reference-raised"),
        ({"plain": OTHER_FORM, "wider": SAME}, "wrong", "other-form"),
        # An independent reference takes inputs that are not valid, but none excuses a crash.
        ({"numpy": RAISED, "wider": REJECTED}, "skipped", "reference-raised"),
        ({"numpy": RAISED, "wider": REJECTED, "home": RAISED}, "fails", "raised"),
        ({"numpy": died("SIGSEGV"), "wider": REJECTED}, "crash", "died"),
        ({"other_dtype": SAME}, "skipped", "no-reference"),
        ({"wider": Ending(Stage.RANDOM)}, "skipped", "random"),
        ({"wider": RAISED}, "fails", "raised"),
        ({"wider": Ending(Stage.NO_GRADIENT)}, "fails", "no-gradient"),
        ({"wider": died("SIGSEGV")}, "crash", "died"),
        ({"wider": died("SIGILL")}, "crash", "illegal-instruction"),
        ({"wider": died(fault=Fault.HANG)}, "crash", "hang"),
    ],
)
def test_what_the_references_say_decides(endings, expected, reason):
    result = by_basis(endings)
    assert (result.outcome, result.reason) == (expected, reason)


@pytest.mark.parametrize(
    ("endings", "is_independent"),
    [
        ({"numpy": SAME}, True),
        ({"numpy": UNCOVERED, "decomposition": SAME}, True),
        ({"counterpart": SAME}, True),
        ({"numpy": OTHER, "decomposition": SAME}, False),
        ({"numpy": UNCOVERED, "wider": SAME}, False),
        ({"plain": SAME}, False),
        ({"other_dtype": SAME, "functional": SAME}, False),
    ],
)
def test_only_a_reference_that_shares_no_formula_is_independent(endings, is_independent):
    result = by_basis(endings)
    assert (result.outcome, result.independent) == ("passed", is_independent)


def test_a_pass_is_as_weak_as_its_weakest_trial():
    def answer(question):
        return UNCOVERED if question == (LARGE, Basis.NUMPY, Purpose.FIRST) else SAME

    result, _ = outcome(answer, [SMALL, LARGE], [Basis.NUMPY, Basis.WIDER])
    assert (result.independent, result.message) == (False, "agrees with wider")


def test_a_pass_says_which_package_would_have_given_more():
    assert by_basis({"wider": SAME}, lacking="SciPy").message.endswith("SciPy is not installed")


def test_a_failure_names_its_trial_and_the_first_reference_that_disagreed():
    bases = [Basis.NUMPY, Basis.DECOMPOSITION, Basis.WIDER]
    result, _ = outcome(lambda it: OTHER if it.trial is LARGE else SAME, [SMALL, LARGE], bases)
    assert (result.outcome, result.trial, result.reference) == ("wrong", "large", "numpy")


def test_a_failure_has_the_first_edition_that_would_have_found_it():
    assert by_basis({"numpy": OTHER, "wider": OTHER}).edition == 1
    assert by_basis({"numpy": OTHER, "wider": SAME}).edition == 2
    assert outcome(lambda _: OTHER, [NEW], [Basis.WIDER])[0].edition == 2
    result, _ = outcome(
        lambda it: OTHER if it.trial is NEW else RAISED, [NEW, SMALL], [Basis.WIDER]
    )
    assert (result.trial, result.edition) == ("small", 1)


@pytest.mark.parametrize(
    ("first", "agrees_when", "expected"),
    [
        (OTHER, Purpose.NUDGED, "skipped"),
        (OTHER, Purpose.REPEAT_DIFFERENCE, "passed"),
        (RAISED, Purpose.REPEAT_ERROR, "passed"),
    ],
)
def test_a_failure_has_to_outlast_rounding_and_a_fresh_process(first, agrees_when, expected):
    def answer(question):
        return SAME if question.purpose is agrees_when else first

    assert outcome(answer, [SMALL], [Basis.WIDER])[0].outcome == expected


@pytest.mark.parametrize("first", [OTHER, RAISED])
def test_the_trials_after_one_that_a_fresh_process_clears_are_still_made(first):
    later = Trial(name="later", after=SMALL.name)
    repeats = Purpose.REPEAT_ERROR, Purpose.REPEAT_DIFFERENCE

    def answer(question):
        if question.trial is later:
            return OTHER
        return SAME if question.purpose in repeats else first

    result, _ = outcome(answer, [SMALL, later], [Basis.WIDER])
    assert (result.outcome, result.trial) == ("wrong", "later")


def test_what_is_documented_or_needs_the_largest_value_is_no_fault_and_no_pass():
    result = by_basis({"wider": RAISED}, documented={"boom": "it cannot"})
    assert (result.outcome, result.reason, result.trial) == ("skipped", "documented", "small")
    limits = Trial(special=Special.LIMITS, name="limits")

    def answer(question):
        return OTHER if question.trial is limits else SAME

    result, _ = outcome(answer, [SMALL, limits], [Basis.WIDER], is_exact_at_extremes=True)
    assert (result.outcome, result.reason) == ("skipped", "at-limits")


def test_a_fallback_trial_is_made_only_if_no_call_was():
    fallback = Trial(name="fallback", is_fallback=True)
    trials, bases = [SMALL, fallback], [Basis.WIDER]
    assert [it.trial for it in outcome(lambda _: SAME, trials, bases)[1]] == [SMALL]
    result, _ = outcome(lambda it: REJECTED if it.trial is SMALL else RAISED, trials, bases)
    assert (result.outcome, result.trial) == ("fails", "fallback")


def test_a_larger_input_is_tried_only_if_the_result_leaves_room():
    larger = Trial(name="larger", after="small", after_at_most=100)
    for elements, asked in ((100, 2), (101, 1)):
        ending = SAME._replace(elements=elements)
        assert len(outcome(lambda _: ending, [SMALL, larger], [Basis.NUMPY])[1]) == asked  # noqa: B023


def test_an_argument_that_changes_nothing_proves_nothing():
    flag = NEW._replace(arguments=(("flag", True),), label="flag=True", control=SMALL, name="flag")
    other = flag._replace(arguments=(("eps", 0.25),), label="eps=0.25", name="eps")

    def answer(question):
        return SAME._replace(glimpse=(Glimpse("", [2.0 if question.trial is other else 1.0]),))

    assert outcome(answer, [flag], [Basis.NUMPY])[0].reason == "no-effect"
    assert outcome(answer, [flag, other], [Basis.NUMPY])[0].message.endswith("flag changed nothing")


def test_no_argument_is_blamed_for_what_fails_without_it():
    flag = NEW._replace(arguments=(("flag", True),), label="flag=True", control=SMALL)
    assert outcome(lambda _: RAISED, [flag], [Basis.WIDER])[0].outcome == "skipped"
    result, _ = outcome(lambda it: RAISED if it.trial is flag else SAME, [flag], [Basis.WIDER])
    assert (result.outcome, result.arguments) == ("fails", ("flag=True",))


def test_a_device_does_not_pass_by_agreeing_with_a_wrong_cpu_or_by_falling_back_to_it():
    endings = {"cpu": SAME, "wider": OTHER}
    assert by_basis(endings, "CUDA").outcome == "passed"
    assert by_basis(endings, "CUDA", fell_back=True).reason == "fell-back"
    result = by_basis(endings, "CUDA", cpu_is_wrong=True)
    assert (result.outcome, result.message.endswith("as on the CPU")) == ("wrong", True)
