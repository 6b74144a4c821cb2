"""Decides the outcome of a check from the verdicts on its trials. docs/checks.md has the rules.

`decide` is pure. Which experiment is worth making depends on the ones before it, so it gives either
the outcome or questions. The worker answers those, adds them to the `Replies`, and calls it again.
"""

from __future__ import annotations

from typing import Mapping, Sequence

from probe_matrix.checks.endings import Ending, Glimpse, Stage
from probe_matrix.checks.hearing import hear
from probe_matrix.checks.inquiry import (
    AnyQuestion,
    Purpose,
    Replies,
    Settled,
    Subject,
    Suspicion,
    Unanswered,
    Verdict,
)
from probe_matrix.checks.registry import Check
from probe_matrix.checks.trial import Basis, Special, Trial
from probe_matrix.checks.verdicts import (
    DIFFERENT,
    RAISED,
    agreed,
    at_limits,
    differed,
    raised,
    skipped,
    without_gradient,
)
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.outcomes import FIRST_EDITION, CheckReason, CheckResult, Outcome
from probe_matrix.errors.blame import denies_support, trouble_of

_MOST_ARGUMENTS = 6  # That a failed check names.
_TELLING = 0.01  # An argument has to move an element by this share, and by a few roundings.
_EXCUSED = (CheckReason.DOCUMENTED, CheckReason.AT_LIMITS)


def decide(subject: Subject, replies: Replies) -> CheckResult | list[AnyQuestion]:
    """A check fails with its worst trial, and otherwise passes if one trial does."""
    verdicts, questions = _verdicts(subject, replies)
    suspects = [(trial, it) for trial, it in verdicts.items() if isinstance(it, Suspicion)]
    # After a crash, each further trial might cost a process or a timeout.
    if questions and not any(it.ending.seen.fault for _, it in suspects):
        return questions
    suspects.sort(key=lambda pair: _urgency(pair[1]))
    for trial, suspicion in suspects:
        try:
            verdict = _confirmed(subject, replies, suspicion)
        except Unanswered as unanswered:
            return [unanswered.question]
        if verdict.result.failed:
            return _with_other_arguments(verdict.result, suspicion, [it for _, it in suspects])
        verdicts[trial] = verdict
        if _was_repeated(suspicion, replies):  # Trials that wait for this one may be due now.
            replies.verdicts[trial] = verdict
            return decide(subject, replies)
    settled = {trial: it for trial, it in verdicts.items() if isinstance(it, Settled)}
    return questions or _unless_failed(subject, settled)


def to_repeat_alone(results: Sequence[CheckResult]) -> list[Check]:
    """The passed checks that count only if they pass in fresh processes too.

    A call that is wrong for ordinary values may leave its result unset, in memory that holds an
    earlier, right result. An empty result has no memory.
    """
    ordinary = (result for result in results if result.check in (Check.VALUES, Check.SIGNED))
    if all(result.outcome is not Outcome.WRONG for result in ordinary):
        return []
    passed = (result.check for result in results if result.outcome is Outcome.PASSED)
    return [check for check in passed if check not in (Check.EMPTY, Check.SCHEMA, Check.FAKE)]


def _verdicts(subject: Subject, replies: Replies) -> tuple[dict[Trial, Verdict], list[AnyQuestion]]:
    """Those that can be given so far, and what the other trials are waiting for."""
    verdicts: dict[Trial, Verdict] = {}
    by_name: dict[str, Verdict] = {}
    waiting: set[str] = set()
    questions: dict[AnyQuestion, None] = {}
    for trial in subject.trials:
        if waiting and (trial.is_fallback or {trial.after, trial.instead_of} & waiting):
            waiting.add(trial.name)
        elif _is_due(trial, by_name):
            try:
                if trial not in replies.verdicts:
                    replies.verdicts[trial] = _verdict(subject, replies, trial)
                verdicts[trial] = by_name[trial.name] = replies.verdicts[trial]
            except Unanswered as unanswered:
                waiting.add(trial.name)
                questions[unanswered.question] = None
    return verdicts, list(questions)


