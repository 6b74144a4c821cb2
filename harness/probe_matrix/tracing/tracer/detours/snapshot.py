"""Undoes what a rehearsal did, so that the real call finds the script as it was.

It saves what the call can reach: its arguments, and through each of the user's functions their
closures and the globals that they name. Those are put back in place, since other code holds them.
"""

from __future__ import annotations

import random
import sys
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Iterable, Iterator

import torch

from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of

_UNSET = object()
_PLAIN_RECORDS = ("SimpleNamespace", "Namespace", "UserDict", "UserList")


def gpus_in_use() -> list[int]:
    """The GPUs that have a random state to keep. To ask for it any earlier would start CUDA."""
    if not torch.cuda.is_initialized():
        return []
    return list(range(torch.cuda.device_count()))


class Snapshot:
    """Holds a step that restores each thing. The tensors' copies take as much memory again.

    Each `_save` method adds the steps for one value, and returns what can be reached from it.
    """

    def __init__(self, *roots: object) -> None:
        self._steps = ExitStack()
        self._save_random_states()
        seen: dict[int, object] = {}  # It holds the values, so that their ids stay their own.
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

    def _save_random_states(self) -> None:
        self._steps.callback(torch.set_rng_state, torch.get_rng_state())
        for gpu in gpus_in_use():
            self._steps.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(gpu), gpu)
        self._steps.callback(random.setstate, random.getstate())

    def _save(self, value: Any) -> list[object]:
        # By its real type, since `isinstance` may run the code of a proxy.
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            return self._save_tensor(value)
        if kind is FunctionType:
            return self._save_function(value)
        if kind is MethodType:
            return [value.__func__, value.__self__]
        if kind is partial:
            return [value.func, value.args, value.keywords]
        if kind is torch.Generator:
            self._steps.callback(value.set_state, value.get_state())
            return []
        if issubclass(kind, (type, ModuleType)):
            return self._save_namespace(value)
        reached = []
        if issubclass(kind, (dict, list, set, deque, tuple)):
            reached += self._save_items(value)
        if _has_own_attributes(kind):
            reached += [vars(value), *kind.__mro__]
        return reached

    def _save_items(self, container: Iterable[object]) -> list[object]:
        items = _items(container)
        if not isinstance(container, tuple):
            self._steps.callback(_refill, container, items)
        return items

    def _save_tensor(self, tensor: torch.Tensor) -> list[object]:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
        if is_plain and tensor.layout is torch.strided and not tensor.is_meta:
            self._steps.callback(_write_back, tensor, tensor.detach().clone())
        if tensor.is_leaf and tensor.requires_grad:
            self._steps.callback(setattr, tensor, "grad", tensor.grad)
            return [tensor.grad]
        return []

    def _save_function(self, function: FunctionType) -> list[object]:
        reached = [getattr(function, "__wrapped__", None)]
        if owner_of(function.__code__.co_filename) is not Owner.USER:
            return reached
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                reached.append(cell.cell_contents)
                self._steps.callback(setattr, cell, "cell_contents", cell.cell_contents)
        for name in set(_names_in(function.__code__)):
            value = function.__globals__.get(name, _UNSET)
            reached.append(value)
            self._steps.callback(_rebind, function.__globals__, name, value)
        return [*reached, function.__defaults__, function.__kwdefaults__, vars(function)]

    def _save_namespace(self, owner: type | ModuleType) -> list[object]:
        """Only a class or a module of the user's is saved."""
        home = owner.__module__ if isinstance(owner, type) else owner.__name__
        if _owner_of_module(home) is not Owner.USER:
            return []
        members = dict(vars(owner))
        self._steps.callback(_reset_members, owner, members)
        reached = []
        for name, value in members.items():
            if type(value) in (staticmethod, classmethod):
                reached.append(value.__func__)
            elif name != "__builtins__":
                reached.append(value)
        return reached


def _has_own_attributes(kind: type) -> bool:
    """The standard library's objects, such as queues and loggers, are shared with threads."""
    if not kind.__dictoffset__:
        return False
    is_machinery = _owner_of_module(kind.__module__) is Owner.MACHINERY
    return not is_machinery or kind.__name__ in _PLAIN_RECORDS


def _owner_of_module(name: str) -> Owner:
    file = getattr(sys.modules.get(name), "__file__", None)
    if isinstance(file, str):
        return owner_of(file)
    if name == "__main__":
        return Owner.USER  # A notebook, or a prompt.
    return Owner.MACHINERY


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _items(container: Iterable[object]) -> list[object]:
    """For a dictionary, its keys and its values in turn."""
    if isinstance(container, dict):
        return [part for item in list(dict.items(container)) for part in item]
    return list(container)


def _refill(container: Any, items: list[object]) -> None:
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


def _rebind(variables: dict[str, object], name: str, value: object) -> None:
    if value is _UNSET:
        variables.pop(name, None)
    else:
        variables[name] = value


def _reset_members(owner: object, members: dict[str, object]) -> None:
    for name, value in members.items():
        if vars(owner).get(name, _UNSET) is not value:
            setattr(owner, name, value)


def _write_back(tensor: torch.Tensor, saved: torch.Tensor) -> None:
    """Through `data`, which autograd does not count as a change."""
    if tensor.shape != saved.shape or tensor.dtype != saved.dtype:
        tensor.data = saved
        return
    # Some dtypes cannot be compared, and an expanded tensor cannot be written to.
    with suppress(RuntimeError):
        if not torch.equal(tensor, saved):
            tensor.data.copy_(saved)
