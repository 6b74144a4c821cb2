"""Expressions that make tensors: first plain values on the CPU, then the key and dtype.

No input is random. Every fill is positive and, for integers, nonzero, so that it is a valid
probability, logarithm argument and divisor alike.
"""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any, Callable, NamedTuple

from probe_matrix.calls.dialect import Dialect
from probe_matrix.calls.expression import TORCH, Const, Expression, Written, invoke, torch_name
from probe_matrix.calls.recipe import ValueSpec
from probe_matrix.core import dtypes
from probe_matrix.core.keys import Key, TensorKind

FILLS = ("ramp", "ones", "zeros", "arange", "eye", "spd", "triu", "tril")
MATRIX_FILLS = FILLS[-4:]


class KindRules(NamedTuple):
    """How to convert to and from one kind of tensor, and what that kind requires."""

    layout: str | None  # As recipes name it.
    from_dense: Callable[[Expression, Dialect], Expression]
    to_dense: Callable[[Expression], Expression]
    minimum_rank: int = 0


def _to_dense(tensor: Expression) -> Expression:
    return invoke(tensor, "to_dense")


# If a call has tensors of several kinds, the dispatcher picks the one that comes last here.
KINDS = {
    TensorKind.DENSE: KindRules("strided", lambda x, _: x, lambda x: x),
    # A tensor is quantized by its dtype, so `convert` does the quantizing.
    TensorKind.QUANTIZED: KindRules(None, lambda x, _: x, lambda x: invoke(x, "dequantize")),
    TensorKind.MKLDNN: KindRules("_mkldnn", lambda x, _: invoke(x, "to_mkldnn"), _to_dense, 1),
    TensorKind.SPARSE: KindRules("sparse_coo", lambda x, _: invoke(x, "to_sparse"), _to_dense),
    TensorKind.SPARSE_CSR: KindRules(
        "sparse_csr", lambda x, dialect: dialect.sparse_csr(x), _to_dense, 2
    ),
    TensorKind.NESTED: KindRules(
        "nested",
        lambda x, dialect: dialect.nested(x),
        lambda x: invoke(x, "to_padded_tensor", Const(0.0)),
        1,
    ),
}
LAYOUTS = {rules.layout: kind for kind, rules in KINDS.items() if rules.layout}


def kind_of(tensor: Any) -> TensorKind:
    if getattr(tensor, "is_nested", False):
        return TensorKind.NESTED
    if tensor.is_quantized:
        return TensorKind.QUANTIZED
    # CSC, BSR and BSC tensors have the dispatch key of CSR.
    return LAYOUTS.get(str(tensor.layout).partition(".")[2], TensorKind.SPARSE_CSR)


def shape_of(spec: ValueSpec) -> tuple[int, ...]:
    if spec.data is None:
        return spec.shape
    shape, data = [], spec.data
    while isinstance(data, tuple):
        shape.append(len(data))
        data = data[0] if data else None
    return tuple(shape)


def has_rank(spec: ValueSpec, minimum: int) -> bool:
    return spec.call is not None or len(shape_of(spec)) >= minimum


def filled(spec: ValueSpec, dtype: str) -> tuple[Expression, str]:
    """A CPU tensor whose values stay valid as `dtype`, and the dtype that it has."""
    if spec.data is not None:
        exact = dtype if dtype in dtypes.INTEGRAL else "float32"
        if dtype in dtypes.WIDE_UNSIGNED:
            exact = "int64"  # `torch.tensor` takes no floats for uint64.
        return invoke(TORCH, "tensor", Const(_lists(spec.data)), dtype=torch_name(exact)), exact
    if not isinstance(spec.fill, str):
        return invoke(TORCH, "full", Const(list(spec.shape)), Const(float(spec.fill))), "float32"
    whole = dtype in dtypes.INTEGRAL
    return _pattern("ones" if whole and spec.fill == "ramp" else spec.fill, spec.shape), "float32"


