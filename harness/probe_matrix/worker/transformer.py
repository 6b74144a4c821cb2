"""Tries an `ok` cell's call under each transform, and chooses the processes for that.

The compiler and the exporters take seconds to load, so all cells share a process for them, whatever
the isolation. An earlier call may have damaged it. So a wrong result or a crash counts only if a
fresh process gives it too, and with `--probe-isolation=process` so does every failure.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import tempfile
from pathlib import Path
from typing import Callable, Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.transforms.cells import CellModel
from probe_matrix.checks.transforms.planning import plans_for
from probe_matrix.core.cell import Cell, Target
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.status import Fault
from probe_matrix.core.transforms import (
    ONNX_PACKAGES,
    Transform,
    TransformReason,
    TransformResult,
)
from probe_matrix.worker.check_jobs import Setting
from probe_matrix.worker.executor import lane_of
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import Death
from probe_matrix.worker.transform_job import Notes, Transforming

# As a multiple of `--probe-timeout`. Inductor's first kernel takes a quarter of a minute.
_TIME_LIMIT = 12.0
_CELLS_PER_PROCESS = 250  # The compiler keeps much of what it has made.


def onnx_versions() -> dict[str, str]:
    """By what is imported under these names, so that `onnxruntime-gpu` counts too."""
    versions = {}
    for package in ONNX_PACKAGES:
        for distribution in (package, f"{package}-gpu"):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[package] = importlib.metadata.version(distribution)
    return versions


class Transformer:
    def __init__(
        self,
        planner: CallPlanner,
        isolator: Isolator,
        transforms: Sequence[Transform],
        engine_of: Callable[[Target], str | None],
        slot: int,
    ) -> None:
        self._planner, self._isolator, self._transforms = planner, isolator, transforms
        self._engine_of, self._slot = engine_of, slot
        self._cells = 0

    def transformed(self, cell: Cell) -> Cell:
        target = cell.id.target
        transforms = [it for it in self._transforms if it.applies(target.key, target.dtype)]
        if not transforms:
            return cell
        try:
            model = self._model_of(cell)
        except NoCall as why:
            skips = (_skipped(it, TransformReason.NOT_TRIED, str(why)) for it in transforms)
            return cell._replace(under=tuple(skips))
        key = target.key
        setting = Setting(key.device, self._engine_of(target), self._slot, bool(key.subclass))
        lane = f"transforms on {lane_of(target)}"
        self._cells += 1
        if self._cells % _CELLS_PER_PROCESS == 0:
            self._isolator.abandon(lane)
        jobs = (Transforming(transform, model, setting) for transform in transforms)
        return cell._replace(under=tuple(self._result(job, lane) for job in jobs))

    def _model_of(self, cell: Cell) -> CellModel:
        call = CellCall(self._planner, cell.op, cell.id.target, cell.variant)
        if call.variant.op_recipes.first("alone"):
            raise NoCall("the operator changes global state or writes files")
        rules = call.rules
        unspecified = rules.unspecified or rules.skip.get("all")
        has_several = len(call.schema.returns) > 1
        return CellModel(cell.op, plans_for(call), unspecified, rules.tolerance, has_several)

    def _result(self, job: Transforming, lane: str) -> TransformResult:
        isolator = self._isolator
        first = isolator.run(job, lane, repeat=False, time_limit=_TIME_LIMIT, shared=True)
        if isinstance(first, Death):
            return self._in_fresh_process(job, lane)
        is_doubted = first.outcome is Outcome.WRONG or (first.failed and not isolator.batch)
        if not is_doubted:
            return first
        again = self._in_fresh_process(job, lane)
        if again.outcome is not first.outcome:
            isolator.abandon(lane)
        return again

    def _in_fresh_process(self, job: Transforming, lane: str) -> TransformResult:
        self._isolator.finish_probe()
        with tempfile.TemporaryDirectory() as folder:
            notes = Notes(Path(folder, "progress"))
            noting = job._replace(notes=notes)
            answer = self._isolator.run(noting, lane, alone=True, time_limit=_TIME_LIMIT)
            self._isolator.finish_probe()
            return _of_death(job, answer, notes) if isinstance(answer, Death) else answer


def _of_death(job: Transforming, death: Death, notes: Notes) -> TransformResult:
    last = notes.read()
    if last is None:
        message = f"the process ended before the transform began: {death.message}"
        return _skipped(job.transform, TransformReason.NOT_TRIED, message)
    if death.fault is Fault.MEMORY:
        return _skipped(job.transform, TransformReason.MACHINE, death.message)
    reason = TransformReason.HANG if death.fault is Fault.HANG else TransformReason.DIED
    return last._replace(message=death.message, reason=reason)


def _skipped(transform: Transform, reason: TransformReason, message: str) -> TransformResult:
    return TransformResult(transform, Outcome.SKIPPED, message, reason)
