"""Turns what happened in a call into a cell's status. docs/how-it-works.md has the rules."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple, Sequence, Union

from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Fallback, Fault, Status

_FALLBACK_HIDDEN = (
    "the call returned, but it may have run on the CPU: the backend warned of a fallback while the "
    "arguments were made, and may warn only once"
)
_BELOW_A_SUBCLASS = (
    "CPU",
    "NestedTensorCPU",
    "AutogradNestedTensor",
)  # It passes calls on to these.


class Trouble(Enum):
    """A runtime failure. It never counts as a refusal, and the process is not reused after it."""

    KERNEL = "the kernel faulted on the device"
    MACHINE = "the machine failed, which says nothing about the operator"
    UNKNOWN = "the device's runtime failed, and its error does not say whose fault that is"


_REASON_OF_TROUBLE = {
    Trouble.KERNEL: CellReason.KERNEL_FAULTED,
    Trouble.MACHINE: CellReason.MACHINE_FAILED,
    Trouble.UNKNOWN: CellReason.RUNTIME_FAILED,
}


class Observation(NamedTuple):
    variant: int = 0
    called: bool = False  # False when it went wrong while the arguments were being made.
    bare: bool = False  # The tensors were guessed, not taken from a recipe.
    mixed: bool = False  # The arguments had more than one floating-point dtype.
    has_out: bool = False
    exception: str | None = None
    message: str | None = None
    warnings: tuple[str, ...] = ()
    fault: Fault | None = None
    signal: str | None = None
    stderr: str | None = None
    device_failed: bool = False  # Waiting for the device raised, during the call or after it.
    fallback: Fallback | None = None
    # The backend warned of a fallback while the arguments were made, and may not warn again.
    fallback_hidden: bool = False
    # In a dry run: the host read device memory after a launch, which wrote nothing there.
    read_blindly: bool = False
    stuck_at: str | None = None  # In a dry run: what the stand-in could not stand in for.

    @property
    def returned(self) -> bool:
        return self.called and self.exception is None and self.fault is None

    @property
    def error(self) -> str:
        """The exception's name and its message, as Python prints them."""
        return ": ".join(filter(None, (self.exception, self.message)))

    @property
    def may_be_misled(self) -> bool:
        """Whether a dry run may have taken a path that a GPU would not."""
        return self.read_blindly or self.stuck_at is not None


class Blame(Enum):
    """Whose fault an ordinary error is."""

    INPUT = auto()  # Ours: a shape, a value or an `out` argument was wrong.
    UNSUPPORTED = auto()  # PyTorch's: the text itself says that this key or dtype is not supported.
    UNCLEAR = auto()  # PyTorch's only if the same call succeeds on another key or dtype.


class MissingKernel(NamedTuple):
    """What the dispatcher's error names."""

    op: str
    key: str | None
    kernel_keys: tuple[str, ...]


# What a call's error means, as `errors.blame` finds it. None if the call raised nothing.
Meaning = Union[Trouble, Blame, MissingKernel, None]


class CallResult(NamedTuple):
    """The status of one observed call. With `needs_control`, it counts only if a control works."""

    seen: Observation
    status: Status
    needs_control: bool = False
    missing: MissingKernel | None = None
    trouble: Trouble | None = None

    @property
    def was_cut_short(self) -> bool:
        """Whether the device, or the stand-in for one, ended a call that might have succeeded."""
        misled = self.status is Status.INCONCLUSIVE and self.seen.may_be_misled
        return self.seen.called and (self.trouble is not None or misled)


def read(seen: Observation, meaning: Meaning, op: str, key: Key) -> CallResult:
    lacks_own_kernel = isinstance(meaning, MissingKernel) and meaning.op == op
    if seen.may_be_misled and not (seen.returned or lacks_own_kernel):
        return CallResult(seen, Status.INCONCLUSIVE)
    if meaning is Trouble.KERNEL and seen.called and not seen.bare:
        return CallResult(seen, Status.CRASH, True, trouble=Trouble.KERNEL)
    if isinstance(meaning, Trouble):
        return CallResult(seen, Status.INCONCLUSIVE, trouble=meaning)
    if not seen.called:
        return CallResult(seen, Status.INCONCLUSIVE)
    if isinstance(meaning, MissingKernel):
        return _read_missing_kernel(seen, meaning, op, key)
    if seen.bare or meaning is Blame.INPUT:
        return CallResult(seen, Status.INCONCLUSIVE)
    if seen.fault:
        return CallResult(seen, Status.TIMEOUT if seen.fault is Fault.HANG else Status.CRASH, True)
    if seen.returned:
        return CallResult(seen, Status.OK)
    return CallResult(seen, Status.REFUSED, meaning is Blame.UNCLEAR)


