"""Turns how one experiment ended into a check's result, with its message."""

from __future__ import annotations

from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.inquiry import Question, Subject
from probe_matrix.checks.registry import Check
from probe_matrix.checks.trial import Authority, Basis, Compared
from probe_matrix.core.outcomes import EDITION, CheckReason, CheckResult, Outcome
from probe_matrix.core.status import Fault
from probe_matrix.core.verdict import MissingKernel, Observation, Trouble
from probe_matrix.errors.blame import (
    blames_values,
    denies_support,
    lacks_autograd_formula,
    meaning_of,
    missing_rule,
    trouble_of,
)
from probe_matrix.errors.cleanup import brief

RAISED = (Stage.CALL, Stage.BACKWARD, Stage.READING)
DIFFERENT = (Stage.OTHER_FORM, Stage.OTHER_VALUES, Stage.OTHER_METADATA)

# The message for each reason to skip. An error may follow it.
_SENTENCES = {
    CheckReason.INPUTS_RAISED: "the inputs could not be made",
    CheckReason.REFERENCE_RAISED: "the reference rejects the input",
    CheckReason.INVALID_INPUT: "the input is not valid for this call",
    CheckReason.NO_REFERENCE: "there is nothing to compare the result with",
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
    CheckReason.NO_EFFECT: "no other value of an argument changed the result",
}
_FOR_INFERENCE = "the operator registers no backward pass"


def skipped(
    check: Check, reason: CheckReason, sentence: str | None = None, seen: Observation | None = None
) -> CheckResult:
    message = sentence or _SENTENCES[reason]
    if seen:
        message = f"{message}: {brief(seen.error)}"
    return CheckResult(check, Outcome.SKIPPED, message, reason=reason, edition=EDITION)


def agreed(subject: Subject, basis: Basis, stage: Stage) -> CheckResult:
    """The result if nothing differed. It is a pass only if something could have."""
    check = subject.check
    passed = CheckResult(check, Outcome.PASSED, reference=basis.value, edition=EDITION)
    if subject.compared is Compared.METADATA:
        return passed._replace(message=f"agrees with {subject.describe(basis)}")
    if stage is Stage.NOTHING and subject.compared is Compared.GRADIENTS and basis != Basis.NONE:
        return skipped(check, CheckReason.NO_RESULT, "the result has no gradient")
    if basis is not Basis.NONE and (stage is Stage.NOTHING or not subject.has_result):
        return skipped(check, CheckReason.NO_RESULT)
    is_meta = subject.target.key.device == "meta"
    if stage is Stage.RANDOM and not (subject.unspecified or is_meta):
        return skipped(check, CheckReason.RANDOM)
    if basis.authority is Authority.WITNESS and not subject.unspecified:
        return skipped(check, CheckReason.NO_REFERENCE)
    if is_meta:
        return passed._replace(
            message=f"the shapes and dtypes are those of {subject.describe(basis)}"
        )
    if stage is not Stage.SAME_VALUES or subject.unspecified:
        return skipped(check, CheckReason.UNSPECIFIED, subject.unspecified)
    return passed._replace(
        message=f"agrees with {subject.describe(basis)}",
        independent=_is_independent(subject, basis),
    )


def _is_independent(subject: Subject, basis: Basis) -> bool:
    if basis is Basis.PLAIN:
        return subject.has_kernel_apart
    if basis is Basis.FORWARD and subject.has_several_results:
        return False  # It says nothing of the others.
    return basis.authority is Authority.INDEPENDENT or basis is Basis.COUNTERPART


def differed(subject: Subject, question: Question, ending: Ending) -> CheckResult:
    reference = subject.describe(question.basis)
    message = f"compared with {reference}, {ending.message}"
    if ending.stage is Stage.OTHER_METADATA and ending.difference:
        message = f"{ending.message}, but by {reference} it {ending.difference.expected}"
    reason = CheckReason(ending.stage.value)
    result = _failed(subject, question, Outcome.WRONG, reason, message)
    return result._replace(difference=ending.difference)


def at_limits(subject: Subject, question: Question, ending: Ending) -> CheckResult:
    sentence = (
        f"only for the largest values of the dtype, {differed(subject, question, ending).message}"
    )
    return _excused(subject, question, CheckReason.AT_LIMITS, sentence)


