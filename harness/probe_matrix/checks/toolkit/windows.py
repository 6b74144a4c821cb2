"""Convolution, pooling and resampling in NumPy, for the formulas of probes/references."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np


def for_each_side(value: Any, rank: int) -> list[int]:
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    return values * rank if len(values) == 1 else values


def window_cells(
    x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, fill: Any
) -> Any:
    """For each cell of the window, the elements that it meets. `padding` is a list of pairs."""
    rank, sizes, widths = len(kernel), [], []
    for size, k, s, (start, end), d in zip(x.shape[-rank:], kernel, stride, padding, dilation):
        span = d * (k - 1) + 1
        count = (size + start + end - span + (s - 1) * ceil_mode) // s + 1
        if ceil_mode and (count - 1) * s >= size + start:
            count -= 1  # A window has to start in the input or the padding before it.
        sizes.append(count)
        widths.append((start, max(end, (count - 1) * s + span - size - start)))
    wide: Any = np.pad(x, [(0, 0)] * (x.ndim - rank) + widths, constant_values=fill)
    cells = []
    for cell in itertools.product(*map(range, kernel)):
        steps = zip(cell, dilation, stride, sizes)
        cells.append(
            wide[(..., *(slice(c * d, c * d + (n - 1) * s + 1, s) for c, d, s, n in steps))]
        )
    return np.stack(cells)


def convolved(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any = 1, groups: int = 1
) -> Any:
    rank, kernel = weight.ndim - 2, weight.shape[2:]
    if x.ndim == rank + 1:
        return convolved(x[None], weight, bias, stride, padding, dilation, groups)[0]
    stride, dilation = for_each_side(stride, rank), for_each_side(dilation, rank)
    if isinstance(padding, str):
        totals = [d * (k - 1) * (padding == "same") for k, d in zip(kernel, dilation)]
        pairs = [(total // 2, total - total // 2) for total in totals]
    else:
        pairs = [(it, it) for it in for_each_side(padding, rank)]
    cells = window_cells(x, kernel, stride, pairs, dilation, False, 0)
    sides = cells.shape[3:]
    cells = cells.reshape(len(cells), len(x), groups, weight.shape[1], int(np.prod(sides)))
    weights = weight.reshape(groups, -1, weight.shape[1], len(cells))
    y = np.einsum("kbgcp,gock->bgop", cells, weights).reshape(len(x), len(weight), *sides)
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def spread_out(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    extra: Any,
    dilation: Any,
    groups: int,
) -> Any:
    """A transposed convolution: each element adds a copy of the weight to the result."""
    rank, kernel = weight.ndim - 2, weight.shape[2:]
    if x.ndim == rank + 1:
        return spread_out(x[None], weight, bias, stride, padding, extra, dilation, groups)[0]
    stride, padding, extra, dilation = (
        for_each_side(it, rank) for it in (stride, padding, extra, dilation)
    )
    sides = zip(x.shape[2:], stride, dilation, kernel, extra)
    full = [(n - 1) * s + d * (k - 1) + 1 + e for n, s, d, k, e in sides]
    y: Any = np.zeros((len(x), groups, weight.shape[1], *full), np.result_type(x, weight))
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    for cell in itertools.product(*map(range, kernel)):
        steps = zip(cell, dilation, stride, x.shape[2:])
        places = (slice(c * d, c * d + (n - 1) * s + 1, s) for c, d, s, n in steps)
        weights = weight[(..., *cell)].reshape(groups, -1, weight.shape[1])
        y[(..., *places)] += np.einsum("bgc...,gco->bgo...", grouped, weights)
    y = y.reshape(len(x), groups * weight.shape[1], *full)
    y = y[(..., *(slice(p, n - p) for p, n in zip(padding, full)))]
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def max_pooled(
    rank: int, x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Any:
    """The largest elements, and their places in their image."""
    kernel, stride, padding, dilation = (
        for_each_side(it, rank) for it in (kernel, stride or kernel, padding, dilation)
    )
    geometry = kernel, stride, [(it, it) for it in padding], dilation, ceil_mode
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    cells = window_cells(x, *geometry, lowest)
    places = np.arange(np.prod(x.shape[-rank:])).reshape(x.shape[-rank:]) + np.zeros(x.shape, int)
    places = window_cells(places, *geometry, -1)
    values = cells.max(0)
    is_largest = ((cells == values) | (cells != cells)) & (places >= 0)
    return values, np.take_along_axis(places, is_largest.argmax(0)[None], 0)[0]


def average_pooled(
    rank: int, x: Any, sizes: list[Any], ceil_mode: bool, counts_padding: bool, divisor: Any = None
) -> Any:
    """`sizes` are the kernel's, the stride and the padding."""
    kernel, stride, padding = (
        for_each_side(it, rank) for it in (sizes[0], sizes[1] or sizes[0], sizes[2])
    )
    pairs, ones = [(it, it) for it in padding], [1] * rank
    totals = window_cells(x, kernel, stride, pairs, ones, ceil_mode, 0).sum(0)
    inside = np.pad(np.ones(x.shape[-rank:]), pairs, constant_values=counts_padding)
    inside = np.pad(inside, [(0, it) for it in stride])  # What `ceil_mode` adds never counts.
    counts = window_cells(inside, kernel, stride, [(0, 0)] * rank, ones, False, 0).sum(0)
    return totals / (divisor or counts[tuple(map(slice, totals.shape[-rank:]))])


