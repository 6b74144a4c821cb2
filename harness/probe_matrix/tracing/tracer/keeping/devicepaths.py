"""Watches the Python code of PyTorch's that would do something else on a device."""

from __future__ import annotations

import functools
from contextlib import ExitStack
from typing import Iterator

import torch

from probe_matrix.tracing.tracer.events import Branch
from probe_matrix.tracing.tracer.keeping.recording import CallRecorder
from probe_matrix.tracing.tracer.reading.callers import calling_frame
from probe_matrix.tracing.tracer.reading.calls import Function
from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of
from probe_matrix.tracing.tracer.watching.patches import Real, shared_patch, wrapped_by
from probe_matrix.tracing.tracer.watching.watches import current_tracer


@shared_patch
def hooking_device_paths() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(wrapped_by(torch.autocast, "__init__", _noting_cuda_autocast))
        if hasattr(torch.utils, "swap_tensors"):
            stack.enter_context(wrapped_by(torch.utils, "swap_tensors", _forgetting_marks))
        yield


def _current_recorder() -> CallRecorder | None:
    tracer = current_tracer()
    if tracer is None:
        return None
    recorder: CallRecorder | None = tracer.recorder
    return recorder


def _noting_cuda_autocast(real: Real) -> Function:
    """Without a GPU, PyTorch switches CUDA's autocast off, so the calls keep their dtypes."""

    @functools.wraps(real)
    def __init__(autocast: torch.autocast, *args: object, **kwargs: object) -> None:
        real(autocast, *args, **kwargs)
        recorder = _current_recorder()
        if not recorder:
            return
        enabled = args[2] if len(args) > 2 else kwargs.get("enabled", True)
        was_switched_off = enabled and autocast.device == "cuda" and not autocast._enabled
        # `torch.cuda.amp.autocast` passes the script's wish on. PyTorch's other uses are its own.
        filename = calling_frame().f_code.co_filename
        is_asked_for = owner_of(filename) is not Owner.TORCH or "autocast_mode" in filename
        if was_switched_off and is_asked_for:
            recorder.note_branch(Branch.AUTOCAST)

    return __init__


def _forgetting_marks(real: Real) -> Function:
    """`swap_tensors` refuses tensors to which there is a weak reference, and a mark is one."""

    @functools.wraps(real)
    def swap_tensors(t1: torch.Tensor, t2: torch.Tensor) -> None:
        recorder = _current_recorder()
        if recorder:
            recorder.whereabouts.forget(t1)
            recorder.whereabouts.forget(t2)
        real(t1, t2)

    return swap_tensors
