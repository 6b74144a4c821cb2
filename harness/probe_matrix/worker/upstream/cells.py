"""Adds what PyTorch's tests say to a cell that was derived from the declarations."""

from __future__ import annotations

import contextlib
from itertools import chain
from typing import Iterator, Mapping

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.program import Program
from probe_matrix.core.cell import Cell, CellId, Target
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.worker.executor import Executor
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import Death
from probe_matrix.worker.table import KernelEntry
from probe_matrix.worker.upstream.calls import Recording, View
from probe_matrix.worker.upstream.lists import DeviceLists, Standing, Unreadable, read_lists
from probe_matrix.worker.upstream.verdict import Ground, Listing, listing_of

_SOURCE = "not run: PyTorch's own tests"


class Upstream:
    """Holds the lists of the devices in `views`, which are read for the first cell that asks."""

    def __init__(
        self,
        planner: CallPlanner,
        executor: Executor,
        isolator: Isolator,
        views: Mapping[str, View],
    ) -> None:
        self._planner, self._executor, self._isolator = planner, executor, isolator
        self._views = views
        self._lists: Mapping[str, DeviceLists] | None = None
        self._unreadable = ""

    def without_tensors(self, cell_id: CellId) -> Cell | None:
        """The cell of a dtype that the device lacks altogether, whatever the operator is."""
        lists = self._lists_of(cell_id.device)
        if lists is None or cell_id.dtype not in lists.lacking:
            return None
        message = (
            f"{_SOURCE} list {cell_id.dtype} for no operator on {cell_id.device}, "
            "which cannot make such a tensor"
        )
        return _refused(cell_id, cell_id.op, message)

    def amended(self, cell: Cell) -> Cell:
        lists = self._lists_of(cell.device)
        if self._unreadable and cell.status is Status.REGISTERED:
            skipped = f"the dtypes of PyTorch's own tests were not read ({self._unreadable})"
            return _with_remark(cell, CellReason.LISTS_UNREAD, skipped)
        if lists is None or cell.id.target.key.kind is not TensorKind.DENSE:
            return cell
        if cell.status is Status.NO_KERNEL:
            return cell  # A test can pass without the kernel, if its samples take another path.
        listing, on_cpu = self.listing(cell.id)
        if listing and not listing.passes_control(cell.dtype, on_cpu):
            listing = None
        if cell.dtype in lists.layers.get(cell.op, ()):
            listing = _of_layer(cell.op, listing)
        if listing is None:
            return cell
        if listing.standing is Standing.UNSUPPORTED:
            return _unsupported(cell, listing, lists)
        if listing.standing is Standing.DOUBTED:
            doubt = f"PyTorch's own tests {_doubt(listing.entry, cell)}"
            return _with_remark(cell, CellReason.LISTED_AS_FAILING, doubt)
        return self._tested(cell, listing)

    def listing(self, cell_id: CellId) -> tuple[Listing | None, Status]:
        """What the lists say of the cell's call, and how that call ends on the CPU."""
        op, view = cell_id.op, self._views[cell_id.device]
        lists = self._lists_of(cell_id.device)
        if lists is None or (is_python_call(op) and view.backend.branches(op)):
            return None, Status.INCONCLUSIVE
        twin = self._executor.with_default_engine(op, Target("CPU", cell_id.dtype))
        try:
            on_cpu = self._executor.result(op, twin).status
            found = self._executor.best_program(op, twin)
        except NoCall:
            return None, Status.INCONCLUSIVE
        if found is None:
            return None, on_cpu
        program, made = found
        alone = bool(self._planner.op_recipes(op).first("alone"))
        for each in chain([program], self._programs(op, made)):
            answer = self._isolator.run(Recording(each.compiled(), view), "trace", alone)
            self._isolator.finish_probe()
            if isinstance(answer, Death):
                break
            recorded = answer.retyped(made.dtype, cell_id.dtype)
            # `Tensor.to` is not to blame if we ask it for float64: take the recipe's next call.
            if not any(dtype in lists.lacking for dtype in recorded.given):
                return listing_of(recorded.calls, lists, view), on_cpu
        return None, on_cpu

    def _programs(self, op: str, target: Target) -> Iterator[Program]:
        for variant in self._planner.variants(op, target):
            if not variant.bare:
                with contextlib.suppress(NoCall):
                    yield self._planner.program(op, target, variant)

    def _tested(self, cell: Cell, listing: Listing) -> Cell:
        if listing.ground is Ground.ENTRY:
            message = f"{_SOURCE} list it for this dtype on {cell.device}, under {listing.entry}"
        else:
            message = f"{_SOURCE} list each operator that it calls for this dtype on {cell.device}"
        if listing.doubted:
            message += f"; they {_doubt(listing.doubted, cell)}"
        backend = self._views[cell.device].backend
        ends = cell.reaches or [op for op in [cell.op] if not is_python_call(op)]
        undeclared = [op for op in ends if backend.entry(op, cell.key) is KernelEntry.UNKNOWN]
        if undeclared:
            message += f"; no kernel of {undeclared[0]} is declared, so it may run on the CPU"
        return cell._replace(
            status=Status.REGISTERED,
            evidence=Evidence.DECLARED,
            kernel=Kernel.TESTED,
            message=message,
            reason=CellReason.LISTED_AS_TESTED,
        )

    def _lists_of(self, device: str) -> DeviceLists | None:
        if self._lists is None:
            try:
                self._lists = read_lists(self._views)
            except Unreadable as reason:
                self._lists, self._unreadable = {}, str(reason)
        return self._lists.get(device)


def _of_layer(layer: str, by_calls: Listing | None) -> Listing:
    """A layer that has a test of its own is tested, whatever is known of its operators."""
    doubted = ""
    if by_calls:
        doubted = by_calls.doubted if by_calls.standing is Standing.TESTED else by_calls.entry
    return Listing(Standing.TESTED, Ground.ENTRY, layer, doubted=doubted)


def _unsupported(cell: Cell, listing: Listing, lists: DeviceLists) -> Cell:
    if listing.ground is Ground.LACKING:
        lacking = " or ".join(lists.lacking)
        message = f"{_SOURCE} expect it to fail on {cell.device}, as it makes a {lacking} tensor"
    else:
        message = f"{_SOURCE} list {cell.dtype} as unsupported for {listing.entry} on {cell.device}"
    return _refused(cell.id, listing.op, message)._replace(reaches=cell.reaches)


def _refused(cell_id: CellId, failed_op: str, message: str) -> Cell:
    cell = cell_id.cell(Status.REFUSED, Evidence.DECLARED, message=message)
    return cell._replace(
        failed_op=failed_op, failed_key=cell_id.key, reason=CellReason.LISTED_AS_UNSUPPORTED
    )


def _doubt(entry: str, cell: Cell) -> str:
    return f"skip {entry} for this dtype on {cell.device}, or expect it to fail"


def _with_remark(cell: Cell, reason: CellReason, remark: str) -> Cell:
    """A cell that has a reason keeps it."""
    if cell.reason:
        return cell._replace(message=f"{cell.message}; {remark}")
    return cell._replace(message=remark, reason=reason)