def _is_due(trial: Trial, earlier: Mapping[str, Verdict]) -> bool:
    if trial.is_fallback:
        return not any(verdict.ending for verdict in earlier.values())
    if trial.instead_of:
        other = earlier.get(trial.instead_of)
        if not isinstance(other, Settled):
            return False
        if trial.has_empty_out:
            return other.result.reason is CheckReason.INPUTS_RAISED
        return other.ending is None or other.result.reason is CheckReason.NO_EFFECT
    if trial.after:
        other = earlier.get(trial.after)
        if not isinstance(other, Settled) or other.ending is None:
            return False
        if trial.after_at_most:
            return 0 < other.ending.elements <= trial.after_at_most
        return other.result.outcome is Outcome.PASSED
    return True


def _verdict(subject: Subject, replies: Replies, trial: Trial) -> Verdict:
    """A trial with a control says something only about the arguments in which the two differ."""
    if trial.control is None:
        return hear(subject, replies, trial)
    control = hear(subject, replies, trial.control)
    if isinstance(control, Suspicion):
        sentence = "the call fails on these inputs whatever its arguments"
        return Settled(skipped(subject.check, CheckReason.NOT_TRIED, sentence))
    if control.ending is None and trial.instead_of == "" and trial.control.shape:
        return control  # The next control has other inputs.
    verdict = hear(subject, replies, trial)
    if isinstance(verdict, Suspicion) or verdict.result.outcome is not Outcome.PASSED:
        return verdict
    if control.ending and verdict.ending and _look_alike(control.ending, verdict.ending):
        return Settled(skipped(subject.check, CheckReason.NO_EFFECT), verdict.ending)
    return verdict


def _look_alike(one: Ending, other: Ending) -> bool:
    if not one.glimpse or len(one.glimpse) != len(other.glimpse):
        return False
    return all(map(_is_alike, one.glimpse, other.glimpse))


def _is_alike(one: Glimpse, other: Glimpse) -> bool:
    share = max(_TELLING, 0.1 if "bfloat16" in one.form else 0)
    for x, y in zip(one.values, other.values):
        is_same = x == y or (x != x and y != y)
        if not is_same and not abs(x - y) <= share * min(max(abs(x), abs(y), 1), 1e30):
            return False
    return one.form == other.form


def _urgency(suspicion: Suspicion) -> tuple[int, ...]:
    """What an earlier edition would have reported comes first, and so is still reported."""
    if suspicion.is_of_first_edition:
        return (0,)
    ending = suspicion.ending
    return 1, ending.stage not in DIFFERENT, ending.seen.fault is None


def _confirmed(subject: Subject, replies: Replies, suspicion: Suspicion) -> Settled:
    """Its result is a failure if the suspicion outlasts rounding and a fresh process."""
    question, ending = suspicion.question, suspicion.ending
    if ending.stage is Stage.OTHER_VALUES:
        if _rounding_explains(subject, replies, suspicion):
            return suspicion.otherwise or Settled(
                skipped(subject.check, CheckReason.ROUNDING), ending
            )
        if question.trial.special is Special.LIMITS:
            return Settled(at_limits(subject, question, ending), ending)
    if subject.check is Check.FAKE:
        pass  # It reads no memory, and a fresh process would have to import the compiler.
    elif ending.stage in DIFFERENT:
        ending = replies.ending(question._replace(purpose=Purpose.REPEAT_DIFFERENCE))
    elif _may_come_from_damage(subject, ending):
        ending = replies.ending(question._replace(purpose=Purpose.REPEAT_ERROR))

    if ending.stage in RAISED:
        result = raised(subject, question, ending)
    elif ending.stage is Stage.NO_GRADIENT:
        result = without_gradient(subject, question)
    elif ending.stage in DIFFERENT:
        result = differed(subject, question, ending)
        if suspicion.shared_with in (Basis.CPU, Basis.PLAIN):
            as_on = "the CPU" if suspicion.shared_with is Basis.CPU else "plain tensors"
            result = result._replace(message=f"{result.message}, as on {as_on}")
    elif ending.stage in (Stage.REFERENCE, Stage.INPUTS, Stage.UNCOVERED):
        result = skipped(subject.check, CheckReason.REFERENCE_RAISED, seen=ending.seen)
    else:  # An earlier check had damaged the process.
        result = agreed(subject, question.basis, ending.stage)
    if result.failed and suspicion.is_of_first_edition:
        result = result._replace(edition=FIRST_EDITION)
    return Settled(result, ending)


