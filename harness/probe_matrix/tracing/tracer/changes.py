"""The changes of inputs that may let a failing call run, and which of them an error suggests."""

from __future__ import annotations

import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, ContextManager, Iterator

import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.checks.registry import Check
from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import split_op
from probe_matrix.errors.blame import BLAMES_DTYPE, OUT_OF_MEMORY, WANTS_SPARSE
from probe_matrix.errors.wordings import ErrorKind, TorchError
from probe_matrix.tracing.tracer import subclasses
from probe_matrix.tracing.tracer.events import (
    StandIn,
    parse_raised,
)
from probe_matrix.tracing.tracer.inputs import traits
from probe_matrix.tracing.tracer.tensors import TracedCall, dtype_name, leading

# A missing kernel is a RuntimeError or its subclass NotImplementedError. `numpy()` and a few
# kernels' checks raise TypeError. Python code, such as a subclass's, raises the other two.
SUPPORT_ERRORS = (RuntimeError, TypeError, ValueError, AssertionError)

MAX_DENSE_ELEMENTS = 1 << 28
_QUANTIZED_DTYPES = tuple(getattr(torch, name) for name in QUANTIZED if hasattr(torch, name))
_JAGGED_REFUSAL = re.compile(r"not (?:\w+ )?(?:support|implement)|unsupported|only support", re.I)
_QUANTIZED_NAMESPACES = ("quantized::", "_quantized::")
_ARITHMETIC = {"add", "sub", "mul", "div", "cat", "concat", "stack", "where"}


def parsed_from(error: BaseException, free_words: bool = True) -> TorchError | None:
    # Jagged tensors say this of rows that differ in length, which is the caller's mistake.
    free_words = free_words and not str(error).startswith("cannot call binary pointwise function")
    return parse_raised(type(error).__name__, str(error), free_words)


def parsed_in(call: TracedCall, error: Exception) -> TorchError | None:
    """Outside an operator, a refusal in free words is about misuse, as in `requires_grad_`."""
    return parsed_from(error, free_words="::" in call.name)


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Change:
    kind: StandIn
    applies: Callable[[Any], bool]
    convert: Callable[[Any], Any]
    restore: Callable[[Any], Any] = _same
    arguments: int | None = None  # How many leading arguments it touches, if not all.
    dtype: str | None = None  # The dtype that a cast replaces.
    within: Callable[[], ContextManager[Any]] = nullcontext  # Restoring happens outside it.


def changes_for(call: TracedCall, error: Exception) -> Iterator[Change]:
    if OUT_OF_MEMORY.search(str(error)):
        return
    parsed = parsed_in(call, error)
    tensors = call.tensors
    kinds = {kind_of(tensor) for tensor in tensors}
    offered = parsed.kernel_keys if parsed else ()
    quantized_op = call.name.startswith(_QUANTIZED_NAMESPACES)
    if parsed and parsed.kind is ErrorKind.NO_DERIVATIVE:
        yield _without_tangents()
    if any(map(subclasses.is_fake, tensors)):
        yield from [_materialize(tensors)] if parsed else []
        return
    if any(map(subclasses.is_subclass, tensors)):
        yield from _unwrapping(tensors, error)
        return
    if quantized_op or TensorKind.QUANTIZED in kinds:
        yield from _plainer_inputs(tensors, error)
    if TensorKind.QUANTIZED in kinds:
        yield _dequantize(call, requantize=not quantized_op and not is_float_layer(call))
    if any(map(_is_quantized_dtype, call.values)):
        yield Change(StandIn.DEQUANTIZE, _is_quantized_dtype, lambda _: torch.float32)
    if quantized_op or (kinds == {TensorKind.DENSE} and any("Quantized" in key for key in offered)):
        yield from _quantizations(tensors)
    culprit = _culprit_dtype(call, str(error), parsed)
    casts = _casts(culprit) if culprit is not None else iter(())
    if parsed and parsed.dtype:
        yield from casts  # The error names the dtype, so try a cast before a dense copy.
    if kinds - {TensorKind.DENSE, TensorKind.QUANTIZED}:
        yield Change(StandIn.DENSIFY, _has_layout, _dense)
    elif WANTS_SPARSE.search(str(error)) or any("Sparse" in key for key in offered):
        yield Change(StandIn.SPARSIFY, is_tensor, lambda tensor: tensor.to_sparse(), arguments=1)
        yield Change(StandIn.SPARSIFY, is_tensor, lambda t: t.to_sparse_csr(), arguments=1)
    yield from casts
    devices = [_device_of(value) for value in call.values if _is_off_cpu(value)]
    if devices and (parsed or isinstance(error, NotImplementedError)):
        yield Change(StandIn.CPU, _is_off_cpu, _on_cpu, lambda tensor: tensor.to(devices[0]))


