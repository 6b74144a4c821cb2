"""Which new failures the machine can explain: one that failed, or has a lesser processor."""

from __future__ import annotations

from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import HOST, NEED_NO_HARDWARE
from probe_matrix.core.opnames import is_of_pytorch
from probe_matrix.core.results import Environment, capability_rank
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.text import first_line
from probe_matrix.errors.devices import NAMES_INSTRUCTIONS, NO_GPU, PROCESSOR_BOUND, blames_machine


def machine_explains(cell: Cell, error: str, earlier: Environment | None) -> bool:
    """Whether a failed machine may be why a call that ran in `earlier` raises `error` now."""
    if NO_GPU.search(error):
        return may_have_needed_gpu(cell, earlier)
    return blames_machine(error, cell.device not in HOST)


def may_have_needed_gpu(cell: Cell, earlier: Environment | None) -> bool:
    """A library's call that ran on a machine without a GPU is at fault if it needs one now."""
    return earlier is None or bool(earlier.devices) or is_of_pytorch(cell.op)


def differ(earlier: Environment, environment: Environment) -> bool:
    had, has = earlier.cpu_capability, environment.cpu_capability
    return bool(had and has) and had != has


def has_narrower_cpu(earlier: Environment, environment: Environment) -> bool:
    """Whether the processor may lack instructions that the earlier one had."""
    had, has = (capability_rank(it.cpu_capability) for it in (earlier, environment))
    return differ(earlier, environment) and has <= had


def other_processor(earlier: Environment, environment: Environment) -> str:
    had, has = earlier.cpu_capability, environment.cpu_capability
    return f"ran on a processor with {had}, and this one has {has}"


def processor_note(old: Environment, new: Environment, old_name: str, new_name: str) -> str | None:
    if not differ(old, new):
        return None
    consequence = (
        "a gain in one may be the processor's, and a call that they reject now is listed as a "
        "change, not as a regression"
        if has_narrower_cpu(old, new)
        else "a gain or a regression in one may be the processor's, and not the release's"
    )
    return (
        f"{old_name} ran on a processor with {old.cpu_capability}, and {new_name} on one with "
        f"{new.cpu_capability}. Quantized, oneDNN and 16-bit kernels depend on that, so "
        f"{consequence}."
    )


def is_processor_bound(cell: Cell) -> bool:
    """Whether the failure may depend on the CPU model. A missing operator or kernel never does."""
    if cell.evidence is not Evidence.EXECUTED or cell.status is Status.ABSENT:
        return False
    if cell.status is Status.NO_KERNEL and cell.failed_op in (None, cell.op):
        return False
    if cell.signal:
        return cell.signal == "SIGILL" and runs_on_processor(cell)
    return explains(cell, first_line(cell.message))


def runs_on_processor(cell: Cell) -> bool:
    return cell.device in NEED_NO_HARDWARE


def explains(cell: Cell, error: str) -> bool:
    """Whether the processor may be why the cell's kernel raises `error`, or gives a wrong result.

    PyTorch picks its quantized, oneDNN and 16-bit kernels by the processor. Of a library's own
    operator that is not known, so there the error itself has to say so.
    """
    if not runs_on_processor(cell):
        return False
    if not is_of_pytorch(cell.op):
        return NAMES_INSTRUCTIONS.search(error) is not None
    about = " ".join((cell.op, cell.key, cell.dtype, error))
    return bool(cell.engine or PROCESSOR_BOUND.search(about))
