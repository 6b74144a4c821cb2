"""Decides the outcome of a check from how its experiments ended. docs/checks.md has the rules.

`decide` is pure. Which experiment is worth making depends on the ones before it, so it gives either
the outcome or a question. The worker answers that, adds it to the `Replies`, and calls it again.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Callable, Mapping, NamedTuple, Sequence

from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.trial import Basis, Compared, Special, Trial
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.status import Fault
from probe_matrix.core.verdict import MissingKernel, Observation, Trouble
from probe_matrix.errors.blame import (
    blames_values,
    denies_support,
    meaning_of,
    missing_rule,
    trouble_of,
)
from probe_matrix.errors.cleanup import brief

# These give the result's shape and dtype exactly, so no wider call can excuse a difference.
_EXACT = (Basis.CPU, Basis.PLAIN, Basis.COUNTERPART)
_RAISED = (Stage.CALL, Stage.READING)
_DIFFERENT = (Stage.OTHER_FORM, Stage.OTHER_VALUES)

# The message for each reason to skip. An error may follow it.
_SENTENCES = {
    CheckReason.INPUTS_RAISED: "the inputs could not be made",
    CheckReason.REFERENCE_RAISED: "the reference rejects the input",
    CheckReason.INVALID_INPUT: "the input is not valid for this call",
    CheckReason.NO_REFERENCE: "there is no reference that is independent of the kernel",
    CheckReason.REFERENCES_DISAGREE: "the references disagree",
    CheckReason.NO_RESULT: "the call returns no tensor or number to compare",
    CheckReason.RANDOM: "the result is random",
    CheckReason.ROUNDING: (
        "rounding, overflow or unset memory can explain the difference from the reference"
    ),
    CheckReason.BY_CHANCE: (
        "the result agreed once, but differs from call to call, as unset memory does"
    ),
    CheckReason.FELL_BACK: "the backend ran the call on the CPU, which is the reference",
}


class Subject(NamedTuple):
    """What is known of one check of one cell before any experiment."""

    check: Check
    op: str
    target: Target
    references: Mapping[Trial, Sequence[Basis]]
    describe: Callable[[Basis], str]
    has_result: bool = True  # Its schema returns or writes a tensor or a number.
    unspecified: str | None = None  # Why PyTorch leaves its values open.
    has_decomposition: bool = False
    # Every algorithm gives the same result for extreme values. A sum may overflow on the way.
    is_exact_at_extremes: bool = False
    fell_back: bool = False  # The backend ran the cell's call on the CPU.


class Purpose(Enum):
    """Why an experiment is made."""

    FIRST = auto()
    NUDGED = auto()  # To see whether rounding explains a difference.
    # An earlier call may have damaged the process, so these two need a fresh one.
    REPEAT_ERROR = auto()
    REPEAT_DIFFERENCE = auto()


class Question(NamedTuple):
    """How does this experiment end?"""

    trial: Trial
    basis: Basis
    purpose: Purpose = Purpose.FIRST


class CpuQuestion(NamedTuple):
    """Is the CPU wrong in this trial? A device often shares a formula with it, and so a fault."""

    trial: Trial


@dataclass
class Replies:
    """The answers so far."""

    endings: dict[Question, Ending] = field(default_factory=dict)
    wrong_on_cpu: dict[CpuQuestion, bool] = field(default_factory=dict)


class _Unanswered(Exception):
    def __init__(self, question: Question | CpuQuestion) -> None:
        self.question = question


@dataclass
class _Notes:
    """What the references of one trial have said so far, without deciding it."""

    was_called: bool  # In this trial or an earlier one.
    rejection: Observation | None = None  # Of the first that did not take the input.
    doubt: tuple[Question, Ending] | None = None  # The first that disagreed.
    has_other_form: bool = False  # Than a reference that gives the shape and the dtype exactly.
    against_wrong_cpu: Stage | None = None  # How the result compares with a wrong one of the CPU.


def decide(subject: Subject, replies: Replies) -> CheckResult | Question | CpuQuestion:
    """A check fails with its first trial that fails, and otherwise passes if one trial does."""
    results: list[CheckResult] = []
    after_a_call: list[CheckResult] = []
    for trial in subject.references:
        if trial.is_fallback and after_a_call:
            break
        notes = _Notes(was_called=bool(after_a_call))
        try:
            result = _outcome_of_trial(subject, replies, trial, notes)
        except _Unanswered as unanswered:
            return unanswered.question
        if result.failed:
            return result
        results.append(result)
        if notes.was_called:
            after_a_call.append(result)
    passed = [result for result in results if result.outcome is Outcome.PASSED]
    if passed and subject.fell_back:
        return skipped(subject.check, CheckReason.FELL_BACK)
    # Why a call proved nothing says more than why another trial made none.
    return (passed or after_a_call or results)[0]


def first_questions(subject: Subject) -> list[Question]:
    """Those that `decide` asks unless a trial fails. They can be answered together."""
    questions = []
    for trial, (basis, *_) in subject.references.items():
        if not trial.is_fallback and basis not in (Basis.DECOMPOSITION, Basis.NONE):
            questions.append(Question(trial, basis))
    return questions


def to_repeat_alone(results: Sequence[CheckResult]) -> list[Check]:
    """The passed checks that count only if they pass in fresh processes too.

    A call that is wrong for ordinary values may leave its result unset, in memory that holds an
    earlier, right result. An empty result has no memory.
    """
    ordinary = (result for result in results if result.check in (Check.VALUES, Check.SIGNED))
    if all(result.outcome is not Outcome.WRONG for result in ordinary):
        return []
    passed = (result.check for result in results if result.outcome is Outcome.PASSED)
    return [check for check in passed if check is not Check.EMPTY]


def skipped(
    check: Check, reason: CheckReason, sentence: str | None = None, seen: Observation | None = None
) -> CheckResult:
    message = sentence or _SENTENCES[reason]
    if seen:
        message = f"{message}: {brief(seen.error)}"
    return CheckResult(check, Outcome.SKIPPED, message, reason=reason)


def _outcome_of_trial(
    subject: Subject, replies: Replies, trial: Trial, notes: _Notes
) -> CheckResult:
    """A result is wrong only if every reference that takes the input disagrees with it."""
    for basis in subject.references[trial]:
        question = Question(trial, basis)
        if not _is_worth_asking(subject, question, notes):
            continue
        ending = _trusted_ending(subject, replies, question)
        if ending.stage is Stage.UNPLANNED:
            return skipped(subject.check, CheckReason.NOT_TRIED, ending.seen.message)
        if ending.stage is Stage.INPUTS:
            return skipped(subject.check, CheckReason.INPUTS_RAISED, seen=ending.seen)
        if _is_no_reference(basis, ending):
            if basis is not Basis.DECOMPOSITION and not notes.rejection:
                notes.rejection = ending.seen
            continue
        notes.was_called = True
        result = _settled_by(subject, replies, question, ending, notes)
        if result:
            return result
    return _without_agreement(subject, replies, notes)


def _is_no_reference(basis: Basis, ending: Ending) -> bool:
    if basis is Basis.DECOMPOSITION and ending.stage is Stage.CALL:
        return True  # It checks few arguments, so it does not show that the input is valid.
    return ending.stage in (Stage.REFERENCE, Stage.SAME_KERNEL)


def _settled_by(
    subject: Subject, replies: Replies, question: Question, ending: Ending, notes: _Notes
) -> CheckResult | None:
    """The trial's outcome, unless a later reference may change it. Then it is noted."""
    stage, basis = ending.stage, question.basis
    if stage in _RAISED:
        return _raised(subject, question, ending)
    if stage is Stage.NO_GRADIENT:
        message = "no gradient reaches the inputs, although the reference has one"
        return _failed(subject, question, Outcome.FAILS, CheckReason.NO_GRADIENT, message)
    if _is_against_wrong_cpu(subject, replies, question, stage):
        notes.against_wrong_cpu = stage
        return None
    if stage not in _DIFFERENT:
        return _agreed(subject, basis, stage, was_doubted=notes.doubt is not None)
    if basis is not Basis.OTHER_DTYPE and not notes.doubt:
        notes.doubt = question, ending
    if stage is Stage.OTHER_FORM and basis in _EXACT:
        notes.has_other_form = True
    return None


