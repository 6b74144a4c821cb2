"""Watches every call into PyTorch, in every thread.

A TorchFunctionMode runs each call unchanged, so that a working script keeps its speed and results.
A call is run operator by operator only if it failed, or if its operators have to be listed.
"""

from __future__ import annotations

import functools
import os
import threading
import warnings
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

import torch
from torch.overrides import handle_torch_function

from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.tracing.tracer.changes import SUPPORT_ERRORS
from probe_matrix.tracing.tracer.compiled import hooking_dynamo
from probe_matrix.tracing.tracer.devicepaths import hooking_device_paths
from probe_matrix.tracing.tracer.events import Event, Failed, Gap, Sink, Started, Warned
from probe_matrix.tracing.tracer.extensions import loaded_extensions
from probe_matrix.tracing.tracer.fused import hooking_fused_layers
from probe_matrix.tracing.tracer.gradients import get_past_backward, lacks_derivative, note_forward
from probe_matrix.tracing.tracer.helpers import Helpers
from probe_matrix.tracing.tracer.inputs import input_checks
from probe_matrix.tracing.tracer.layers import (
    LayerWatch,
    PackedWeight,
    hooking_finfo,
    hooking_layers,
    with_weights,
)
from probe_matrix.tracing.tracer.names import NamesInUse
from probe_matrix.tracing.tracer.operators import can_intercept, intercepted, overload_name
from probe_matrix.tracing.tracer.patches import replaced, shared_patch
from probe_matrix.tracing.tracer.places import current_place, is_mending
from probe_matrix.tracing.tracer.recording import CallRecorder
from probe_matrix.tracing.tracer.scope import Scope, current_scope
from probe_matrix.tracing.tracer.silence import is_silenced
from probe_matrix.tracing.tracer.standins import get_past, may_be_gap
from probe_matrix.tracing.tracer.survey import ModelSurvey
from probe_matrix.tracing.tracer.tensors import TracedCall, dtype_name
from probe_matrix.tracing.tracer.unwatched import UnwatchedCalls
from probe_matrix.tracing.tracer.usage import BACKWARD, Usage
from probe_matrix.tracing.tracer.visits import Visit
from probe_matrix.tracing.tracer.watches import (
    Manner,
    Watch,
    current_watch,
    following_threads,
    watching,
)

_SCRIPT_CLASSES = (torch._C.ScriptMethod, torch._C.ScriptFunction)
_UNSEEN = "operators under torch.func, forward AD, a JIT trace or a dispatch mode were not listed"
_HIGHER_ORDER = getattr(torch._ops, "HigherOrderOperator", ())


