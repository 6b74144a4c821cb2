"""Tells from the Python stack what the script is doing: running a model, or building one.

The scope of a call decides what happens to its tensors when the model is moved to a device. It is
asked for every call, so what each function on the stack means is worked out only once. The phase
says what a needed operator is needed for.
"""

from __future__ import annotations

import os
import re
from enum import IntEnum
from types import CodeType, FrameType

import torch

from probe_matrix.tracing.tracer.events import Phase
from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of
from probe_matrix.tracing.tracer.shared.roles import StackRole, is_inside, role_of
from probe_matrix.tracing.tracer.shared.stack import live_frames

_LOADERS = os.path.join("torch", "utils", "data", "")
_OBSERVERS = os.path.join("torch", "ao", "quantization", "observer.py")
# A library's file or function that reads weights, which transformers does in threads of its own.
_LOADS = re.compile(
    r"model_loading\.py:|:(from_pretrained|load_(file|model|state_dict|checkpoint))$"
)
# PyTorch's functions that build, convert, copy, save or print a model rather than run it.
_SETS_UP = re.compile(
    r"__(init|deepcopy|getstate|setstate|repr)__|_apply|load|save|(load_)?state_dict"
    r"|(convert|prepare|prepare_qat)(_fx|_jit)?|from_float|fuse_modules(_qat)?|quantize_dynamic"
    r"|set_weight_bias|_weight_bias|_observer_forward(_pre)?_hook|calculate_qparams"
)
# PyTorch's work that is no part of loading a model, or of running it.
_INCIDENTAL = re.compile(r"__(getstate|repr)__|save|state_dict|_observer_\w+|calculate_qparams")


class Scope(IntEnum):
    """Where a call is made. Of the functions on the stack, the highest decides."""

    SCRIPT = 0
    METHOD = 1  # Another method of a module, which may run it or set it up.
    MODEL = 2
    PREPARATION = 3  # A constructor or a loader, whose work comes before the move.
    CALIBRATION = 4  # One of PyTorch's observers. Its thousands of small calls are not counted.


# By the code's `id`. Hashing a code object is slow, and two files can hold equal ones.
_scopes: dict[int, Scope] = {}
_scoped: list[CodeType] = []  # It keeps those ids in use.


def current_scope() -> Scope:
    highest = Scope.SCRIPT
    for frame in live_frames():
        # The cache is read here, to spare a call for each frame of each watched call.
        scope = _scopes.get(id(frame.f_code))
        if scope is None:
            scope = _scope_of(frame)
        if scope > highest:
            highest = scope
    return highest


def model_frames() -> list[FrameType]:
    """The frames from the current call out to the outermost one that runs the model."""
    frames = list(live_frames())
    while frames and _scopes.get(id(frames[-1].f_code)) is not Scope.MODEL:
        frames.pop()
    return frames


def _scope_of(frame: FrameType) -> Scope:
    code = frame.f_code
    if id(code) not in _scopes:
        _scoped.append(code)
        _scopes[id(code)] = _work_out_scope(frame)
    return _scopes[id(code)]


def _work_out_scope(frame: FrameType) -> Scope:
    code = frame.f_code
    owner = owner_of(code.co_filename)
    if role_of(code) is StackRole.CALLS_MODEL:
        return Scope.MODEL
    if code.co_filename.endswith(_OBSERVERS):
        return Scope.CALIBRATION
    if _LOADERS in code.co_filename:
        return Scope.PREPARATION
    if owner is Owner.LIBRARY and _LOADS.search(f"{code.co_filename}:{code.co_name}"):
        return Scope.PREPARATION
    if not _is_method_of_module(frame):
        return Scope.SCRIPT
    if code.co_name in ("forward", "_call_impl", "__call__"):
        return Scope.MODEL
    if code.co_name in ("__init__", "_apply"):
        return Scope.PREPARATION
    if owner is Owner.TORCH:
        return Scope.SCRIPT
    return Scope.METHOD


def _is_method_of_module(frame: FrameType) -> bool:
    """Unlike `module_of`, this also holds in a constructor that has only begun."""
    if frame.f_code.co_varnames[:1] != ("self",):
        return False
    return issubclass(type(frame.f_locals.get("self")), torch.nn.Module)


def current_phase() -> Phase | None:
    """None inside an observer, or while PyTorch saves or prints a model.

    Only the frames inside the innermost `forward` count, so a model that a loader calls is running.
    """
    phases = set()
    has_met_user = False
    began_in_library = False  # Code of torch's or a library's came before any of the user's.
    for frame in live_frames():
        code = frame.f_code
        owner = owner_of(code.co_filename)
        if owner is Owner.USER:
            has_met_user = True
        elif owner is not Owner.MACHINERY and not has_met_user:
            began_in_library = True

        scope = _scope_of(frame)
        if scope is Scope.CALIBRATION:
            return None
        if owner is Owner.TORCH:
            if _INCIDENTAL.fullmatch(code.co_name):
                return None
            if _sets_up(code):
                phases.add(Phase.SETTING_UP)
        elif scope is Scope.PREPARATION or (owner is Owner.LIBRARY and code.co_name == "quantize_"):
            phases.add(Phase.LOADING if began_in_library else Phase.BUILDING)
        if scope is Scope.MODEL:
            break

    for phase in (Phase.SETTING_UP, Phase.LOADING, Phase.BUILDING):
        if phase in phases:
            return phase
    return Phase.RUNNING


def is_setting_up() -> bool:
    """Whether PyTorch is building, observing, converting or saving a model, and not running it."""
    for frame in live_frames():
        code = frame.f_code
        if owner_of(code.co_filename) is not Owner.TORCH:
            continue
        if _sets_up(code) or code.co_filename.endswith("observer.py"):
            return True
    return False


def _sets_up(torchs_code: CodeType) -> bool:
    if _SETS_UP.fullmatch(torchs_code.co_name):
        return True
    return torchs_code.co_filename.endswith("init.py")


def is_repaired() -> bool:
    """Whether `mend`, or a model that it returned, is waiting to repair a call that fails."""
    return is_inside(StackRole.MENDS) or is_inside(StackRole.REPAIRS)
