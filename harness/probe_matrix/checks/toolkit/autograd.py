"""Takes the gradients of a call."""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.toolkit.dense import parts, plain
from probe_matrix.checks.toolkit.operands import scattered


def tracked(x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return [tracked(it) for it in x]
    is_float = isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())
    return x.detach().requires_grad_() if is_float else x


def copied(x: Any) -> Any:
    """Autograd does not let a call overwrite the tensor whose gradient is asked for."""
    return [copied(it) for it in x] if isinstance(x, (list, tuple)) else x.clone()


def transposed(outputs: Any) -> Any:
    """The gradient that comes back through these is not contiguous."""
    return [x.transpose(0, -1) for _, x in parts(outputs) if getattr(x, "requires_grad", False)]


def weighted_sum(outputs: Any) -> Any:
    """One number that depends on each element of `outputs`, or None if none has a gradient."""
    terms: list[Any] = []
    for _, output in parts(outputs):
        if getattr(output, "requires_grad", False):
            x = plain(output)
            for part in (x.real, x.imag) if x.is_complex() else (x,):
                weights = scattered(list(x.shape), 0.5, 1.5, len(terms) * 0.3).to(x.device)
                terms.append((part.double() * weights.double()).sum())
    return sum(terms) if terms else None


def gradients(outputs: Any, **inputs: Any) -> dict[str, Any]:
    """The gradients of a weighted sum of `outputs`. Empty if none reaches an input."""
    leaves = {name: x for name, x in parts(inputs) if x.requires_grad}
    total = weighted_sum(outputs)
    if total is None or not leaves:
        return {}
    found = torch.autograd.grad(total, list(leaves.values()), allow_unused=True)
    if all(it is None for it in found):
        return {}
    return {
        f"the gradient of {name}": torch.zeros_like(plain(x)) if gradient is None else gradient
        for (name, x), gradient in zip(leaves.items(), found)
    }


def second_gradients(outputs: Any, **inputs: Any) -> dict[str, Any]:
    """The gradients of the gradients. Where there is none, as for a linear call, they are 0."""
    leaves = {name: x for name, x in parts(inputs) if x.requires_grad}
    total = weighted_sum(outputs)
    first = torch.autograd.grad(total, list(leaves.values()), create_graph=True, allow_unused=True)
    zeros = {f"the gradient of {name}": torch.zeros_like(plain(x)) for name, x in leaves.items()}
    return gradients(first, **inputs) or zeros


def repeated_gradients(outputs: Any, **inputs: Any) -> dict[str, Any]:
    """A second backward pass, which shows one that overwrites what it is given or has saved."""
    leaves = {name: x for name, x in parts(inputs) if x.requires_grad}
    results = [x for _, x in parts(outputs) if getattr(x, "requires_grad", False)]
    incoming = [scattered(list(x.shape), -1.5, 1.5).to(x.device, x.dtype) for x in results]
    for _ in range(2):
        found = torch.autograd.grad(
            results, list(leaves.values()), incoming, retain_graph=True, allow_unused=True
        )
    named = {
        f"the gradient of {name}": torch.zeros_like(plain(x)) if gradient is None else gradient
        for (name, x), gradient in zip(leaves.items(), found)
    }
    return {**named, "the incoming gradient": incoming}