def _without_agreement(subject: Subject, replies: Replies, notes: _Notes) -> CheckResult:
    if notes.doubt:
        result = _disagreed(subject, replies, *notes.doubt)
        if result.outcome is Outcome.WRONG and notes.against_wrong_cpu is Stage.SAME_VALUES:
            return result._replace(message=f"{result.message}, as on the CPU")
        return result
    if notes.rejection:
        return skipped(subject.check, CheckReason.REFERENCE_RAISED, seen=notes.rejection)
    return skipped(subject.check, CheckReason.NO_REFERENCE)


def _is_worth_asking(subject: Subject, question: Question, notes: _Notes) -> bool:
    basis, is_on_device = question.basis, subject.target.key.device != "cpu"
    if basis is Basis.NONE:
        return not notes.was_called
    if basis is Basis.DECOMPOSITION:
        if notes.rejection and question.trial.span:
            return False  # It checks few arguments, so it cannot vouch for an input.
        if is_on_device:
            # It runs on the CPU, so it only settles a dispute. That includes one about a shape or
            # a dtype, which the CPU may have wrong in every dtype.
            return subject.has_decomposition and bool(notes.doubt or notes.against_wrong_cpu)
        return subject.has_decomposition and not notes.has_other_form
    if basis is Basis.WIDER_IN_LAYOUT and notes.doubt:
        return False  # It may share the fault that a dense call has shown.
    return not notes.has_other_form


