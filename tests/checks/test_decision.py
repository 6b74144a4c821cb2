"""The decision is pure, so each of its rules can be shown without a process."""

import pytest

from probe_matrix.checks.decision import CpuQuestion, Purpose, Replies, Subject, decide
from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.registry import Check
from probe_matrix.checks.trial import Basis, Trial
from probe_matrix.core.cell import Target
from probe_matrix.core.outcomes import CheckResult
from probe_matrix.core.status import Fault
from probe_matrix.core.verdict import Observation

SAME = Ending(Stage.SAME_VALUES)
OTHER = Ending(Stage.OTHER_VALUES, difference="result has other values")
OTHER_FORM = Ending(Stage.OTHER_FORM, difference="result has the shape [1], not [2]")
REJECTED = Ending(Stage.REFERENCE, Observation(exception="RuntimeError", message="no"))
RAISED = Ending(Stage.CALL, Observation(called=True, exception="RuntimeError", message="boom"))
SMALL, LARGE = Trial(name="small"), Trial(name="large")


def died(signal=None, fault=Fault.SIGNAL):
    return Ending(Stage.CALL, Observation(called=True, fault=fault, signal=signal, message="died"))


def outcome(answer, references, key="CPU", cpu_is_wrong=False, **facts):
    """Answers every question with `answer(question)`, and gives the result and the questions."""
    subject = Subject(
        Check.VALUES, "aten::sin", Target(key), references, str, has_decomposition=True, **facts
    )
    replies = Replies()
    while not isinstance(step := decide(subject, replies), CheckResult):
        assert step not in replies.endings, "it asked again"
        if isinstance(step, CpuQuestion):
            replies.wrong_on_cpu[step] = cpu_is_wrong
        else:
            replies.endings[step] = answer(step)
    assert decide(subject, replies) == step
    return step, list(replies.endings)


def by_basis(**endings):
    return lambda question: endings[question.basis.name.lower()]


@pytest.mark.parametrize(
    ("endings", "expected", "reason"),
    [
        ({"wider": SAME}, "passed", None),
        ({"wider": OTHER, "decomposition": SAME}, "passed", None),
        ({"wider": OTHER, "decomposition": OTHER}, "wrong", "other-values"),
        ({"wider": OTHER, "decomposition": Ending(Stage.SAME_KERNEL)}, "wrong", "other-values"),
        ({"wider": REJECTED}, "skipped", "reference-raised"),
        ({"plain": OTHER_FORM, "wider": SAME}, "wrong", "other-form"),
        ({"decomposition": RAISED}, "skipped", "no-reference"),
        ({"other_dtype": SAME}, "skipped", "no-reference"),
        ({"decomposition": OTHER, "other_dtype": SAME}, "skipped", "references-disagree"),
        ({"wider": Ending(Stage.RANDOM)}, "skipped", "random"),
        ({"wider": RAISED}, "fails", "raised"),
        ({"wider": Ending(Stage.NO_GRADIENT)}, "fails", "no-gradient"),
        ({"wider": died("SIGSEGV")}, "crash", "died"),
        ({"wider": died("SIGILL")}, "crash", "illegal-instruction"),
        ({"wider": died(fault=Fault.HANG)}, "crash", "hang"),
    ],
)
def test_what_the_references_say_decides(endings, expected, reason):
    result, _ = outcome(by_basis(**endings), {SMALL: [Basis[it.upper()] for it in endings]})
    assert (result.outcome, result.reason) == (expected, reason)


def test_a_failure_names_its_trial_and_the_first_reference_that_disagreed():
    references = dict.fromkeys((SMALL, LARGE), (Basis.WIDER, Basis.DECOMPOSITION))
    result, _ = outcome(lambda it: OTHER if it.trial is LARGE else SAME, references)
    assert (result.outcome, result.trial, result.reference) == ("wrong", "large", "wider")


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

    assert outcome(answer, {SMALL: [Basis.WIDER]})[0].outcome == expected


def test_a_fallback_trial_is_made_only_if_no_call_was():
    fallback = Trial(name="fallback", is_fallback=True)
    references = dict.fromkeys((SMALL, fallback), (Basis.WIDER,))
    assert [it.trial for it in outcome(lambda _: SAME, references)[1]] == [SMALL]
    result, _ = outcome(lambda it: REJECTED if it.trial is SMALL else RAISED, references)
    assert (result.outcome, result.trial) == ("fails", "fallback")


def test_a_device_does_not_pass_by_agreeing_with_a_wrong_cpu_or_by_falling_back_to_it():
    answer, references = by_basis(cpu=SAME, wider=OTHER), {SMALL: [Basis.CPU, Basis.WIDER]}
    assert outcome(answer, references, "CUDA")[0].outcome == "passed"
    assert outcome(answer, references, "CUDA", fell_back=True)[0].reason == "fell-back"
    result, _ = outcome(answer, references, "CUDA", cpu_is_wrong=True)
    assert (result.outcome, result.message.endswith("as on the CPU")) == ("wrong", True)
