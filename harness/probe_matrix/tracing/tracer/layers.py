"""Gets past the failures of converted models that happen in Python, before any call into PyTorch.

`convert` turns a layer's `weight` into a method, and deletes the weights of attention. Code that
reads them raises an error which no mode sees, so the attributes themselves are watched. Nothing
here replaces a function that TorchScript compiles.
"""

from __future__ import annotations

import dis
import inspect
import operator
import os
import sys
import threading
from contextlib import ExitStack
from types import FrameType, MethodType
from typing import Any, Callable, Iterator
from weakref import WeakSet

import torch
from torch import nn
from torch.ao.nn import quantized

from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.tracing.tracer.events import Failed, LayerFault, Sink, StandIn, Uncalibrated
from probe_matrix.tracing.tracer.inputs import scale_of
from probe_matrix.tracing.tracer.patches import replaced, shared_patch
from probe_matrix.tracing.tracer.places import (
    current_place,
    is_repaired,
    is_set_up,
    live_stack,
    modules_on,
)
from probe_matrix.tracing.tracer.standins import message_of
from probe_matrix.tracing.tracer.tensors import dtype_name, leaves, map_leaves
from probe_matrix.tracing.tracer.watches import current_tracer

_TRANSFORMER = nn.modules.transformer.__file__
_KNOWS_THE_METHODS = tuple(
    os.path.join(os.path.dirname(torch.__file__), folder, "") for folder in ("ao", "jit", "fx")
)


class LayerWatch:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._thread = threading.local()
        self._uncalibrated: WeakSet[Any] = WeakSet()
        self._programs: set[int] = set()  # The TorchScript programs that were called, by `id`.

    def report(self, fault: LayerFault, op: str, dtype: Any, error: Exception) -> None:
        about = op, op, "QuantizedCPU", dtype_name(dtype), type(error).__name__, message_of(error)
        self._sink(Failed(current_place(), *about, _STAND_INS[fault], fault=fault))

    def report_fast_path(self, reader: FrameType, fault: LayerFault, error: Exception) -> None:
        """Only the first of the attributes that a `forward` reads would have raised."""
        if getattr(self._thread, "reader", None) is not reader:
            self._thread.reader = reader
            name = f"nn.{type(reader.f_locals['self']).__name__}"
            self.report(fault, name, torch.qint8, error)

    def note_calibration(self, function: Any, result: Any) -> None:
        """Reports a quantized layer that ran with the scale of an observer that saw no data.

        It is judged as it runs, not when it is converted, because that is also done without
        calibration so that a calibrated state_dict can be loaded.
        """
        quantizes = function is torch.quantize_per_tensor or hasattr(function, "_op")
        if quantizes and type(result) is torch.Tensor and scale_of(result) == 1:
            layer = next(iter(modules_on(live_stack())), None)
            converted = type(layer).__module__.startswith("torch.ao.nn.") and not is_set_up()
            if converted and result.q_zero_point() == 0 and layer not in self._uncalibrated:
                self._uncalibrated.add(layer)
                self._sink(Uncalibrated(current_place(), isinstance(layer, quantized.Quantize)))

    def is_new_quantized_program(self, program: Any) -> bool:
        """A TorchScript program has no layers to judge, so its operators have to be seen once."""
        if id(program) in self._programs:
            return False
        self._programs.add(id(program))
        return "quantized::" in str(getattr(program, "inlined_graph", ""))

    def note_scripted_calibration(self, op: str, result: Any) -> None:
        has_scale = op.startswith("quantized::") and type(result) is torch.Tensor
        if has_scale and scale_of(result) == 1 and result.q_zero_point() == 0:
            self._sink(Uncalibrated(current_place(), is_stub=False))


@shared_patch
def hooking_layers() -> Iterator[None]:
    replacements: list[tuple[Any, str, Any]] = [
        (layer, name, _WatchedMethod(vars(layer)[name]))
        for layer in set(filter(inspect.isclass, vars(quantized).values()))
        for name in ("weight", "bias")
        if inspect.isfunction(vars(layer).get(name))
    ]
    replacements += [
        (quantized.MultiheadAttention, "__getattr__", _attention_getattr()),
        (nn.RNNBase, "__call__", _rnn_call()),
    ]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(replaced(owner, name, replacement))
        yield


@shared_patch
def hooking_finfo() -> Iterator[None]:
    """No other thread can compile `torch.finfo` meanwhile, so this waits for a quantized dtype."""
    with replaced(torch, "finfo", _finfo()):
        yield


def _layer_watch() -> LayerWatch | None:
    tracer = current_tracer()
    return tracer.layers if tracer and not is_repaired() else None


def _attention_getattr() -> Any:
    def __getattr__(attention: Any, name: str) -> Any:
        try:
            return nn.Module.__getattr__(attention, name)
        except AttributeError as error:
            reader = sys._getframe(1)
            in_fast_path = reader.f_code.co_filename == _TRANSFORMER
            watch = _layer_watch()
            if not (name.startswith("in_proj_") and in_fast_path and watch):
                raise
            watch.report_fast_path(reader, LayerFault.ATTENTION_WITHOUT_WEIGHTS, error)
            return None

    return __getattr__


