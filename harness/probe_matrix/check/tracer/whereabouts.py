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
from typing import Any, Iterator, Mapping

import torch

from probe_matrix.check.tracer.places import Owner, modules_on, owner_of
from probe_matrix.check.tracer.scope import (
    Scope,
    calling_frame,
    model_frames,
    words_on_calling_line,
)
from probe_matrix.check.tracer.tensors import TracedCall, leaves, tensors_in

# These take tensors from both sides, so they say nothing about where an input has to be.
TAKE_BOTH_SIDES = re.compile(
    r"__[gs]etitem__|_?index(_put)?(_impl)?_?|copy_|to|\w+_as|tensor_split|ctc_loss"
    r"|_pa(ck_padded|d_packed)_sequence|lstm|gru|rnn_(relu|tanh)"
)
_FOLLOW_THE_FIRST = ("expand_as", "view_as", "reshape_as")
_LENGTHS_COME_SECOND = ("_pack_padded_sequence", "_pad_packed_sequence")
_RETURN_SIZES = re.compile(r"_shape_as_tensor|_nested_tensor_(size|strides|storage_offsets)")
# No mode sees these make a tensor, which is always on the CPU.
_UNSEEN_CONSTRUCTOR = re.compile(r"from_numpy|frombuffer|([A-Z][a-z]+|BFloat16)?Tensor")
_DEVICES_KEPT = 256
_SEARCH_DEPTH = 4


class Side(Enum):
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

    side: Side
    must_move: bool = False  # An input of floats, or one that has met a tensor on the device.


DEVICE, HOST, UNSURE = Mark(Side.DEVICE), Mark(Side.HOST), Mark(Side.UNSURE)
CHOSEN, PLACED, FREE = Mark(Side.CHOSEN), Mark(Side.PLACED), Mark(Side.FREE)
_PRECEDENCE = (Side.DEVICE, Side.CHOSEN, Side.INPUT, Side.PLACED, Side.UNSURE, Side.HOST, Side.FREE)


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
                before = self.mark_of(tensor)
                if before in (FREE, PLACED):
                    mark = _origin(tensor, was_seen=id(tensor) in self._marks)
                    is_moved_by_name = before is PLACED and mark in (HOST, UNSURE)
                    self.set(tensor, CHOSEN if is_moved_by_name else mark)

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
            marks = [FREE if mark.side is Side.INPUT else mark for mark in marks]
        if DEVICE in marks and not TAKE_BOTH_SIDES.fullmatch(name):
            for mark in marks:
                mark.must_move = mark.side is Side.INPUT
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
            elif mark.side is Side.INPUT and made.is_floating_point():
                self.set(made, DEVICE)
            else:
                self.set(made, mark)

    def moved(self, tensor: Any, mark: Mark, scope: Scope) -> Any:
        """The result of a move such as `tensor.cpu()`, which here returned the tensor itself.

        On a device there would be two tensors, so an alias stands for the second.
        """
        before = self.mark_of(tensor)
        may_be_lengths = before.side is Side.INPUT and not before.must_move and scope is Scope.MODEL
        if (before in (HOST, UNSURE)) == (mark in (HOST, UNSURE)) and not may_be_lengths:
            if before in (FREE, UNSURE) and mark is not FREE:
                self.set(tensor, mark)
            return tensor
        recorded = tensor.requires_grad and torch.is_grad_enabled()
        # The script may go on to read the `grad` of a leaf, which an alias would not have.
        if scope is Scope.MODEL or not (tensor.requires_grad and tensor.is_leaf):
            with suppress(RuntimeError):
                alias = torch.ops.aten.alias(tensor) if recorded else tensor.detach()
                self.set(alias, mark)
                return alias
        self.set(tensor, FREE)
        return tensor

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


def _origin(tensor: Any, was_seen: bool) -> Mark:
    """Finds where the running model got a tensor that it did not compute."""
    if isinstance(tensor, torch.nn.Parameter):
        return DEVICE
    as_input = Mark(Side.INPUT, must_move=tensor.is_floating_point())
    frames = model_frames()
    running = modules_on([(frame, 0) for frame in frames])
    modules = [*running, *(running[-1].modules() if running else ())]
    if any(tensor is each for module in modules for each in module._buffers.values()):
        return DEVICE
    # Not all of the frame's variables: they include the model, and what it has made so far.
    code, variables = frames[-1].f_code, frames[-1].f_locals
    names = {*code.co_varnames[: code.co_argcount], "args", "kwargs", "input", "inputs", "keywords"}
    if _holds([variables.get(name) for name in names], tensor, _SEARCH_DEPTH + 1):
        return as_input
    for module in modules:
        if _holds(list(vars(module).values()), tensor, _SEARCH_DEPTH - 1):
            return UNSURE if any(map(_moves_its_own, modules)) else HOST
    own = [f for f in frames if owner_of(f.f_code.co_filename) in (Owner.USER, Owner.LIBRARY)]
    if running and any(tensor is each for frame in own for each in _globals_read(frame)):
        return HOST
    if was_seen:
        return as_input
    if any(_UNSEEN_CONSTRUCTOR.fullmatch(name) for f in own[:1] for name in f.f_code.co_names):
        return HOST if _is_unshared(tensor, own[0]) else as_input
    # A plain function has no other way to hold its weights than in globals and closures.
    return UNSURE if running else as_input


def _is_unshared(tensor: Any, frame: Any) -> bool:
    """Whether the function did not get the tensor from a global or a closure."""
    closure = [frame.f_locals.get(name) for name in frame.f_code.co_freevars]
    return not any(tensor is each for each in [*closure, *_globals_read(frame)])


def _globals_read(frame: Any) -> Iterator[Any]:
    for name in frame.f_code.co_names:
        yield from leaves(frame.f_globals.get(name))


def _holds(value: Any, tensor: Any, depth: int) -> bool:
    if value is tensor:
        return True
    if depth == 0 or isinstance(value, (torch.Tensor, torch.nn.Module, type, type(torch))):
        return False
    if isinstance(value, Mapping):
        parts = list(value.values())
    elif isinstance(value, (list, tuple)):
        parts = list(value)
    else:
        parts = list(getattr(value, "__dict__", {}).values())
    return any(_holds(part, tensor, depth - 1) for part in parts)


def _moves_its_own(module: Any) -> bool:
    """Whether the user's class has code of its own for the move, which does not run here."""
    for name in ("_apply", "to", "cuda"):
        code = getattr(getattr(type(module), name), "__code__", None)
        if code and owner_of(code.co_filename) is Owner.USER:
            return True
    return False
