"""The arguments of a call: finding the tensors among them, and naming their key and dtype."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from probe_matrix.calls.tensors import kind_of
from probe_matrix.core.dtypes import normalise_dtype
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.tracing.tracer.shared.trees import leaves as leaves
from probe_matrix.tracing.tracer.shared.trees import map_leaves as map_leaves
from probe_matrix.tracing.tracer.shared.trees import tensors_in as tensors_in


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
