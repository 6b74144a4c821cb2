"""Works out where each tensor would be if the model and its inputs were moved to a device.

The script runs on the CPU, where a tensor that `model.to(device)` would leave behind looks like any
other. So each tensor is marked when a call makes it, or when the model first uses it, and the mark
is passed on to what is computed from it.
"""

from __future__ import annotations

import re
import sys
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from probe_matrix.tracing.tracer.origins import Origin, model_inputs, origin_of
from probe_matrix.tracing.tracer.places import Owner, owner_of
from probe_matrix.tracing.tracer.scope import (
    Scope,
    calling_frame,
    words_on_calling_line,
)
from probe_matrix.tracing.tracer.tensors import TracedCall, tensors_in

# These take tensors from both sides, so they say nothing about where an input has to be.
TAKE_BOTH_SIDES = re.compile(
    r"__[gs]etitem__|_?index(_put)?(_impl)?_?|copy_|to|\w+_as|tensor_split|ctc_loss"
    r"|_pa(ck_padded|d_packed)_sequence|lstm|gru|rnn_(relu|tanh)"
)
_FOLLOW_THE_FIRST = ("expand_as", "view_as", "reshape_as")
_LENGTHS_COME_SECOND = ("_pack_padded_sequence", "_pad_packed_sequence")
_RETURN_SIZES = re.compile(r"_shape_as_tensor|_nested_tensor_(size|strides|storage_offsets)")
_DEVICES_KEPT = 256


class DeviceSide(Enum):
    DEVICE = auto()
    HOST = auto()
    UNSURE = auto()  # It looks left behind, but code that we do not see running may move it.
    CHOSEN = auto()  # A variable named its device, which we take for the model's.
    PLACED = auto()  # The same, but outside the model, which has not used it yet.
    INPUT = auto()  # Given to the model, and so moved, unless it holds lengths for the CPU.
    FREE = auto()  # Made outside the model, so the script can put it wherever it is needed.


@dataclass(eq=False)
class Mark:
    """Integers that are computed from one input share its mark, and so are moved with it."""

    side: DeviceSide
    must_move: bool = False  # An input of floats, or one that has met a tensor on the device.


DEVICE, HOST, UNSURE = Mark(DeviceSide.DEVICE), Mark(DeviceSide.HOST), Mark(DeviceSide.UNSURE)
CHOSEN, PLACED, FREE = Mark(DeviceSide.CHOSEN), Mark(DeviceSide.PLACED), Mark(DeviceSide.FREE)
_PRECEDENCE = (
    DeviceSide.DEVICE,
    DeviceSide.CHOSEN,
    DeviceSide.INPUT,
    DeviceSide.PLACED,
    DeviceSide.UNSURE,
    DeviceSide.HOST,
    DeviceSide.FREE,
)


@dataclass(frozen=True)
class Destination:
    """Where the results of a call would be."""

    mark: Mark
    is_named: bool = False  # The call names a device, or another tensor to take it from.


