"""Gives a call that returns no tensors something that a transformed model can return."""

from __future__ import annotations

from typing import Any

import torch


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
