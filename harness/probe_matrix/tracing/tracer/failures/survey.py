"""Finds out what kind of model a call failed in, since that decides which remedies would work."""

from __future__ import annotations

import itertools
import threading
import traceback
from dataclasses import replace
from types import FrameType
from typing import Iterable
from weakref import WeakValueDictionary

from torch import fx, nn
from torch.ao import quantization
from torch.ao.nn import quantized

from probe_matrix.tracing.tracer.events import Event, Failed, Sink, Surveyed, Traceable
from probe_matrix.tracing.tracer.failures.reporting import describe_uncaught
from probe_matrix.tracing.tracer.reading.calls import Args, Function, Kwargs
from probe_matrix.tracing.tracer.reading.places import live_stack, place_of, running_modules
from probe_matrix.tracing.tracer.shared.copying import copy_of
from probe_matrix.tracing.tracer.shared.stack import live_frames
from probe_matrix.tracing.tracer.watching.silence import silenced

_MAX_TRACED = 16  # These models are kept alive until the run ends.
_FX_LOCK = threading.RLock()  # FX patches `nn.Module`, and puts back what it found.
_LINEAR = (nn.Linear, quantized.Linear)
_CONVOLUTIONS = (nn.modules.conv._ConvNd, quantized.modules.conv._ConvNd)


class ModelSurvey:
    """Passes events on, and adds to each failure what is known of its model.

    It numbers the models that failed, and holds those that FX is to be tried on at the end.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._counter = itertools.count()
        # Both by `id`, which a new model may take over from one that is no longer alive.
        self._alive: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._numbers: dict[int, int] = {}
        self._to_trace: dict[int, nn.Module] = {}  # By number.
        self._is_stuck = False  # A failure had no stand-in, so its error is already explained.

    def report(self, event: Event) -> None:
        if isinstance(event, Failed):
            event = self._with_model(event, live_frames())
        self._sink(event)

    def report_uncaught(self, error: BaseException) -> None:
        """Names the cause of an error that was raised outside any call into PyTorch."""
        raised = list(traceback.walk_tb(error.__traceback__))[::-1]
        # The compiler's refusals name operators too, which run well without it.
        is_compilers = type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
        if not raised or self._is_stuck or is_compilers:
            return
        stack = [*raised, *live_stack()]
        frames = [frame for frame, _ in stack]
        failure = describe_uncaught(error, frames[0].f_code, place_of(stack))
        if failure:
            self._sink(self._with_model(failure, frames))

    def finish(self) -> None:
        """FX patches every module while it traces, so this waits until the script has ended."""
        while self._to_trace:
            number, model = self._to_trace.popitem()
            if _can_fx_trace(model):
                self._sink(Traceable(number))

    def _with_model(self, failure: Failed, frames: Iterable[FrameType]) -> Failed:
        if failure.stand_in is None:
            self._is_stuck = True
        modules = running_modules(frames)
        if not modules:
            return failure
        layer, model = modules[0], modules[-1]
        number = self._number_of(model)
        # FX's quantization is the remedy for code that the user cannot edit.
        is_about_quantization = "uantized" in failure.key + failure.op
        fx_may_help = is_about_quantization and failure.place.library_file
        if fx_may_help and len(self._to_trace) < _MAX_TRACED:
            self._to_trace[number] = model
        convertible = type(layer) in quantization.get_default_static_quant_module_mappings()
        return replace(failure, model=number, convertible=convertible)

    def _number_of(self, model: nn.Module) -> int:
        """A model is surveyed when it gets its number."""
        if id(model) not in self._alive:
            number = next(self._counter)
            self._numbers[id(model)] = number
            self._alive[id(model)] = model
            self._sink(_survey(number, model))
        return self._numbers[id(model)]


def _survey(number: int, model: nn.Module) -> Surveyed:
    modules = list(model.modules())
    classes = set(map(type, modules))
    names = sorted({base.__name__ for kind in classes for base in kind.__mro__})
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

    def call_module(
        self, module: nn.Module, forward: Function, args: Args, kwargs: Kwargs
    ) -> object:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        return super().call_module(module, forward, args, kwargs)

    def getattr(self, name: str, value: object, cache: object) -> object:
        if threading.get_ident() != self._thread:
            return value
        return super().getattr(name, value, cache)


def _can_fx_trace(model: nn.Module) -> bool:
    """The answer also holds for its float original, which has the same Python code."""
    while isinstance(model, quantization.QuantWrapper):
        model = model.module
    # Tracing leaves proxies in whatever `forward` assigns to, so it gets a copy. FX never touches
    # parameters or enters a quantized layer, and those are the costly parts.
    packed = (part for part in model.modules() if type(part).__module__.startswith("torch.ao.nn."))
    with _FX_LOCK, silenced("stdout", "stderr"):
        try:
            _OneThreadTracer().trace(copy_of(model, sharing=[*model.parameters(), *packed]))
        except Exception:
            return False
    return True