def _ending(replies: Replies, question: Question) -> Ending:
    if question not in replies.endings:
        raise _Unanswered(question)
    return replies.endings[question]


def _trusted_ending(subject: Subject, replies: Replies, question: Question) -> Ending:
    ending = _ending(replies, question)
    if _may_come_from_damage(subject, question, ending):
        return _ending(replies, question._replace(purpose=Purpose.REPEAT_ERROR))
    return ending


def _may_come_from_damage(subject: Subject, question: Question, ending: Ending) -> bool:
    """A crash has been repeated already, and no damage makes a call say that it is unsupported.

    On an accelerator, a fresh process takes seconds to start the driver. There, an error that
    PyTorch raises on the host, with the device in working order, is taken as it is.
    """
    seen, key = ending.seen, subject.target.key
    is_accelerator = key.device not in NEED_NO_HARDWARE
    if ending.stage is Stage.NO_GRADIENT:
        return not is_accelerator
    if ending.stage not in _RAISED or seen.fault:
        return False
    if denies_support(seen) or not _raised(subject, question, ending).failed:
        return False
    if not is_accelerator or ending.stage is Stage.READING:
        return True
    return seen.device_failed or trouble_of(seen, key) is not None


def _is_against_wrong_cpu(
    subject: Subject, replies: Replies, question: Question, stage: Stage
) -> bool:
    """Whether the comparison was with a result that is wrong itself, and so says nothing."""
    was_compared = stage in _DIFFERENT or stage is Stage.SAME_VALUES
    if question.basis is not Basis.CPU or not was_compared or subject.target.key.device == "meta":
        return False
    about_cpu = CpuQuestion(question.trial)
    if about_cpu not in replies.wrong_on_cpu:
        raise _Unanswered(about_cpu)
    return replies.wrong_on_cpu[about_cpu]


def _raised(subject: Subject, question: Question, ending: Ending) -> CheckResult:
    """The outcome if the call, or the reading of its result, raised or died."""
    check, seen = subject.check, ending.seen
    error = brief(seen.error)
    trouble = trouble_of(seen, subject.target.key)
    if trouble and trouble is not Trouble.KERNEL:
        return skipped(check, CheckReason.MACHINE, trouble.value, seen)
    if seen.fault or trouble:
        return _failed(subject, question, Outcome.CRASH, reason_of_crash(seen), error)
    if _lacks_kernel_to_read(subject, ending):
        return skipped(check, CheckReason.UNREADABLE, "there is no kernel to read the result", seen)
    if ending.stage is Stage.CALL:
        if blames_values(seen):
            return skipped(check, CheckReason.INVALID_INPUT, seen=seen)
        return _failed(subject, question, Outcome.FAILS, CheckReason.RAISED, error)
    if subject.target.key.subclass:
        # The fault may as well be in the expression that makes the subclass dense.
        return skipped(check, CheckReason.UNREADABLE, "the result could not be made dense", seen)
    if subject.unspecified:
        return skipped(check, CheckReason.UNSPECIFIED, subject.unspecified)
    message = f"the result cannot be read: {error}"
    return _failed(subject, question, Outcome.WRONG, CheckReason.UNREADABLE, message)


