"""Factorisations in NumPy, packed as LAPACK packs them, for the formulas of probes/references."""

from __future__ import annotations

from typing import Any

import numpy as np

from probe_matrix.checks.toolkit.arrays import only_if


def lu_and_pivots(x: Any) -> Any:
    """It takes one matrix."""
    lu, pivots = only_if(np.isfinite(x), x * 1.0), []
    for it in range(min(only_if(x.ndim == 2, x.shape))):
        row = it + np.argmax(np.abs(lu[it:, it].real) + np.abs(lu[it:, it].imag))
        lu[[it, row]] = lu[[row, it]]
        lu[it + 1 :, it] /= only_if(np.abs(lu[it, it]) > 1e-4, lu[it, it])
        lu[it + 1 :, it + 1 :] -= np.outer(lu[it + 1 :, it], lu[it, it + 1 :])
        pivots.append(row + 1)
    return lu, np.array(pivots, int)


def unpacked_lu(lu: Any, pivots: Any) -> Any:
    (rows, columns), order = lu.shape, np.arange(len(lu))
    for it, pivot in enumerate(pivots):
        order[[it, pivot - 1]] = order[[pivot - 1, it]]
    rank = min(rows, columns)
    return (
        np.eye(rows)[:, order],
        np.tril(lu, -1)[:, :rank] + np.eye(rows, rank),
        np.triu(lu)[:rank],
    )


def cholesky_of(x: Any, upper: bool) -> Any:
    """It reads the triangle that it gives."""
    if not upper:
        return np.linalg.cholesky(x)
    return np.swapaxes(np.linalg.cholesky(np.swapaxes(x, -1, -2).conj()), -1, -2).conj()


def squared_factor(factor: Any, upper: bool) -> Any:
    """The matrix of which it is the Cholesky factor."""
    lower = np.swapaxes(np.triu(factor), -1, -2).conj() if upper else np.tril(factor)
    return lower @ np.swapaxes(lower, -1, -2).conj()


def reflections_of(x: Any, tau: Any) -> Any:
    """The product of the Householder reflections that `geqrf` packs. It takes one matrix."""
    rows, _ = only_if(np.isfinite(x).all() and len(x) < 100, x.shape)
    product = np.eye(rows)
    for it, factor in enumerate(tau):
        vector = np.concatenate([np.zeros(it), [1], x[it + 1 :, it]])
        product = product @ (np.eye(rows) - factor * np.outer(vector, vector.conj()))
    return product


def ldl_and_pivots(x: Any) -> Any:
    """Of one real matrix whose diagonal is so large that no rows are exchanged."""
    only_if(
        x.ndim == 2 and not np.iscomplexobj(x) and (np.abs(x).argmax(1) == range(len(x))).all(), x
    )
    lower = np.linalg.cholesky(x)
    roots = np.diag(lower)
    return np.tril(lower / roots, -1) + np.diag(roots**2), np.arange(len(x)) + 1


def unpacked_ldl(packed: Any, pivots: Any) -> Any:
    lower = np.tril(only_if(pivots == np.arange(len(pivots)) + 1, packed), -1) + np.eye(len(packed))
    return lower @ np.diag(np.diag(packed)) @ lower.T
