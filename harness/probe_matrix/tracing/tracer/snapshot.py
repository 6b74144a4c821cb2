"""Undoes what a rehearsal did, so that the real call finds the script as it was.

It saves what the call can reach: its arguments, and through each of the user's functions their
closures and the globals that they name. Those are put back in place, since other code holds them.
"""

from __future__ import annotations

import functools
import random
import sys
import types
from collections import deque
from contextlib import ExitStack, suppress
from typing import Any, Iterator

import torch

from probe_matrix.tracing.tracer.places import Owner, owner_of

_UNSET = object()
_PLAIN_RECORDS = ("SimpleNamespace", "Namespace", "UserDict", "UserList")


class Snapshot:
    """Holds a step that restores each thing. The tensors' copies take as much memory again."""

    def __init__(self, *roots: Any) -> None:
        self._steps = ExitStack()
        gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
        self._steps.callback(torch.set_rng_state, torch.get_rng_state())
        for gpu in gpus:
            self._steps.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(gpu), gpu)
        self._steps.callback(random.setstate, random.getstate())
        seen: dict[int, Any] = {}
        waiting = list(roots)
        with torch._C.DisableTorchFunction():
            while waiting:
                value = waiting.pop()
                if id(value) not in seen:
                    seen[id(value)] = value
                    waiting += self._save(value)

    def restore(self) -> None:
        with torch._C.DisableTorchFunction():
            self._steps.close()

    def _save(self, value: Any) -> list[Any]:
        """Returns what can be reached from the value."""
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            return self._save_tensor(value)
        if kind is types.FunctionType:
            return self._save_function(value)
        if kind is types.MethodType:
            return [value.__func__, value.__self__]
        if kind is functools.partial:
            return [value.func, value.args, value.keywords]
        if kind is torch.Generator:
            self._steps.callback(value.set_state, value.get_state())
            return []
        if issubclass(kind, (type, types.ModuleType)):
            return self._save_namespace(value)
        reached = self._save_items(value)
        # The standard library's objects, such as queues and loggers, are shared with threads.
        is_standard = _owner_of_module(kind.__module__) is Owner.MACHINERY
        if kind.__dictoffset__ and (not is_standard or kind.__name__ in _PLAIN_RECORDS):
            reached += [vars(value), *kind.__mro__]
        return reached

    def _save_items(self, container: Any) -> list[Any]:
        if not issubclass(type(container), (dict, list, set, deque, tuple)):
            return []
        items = _items(container)
        if not isinstance(container, tuple):
            self._steps.callback(_refill, container, items)
        return list(items)

    def _save_tensor(self, tensor: Any) -> list[Any]:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
        if is_plain and tensor.layout is torch.strided and not tensor.is_meta:
            self._steps.callback(_write_back, tensor, tensor.detach().clone())
        if not (tensor.is_leaf and tensor.requires_grad):
            return []
        self._steps.callback(setattr, tensor, "grad", tensor.grad)
        return [tensor.grad]

    def _save_function(self, function: Any) -> list[Any]:
        reached = [getattr(function, "__wrapped__", None)]
        if owner_of(function.__code__.co_filename) is not Owner.USER:
            return reached
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                reached.append(cell.cell_contents)
                self._steps.callback(setattr, cell, "cell_contents", cell.cell_contents)
        for name in set(_names_in(function.__code__)):
            reached.append(function.__globals__.get(name, _UNSET))
            self._steps.callback(_rebind, function.__globals__, name, reached[-1])
        return [*reached, function.__defaults__, function.__kwdefaults__, vars(function)]

    def _save_namespace(self, owner: Any) -> list[Any]:
        """A class or a module of the user's."""
        home = owner.__module__ if isinstance(owner, type) else owner.__name__
        if _owner_of_module(home) is not Owner.USER:
            return []
        members = dict(vars(owner))
        self._steps.callback(_reset_members, owner, members)
        values = [value for name, value in members.items() if name != "__builtins__"]
        return [
            each.__func__ if type(each) in (staticmethod, classmethod) else each for each in values
        ]


def _owner_of_module(name: Any) -> Owner:
    file = getattr(sys.modules.get(name), "__file__", None)
    if isinstance(file, str):
        return owner_of(file)
    return Owner.USER if name == "__main__" else Owner.MACHINERY


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _items(container: Any) -> list[Any]:
    """For a dictionary, its keys and its values in turn."""
    if isinstance(container, dict):
        return [part for item in list(dict.items(container)) for part in item]
    return list(container)


def _refill(container: Any, items: list[Any]) -> None:
    if list(map(id, _items(container))) == list(map(id, items)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2]):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def _rebind(names: dict[str, Any], name: str, value: Any) -> None:
    if value is _UNSET:
        names.pop(name, None)
    else:
        names[name] = value


def _reset_members(owner: Any, members: dict[str, Any]) -> None:
    for name, value in members.items():
        if vars(owner).get(name, _UNSET) is not value:
            setattr(owner, name, value)


def _write_back(tensor: Any, saved: Any) -> None:
    """Through `data`, which autograd does not count as a change."""
    if tensor.shape != saved.shape or tensor.dtype != saved.dtype:
        tensor.data = saved
        return
    # Some dtypes cannot be compared, and an expanded tensor cannot be written to.
    with suppress(RuntimeError):
        if not torch.equal(tensor, saved):
            tensor.data.copy_(saved)
