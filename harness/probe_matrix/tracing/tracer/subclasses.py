"""Names a tensor subclass, and turns one into a plain tensor and back."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch

# The ways back to a plain tensor: DTensor's, then those of torchao's classes.
_TO_PLAIN = ("full_tensor", "get_original_weight", "to_original_precision", "dequantize")
_KEYS = {"NestedTensor": "Jagged", "MaskedTensor": "MaskedTensor", "DTensor": "DTensor"}


def is_fake(value: Any) -> bool:
    """As under `FakeTensorMode` and `torch.export`, which wraps it in a FunctionalTensor too."""
    return type(value).__name__ in ("FakeTensor", "FunctionalTensor")


def is_subclass(value: Any) -> bool:
    """Whether it is a tensor that implements operators itself."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        and not is_fake(value)
    )


def subclass_key(tensor: Any) -> str | None:
    """None for a class that is neither PyTorch's nor torchao's."""
    package, name = type(tensor).__module__.partition(".")[0], type(tensor).__name__
    if package == "torchao":
        return f"torchao.{name}"
    return _KEYS.get(name) if package == "torch" else None


def plain(tensor: Any) -> Any:
    if tensor.is_nested:
        return torch.nested.to_padded_tensor(tensor, 0.0)
    if subclass_key(tensor) == "MaskedTensor":
        return tensor.to_tensor(0)
    for name in _TO_PLAIN:
        with suppress(Exception):
            unwrapped = getattr(tensor, name)()
            if not is_subclass(unwrapped):
                return unwrapped
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def like(original: Any, result: Any) -> Any:
    """`result` in the class of `original`, where the calls that follow will expect that."""
    key = subclass_key(original)
    if key == "DTensor":
        return type(original).from_local(result, original.device_mesh, run_check=False)
    if key == "MaskedTensor" and result.shape == original.shape:
        return type(original)(result.detach(), original.get_mask())
    if key == "Jagged":
        lengths = original.offsets().diff().tolist()
        if result.shape[:2] == (len(lengths), max(lengths)):
            values = torch.cat([part[:length] for part, length in zip(result, lengths)])
            # The same offsets, or the two would not count as having the same shape.
            return torch.nested.nested_tensor_from_jagged(values, original.offsets())
    return result
