"""Finds where a running model got a tensor that it did not compute.

`model.to(device)` moves parameters and buffers, and the script moves the inputs. Nothing moves a
plain attribute, a global, or a layer that is kept in a plain list.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from itertools import chain
from types import FrameType
from typing import Any, Iterator, Mapping

import torch

from probe_matrix.tracing.tracer.places import Owner, modules_on, owner_of
from probe_matrix.tracing.tracer.scope import model_frames
from probe_matrix.tracing.tracer.tensors import leaves

# No mode sees these make a tensor, which is always on the CPU.
_UNSEEN_CONSTRUCTOR = re.compile(r"from_numpy|frombuffer|([A-Z][a-z]+|BFloat16)?Tensor")
_VARIADIC = ("args", "kwargs", "input", "inputs", "keywords")
_SEARCH_DEPTH = 4


class Origin(Enum):
    WEIGHT = auto()
    INPUT = auto()
    LEFT_BEHIND = auto()
    UNKNOWN = auto()


def origin_of(tensor: Any, was_seen: bool) -> Origin:
    """`was_seen` says whether the tracer saw the call that made the tensor."""
    frames = model_frames()
    running = modules_on([(frame, 0) for frame in frames])
    if any(tensor is each for module in _modules(running) for each in _weights(module)):
        return _origin_of_weight(running)
    if _holds(model_inputs(), tensor, _SEARCH_DEPTH + 1):
        return Origin.INPUT
    if any(_holds(vars(module), tensor, _SEARCH_DEPTH - 1) for module in _modules(running)):
        return _left_behind(running)
    if isinstance(tensor, torch.nn.Parameter):
        return Origin.WEIGHT  # Of another model, which is moved too.
    own = [f for f in frames if owner_of(f.f_code.co_filename) in (Owner.USER, Owner.LIBRARY)]
    if any(tensor is each for frame in own for each in _globals_read(frame)):
        # A plain function has nowhere else to keep its weights.
        return Origin.LEFT_BEHIND if running else Origin.INPUT
    if was_seen or any(tensor is each for frame in own for each in _closure(frame)):
        return Origin.INPUT
    if own and any(map(_UNSEEN_CONSTRUCTOR.fullmatch, own[0].f_code.co_names)):
        return Origin.LEFT_BEHIND
    return Origin.UNKNOWN if running else Origin.INPUT


def model_inputs() -> list[Any]:
    """The arguments of the outermost call of the running model."""
    frame = model_frames()[-1]
    variables, code = frame.f_locals, frame.f_code
    return [variables.get(name) for name in (*code.co_varnames[: code.co_argcount], *_VARIADIC)]


def _modules(running: list[Any]) -> Iterator[Any]:
    """The running modules first, as they are the likeliest to hold the tensor."""
    return chain(running, running[-1].modules() if running else ())


def _weights(module: Any) -> Iterator[Any]:
    return chain(module._parameters.values(), module._buffers.values())


def _origin_of_weight(running: list[Any]) -> Origin:
    """A layer moves with the model only if it is registered as a part of it."""
    for layer, caller in zip(running, running[1:]):
        if not any(layer is part for part in chain(caller.modules(), running[-1].modules())):
            is_listed = _holds(vars(caller), layer, _SEARCH_DEPTH - 1)
            return _left_behind(running) if is_listed else Origin.UNKNOWN
    return Origin.WEIGHT


def _left_behind(running: list[Any]) -> Origin:
    """Unless one of the user's classes has code of its own for the move, which never runs here."""
    for module in _modules(running):
        for name in ("_apply", "to", "cuda"):
            code = getattr(getattr(type(module), name), "__code__", None)
            if code and owner_of(code.co_filename) is Owner.USER:
                return Origin.UNKNOWN
    return Origin.LEFT_BEHIND


def _globals_read(frame: FrameType) -> Iterator[Any]:
    for name in frame.f_code.co_names:
        yield from leaves(frame.f_globals.get(name))


def _closure(frame: FrameType) -> list[Any]:
    return leaves([frame.f_locals.get(name) for name in frame.f_code.co_freevars])


def _holds(value: Any, wanted: Any, depth: int) -> bool:
    if value is wanted:
        return True
    if depth == 0 or isinstance(value, (torch.Tensor, torch.nn.Module, type, type(torch))):
        return False
    if isinstance(value, Mapping):
        parts = list(value.values())
    elif isinstance(value, (list, tuple)):
        parts = list(value)
    else:
        parts = list(getattr(value, "__dict__", {}).values())
    return any(_holds(part, wanted, depth - 1) for part in parts)
