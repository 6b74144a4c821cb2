"""The job that tries one cell's call under one transform, in a child."""

from __future__ import annotations

import contextlib
import importlib
import logging
import pickle
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from probe_matrix.checks.toolkit.operands import without_tf32
from probe_matrix.checks.transforms.cells import CellModel, try_cell
from probe_matrix.checks.transforms.damage import dispatch_state
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import Transform, TransformReason, TransformResult
from probe_matrix.worker.check_jobs import Setting
from probe_matrix.worker.jobs import ChildState, guarded, reset, set_engine


class Notes(NamedTuple):
    """A file in which a child leaves the result that holds if it dies now."""

    path: Path

    def write(self, result: TransformResult) -> None:
        self.path.write_bytes(pickle.dumps(result))

    def read(self) -> TransformResult | None:
        return pickle.loads(self.path.read_bytes()) if self.path.exists() else None


class Transforming(NamedTuple):
    transform: Transform
    cell: CellModel
    setting: Setting
    notes: Notes | None = None

    def run(self, child: ChildState) -> TransformResult:
        setting = self.setting
        set_engine(setting.engine)
        logging.disable(logging.CRITICAL)  # An exporter logs whole graphs, which nobody reads.
        if self.transform is Transform.ONNX:
            _keep_onnx_registry()
        before = dispatch_state()
        with guarded(child, setting.device, setting.on_subclass) as caught:
            reset(setting.device, setting.slot)
            if setting.device == "cuda":
                without_tf32()
            result = try_cell(self.transform, self.cell, self.notes.write if self.notes else None)
        child.is_spent |= dispatch_state() != before
        if caught.exception:
            message = f"the call could not be tried: {caught.exception}: {caught.message}"
            return TransformResult(
                self.transform, Outcome.SKIPPED, message[:400], TransformReason.NOT_TRIED
            )
        # An error on a device may leave it unusable for the next call.
        child.is_spent |= result.outcome is Outcome.FAILS and setting.device != "cpu"
        return result


@lru_cache(maxsize=None)
def _keep_onnx_registry() -> None:
    """The exporter reads the source of its 500 functions for each model, which is half its time."""
    with contextlib.suppress(ImportError, AttributeError):
        module = importlib.import_module("torch.onnx._internal.exporter._registration")
        registry = module.ONNXRegistry
        registry.from_torchlib = staticmethod(lru_cache(maxsize=None)(registry.from_torchlib))
