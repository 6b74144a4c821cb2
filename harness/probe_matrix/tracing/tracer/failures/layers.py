"""Gets past the failures of converted models that happen in Python, before any call into PyTorch.

`convert` turns a layer's `weight` into a method, and deletes the weights of attention. Code that
reads them raises an error which no mode sees, so the attributes themselves are watched. Nothing
here replaces a function that TorchScript compiles.
"""

from __future__ import annotations

import inspect
import os
import sys
from contextlib import ExitStack
from types import CodeType, FunctionType
from typing import Any, Iterator

import torch
from torch import nn
from torch.ao.nn import quantized

from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.tracing.tracer.events import LayerFault
from probe_matrix.tracing.tracer.failures.faults import current_layer_watch
from probe_matrix.tracing.tracer.failures.weights import WatchedWeight
from probe_matrix.tracing.tracer.reading.calls import Function
from probe_matrix.tracing.tracer.reading.tensors import dtype_name
from probe_matrix.tracing.tracer.shared.packed import dequantized, is_quantized
from probe_matrix.tracing.tracer.shared.trees import leaves, map_leaves
from probe_matrix.tracing.tracer.watching.patches import replaced, shared_patch

_TRANSFORMER = nn.modules.transformer.__file__
# PyTorch's own code that expects `weight` to be a method.
_KNOWS_THE_METHODS = tuple(
    os.path.join(os.path.dirname(torch.__file__), folder, "") for folder in ("ao", "jit", "fx")
)


@shared_patch
def hooking_layers() -> Iterator[None]:
    with ExitStack() as stack:
        for layer in set(filter(inspect.isclass, vars(quantized).values())):
            for name in ("weight", "bias"):
                method = vars(layer).get(name)
                if inspect.isfunction(method):
                    stack.enter_context(replaced(layer, name, _WatchedMethod(method)))
        attention = quantized.MultiheadAttention
        stack.enter_context(replaced(attention, "__getattr__", _attention_getattr()))
        stack.enter_context(replaced(nn.RNNBase, "__call__", _rnn_call()))
        yield


@shared_patch
def hooking_finfo() -> Iterator[None]:
    """No other thread can compile `torch.finfo` meanwhile, so this waits for a quantized dtype."""
    with replaced(torch, "finfo", _watched_finfo(torch.finfo)):
        yield


class _WatchedMethod:
    """Takes the place of `weight` or `bias` in a quantized layer's class."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    def __get__(self, layer: nn.Module | None, owner: type | None = None) -> object:
        method: Any = self._function.__get__(layer, owner)
        reader = sys._getframe(1)
        if layer is None or reader.f_code.co_filename.startswith(_KNOWS_THE_METHODS):
            return method
        watch = current_layer_watch()
        if watch is None:
            return method
        if reader.f_code.co_filename != _TRANSFORMER:
            return WatchedWeight(method, watch)
        # Under any mode, the layer declines its fast path just before it would ask its weights for
        # their device. So that is asked here, to get the error that the script would get.
        try:
            return getattr(method, _question_of_fast_path(reader.f_code))
        except AttributeError as error:
            watch.report_fast_path(reader, LayerFault.FAST_PATH_METHOD, error)
            return method


def _question_of_fast_path(forward: CodeType) -> str:
    """The attribute that this release reads first, in a generator expression inside `forward`."""
    for constant in forward.co_consts:
        if "is_cuda" in getattr(constant, "co_names", ()):
            return "is_cuda"
    return "device"


def _attention_getattr() -> Function:
    """A transformer's fast path reads `in_proj_weight`. None makes it take the slow one."""

    def __getattr__(attention: nn.Module, name: str) -> object:
        try:
            return nn.Module.__getattr__(attention, name)
        except AttributeError as error:
            reader = sys._getframe(1)
            if not name.startswith("in_proj_") or reader.f_code.co_filename != _TRANSFORMER:
                raise
            watch = current_layer_watch()
            if watch is None:
                raise
            watch.report_fast_path(reader, LayerFault.ATTENTION_WITHOUT_WEIGHTS, error)
            return None

    return __getattr__


def _rnn_call() -> Function:
    """A float LSTM, GRU or RNN uses its input's dtype in Python, on several lines."""

    def __call__(self: nn.Module, *args: object, **kwargs: object) -> object:
        given = next(filter(is_quantized, leaves((args, kwargs))), None)
        if given is None:
            return nn.Module.__call__(self, *args, **kwargs)
        watch = current_layer_watch()
        if watch:
            try:
                with torch._C.DisableTorchFunction():
                    return nn.Module.__call__(self, *args, **kwargs)
            except (ValueError, RuntimeError) as error:
                name = f"nn.{type(self).__name__}"
                watch.report(LayerFault.WANTS_FLOAT, name, given.dtype, error)
            args, kwargs = map_leaves(dequantized, (args, kwargs))
        return nn.Module.__call__(self, *args, **kwargs)

    return __call__


def _watched_finfo(real: type) -> type:
    """Attention masks are filled with `torch.finfo(x.dtype).min`.

    The replacement is a class too, so that `isinstance(info, torch.finfo)` still works.
    """

    class Watched(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real)

        def __call__(cls, *args: object, **kwargs: object) -> object:
            try:
                return real(*args, **kwargs)
            except TypeError as error:
                watch = current_layer_watch()
                if watch is None or not args or dtype_name(args[0]) not in QUANTIZED:
                    raise
                watch.report(LayerFault.WANTS_FLOAT, "torch.finfo", args[0], error)
                return real(torch.float32)

    return Watched("finfo", (), {"__module__": "torch"})
