"""A call into PyTorch as a function mode sees it, and the tensors in its arguments or result."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable, Iterator, Mapping, MutableMapping, NamedTuple

import torch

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
def describe_function(function: Any) -> Function:
    name = getattr(function, "__name__", type(function).__name__)
    if name == "__get__":
        owner = function.__self__
        name = getattr(owner, "__name__", None) or owner.fget.__name__
    elif isinstance(function, torch._ops.OpOverloadPacket):
        name = function._qualified_op_name
    elif isinstance(function, torch._ops.OpOverload):
        name = function._schema.name
    name = name.replace("aten::", "")
    if name.endswith("_") and not name.endswith("__"):
        return Function(name, name[:-1], True)
    plain = _IN_PLACE_OPERATORS.get(name, name)
    return Function(name, plain, plain != name or name == "__setitem__")


class ModelCall(NamedTuple):
    function: Any
    about: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def changed(self, change: Callable[[Any], Any]) -> ModelCall:
        """The same call, with `change` applied to each argument and to the items of lists."""
        args = tuple([_map_argument(change, value) for value in self.args])
        kwargs = {name: _map_argument(change, value) for name, value in self.kwargs.items()}
        return ModelCall(self.function, self.about, args, kwargs)

    @property
    def values(self) -> list[Any]:
        found: list[Any] = []
        for value in (*self.args, *self.kwargs.values()):
            found += value if type(value) in (list, tuple) else (value,)
        return found

    @property
    def target(self) -> Any:
        """The tensor that the call writes to, or None."""
        if self.about.in_place or self.kwargs.get("inplace"):
            return self.args[0] if self.args else self.kwargs.get("input")
        return self.kwargs.get("out")


def _map_argument(change: Callable[[Any], Any], value: Any) -> Any:
    return type(value)(map(change, value)) if type(value) in (list, tuple) else change(value)


def is_quantized(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_quantized


def is_quantized_dtype(value: Any) -> bool:
    return isinstance(value, torch.dtype) and value in (torch.quint8, torch.qint8, torch.qint32)


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def dequantized(value: Any) -> Any:
    return value.dequantize() if is_quantized(value) else value


def float_form(value: Any) -> Any:
    return torch.float32 if is_quantized_dtype(value) else dequantized(value)


def quantized_to_fit(tensor: Any) -> Any:
    """Quantizes a float tensor with the scale that covers its own values."""
    finite = tensor.detach().float().nan_to_num(posinf=0.0, neginf=0.0)
    low, high = (
        (min(float(finite.min()), 0), max(float(finite.max()), 0)) if tensor.numel() else (0, 0)
    )
    # Seven bits, because more can overflow in the x86 kernels of convolutions and linear layers.
    scale = max((high - low) / 127, 1e-8)
    return torch.quantize_per_tensor(tensor.float(), scale, round(-low / scale), torch.quint8)


def named_leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Everything inside a model's input or output, with its path."""
    items = _items(value)
    if items is None:
        yield name, value
    for key, item in items or ():
        yield from named_leaves(item, f"{name}[{key!r}]")


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    """Changes the tensors in a model's output. Mutable containers are changed in place."""
    if isinstance(value, torch.Tensor):
        return change(value)
    items = _items(value) or []
    changed = [(key, map_tensors(change, item)) for key, item in items]
    if all(new is old for (_, new), (_, old) in zip(changed, items)):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))([item for _, item in changed])
    for key, item in changed:
        if isinstance(value, (list, MutableMapping)):
            value[key] = item
        else:
            object.__setattr__(value, key, item)  # A dataclass, which may be frozen.
    return value


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None
