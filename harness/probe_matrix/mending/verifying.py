"""Compares quantized calls with float during calibration, since some go wrong with no error."""

from __future__ import annotations

from typing import Any, Mapping

import torch

from probe_matrix.mending import equivalents
from probe_matrix.mending.calls import (
    ModelCall,
    float_form,
    is_float,
    is_quantized,
    quantized_to_fit,
)
from probe_matrix.mending.equivalents import Equivalent
from probe_matrix.tracing.tracer.changes import SUPPORT_ERRORS


def agrees_with_float(call: ModelCall, result: Any) -> bool:
    """Whether a call that ran on quantized tensors gave, near enough, what it gives in float."""
    if not is_quantized(result) or "quantize" in call.about.name:
        return True
    try:
        exact = call.changed(float_form).run()
    except SUPPORT_ERRORS:
        return True
    return not is_float(exact) or _is_close(result, exact)


def works(equivalent: Equivalent, given: Mapping[str, Any]) -> bool:
    """Whether this build of torch has the operator, and gives the right result for these shapes."""
    if equivalent.loses_number(given):
        return False
    try:
        exact = equivalent.run_in_float(given)
        fitted = quantized_to_fit(exact)
        return _is_close(equivalent.run(given, (fitted.q_scale(), fitted.q_zero_point())), exact)
    except (*SUPPORT_ERRORS, AttributeError):
        return False


def overflows(call: ModelCall, given: Mapping[str, Any]) -> bool:
    """Whether a layer is much more accurate on seven bits than on its input's eight.

    Without VNNI, x86 kernels saturate on large inputs. Observers leave a bit free for that, but
    `tanh`, `sigmoid` and arithmetic with a number fill all eight.
    """
    tensor = given["input"]
    if tensor.dtype is not torch.quint8 or not (tensor.int_repr() > 127).float().mean() > 0.05:
        return False
    exact = equivalents.layer_in_float(call.about.name, given)
    narrow = quantized_to_fit(tensor.dequantize())
    wide_noise, narrow_noise = (
        (call.function(each, *call.args[1:], **call.kwargs).dequantize() - exact).square().sum()
        for each in (tensor, narrow)
    )
    return bool(wide_noise > 2 * narrow_noise)


def kernel_is_wrong(call: ModelCall, given: Mapping[str, Any]) -> bool:
    """Whether a converted layer's result is further from float than rounding can explain."""
    if "input" not in given or not isinstance(given["input"], torch.Tensor):
        return False
    narrow = quantized_to_fit(given["input"].dequantize())
    try:
        result = call.function(narrow, *call.args[1:], **call.kwargs)
        exact = equivalents.layer_in_float(call.about.name, {**given, "input": narrow})
    except SUPPORT_ERRORS:
        return False
    scale = result.q_scale()
    rounded = torch.quantize_per_tensor(exact, scale, result.q_zero_point(), result.dtype)
    noise = (result.dequantize() - rounded.dequantize()).square().mean()
    return bool(noise > 4 * scale**2 and noise > 0.05 * rounded.dequantize().square().mean())


def _is_close(result: Any, exact: Any) -> bool:
    if result.qscheme() != torch.per_tensor_affine:
        return True
    rounding = 3 * result.q_scale()
    return result.shape == exact.shape and bool(
        torch.allclose(result.dequantize(), exact, 1e-3, rounding)
    )
