"""Copies a model or its inputs, whatever they hold."""

from __future__ import annotations

import copy
import inspect
from typing import Any, Iterable

import torch
from torch.overrides import TorchFunctionMode


def copy_of(value: Any, sharing: Iterable[Any] = ()) -> Any:
    """A deep copy. It also shares what cannot be copied, such as a lock or an open file."""
    shared = {id(part): part for part in sharing}
    with _CopyingAnyTensor():
        try:
            return copy.deepcopy(value, dict(shared))
        except Exception:
            _find_uncopyable(value, shared, set())
            return copy.deepcopy(value, shared)


def compile_like(original: Any, copied: Any) -> None:
    """Compiles the methods of a model's copy that are compiled in the original.

    A copy forgets `module.compile()`, and a compiled `forward` stays bound to the original.
    """
    original, copied = (getattr(each, "__self__", each) for each in (original, copied))
    if not isinstance(original, torch.nn.Module) or copied is original:
        return
    for module, twin in zip(original.modules(), copied.modules()):
        for name, value in list(vars(module).items()):
            wrappers = []
            while inspect.isfunction(value) and hasattr(value, "__wrapped__"):
                wrappers.append(value)
                value = value.__wrapped__
            compiler = next(filter(None, map(_compiler_of, wrappers)), None)
            if compiler and getattr(value, "__self__", None) is module:
                vars(twin)[name] = compiler(value.__func__.__get__(twin))


def _compiler_of(wrapper: Any) -> Any:
    """The object that `torch.compile` made the wrapper with, which has all of its options."""
    cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or ()))
    owner = cells["self"].cell_contents if "self" in cells else None
    return owner if type(owner).__name__ == "OptimizeContext" else None


def _find_uncopyable(value: Any, shared: dict[int, Any], seen: set[int]) -> None:
    """Goes bottom-up, so that one lock does not make its whole module shared."""
    if id(value) in seen or isinstance(value, (torch.Tensor, type, type(copy))):
        return
    seen.add(id(value))
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, (list, tuple, set)):
        parts = list(value)
    else:
        parts = [*getattr(value, "__dict__", {}).values(), getattr(value, "__self__", None)]
    # The memo marks the parts as copied, so the trial copy below tests only this object.
    for part in parts:
        _find_uncopyable(part, shared, seen)
    try:
        copy.deepcopy(value, {id(part): part for part in parts if part is not value})
    except Exception:
        if isinstance(value, torch.nn.Module):
            raise
        shared[id(value)] = value


class _CopyingAnyTensor(TorchFunctionMode):  # type: ignore[misc]
    """`deepcopy` refuses some layouts, and any tensor that autograd computed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except RuntimeError:
            if func is not torch.Tensor.__deepcopy__:
                raise
        # Clone last, so that the copy is not a leaf either and the model can modify it in place.
        return args[0].detach().requires_grad_(args[0].requires_grad).clone()
