"""Watches every call into PyTorch, in every thread.

A TorchFunctionMode runs each call unchanged, so that a working script keeps its speed and results.
A call is run operator by operator only if it failed, or if its operators have to be listed.
"""

from __future__ import annotations

import functools
import threading
import warnings
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

import torch
from torch.overrides import TorchFunctionMode, handle_torch_function

from probe_matrix.check.tracer.changes import SUPPORT_ERRORS
from probe_matrix.check.tracer.devicepaths import watching_device_paths
from probe_matrix.check.tracer.events import Event, Gap, Sink, Started, Warned
from probe_matrix.check.tracer.gradients import get_past_backward, lacks_derivative, note_forward
from probe_matrix.check.tracer.inputs import input_checks
from probe_matrix.check.tracer.layers import LayerWatch, PackedWeight, with_weights
from probe_matrix.check.tracer.operators import can_intercept, intercepted, overload_name
from probe_matrix.check.tracer.places import current_place, is_mending
from probe_matrix.check.tracer.recording import CallRecorder
from probe_matrix.check.tracer.scope import Scope, current_scope
from probe_matrix.check.tracer.standins import get_past, may_be_gap
from probe_matrix.check.tracer.survey import ModelSurvey
from probe_matrix.check.tracer.tensors import TracedCall
from probe_matrix.check.tracer.usage import BACKWARD, Usage
from probe_matrix.check.tracer.visits import Visit
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import ErrorKind

_SCRIPT_CLASSES = (torch._C.ScriptMethod, torch._C.ScriptFunction)
_UNSEEN = "operators under torch.func, forward AD, a JIT trace or a dispatch mode were not listed"


class Tracer:
    def __init__(self, sink: Sink, list_operators: bool, keep_calls: bool = False) -> None:
        self._survey = ModelSurvey(sink)
        self._sink = self._survey.report
        self._layers = LayerWatch(self._sink)
        self._usage = Usage(sink) if list_operators else None
        self._recorder = CallRecorder(sink) if keep_calls else None
        self._active = False
        self._called = False
        self._missed = False

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Covers this thread, and those that are started meanwhile."""
        with ExitStack() as stack:
            stack.callback(self._survey.finish)
            stack.enter_context(self._layers.watching())
            if self._recorder:
                stack.enter_context(watching_device_paths(self._recorder))
            stack.enter_context(_replaced(threading.Thread, "start", self._traced_start))
            stack.enter_context(_replaced(warnings, "showwarning", self._noting_warnings))
            for script_class in _SCRIPT_CLASSES:
                stack.enter_context(_replaced(script_class, "__call__", _through_modes))
            stack.enter_context(_FunctionMode(self))
            self._active = True
            try:
                yield
            finally:
                self._active = False

    def note_uncaught(self, error: BaseException) -> None:
        self._survey.report_uncaught(error)

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if not self._active:
            return function(*args, **kwargs)
        if not self._called:
            self._called = True
            self._sink(Started(str(torch.__version__)))
        if is_mending():
            return function(*args, **kwargs)
        scope = current_scope() if self._recorder else Scope.SCRIPT
        if scope is Scope.CALIBRATION:
            result = self._as_written(function, args, kwargs, None)
        elif self._recorder and self._can_see_operators():
            run = functools.partial(self._call, function, args, kwargs)
            result = self._recorder.watch(function, args, kwargs, scope, run)
        else:
            result = self._call(function, args, kwargs, None)
        self._layers.note_calibration(function, result)
        note_forward(result)
        return result

    def _call(self, function: Any, args: Any, kwargs: Any, visit: Visit | None) -> Any:
        if function in BACKWARD:
            # A backward pass frees its graph, so it cannot be retried: intercept it at once.
            result = self._by_operator(_function_call(function, args, kwargs), self._sink, visit)
            if self._usage:
                self._usage.note_backward(args[:1])
            return result
        is_new = self._usage and _may_reach_new_operator(self._usage, function, args, kwargs)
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
        return self._by_operator(call, self._sink, visit)

    def _first_of_its_kind(self, call: TracedCall, visit: Visit | None) -> Any:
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
            if self._recorder and visit:
                step = self._recorder.before_operator(operator, visit)
            try:
                result, ran = operator.run(), True
            except SUPPORT_ERRORS as error:
                judged.append(error)
                result = get_past(operator, error, sink)
                judged.clear()
            if self._recorder and step:
                self._recorder.after_operator(step, result, ran)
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
        if self._usage and not self._missed:
            self._missed = True
            self._sink(Gap(_UNSEEN))
        return False

    def _noting_warnings(self, show: Any) -> Any:
        def note_and_show(message: Any, category: Any, *rest: Any, **more: Any) -> None:
            parsed = parse_error(str(message))
            if parsed and parsed.kind in (ErrorKind.FALLBACK, ErrorKind.NO_DERIVATIVE):
                self._sink(Warned(current_place(), category.__name__, str(message)))
            show(message, category, *rest, **more)

        return note_and_show

    def _traced_start(self, start: Any) -> Any:
        @functools.wraps(start)
        def traced_start(thread: Any) -> None:
            run = thread.run

            def traced_run() -> None:
                del thread.run
                with _FunctionMode(self):
                    run()

            if thread.ident is None:
                thread.run = traced_run
            start(thread)

        return traced_start


class _FunctionMode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if PackedWeight in types:
            return with_weights(func, args, kwargs or {}, self._tracer.call)
        return self._tracer.call(func, args, kwargs or {})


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


@contextmanager
def _replaced(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, wrap(getattr(owner, name)))
    try:
        yield
    finally:
        setattr(owner, name, original)
