"""Hooks into the layers that have a fused path. See Note [Code that a mode would change]."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Iterator

import torch
from torch import nn

from probe_matrix.tracing.tracer.detours.unwatched import Detour, UnwatchedCalls
from probe_matrix.tracing.tracer.keeping.recording import CallRecorder
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.scope import is_repaired
from probe_matrix.tracing.tracer.shared.trees import tensors_in
from probe_matrix.tracing.tracer.watching.patches import replaced, shared_patch
from probe_matrix.tracing.tracer.watching.watches import Manner, current_watch

_LAYERS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)


@shared_patch
def hooking_fused_layers() -> Iterator[None]:
    with ExitStack() as stack:
        for layer in _LAYERS:
            stack.enter_context(replaced(layer, "__call__", __call__))
        yield


def __call__(self: nn.Module, *args: object, **kwargs: object) -> object:
    """It has the name of the method that it replaces, by which `scope` knows a running model."""
    if _is_compiling():
        return nn.Module.__call__(self, *args, **kwargs)
    watch = current_watch()
    if watch is None or watch.manner is Manner.UNWATCHED or not _may_be_fused(self, (args, kwargs)):
        return nn.Module.__call__(self, *args, **kwargs)
    is_stock = _is_stock(self)
    recorder: CallRecorder | None = watch.tracer.recorder
    if recorder and is_stock:
        recorder.note_layer(self, args, kwargs)
    if watch.manner is not Manner.WATCHED:
        return nn.Module.__call__(self, *args, **kwargs)  # It is inside another detour.
    name = f"nn.{type(self).__name__}"
    call = TracedCall(name, partial(nn.Module.__call__, self), args, kwargs)
    state = None if is_stock else self
    unwatched: UnwatchedCalls = watch.tracer.unwatched
    detour = Detour(call, subject=(name, id(self)), state=state, is_compiled=False)
    if watch.tracer.models is None:
        return unwatched.run(detour)
    with watch.tracer.models.running(self, args, kwargs):
        return unwatched.run(detour)


def _may_be_fused(layer: nn.Module, inputs: object) -> bool:
    """In inference only. What a quantized layer does on that path, `failures.layers` works out."""
    if layer.training or not torch._C._is_torch_function_mode_enabled() or is_repaired():
        return False
    given = tensors_in(inputs)
    if not given:
        return False  # FX is tracing it.
    if any(type(part).__module__.startswith("torch.ao.") for part in layer.modules()):
        return False
    if not torch.is_grad_enabled():
        return True
    with torch._C.DisableTorchFunction():
        return not any(tensor.requires_grad for tensor in [*layer.parameters(), *given])


def _is_stock(layer: nn.Module) -> bool:
    """Whether it runs only PyTorch's own code."""
    for part in layer.modules():
        has_hooks = part._forward_hooks or part._forward_pre_hooks
        has_own_activation = getattr(part, "activation_relu_or_gelu", None) == 0
        if has_hooks or has_own_activation or not type(part).__module__.startswith("torch.nn."):
            return False
    return True
