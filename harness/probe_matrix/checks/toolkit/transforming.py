"""Serves a call that is compiled, exported, batched or differentiated."""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.toolkit.operands import scattered


def as_tensors(value: Any) -> list[Any]:
    """The tensors, numbers and arrays in `value`, all as tensors. A dtype or a text is left out."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in as_tensors(item)]
    if isinstance(value, (bool, int, float, complex)) or type(value).__name__.startswith("Sym"):
        return [torch.tensor(value)]
    if type(value).__name__ == "ndarray":
        return [torch.from_numpy(value)]
    return []


def direction_for(x: Any, number: int = 0) -> Any:
    """Positive, so that errors do not cancel in a sum, and short where an element is near zero.

    A symmetric or a triangular matrix stays one, since its call may read only one half.
    """
    steps = scattered(list(x.shape), 0.5, 1.5, 0.1 + 0.37 * number).to(x.device)
    sizes = x.abs().float().clamp(max=1)
    if x.dim() > 1 and min(x.shape[-2:]) > 1 and x.any():
        if x.shape[-1] == x.shape[-2] and torch.equal(x, x.transpose(-1, -2)):
            steps = (steps + steps.transpose(-1, -2)) / 2
        if torch.equal(x, x.triu()) or torch.equal(x, x.tril()):
            return (steps * sizes).to(x.dtype)
    return (steps * torch.where(sizes > 0, sizes, torch.ones_like(sizes))).to(x.dtype)


def weights_for(result: Any) -> Any:
    """The gradient that comes into a result."""
    return scattered(list(result.shape), 0.5, 1.5, 0.7).to(result.device, result.dtype)


def gradients_of(outputs: Any, inputs: Any, weights: Any, keep: bool = False) -> list[Any]:
    """Of the weighted sum of `outputs`. It is zero for an input that they do not depend on."""
    pairs = [(it, weight) for it, weight in zip(outputs, weights) if it.requires_grad]
    found: Any = [None] * len(inputs)
    if pairs:
        outputs, weights = zip(*pairs)
        found = torch.autograd.grad(outputs, inputs, weights, create_graph=keep, allow_unused=True)
    return [torch.zeros_like(x) if it is None else it for it, x in zip(found, inputs)]


def have_same_mean(runs: list[Any], other_runs: list[Any]) -> bool:
    """It goes by each run's mean, since whole channels may be dropped together."""
    one, other = (
        torch.stack([(x.real if x.is_complex() else x).double().mean() for x in side])
        for side in (runs, other_runs)
    )
    error = ((one.var() + other.var()) / len(one)).sqrt()
    return not (one.mean() - other.mean()).abs() > 6 * error + 1e-3 * other.mean().abs() + 1e-6


def assert_same(got: Any, expected: Any, tolerance: float) -> None:
    """For a script. ONNX returns a complex result as pairs of real numbers."""
    got, expected = as_tensors(got), as_tensors(expected)
    assert len(got) == len(expected), f"{len(got)} results, not {len(expected)}"
    for x, y in zip(got, expected):
        x, y = (it.dequantize() if it.is_quantized else it.detach() for it in (x, y))
        x, y = (it.cpu() if it.layout == torch.strided else it.to_dense() for it in (x, y))
        if y.is_complex() and not x.is_complex():
            y = torch.view_as_real(y.resolve_conj())
        share = tolerance if y.is_floating_point() or y.is_complex() else 0
        usual = min(float((y * 1.0).abs().double().nan_to_num(0, 0, 0).mean().nan_to_num()), 1) or 1
        torch.testing.assert_close(x, y, rtol=share, atol=share * usual, equal_nan=True)
