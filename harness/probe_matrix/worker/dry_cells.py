"""Probes a CUDA cell on the stand-in, and says no more of it than a dry run can show."""

from __future__ import annotations

from probe_matrix.calls.binding import NoCall
from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.core.verdict import CallResult, Observation
from probe_matrix.errors.cleanup import brief
from probe_matrix.worker import compat
from probe_matrix.worker.derivation import Deriver
from probe_matrix.worker.executor import DeviceLost, Executor
from probe_matrix.worker.table import dumped_table

_BLIND = "read back a result that no kernel wrote"


class DryProber:
    def __init__(self, executor: Executor, deriver: Deriver) -> None:
        self._executor, self._deriver = executor, deriver

    def probe(self, cell_id: CellId) -> Cell:
        """If the stand-in cannot carry the call, the cell is derived, and says how far it got."""
        target = cell_id.target
        try:
            unmade = self._executor.samples.failure(target)
            if unmade:
                return self._derived(cell_id, f"could make no {target} tensor: {_error(unmade)}")
            cell = self._executor.execute(cell_id)
            result = self._executor.result(cell_id.op, target)
        except (NoCall, DeviceLost) as reason:
            return self._derived(cell_id, f"made no call: {reason}")
        shortfall = _shortfall(result) if cell.status is Status.INCONCLUSIVE else None
        if shortfall:
            return self._derived(cell_id, shortfall)
        if cell.status is Status.INCONCLUSIVE and result.seen.read_blindly:
            derived = self._deriver.derive(cell_id)
            if derived.status is Status.NO_KERNEL:  # That is known without the call.
                return derived
        return _as_dry_run(cell, result.seen)

    def _derived(self, cell_id: CellId, shortfall: str) -> Cell:
        cell = self._deriver.derive(cell_id)
        if cell.status is not Status.REGISTERED:
            return cell
        return cell._replace(message=f"the dry run {shortfall}", reason=CellReason.DRY_RUN_STOPPED)


def _shortfall(result: CallResult) -> str | None:
    """How far a call got that the stand-in or our arguments stopped. None if neither did."""
    seen = result.seen
    if seen.stuck_at:
        return f"got as far as {seen.stuck_at}, which needs a real GPU"
    if result.trouble:
        return f"ended in an error of CUDA's runtime or libraries: {_error(seen)}"
    if not seen.called or seen.bare:
        return f"could not make the arguments: {_error(seen)}"
    return None


def _as_dry_run(cell: Cell, seen: Observation) -> Cell:
    """`cell` is what the same observations would mean on a GPU."""
    if cell.status is Status.OK:
        message, reason = None, None
        if seen.read_blindly:
            message = f"the call {_BLIND}, so it may take another path on a GPU"
            reason = CellReason.READ_BLINDLY
        return cell._replace(
            status=Status.REGISTERED,
            evidence=Evidence.DRY_RUN,
            kernel=_kernel(cell),
            fallback=None,
            message=message,
            reason=reason,
        )
    if cell.status in (Status.NO_KERNEL, Status.REFUSED):
        return cell._replace(evidence=Evidence.DRY_RUN)
    if seen.read_blindly:
        # The exception is left out of its field, where a comparison would hold it against PyTorch.
        message = f"the call {_BLIND}, which may be why it then raised {_error(seen)}"
        return cell.id.cell(
            Status.INCONCLUSIVE,
            Evidence.DRY_RUN,
            message=message,
            variant=cell.variant,
            reason=CellReason.READ_BLINDLY,
        )
    if seen.fault:
        message = (
            f"{seen.message}. It may have {_BLIND}, or read a CUDA tensor's memory from the host, "
            "which crashes with a GPU too"
        )
        cell = cell._replace(
            message=message, reason=CellReason.FAULT, failed_op=None, failed_key=None, reaches=()
        )
    return cell._replace(status=Status.INCONCLUSIVE, evidence=Evidence.DRY_RUN)


def _kernel(cell: Cell) -> Kernel:
    """A composite that was accepted has found a kernel for every operator that it calls."""
    has_table = compat.HAS_TABLE and not is_python_call(cell.op)
    is_own = has_table and dumped_table(cell.op).get(cell.key) is Kernel.OWN
    return Kernel.OWN if is_own else Kernel.RESOLVED


def _error(seen: Observation) -> str:
    return brief(seen.error) or "only guessed ones fit"
