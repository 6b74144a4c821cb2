"""Stands in for the `weight` or `bias` of a converted layer.

`convert` packs a layer's weights for the quantized engine, and turns `weight` and `bias` into
methods that unpack them. Code that was written for the float layer still uses them as tensors. The
stand-in can be called like the method, and notices each use as a tensor. What follows from that is
for a subclass to say: the tracer reports a failure, and a mended model repairs it.
"""

from __future__ import annotations

import operator
from types import MethodType
from typing import Any, Callable, Mapping, Sequence

import torch

Operator = Callable[..., object]


def is_quantized(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_quantized


def dequantized(value: Any) -> Any:
    """The float form of a quantized tensor. Anything else is returned as it is."""
    if is_quantized(value):
        return value.dequantize()
    return value


def _forward(function: Operator) -> Operator:
    def method(self: PackedWeight, *others: object) -> object:
        return self._use_as_operand(function, (self, *others))

    return method


def _reflected(function: Operator) -> Operator:
    def method(self: PackedWeight, left: object) -> object:
        return self._use_as_operand(function, (left, self))

    return method


class PackedWeight:
    """A subclass defines `_use_in_call`, and `__getattr__` for such as `weight.shape`.

    Every name here is private, so that none hides an attribute of the tensor or of the method. A
    subclass that may be saved defines `__reduce__`, so that the pickle names only that subclass.
    """

    def __init__(self, method: MethodType) -> None:
        self._method = method

    def __call__(self) -> torch.Tensor | None:
        return self._method()

    @property
    def _layer(self) -> torch.nn.Module:
        return self._method.__self__

    def _in_float(self) -> torch.Tensor | None:
        """What the float layer had. None for the bias of a layer that has none."""
        return dequantized(self._method())

    @classmethod
    def _use_in_call(
        cls, function: Operator, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """Makes a call that has stand-ins of this class among its arguments."""
        raise NotImplementedError

    def _use_as_operand(self, function: Operator, operands: Sequence[object]) -> object:
        """Applies one of Python's operators, such as `operator.add`. An operand is `self`."""
        return self._use_in_call(function, operands, {})

    @classmethod
    def __torch_function__(
        cls,
        func: Operator,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        return cls._use_in_call(func, args, kwargs or {})

    __getitem__ = _forward(operator.getitem)
    __len__ = _forward(len)
    __neg__ = _forward(operator.neg)
    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __pow__, __rpow__ = _forward(operator.pow), _reflected(operator.pow)
    __matmul__, __rmatmul__ = _forward(operator.matmul), _reflected(operator.matmul)
