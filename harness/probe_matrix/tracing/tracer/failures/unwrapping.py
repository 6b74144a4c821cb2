"""Turns a tensor subclass into a plain tensor for a stand-in, and the stand-in's result back."""

from __future__ import annotations

from contextlib import suppress

import torch

from probe_matrix.tracing.tracer.reading.subclasses import (
    DISTRIBUTED,
    JAGGED,
    MASKED,
    is_subclass,
    subclass_key,
)

# The ways back to a plain tensor: DTensor's, then those of torchao's classes.
_TO_PLAIN = ("full_tensor", "get_original_weight", "to_original_precision", "dequantize")


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_nested:
        return torch.nested.to_padded_tensor(tensor, 0.0)
    if subclass_key(tensor) == MASKED:
        return tensor.to_tensor(0)
    for name in _TO_PLAIN:
        with suppress(Exception):
            plain = getattr(tensor, name)()
            if not is_subclass(plain):
                return plain
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def wrapped_like(original: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """`result` in the class of `original`, where the calls that follow will expect that."""
    key = subclass_key(original)
    if key == DISTRIBUTED:
        return type(original).from_local(result, original.device_mesh, run_check=False)
    if key == MASKED and result.shape == original.shape:
        return type(original)(result.detach(), original.get_mask())
    if key == JAGGED:
        lengths = original.offsets().diff().tolist()
        if result.shape[:2] == (len(lengths), max(lengths)):
            values = torch.cat([part[:length] for part, length in zip(result, lengths)])
            # The same offsets, or the two would not count as having the same shape.
            return torch.nested.nested_tensor_from_jagged(values, original.offsets())
    return result
