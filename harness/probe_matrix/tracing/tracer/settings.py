"""The global settings that decide which path a call takes on CUDA, and whether it is allowed."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import torch

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
# Each switch is read by `torch._C._get_NAME`, and written by the function beside it.
_SWITCHES = {
    "cudnn_enabled": "_set_cudnn_enabled",
    "flash_sdp_enabled": "_set_sdp_use_flash",
    "mem_efficient_sdp_enabled": "_set_sdp_use_mem_efficient",
    "math_sdp_enabled": "_set_sdp_use_math",
    "cudnn_sdp_enabled": "_set_sdp_use_cudnn",
    "overrideable_sdp_enabled": "_set_sdp_use_overrideable",
}
_READ_AND_WRITE = [
    (getattr(torch._C, f"_get_{name}"), getattr(torch._C, setter))
    for name, setter in _SWITCHES.items()
    if hasattr(torch._C, f"_get_{name}") and hasattr(torch._C, setter)
]


class TorchSettings(NamedTuple):
    grad_enabled: bool
    autocast: Any  # The dtype, or None where autocast is off.
    default_dtype: Any
    deterministic: bool
    workspace: str | None  # Deterministic matrix products need it on some releases.
    switches: tuple[bool, ...]


def current_settings() -> TorchSettings:
    strict = torch._C._get_deterministic_algorithms()
    deterministic = strict and not torch._C._get_deterministic_algorithms_warn_only()
    return TorchSettings(
        torch.is_grad_enabled(),
        _cpu_autocast(),
        torch.get_default_dtype(),
        deterministic,
        os.environ.get(_WORKSPACE) if deterministic else None,
        tuple([read() for read, _ in _READ_AND_WRITE]),
    )


def apply_settings(settings: TorchSettings) -> None:
    """All but autocast, which must be off again in a backward pass."""
    torch.set_grad_enabled(settings.grad_enabled)
    torch.set_default_dtype(settings.default_dtype)
    torch._C._set_deterministic_algorithms(settings.deterministic)
    if settings.workspace:
        os.environ[_WORKSPACE] = settings.workspace
    for (_, write), value in zip(_READ_AND_WRITE, settings.switches):
        write(value)


def _cpu_autocast() -> Any:
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
