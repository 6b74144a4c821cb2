"""Finds on the Python stack which module, file and line are making a call."""

from __future__ import annotations

import linecache
import os
import re
import sys
from types import FrameType
from typing import Any, List, Tuple

from probe_matrix.tracing.tracer.events import CallSite
from probe_matrix.tracing.tracer.shared.owners import TORCH_FOLDER, module_of
from probe_matrix.tracing.tracer.shared.owners import Owner as Owner
from probe_matrix.tracing.tracer.shared.owners import owner_of as owner_of
from probe_matrix.tracing.tracer.shared.roles import Role, is_inside
from probe_matrix.tracing.tracer.shared.stack import live_frames

Stack = List[Tuple[FrameType, int]]  # Each frame with its line, innermost first.

_LAYERS = os.path.join(TORCH_FOLDER, "nn", "modules", "")
RELAYS = ("overrides.py", "_ops.py", "_python_dispatch.py", "_compile.py", "eval_frame.py")
_CONTAINERS = ("module.py", "container.py")

# PyTorch's functions that build, convert, copy, save or print a model rather than run it.
SET_UP = re.compile(
    r"__(init|deepcopy|getstate|setstate|repr)__|_apply|load|save|(load_)?state_dict"
    r"|(convert|prepare|prepare_qat)(_fx|_jit)?|from_float|fuse_modules(_qat)?|quantize_dynamic"
    r"|set_weight_bias|_weight_bias|_observer_forward(_pre)?_hook|calculate_qparams"
)


def live_stack() -> Stack:
    return [(frame, frame.f_lineno) for frame in live_frames()]


def current_place() -> CallSite:
    return place_of(live_stack())


def place_of(stack: Stack) -> CallSite:
    user = library = None
    for frame, line in stack:
        if owner_of(frame.f_code.co_filename) is Owner.USER:
            user = frame.f_code.co_filename, line
            break
        if library is None and _is_library(frame, module_of(frame)):
            library = frame.f_code.co_filename, line
    path, module_type = _name(modules_on(stack))
    return CallSite(path, module_type, *_line(user), *_line(library))


def modules_on(stack: Stack) -> list[Any]:
    """The modules that are running, innermost first."""
    modules = []
    for frame, _ in stack:
        # The caller of `check_model` is not part of the model, even if it is a module too.
        if frame.f_globals.get("__name__") == "probe_matrix.api":
            break
        modules.append(module_of(frame))
    return [module for module in modules if module is not None]


def is_set_up() -> bool:
    """Whether PyTorch is building, converting or saving a model, rather than running it."""
    for frame in live_frames():
        code = frame.f_code
        if owner_of(code.co_filename) is Owner.TORCH and (
            SET_UP.fullmatch(code.co_name) or code.co_filename.endswith(("observer.py", "init.py"))
        ):
            return True
    return False


def is_mending() -> bool:
    """Whether `mend` is building a model. It makes calls that fail on purpose, and times others."""
    return is_inside(Role.MENDS) or _is_running("probe_matrix.mending.mending")


def is_repaired() -> bool:
    """Whether `mend`, or a model that it returned, is waiting to repair a call that fails."""
    return is_mending() or is_inside(Role.REPAIRS) or _is_running("probe_matrix.mending.module")


def _is_running(module: str) -> bool:
    return module in sys.modules and any(
        f.f_globals.get("__name__") == module for f in live_frames()
    )


def called_by_torch(function: Any) -> bool:
    """Whether PyTorch's code called the function, ignoring frames that only pass the call on."""
    for frame in live_frames():
        code = frame.f_code
        owner = owner_of(code.co_filename)
        itself = code is getattr(function, "__code__", None)
        relay = itself or code.co_filename.endswith(RELAYS)
        if owner is not Owner.MACHINERY and not (owner is Owner.TORCH and relay):
            return owner is Owner.TORCH
    return False


def _is_library(frame: FrameType, module: Any) -> bool:
    """A line that the user might wish to edit, but cannot.

    Of torch's own code only blocks such as TransformerEncoderLayer count. For a plain layer, the
    line that matters is the one that calls it.
    """
    filename = frame.f_code.co_filename
    if owner_of(filename) is not Owner.TORCH:
        is_decorator = filename.endswith("typing_extensions.py")  # Its `deprecated`.
        return owner_of(filename) is Owner.LIBRARY and not is_decorator
    in_layer = os.path.realpath(filename).startswith(_LAYERS) and not filename.endswith(_CONTAINERS)
    return in_layer and module is not None and bool(module._modules)


def _name(modules: list[Any]) -> tuple[str | None, str | None]:
    """The path and class of the innermost module that belongs to the outermost."""
    if not modules:
        return None, None
    paths = {id(module): path for path, module in modules[-1].named_modules()}
    inner = next((module for module in modules if id(module) in paths), modules[-1])
    return paths.get(id(inner), ""), type(inner).__name__


def _line(at: tuple[str, int] | None) -> tuple[str | None, int | None, str | None]:
    return (*at, linecache.getline(*at).strip() or None) if at else (None, None, None)
