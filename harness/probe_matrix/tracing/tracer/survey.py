"""Finds out what kind of model a call failed in, since that decides which remedies would work."""

from __future__ import annotations

import itertools
import threading
import traceback
import weakref
from dataclasses import replace
from typing import Any

from torch import fx, nn
from torch.ao import quantization
from torch.ao.nn import quantized

from probe_matrix.tracing.tracer.events import Event, Failed, Sink, Surveyed, Traceable
from probe_matrix.tracing.tracer.places import Stack, live_stack, modules_on, place_of
from probe_matrix.tracing.tracer.shared.copying import copy_of
from probe_matrix.tracing.tracer.silence import silenced
from probe_matrix.tracing.tracer.standins import describe_uncaught

# These models are kept alive until the run ends.
_MAX_TRACED = 16
_FX_LOCK = threading.RLock()  # FX patches `nn.Module`, and puts back what it found.
_LINEAR = (nn.Linear, quantized.Linear)
_CONVOLUTIONS = (nn.modules.conv._ConvNd, quantized.modules.conv._ConvNd)


class ModelSurvey:
    """Passes events on, and adds to each failure what is known of its model."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._counter = itertools.count()
        self._alive: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._numbers: dict[int, int] = {}
        self._to_trace: dict[int, Any] = {}
        self._stuck = False

    def report(self, event: Event) -> None:
        self._sink(self._with_model(event, live_stack()) if isinstance(event, Failed) else event)

    def report_uncaught(self, error: BaseException) -> None:
        """Names the cause of an error that was raised outside any call into PyTorch."""
        raised = list(traceback.walk_tb(error.__traceback__))[::-1]
        # The compiler's refusals name operators too, which run well without it.
        is_compilers = type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
        if raised and not self._stuck and not is_compilers:
            stack = [*raised, *live_stack()]
            failure = describe_uncaught(error, raised[0][0].f_code, place_of(stack))
            if failure:
                self._sink(self._with_model(failure, stack))

    def finish(self) -> None:
        """FX patches every module while it traces, so this waits until the script has ended."""
        while self._to_trace:
            number, model = self._to_trace.popitem()
            if _traces(model):
                self._sink(Traceable(number))

    def _with_model(self, failure: Failed, stack: Stack) -> Failed:
        self._stuck = self._stuck or failure.stand_in is None
        modules = modules_on(stack)
        if not modules:
            return failure
        layer, model = modules[0], modules[-1]
        if id(model) not in self._alive:
            self._alive[id(model)], self._numbers[id(model)] = model, next(self._counter)
            self._sink(_survey(self._numbers[id(model)], model))
        number = self._numbers[id(model)]
        fx_may_help = failure.place.library_file and "uantized" in failure.key + failure.op
        if fx_may_help and len(self._to_trace) < _MAX_TRACED:
            self._to_trace[number] = model
        convertible = type(layer) in quantization.get_default_static_quant_module_mappings()
        return replace(failure, model=number, convertible=convertible)


def _survey(number: int, model: Any) -> Surveyed:
    modules = list(model.modules())
    names = sorted({base.__name__ for each in set(map(type, modules)) for base in each.__mro__})
    attends = any("attention" in name.lower() or "attn" in name.lower() for name in names)
    # A U-Net has attention too, but its work is in convolutions.
    linear = sum(isinstance(module, _LINEAR) for module in modules)
    convolutions = sum(isinstance(module, _CONVOLUTIONS) for module in modules)
    return Surveyed(number, tuple(names), is_transformer=attends and linear >= convolutions)


class _OneThreadTracer(fx.Tracer):  # type: ignore[misc]
    """FX sends the modules of every thread through its tracer. This one lets the others pass."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()

    def call_module(self, module: Any, forward: Any, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        return super().call_module(module, forward, args, kwargs)

    def getattr(self, name: str, value: Any, cache: Any) -> Any:
        if threading.get_ident() != self._thread:
            return value
        return super().getattr(name, value, cache)


def _traces(model: Any) -> bool:
    """Whether FX can trace the model. Its float original has the same Python code."""
    while isinstance(model, quantization.QuantWrapper):
        model = model.module
    # Tracing leaves proxies in whatever `forward` assigns to, so it gets a copy. FX never touches
    # parameters or enters a quantized layer, and those are the costly parts.
    packed = (each for each in model.modules() if type(each).__module__.startswith("torch.ao.nn."))
    with _FX_LOCK, silenced("stdout", "stderr"):
        try:
            _OneThreadTracer().trace(copy_of(model, sharing=[*model.parameters(), *packed]))
        except Exception:
            return False
    return True
