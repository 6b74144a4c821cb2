"""Makes the inputs of a trial."""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.toolkit.dense import DENSE_FORMS


def without_tf32() -> None:
    """TF32 rounds the operands of float32 products and convolutions on CUDA to 10 bits."""
    cudnn = torch.backends.cudnn
    # Since 2.9 there are two sets of switches, and PyTorch raises if they contradict each other.
    if hasattr(torch._C, "_set_cublas_allow_tf32"):
        cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    if hasattr(cudnn, "conv"):
        for switches in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul):
            switches.fp32_precision = "ieee"


def scattered(shape: list[int], low: float, high: float, start: float = 0.0) -> Any:
    """Different values between `low` and `high`, in no order, and the same in every run."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    fractions = (start + steps * 0.6180339887 + steps**3 * 0.0001414213562) % 1
    return (low + fractions * (high - low)).float().reshape(shape)


def whole(x: Any) -> Any:
    """Rounds away from zero, so that the values stay valid divisors."""
    return x.sign() * x.abs().ceil()


def with_zeros(x: Any, start: int = 0) -> Any:
    x.view(-1)[start % 3 :: 3] = 0
    return x


def with_values(x: Any, values: list[Any]) -> Any:
    """Puts `values` at the start of `x`, as far as they fit."""
    values = values[: x.numel()]
    x.view(-1)[: len(values)] = torch.tensor(values, dtype=x.dtype)
    return x


def with_limits(x: Any) -> Any:
    if not (x.is_floating_point() or x.is_complex()):
        return with_values(x, [torch.iinfo(x.dtype).max, torch.iinfo(x.dtype).min])
    limits = torch.finfo(x.dtype)
    return with_values(x, [limits.max, limits.tiny, limits.min, 100.0, -100.0])


def with_infinities(x: Any) -> Any:
    return with_values(x, [float("-inf"), 0.5, float("inf")])


def with_nan(x: Any) -> Any:
    return with_values(x, [0.5, float("nan")])


def with_ties(x: Any) -> Any:
    """Halves, quarters and eighths, in which rounding meets a tie and a comparison its bound."""
    steps = (2.0 ** (torch.arange(x.numel()) % 3 + 1)).reshape(x.shape)
    return ((x.float() * steps).round() / steps).to(x.dtype)


def with_masked_row(x: Any) -> Any:
    x[0] = float("-inf")
    return x


def first_row(x: Any) -> Any:
    return x[0]


def first_vector(x: Any) -> Any:
    return x.reshape(-1, x.shape[-1])[0]


def first_column(x: Any) -> Any:
    return x[:, :1]


def with_shape_reversed(x: Any) -> Any:
    return x.reshape(x.shape[::-1])


def expanded(x: Any) -> Any:
    return x[:1].expand(x.shape)


def doubled(x: Any) -> Any:
    """A tensor whose `select(-1, 1)` is `x`, with other values in the gaps."""
    return torch.stack([torch.ones_like(x), x], -1)


def uncoalesced(x: Any) -> Any:
    """The dense `x` as a sparse tensor that lists each element twice, out of order."""
    sparse = x.to_sparse()
    indices, values = sparse.indices(), sparse.values()
    first, second = (values, values) if x.dtype == torch.bool else (values * 2, -values)
    indices, values = torch.cat([indices.flip(1), indices], 1), torch.cat([first.flip(0), second])
    return torch.sparse_coo_tensor(indices, values, x.shape)


def spoiled(out: Any, junk: int) -> Any:
    """Overwrites an `out` argument, so that a call which writes nothing cannot pass."""
    if isinstance(out, (list, tuple)):
        return [spoiled(it, junk) for it in out]
    if out is None or out.device.type == "meta" or DENSE_FORMS.get(type(out)):
        return out
    if out.is_mkldnn:
        return out.zero_()
    data = out
    if out.layout != torch.strided or getattr(out, "is_nested", False):
        data = out._values() if out.is_sparse else out.values()
    if not out.is_quantized:
        data.copy_(torch.full(data.shape, float(junk)).to(data.dtype))
    elif out.qscheme() == torch.per_tensor_affine:
        floats = torch.full(out.shape, junk * out.q_scale() * 3)
        out.copy_(torch.quantize_per_tensor(floats, out.q_scale(), out.q_zero_point(), out.dtype))
    return out


def nudged(x: Any, by: float) -> Any:
    """Changes floats as rounding might. Equal values stay equal."""
    if isinstance(x, (list, tuple)):
        return [nudged(it, by) for it in x]
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        return x
    if not (x.is_floating_point() or x.is_complex()):
        return x
    return x * (1 + by * (x.abs().double().clamp(max=1e6) * 12345.678 + 1).sin().sign()).to(x.dtype)
