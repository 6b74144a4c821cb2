"""Gives the cells of older files their reason codes, as they are read.

Those files say why only in a sentence. This is the one place that reads our own sentences, so each
is spelled here as it was then, and must not follow a later rewording. What has a code keeps it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Status

Reason = TypeVar("Reason", CellReason, CheckReason)

# Each table has the first words of a sentence, and its code. The first entry that fits counts.
_NOT_BUILT = (
    ("this build has no ", CellReason.NO_BACKEND),
    ("no recipe says how to make ", CellReason.UNKNOWN_SUBCLASS),
)
_NO_KERNEL = (
    ("the dispatcher has no kernel", CellReason.NOT_IN_DISPATCHER),
    ("this release declares no kernel", CellReason.NOT_DECLARED),
    ("its composite kernel calls ", CellReason.CALLS_MISSING_KERNEL),
    ("on the CPU it calls ", CellReason.CALLS_MISSING_KERNEL),
    ("on ", CellReason.FAILS_AS_ON_CPU),
)
_REGISTERED = (
    ("not run: PyTorch's own tests ", CellReason.LISTED_AS_TESTED),
    ("not run: each operator ", CellReason.FOLLOWED),
    ("not run, and the operators ", CellReason.UNFOLLOWED),
    ("the call read back a result ", CellReason.READ_BLINDLY),
    ("the dry run ", CellReason.DRY_RUN_STOPPED),
    ("PyTorch's own tests skip ", CellReason.LISTED_AS_FAILING),
    ("the dtypes of PyTorch's own tests were not read", CellReason.LISTS_UNREAD),
)
_INCONCLUSIVE = (
    ("no control succeeded", CellReason.NO_CONTROL),
    ("the input was not accepted: ", CellReason.INVALID_INPUT),
    ("the arguments could not be made: ", CellReason.ARGUMENTS_RAISED),
    ("the kernel faulted on the device: ", CellReason.KERNEL_FAULTED),
    ("the machine failed", CellReason.MACHINE_FAILED),
    ("the device's runtime failed", CellReason.RUNTIME_FAILED),
    ("the call read back a result ", CellReason.READ_BLINDLY),
    ("this release has the operator, but ", CellReason.UNLISTED),
    ("this release shows its dispatch table only ", CellReason.NO_TABLE),
)
_SKIPPED = (
    ("the inputs could not be made", CheckReason.INPUTS_RAISED),
    ("the reference rejects the input", CheckReason.REFERENCE_RAISED),
    ("the input is not valid for this call", CheckReason.INVALID_INPUT),
    ("there is no reference that is independent", CheckReason.NO_REFERENCE),
    ("the references disagree", CheckReason.REFERENCES_DISAGREE),
    ("the call returns no tensor or number", CheckReason.NO_RESULT),
    ("the result has no gradient", CheckReason.NO_RESULT),
    ("the result is random", CheckReason.RANDOM),
    ("rounding, overflow or unset memory", CheckReason.ROUNDING),
    ("the result agreed once", CheckReason.BY_CHANCE),
    ("the backend ran the call on the CPU", CheckReason.FELL_BACK),
    ("the machine failed", CheckReason.MACHINE),
    ("the device's runtime failed", CheckReason.MACHINE),
    ("there is no kernel to read the result", CheckReason.UNREADABLE),
    ("the result could not be made dense", CheckReason.UNREADABLE),
    # From the shipped recipes. A sentence from a user's `unspecified` reads as one from `skip`.
    ("the result is uninitialised memory", CheckReason.UNSPECIFIED),
    ("the result is packed in a format", CheckReason.UNSPECIFIED),
    ("the elements of a resized tensor are uninitialised", CheckReason.UNSPECIFIED),
)


def migrated_cell(cell: Cell) -> Cell:
    """The cell with its own reason. Its checks get theirs from `migrated_check`."""
    if cell.reason or not cell.message:
        return cell
    reason = _reason_of_cell(cell, cell.message)
    return cell._replace(reason=reason) if reason else cell


def migrated_check(result: CheckResult) -> CheckResult:
    if result.reason or not result.message or result.outcome is Outcome.PASSED:
        return result
    return result._replace(reason=_reason_of_check(result.outcome, result.message))


def _reason_of_cell(cell: Cell, message: str) -> CellReason | None:
    status = cell.status
    if status is Status.INCONCLUSIVE:
        return _by_first_words(message, _INCONCLUSIVE) or _why_no_verdict(cell, message)
    if cell.exception:
        return None  # The message is PyTorch's.
    if cell.fault:
        return CellReason.FAULT
    if status is Status.NO_KERNEL and cell.evidence is not Evidence.EXECUTED:
        return _by_first_words(message, _NO_KERNEL)
    if status is Status.REGISTERED:
        reason = _by_first_words(message, _REGISTERED)
        if reason is None and " chooses other operators on " in message:
            return CellReason.BRANCHES
        return reason
    if status is Status.REFUSED and message.startswith("not run: PyTorch's own tests "):
        return CellReason.LISTED_AS_UNSUPPORTED
    if status is Status.OK and message.startswith("the call returned, but it may have run on"):
        return CellReason.FALLBACK_HIDDEN
    if status is Status.ABSENT:
        return _what_is_absent(cell, message)
    if status is Status.NOT_BUILT:
        if ", and its declarations do not say " in message:
            return CellReason.DECLARATIONS_SILENT
        return _by_first_words(message, _NOT_BUILT) or CellReason.NO_PACKAGE
    if status is Status.NOT_APPLICABLE:
        return CellReason.TAKES_NO_TENSOR
    return None


def _why_no_verdict(cell: Cell, message: str) -> CellReason | None:
    if cell.fault:
        return CellReason.FAULT
    if cell.exception:
        return None
    if " tensor could be made in " in message:
        return CellReason.DEVICE_LOST
    if " tensor could be made: " in message:
        return CellReason.NO_TENSOR
    if cell.evidence is Evidence.EXECUTED:
        return CellReason.WORKER_LOST
    return CellReason.NO_CALL


def _what_is_absent(cell: Cell, message: str) -> CellReason:
    """Goes by the names in the sentence, which also works for a file that another tool wrote."""
    sentence = message.partition(": ")[0]
    if base_name(cell.op) in sentence:
        return CellReason.NO_OPERATOR
    if cell.dtype in sentence:
        return CellReason.NO_DTYPE
    if cell.key in sentence:
        return CellReason.NO_KEY
    if cell.engine and cell.engine in sentence:
        return CellReason.NO_ENGINE
    return CellReason.NO_OPERATOR


def _reason_of_check(outcome: Outcome, message: str) -> CheckReason:
    if outcome is Outcome.SKIPPED:
        if message.endswith(" cannot be copied back to the CPU with its values"):
            return CheckReason.UNREADABLE
        return _by_first_words(message, _SKIPPED) or CheckReason.NOT_TRIED
    if outcome is Outcome.WRONG:
        if message.startswith("the result cannot be read"):
            return CheckReason.UNREADABLE
        if " has other values" in message:
            return CheckReason.OTHER_VALUES
        return CheckReason.OTHER_FORM
    if outcome is Outcome.FAILS:
        if message.startswith("no gradient reaches the inputs"):
            return CheckReason.NO_GRADIENT
        return CheckReason.RAISED
    if "SIGILL" in message:
        return CheckReason.ILLEGAL_INSTRUCTION
    if message.startswith("no answer within "):
        return CheckReason.HANG
    return CheckReason.DIED


def _by_first_words(message: str, table: Sequence[tuple[str, Reason]]) -> Reason | None:
    for words, reason in table:
        if message.startswith(words):
            return reason
    return None