def without_gradient(subject: Subject, question: Question) -> CheckResult:
    if subject.has_backward:
        message = "no gradient reaches the inputs, although the reference has one"
        return _failed(subject, question, Outcome.FAILS, CheckReason.NO_GRADIENT, message)
    message = f"{_FOR_INFERENCE}, so its inputs get no gradient, and no error says so"
    return _failed(subject, question, Outcome.FAILS, CheckReason.FOR_INFERENCE, message)


def raised(subject: Subject, question: Question, ending: Ending) -> CheckResult:
    """The result if the call, or the reading of its result, raised or died."""
    check, seen = subject.check, ending.seen
    error = brief(seen.error)
    trouble = trouble_of(seen, subject.target.key)
    if trouble and trouble is not Trouble.KERNEL:
        return skipped(check, CheckReason.MACHINE, trouble.value, seen)
    if seen.fault in (Fault.HANG, Fault.MEMORY) and check is Check.LARGE:
        return skipped(check, CheckReason.MACHINE, "the input may only be too large", seen)
    if subject.compared is Compared.METADATA:
        return _raised_for_metadata(subject, question, ending)
    if seen.fault or trouble:
        return _failed(subject, question, Outcome.CRASH, reason_of_crash(seen), error)
    if _lacks_kernel_to_read(subject, ending):
        return skipped(check, CheckReason.UNREADABLE, "there is no kernel to read the result", seen)
    is_of_gradients = subject.compared is Compared.GRADIENTS
    if ending.stage is Stage.CALL and is_of_gradients and question.trial.is_variation:
        return skipped(check, CheckReason.INVALID_INPUT, seen=seen)  # Its own check says so.
    if ending.stage is not Stage.READING:
        return _raised_in_call(subject, question, seen)
    if subject.target.key.subclass:
        # The fault may as well be in the expression that makes the subclass dense.
        return skipped(check, CheckReason.UNREADABLE, "the result could not be made dense", seen)
    if subject.unspecified:
        return skipped(check, CheckReason.UNSPECIFIED, subject.unspecified)
    message = f"the result cannot be read: {error}"
    return _failed(subject, question, Outcome.WRONG, CheckReason.UNREADABLE, message)


def _raised_in_call(subject: Subject, question: Question, seen: Observation) -> CheckResult:
    error = brief(seen.error)
    # Another call has taken the very same numbers, so the kind of tensor is what is refused.
    is_about_shape = question.trial.is_variation and question.basis is Basis.PLAIN
    if blames_values(seen) and not is_about_shape and question.basis is not Basis.NONE:
        return skipped(subject.check, CheckReason.INVALID_INPUT, seen=seen)
    for part, rule in subject.documented.items():
        if part in (seen.message or ""):
            sentence = f"PyTorch documents that {rule}: {error}"
            return _excused(subject, question, CheckReason.DOCUMENTED, sentence)
    is_for_inference = not subject.has_backward or lacks_autograd_formula(seen)
    if subject.compared is Compared.GRADIENTS and is_for_inference and not question.trial.after:
        return _failed(subject, question, Outcome.FAILS, CheckReason.FOR_INFERENCE, error)
    return _failed(subject, question, Outcome.FAILS, CheckReason.RAISED, error)


def _raised_for_metadata(subject: Subject, question: Question, ending: Ending) -> CheckResult:
    """What the real call does with an input is the business of the other checks."""
    if ending.stage is Stage.CALL or question.basis is Basis.SCHEMA:
        return skipped(subject.check, CheckReason.INVALID_INPUT, seen=ending.seen)
    if not subject.is_of_library:  # The cells of the Meta key tell that.
        sentence = "PyTorch cannot tell the result without the values"
        return skipped(subject.check, CheckReason.NO_REFERENCE, sentence, ending.seen)
    return _failed(subject, question, Outcome.FAILS, CheckReason.RAISED, brief(ending.seen.error))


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
    return subject.compared is Compared.GRADIENTS and missing == "aten::_to_dense"


def _excused(subject: Subject, question: Question, why: CheckReason, message: str) -> CheckResult:
    return _failed(subject, question, Outcome.SKIPPED, why, message)


def _failed(
    subject: Subject, question: Question, outcome: Outcome, reason: CheckReason, message: str
) -> CheckResult:
    trial = question.trial
    return CheckResult(
        subject.check,
        outcome,
        f"with {trial.label}: {message}" if trial.label and outcome is Outcome.WRONG else message,
        reason=reason,
        trial=trial.name,
        reference=question.basis.value,
        arguments=(trial.label,) if trial.label else (),
        edition=EDITION,
    )
