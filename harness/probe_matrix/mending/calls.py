"""A call into PyTorch as a function mode sees it."""

from __future__ import annotations

import functools
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import torch

from probe_matrix.tracing.tracer.shared.trees import LeafChange, leaves, map_leaves

TorchFunction = Callable[..., Any]

# `+=` and its kin, each with the operator that makes a new tensor instead.
_IN_PLACE_OPERATORS = {
    f"__i{name}__": f"__{name}__"
    for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "matmul")
}


class Function(NamedTuple):
    """What can be known about a function before it is called."""

    name: str  # Such as `add_`, `shape` for a property, or `quantized::conv2d`.
    plain_name: str  # The name of the form that is not in-place.
    in_place: bool


@functools.lru_cache(maxsize=4096)
def describe_function(function: TorchFunction) -> Function:
    name = _name_of(function).replace("aten::", "")
    if name.endswith("_") and not name.endswith("__"):
        return Function(name, name[:-1], in_place=True)
    if name in _IN_PLACE_OPERATORS:
        return Function(name, _IN_PLACE_OPERATORS[name], in_place=True)
    return Function(name, name, in_place=name == "__setitem__")


def _name_of(function: Any) -> str:
    if isinstance(function, torch._ops.OpOverloadPacket):
        return str(function._qualified_op_name)
    if isinstance(function, torch._ops.OpOverload):
        return str(function._schema.name)
    name = getattr(function, "__name__", type(function).__name__)
    if name != "__get__":
        return name
    # An attribute is being read. A descriptor from C has a name, and a property only its getter.
    descriptor = function.__self__
    return str(getattr(descriptor, "__name__", None) or descriptor.fget.__name__)


class ModelCall(NamedTuple):
    function: TorchFunction
    about: Function
    args: Sequence[Any]
    kwargs: Mapping[str, object]

    @classmethod
    def of(
        cls, function: TorchFunction, args: Sequence[object], kwargs: Mapping[str, object] | None
    ) -> ModelCall:
        return cls(function, describe_function(function), args, kwargs or {})

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def changed(self, change: LeafChange) -> ModelCall:
        """The same call, with `change` applied to each argument and to the items of lists."""
        args = map_leaves(change, self.args)
        return ModelCall(self.function, self.about, args, map_leaves(change, self.kwargs))

    def with_input(self, tensor: torch.Tensor) -> ModelCall:
        """The same call, with another first argument."""
        return self._replace(args=(tensor, *self.args[1:]))

    @property
    def values(self) -> list[object]:
        """The arguments, with each list replaced by its items."""
        return leaves((*self.args, *self.kwargs.values()))

    @property
    def target(self) -> torch.Tensor | None:
        """The tensor that the call writes to."""
        if not (self.about.in_place or self.kwargs.get("inplace")):
            return self.kwargs.get("out")
        if self.args:
            return self.args[0]
        return self.kwargs.get("input")
