"""Reports the failures of converted models that happen in Python, before any call into PyTorch."""

from __future__ import annotations

import threading
from types import FrameType

import torch

from probe_matrix.tracing.tracer.events import Failed, LayerFault, Sink, StandIn
from probe_matrix.tracing.tracer.failures.reporting import message_of
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.reading.scope import is_repaired
from probe_matrix.tracing.tracer.reading.tensors import dtype_name
from probe_matrix.tracing.tracer.watching.watches import current_tracer

_STAND_INS = {
    LayerFault.WEIGHT_IS_METHOD: StandIn.UNPACK,
    LayerFault.FAST_PATH_METHOD: StandIn.SLOW_PATH,
    LayerFault.ATTENTION_WITHOUT_WEIGHTS: StandIn.SLOW_PATH,
    LayerFault.WANTS_FLOAT: StandIn.DEQUANTIZE,
}


class LayerWatch:
    """Holds, for each thread, the frame whose fast path was last reported."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._thread = threading.local()

    def report(self, fault: LayerFault, op: str, dtype: torch.dtype, error: Exception) -> None:
        failure = Failed(
            place=current_place(),
            op=op,
            failed_op=op,
            key="QuantizedCPU",
            dtype=dtype_name(dtype),
            exception=type(error).__name__,
            message=message_of(error),
            stand_in=_STAND_INS[fault],
            fault=fault,
        )
        self._sink(failure)

    def report_fast_path(self, reader: FrameType, fault: LayerFault, error: Exception) -> None:
        """Only the first of the attributes that a `forward` reads would have raised."""
        if getattr(self._thread, "reader", None) is not reader:
            self._thread.reader = reader
            name = f"nn.{type(reader.f_locals['self']).__name__}"
            self.report(fault, name, torch.qint8, error)


def current_layer_watch() -> LayerWatch | None:
    """None if the thread is not watched, or if its failures are left for `mend` to repair."""
    tracer = current_tracer()
    if tracer is None or is_repaired():
        return None
    watch: LayerWatch = tracer.layers
    return watch
