"""Turns a result that has several right values into one that has a single one."""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.toolkit.dense import plain, unnamed


def eigenvalues(values: Any, x: Any, dim: Any) -> Any:
    """Their order is free, and their power sums do not depend on it."""
    return [(plain(values) ** (power + 1)).sum(-1) for power in range(2)]


def eigenvectors(result: Any, x: Any, dim: Any) -> Any:
    """An eigenvector may have any sign, so this gives the matrix that they make up."""
    values, vectors = plain(result)
    matrix = (vectors * values.unsqueeze(-2)) @ torch.inverse(vectors)
    return [eigenvalues(values, x, dim) if values.is_complex() else values, matrix]


def singular_vectors(result: Any, x: Any, dim: Any) -> Any:
    """A singular vector may have any sign, so this gives the matrix that they make up."""
    u, s, vh = plain(result)
    rank = s.shape[-1]
    return [s, (u[..., :rank] * s.unsqueeze(-2)) @ vh[..., :rank, :]]


def singular_columns(result: Any, x: Any, dim: Any) -> Any:
    u, s, v = plain(result)
    return singular_vectors([u, s, v.transpose(-1, -2).conj()], x, dim)


def qr_factors(result: Any, x: Any, dim: Any) -> Any:
    """A row of R may have any sign, so this gives its size and the product."""
    q, r = plain(result)
    return [r.abs(), q @ r]


def indices(result: Any, x: Any, dim: Any) -> Any:
    """Equal elements may come in any order, so this gives the elements that the indices pick."""
    *values, index = result if isinstance(result, (list, tuple)) else [result]
    dim = x.names.index(dim) if isinstance(dim, str) else dim
    x, index = unnamed(plain(x)), unnamed(plain(index))
    if dim is None or x.dim() == 0:
        return [*values, x.flatten()[index]]
    picked = x.gather(dim, index if index.dim() == x.dim() else index.unsqueeze(dim))
    return [*values, picked.reshape(index.shape)]


def most_frequent(result: Any, x: Any, dim: Any) -> Any:
    """Any of the most frequent values is a mode, so this gives how often the result occurs."""
    values, picked = (unnamed(plain(it)) for it in indices(result, x, dim))
    if values.requires_grad:
        return values - picked  # Its gradient is zero if that of the mode reaches the index.
    dim = x.names.index(dim) if isinstance(dim, str) else dim
    x = unnamed(plain(x))
    counts = (x == (values if values.dim() == x.dim() else values.unsqueeze(dim))).sum(dim)
    return [torch.zeros_like(values), counts, values == picked]


def window_indices(result: Any, x: Any, dim: Any) -> Any:
    """As `indices`, for pooling, where an index counts within one channel of an image."""
    values, index = result[0], plain(result[1])
    channels = index.shape[0] * index.shape[1]
    if channels == 0:
        return result
    picked = plain(x).reshape(channels, -1).gather(1, index.reshape(channels, -1))
    return [values, picked.reshape(index.shape)]
