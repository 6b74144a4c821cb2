"""Lets code read `layer.weight` and `layer.bias`, which `convert` turns into methods."""

from __future__ import annotations

from types import MethodType
from typing import Mapping, Sequence

import torch
from torch import nn
from torch.ao.nn import quantized
from torch.nn import functional

from probe_matrix.mending.calls import ModelCall
from probe_matrix.tracing.tracer.shared.packed import Operator, PackedWeight, dequantized

# These are often all that is read, and are not worth a float copy of the weight.
_KNOWN_ATTRIBUTES = {"dtype": torch.float32, "device": torch.device("cpu"), "requires_grad": False}


class PackedTensor(PackedWeight):
    """Stands in for the method, and is used as the float tensor wherever a tensor is wanted.

    An attribute or an operator gets that tensor through `torch.detach`. That is a call which the
    function mode sees, so calibration can report the line that read the weight.
    """

    def __init__(self, layer: nn.Module, part: str) -> None:
        super().__init__(MethodType(getattr(type(layer), part), layer))
        self._part = part
        self._unpacked: torch.Tensor | None = None

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _KNOWN_ATTRIBUTES:
            return _KNOWN_ATTRIBUTES[name]
        return getattr(torch.detach(self), name)

    def _tensor(self) -> torch.Tensor:
        if self._unpacked is None:
            value = self._in_float()
            if value is None:  # Code that tests `bias is not None` finds this object, and adds it.
                layer = self._layer
                value = torch.zeros(getattr(layer, "out_features", 0) or layer.out_channels)
            self._unpacked = value.detach()
        return self._unpacked

    @classmethod
    def _use_in_call(
        cls, function: Operator, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        return unpacked(ModelCall.of(function, args, kwargs)).run()

    def _use_as_operand(self, function: Operator, operands: Sequence[object]) -> object:
        tensor = torch.detach(self)
        return function(*[tensor if operand is self else operand for operand in operands])


def unpacked(call: ModelCall) -> ModelCall:
    """The call with real tensors. `F.linear` on a layer's own weight and bias stays quantized."""
    layer = _linear_layer_called_by_hand(call)
    if layer is None:
        return call.changed(_real_tensor)
    reduce_range = True
    args = (dequantized(call.args[0]), packed_weight(layer), reduce_range)
    return ModelCall.of(torch.ops.quantized.linear_dynamic, args, {})


def _linear_layer_called_by_hand(call: ModelCall) -> nn.Module | None:
    """The int8 layer, if the call is `F.linear(x, layer.weight, layer.bias)`."""
    if call.function is not functional.linear or len(call.args) != 3:
        return None
    _, weight, bias = call.args
    if not isinstance(weight, PackedTensor):
        return None
    layer = weight._layer
    if not isinstance(layer, quantized.Linear) or bias is not layer.bias:
        return None
    if layer._packed_params.dtype is not torch.qint8:
        return None
    return layer


def _real_tensor(value: object) -> object:
    if isinstance(value, PackedTensor):
        return value._tensor()
    return value


def is_converted_layer(layer: nn.Module) -> bool:
    if isinstance(layer, (quantized.FloatFunctional, quantized.FXFloatFunctional)):
        return False  # They are defined among the quantized layers, but come before `convert`.
    if isinstance(layer, quantized.MultiheadAttention):
        return True  # Also our subclass of it.
    origin = type(layer).__module__
    return origin.startswith("torch.") and ".quantized." in origin


def packed_weight(layer: nn.Module) -> torch.ScriptObject | None:
    """The object that a converted convolution or linear layer gives its operator."""
    if isinstance(layer, quantized.Linear):
        return layer._packed_params._packed_params
    if hasattr(layer, "kernel_size"):
        return vars(layer).get("_packed_params")
    return None
