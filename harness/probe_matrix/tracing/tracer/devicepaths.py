"""Watches the Python code of PyTorch's that would do something else on a device."""

from __future__ import annotations

import functools
from contextlib import ExitStack
from typing import Any, Iterator

import torch

from probe_matrix.tracing.tracer.events import Branch
from probe_matrix.tracing.tracer.patches import replaced, shared_patch
from probe_matrix.tracing.tracer.places import Owner, owner_of
from probe_matrix.tracing.tracer.scope import calling_frame
from probe_matrix.tracing.tracer.watches import current_tracer


@shared_patch
def hooking_device_paths() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(replaced(torch.autocast, "__init__", _autocast_init()))
        if hasattr(torch.utils, "swap_tensors"):
            stack.enter_context(replaced(torch.utils, "swap_tensors", _swap_tensors()))
        yield


def _recorder() -> Any:
    tracer = current_tracer()
    return tracer and tracer.recorder


def _autocast_init() -> Any:
    """Without a GPU, PyTorch switches CUDA's autocast off, so the calls keep their dtypes."""
    real = torch.autocast.__init__

    @functools.wraps(real)
    def __init__(autocast: Any, *args: Any, **kwargs: Any) -> None:
        real(autocast, *args, **kwargs)
        recorder = _recorder()
        if not recorder:
            return
        enabled = args[2] if len(args) > 2 else kwargs.get("enabled", True)
        filename = calling_frame().f_code.co_filename
        is_asked_for = owner_of(filename) is not Owner.TORCH or "autocast_mode" in filename
        if enabled and autocast.device == "cuda" and not autocast._enabled and is_asked_for:
            recorder.note_branch(Branch.AUTOCAST)

    return __init__


def _swap_tensors() -> Any:
    """It refuses tensors to which there is a weak reference, and a mark is one."""
    real = torch.utils.swap_tensors

    @functools.wraps(real)
    def swap_tensors(t1: Any, t2: Any) -> None:
        recorder = _recorder()
        if recorder:
            recorder.whereabouts.forget(t1)
            recorder.whereabouts.forget(t2)
        real(t1, t2)

    return swap_tensors
