"""The changes of inputs that may let a failing call run, each with the way back for its results."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Callable, ContextManager, Iterator

import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.checks.registry import Check
from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.core.keys import TensorKind
from probe_matrix.tracing.tracer.events import StandIn
from probe_matrix.tracing.tracer.failures.unwrapping import unwrapped, wrapped_like
from probe_matrix.tracing.tracer.reading.inputs import traits
from probe_matrix.tracing.tracer.reading.subclasses import is_fake, is_subclass
from probe_matrix.tracing.tracer.reading.tensors import dtype_name, is_inexact, leading
from probe_matrix.tracing.tracer.shared.packed import is_quantized
from probe_matrix.tracing.tracer.shared.support_errors import SUPPORT_ERRORS
from probe_matrix.tracing.tracer.shared.trees import LeafChange

MAX_DENSE_ELEMENTS = 1 << 28
_QUANTIZED_DTYPES = tuple(getattr(torch, name) for name in QUANTIZED if hasattr(torch, name))


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


@dataclass(frozen=True)
class InputChange:
    kind: StandIn
    applies: Callable[[object], bool]  # Which values among the arguments it converts.
    convert: LeafChange
    restore: LeafChange = _same  # Makes of a tensor in the result what the next call expects.
    arguments: int | None = None  # How many leading arguments it touches, if not all.
    dtype: str | None = None  # The dtype that a cast replaces.
    within: Callable[[], ContextManager[object]] = nullcontext  # Restoring happens outside it.


def _is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor)


# Layouts


def _has_layout(value: object) -> bool:
    return _is_tensor(value) and kind_of(value) not in (TensorKind.DENSE, TensorKind.QUANTIZED)


def _is_strided(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not _has_layout(value) and not value.is_contiguous()


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_nested:
        return tensor.to_padded_tensor(0.0)
    if tensor.numel() > MAX_DENSE_ELEMENTS:
        raise MemoryError("the dense form would not fit")
    return tensor.to_dense()


CONTIGUOUS = InputChange(StandIn.CONTIGUOUS, _is_strided, methodcaller("contiguous"))
DENSIFY = InputChange(StandIn.DENSIFY, _has_layout, _dense)
TO_COO = InputChange(StandIn.SPARSIFY, _is_tensor, methodcaller("to_sparse"), arguments=1)
TO_CSR = InputChange(StandIn.SPARSIFY, _is_tensor, methodcaller("to_sparse_csr"), arguments=1)


# Quantization


def _is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _is_per_channel(value: object) -> bool:
    return is_quantized(value) and Check.PER_CHANNEL in traits(value)


def _is_quantized_dtype(value: object) -> bool:
    """As in `torch.zeros(3, dtype=q.dtype)`."""
    return isinstance(value, torch.dtype) and value in _QUANTIZED_DTYPES


def _per_tensor(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    values = tensor.dequantize() if tensor.is_quantized else tensor.detach().float()
    values = values.nan_to_num(0.0, 0.0, 0.0)
    reach = 0.0
    if values.numel():
        reach = float(values.abs().max())
    zero_point = 128 if dtype is torch.quint8 else 0
    return torch.quantize_per_tensor(values, max(reach / 127, 1e-6), zero_point, dtype)


def _per_channel(tensor: torch.Tensor) -> torch.Tensor:
    scales = torch.full(tensor.shape[:1], 0.1, device=tensor.device)
    return torch.quantize_per_channel(tensor.float(), scales, scales.long(), 0, torch.qint8)


def _in_float(tensor: torch.Tensor) -> torch.Tensor:
    # An empty cache, made by `torch.tensor([], dtype=q.dtype)`, has no scale to dequantize with.
    if not tensor.numel():
        return torch.empty(tensor.shape, device=tensor.device)
    return tensor.dequantize()


PER_TENSOR = InputChange(StandIn.PER_TENSOR, _is_per_channel, lambda q: _per_tensor(q, q.dtype))
FLOAT_DTYPE = InputChange(StandIn.DEQUANTIZE, _is_quantized_dtype, lambda _: torch.float32)


def dequantize(tensors: list[torch.Tensor], requantize: bool) -> InputChange:
    dtype = next(filter(is_quantized, tensors)).dtype

    def restore(tensor: torch.Tensor) -> torch.Tensor:
        if requantize and tensor.dtype is torch.float32:
            return _per_tensor(tensor, dtype)
        return tensor

    return InputChange(StandIn.DEQUANTIZE, is_quantized, _in_float, restore)


def quantizations(tensors: list[torch.Tensor]) -> Iterator[InputChange]:
    """Activations come first in every schema. Weights and biases after them must stay float."""
    for arguments in (1, 2):
        for dtype in (torch.quint8, torch.qint8):
            convert = partial(_per_tensor, dtype=dtype)
            yield InputChange(StandIn.QUANTIZE, _is_float, convert, arguments=arguments)
    if any(tensor.is_quantized for tensor in tensors):
        convert = partial(_per_tensor, dtype=torch.quint8)
        yield InputChange(StandIn.REQUANTIZE, is_quantized, convert, arguments=2)
    yield InputChange(StandIn.QUANTIZE, _is_float, _per_channel, arguments=1)


# Dtypes


def casts(source: torch.dtype) -> list[InputChange]:
    if source.is_complex:
        targets = [torch.complex64, torch.float32, torch.int64]
    elif source.is_floating_point:
        targets = [torch.float32, torch.int64]
    else:
        targets = [torch.int64, torch.float32]
    return [
        _cast(source, target, arguments)
        for target in targets
        if target is not source
        for arguments in (None, 1)
    ]


def _cast(source: torch.dtype, target: torch.dtype, arguments: int | None) -> InputChange:
    # Integer results that had to be computed in floats, such as a softmax, stay floats.
    casts_back = source.is_floating_point or source.is_complex or not target.is_floating_point

    def applies(value: object) -> bool:
        return value is source or (isinstance(value, torch.Tensor) and value.dtype is source)

    def convert(value: object) -> object:
        if value is source:
            return target
        return _in_dtype(value, target)

    def restore(tensor: torch.Tensor) -> torch.Tensor:
        if casts_back and tensor.dtype is target:
            return _in_dtype(tensor, source)
        return tensor

    return InputChange(StandIn.CAST, applies, convert, restore, arguments, dtype_name(source))


def _in_dtype(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Nothing converts a 4-bit dtype, and a device may have no such dtype at all."""
    with suppress(*SUPPORT_ERRORS):
        return tensor.to(dtype)
    with suppress(*SUPPORT_ERRORS):
        return torch.zeros(tensor.shape, dtype=dtype, device=tensor.device)
    return tensor


