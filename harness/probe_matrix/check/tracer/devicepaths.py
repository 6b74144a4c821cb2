"""Watches the Python code of PyTorch's that would do something else on a device."""

from __future__ import annotations

import functools
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator
from unittest.mock import patch

import torch
from torch import nn

from probe_matrix.check.tracer.events import Branch
from probe_matrix.check.tracer.places import Owner, is_repaired, owner_of
from probe_matrix.check.tracer.recording import CallRecorder
from probe_matrix.check.tracer.scope import calling_frame

_HAVE_FUSED_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


@contextmanager
def watching_device_paths(recorder: CallRecorder) -> Iterator[None]:
    replacements: list[tuple[Any, str, Any]] = [
        *((layer, "__call__", _layer_call(recorder)) for layer in _HAVE_FUSED_PATHS),
        (torch.autocast, "__init__", _autocast_init(recorder)),
    ]
    if hasattr(torch.utils, "swap_tensors"):
        replacements.append((torch.utils, "swap_tensors", _swap_tensors(recorder)))
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(patch.object(owner, name, replacement))
        yield


def _layer_call(recorder: CallRecorder) -> Any:
    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_watched = torch._C._is_torch_function_mode_enabled() and not is_repaired()
        if is_watched and _may_be_fused(self):
            recorder.note_layer(self, args, kwargs)
        return nn.Module.__call__(self, *args, **kwargs)

    return __call__


def _may_be_fused(layer: Any) -> bool:
    """Only PyTorch's own float layers are fused, in inference, and not if they have hooks."""
    if layer.training:
        return False
    for part in layer.modules():
        is_stock = type(part).__module__.startswith("torch.nn.")
        if not is_stock or part._forward_hooks or part._forward_pre_hooks:
            return False
        if getattr(part, "activation_relu_or_gelu", None) == 0:
            return False
    with torch._C.DisableTorchFunction():
        return not (torch.is_grad_enabled() and any(p.requires_grad for p in layer.parameters()))


def _autocast_init(recorder: CallRecorder) -> Any:
    """Without a GPU, PyTorch switches CUDA's autocast off, so the calls keep their dtypes."""
    real = torch.autocast.__init__

    @functools.wraps(real)
    def __init__(autocast: Any, *args: Any, **kwargs: Any) -> None:
        real(autocast, *args, **kwargs)
        enabled = args[2] if len(args) > 2 else kwargs.get("enabled", True)
        filename = calling_frame().f_code.co_filename
        is_asked_for = owner_of(filename) is not Owner.TORCH or "autocast_mode" in filename
        if enabled and autocast.device == "cuda" and not autocast._enabled and is_asked_for:
            recorder.note_branch(Branch.AUTOCAST)

    return __init__


def _swap_tensors(recorder: CallRecorder) -> Any:
    """It refuses tensors to which there is a weak reference, and a mark is one."""
    real = torch.utils.swap_tensors

    @functools.wraps(real)
    def swap_tensors(t1: Any, t2: Any) -> None:
        recorder.whereabouts.forget(t1)
        recorder.whereabouts.forget(t2)
        real(t1, t2)

    return swap_tensors