def _rnn_call() -> Any:
    """A float LSTM, GRU or RNN uses its input's dtype in Python, on several lines."""

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = next(filter(_is_quantized, leaves((args, kwargs))), None)
        watch = None if given is None else _layer_watch()
        if given is not None and watch:
            try:
                with torch._C.DisableTorchFunction():
                    return nn.Module.__call__(self, *args, **kwargs)
            except (ValueError, RuntimeError) as error:
                name = f"nn.{type(self).__name__}"
                watch.report(LayerFault.WANTS_FLOAT, name, given.dtype, error)
            args, kwargs = map_leaves(_dequantized, (args, kwargs))
        return nn.Module.__call__(self, *args, **kwargs)

    return __call__


def _finfo() -> Any:
    """Attention masks are filled with `torch.finfo(x.dtype).min`."""
    real = torch.finfo

    class Watched(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            try:
                return real(*args, **kwargs)
            except TypeError as error:
                watch = _layer_watch()
                if not (watch and args and dtype_name(args[0]) in QUANTIZED):
                    raise
                watch.report(LayerFault.WANTS_FLOAT, "torch.finfo", args[0], error)
                return real(torch.float32)

    return Watched("finfo", (), {"__module__": "torch"})


_STAND_INS = {
    LayerFault.WEIGHT_IS_METHOD: StandIn.UNPACK,
    LayerFault.FAST_PATH_METHOD: StandIn.SLOW_PATH,
    LayerFault.ATTENTION_WITHOUT_WEIGHTS: StandIn.SLOW_PATH,
    LayerFault.WANTS_FLOAT: StandIn.DEQUANTIZE,
}


def _is_quantized(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_quantized


def _dequantized(value: Any) -> Any:
    return value.dequantize() if _is_quantized(value) else value


class _WatchedMethod:
    """The `weight` or `bias` of a quantized layer's class."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __get__(self, layer: Any, owner: Any = None) -> Any:
        method, reader = self._function.__get__(layer, owner), sys._getframe(1)
        if layer is None or reader.f_code.co_filename.startswith(_KNOWS_THE_METHODS):
            return method
        watch = _layer_watch()
        if watch is None:
            return method
        if reader.f_code.co_filename != _TRANSFORMER:
            return PackedWeight(method, watch)
        # Under any mode, the layer declines its fast path just before it would ask for the device.
        tests = (getattr(inner, "co_names", ()) for inner in reader.f_code.co_consts)
        try:
            return method.is_cuda if any("is_cuda" in names for names in tests) else method.device
        except AttributeError as error:
            watch.report_fast_path(reader, LayerFault.FAST_PATH_METHOD, error)
            return method


def _unary(function: Any) -> Any:
    return lambda *operands: with_weights(function, operands, {}, _run)


def _binary(function: Any) -> tuple[Any, Any]:
    return _unary(function), _unary(lambda right, left: function(left, right))


class PackedWeight:
    """Acts as the method. Where it is used as a tensor, it reports that and acts as the tensor."""

    def __init__(self, method: Any, watch: LayerWatch) -> None:
        self._method = method
        self._watch = watch

    def __call__(self) -> Any:
        return self._method()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return MethodType

    def __bool__(self) -> bool:
        return True

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._method.__reduce_ex__(protocol)

    def __getattr__(self, name: str) -> Any:
        caller = sys._getframe(1)
        # `hasattr(layer.weight, "dtype")` raises nothing, and must get the method's answer.
        spelled_out = dis.opname[caller.f_code.co_code[caller.f_lasti]].startswith("LOAD_")
        if spelled_out and hasattr(torch.Tensor, name):
            return with_weights(lambda weight: getattr(weight, name), (self,), {}, _run)
        return getattr(self._method, name)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return with_weights(func, args, kwargs or {}, _run)

    __getitem__, __len__, __neg__ = map(_unary, (operator.getitem, len, operator.neg))
    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __pow__, __rpow__ = _binary(operator.pow)
    __matmul__, __rmatmul__ = _binary(operator.matmul)


def _run(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def with_weights(function: Any, args: Any, kwargs: Any, run: Callable[[Any, Any, Any], Any]) -> Any:
    """Makes the call with methods, as the script would. If it fails, `run` makes it on tensors."""

    def changed(change: Callable[[Any], Any]) -> Any:
        return map_leaves(
            lambda each: change(each._method) if type(each) is PackedWeight else each,
            (tuple(args), kwargs),
        )

    try:
        return _run(function, *changed(lambda method: method))
    except (TypeError, AttributeError) as error:
        first = next(each for each in leaves((args, kwargs)) if type(each) is PackedWeight)
        layer, name = first._method.__self__, first._method.__name__
        op = f"{layer._get_name()}.{name}"
        first._watch.report(LayerFault.WEIGHT_IS_METHOD, op, layer.weight().dtype, error)
    return run(function, *changed(_unpacked))


def _unpacked(method: Any) -> Any:
    """As it would be if the layer had stayed in float."""
    tensor = method()
    return None if tensor is None else nn.Parameter(_dequantized(tensor), requires_grad=False)
