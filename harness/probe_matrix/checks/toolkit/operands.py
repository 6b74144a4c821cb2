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


def with_values(x: Any, values: list[Any], start: int = 0) -> Any:
    """Puts `values` into `x` from `start` on, as far as they fit."""
    values = values[: max(x.numel() - start, 0)]
    x.view(-1)[start : start + len(values)] = torch.tensor(values, dtype=x.dtype)
    return x


def with_distinct_diagonal(x: Any, start: float = 0.0) -> Any:
    """Adds another number to each element of the diagonal, in steps that keep them apart."""
    count = min(x.shape[-2:])
    steps = scattered([count], 0, 1, start).argsort() * (2.0 / count)
    x.diagonal(dim1=-2, dim2=-1).add_(steps.to(x.device, x.dtype))
    return x


def with_limits(x: Any) -> Any:
    if not (x.is_floating_point() or x.is_complex()):
        return with_values(x, [torch.iinfo(x.dtype).max, torch.iinfo(x.dtype).min])
    limits = torch.finfo(x.dtype)
    return with_values(x, [limits.max, limits.tiny, limits.min, 100.0, -100.0])


def with_infinities(x: Any, turn: int = 0) -> Any:
    """In another `turn`, they meet both the infinities and the finite values of the first."""
    inf = float("inf")
    return with_values(x, [-inf, inf, -inf, -inf] if turn else [-inf, 0.5, inf])


def with_nan(x: Any, turn: int = 0) -> Any:
    """One near the start and one near the end, where a vectorised loop has its tail."""
    x = with_values(x, [0.5, float("nan")], turn)
    return with_values(x, [float("nan")], x.numel() - 1 - turn) if x.numel() > 16 else x


def with_magnitudes(x: Any, turn: int = 0) -> Any:
    """Tiny and huge values, whose squares still fit. Integers get more bits than a float has."""
    places = torch.arange(x.numel()).reshape(x.shape)
    if not (x.is_floating_point() or x.is_complex()):
        huge = x.sign() * 2 ** (torch.iinfo(x.dtype).bits - 6)
        return x + (huge * (places % 3 > turn)).to(x.dtype)
    # In 81 elements, each size of the first operand meets each of the second.
    powers = ((places.double() / 9).floor() if turn else places.double()) % 9 / 4 - 1
    sizes = min(torch.finfo(x.dtype).max, 1e36) ** (0.48 * powers)
    if x.is_complex():  # Half of them are on the real axis.
        return (torch.where(places % 2 == 0, x.real + 0j, x) * sizes).to(x.dtype)
    return (x.double() * sizes).to(x.dtype)


def with_ones(x: Any) -> Any:
    return torch.ones_like(x)


def with_ties(x: Any) -> Any:
    """Halves, quarters and eighths, in which rounding meets a tie and a comparison its bound."""
    steps = (2.0 ** (torch.arange(x.numel()) % 3 + 1)).reshape(x.shape)
    return ((x.float() * steps).round() / steps).to(x.dtype)


def with_masked_row(x: Any) -> Any:
    x[0] = float("-inf")
    return x


def with_masked_elements(x: Any) -> Any:
    """As an attention mask leaves a row: with finite values too, and no positive infinity."""
    x.view(-1)[1::3] = float("-inf")
    return x


def with_strides(x: Any, change: Any) -> Any:
    """Applies `change` to each tensor of `x` that has strides and elements."""
    if isinstance(x, (list, tuple)):
        return [with_strides(it, change) for it in x]
    if x is None or x.layout != torch.strided or getattr(x, "is_nested", False) or x.numel() < 2:
        return x
    return x if x.is_quantized and x.qscheme() != torch.per_tensor_affine else change(x)


def column_major(x: Any) -> Any:
    """The same values, with the order of the dimensions reversed in memory."""

    def change(x: Any) -> Any:
        order = list(range(x.dim()))[::-1]
        return x.permute(order).contiguous().permute(order)

    return with_strides(x, change)


def with_gaps(x: Any) -> Any:
    """The same values, at every other place of a larger tensor."""
    return with_strides(x, lambda x: torch.stack([x.flip(-1), x], -1).select(-1, 1))


def channels_last(x: Any) -> Any:
    def change(x: Any) -> Any:
        formats = {4: "channels_last", 5: "channels_last_3d"}
        return x.clone(memory_format=getattr(torch, formats[x.dim()])) if x.dim() in formats else x

    return with_strides(x, change)


def with_room(x: Any) -> Any:
    """The same values, at the start of a tensor that is long enough for any of their partners."""
    if isinstance(x, (list, tuple)):
        return [with_room(it) for it in x]
    if type(x) is not torch.Tensor or x.layout != torch.strided or x.is_quantized:
        return x
    if getattr(x, "is_nested", False) or not x.is_contiguous():
        return x
    return torch.cat([x.flatten(), x.new_zeros(4096)])[: x.numel()].view(x.shape)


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


def spoiled(out: Any, junk: float) -> Any:
    """Overwrites an `out` argument, so that a call which writes nothing cannot pass."""
    if isinstance(out, (list, tuple)):
        return [spoiled(it, junk) for it in out]
    if out is None or out.device.type == "meta" or DENSE_FORMS.get(type(out)):
        return out
    if out.is_mkldnn:
        return out.zero_()
    if junk != junk and not (out.is_floating_point() or out.is_complex()):
        junk = 7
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
    import math  # A script copies this function, but not the imports of its module.

    if isinstance(x, (list, tuple)):
        return [nudged(it, by) for it in x]
    if type(x) is not torch.Tensor or x.layout != torch.strided or getattr(x, "is_nested", False):
        return x
    if not (x.is_floating_point() or x.is_complex()):
        return x
    # This uses no kernel. A faulty product would move the reference, and so excuse itself.
    values = x.reshape(-1).tolist()
    moves = (math.sin(min(1e6, abs(it)) * 12345.678 + 1) for it in values)
    moved = [it * (1 + math.copysign(by, move)) for it, move in zip(values, moves)]
    wide = torch.complex128 if x.is_complex() else torch.float64
    return torch.tensor(moved, dtype=wide).reshape(x.shape).to(x.device, x.dtype)
