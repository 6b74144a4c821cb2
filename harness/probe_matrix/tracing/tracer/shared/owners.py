"""Says whose code a frame runs, and which module's method it is."""

from __future__ import annotations

import os
import sys
from enum import Enum, auto
from functools import lru_cache
from types import FrameType

import torch

from probe_matrix.tracing.tracer.shared.installed import installed_path, is_ours, is_standard

TORCH_FOLDER = os.path.dirname(os.path.realpath(torch.__file__)) + os.sep


class Owner(Enum):
    USER = auto()
    LIBRARY = auto()
    TORCH = auto()
    MACHINERY = auto()  # The standard library, this package, or generated code.


@lru_cache(maxsize=None)
def owner_of(filename: str) -> Owner:
    if filename.startswith(("<frozen", "<eval_with_key")):
        return Owner.MACHINERY
    if filename == getattr(sys.modules.get("__main__"), "__file__", None):
        return Owner.USER
    if os.path.realpath(filename).startswith(TORCH_FOLDER):
        return Owner.TORCH
    if is_ours(filename):
        return Owner.MACHINERY
    # Before the standard library, whose folder may hold `site-packages`.
    if installed_path(filename):
        return Owner.LIBRARY
    if is_standard(filename):
        return Owner.MACHINERY
    return Owner.USER


def module_of(frame: FrameType) -> torch.nn.Module | None:
    """The module whose method the frame runs, if it is one."""
    if frame.f_code.co_varnames[:1] != ("self",):
        return None
    module = frame.f_locals.get("self")
    # Not `isinstance`, which asks any object for its `__class__` and so may run its code.
    if not issubclass(type(module), torch.nn.Module):
        return None
    if "_modules" not in vars(module):
        return None  # Its constructor has only begun, and it has no children to walk.
    return module
