"""Describes a call as a `Called` event, with all that a dry run needs to make it again."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from typing import Hashable

import torch
from torch import nn

from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.tracing.tracer.events import Called, ReplayObstacle
from probe_matrix.tracing.tracer.keeping.visits import Visit
from probe_matrix.tracing.tracer.reading.callers import calling_lines
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.reading.subclasses import is_fake, is_subclass
from probe_matrix.tracing.tracer.reading.tensors import dtype_name, key_of, leading
from probe_matrix.tracing.tracer.replaying.payload import Payload, pack
from probe_matrix.tracing.tracer.replaying.settings import current_settings
from probe_matrix.tracing.tracer.replaying.specs import Placement

MAX_CALLS = 20_000
MAX_CALLS_OF_A_LINE = 2_000  # So that one loop leaves room for the lines that follow it.
_FOR_EVERY_DEVICE = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "BackendSelect",
)


class CallDescriber:
    """Numbers the calls, and counts them to keep within the limits."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._calls = 0
        self._calls_by_line: Counter[Hashable] = Counter()
        self._lines_cut_off: set[Hashable] = set()

    def describe(self, call: TracedCall, target: str | nn.Module, visit: Visit) -> Called | None:
        """None if the call is on a device already, or if its line has been cut off before."""
        tensors = call.tensors
        if any(tensor.device.type not in ("cpu", "meta") for tensor in tensors):
            return None
        obstacle = _obstacle(call)
        line = call.name, calling_lines()
        if self._calls_by_line[line] >= MAX_CALLS_OF_A_LINE or self._calls >= MAX_CALLS:
            if line in self._lines_cut_off:
                return None
            self._lines_cut_off.add(line)
            obstacle = ReplayObstacle.TOO_MANY
        self._calls_by_line[line] += 1
        self._calls += 1

        moved = [tensor for tensor in tensors if visit.locate(tensor, call) is not Placement.HOST]
        key, dtype = _key_and_dtype(moved or tensors, call)
        packed = None
        if obstacle is None:
            schema = _schema_without_kernel(call, key)
            payload = Payload(target, call.args, call.kwargs, current_settings(), schema)
            try:
                packed = pack(payload, lambda value: visit.locate(value, call))
            except Exception:
                obstacle = ReplayObstacle.ARGUMENT
        return Called(
            place=current_place(),
            # A forked process goes on counting from the same number.
            id=f"{os.getpid()}.{next(self._numbers)}",
            op=call.name,
            key=key.name,
            dtype=dtype,
            payload=packed,
            obstacle=obstacle,
            needs_cpu=visit.mixes_devices(call),
        )


def _obstacle(call: TracedCall) -> ReplayObstacle | None:
    if any(isinstance(value, torch.ScriptObject) for value in call.values):
        return ReplayObstacle.PACKED
    if any(is_subclass(tensor) or is_fake(tensor) for tensor in call.tensors):
        return ReplayObstacle.SUBCLASS
    if any(tensor.is_mkldnn for tensor in call.tensors):
        return ReplayObstacle.MKLDNN
    return None


def _key_and_dtype(tensors: list[torch.Tensor], call: TracedCall) -> tuple[Key, str]:
    if tensors:
        lead = leading(tensors)
        return key_of(lead), dtype_name(lead.dtype)
    dtype = call.kwargs.get("dtype")
    if dtype is None:
        counts = "arange" in call.name and all(isinstance(value, int) for value in call.args)
        dtype = torch.int64 if counts else torch.get_default_dtype()
    return Key(TensorKind.DENSE, "cpu"), dtype_name(dtype)


def _schema_without_kernel(call: TracedCall, key: Key) -> str | None:
    """The schema of an extension's operator, if it has no kernel that CUDA tensors could reach."""
    schema = getattr(call.function, "_schema", None)
    if schema is None or call.name.startswith("aten::"):
        return None
    try:
        for name in (key.on("cuda").name, "AutogradCUDA", *_FOR_EVERY_DEVICE):
            if torch._C._dispatch_has_kernel_for_dispatch_key(call.name, name):
                return None
    except (RuntimeError, TypeError):
        return None  # This release does not know one of the keys.
    return str(schema)
