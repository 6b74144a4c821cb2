"""Hooks into the layers that have a fused path. See Note [Code that a mode would change]."""

from __future__ import annotations

import functools
from contextlib import ExitStack
from typing import Any, Iterator

import torch
from torch import nn

from probe_matrix.tracing.tracer.patches import replaced, shared_patch
from probe_matrix.tracing.tracer.places import is_repaired
from probe_matrix.tracing.tracer.tensors import TracedCall, tensors_in
from probe_matrix.tracing.tracer.unwatched import Detour
from probe_matrix.tracing.tracer.watches import Manner, current_watch

_LAYERS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)


@shared_patch
def hooking_fused_layers() -> Iterator[None]:
    with ExitStack() as stack:
        for layer in _LAYERS:
            stack.enter_context(replaced(layer, "__call__", __call__))
        yield


def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
    watch = None if _is_compiling() else current_watch()
    if watch is None or watch.manner is Manner.UNWATCHED or not _may_be_fused(self, (args, kwargs)):
        return nn.Module.__call__(self, *args, **kwargs)
    is_stock = _is_stock(self)
    if watch.tracer.recorder and is_stock:
        watch.tracer.recorder.note_layer(self, args, kwargs)
    if watch.manner is not Manner.WATCHED:
        return nn.Module.__call__(self, *args, **kwargs)
    name = f"nn.{type(self).__name__}"
    call = TracedCall(name, functools.partial(nn.Module.__call__, self), args, kwargs)
    subject = name, id(self)
    return watch.tracer.unwatched.run(Detour(call, subject, None if is_stock else self, False))


def _may_be_fused(layer: Any, inputs: Any) -> bool:
    """In inference only. What a quantized layer does on that path, `layers` works out."""
    if layer.training or not torch._C._is_torch_function_mode_enabled() or is_repaired():
        return False
    if not tensors_in(inputs):
        return False  # FX is tracing it.
    if any(type(part).__module__.startswith("torch.ao.") for part in layer.modules()):
        return False
    with torch._C.DisableTorchFunction():
        tensors = [*layer.parameters(), *tensors_in(inputs)]
        return not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))


def _is_stock(layer: Any) -> bool:
    """Whether it runs only PyTorch's own code."""
    return all(
        type(part).__module__.startswith("torch.nn.")
        and not (part._forward_hooks or part._forward_pre_hooks)
        and getattr(part, "activation_relu_or_gelu", None) != 0
        for part in layer.modules()
    )
