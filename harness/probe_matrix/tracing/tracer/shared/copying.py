"""Copies a model or its inputs, whatever they hold."""

from __future__ import annotations

import copy
from types import ModuleType
from typing import Any, Callable, Iterable, Mapping, Sequence

import torch
from torch.overrides import TorchFunctionMode

from probe_matrix.tracing.tracer.shared.trees import builtin_items


def copy_of(value: Any, sharing: Iterable[object] = ()) -> Any:
    """A deep copy. It also shares what cannot be copied, such as a lock or an open file."""
    # As a memo of `deepcopy`, this says that each part is its own copy.
    shared = {id(part): part for part in sharing}
    with _CopyingAnyTensor():
        try:
            return copy.deepcopy(value, dict(shared))
        except Exception:
            _share_uncopyable(value, shared, seen=set())
            return copy.deepcopy(value, shared)


def _share_uncopyable(value: object, shared: dict[int, object], seen: set[int]) -> None:
    """Goes bottom-up, so that one lock does not make its whole module shared."""
    if id(value) in seen or isinstance(value, (torch.Tensor, type, ModuleType)):
        return
    seen.add(id(value))
    parts = _parts_copied_with(value)
    for part in parts:
        _share_uncopyable(part, shared, seen)
    try:
        # The memo marks the parts as copied, so this trial tests only the object itself.
        copy.deepcopy(value, {id(part): part for part in parts if part is not value})
    except Exception:
        if isinstance(value, torch.nn.Module):
            raise
        shared[id(value)] = value


def _parts_copied_with(value: object) -> list[object]:
    if isinstance(value, set):
        return list(value)
    items = builtin_items(value)
    if items is not None:
        return [item for _, item in items]
    return [*getattr(value, "__dict__", {}).values(), getattr(value, "__self__", None)]


class _CopyingAnyTensor(TorchFunctionMode):  # type: ignore[misc]
    """`deepcopy` refuses some layouts, and any tensor that autograd computed."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        try:
            return func(*args, **(kwargs or {}))
        except RuntimeError:
            if func is not torch.Tensor.__deepcopy__:
                raise
        original: torch.Tensor = args[0]
        # Clone last, so that the copy is not a leaf either and the model can modify it in place.
        return original.detach().requires_grad_(original.requires_grad).clone()
