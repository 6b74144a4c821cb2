"""One Python call into PyTorch, and where its arguments would be if the model were moved."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Hashable

import torch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import split_op
from probe_matrix.tracing.tracer.events import Called
from probe_matrix.tracing.tracer.keeping.marks import DEVICE, FREE, HOST, UNSURE, DeviceSide, Mark
from probe_matrix.tracing.tracer.keeping.whereabouts import TAKE_BOTH_SIDES, Whereabouts
from probe_matrix.tracing.tracer.reading.callers import (
    calling_lines,
    is_called_by_autograd,
    words_on_calling_line,
)
from probe_matrix.tracing.tracer.reading.calls import BACKWARD, TracedCall
from probe_matrix.tracing.tracer.reading.inputs import scale_of, traits
from probe_matrix.tracing.tracer.reading.scope import Scope
from probe_matrix.tracing.tracer.reading.subclasses import is_fake, is_subclass
from probe_matrix.tracing.tracer.replaying.payload import Placed
from probe_matrix.tracing.tracer.replaying.settings import current_settings
from probe_matrix.tracing.tracer.replaying.specs import ALIGNMENT, Placement
from probe_matrix.tracing.tracer.shared.trees import tensors_in

_CONVERSIONS = ("to", "type", "float", "half", "bfloat16", "long", "int", "bool", "cpu")
_PLAIN_VALUES = (int, complex, str, torch.dtype, torch.layout, torch.memory_format)


@dataclass
class Kept:
    """What the recorder has kept of a visit so far."""

    is_new: bool = False  # None like it was kept before, so it is run operator by operator.
    whole: Called | None = None  # The Python call, where that is kept in place of its operators.
    operators: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)  # Of the `Called` events that stand for it.


class Visit:
    """Lasts from when the call is seen until it returns.

    Its methods take `operator`, which is the call itself or one of the operators that it led to.
    Visits with the same `signature` ask the same of a device, so only the first is kept.
    """

    def __init__(self, call: TracedCall, scope: Scope, whereabouts: Whereabouts) -> None:
        self.call = call
        self.tensors = call.tensors
        self.scope = scope
        self.settings = current_settings()
        self.kept = Kept()
        self._whereabouts = whereabouts
        whereabouts.meet(self.tensors, scope)
        self.destination = whereabouts.destination(call, scope)
        # TorchScript's weights are no arguments, so nothing shows where it works.
        self._is_program = call.name == "__call__"
        self.signature = self._signature()

    def _signature(self) -> Hashable:
        function = self.call.function
        if self._is_program:
            function = object()  # All programs share one `__call__`, so each call counts as new.
        arguments = None
        if not self._stays_as_a_whole():
            arguments = self.outline((self.call.args, self.call.kwargs))
        side = self.destination.mark.side
        return function, calling_lines(), arguments, self.settings, self.scope, side

    @property
    def is_backward(self) -> bool:
        return self.call.function in BACKWARD

    def stays(self, operator: TracedCall) -> bool:
        """Whether the operator is made on the CPU even if the model is moved."""
        if self._stays_as_a_whole():
            return True
        tensors = operator.tensors
        takes_device = not tensors or self.destination.is_named
        if takes_device and self._mark_of_device(operator) is not HOST:
            return False
        return all(self._mark(tensor) is HOST for tensor in tensors)

    def casts_on_the_way(self, result: object) -> bool:
        """Whether it casts a tensor as it leaves the CPU, so the device never has its dtype."""
        if not (self.destination.is_named and self.tensors and isinstance(result, torch.Tensor)):
            return False
        source = self.tensors[0]
        return self._mark(source) in (HOST, FREE) and source.dtype != result.dtype

    def mixes_devices(self, operator: TracedCall) -> bool:
        """Whether a tensor that is left behind meets one that moves. A number may do that."""
        if TAKE_BOTH_SIDES.fullmatch(self.call.name):
            return False
        marks = [self._mark(tensor) for tensor in operator.tensors if tensor.dim()]
        return HOST in marks and any(mark not in (HOST, UNSURE, FREE) for mark in marks)

    def locate(self, value: Placed, operator: TracedCall) -> Placement:
        """Where a dry run puts a tensor, a device or a generator among the arguments."""
        if isinstance(value, torch.Generator):
            return Placement.UNSURE  # It does not tell whether it was made for a given device.
        is_device = isinstance(value, torch.device)
        mark = self._mark_of_device(operator) if is_device else self._mark(value)
        if mark is HOST:
            return Placement.HOST
        if mark is UNSURE:
            return Placement.UNSURE
        if is_device or mark is DEVICE or mark.must_move:
            return Placement.DEVICE
        # Lengths may stay behind while the first tensor moves. Otherwise nothing would be tried.
        first = next(iter(operator.tensors), value)
        is_integer = value.dtype in (torch.int64, torch.int32)
        if is_integer and value is not first and self._mark(first) not in (HOST, UNSURE):
            return Placement.WHERE_NEEDED
        return Placement.DEVICE

    def outline(self, value: object) -> object:
        """All that may decide whether a call is accepted, but for the values in its tensors."""
        if isinstance(value, torch.Tensor):
            mark = self._mark(value)
            return _outline_of_tensor(value), mark.side, mark.must_move
        if isinstance(value, (list, tuple)):
            return tuple([self.outline(item) for item in value])
        if isinstance(value, dict):
            return tuple(value), self.outline(list(value.values()))
        if isinstance(value, slice):
            return self.outline((value.start, value.stop, value.step))
        if isinstance(value, float):
            return _outline_of_float(value)
        if isinstance(value, _PLAIN_VALUES):
            return type(value), value
        return type(value)

    def mark_between(self, operator: TracedCall, result: object) -> None:
        """Marks an operator's results, which the next operator of this call may take."""
        tensors = operator.tensors
        name = split_op(operator.name)[1]
        if tensors and not self.destination.is_named:
            mark = self._whereabouts.combined(name, tensors, self.scope, self._unmarked())
        else:
            mark = self._mark_of_device(operator)
        self._whereabouts.note_results(name, tensors, result, mark)

    def marked(self, result: object) -> object:
        """Marks the call's result, and returns what the script is to get for it."""
        mark = self.destination.mark
        if self.call.name == "device" and self.tensors:
            self._whereabouts.note_device(self.tensors[0], result)
        elif self.destination.is_named and self.tensors and result is self.tensors[0]:
            return self._whereabouts.moved(result, mark, self.scope)
        elif tensors_in(result):
            if self._is_program:
                mark = DEVICE
            self._whereabouts.note_results(self.call.name, self.tensors, result, mark)
        return result

    def _stays_as_a_whole(self) -> bool:
        if self.scope is Scope.PREPARATION:
            return True
        if self._is_program:
            return False
        if not self.tensors:
            return not self.destination.is_named or self.destination.mark in (HOST, FREE)
        # An input is given its dtype before it is moved.
        return self.destination.mark is FREE and self.call.name in _CONVERSIONS

    def _mark(self, tensor: torch.Tensor) -> Mark:
        mark = self._whereabouts.mark_of(tensor, self._unmarked())
        is_free = mark.side in (DeviceSide.FREE, DeviceSide.INPUT)
        if is_free and self.destination.mark is HOST and not self.destination.is_named:
            return HOST  # Such as labels that are compared with a result on the CPU.
        return mark

    def _unmarked(self) -> Mark:
        """The mark of a tensor that PyTorch made on the way to an operator, such as an index."""
        if self._is_program or self.is_backward:
            return DEVICE
        return FREE

    def _mark_of_device(self, operator: TracedCall) -> Mark:
        """Where an operator that takes a device puts its result."""
        if self._is_program:
            # Unlike Python's bindings, TorchScript passes no device where the code names none.
            if operator.tensors or operator.kwargs.get("device"):
                return DEVICE
            return HOST
        if self.is_backward and not operator.tensors and not is_called_by_autograd():
            # In a hook only operators are seen, and the bindings have filled in their device.
            if "device" in words_on_calling_line():
                return DEVICE
            return UNSURE
        return self.destination.mark


def _outline_of_float(value: float) -> Hashable:
    """An optimizer's step size is new in every step, and no kernel is chosen by it."""
    is_round = not math.isfinite(value) or value.is_integer() or (value * 16).is_integer()
    if is_round:
        return repr(value)
    _, exponent = math.frexp(value)
    return value > 0, exponent


def _outline_of_tensor(tensor: torch.Tensor) -> object:
    common = type(tensor), tensor.dtype, tensor.device, tensor.requires_grad
    if is_subclass(tensor) or is_fake(tensor) or torch._C._get_tracing_state():
        return common
    kind = kind_of(tensor)
    # Some tensors cannot answer every question, such as those under `vmap`.
    with suppress(RuntimeError):
        if kind is TensorKind.NESTED:
            return common, tensor.dim(), tensor.numel()
        if kind not in (TensorKind.DENSE, TensorKind.QUANTIZED):
            return common, tensor.layout, tensor.shape, traits(tensor)
        layout = tensor.shape, tensor.stride(), tensor.storage_offset() % ALIGNMENT
        if scale_of(tensor) is None:
            return common, layout
        return common, layout, tensor.q_scale(), tensor.q_zero_point()
    return common
