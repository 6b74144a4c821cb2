"""Reduces a call's arguments to what may choose its operator, so that like calls are seen once.

An outline has no sizes, and hardly any numbers. A dry run needs finer ones: see `Visit.outline`.
"""

from __future__ import annotations

from typing import Hashable

import torch

from probe_matrix.tracing.tracer.reading.inputs import scale_of, traits

_MAX_ITEMS = 16
_KEPT_AS_THEY_ARE = (str, bool, torch.dtype, torch.device, torch.layout)


def outline(value: object, scales: set[float | None]) -> Hashable:
    """What in an argument can affect which operator runs, or which check applies.

    The scale of each tensor is added to `scales`, which is None for one that has no single scale.
    """
    if isinstance(value, torch.Tensor):
        scales.add(scale_of(value))
        return _outline_of_tensor(value)
    if isinstance(value, (list, tuple)):
        return tuple(outline(item, scales) for item in value[:_MAX_ITEMS])
    if isinstance(value, dict):
        return tuple(value), tuple(outline(item, scales) for item in value.values())
    if type(value) in (int, float):
        return type(value).__name__, value == 0, value == 1  # Most defaults are one of these two.
    if isinstance(value, _KEPT_AS_THEY_ARE):
        return value
    return type(value).__name__


def _outline_of_tensor(tensor: torch.Tensor) -> Hashable:
    return (
        id(type(tensor)),
        tensor.dtype,
        tensor.layout,
        tensor.device,
        tensor.is_nested,
        tensor.dim(),
        tensor.requires_grad,
        traits(tensor),
    )