def reason_of_crash(seen: Observation) -> CheckReason:
    if seen.fault is Fault.HANG:
        return CheckReason.HANG
    if seen.signal == "SIGILL":
        return CheckReason.ILLEGAL_INSTRUCTION
    return CheckReason.DIED


def _lacks_kernel_to_read(subject: Subject, ending: Ending) -> bool:
    key = subject.target.key
    no_rule = missing_rule(ending.seen, subject.op, key, None) if key.subclass else None
    meaning = no_rule or meaning_of(ending.seen, key, subject.target.dtype)
    missing = meaning.op if isinstance(meaning, MissingKernel) else None
    if ending.stage is Stage.READING:
        return bool(missing) or denies_support(ending.seen)
    # The weighted sum whose gradient is taken makes the results dense.
    return _is_about_gradients(subject) and missing == "aten::_to_dense"


def _is_about_gradients(subject: Subject) -> bool:
    return definition_of(subject.check).compared is Compared.GRADIENTS


def _agreed(subject: Subject, basis: Basis, stage: Stage, was_doubted: bool) -> CheckResult:
    """The outcome if nothing differed. It is a pass only if something could have."""
    check = subject.check
    if basis is Basis.NONE:
        return skipped(check, CheckReason.NO_REFERENCE)
    if stage is Stage.NOTHING and _is_about_gradients(subject):
        return skipped(check, CheckReason.NO_RESULT, "the result has no gradient")
    if stage is Stage.NOTHING or not subject.has_result:
        return skipped(check, CheckReason.NO_RESULT)
    if subject.target.key.device == "meta":
        message = f"the shapes and dtypes are those of {subject.describe(basis)}"
        return CheckResult(check, Outcome.PASSED, message)
    if stage is not Stage.SAME_VALUES and subject.unspecified:
        return skipped(check, CheckReason.UNSPECIFIED, subject.unspecified)
    if stage is not Stage.SAME_VALUES:
        return skipped(check, CheckReason.RANDOM)
    if basis is Basis.OTHER_DTYPE and was_doubted:
        return skipped(check, CheckReason.REFERENCES_DISAGREE)
    if basis is Basis.OTHER_DTYPE:
        return skipped(check, CheckReason.NO_REFERENCE)
    return CheckResult(check, Outcome.PASSED, f"agrees with {subject.describe(basis)}")


def _disagreed(
    subject: Subject, replies: Replies, question: Question, ending: Ending
) -> CheckResult:
    """The outcome if no reference agreed. The difference has to outlast rounding and a repeat."""
    if ending.stage is Stage.OTHER_VALUES and _rounding_explains(subject, replies, question):
        return skipped(subject.check, CheckReason.ROUNDING)
    again = _ending(replies, question._replace(purpose=Purpose.REPEAT_DIFFERENCE))
    if again.stage in _RAISED:
        return _raised(subject, question, again)
    if again.stage is Stage.SAME_VALUES:  # An earlier check had damaged the process.
        return _agreed(subject, question.basis, again.stage, was_doubted=True)
    if not again.difference:
        return skipped(subject.check, CheckReason.REFERENCE_RAISED, seen=again.seen)
    reason = CheckReason.OTHER_FORM if again.stage is Stage.OTHER_FORM else CheckReason.OTHER_VALUES
    message = f"compared with {subject.describe(question.basis)}, {again.difference}"
    return _failed(subject, question, Outcome.WRONG, reason, message)


def _rounding_explains(subject: Subject, replies: Replies, question: Question) -> bool:
    if question.trial.special is Special.LIMITS and not subject.is_exact_at_extremes:
        return True
    return _ending(replies, question._replace(purpose=Purpose.NUDGED)).stage is Stage.SAME_VALUES


def _failed(
    subject: Subject, question: Question, outcome: Outcome, reason: CheckReason, message: str
) -> CheckResult:
    trial, reference = question.trial.name, question.basis.value
    return CheckResult(
        subject.check, outcome, message, reason=reason, trial=trial, reference=reference
    )