def is_float_layer(call: TracedCall) -> bool:
    """Whether an unconverted float layer got a quantized input. Its output should stay float."""
    tensors = call.tensors
    return (
        split_op(call.name)[1].strip("_") not in _ARITHMETIC
        and any(tensor.is_quantized for tensor in tensors)
        and any(isinstance(t, torch.nn.Parameter) and t.is_floating_point() for t in tensors)
    )


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _is_quantized(value: Any) -> bool:
    return is_tensor(value) and value.is_quantized


def _is_per_channel(value: Any) -> bool:
    return _is_quantized(value) and Check.PER_CHANNEL in traits(value)


def _is_quantized_dtype(value: Any) -> bool:
    """As in `torch.zeros(3, dtype=q.dtype)`."""
    return isinstance(value, torch.dtype) and value in _QUANTIZED_DTYPES


def _is_strided(value: Any) -> bool:
    return is_tensor(value) and not _has_layout(value) and not value.is_contiguous()


def _is_float(value: Any) -> bool:
    return is_tensor(value) and value.is_floating_point()


def _plainer_inputs(tensors: list[Any], error: Exception) -> Iterator[Change]:
    """For a kernel that takes quantized tensors, but not these."""
    # Even `view` counts: a convolution's result is channels-last only once it is quantized.
    if "contiguous" in str(error).lower():
        yield Change(StandIn.CONTIGUOUS, _is_strided, lambda tensor: tensor.contiguous())
    if any(map(_is_per_channel, tensors)):
        yield Change(StandIn.PER_TENSOR, _is_per_channel, lambda q: _quantized(q, q.dtype))


def _dequantize(call: TracedCall, requantize: bool) -> Change:
    dtype = next(filter(_is_quantized, call.tensors)).dtype
    # A call that names a dtype, such as `q.float()`, should return an unquantized tensor.
    requantize = requantize and not any(isinstance(value, torch.dtype) for value in call.values)

    def restore(tensor: Any) -> Any:
        return _quantized(tensor, dtype) if requantize and tensor.dtype is torch.float32 else tensor

    return Change(StandIn.DEQUANTIZE, _is_quantized, _dequantized, restore)


def _dequantized(tensor: Any) -> Any:
    # An empty cache, made by `torch.tensor([], dtype=q.dtype)`, has no scale to dequantize with.
    if not tensor.numel():
        return torch.empty(tensor.shape, device=tensor.device)
    return tensor.dequantize()


def _quantizations(tensors: list[Any]) -> Iterator[Change]:
    """Activations come first in every schema. Weights and biases after them must stay float."""
    for arguments in (1, 2):
        for dtype in (torch.quint8, torch.qint8):
            convert = partial(_quantized, dtype=dtype)
            yield Change(StandIn.QUANTIZE, _is_float, convert, arguments=arguments)
    if any(tensor.is_quantized for tensor in tensors):
        convert = partial(_quantized, dtype=torch.quint8)
        yield Change(StandIn.REQUANTIZE, _is_quantized, convert, arguments=2)
    yield Change(StandIn.QUANTIZE, _is_float, _per_channel, arguments=1)


def _quantized(tensor: Any, dtype: Any) -> Any:
    values = (tensor.dequantize() if tensor.is_quantized else tensor.detach().float()).nan_to_num(
        0.0, 0.0, 0.0
    )
    reach = float(values.abs().max()) if values.numel() else 0.0
    zero_point = 128 if dtype is torch.quint8 else 0
    return torch.quantize_per_tensor(values, max(reach / 127, 1e-6), zero_point, dtype)


def _per_channel(tensor: Any) -> Any:
    scales = torch.full(tensor.shape[:1], 0.1, device=tensor.device)
    return torch.quantize_per_channel(tensor.float(), scales, scales.long(), 0, torch.qint8)


def _unwrapping(tensors: list[Any], error: Exception) -> Iterator[Change]:
    first = next(filter(subclasses.is_subclass, tensors))
    # Padding also hides the caller's mistakes, such as adding tensors of different lengths.
    if not first.is_nested or parsed_from(error) or _JAGGED_REFUSAL.search(str(error)):
        restore = partial(subclasses.like, first)
        yield Change(StandIn.UNWRAP, subclasses.is_subclass, subclasses.plain, restore)