# Devices, and tensors without data


def is_off_cpu(value: object) -> bool:
    return isinstance(value, (torch.Tensor, torch.device)) and _device_of(value).type != "cpu"


def on_cpu(example: torch.Tensor | torch.device) -> InputChange:
    """The results go back to the device of `example`."""
    return InputChange(StandIn.CPU, is_off_cpu, _to_cpu, methodcaller("to", _device_of(example)))


def _device_of(value: torch.Tensor | torch.device) -> torch.device:
    if isinstance(value, torch.Tensor):
        return value.device
    return value


def _to_cpu(value: torch.Tensor | torch.device) -> torch.Tensor | torch.device:
    if not isinstance(value, torch.Tensor):
        return torch.device("cpu")
    if value.is_meta:
        return _with_data(value)
    return value.cpu()


def materialize(tensors: list[torch.Tensor]) -> InputChange:
    """Runs the call on real tensors, and gives the caller fake ones again."""
    device = leading(tensors).device
    fake = next(filter(is_fake, tensors))

    def restore(tensor: torch.Tensor) -> torch.Tensor:
        return fake.new_zeros(tensor.shape, dtype=tensor.dtype, device=device)

    def outside_modes() -> ContextManager[object]:
        # Looked up late, as torch 1.13 lacks it.
        return _python_dispatch._disable_current_modes()  # type: ignore[no-any-return]

    return InputChange(StandIn.MATERIALIZE, is_fake, _with_data, restore, within=outside_modes)


def _with_data(tensor: torch.Tensor) -> torch.Tensor:
    """Zero is a valid index. Elsewhere ones are used, so that a selection is not empty."""
    if tensor.numel() > MAX_DENSE_ELEMENTS:
        raise MemoryError("the real tensor would not fit")
    value = 0 if tensor.dtype in (torch.int32, torch.int64) else 1
    return torch.full(tensor.shape, value, dtype=tensor.dtype, device="cpu")


# Subclasses and forward AD


def unwrap(first: torch.Tensor) -> InputChange:
    """The results get the class of `first`."""
    return InputChange(StandIn.UNWRAP, is_subclass, unwrapped, partial(wrapped_like, first))


def without_tangents() -> InputChange:
    def primal(tensor: torch.Tensor) -> torch.Tensor:
        return forward_ad.unpack_dual(tensor).primal

    def restore(tensor: torch.Tensor) -> torch.Tensor:
        if is_inexact(tensor):
            return forward_ad.make_dual(tensor, torch.zeros_like(tensor))
        return tensor

    # Under `hessian`, the tangents are in an outer transform.
    backward_only = partial(getattr(forward_ad, "_set_fwd_grad_enabled", nullcontext), False)
    return InputChange(StandIn.ZERO_GRADIENT, _is_tensor, primal, restore, within=backward_only)
