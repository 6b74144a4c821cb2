"""Names the key and the dtype of a tensor, and picks the tensor that stands for a call."""

from __future__ import annotations

import torch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.core.dtypes import normalise_dtype
from probe_matrix.core.keys import Key, TensorKind


def key_of(tensor: torch.Tensor) -> Key:
    return Key(kind_of(tensor), tensor.device.type)


def dtype_name(dtype: torch.dtype) -> str:
    return normalise_dtype(str(dtype))


def is_inexact(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def leading(tensors: list[torch.Tensor]) -> torch.Tensor:
    """The tensor whose key and dtype are reported for a call: the one that selects the kernel."""
    return max(tensors, key=_claim_to_lead)


def _claim_to_lead(tensor: torch.Tensor) -> tuple[bool, ...]:
    """Masks and indices come last, as do the CPU scalars that operators accept on any device."""
    return (
        kind_of(tensor) is not TensorKind.DENSE,
        tensor.device.type != "cpu",
        tensor.dim() > 0,
        is_inexact(tensor),
    )