class Whereabouts:
    """Holds the marks of the living tensors, and of the devices that were last read from one."""

    def __init__(self) -> None:
        self._marks: dict[int, tuple[Any, Mark]] = {}
        self._devices: deque[tuple[Any, Mark]] = deque(maxlen=_DEVICES_KEPT)

    def mark_of(self, tensor: Any, default: Mark = FREE) -> Mark:
        entry = self._marks.get(id(tensor))
        return entry[1] if entry else default

    def set(self, tensor: Any, mark: Mark) -> None:
        marks, key = self._marks, id(tensor)
        marks[key] = weakref.ref(tensor, lambda _: marks.pop(key, None)), mark

    def forget(self, tensor: Any) -> None:
        self._marks.pop(id(tensor), None)

    def meet(self, tensors: list[Any], scope: Scope) -> None:
        """Marks the tensors that come into the model from outside."""
        if scope is Scope.MODEL:
            for tensor in tensors:
                if self.mark_of(tensor) in (FREE, PLACED):
                    self.set(tensor, self._arriving(tensor))

    def note_device(self, tensor: Any, device: Any) -> None:
        """`device` was read from `tensor`, and may be passed on to say where another belongs."""
        is_torch = owner_of(calling_frame().f_code.co_filename) is Owner.TORCH
        if self.mark_of(tensor) is HOST and not is_torch:
            # As in `if self.table.device != x.device:`, whose body does not run here.
            self.set(tensor, UNSURE)
        self._devices.appendleft((device, self.mark_of(tensor)))

    def destination(self, call: TracedCall, scope: Scope) -> Destination:
        tensors, named = call.tensors, self._named(call.name, call.args, call.kwargs)
        if named is None and not tensors and _has_default_device():
            named = CHOSEN
        if named is CHOSEN and scope is not Scope.MODEL:
            named = PLACED
        if scope is Scope.PREPARATION:
            is_placed = PLACED in ([named] if named else map(self.mark_of, tensors))
            return Destination(PLACED if is_placed else FREE)
        if named is HOST and scope is not Scope.MODEL:
            # A script that keeps its inputs on the CPU by name does so because its model is there.
            fetches = bool(tensors) and self.mark_of(tensors[0]) in (DEVICE, HOST)
            named = HOST if fetches else FREE
        if named:
            return Destination(named, is_named=True)
        if not tensors:
            return Destination({Scope.MODEL: HOST, Scope.METHOD: UNSURE}.get(scope, FREE))
        return Destination(self.combined(call.name, tensors, scope))

    def combined(self, name: str, tensors: list[Any], scope: Scope, default: Mark = FREE) -> Mark:
        """The mark of what is computed from `tensors`."""
        if name in _FOLLOW_THE_FIRST:
            tensors = tensors[:1]
        marks = [self.mark_of(tensor, default) for tensor in tensors]
        if scope is not Scope.MODEL:
            marks = [FREE if mark.side is DeviceSide.INPUT else mark for mark in marks]
        if DEVICE in marks and not TAKE_BOTH_SIDES.fullmatch(name):
            for mark in marks:
                mark.must_move = mark.side is DeviceSide.INPUT
        if FREE in marks:
            # A number on the CPU goes with a tensor on any device, and does not hold it back.
            marks = [m for m, each in zip(marks, tensors) if m is not HOST or each.dim()]
        return min(marks, key=lambda mark: _PRECEDENCE.index(mark.side))

    def note_results(self, name: str, tensors: list[Any], result: Any, mark: Mark) -> None:
        for index, made in enumerate(tensors_in(result)):
            was_given = any(made is tensor for tensor in tensors)
            if was_given and (self.mark_of(made) is not FREE or mark is HOST):
                continue
            if _RETURN_SIZES.fullmatch(name) or (index == 1 and name in _LENGTHS_COME_SECOND):
                self.set(made, HOST)
            elif mark.side is DeviceSide.INPUT and made.is_floating_point():
                self.set(made, DEVICE)
            else:
                self.set(made, mark)

    def moved(self, tensor: Any, mark: Mark, scope: Scope) -> Any:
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
                is_recorded = tensor.requires_grad and torch.is_grad_enabled()
                alias = torch.ops.aten.alias(tensor) if is_recorded else tensor.detach()
                self.set(alias, mark)
                return alias
        self.set(tensor, UNSURE if mark is HOST or before is HOST else mark)
        return tensor

    def _arriving(self, tensor: Any) -> Mark:
        origin = origin_of(tensor, was_seen=id(tensor) in self._marks)
        if origin is Origin.WEIGHT:
            return DEVICE
        if origin is Origin.INPUT:
            given = [each for each in tensors_in(model_inputs()) if each.is_floating_point()]
            if given and self.mark_of(given[0]) is HOST and self.mark_of(tensor) is FREE:
                return HOST  # Such as the labels of a loss whose scores were fetched to the CPU.
            return Mark(DeviceSide.INPUT, must_move=tensor.is_floating_point())
        if self.mark_of(tensor) is PLACED:
            return CHOSEN
        return HOST if origin is Origin.LEFT_BEHIND else UNSURE

    def _named(self, name: str, args: Any, kwargs: Any) -> Mark | None:
        """The side that the call's arguments ask for, if they ask for one."""
        if name == "cpu":
            return HOST
        device = kwargs.get("device")
        if name in ("to", "type_as", "type"):
            for value in [*args[1:], *kwargs.values()]:
                if isinstance(value, torch.Tensor):
                    return self.mark_of(value)
                if isinstance(value, (str, torch.device, type)):
                    device = value
        if device is None:
            return None
        for known, mark in tuple(self._devices):
            if known is device:
                return mark
        words = words_on_calling_line()
        says_cpu = "cpu" in words or (isinstance(device, type) and device.__name__ in words)
        return HOST if says_cpu and not any("cuda" in word for word in words) else CHOSEN


def _has_default_device() -> bool:
    """Whether `torch.set_default_device` or `with torch.device(...)` is in force."""
    return getattr(sys.modules.get("torch.utils._device"), "CURRENT_DEVICE", None) is not None