def _read_missing_kernel(
    seen: Observation, missing: MissingKernel, op: str, key: Key
) -> CallResult:
    on_key = missing.key in (
        key.name,
        # A nested tensor is dispatched to its own autograd key first, which has no fallback.
        "AutogradNestedTensor" if key.kind is TensorKind.NESTED else key.name,
        key.on("cpu").name if seen.fallback else key.name,  # The backend sent the call there.
        *(_BELOW_A_SUBCLASS if key.subclass else ()),
    )
    if missing.op != op and not seen.bare:
        return CallResult(seen, Status.NO_KERNEL, not on_key, missing)
    # If the operator itself lacks a kernel for this key, the arguments do not matter. If it lacks
    # one for another key, our call was dispatched elsewhere and says nothing about this cell.
    proven = on_key and missing.op == op
    return CallResult(seen, Status.NO_KERNEL if proven else Status.INCONCLUSIVE, False, missing)


def of_two_guesses(zeros: Observation, ones: Observation, meaning: Meaning) -> Observation:
    """Picks between the dry runs of a call that read back zeros, and ones. `meaning` is of `ones`.

    Either may be what a check of the values wants, so one that returns is enough. But after a count
    of zero a call may return early, short of the kernel that does not take its dtype.
    """
    is_unsupported = meaning is Blame.UNSUPPORTED or isinstance(meaning, MissingKernel)
    return ones if is_unsupported or (ones.returned and not zeros.returned) else zeros


def most_telling(results: Sequence[CallResult]) -> CallResult:
    """Picks the result that decides the cell: a success if there is one, else the first failure.

    A call that was cut short might have succeeded, so it also wins over failures.
    """
    return min(
        results,
        key=lambda it: (
            it.status is not Status.OK,
            it.status is Status.OK and it.seen.fallback_hidden,
            not it.was_cut_short,
            it.status is Status.INCONCLUSIVE,
            it.seen.bare,
            not it.seen.called,
        ),
    )


def judge(cell_id: CellId, result: CallResult, control: str | None) -> Cell:
    """Makes the cell for a result. `control` is where the same recipe succeeded, if anywhere."""
    seen, status, missing = result.seen, result.status, result.missing
    message, reason = seen.message, None
    if result.needs_control and not control:
        status, reason = Status.INCONCLUSIVE, CellReason.NO_CONTROL
        message = f"no control succeeded, so the input may be at fault: {message}"
    elif result.trouble and status is Status.INCONCLUSIVE:
        # Drop the signal, or `diff` would report the dead process as a regression.
        seen = seen._replace(fault=None, signal=None)
        reason = _REASON_OF_TROUBLE[result.trouble]
        message = f"{result.trouble.value}: {message}"
    elif status is Status.INCONCLUSIVE:
        if seen.called:
            reason, cause = CellReason.INVALID_INPUT, "the input was not accepted"
        else:
            reason, cause = CellReason.ARGUMENTS_RAISED, "the arguments could not be made"
        message = f"{cause}: {message or 'only guessed ones could'}"
    elif seen.fault:
        reason = CellReason.FAULT
    elif status is Status.OK and seen.fallback_hidden:
        message, reason = _FALLBACK_HIDDEN, CellReason.FALLBACK_HIDDEN
    elif status is Status.OK:
        message = None
    cell = cell_id.cell(
        status,
        Evidence.EXECUTED,
        exception=seen.exception,
        message=message,
        fault=seen.fault,
        signal=seen.signal,
        stderr=seen.stderr,
        warnings=seen.warnings,
        control=control,
        variant=seen.variant,
        reason=reason,
    )
    if status is Status.OK:
        return cell._replace(fallback=seen.fallback)
    if status is Status.NO_KERNEL and missing:
        return cell._replace(
            failed_op=missing.op, failed_key=missing.key, kernel_keys=missing.kernel_keys
        )
    if status in (Status.REFUSED, Status.CRASH, Status.TIMEOUT):
        return cell._replace(failed_op=cell.op, failed_key=cell.key)
    return cell
