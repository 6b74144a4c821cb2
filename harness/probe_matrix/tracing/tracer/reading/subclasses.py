"""Recognises and names the tensor subclasses that implement operators themselves."""

from __future__ import annotations

import torch

JAGGED, MASKED, DISTRIBUTED = "Jagged", "MaskedTensor", "DTensor"
_KEYS = {"NestedTensor": JAGGED, "MaskedTensor": MASKED, "DTensor": DISTRIBUTED}  # By class.


def is_fake(value: object) -> bool:
    """As under `FakeTensorMode` and `torch.export`, which wraps it in a FunctionalTensor too."""
    return type(value).__name__ in ("FakeTensor", "FunctionalTensor")


def is_subclass(value: object) -> bool:
    """Whether it is a tensor that implements operators itself, and has real values."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        and not is_fake(value)
    )


def subclass_key(tensor: torch.Tensor) -> str | None:
    """What is reported in place of a key. None for a class of neither PyTorch nor torchao."""
    package = type(tensor).__module__.partition(".")[0]
    name = type(tensor).__name__
    if package == "torchao":
        return f"torchao.{name}"
    if package == "torch":
        return _KEYS.get(name)
    return None
