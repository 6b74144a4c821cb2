"""Works out where each tensor would be if the model and its inputs were moved to a device.

The script runs on the CPU, where a tensor that `model.to(device)` would leave behind looks like any
other. So each tensor is marked when a call makes it, or when the model first uses it, and the mark
is passed on to what is computed from it. See Note [Marks are compared by identity].
"""

from __future__ import annotations

import re
import sys
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter

import torch

from probe_matrix.tracing.tracer.keeping.marks import (
    CHOSEN,
    DEVICE,
    FREE,
    HOST,
    PLACED,
    UNSURE,
    DeviceSide,
    Mark,
)
from probe_matrix.tracing.tracer.keeping.origins import Origin, model_inputs, origin_of
from probe_matrix.tracing.tracer.reading.callers import calling_owner, words_on_calling_line
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.scope import Scope
from probe_matrix.tracing.tracer.shared.owners import Owner
from probe_matrix.tracing.tracer.shared.trees import tensors_in

# These take tensors from both sides, so they say nothing about where an input has to be.
TAKE_BOTH_SIDES = re.compile(
    r"__[gs]etitem__|_?index(_put)?(_impl)?_?|copy_|to|\w+_as|tensor_split|ctc_loss"
    r"|_pa(ck_padded|d_packed)_sequence|lstm|gru|rnn_(relu|tanh)"
)
_FOLLOW_THE_FIRST = ("expand_as", "view_as", "reshape_as")
# Some results are on the CPU wherever the arguments are.
_LENGTHS_COME_SECOND = ("_pack_padded_sequence", "_pad_packed_sequence")
_RETURN_SIZES = re.compile(r"_shape_as_tensor|_nested_tensor_(size|strides|storage_offsets)")
# Where a tensor would be that is made from nothing, with no device named.
_MADE_IN = {Scope.MODEL: HOST, Scope.METHOD: UNSURE}
_DEVICES_KEPT = 256


@dataclass(frozen=True)
class Destination:
    """Where the results of a call would be."""

    mark: Mark
    is_named: bool = False  # The call names a device, or another tensor to take it from.


