"""Finds where a running model got a tensor that it did not compute.

`model.to(device)` moves parameters and buffers, and the script moves the inputs. Nothing moves a
plain attribute, a global, or a layer that is kept in a plain list.

Throughout, `running` is the modules whose methods are on the stack, innermost first.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from itertools import chain
from types import FrameType, ModuleType
from typing import Iterable, Iterator

import torch
from torch import nn

from probe_matrix.tracing.tracer.reading.places import running_modules
from probe_matrix.tracing.tracer.reading.scope import model_frames
from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of
from probe_matrix.tracing.tracer.shared.trees import leaves, object_items

# No mode sees these make a tensor, which is always on the CPU.
_UNSEEN_CONSTRUCTOR = re.compile(r"from_numpy|frombuffer|([A-Z][a-z]+|BFloat16)?Tensor")
_VARIADIC = ("args", "kwargs", "input", "inputs", "keywords")
# How many containers deep a tensor is looked for.
_DEPTH_IN_INPUTS = 5
_DEPTH_IN_ATTRIBUTES = 3


class Origin(Enum):
    WEIGHT = auto()
    INPUT = auto()
    LEFT_BEHIND = auto()
    UNKNOWN = auto()


def origin_of(tensor: torch.Tensor, was_seen: bool) -> Origin:
    """`was_seen` says whether the tracer saw the call that made the tensor."""
    frames = model_frames()
    running = running_modules(frames)
    if any(_is_among(tensor, _weights(module)) for module in _all_modules(running)):
        return _origin_of_weight(running)
    if _holds(model_inputs(), tensor, _DEPTH_IN_INPUTS):
        return Origin.INPUT
    if any(_has_attribute_with(module, tensor) for module in _all_modules(running)):
        return _left_behind(running)
    if isinstance(tensor, nn.Parameter):
        return Origin.WEIGHT  # Of another model, which is moved too.

    own_frames = [frame for frame in frames if _is_models_own(frame)]
    if any(_is_among(tensor, _globals_read(frame)) for frame in own_frames):
        if running:
            return Origin.LEFT_BEHIND
        return Origin.INPUT  # A plain function has nowhere else to keep its weights.
    if was_seen or any(_is_among(tensor, _closure(frame)) for frame in own_frames):
        return Origin.INPUT
    if own_frames and any(map(_UNSEEN_CONSTRUCTOR.fullmatch, own_frames[0].f_code.co_names)):
        return Origin.LEFT_BEHIND
    if running:
        return Origin.UNKNOWN
    return Origin.INPUT


def model_inputs() -> list[object]:
    """The arguments of the outermost call of the running model."""
    frame = model_frames()[-1]
    named = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    variables = frame.f_locals
    return [variables.get(name) for name in (*named, *_VARIADIC)]


def _all_modules(running: list[nn.Module]) -> Iterator[nn.Module]:
    """The running modules first, as they are the likeliest to hold the tensor."""
    yield from running
    if running:
        yield from running[-1].modules()


def _weights(module: nn.Module) -> Iterator[object]:
    return chain(module._parameters.values(), module._buffers.values())


def _origin_of_weight(running: list[nn.Module]) -> Origin:
    """A layer moves with the model only if it is registered as a part of it."""
    for layer, caller in zip(running, running[1:]):
        if _is_among(layer, chain(caller.modules(), running[-1].modules())):
            continue
        if _has_attribute_with(caller, layer):
            return _left_behind(running)
        return Origin.UNKNOWN
    return Origin.WEIGHT


def _left_behind(running: list[nn.Module]) -> Origin:
    """Unless one of the user's classes has code of its own for the move, which never runs here."""
    for module in _all_modules(running):
        for name in ("_apply", "to", "cuda"):
            code = getattr(getattr(type(module), name), "__code__", None)
            if code and owner_of(code.co_filename) is Owner.USER:
                return Origin.UNKNOWN
    return Origin.LEFT_BEHIND


def _is_models_own(frame: FrameType) -> bool:
    return owner_of(frame.f_code.co_filename) in (Owner.USER, Owner.LIBRARY)


def _globals_read(frame: FrameType) -> Iterator[object]:
    for name in frame.f_code.co_names:
        yield from leaves(frame.f_globals.get(name))


def _closure(frame: FrameType) -> list[object]:
    return leaves([frame.f_locals.get(name) for name in frame.f_code.co_freevars])


def _is_among(wanted: object, values: Iterable[object]) -> bool:
    """Not `in`, which would compare the values of tensors."""
    return any(value is wanted for value in values)


def _has_attribute_with(module: nn.Module, wanted: object) -> bool:
    return _holds(vars(module), wanted, _DEPTH_IN_ATTRIBUTES)


def _holds(value: object, wanted: object, depth: int) -> bool:
    if value is wanted:
        return True
    if depth == 0 or isinstance(value, (torch.Tensor, nn.Module, type, ModuleType)):
        return False
    return any(_holds(part, wanted, depth - 1) for _, part in object_items(value))
