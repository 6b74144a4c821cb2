"""Notices quantized layers that run with the scale of an observer that saw no data.

Such a model runs, and its output is noise. A layer is judged as it runs, not when it is converted,
because that is also done without calibration so that a calibrated state_dict can be loaded.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from torch.ao.nn import quantized

from probe_matrix.tracing.tracer.events import Sink, Uncalibrated
from probe_matrix.tracing.tracer.reading.calls import Function
from probe_matrix.tracing.tracer.reading.inputs import scale_of
from probe_matrix.tracing.tracer.reading.places import current_place, running_modules
from probe_matrix.tracing.tracer.reading.scope import is_setting_up
from probe_matrix.tracing.tracer.shared.stack import live_frames


class CalibrationWatch:
    """Holds the layers that were reported, and the TorchScript programs that were looked into."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._reported: WeakSet[nn.Module] = WeakSet()
        self._programs: set[int] = set()

    def note_call(self, function: Function, result: object) -> None:
        may_quantize = function is torch.quantize_per_tensor or hasattr(function, "_op")
        if not may_quantize or not _has_default_scale(result):
            return
        running = running_modules(live_frames())
        if not running:
            return
        layer = running[0]
        is_converted = type(layer).__module__.startswith("torch.ao.nn.")
        if is_converted and not is_setting_up() and layer not in self._reported:
            self._reported.add(layer)
            self._sink(Uncalibrated(current_place(), isinstance(layer, quantized.Quantize)))

    def is_new_quantized_program(self, program: object) -> bool:
        """A TorchScript program has no layers to judge, so its operators have to be seen once."""
        if id(program) in self._programs:
            return False
        self._programs.add(id(program))
        return "quantized::" in str(getattr(program, "inlined_graph", ""))

    def note_operator_of_program(self, op: str, result: object) -> None:
        if op.startswith("quantized::") and _has_default_scale(result):
            self._sink(Uncalibrated(current_place(), is_stub=False))


def _has_default_scale(result: Any) -> bool:
    return type(result) is torch.Tensor and scale_of(result) == 1 and result.q_zero_point() == 0
