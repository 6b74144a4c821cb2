"""Decides which changes of a failing call's inputs its error suggests, and in which order.

The first change that works is reported as the cause. So the order matters, and an error that is the
script's own mistake must suggest none.
"""

from __future__ import annotations

import re
from typing import Iterator, Sequence

import torch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import split_op
from probe_matrix.errors.blame import BLAMES_DTYPE, OUT_OF_MEMORY, WANTS_SPARSE
from probe_matrix.errors.wordings import ErrorKind, TorchError
from probe_matrix.tracing.tracer.failures import changes
from probe_matrix.tracing.tracer.failures.changes import InputChange
from probe_matrix.tracing.tracer.raised import parse_raised
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.subclasses import is_fake, is_subclass
from probe_matrix.tracing.tracer.reading.tensors import dtype_name

_JAGGED_REFUSAL = re.compile(r"not (?:\w+ )?(?:support|implement)|unsupported|only support", re.I)
_QUANTIZED_NAMESPACES = ("quantized::", "_quantized::")
_ARITHMETIC = {"add", "sub", "mul", "div", "cat", "concat", "stack", "where"}


def parsed_from(error: BaseException, free_words: bool = True) -> TorchError | None:
    message = str(error)
    # Jagged tensors say this of rows that differ in length, which is the caller's mistake.
    if message.startswith("cannot call binary pointwise function"):
        free_words = False
    return parse_raised(type(error).__name__, message, free_words)


def parsed_in(call: TracedCall, error: Exception) -> TorchError | None:
    """Outside an operator, a refusal in free words is about misuse, as in `requires_grad_`."""
    return parsed_from(error, free_words=call.is_operator)


def changes_for(call: TracedCall, error: Exception) -> Iterator[InputChange]:
    message = str(error)
    if OUT_OF_MEMORY.search(message):
        return
    parsed = parsed_in(call, error)
    tensors = call.tensors
    if parsed and parsed.kind is ErrorKind.NO_DERIVATIVE:
        yield changes.without_tangents()
    if any(map(is_fake, tensors)):
        if parsed:
            yield changes.materialize(tensors)
        return
    if any(map(is_subclass, tensors)):
        yield from _unwrapping(tensors, error)
        return

    kinds = {kind_of(tensor) for tensor in tensors}
    keys_with_kernel = parsed.kernel_keys if parsed else ()
    yield from _about_quantization(call, message, kinds, keys_with_kernel)

    casts = _about_dtype(call, message, parsed)
    layouts = _about_layout(message, kinds, keys_with_kernel)
    if parsed and parsed.dtype:
        yield from casts + layouts  # The error names the dtype, so try a cast before a dense copy.
    else:
        yield from layouts + casts

    off_cpu = [value for value in call.values if changes.is_off_cpu(value)]
    if off_cpu and (parsed or isinstance(error, NotImplementedError)):
        yield changes.on_cpu(off_cpu[0])


def is_float_layer(call: TracedCall) -> bool:
    """Whether an unconverted float layer got a quantized input. Its output should stay float."""
    if split_op(call.name)[1].strip("_") in _ARITHMETIC:
        return False
    tensors = call.tensors
    parameters = [tensor for tensor in tensors if isinstance(tensor, torch.nn.Parameter)]
    has_float_weight = any(parameter.is_floating_point() for parameter in parameters)
    return has_float_weight and any(tensor.is_quantized for tensor in tensors)


def _unwrapping(tensors: list[torch.Tensor], error: Exception) -> Iterator[InputChange]:
    first = next(filter(is_subclass, tensors))
    # Padding also hides the caller's mistakes, such as adding tensors of different lengths.
    if not first.is_nested or parsed_from(error) or _JAGGED_REFUSAL.search(str(error)):
        yield changes.unwrap(first)


def _about_quantization(
    call: TracedCall, message: str, kinds: set[TensorKind], keys_with_kernel: Sequence[str]
) -> Iterator[InputChange]:
    is_quantized_op = call.name.startswith(_QUANTIZED_NAMESPACES)
    has_quantized_input = TensorKind.QUANTIZED in kinds
    if is_quantized_op or has_quantized_input:
        # The kernel may take quantized tensors, but not these. Even `view` counts: a convolution's
        # result is channels-last only once it is quantized.
        if "contiguous" in message.lower():
            yield changes.CONTIGUOUS
        if any(map(changes.PER_TENSOR.applies, call.tensors)):
            yield changes.PER_TENSOR
    if has_quantized_input:
        # A call that names a dtype, such as `q.float()`, should return an unquantized tensor.
        names_dtype = any(isinstance(value, torch.dtype) for value in call.values)
        stays_float = is_quantized_op or is_float_layer(call) or names_dtype
        yield changes.dequantize(call.tensors, requantize=not stays_float)
    if any(map(changes.FLOAT_DTYPE.applies, call.values)):
        yield changes.FLOAT_DTYPE
    has_quantized_kernel = any("Quantized" in key for key in keys_with_kernel)
    if is_quantized_op or (kinds == {TensorKind.DENSE} and has_quantized_kernel):
        yield from changes.quantizations(call.tensors)


def _about_layout(
    message: str, kinds: set[TensorKind], keys_with_kernel: Sequence[str]
) -> list[InputChange]:
    if kinds - {TensorKind.DENSE, TensorKind.QUANTIZED}:
        return [changes.DENSIFY]
    if WANTS_SPARSE.search(message) or any("Sparse" in key for key in keys_with_kernel):
        return [changes.TO_COO, changes.TO_CSR]
    return []


def _about_dtype(call: TracedCall, message: str, parsed: TorchError | None) -> list[InputChange]:
    refused = _refused_dtype(call, message, parsed)
    if refused is None:
        return []
    return changes.casts(refused)


def _refused_dtype(call: TracedCall, message: str, parsed: TorchError | None) -> torch.dtype | None:
    dtypes = [value for value in call.values if isinstance(value, torch.dtype)]
    dtypes += [tensor.dtype for tensor in call.tensors if not tensor.is_quantized]
    if parsed and parsed.dtype:
        return next((dtype for dtype in dtypes if dtype_name(dtype) == parsed.dtype), None)

    # Beside inexact numbers, integers are indices or masks.
    inexact = {dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex}
    of_data = inexact or set(dtypes)
    if len(of_data) != 1:
        return None  # A mix of dtypes is the caller's mistake.
    dtype = of_data.pop()
    if parsed and parsed.kind is ErrorKind.DTYPE:
        return dtype
    if dtype is torch.float32:
        return None
    # Outside the dispatcher, an error about a common dtype is misuse, as in `requires_grad_`.
    is_narrow = dtype.is_floating_point and torch.finfo(dtype).bits < 32
    if (is_narrow or call.is_operator) and BLAMES_DTYPE.search(message):
        return dtype
    return None
