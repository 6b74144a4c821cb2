"""Finds on the Python stack the module, the user's line and the library's line behind a call."""

from __future__ import annotations

import linecache
import os
from functools import lru_cache
from types import FrameType
from typing import Iterable, Iterator, List, NamedTuple, Tuple

import torch

from probe_matrix.tracing.tracer.events import CallSite
from probe_matrix.tracing.tracer.shared.owners import TORCH_FOLDER, Owner, module_of, owner_of
from probe_matrix.tracing.tracer.shared.roles import StackRole, role_of
from probe_matrix.tracing.tracer.shared.stack import live_frames

# Each frame with its line, innermost first. A traceback's lines are not its frames' current ones.
LinedFrames = List[Tuple[FrameType, int]]

_LAYERS = os.path.join(TORCH_FOLDER, "nn", "modules", "")
_CONTAINERS = ("module.py", "container.py")


class _Line(NamedTuple):
    file: str | None = None
    number: int | None = None
    source: str | None = None


def live_stack() -> LinedFrames:
    return [(frame, frame.f_lineno) for frame in live_frames()]


def current_place() -> CallSite:
    return place_of(live_stack())


def place_of(stack: LinedFrames) -> CallSite:
    user = library = _Line()
    for frame, number in stack:
        if owner_of(frame.f_code.co_filename) is Owner.USER:
            user = _read_line(frame, number)
            break
        if library.file is None and _is_library(frame):
            library = _read_line(frame, number)
    path, module_type = _innermost_part(running_modules(frame for frame, _ in stack))
    return CallSite(
        module=path,
        module_type=module_type,
        file=user.file,
        line=user.number,
        source=user.source,
        library_file=library.file,
        library_line=library.number,
        library_source=library.source,
    )


def inside_the_check(frames: Iterable[FrameType]) -> Iterator[FrameType]:
    """The frames without the callers of `check_model`, which are no part of the model."""
    for frame in frames:
        if role_of(frame.f_code) is StackRole.CHECKS:
            return
        yield frame


def running_modules(frames: Iterable[FrameType]) -> list[torch.nn.Module]:
    """The modules whose methods the frames run, innermost first."""
    modules = map(module_of, inside_the_check(frames))
    return [module for module in modules if module is not None]


def _is_library(frame: FrameType) -> bool:
    """Whether the frame is at a line that the user might wish to edit, but cannot.

    Of torch's own code only blocks such as TransformerEncoderLayer count. For a plain layer, the
    line that matters is the one that calls it.
    """
    filename = frame.f_code.co_filename
    owner = owner_of(filename)
    if owner is Owner.LIBRARY:
        return not filename.endswith("typing_extensions.py")  # Its decorator `deprecated`.
    if owner is not Owner.TORCH or filename.endswith(_CONTAINERS):
        return False
    if not _has_layers(filename):
        return False
    module = module_of(frame)
    return module is not None and bool(module._modules)


@lru_cache(maxsize=None)
def _has_layers(filename: str) -> bool:
    return os.path.realpath(filename).startswith(_LAYERS)


def _innermost_part(modules: list[torch.nn.Module]) -> tuple[str | None, str | None]:
    """The path and class of the innermost module that belongs to the outermost."""
    if not modules:
        return None, None
    model = modules[-1]
    paths = {id(module): path for path, module in model.named_modules()}
    part = next((module for module in modules if id(module) in paths), model)
    return paths.get(id(part), ""), type(part).__name__


def _read_line(frame: FrameType, number: int) -> _Line:
    file = frame.f_code.co_filename
    return _Line(file, number, linecache.getline(file, number).strip() or None)
