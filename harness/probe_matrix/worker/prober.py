"""Finds the status of one cell: from its call, or from what this build says without one."""

from __future__ import annotations

import contextlib
from typing import Collection

import torch

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.core.cell import Cell, CellId, Loss, Probed, Target
from probe_matrix.core.keys import HOST, NEED_NO_HARDWARE, Key, TensorKind
from probe_matrix.core.opnames import base_name, is_python_call
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.core.unlisted import unless_unlisted
from probe_matrix.core.verdict import Observation
from probe_matrix.errors.cleanup import MAX_TEXT, scrub, without_trace
from probe_matrix.errors.devices import lacking_dtype
from probe_matrix.worker import compat, devices
from probe_matrix.worker.checker import Checker
from probe_matrix.worker.derivation import Deriver
from probe_matrix.worker.dry_cells import DryProber
from probe_matrix.worker.dryrun import runtime
from probe_matrix.worker.executor import DeviceLost, Executor
from probe_matrix.worker.subclasses import Obstacle, import_subclass
from probe_matrix.worker.table import dumped_table, names_key
from probe_matrix.worker.transformer import Transformer


class Prober:
    def __init__(
        self,
        planner: CallPlanner,
        executor: Executor,
        deriver: Deriver,
        checker: Checker,
        transformer: Transformer,
        present: Collection[str],
        derive: bool,
    ) -> None:
        """With `derive`, only dense CPU tensors are executed, whatever devices are `present`."""
        self._planner, self._executor, self._deriver = planner, executor, deriver
        self._present = set(filter(devices.is_built, (*NEED_NO_HARDWARE, *present)))
        self._checker, self._transformer, self._derive = checker, transformer, derive
        self._dry_run = DryProber(executor, deriver) if runtime.loaded() else None
        self._obstacles: dict[Target, Obstacle | None] = {}

    def probe(self, cell_id: CellId) -> Probed:
        try:
            cell, loss = self._decide(cell_id), None
        except DeviceLost as error:
            cell = cell_id.cell(
                Status.INCONCLUSIVE,
                Evidence.EXECUTED,
                message=str(error),
                reason=CellReason.DEVICE_LOST,
            )
            loss = Loss.DEVICE
        if cell.status is Status.OK:
            cell = self._transformer.transformed(self._checker.checked(cell))
        elif _may_depend_on_arguments(cell):
            cell = self._with_working_dtype(self._checker.with_working_arguments(cell))
        planner = self._planner
        recipe = (
            planner.recipe_digest(cell.op, cell_id.target.key) if planner.has(cell.op) else None
        )
        return Probed(_publishable(cell)._replace(recipe=recipe), loss)

    def _with_working_dtype(self, cell: Cell) -> Cell:
        """An operator that is meant for bool is not unsupported because it refuses float32."""
        home = self._planner.op_recipes(cell.op).home
        target = cell.id.target._replace(dtype=home.dtype)
        is_meant_for_other = home.key_name == "CPU" and home.dtype not in ("float32", cell.dtype)
        if not is_meant_for_other or not target.key.holds(home.dtype):
            return cell
        with contextlib.suppress(NoCall, DeviceLost):
            can_be_made = not self._executor.samples.failure(target)
            if can_be_made and self._executor.result(cell.op, target).status is Status.OK:
                return cell._replace(works_with=(f"{home.dtype} tensors", *cell.works_with))
        return cell

    def _decide(self, cell_id: CellId) -> Cell:
        op, target = cell_id.op, cell_id.target
        if not self._planner.has(op):
            subject = "call" if is_python_call(op) else "operator"
            message = f"this release has no such {subject}"
            absent = _not_called(cell_id, Status.ABSENT, CellReason.NO_OPERATOR, message)
            return unless_unlisted(absent, torch.__version__)
        if target not in self._obstacles:
            self._obstacles[target] = self._obstacle(target)
        obstacle = self._obstacles[target]
        if obstacle:
            return _not_called(cell_id, *obstacle)
        why = self._planner.why_not_applicable(op, target)
        if why:
            return _not_called(cell_id, Status.NOT_APPLICABLE, CellReason.TAKES_NO_TENSOR, why)
        if self._dry_run:  # This worker gets only CUDA cells, and none of them may be executed.
            return self._dry_run.probe(cell_id)
        is_derived = self._derive and cell_id.key != "CPU" and not target.key.subclass
        if cell_id.device not in self._present or is_derived:
            return self._deriver.derive(cell_id)
        failure = self._executor.samples.failure(target)
        return self._without_tensors(cell_id, failure) if failure else self._execute(cell_id)

    def _without_tensors(self, cell_id: CellId, failure: Observation) -> Cell:
        target, text = cell_id.target, failure.message or ""
        if cell_id.device not in HOST and lacking_dtype(text) == target.dtype:
            cell = cell_id.cell(Status.REFUSED, Evidence.EXECUTED, exception=failure.exception)
            return cell._replace(failed_op=cell.op, failed_key=cell.key, message=text)
        if cell_id.device not in HOST and target.key.kind is not TensorKind.DENSE:
            return self._deriver.derive(cell_id)
        message = f"no {target} tensor could be made: {text}"
        return _not_called(cell_id, Status.INCONCLUSIVE, CellReason.NO_TENSOR, message)

    def _execute(self, cell_id: CellId) -> Cell:
        try:
            return self._executor.execute(cell_id)
        except NoCall as error:
            # The lazy backend's kernels are registered only in a child.
            has_table = compat.HAS_TABLE and cell_id.device != devices.LAZY
            is_in_python = is_python_call(cell_id.op) or cell_id.target.key.subclass
            table = dumped_table(cell_id.op) if has_table and not is_in_python else {}
            if Kernel.OWN in table.values() and cell_id.key not in table:
                return self._deriver.derive(cell_id)
            return _not_called(cell_id, Status.INCONCLUSIVE, CellReason.NO_CALL, str(error))

    def _obstacle(self, target: Target) -> Obstacle | None:
        """What keeps every cell of this target from a call, if the build cannot probe it."""
        key = target.key
        if key.subclass:
            return self._subclass_obstacle(target)
        if not (devices.is_built(key.device) or _is_declared(key)):
            message = f"this build has no {key.device} backend"
            return Obstacle(Status.NOT_BUILT, CellReason.NO_BACKEND, message)
        if key.kind is TensorKind.MKLDNN and not compat.has_mkldnn():
            message = "this build has no oneDNN (MKL-DNN)"
            return Obstacle(Status.NOT_BUILT, CellReason.NO_BACKEND, message)
        if target.engine and target.engine not in compat.engines():
            message = f"this build has no {target.engine} engine"
            return Obstacle(Status.ABSENT, CellReason.NO_ENGINE, message)
        if not self._has_key(key):
            message = f"this release cannot make a {key.name} tensor"
            return Obstacle(Status.ABSENT, CellReason.NO_KEY, message)
        holder = Key(
            TensorKind.QUANTIZED if key.kind is TensorKind.QUANTIZED else TensorKind.DENSE, "cpu"
        )
        if self._executor.samples.failure(Target(holder.name, target.dtype)):
            message = f"this release cannot make a {target.dtype} tensor"
            return Obstacle(Status.ABSENT, CellReason.NO_DTYPE, message)
        return None

    def _subclass_obstacle(self, target: Target) -> Obstacle | None:
        subclass = self._planner.subclass(target.key)
        if subclass is None:
            message = f"no recipe says how to make a {target.key_name}"
            return Obstacle(Status.NOT_BUILT, CellReason.UNKNOWN_SUBCLASS, message)
        obstacle = import_subclass(subclass)
        if obstacle:
            return obstacle
        failure = self._executor.samples.failure(target)
        if failure:
            tensor = f"{target.key_name} tensor of {target.dtype}"
            message = f"this release cannot make a {tensor}: {failure.error}"
            return Obstacle(Status.ABSENT, CellReason.NO_DTYPE, message)
        return None

    def _has_key(self, key: Key) -> bool:
        host = key if key.device in HOST else key.on("cpu")
        if self._executor.samples.failure(Target(host.name, key.default_dtype)):
            return False
        return key == host or key.kind is TensorKind.DENSE or self._deriver.has_key(key)


def _may_depend_on_arguments(cell: Cell) -> bool:
    """A kernel may refuse only some, and a composite may call other operators for others."""
    if cell.evidence is not Evidence.EXECUTED or cell.reason:
        return False
    if cell.status is Status.NO_KERNEL:
        return is_python_call(cell.op) or base_name(cell.failed_op or cell.op) != base_name(cell.op)
    return cell.status is Status.REFUSED


def _is_declared(key: Key) -> bool:
    """Whether to derive the key from declarations. Not CUDA: its own wheel needs no GPU."""
    return key.device in ("mps", "xpu") and names_key(key.name)


def _not_called(cell_id: CellId, status: Status, reason: CellReason, message: str) -> Cell:
    return cell_id.cell(status, Evidence.DISPATCHER, message=message, reason=reason)


def _publishable(cell: Cell) -> Cell:
    return cell._replace(
        message=scrub(without_trace(cell.message or ""))[:MAX_TEXT] or None,
        stderr=cell.stderr and scrub(cell.stderr)[-MAX_TEXT:],
        warnings=tuple(map(scrub, cell.warnings)),
    )
