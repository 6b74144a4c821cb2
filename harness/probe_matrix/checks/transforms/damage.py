"""An exporter that fails may leave a mode on, or a key off. Every later call would then fail."""

from __future__ import annotations

import torch

_STATES = (
    "_dispatch_tls_local_include_set",
    "_dispatch_tls_local_exclude_set",
    "_len_torch_dispatch_stack",
    "_len_torch_function_stack",
    "_is_torch_function_enabled",
    "_are_functorch_transforms_active",
    "_is_tracing",
)


def dispatch_state() -> list[str]:
    """A process in which a transform has changed this must not be used again."""
    return [str(getattr(torch._C, name)()) for name in _STATES if hasattr(torch._C, name)]
