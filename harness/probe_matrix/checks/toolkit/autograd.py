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
    if isinstance(x, (list, tuple)):
        return [copied(it) for it in x]
    return x if x is None else x.clone()


def transposed(outputs: Any) -> Any:
    """The gradient that comes back through these is not contiguous."""
    return [x.transpose(0, -1) for _, x in parts(outputs) if getattr(x, "requires_grad", False)]


def weighted_sum(outputs: Any, of_all: bool = False) -> Any:
    """One number that depends on each element of `outputs`, or None if none has a gradient."""
    tensors = [x for _, x in parts(outputs) if getattr(x, "requires_grad", False)]
    if of_all and not tensors:
        tensors = [x for _, x in parts(outputs) if torch.is_tensor(x) and x.is_floating_point()]
    terms: list[Any] = []
    for x in map(plain, tensors):
        for part in (x.real, x.imag) if x.is_complex() else (x,):
            weights = scattered(list(x.shape), 0.5, 1.5, len(terms) * 0.3).to(x.device)
            terms.append((part.double() * weights.double()).sum())
    return sum(terms) if terms else None


def finite_differences(
    function: Any, names: list[str], step: float, of_all: bool, /, **inputs: Any
) -> dict[str, Any]:
    """Estimates what `gradients` gives for the inputs `names`, at a few of their elements.

    The others are NaN, and so is one at which the function has a kink or a jump.
    """
    inputs = {name: tracked(plain(copied(x))) if name in names else x for name, x in inputs.items()}

    def total() -> Any:
        outputs = function(*copied(list(inputs.values())))
        if any(
            str(getattr(y, "dtype", "")).endswith(("16", "complex32")) for _, y in parts(outputs)
        ):
            raise NotImplementedError("16 bits cannot show so small a step")
        found = weighted_sum(outputs, of_all)
        return found if found is None else float(found)

    middle = total()
    leaves = [(name, x) for name, x in parts({it: inputs[it] for it in names}) if x.requires_grad]
    return {
        f"the gradient of {name}": slopes(
            total, middle, x.detach(), step, 9 if x.numel() <= 9 else 4
        )
        for name, x in (leaves if middle is not None else ())
    }


def pulled_back(forward: Any, x: Any, gradient: Any, step: float) -> Any:
    """Estimates the gradient of `x`, if that of the first result of `forward(x)` is `gradient`."""
    x = x.clone().contiguous()

    def total() -> float:
        y = next(y for _, y in parts([forward(x)]))
        if y.shape != gradient.shape:
            raise NotImplementedError("the gradient is not that of this call")
        return float((y * gradient).sum())

    return slopes(total, total(), x, step, 5)


def slopes(total: Any, middle: float, x: Any, step: float, most: int) -> Any:
    """How `total()`, which is now `middle`, changes with `most` elements of `x`. NaN for others."""
    flat = (torch.view_as_real(x) if x.is_complex() else x).view(-1)
    estimate = torch.full(flat.shape, float("nan"), dtype=torch.float64)
    count, width = x.numel(), 1 + x.is_complex()
    elements = {place * (count - 1) // (most - 1) for place in range(most) if count}
    for place in (element * width + part for element in elements for part in range(width)):
        own, sides = float(flat[place]), []
        for move in (step, -step):
            flat[place] = own + move
            sides.append((total() - middle) / (float(flat[place]) - own))
        flat[place] = own
        if abs(sides[0] - sides[1]) <= 20 * step * max(0.1, *map(abs, sides)):
            estimate[place] = (sides[0] + sides[1]) / 2
    return (torch.view_as_complex(estimate.view(-1, 2)) if x.is_complex() else estimate).view(
        x.shape
    )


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
    if not results:
        return {}
    incoming = torch.autograd.grad(weighted_sum(results), results, retain_graph=True)
    for _ in range(2):
        found = torch.autograd.grad(
            results, list(leaves.values()), incoming, retain_graph=True, allow_unused=True
        )
    return {
        f"the gradient of {name}": torch.zeros_like(plain(x)) if gradient is None else gradient
        for (name, x), gradient in zip(leaves.items(), found)
    }
