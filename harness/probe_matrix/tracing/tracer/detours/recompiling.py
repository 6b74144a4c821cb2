"""Compiles the copy of a model as the model itself is compiled.

A copy forgets `module.compile()`, and a compiled `forward` stays bound to the original.
"""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

import torch

from probe_matrix.tracing.tracer.reading.calls import Function


def compile_like(original: object, copied: Any) -> None:
    """Each of the two is a module, a method of one, or any other callable."""
    original = getattr(original, "__self__", original)
    copied = getattr(copied, "__self__", copied)
    if not isinstance(original, torch.nn.Module) or copied is original:
        return
    for module, twin in zip(original.modules(), copied.modules()):
        for name, value in list(vars(module).items()):
            compiler = None
            while inspect.isfunction(value) and hasattr(value, "__wrapped__"):
                compiler = compiler or _compiler_of(value)
                value = value.__wrapped__
            if compiler and getattr(value, "__self__", None) is module:
                vars(twin)[name] = compiler(value.__func__.__get__(twin))


def _compiler_of(wrapper: FunctionType) -> Function | None:
    """The object that `torch.compile` made the wrapper with, which has all of its options."""
    cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or ()))
    if "self" not in cells:
        return None
    owner: Function = cells["self"].cell_contents
    if type(owner).__name__ != "OptimizeContext":
        return None
    return owner
