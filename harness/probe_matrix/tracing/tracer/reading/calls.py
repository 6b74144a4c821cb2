"""A call into PyTorch, as a function mode or a dispatch mode sees it, and what it is called."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Callable, Dict, Sequence

import torch

from probe_matrix.tracing.tracer.shared.trees import leaves, tensors_in

Function = Callable[..., object]
Args = Sequence[object]
Kwargs = Dict[str, object]

BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)

# The Python bindings call these internally, and they work on every device.
_BOOKKEEPING = {
    "aten::lift_fresh",
    "aten::lift",
    "aten::detach",
    "aten::detach_",
    "aten::alias",
    "aten::resolve_conj",
    "aten::resolve_neg",
    "aten::_has_compatible_shallow_copy_type",
}


@dataclass(frozen=True)
class TracedCall:
    name: str  # The overload, or the Python function if the call never reached the dispatcher.
    function: Any
    args: tuple[object, ...]
    kwargs: Kwargs

    def run(self) -> object:
        return self.function(*self.args, **self.kwargs)

    @property
    def is_operator(self) -> bool:
        return "::" in self.name

    @property
    def values(self) -> list[object]:
        return leaves((self.args, self.kwargs))

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs))


def python_call(function: Function, args: Args, kwargs: Kwargs) -> TracedCall:
    """A call that a function mode saw, named after its operator where it has one."""
    return TracedCall(_name_of(function), function, tuple(args), kwargs)


def _name_of(function: Function) -> str:
    schema = getattr(function, "_schema", None)
    if schema:
        return overload_name(schema)
    packet: str | None = getattr(function, "_qualified_op_name", None)
    if packet is not None:
        return packet
    name: str = getattr(function, "__name__", type(function).__name__)
    if not name.startswith("__") and name in _aten_names():
        return f"aten::{name}"
    if hasattr(torch.Tensor, name):
        return f"Tensor.{name}"
    return name


@lru_cache(maxsize=None)
def _aten_names() -> frozenset[str]:
    # Not `torch.ops.aten`, which also has TorchScript's built-ins.
    return frozenset(dir(torch._C._VariableFunctions) + dir(torch._C._nn))


def overload_name(schema: torch.FunctionSchema) -> str:
    if schema.overload_name:
        return f"{schema.name}.{schema.overload_name}"
    return str(schema.name)


def is_bookkeeping(op: str) -> bool:
    return op in _BOOKKEEPING or op.startswith(("prim", "profiler"))
