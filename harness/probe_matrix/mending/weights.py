"""Lets code read `layer.weight` and `layer.bias`, which `convert` turns into methods."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch.ao.nn import quantized
from torch.nn import functional

from probe_matrix.mending.calls import ModelCall, dequantized, describe_function

_OPERATORS = "add radd sub rsub mul rmul truediv rtruediv matmul rmatmul neg pow getitem len"


class PackedTensor:
    """Stands in for the method, and is used as the float tensor wherever a tensor is wanted."""

    def __init__(self, layer: Any, part: str) -> None:
        self._layer = layer
        self._part = part
        self._tensor = None

    def __call__(self) -> Any:
        return getattr(type(self._layer), self._part)(self._layer)

    def __reduce__(self) -> Any:
        return PackedTensor, (self._layer, self._part)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        # These are often all that is read, and are not worth a float copy of the weight.
        known = {"dtype": torch.float32, "device": torch.device("cpu"), "requires_grad": False}
        # `detach` is a call that calibration sees, and reports.
        return known[name] if name in known else getattr(torch.detach(self), name)

    def tensor(self) -> Any:
        if self._tensor is None:
            value, layer = self(), self._layer
            if value is None:  # Code that tests `bias is not None` finds this object, and adds it.
                value = torch.zeros(getattr(layer, "out_features", 0) or layer.out_channels)
            self._tensor = dequantized(value).detach()
        return self._tensor

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return unpacked(ModelCall(func, describe_function(func), args, kwargs or {})).run()


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(torch.detach(self), name)(*args)


for _name in _OPERATORS.split():
    setattr(PackedTensor, f"__{_name}__", _forwarded(f"__{_name}__"))


def unpacked(call: ModelCall) -> ModelCall:
    """The call with real tensors. `F.linear` on a layer's own weight and bias stays quantized."""
    if call.function is functional.linear and len(call.args) == 3:
        tensor, weight, bias = call.args
        layer = weight._layer if isinstance(weight, PackedTensor) else None
        if (
            isinstance(layer, quantized.Linear)
            and bias is layer.bias
            and layer._packed_params.dtype is torch.qint8
        ):
            op = torch.ops.quantized.linear_dynamic
            args = (dequantized(tensor), layer._packed_params._packed_params, True)
            return ModelCall(op, describe_function(op), args, {})
    return call.changed(lambda value: value.tensor() if isinstance(value, PackedTensor) else value)


def restore_float_interface(model: Any) -> None:
    """Gives converted layers back the attributes that code written for float layers uses."""
    for layer in model.modules():
        if not is_converted_layer(layer):
            continue
        for part in ("weight", "bias"):
            if callable(getattr(type(layer), part, None)):
                vars(layer)[part] = PackedTensor(layer, part)
        if hasattr(layer, "hidden_size") and not hasattr(layer, "flatten_parameters"):
            vars(layer)["flatten_parameters"] = nothing_to_flatten


def is_converted_layer(layer: Any) -> bool:
    if isinstance(layer, (quantized.FloatFunctional, quantized.FXFloatFunctional)):
        return False
    origin = type(layer).__module__
    return isinstance(layer, quantized.MultiheadAttention) or (
        origin.startswith("torch.") and ".quantized." in origin
    )


def packed_weight(layer: Any) -> Any:
    """The object that a converted convolution or linear layer gives its operator, or None."""
    if isinstance(layer, quantized.Linear):
        return layer._packed_params._packed_params
    return vars(layer).get("_packed_params") if hasattr(layer, "kernel_size") else None


def nothing_to_flatten() -> None:
    """`flatten_parameters` arranges an RNN's weights for cuDNN."""