class Whereabouts:
    """Holds the marks of the living tensors, and of the devices that were last read from one."""

    def __init__(self) -> None:
        # By `id`, with the weak reference that removes the entry when its tensor dies.
        self._marks: dict[int, tuple[weakref.ref[torch.Tensor], Mark]] = {}
        self._devices: deque[tuple[torch.device, Mark]] = deque(maxlen=_DEVICES_KEPT)

    def mark_of(self, tensor: torch.Tensor, default: Mark = FREE) -> Mark:
        entry = self._marks.get(id(tensor))
        if entry is None:
            return default
        return entry[1]

    def set(self, tensor: torch.Tensor, mark: Mark) -> None:
        marks, key = self._marks, id(tensor)
        marks[key] = weakref.ref(tensor, lambda _: marks.pop(key, None)), mark

    def forget(self, tensor: torch.Tensor) -> None:
        self._marks.pop(id(tensor), None)

    def meet(self, tensors: list[torch.Tensor], scope: Scope) -> None:
        """Marks the tensors that come into the model from outside."""
        if scope is Scope.MODEL:
            for tensor in tensors:
                if self.mark_of(tensor) in (FREE, PLACED):
                    self.set(tensor, self._mark_on_arrival(tensor))

    def note_device(self, tensor: torch.Tensor, device: torch.device) -> None:
        """`device` was read from `tensor`, and may be passed on to say where another belongs."""
        if self.mark_of(tensor) is HOST and calling_owner() is not Owner.TORCH:
            # As in `if self.table.device != x.device:`, whose body does not run here.
            self.set(tensor, UNSURE)
        self._devices.appendleft((device, self.mark_of(tensor)))

    def destination(self, call: TracedCall, scope: Scope) -> Destination:
        tensors = call.tensors
        named = self._named_side(call)
        if named is None and not tensors and _has_default_device():
            named = CHOSEN
        if named is CHOSEN and scope is not Scope.MODEL:
            named = PLACED

        if scope is Scope.PREPARATION:
            # This comes before the move, so only a device that was asked for matters.
            marks = [named] if named else map(self.mark_of, tensors)
            if PLACED in marks:
                return Destination(PLACED)
            return Destination(FREE)
        if named is HOST and scope is not Scope.MODEL:
            # A script that keeps its inputs on the CPU by name does so because its model is there.
            is_fetched = bool(tensors) and self.mark_of(tensors[0]) in (DEVICE, HOST)
            if not is_fetched:
                named = FREE
        if named:
            return Destination(named, is_named=True)
        if not tensors:
            return Destination(_MADE_IN.get(scope, FREE))
        return Destination(self.combined(call.name, tensors, scope))

    def combined(
        self, name: str, tensors: list[torch.Tensor], scope: Scope, default: Mark = FREE
    ) -> Mark:
        """The mark of what the function `name` computes from `tensors`."""
        if name in _FOLLOW_THE_FIRST:
            tensors = tensors[:1]
        marks = [self.mark_of(tensor, default) for tensor in tensors]
        if scope is not Scope.MODEL:
            marks = [FREE if mark.side is DeviceSide.INPUT else mark for mark in marks]
        if DEVICE in marks and not TAKE_BOTH_SIDES.fullmatch(name):
            for mark in marks:
                if mark.side is DeviceSide.INPUT:
                    mark.must_move = True
        if FREE in marks:
            # A number on the CPU goes with a tensor on any device, and does not hold it back.
            pairs = zip(marks, tensors)
            marks = [mark for mark, tensor in pairs if mark is not HOST or tensor.dim()]
        return min(marks, key=attrgetter("side"))

    def note_results(
        self, name: str, tensors: list[torch.Tensor], result: object, mark: Mark
    ) -> None:
        """Marks what the function `name` returned for `tensors`."""
        for index, made in enumerate(tensors_in(result)):
            # A tensor that is written to stays where it is, unless that was still open.
            was_given = any(made is tensor for tensor in tensors)
            if was_given and (self.mark_of(made) is not FREE or mark is HOST):
                continue
            if _RETURN_SIZES.fullmatch(name) or (index == 1 and name in _LENGTHS_COME_SECOND):
                self.set(made, HOST)
            elif mark.side is DeviceSide.INPUT and made.is_floating_point():
                self.set(made, DEVICE)
            else:
                self.set(made, mark)

    def moved(self, tensor: torch.Tensor, mark: Mark, scope: Scope) -> torch.Tensor:
        """The result of a move such as `tensor.cpu()`, which here returned the tensor itself.

        On a device there would be two tensors, so an alias stands for the second.
        """
        before = self.mark_of(tensor)
        is_there = before in (DEVICE, CHOSEN) and mark not in (HOST, UNSURE)
        if is_there or mark in (before, FREE):
            return tensor
        # The script may go on to read the `grad` of a leaf, which an alias would not have.
        keeps_gradient = tensor.requires_grad and tensor.is_leaf and scope is not Scope.MODEL
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not keeps_gradient:
            with suppress(RuntimeError):
                alias = _alias_of(tensor)
                self.set(alias, mark)
                return alias
        # One tensor has to stand for both, so it cannot be said to be on either side.
        if HOST in (before, mark):
            mark = UNSURE
        self.set(tensor, mark)
        return tensor

    def _mark_on_arrival(self, tensor: torch.Tensor) -> Mark:
        origin = origin_of(tensor, was_seen=id(tensor) in self._marks)
        if origin is Origin.WEIGHT:
            return DEVICE
        if origin is Origin.INPUT:
            floats = [given for given in tensors_in(model_inputs()) if given.is_floating_point()]
            if floats and self.mark_of(floats[0]) is HOST and self.mark_of(tensor) is FREE:
                return HOST  # Such as the labels of a loss whose scores were fetched to the CPU.
            return Mark(DeviceSide.INPUT, must_move=tensor.is_floating_point())
        if self.mark_of(tensor) is PLACED:
            return CHOSEN
        if origin is Origin.LEFT_BEHIND:
            return HOST
        return UNSURE

    def _named_side(self, call: TracedCall) -> Mark | None:
        """The side that the call's arguments ask for, if they ask for one."""
        if call.name == "cpu":
            return HOST
        device = call.kwargs.get("device")
        if call.name in ("to", "type_as", "type"):
            for value in [*call.args[1:], *call.kwargs.values()]:
                if isinstance(value, torch.Tensor):
                    return self.mark_of(value)
                if isinstance(value, (str, torch.device, type)):
                    device = value
        if device is None:
            return None
        for known, mark in tuple(self._devices):
            if known is device:
                return mark
        if _spells_out_cpu(device):
            return HOST
        return CHOSEN


def _spells_out_cpu(device: object) -> bool:
    """Here every device is the CPU. Only the calling line tells whether it always would be."""
    words = words_on_calling_line()
    if any("cuda" in word for word in words):
        return False
    # As in `x.type(torch.FloatTensor)`.
    return "cpu" in words or (isinstance(device, type) and device.__name__ in words)


def _alias_of(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.requires_grad and torch.is_grad_enabled():
        return torch.ops.aten.alias(tensor)
    return tensor.detach()


def _has_default_device() -> bool:
    """Whether `torch.set_default_device` or `with torch.device(...)` is in force."""
    return getattr(sys.modules.get("torch.utils._device"), "CURRENT_DEVICE", None) is not None
