"""What the formulas of probes/references may call, and how one is given a call's tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch


def on_arrays(formula: Any, *arguments: Any) -> Any:
    """Calls it with arrays of float64, complex128 or int64, and gives its results as tensors."""

    def array(x: Any, is_mask: bool) -> Any:
        if isinstance(x, (list, tuple)):
            return [array(it, is_mask) for it in x]
        if not torch.is_tensor(x):
            return x
        if str(x.dtype).startswith(("torch.bfloat", "torch.float8", "torch.complex32")):
            x = x.to(torch.cfloat if x.is_complex() else torch.float)  # NumPy has no such dtype.
        y = (x.resolve_conj().resolve_neg() if hasattr(x, "resolve_neg") else x).detach().numpy()
        wide = {"f": "float64", "c": "complex128", "b": "bool" if is_mask else "int64"}
        return y.astype(wide.get(y.dtype.kind, "int64"))

    def tensor(y: Any) -> Any:
        if isinstance(y, (list, tuple)):
            return [tensor(it) for it in y]
        return torch.from_numpy(np.array(y, order="C"))

    masks = [name.endswith(("mask", "indices")) for name in formula.__code__.co_varnames]
    with np.errstate(all="ignore"):
        return tensor(formula(*map(array, arguments, masks)))


def on_each_array(formula: Any, *arguments: Any) -> Any:
    """The same for a `_foreach_` operator, whose lists have an entry for each result."""
    count = max(len(it) for it in arguments if isinstance(it, list))
    lists = (it if isinstance(it, list) else [it] * count for it in arguments)
    return [on_arrays(formula, *row) for row in zip(*lists)]


def in_dtype(y: Any, dtype: Any) -> Any:
    if isinstance(y, list):
        return [in_dtype(it, dtype) for it in y]
    name = str(dtype)[len("torch.") :]
    return torch.from_numpy(y.numpy().astype(name)) if name in np.sctypeDict else y.to(dtype)


def axes(dim: Any) -> Any:
    """PyTorch's `dim` as NumPy's `axis`. An empty list stands for all."""
    return (tuple(dim) or None) if isinstance(dim, list) else dim


def only_if(is_covered: Any, y: Any) -> Any:
    """For a formula that does not hold for all arguments."""
    if not np.all(is_covered):
        raise NotImplementedError("the formula does not cover this call")
    return y


def quotient(x: Any, y: Any, dtype: str) -> Any:
    """`x / y`, rounded as a kernel holds it. With a single divisor, that is in 32 bits or more."""
    exact = np.true_divide(x, y)
    if dtype not in ("float16", "bfloat16", "float32"):
        return exact
    held = getattr(torch, dtype) if np.size(y) > 1 else torch.float32
    return torch.from_numpy(np.array(exact)).to(held).double().numpy()


def reduced(losses: Any, reduction: Any) -> Any:
    name = reduction if isinstance(reduction, str) else ("none", "mean", "sum")[reduction]
    return losses if name == "none" else getattr(np, name)(losses)


def log_sum_exp(x: Any, axis: Any, keepdim: bool) -> Any:
    peak = np.max(x.real, axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    total = np.log(np.sum(np.exp(x - peak), axis, keepdims=True)) + peak
    return total if keepdim else np.squeeze(total, axis)


def log_softmax_of(x: Any, dim: Any) -> Any:
    """With an infinity, PyTorch gives NaN for its whole row."""
    return only_if(dim is not None and not np.isposinf(x).any(), x - log_sum_exp(x, dim, True))


def p_norm(x: Any, p: Any, axis: Any, keepdim: bool) -> Any:
    sizes, p = np.abs(x) * 1.0, 2 if p is None else p
    if p == 0:
        return np.sum(sizes != 0, axis, keepdims=keepdim) * 1.0
    if np.isinf(p):
        return (np.max if p > 0 else np.min)(sizes, axis, keepdims=keepdim)
    return np.sum(sizes**p, axis, keepdims=keepdim) ** (1 / p)


def variance_of(x: Any, dim: Any, correction: Any, keepdim: bool) -> Any:
    squares = np.abs(x - np.mean(x, axes(dim), keepdims=True)) ** 2
    total = np.sum(squares, axes(dim), keepdims=keepdim)
    count = x.size // max(np.size(total), 1) - (1 if correction is None else correction)
    return total / max(count, 0)


def standardised(x: Any, axis: Any, eps: float) -> Any:
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def affine(x: Any, weight: Any, bias: Any, trailing: int = 0) -> Any:
    """`trailing` dimensions of `x` follow those that the weight and the bias have."""
    spread = (..., *[None] * trailing)
    y = x if weight is None else x * weight[spread]
    return y if bias is None else y + bias[spread]


def with_beta(x: Any, beta: Any, product: Any) -> Any:
    """If `beta` is 0, not even a NaN of `x` counts."""
    return product + (beta * x if beta else np.zeros_like(x))


def picked_along(x: Any, index: Any, dim: int, keepdim: bool) -> Any:
    """The elements and their indices, as `max` with a `dim` returns them. `index` lacks `dim`."""
    kept = np.expand_dims(index, dim)
    values = np.take_along_axis(x, kept, dim)
    return (values, kept) if keepdim else (values.squeeze(dim), index)


def order_along(x: Any, dim: int, descending: bool) -> Any:
    """The indices that sort it. Equal elements keep their order, and NaN is the largest."""
    if not descending:
        return np.argsort(x, dim, kind="stable")
    return x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), dim, kind="stable"), dim)


def sorted_along(x: Any, dim: int, descending: bool, count: Any = None) -> Any:
    order = order_along(x, dim, descending)[at_dim(x, dim, slice(count))]
    return np.take_along_axis(x, order, dim), order


def at_dim(x: Any, dim: int, index: Any) -> Any:
    """What selects `index` in one dimension, and everything in the others."""
    return (*[slice(None)] * range(x.ndim)[dim], index)


def each_at_dim(index: Any, dim: int) -> Any:
    """What `gather` and `scatter` select."""
    places = list(np.indices(index.shape))
    places[dim] = index
    return tuple(places)


def as_index(indices: list[Any]) -> Any:
    return tuple(slice(None) if it is None else it for it in indices)


def written_at(x: Any, where: Any, values: Any, reduce: Any = None, with_own: bool = True) -> Any:
    """`x` with `values` at `where`. Those for one place are combined by `reduce`."""
    y = x.astype(np.result_type(x, values))
    if not reduce or not with_own:
        y[where] = values
    if not reduce:
        return y
    if not with_own and reduce not in ("amax", "amin"):
        y[where] = reduce in ("prod", "multiply")
    combine = {"prod": np.multiply, "multiply": np.multiply, "amax": np.maximum, "amin": np.minimum}
    combine.get(reduce, np.add).at(y, where, values)
    if reduce != "mean":
        return y
    counts = np.full(x.shape, int(with_own))
    np.add.at(counts, where, 1)
    return y / np.maximum(counts, 1)


def cut_to(src: Any, index: Any) -> Any:
    """The part of `src` that `scatter` reads."""
    return src[tuple(map(slice, index.shape))]


def on_diagonal(shape: Any, offset: int, dim1: int, dim2: int) -> Any:
    """What selects a diagonal, in the order in which `diagonal` gives it."""
    return tuple(np.diagonal(it, offset, dim1, dim2) for it in np.indices(shape))


def padded_by(x: Any, pad: list[int], mode: str = "constant", value: Any = None) -> Any:
    """`pad` starts with the last dimension, and a negative amount cuts."""
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2]))
    name: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    fill = {"constant_values": value or 0} if mode == "constant" else {}
    if mode == "circular" and min(pad) < 0:
        raise NotImplementedError("it is open whether cutting or wrapping comes first")
    y = np.pad(x.astype(np.result_type(x, value or 0)), np.maximum(widths, 0), name, **fill)
    cuts = (
        slice(max(-start, 0), size + min(end, 0)) for (start, end), size in zip(widths, y.shape)
    )
    return y[tuple(cuts)]


def by_recurrence(x: Any, n: Any, second: Any, following: Any) -> Any:
    """A polynomial of degree `n`. That of degree 0 is 1, and that of a negative degree 0."""
    x, degrees = np.broadcast_arrays(x * 1.0, np.trunc(n))
    only_if(np.abs(degrees) < 100, None)
    before, current = np.ones_like(x), second + np.zeros_like(x)
    y = np.where(degrees == 0, before, 0)
    for degree in range(1, int(degrees.max(initial=0)) + 1):
        y = np.where(degrees == degree, current, y)
        before, current = current, following(degree, current, before)
    return only_if(np.isfinite(x), y)


def chebyshev(x: Any, n: Any, second: Any) -> Any:
    return by_recurrence(x, n, second, lambda _, current, before: 2 * x * current - before)


def likelihood_loss(x: Any, target: Any, weight: Any, reduction: Any, ignore_index: int) -> Any:
    """The loss of `nll_loss`, and the total weight."""
    counts, axis = target != ignore_index, min(x.ndim - 1, 1)
    classes = np.where(counts, target, 0)
    weights = counts * (1.0 if weight is None else weight[classes])
    chosen = np.take_along_axis(x, np.expand_dims(classes, axis), axis).squeeze(axis)
    losses = np.where(counts, -chosen * weights, 0)
    is_mean = reduction in (1, "mean")
    return losses.sum() / weights.sum() if is_mean else reduced(losses, reduction), weights.sum()


def transform_of(function: Any, x: Any, s: Any, dim: Any, norm: Any) -> Any:
    """One of NumPy's Fourier transforms of several dimensions."""
    dim = dim if dim or not s else range(-len(s), 0)
    only_if(not s or min(s) > 0, None)
    return function(x, s, dim, norm)