@lru_cache(maxsize=1024)
def _pattern(fill: str, shape: tuple[int, ...]) -> Expression:
    size, count = Const(list(shape)), Const(prod(shape))
    if fill in ("ones", "zeros"):
        return invoke(TORCH, fill, size)
    if fill == "ramp":
        return invoke(invoke(TORCH, "linspace", Const(0.1), Const(0.9), count), "reshape", size)
    if fill == "arange":
        return invoke(invoke(TORCH, "arange", Const(float(count.value))), "reshape", size)
    matrix = invoke(TORCH, "eye", Const(shape[-2]), Const(shape[-1]))
    if fill != "eye":
        # The identity plus a positive constant is positive definite, and so invertible.
        matrix = invoke(matrix, "add", Const(0.25))
    if fill in ("triu", "tril"):
        matrix = invoke(matrix, fill)
    return invoke(matrix, "repeat", Const([*shape[:-2], 1, 1])) if len(shape) > 2 else matrix


def convert(
    tensor: Expression, has: str | None, key: Key, dtype: str, spec: ValueSpec, dialect: Dialect
) -> Expression:
    """Converts a dense CPU tensor of dtype `has` (None if unknown) to `key` and `dtype`.

    A CUDA tensor is finished on the CPU where possible. In a dry run no kernel would find its
    nonzero elements or quantize it, and the call would get an empty tensor, or other values.
    """
    if dtype in dtypes.QUANTIZED:
        floats = _cast(tensor, has, "float32")
        if key.device == "cuda" and spec.axis is None and dialect.moves_quantized_tensors:
            return move(_quantize(floats, dtype, spec, "cpu"), key.device)
        return _quantize(move(floats, key.device), dtype, spec, key.device)
    if key.kind is TensorKind.SPARSE and not dialect.sparsifies_every_dtype:
        return move(_cast(invoke(tensor, "to_sparse"), has, dtype), key.device)
    if key.kind is not TensorKind.DENSE and dtype in dtypes.FEW_KERNELS:
        # These dtypes lack the kernels that change a layout, so the cast comes last.
        return _cast(convert(tensor, has, key, "float32", spec, dialect), "float32", dtype)
    dense = _cast(tensor, has, dtype)
    if key.device == "cuda":
        return move(KINDS[key.kind].from_dense(dense, dialect), key.device)
    return KINDS[key.kind].from_dense(move(dense, key.device), dialect)


@lru_cache(maxsize=1024)
def patterned(spec: ValueSpec, key: Key, dtype: str, dialect: Dialect) -> Expression:
    """A filled tensor on `key`. Not for a spec with `data`: the cache cannot tell 1 from 1.0."""
    return Written(convert(*filled(spec, dtype), key, dtype, spec, dialect).source())


def move(tensor: Expression, device: str) -> Expression:
    return tensor if device == "cpu" else invoke(tensor, "to", Const(device))


def _cast(tensor: Expression, has: str | None, dtype: str) -> Expression:
    return tensor if has == dtype else invoke(tensor, "to", torch_name(dtype))


def _quantize(tensor: Expression, dtype: str, spec: ValueSpec, device: str) -> Expression:
    if spec.axis is None:
        scale, zero_point = Const(float(spec.scale)), Const(spec.zero_point)
        return invoke(TORCH, "quantize_per_tensor", tensor, scale, zero_point, torch_name(dtype))
    channels = shape_of(spec)[spec.axis]
    scales = invoke(TORCH, "tensor", Const([spec.scale] * channels), dtype=torch_name("float64"))
    zero_points = invoke(TORCH, "tensor", Const([spec.zero_point] * channels))
    parameters = move(scales, device), move(zero_points, device), Const(spec.axis)
    return invoke(TORCH, "quantize_per_channel", tensor, *parameters, torch_name(dtype))


def _lists(data: Any) -> Any:
    return [_lists(item) for item in data] if isinstance(data, tuple) else data
