"""The arguments of a call: finding the tensors among them, and naming their key and dtype."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import torch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.core.dtypes import normalise_dtype
from probe_matrix.core.keys import Key, TensorKind


@dataclass(frozen=True)
class TracedCall:
    name: str  # The overload, or the Python function if the call never reached the dispatcher.
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    @property
    def values(self) -> list[Any]:
        return leaves((self.args, self.kwargs))

    @property
    def tensors(self) -> list[Any]:
        return tensors_in((self.args, self.kwargs))


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {name: map_leaves(change, item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [map_leaves(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_make") else type(value)(items)
    return change(value)


def key_of(tensor: Any) -> Key:
    return Key(kind_of(tensor), tensor.device.type)


def dtype_name(dtype: Any) -> str:
    return normalise_dtype(str(dtype))


def leading(tensors: list[Any]) -> Any:
    """The tensor whose key and dtype are reported for a call: the one that selects the kernel.

    Masks and indices come last, as do the CPU scalars that operators accept on any device.
    """
    return max(
        tensors,
        key=lambda tensor: (
            kind_of(tensor) is not TensorKind.DENSE,
            tensor.device.type != "cpu",
            tensor.dim() > 0,
            tensor.is_floating_point() or tensor.is_complex(),
        ),
    )