def cosine_window(length: int, periodic: bool, *weights: float) -> Any:
    angles = 2 * np.pi * np.arange(length) / (length - (not periodic))
    window = sum(weight * np.cos(it * angles) for it, weight in enumerate(weights))
    return np.ones(1) if length == 1 else window


def distinct_of(x: Any, with_inverse: bool, with_counts: bool) -> Any:
    values, inverse, counts = np.unique(only_if(x == x, x), False, True, True)
    nothing = np.zeros(0, int)
    return (
        values,
        inverse.reshape(x.shape) if with_inverse else nothing,
        counts if with_counts else nothing,
    )


def fake_quantized(x: Any, scale: Any, zero: Any, low: int, high: int, axis: Any = None) -> Any:
    """The values, and which of them were not clipped."""
    if axis is not None:
        spread = [-1 if it == axis % x.ndim else 1 for it in range(x.ndim)]
        scale, zero = scale.reshape(spread), zero.reshape(spread)
    steps = only_if(np.abs(np.abs(x / scale) % 1 - 0.5) > 1e-3, np.rint(x / scale)) + zero
    return (np.clip(steps, low, high) - zero) * scale, (low <= steps) & (steps <= high)


def runs_of(x: Any, dim: Any, with_inverse: bool, with_counts: bool) -> Any:
    """`unique_consecutive`. Along a dimension, the CPU gives all results whether asked or not."""
    rows = x.reshape(-1, 1) if dim is None else np.moveaxis(x, dim, 0).reshape(x.shape[dim], -1)
    starts = np.concatenate([[True], (rows[1:] != rows[:-1]).any(1)])
    inverse, nothing = np.cumsum(starts) - 1, np.zeros(0, int)
    if dim is not None:
        return np.compress(starts, x, dim), inverse, np.bincount(inverse)
    counts = np.bincount(inverse) if with_counts else nothing
    return x.ravel()[starts], inverse.reshape(x.shape) if with_inverse else nothing, counts


def running_extreme(x: Any, dim: int, extreme: Any) -> Any:
    """`cummax` or `cummin`. Of equal elements, the last one counts."""
    values = extreme.accumulate(x, dim)
    places = np.indices(x.shape)[dim] * ((x == values) | (x != x))
    return values, np.maximum.accumulate(places, dim)