def _materialize(tensors: list[Any]) -> Change:
    """Runs the call on real tensors, and gives the caller fake ones again."""
    device = leading(tensors).device

    def restore(tensor: Any) -> Any:
        return next(filter(subclasses.is_fake, tensors)).new_zeros(
            tensor.shape, dtype=tensor.dtype, device=device
        )

    def outside() -> Any:
        return _python_dispatch._disable_current_modes()  # Not in torch 1.13.

    return Change(StandIn.MATERIALIZE, subclasses.is_fake, _with_data, restore, within=outside)


def _with_data(tensor: Any) -> Any:
    """Zero is a valid index. Elsewhere ones are used, so that a selection is not empty."""
    if tensor.numel() > MAX_DENSE_ELEMENTS:
        raise MemoryError("the real tensor would not fit")
    is_index = tensor.dtype in (torch.int32, torch.int64)
    return torch.full(tensor.shape, 0 if is_index else 1, dtype=tensor.dtype, device="cpu")


def _without_tangents() -> Change:
    def restore(tensor: Any) -> Any:
        inexact = tensor.is_floating_point() or tensor.is_complex()
        return forward_ad.make_dual(tensor, torch.zeros_like(tensor)) if inexact else tensor

    def primal(tensor: Any) -> Any:
        return forward_ad.unpack_dual(tensor).primal

    def backward_only() -> Any:  # Under `hessian`, the tangents are in an outer transform.
        return getattr(forward_ad, "_set_fwd_grad_enabled", nullcontext)(False)

    return Change(StandIn.ZERO_GRADIENT, is_tensor, primal, restore, within=backward_only)


def _has_layout(value: Any) -> bool:
    return is_tensor(value) and kind_of(value) not in (TensorKind.DENSE, TensorKind.QUANTIZED)


def _dense(tensor: Any) -> Any:
    if tensor.is_nested:
        return tensor.to_padded_tensor(0.0)
    if tensor.numel() > MAX_DENSE_ELEMENTS:
        raise MemoryError("the dense form would not fit")
    return tensor.to_dense()


def _culprit_dtype(call: TracedCall, message: str, parsed: TorchError | None) -> Any:
    """The dtype that PyTorch may have refused. A mix of dtypes is the caller's mistake instead."""
    dtypes = [value for value in call.values if isinstance(value, torch.dtype)]
    dtypes += [tensor.dtype for tensor in call.tensors if not tensor.is_quantized]
    if parsed and parsed.dtype:
        return next((dtype for dtype in dtypes if dtype_name(dtype) == parsed.dtype), None)
    data = {dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex} or set(dtypes)
    if len(data) == 1 and parsed and parsed.kind is ErrorKind.DTYPE:
        return data.pop()
    if len(data) != 1 or data == {torch.float32}:
        return None
    (dtype,) = data
    narrow = dtype.is_floating_point and torch.finfo(dtype).bits < 32
    # Outside the dispatcher, an error about a common dtype is misuse, as in `requires_grad_`.
    return dtype if (narrow or "::" in call.name) and BLAMES_DTYPE.search(message) else None


def _casts(source: Any) -> Iterator[Change]:
    inexact = source.is_floating_point or source.is_complex
    targets = [torch.float32, torch.int64] if inexact else [torch.int64, torch.float32]
    if source.is_complex:
        targets.insert(0, torch.complex64)

    def applies(value: Any) -> bool:
        return value is source or (is_tensor(value) and value.dtype is source)

    def convert(target: Any, value: Any) -> Any:
        return target if value is source else _cast(value, target)

    def restore(target: Any, tensor: Any) -> Any:
        # Integer results that had to be computed in floats, such as a softmax, stay floats.
        keep = tensor.dtype is not target or (not inexact and target.is_floating_point)
        return tensor if keep else _cast(tensor, source)

    for target in targets:
        if target is not source:
            there, back = partial(convert, target), partial(restore, target)
            for arguments in (None, 1):
                yield Change(StandIn.CAST, applies, there, back, arguments, dtype_name(source))


def _cast(tensor: Any, dtype: Any) -> Any:
    """Nothing converts a 4-bit dtype, and a device may have no such dtype at all."""
    with suppress(*SUPPORT_ERRORS):
        return tensor.to(dtype)
    with suppress(*SUPPORT_ERRORS):
        return torch.zeros(tensor.shape, dtype=dtype, device=tensor.device)
    return tensor


def _device_of(value: Any) -> Any:
    return value.device if is_tensor(value) else value


def _is_off_cpu(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, torch.device)) and _device_of(value).type != "cpu"


def _on_cpu(value: Any) -> Any:
    if not is_tensor(value):
        return torch.device("cpu")
    return _with_data(value) if value.is_meta else value.cpu()
