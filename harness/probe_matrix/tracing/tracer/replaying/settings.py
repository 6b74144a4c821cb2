"""The global settings that decide which path a call takes on CUDA, and whether it is allowed."""

from __future__ import annotations

import os
from typing import Callable, NamedTuple

import torch

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
# The functions of `torch._C` that read and write each switch. Older releases lack some.
_SWITCH_NAMES = {
    "_get_cudnn_enabled": "_set_cudnn_enabled",
    "_get_flash_sdp_enabled": "_set_sdp_use_flash",
    "_get_mem_efficient_sdp_enabled": "_set_sdp_use_mem_efficient",
    "_get_math_sdp_enabled": "_set_sdp_use_math",
    "_get_cudnn_sdp_enabled": "_set_sdp_use_cudnn",
    "_get_overrideable_sdp_enabled": "_set_sdp_use_overrideable",
}


class _Switch(NamedTuple):
    read: Callable[[], bool]
    write: Callable[[bool], None]


_SWITCHES = [
    _Switch(getattr(torch._C, getter), getattr(torch._C, setter))
    for getter, setter in _SWITCH_NAMES.items()
    if hasattr(torch._C, getter) and hasattr(torch._C, setter)
]


class TorchSettings(NamedTuple):
    grad_enabled: bool
    autocast: torch.dtype | None  # None where autocast is off.
    default_dtype: torch.dtype
    deterministic: bool
    workspace: str | None  # Deterministic matrix products need it on some releases.
    switches: tuple[bool, ...]


def current_settings() -> TorchSettings:
    deterministic = (
        torch._C._get_deterministic_algorithms()
        and not torch._C._get_deterministic_algorithms_warn_only()
    )
    return TorchSettings(
        grad_enabled=torch.is_grad_enabled(),
        autocast=_cpu_autocast(),
        default_dtype=torch.get_default_dtype(),
        deterministic=deterministic,
        workspace=os.environ.get(_WORKSPACE) if deterministic else None,
        switches=tuple([switch.read() for switch in _SWITCHES]),
    )


def apply_settings(settings: TorchSettings) -> None:
    """All but autocast, which must be off again in a backward pass."""
    torch.set_grad_enabled(settings.grad_enabled)
    torch.set_default_dtype(settings.default_dtype)
    torch._C._set_deterministic_algorithms(settings.deterministic)
    if settings.workspace:
        os.environ[_WORKSPACE] = settings.workspace
    for switch, value in zip(_SWITCHES, settings.switches):
        switch.write(value)


def _cpu_autocast() -> torch.dtype | None:
    if hasattr(torch, "get_autocast_dtype"):
        if torch.is_autocast_enabled("cpu"):
            return torch.get_autocast_dtype("cpu")
    elif torch.is_autocast_cpu_enabled():
        return torch.get_autocast_cpu_dtype()
    return None
