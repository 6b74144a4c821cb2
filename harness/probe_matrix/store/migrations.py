"""Gives the cells of older files the fields that they lack, as they are read.

Those files say only in a sentence why something happened, and what a result was compared with. This
is the one place that reads our own sentences, so each is spelled here as it was then, and must not
follow a later rewording. A value that was stored is never changed.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import TensorKind, key_named
from probe_matrix.core.opnames import base_name, is_of_pytorch, split_op
from probe_matrix.core.outcomes import FAILED, FIRST_EDITION, CheckReason, CheckResult, Outcome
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

_DECOMPOSITION = "PyTorch's decomposition"
_OTHER_OPERATOR = re.compile(r"agrees with \S+ on (dense|dequantized) inputs")
# These were compared with another operator, but with one that may run the same kernel.
_SHARE_A_KERNEL = frozenset(
    {
        "aten::binary_cross_entropy.out",
        "aten::mkldnn_convolution",
        "aten::mkldnn_convolution.out",
        "torch.mkldnn_convolution",
    }
)
# A piece of PyTorch's error, and a word in the names of the operators that are documented to raise
# it. Another operator raises it because of a call inside, and that is its own fault.
_DOCUMENTED = (
    ("view size is not compatible", "view"),
    ("must have a last dimension with stride 1", "view_as_complex"),
    ("Cannot get indices on an uncoalesced tensor", "indices"),
    ("Cannot get values on an uncoalesced tensor", "values"),
)
_FOR_INFERENCE = ("quantized::", "_quantized::")


def migrated_cell(cell: Cell) -> Cell:
    """For a cell whose checks have been through `migrated_check`."""
    if cell.checks:
        checks = migrated_for_call(cell.checks, cell.op, cell.key)
        if checks is not cell.checks:
            cell = cell._replace(checks=checks)
    if cell.reason or not cell.message:
        return cell
    reason = _reason_of_cell(cell, cell.message)
    return cell._replace(reason=reason) if reason else cell


def migrated_check(result: CheckResult) -> CheckResult:
    """What the result alone tells, so that many cells can share it."""
    if result.reason or not result.message:
        return result
    if result.outcome is not Outcome.PASSED:
        return result._replace(reason=_reason_of_check(result.outcome, result.message))
    if result.edition == FIRST_EDITION and _names_independent_reference(result.message):
        return result._replace(independent=True)
    return result


def migrated_for_call(
    results: tuple[CheckResult, ...], op: str, key: str
) -> tuple[CheckResult, ...]:
    """What depends on the operator and the key too. Most cells get their very tuple back."""
    if op not in _SHARE_A_KERNEL and FAILED.isdisjoint([it.outcome for it in results]):
        return results
    migrated = tuple(_for_call(it, op, key) for it in results)
    return results if migrated == results else migrated


def _for_call(result: CheckResult, op: str, key: str) -> CheckResult:
    if result.edition != FIRST_EDITION:
        return result
    if op in _SHARE_A_KERNEL and _OTHER_OPERATOR.fullmatch(result.message or ""):
        return result._replace(independent=False)
    excuse = _excuse(result, op, key) if result.is_fault else None
    return result._replace(late_excuse=excuse) if excuse else result


def _names_independent_reference(message: str) -> bool:
    """Every other reference was the same operator, on other tensors."""
    return message == f"agrees with {_DECOMPOSITION}" or bool(_OTHER_OPERATOR.fullmatch(message))


def _excuse(result: CheckResult, op: str, key: str) -> CheckReason | None:
    message = result.message or ""
    if result.check == "extremes" and result.reason is CheckReason.OTHER_VALUES:
        is_at_limits = result.trial == "limits" or _numbers_second_trial(result, key)
        return CheckReason.AT_LIMITS if is_at_limits else None
    if result.outcome is not Outcome.FAILS:
        return None
    if result.check == "backward":
        has_none = result.reason is CheckReason.NO_GRADIENT or "derivative for " in message
        is_quantized = has_none and op.startswith(_FOR_INFERENCE)
        if is_quantized or "no autograd formula was registered" in message:
            return CheckReason.FOR_INFERENCE
        return None
    for error, word in _DOCUMENTED:
        if error in message and word in split_op(op)[1] and is_of_pytorch(op):
            return CheckReason.DOCUMENTED
    return None


def _numbers_second_trial(result: CheckResult, key_name: str) -> bool:
    """Whether `variant` is past the last place that its reference can have in the first trial.

    It counts through the references of each trial in turn, as checks/numbered_steps.py lists them.
    """
    key, message = key_named(key_name), result.message or ""
    is_on_device, is_dense = key.device != "cpu", key.kind is TensorKind.DENSE
    if message.startswith("compared with the CPU,"):
        return result.variant > 0
    if re.match(r"compared with [^,]+ inputs,", message):
        return result.variant > is_on_device
    if re.match(r"compared with the \w+ call,", message):  # Two references have this name.
        return result.variant > is_on_device + (not is_dense) + 1
    is_decomposed = message.startswith(f"compared with {_DECOMPOSITION},")
    return is_decomposed and not is_on_device and result.variant > 2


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
