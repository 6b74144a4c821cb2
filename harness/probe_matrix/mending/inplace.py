"""Gives in-place calls their effect on quantized tensors, which cannot change their scale or dtype.

The new values go to new memory instead. For the rest of the forward pass, every tensor that shares
the old memory is swapped for the same view of the new memory.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from probe_matrix.mending.calls import is_quantized, quantized_to_fit


class _Moved(NamedTuple):
    old: StorageWeakRef  # Weak, so that activations are freed as early as in a float model.
    new: Any
    written: list[weakref.ref[Any]]


class Overwrites:
    def __init__(self, correct: Callable[[Any], Any]) -> None:
        """`correct` may swap any tensor for another of the same layout before it is used."""
        self.moved: dict[int, _Moved] = {}
        self._correct = correct

    def current(self, value: Any) -> Any:
        """The value that the model would see if its in-place calls had really been in place."""
        value = self._correct(value)
        while self.moved and is_quantized(value):
            moved = self.moved.get(_storage(value)._cdata)
            if moved is None:
                break
            value = _same_view(self._correct(moved.new), value)
        return value

    @staticmethod
    def fits(target: Any, result: Any) -> bool:
        """Whether `result` can take the place of all the memory of `target`, and stay quantized."""
        whole = target.numel() == _capacity(target) and not result.storage_offset()
        return whole and result.shape == target.shape and _layout(result) == _layout(target)

    def to_float(self, target: Any) -> None:
        """Turns `target` and all that shares its memory into float, which can be written to."""
        self.move(target, target.as_strided((_capacity(target),), (1,), 0).dequantize())

    def write_back(self) -> None:
        """Updates the tensors that outlive the pass, such as a buffer or the caller's input."""
        for moved in list(self.moved.values()):
            for tensor in [each() for each in moved.written]:
                if tensor is not None and _storage(tensor)._cdata in self.moved:
                    value = self.current(tensor)
                    tensor.data = value if value.is_quantized else quantized_to_fit(value)
        self.moved.clear()

    def move(self, target: Any, new: Any) -> None:
        self.moved = {key: each for key, each in self.moved.items() if not each.old.expired()}
        storage = _storage(target)
        written = [weakref.ref(each) for each in (target, target._base) if each is not None]
        self.moved[storage._cdata] = _Moved(StorageWeakRef(storage), new, written)


def _storage(tensor: Any) -> Any:
    if hasattr(torch.Tensor, "untyped_storage"):
        return tensor.untyped_storage()
    return tensor.storage().untyped()  # Torch 1.13.


def _capacity(tensor: Any) -> int:
    return int(_storage(tensor).nbytes() // tensor.element_size())


def _layout(tensor: Any) -> list[int]:
    return [stride for stride, size in zip(tensor.stride(), tensor.shape) if size > 1]


def _same_view(memory: Any, view: Any) -> Any:
    return memory.as_strided(view.shape, view.stride(), view.storage_offset())
