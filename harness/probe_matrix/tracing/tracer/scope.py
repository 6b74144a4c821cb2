"""Tells from the Python stack whether a call belongs to a running model.

That decides what happens to its tensors when the model is moved to a device. It is asked for every
call, so what each function on the stack means is worked out only once.
"""

from __future__ import annotations

import dis
import os
import re
import sys
from enum import IntEnum
from functools import lru_cache
from types import CodeType, FrameType

import torch

from probe_matrix.tracing.tracer.events import Phase
from probe_matrix.tracing.tracer.places import RELAYS, SET_UP, Owner, live_stack, owner_of
from probe_matrix.tracing.tracer.tensors import leaves

_LOADERS = os.path.join("torch", "utils", "data", "")
_OBSERVERS = os.path.join("torch", "ao", "quantization", "observer.py")
_ENGINE = tuple(os.path.join("torch", "autograd", name) for name in ("graph.py", "__init__.py"))
# A library's file or function that reads weights, which transformers does in threads of its own.
_LOADS = re.compile(
    r"model_loading\.py:|:(from_pretrained|load_(file|model|state_dict|checkpoint))$"
)
# PyTorch's work that is no part of loading a model, or of running it.
_INCIDENTAL = re.compile(r"__(getstate|repr)__|save|state_dict|_observer_\w+|calculate_qparams")
_CHECK_MODEL = "probe_matrix.tracing.tracer.model"


class Scope(IntEnum):
    """Where a call is made. Of the functions on the stack, the highest decides."""

    SCRIPT = 0
    METHOD = 1  # Another method of a module, which may run it or set it up.
    MODEL = 2
    PREPARATION = 3  # A constructor or a loader, whose work comes before the move.
    CALIBRATION = 4  # One of PyTorch's observers. Its thousands of small calls are not counted.


_scopes: dict[CodeType, Scope] = {}


def current_scope() -> Scope:
    scope = Scope.SCRIPT
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        own = _scopes.get(frame.f_code)
        if own is None:
            own = _scopes[frame.f_code] = _scope_of(frame)
        if own > scope:
            scope = own
        frame = frame.f_back
    return scope


def current_phase() -> Phase | None:
    """None inside an observer, or while PyTorch saves or prints a model.

    Only the frames inside the innermost `forward` count, so a model that a loader calls is running.
    """
    phases = set()
    is_in_library = False  # No line of the user's stands between the call and this frame.
    is_users = False
    for frame, _ in live_stack():
        code, owner = frame.f_code, owner_of(frame.f_code.co_filename)
        is_users = is_users or owner is Owner.USER
        is_in_library = is_in_library or (owner is not Owner.MACHINERY and not is_users)
        scope = _scopes.get(code)
        if scope is None:
            scope = _scopes[code] = _scope_of(frame)
        if scope is Scope.CALIBRATION:
            return None
        if owner is Owner.TORCH:
            if _INCIDENTAL.fullmatch(code.co_name):
                return None
            if SET_UP.fullmatch(code.co_name) or code.co_filename.endswith("init.py"):
                phases.add(Phase.SETTING_UP)
        elif scope is Scope.PREPARATION or (owner is Owner.LIBRARY and code.co_name == "quantize_"):
            phases.add(Phase.LOADING if is_in_library else Phase.BUILDING)
        if scope is Scope.MODEL:
            break
    in_order = (Phase.SETTING_UP, Phase.LOADING, Phase.BUILDING)
    return next((phase for phase in in_order if phase in phases), Phase.RUNNING)


def model_frames() -> list[FrameType]:
    """The frames from the current call out to the outermost one that runs the model."""
    frames = [frame for frame, _ in live_stack()]
    while frames and _scopes.get(frames[-1].f_code) is not Scope.MODEL:
        frames.pop()
    return frames


def _scope_of(frame: FrameType) -> Scope:
    code = frame.f_code
    if frame.f_globals.get("__name__") == _CHECK_MODEL and code.co_name == "_error_of":
        return Scope.MODEL
    if code.co_filename.endswith(_OBSERVERS):
        return Scope.CALIBRATION
    if _LOADERS in code.co_filename:
        return Scope.PREPARATION
    is_library = owner_of(code.co_filename) is Owner.LIBRARY
    if is_library and _LOADS.search(f"{code.co_filename}:{code.co_name}"):
        return Scope.PREPARATION
    if code.co_varnames[:1] != ("self",):
        return Scope.SCRIPT
    if not issubclass(type(frame.f_locals.get("self")), torch.nn.Module):
        return Scope.SCRIPT
    if code.co_name in ("forward", "_call_impl", "__call__"):
        return Scope.MODEL
    if code.co_name in ("__init__", "_apply"):
        return Scope.PREPARATION
    return Scope.SCRIPT if owner_of(code.co_filename) is Owner.TORCH else Scope.METHOD


def calling_frame() -> FrameType:
    """The nearest frame that does more than pass a call on."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        filename = frame.f_code.co_filename
        owner = owner_of(filename)
        is_relay = owner is Owner.TORCH and filename.endswith(RELAYS)
        if owner is not Owner.MACHINERY and not is_relay:
            break
        frame = frame.f_back
    return frame


def is_called_by_autograd() -> bool:
    """Whether a derivative's formula calls an operator, and not a hook or a custom `backward`."""
    return calling_frame().f_code.co_filename.endswith(_ENGINE)


def words_on_calling_line() -> frozenset[str]:
    """The names, keywords and strings that are spelled out in the line that makes the call."""
    frame = calling_frame()
    return _words(frame.f_code, frame.f_lineno)


@lru_cache(maxsize=4096)
def _words(code: CodeType, line: int) -> frozenset[str]:
    starts = dict(dis.findlinestarts(code))
    words: set[str] = set()
    current = None
    for instruction in dis.get_instructions(code):
        current = starts.get(instruction.offset, current)
        is_variable = "FAST" in instruction.opname or "STORE" in instruction.opname
        if current == line and not is_variable:
            # The names of a call's keyword arguments are one constant, a tuple.
            is_names = instruction.opname == "KW_NAMES"
            value = code.co_consts[instruction.arg or 0] if is_names else instruction.argval
            words.update(word for word in leaves(value) if isinstance(word, str))
    return frozenset(words)