def fractionally_pooled(x: Any, kernel: list[int], sizes: list[int], samples: Any) -> Any:
    """The largest elements and their places, of a batch whose samples are all one number."""
    if np.ptp(samples) or x.ndim != len(kernel) + 2:
        raise NotImplementedError("the formula does not cover this call")
    pooled, sample = list(max_pooled(len(kernel), x, kernel, 1, 0, 1, False)), samples.flat[0]
    for axis, (size, count) in enumerate(zip(kernel, sizes), 2):
        last = x.shape[axis] - size
        step = last / max(count - 1, 1)
        starts = [int((it + sample) * step) - int(sample * step) for it in range(count - 1)]
        pooled = [np.take(it, [*starts, last], axis) for it in pooled]
    return pooled


def adaptively_pooled(x: Any, output_size: list[int], reduce: Any) -> Any:
    for axis, count in enumerate(output_size, x.ndim - len(output_size)):
        size = x.shape[axis]
        parts = (range(it * size // count, -(-(it + 1) * size // count)) for it in range(count))
        x = np.stack([reduce(np.take(x, part, axis), axis) for part in parts], axis)
    return x


def resampled(x: Any, mode: str, sizes: Any, factors: Any, align_corners: bool = False) -> Any:
    """Interpolates one dimension after the other. A factor that is given replaces the true one."""
    factors = factors or [None] * len(sizes)
    sizes = sizes or [int(size * it) for size, it in zip(x.shape[2:], factors)]
    for axis, (count, factor) in enumerate(zip(sizes, factors), 2):
        size, steps = x.shape[axis], np.arange(count)
        scale = 1 / factor if factor else size / count
        if factor and count in (size, 2 * size) and factor != count / size:
            raise NotImplementedError("the kernels have shortcuts that ignore the factor")
        if mode.startswith("nearest"):
            places = (steps + 0.5 * (mode != "nearest")) * scale
            x = np.take(x, np.minimum(places + 1e-9, size - 1).astype(int), axis)
            continue
        places = (
            steps * (size - 1) / max(count - 1, 1) if align_corners else (steps + 0.5) * scale - 0.5
        )
        places = places if mode == "cubic" else np.maximum(places, 0)
        shape = [-1 if it == axis else 1 for it in range(x.ndim)]
        x = sum(
            np.take(x, np.clip(neighbours, 0, size - 1), axis) * weights.reshape(shape)
            for neighbours, weights in neighbours_of(places, mode)
        )
    return x


def smoothly_resampled(x: Any, mode: str, sizes: Any, align_corners: bool) -> Any:
    """With `antialias`, a filter gets as much wider as the image gets smaller."""
    if align_corners or not np.isfinite(x).all():
        raise NotImplementedError("the formula does not cover this call")
    for axis, count in enumerate(sizes, 2):
        scale = x.shape[axis] / count
        centres = (np.arange(count)[:, None] + 0.5) * scale
        t = np.abs(np.arange(x.shape[axis]) + 0.5 - centres) / max(scale, 1)
        cubic = np.where(
            t < 1, (1.5 * t - 2.5) * t * t + 1, -0.5 * (t - 1) * (t - 2) ** 2 * (t < 2)
        )
        filters = {"cubic": cubic, "lanczos": np.sinc(t) * np.sinc(t / 3) * (t < 3)}
        weights = filters.get(mode, np.maximum(1 - t, 0))
        weights = weights / weights.sum(1, keepdims=True)
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x


def neighbours_of(places: Any, mode: str) -> Any:
    """The whole places around each, with their weights."""
    if mode == "nearest":
        return [(np.rint(places).astype(int), np.ones_like(places))]
    below = np.floor(places).astype(int)
    found = []
    for offset in (-1, 0, 1, 2) if mode == "cubic" else (0, 1):
        t = np.abs(places - below - offset)
        cubic = np.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (t - 1) * (t - 2) ** 2)
        found.append((below + offset, cubic if mode == "cubic" else 1 - t))
    return found


def sampled_at(x: Any, grid: Any, mode: Any, padding: Any, align_corners: bool) -> Any:
    """`grid_sample`. Its modes are names, or their numbers."""
    mode = {0: "linear", 1: "nearest", 2: "cubic", "bilinear": "linear", "bicubic": "cubic"}.get(
        mode, mode
    )
    padding = {0: "zeros", 1: "border", 2: "reflection"}.get(padding, padding)
    if not np.all(np.abs(grid) < 1e6):
        raise NotImplementedError("such a place is no number of a pixel")

    def inside(places: Any, size: int) -> Any:
        if padding == "reflection":
            start, span = (0, size - 1) if align_corners else (-0.5, size)
            places = start + span - np.abs((places - start) % max(2 * span, 1) - span)
        return places if padding == "zeros" else np.clip(places, 0, size - 1)

    sides = []
    for size, along in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1]):
        places = (along + 1) / 2 * (size - 1) if align_corners else ((along + 1) * size - 1) / 2
        near = neighbours_of(places if mode == "cubic" else inside(places, size), mode)
        near = [(inside(it, size).astype(int) if mode == "cubic" else it, w) for it, w in near]
        sides.append([(np.clip(it, 0, size - 1), w, (it >= 0) & (it < size)) for it, w in near])
    batch = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
    y: Any = 0
    for corner in itertools.product(*sides):
        places, weights, is_inside = zip(*corner)
        values = np.moveaxis(x, 1, -1)[(batch, *places)] * np.prod(weights, 0)[..., None]
        y = y + np.where(np.all(is_inside, 0)[..., None], values, 0)
    return np.moveaxis(y, -1, 1)
