"""Walks the nested arguments and results of calls and models.

How far a walk reaches is decided by an opener: a function that gives the items of a container, each
with its key, and None for anything else. `builtin_items` is all that a call into PyTorch can hold,
and runs none of the user's code. `model_items` also opens what models take and return.
"""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, Callable, Iterable, Iterator, Mapping, MutableMapping, Optional, Tuple

import torch

Items = Iterable[Tuple[Any, object]]
Opener = Callable[[object], Optional[Items]]
LeafChange = Callable[[Any], object]


def builtin_items(value: object) -> Items | None:
    """Opens lists, tuples and dicts."""
    if isinstance(value, (list, tuple)):
        return enumerate(value)
    if isinstance(value, dict):
        return list(value.items())  # A copy, since another thread may be adding to it.
    return None


def model_items(value: object) -> Items | None:
    """Also opens any other mapping, and dataclasses."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def object_items(value: object) -> Items:
    """Opens anything, for a search of limited depth. What is no container gives its attributes."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return enumerate(value)
    return list(getattr(value, "__dict__", {}).items())


def leaves(tree: object, opener: Opener = builtin_items) -> list[Any]:
    items = opener(tree)
    if items is None:
        return [tree]
    found: list[object] = []
    _collect(items, opener, found)
    return found


def _collect(items: Items, opener: Opener, found: list[object]) -> None:
    """Makes no list and no recursive call for a leaf, since this runs for every watched call."""
    for _, item in items:
        inner = opener(item)
        if inner is None:
            found.append(item)
        else:
            _collect(inner, opener, found)


def tensors_in(tree: object, opener: Opener = builtin_items) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree, opener) if isinstance(leaf, torch.Tensor)]


def named_leaves(tree: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything inside a model's input or output, each with a path such as `[0]['logits']`."""
    items = model_items(tree)
    if items is None:
        yield path, tree
        return
    for key, item in items:
        yield from named_leaves(item, f"{path}[{key!r}]")


def map_leaves(change: LeafChange, tree: object) -> Any:
    """New lists, tuples and dicts that hold the changed leaves. `tree` is left as it is."""
    if isinstance(tree, (list, tuple)):
        return _sequence_like(tree, [map_leaves(change, item) for item in tree])
    if not isinstance(tree, dict):
        return change(tree)
    changed = {key: map_leaves(change, item) for key, item in tree.items()}
    if type(tree) is dict:
        return changed
    if all(changed[key] is item for key, item in tree.items()):
        return tree
    # The constructor of a subclass, such as `defaultdict`, may not take the items.
    twin = copy.copy(tree)
    for key, item in changed.items():
        twin[key] = item
    return twin


def update_tensors(change: LeafChange, tree: object) -> Any:
    """Changes the tensors in a model's input or output, and returns it.

    Only tuples are made anew. Any other container is changed in place, since it may be of a class
    that cannot be rebuilt from its items.
    """
    if isinstance(tree, torch.Tensor):
        return change(tree)
    items = list(model_items(tree) or ())
    updated = [update_tensors(change, item) for _, item in items]
    if all(new is old for new, (_, old) in zip(updated, items)):
        return tree
    if isinstance(tree, tuple):
        return _sequence_like(tree, updated)
    for (key, _), item in zip(items, updated):
        if isinstance(tree, (list, MutableMapping)):
            tree[key] = item
        else:
            object.__setattr__(tree, key, item)  # A dataclass, which may be frozen.
    return tree


def _sequence_like(original: Iterable[object], items: list[object]) -> object:
    kind: Any = type(original)
    if hasattr(kind, "_make"):
        return kind._make(items)  # A named tuple.
    return kind(items)