class Tracer:
    """One check. It sets nothing for the whole process itself: see Note [Shared patches]."""

    def __init__(
        self, sink: Sink, list_operators: bool, keep_calls: bool = False, is_script: bool = False
    ) -> None:
        self.is_script = is_script
        self.skipped_compiling = False  # A compiled function has run only uncompiled.
        self.layers = LayerWatch(self._sink)
        self.recorder = CallRecorder(sink) if keep_calls else None
        self.helpers = Helpers(sink, is_script)
        self.unwatched = UnwatchedCalls(self)
        self._survey = ModelSurvey(sink)
        self._usage = Usage(sink) if list_operators else None
        self._names = NamesInUse(sink, is_script) if list_operators else None
        self._pid = os.getpid()
        self._is_tracing = False
        self._called = False
        self._is_quantized = False  # A quantized tensor or dtype has been seen.
        self._unlisted: set[str] = set()
        self._compiling = 0  # How many threads are in code that is really compiled.
        self._lock = threading.RLock()

    @property
    def is_active(self) -> bool:
        """A forked process has a script's file to report to, but not a model's collector."""
        return self._is_tracing and (self.is_script or self._pid == os.getpid())

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Covers this thread, and those that it gives work."""
        with ExitStack() as stack:
            for patch in (following_threads, _hooking_calls, hooking_dynamo):
                stack.enter_context(patch.held())
            stack.callback(self._finish)
            self._is_tracing = True
            self._update_patches()
            with watching(Watch(self)):
                yield

    @contextmanager
    def aside(self, compiles: bool) -> Iterator[None]:
        """Leaves this thread unwatched. For the compiler, PyTorch's classes are put back too."""
        self._note_start()
        self._update_patches(compiles)
        try:
            with watching(Watch(self, Manner.UNWATCHED)):
                yield
        finally:
            self._update_patches(-compiles)

    def needs_every_call(self) -> bool:
        """Whether there is more to learn from a call than that it ran."""
        if self._usage is None and not self._is_quantized:
            return False
        return self._can_see_operators()

    def note_unlisted(self, what: str) -> None:
        """Calls ran unseen. That is a gap only where their operators are wanted."""
        if self._usage and what not in self._unlisted:
            self._unlisted.add(what)
            self._sink(Gap(what))

    def note_uncaught(self, error: BaseException) -> None:
        self._survey.report_uncaught(error)

    def note_warning(self, category: type, message: str) -> None:
        parsed = parse_error(message)
        if parsed and parsed.kind in (ErrorKind.FALLBACK, ErrorKind.NO_DERIVATIVE):
            self._sink(Warned(current_place(), category.__name__, message))

    def handle(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if PackedWeight in types:
            return with_weights(function, args, kwargs, self._make_call)
        return self._make_call(function, args, kwargs)

    def _finish(self) -> None:
        self._is_tracing = False
        self._update_patches()
        self.helpers.finish()
        if self.is_script and self.skipped_compiling:
            self._sink(Gap("a function that was compiled out of our sight ran uncompiled"))
        with watching(None):
            self._survey.finish()
            if self._names:
                self._names.finish()
            for name in loaded_extensions() if self._usage and self.is_script else ():
                self.note_unlisted(f"what the C++ extension {name} calls was not watched")

    def _update_patches(self, compiling: int = 0) -> None:
        with self._lock:
            self._compiling += compiling
            is_on = self._is_tracing and not self._compiling
            for patch, is_needed in (
                (hooking_layers, True),
                (hooking_fused_layers, True),
                (hooking_device_paths, self.recorder is not None),
                (hooking_finfo, self._is_quantized),
            ):
                if is_on and is_needed:
                    patch.hold(self)
                else:
                    patch.release(self)

    def _sink(self, event: Event) -> None:
        watch = current_watch()
        if watch and isinstance(event, Failed):
            watch.failures += 1
            if watch.manner is Manner.REHEARSED:
                return
        self._survey.report(event)

    def _note_start(self) -> None:
        if not self._called:
            self._called = True
            self._sink(Started(str(torch.__version__)))

    def note_value(self, value: Any) -> None:
        """A result or an input, which may be the first that is quantized."""
        if type(value) is torch.Tensor:
            with torch._C.DisableTorchFunction():
                is_quantized = value.is_quantized
        else:
            is_quantized = type(value) is torch.dtype and dtype_name(value) in QUANTIZED
        if is_quantized:
            self._is_quantized = True
            self._update_patches()

    def _make_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        self._note_start()
        if function in BACKWARD and self.unwatched.is_in_graph(args[:1]):
            self.note_unlisted("a backward pass through compiled code was not watched")
            with self.aside(True):
                return function(*args, **kwargs)
        if is_mending():
            return function(*args, **kwargs)
        scope = current_scope() if self.recorder else Scope.SCRIPT
        if scope is Scope.CALIBRATION:
            result = self._as_written(function, args, kwargs, None)
        elif self.recorder and self._can_see_operators():
            run = functools.partial(self._call, function, args, kwargs)
            result = self.recorder.watch(function, args, kwargs, scope, run)
        else:
            result = self._call(function, args, kwargs, None)
        self.layers.note_calibration(function, result)
        note_forward(result)
        if not self._is_quantized:
            self.note_value(result)
        return result

    def _call(self, function: Any, args: Any, kwargs: Any, visit: Visit | None) -> Any:
        if function in BACKWARD:
            # A backward pass frees its graph, so it cannot be retried: intercept it at once.
            result = self._by_operator(_function_call(function, args, kwargs), self._sink, visit)
            if self._usage:
                self._usage.note_backward(args[:1])
            return result
        is_new = self._usage and _may_reach_new_operator(self._usage, function, args, kwargs)
        if _is_program(args):
            is_new = self.layers.is_new_quantized_program(args[0]) or is_new
        if is_new or (visit and visit.kept.is_new):
            return self._first_of_its_kind(_function_call(function, args, kwargs), visit)
        return self._as_written(function, args, kwargs, visit)

    def _as_written(self, function: Any, args: Any, kwargs: Any, visit: Visit | None) -> Any:
        try:
            return function(*args, **kwargs)
        except SUPPORT_ERRORS as error:
            call = _function_call(function, args, kwargs)
            if not may_be_gap(call, error):
                raise
            failure = error
        found: list[Event] = []
        try:
            result = self._by_operator(call, found.append, visit)
        finally:
            for event in found:
                self._sink(event)
        if not found:
            raise failure  # It ran only because it was repeated, or watched.
        return result

    def _first_of_its_kind(self, call: TracedCall, visit: Visit | None) -> Any:
        if self._names:
            with torch._C.DisableTorchFunction():
                self._names.note(call)
        if isinstance(call.function, _HIGHER_ORDER):
            self.note_unlisted(f"the operators inside {call.function.name()} were not listed")
        found: list[Event] = []
        try:
            return self._by_operator(call, found.append, visit)
        except SUPPORT_ERRORS:
            if found:
                raise
        finally:
            for event in found:
                self._sink(event)
        # A few functions, such as `as_subclass`, fail only because they are watched.
        return call.run()

    def _by_operator(self, call: TracedCall, sink: Sink, visit: Visit | None) -> Any:
        judged: list[Exception] = []

        def run_operator(operator: TracedCall) -> Any:
            result, ran = None, False
            inputs = input_checks(operator) if self._usage else ()
            step = None
            if self.recorder and visit:
                step = self.recorder.before_operator(operator, visit)
            try:
                result, ran = operator.run(), True
            except SUPPORT_ERRORS as error:
                judged.append(error)
                result = get_past(operator, error, sink)
                judged.clear()
            if ran and _is_program(call.args):
                self.layers.note_scripted_calibration(operator.name, result)
            if self.recorder and step:
                self.recorder.after_operator(step, result, ran)
            if self._usage:
                self._usage.note(operator, inputs, result, ran, call, bool(step and step.stays))
            return result

        try:
            with self._intercepting(run_operator):
                return call.run()
        except SUPPORT_ERRORS as error:
            if call.function in BACKWARD and lacks_derivative(error):
                return get_past_backward(call, error, sink)
            if judged or call.function in BACKWARD:
                raise
            # The error came from above the dispatcher, or no operator could be seen.
            return get_past(call, error, sink)

    def _intercepting(self, handle: Callable[[TracedCall], Any]) -> Any:
        return intercepted(handle) if self._can_see_operators() else ExitStack()

    def _can_see_operators(self) -> bool:
        if can_intercept():
            return True
        self.note_unlisted(_UNSEEN)
        return False


@shared_patch
def _hooking_calls() -> Iterator[None]:
    with ExitStack() as stack:
        # Not `showwarning`, which a `catch_warnings` in another thread would save and put back.
        show = _noting_warnings(warnings._showwarnmsg)  # type: ignore[attr-defined]
        stack.enter_context(replaced(warnings, "_showwarnmsg", show))
        for kind in _SCRIPT_CLASSES:
            stack.enter_context(replaced(kind, "__call__", _through_modes(kind.__call__)))
        yield


def _noting_warnings(show: Any) -> Any:
    def note_and_show(warning: Any) -> None:
        watch = current_watch()
        if watch:
            watch.tracer.note_warning(warning.category, str(warning.message))
        if not is_silenced("stderr"):
            show(warning)

    return note_and_show


def _is_program(args: Any) -> bool:
    """Whether these are the arguments of a call into TorchScript."""
    return bool(args) and type(args[0]) in _SCRIPT_CLASSES


def _may_reach_new_operator(usage: Usage, function: Any, args: Any, kwargs: Any) -> bool:
    name = getattr(function, "__name__", None)
    if name in ("size", "dim"):
        return False
    # All TorchScript programs share one `__call__`, so their calls cannot be told apart.
    return name == "__call__" or usage.is_new(function, args, kwargs)


def _function_call(function: Any, args: Any, kwargs: Any) -> TracedCall:
    schema = getattr(function, "_schema", None)
    name = overload_name(schema) if schema else getattr(function, "_qualified_op_name", None)
    if name is None:
        name = getattr(function, "__name__", type(function).__name__)
        if not name.startswith("__") and name in _aten_names():
            name = f"aten::{name}"
        elif hasattr(torch.Tensor, name):
            name = f"Tensor.{name}"
    return TracedCall(name, function, tuple(args), kwargs)


@functools.lru_cache(maxsize=None)
def _aten_names() -> frozenset[str]:
    # Not `torch.ops.aten`, which also has TorchScript's built-ins.
    return frozenset(dir(torch._C._VariableFunctions) + dir(torch._C._nn))


def _through_modes(call: Any) -> Any:
    """Routes a TorchScript call through the function modes, which it would otherwise bypass."""

    def __call__(*args: Any, **kwargs: Any) -> Any:
        if torch._C._is_torch_function_mode_enabled():
            return handle_torch_function(call, (), *args, **kwargs)
        return call(*args, **kwargs)

    return __call__