def _was_repeated(suspicion: Suspicion, replies: Replies) -> bool:
    purposes = Purpose.REPEAT_ERROR, Purpose.REPEAT_DIFFERENCE
    return any(suspicion.question._replace(purpose=it) in replies.endings for it in purposes)


def _rounding_explains(subject: Subject, replies: Replies, suspicion: Suspicion) -> bool:
    question = suspicion.question
    if question.trial.special is Special.LIMITS and not subject.is_exact_at_extremes:
        return True
    return replies.ending(question._replace(purpose=Purpose.NUDGED)).stage is Stage.SAME_VALUES


def _may_come_from_damage(subject: Subject, ending: Ending) -> bool:
    """A crash has been repeated already, and no damage makes a call say that it is unsupported.

    On an accelerator, a fresh process takes seconds to start the driver. There, an error that
    PyTorch raises on the host, with the device in working order, is taken as it is.
    """
    seen, key = ending.seen, subject.target.key
    is_accelerator = key.device not in NEED_NO_HARDWARE
    if ending.stage is Stage.NO_GRADIENT:
        return not is_accelerator
    if seen.fault or denies_support(seen):
        return False
    if not is_accelerator or ending.stage is Stage.READING:
        return True
    return seen.device_failed or trouble_of(seen, key) is not None


def _with_other_arguments(
    result: CheckResult, confirmed: Suspicion, suspicions: Sequence[Suspicion]
) -> CheckResult:
    """Adds the other single arguments with which the call raises. A sample changes several."""
    if result.outcome is not Outcome.FAILS or not result.arguments:
        return result
    alike = (it for it in suspicions if it.ending.stage is confirmed.ending.stage)
    trials = (it.question.trial for it in alike if not it.ending.seen.fault)
    labels = (trial.label for trial in trials if trial.label and len(trial.arguments) == 1)
    arguments = tuple(dict.fromkeys([*result.arguments, *labels]))
    return result._replace(arguments=arguments[:_MOST_ARGUMENTS])


def _unless_failed(subject: Subject, settled: Mapping[Trial, Settled]) -> CheckResult:
    """A pass is only as strong as the weakest reference that it rests on."""
    for trial, verdict in settled.items():
        if verdict.result.reason in _EXCUSED and not trial.is_variation:
            return verdict.result
    passed = [
        it.result._replace(trial=None if trial is subject.trials[0] else trial.name)
        for trial, it in settled.items()
        if it.result.outcome is Outcome.PASSED
    ]
    if not passed:
        # Why a call proved nothing says more than why another trial made none.
        called = [it.result for it in settled.values() if it.ending]
        others = [it.result for it in settled.values()]
        return _saying_what_lacks(subject, (called or others or [_nothing_tried(subject)])[0])
    if subject.fell_back:
        return skipped(subject.check, CheckReason.FELL_BACK)
    result = next((it for it in passed if not it.independent), passed[0])
    idle = _idle_arguments(settled)
    if idle:
        result = result._replace(message=f"{result.message}; {', '.join(idle)} changed nothing")
    return _saying_what_lacks(subject, result)


def _nothing_tried(subject: Subject) -> CheckResult:
    return skipped(subject.check, CheckReason.NOT_TRIED, "the call has no such input")


def _idle_arguments(settled: Mapping[Trial, Settled]) -> list[str]:
    """Those of which no value changed the result, so that a kernel could ignore them unnoticed."""
    idle: dict[str, None] = {}
    telling = set()
    for trial, verdict in settled.items():
        if trial.control and verdict.result.reason is CheckReason.NO_EFFECT:
            idle[trial.arguments[0][0]] = None
        elif trial.control and verdict.result.outcome is Outcome.PASSED:
            telling.add(trial.arguments[0][0])
    return [name for name in idle if name not in telling]


def _saying_what_lacks(subject: Subject, result: CheckResult) -> CheckResult:
    could_be_stronger = (
        result.outcome is Outcome.PASSED or result.reason is CheckReason.NO_REFERENCE
    )
    if not subject.lacking or result.independent or not could_be_stronger:
        return result
    return result._replace(message=f"{result.message}; {subject.lacking} is not installed")
