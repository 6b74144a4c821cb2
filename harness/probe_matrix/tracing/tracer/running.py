"""Makes one watched call: as it was written, or operator by operator.

Intercepting operators is slow, so most calls are made as written. A call is made operator by
operator if it failed, to find the operator at fault and get past it, or if it is the first of its
kind and its operators have to be listed or kept.
"""

from __future__ import annotations

from functools import partial
from typing import Callable, NamedTuple

import torch

from probe_matrix.tracing.tracer.events import Event, Sink
from probe_matrix.tracing.tracer.failures.calibration import CalibrationWatch
from probe_matrix.tracing.tracer.failures.gradients import get_past_backward, lacks_derivative
from probe_matrix.tracing.tracer.failures.standins import get_past, may_lack_support
from probe_matrix.tracing.tracer.keeping.recording import CallRecorder
from probe_matrix.tracing.tracer.keeping.visits import Visit
from probe_matrix.tracing.tracer.needs.names import NamesInUse
from probe_matrix.tracing.tracer.needs.usage import OperatorRun, Usage
from probe_matrix.tracing.tracer.reading.calls import (
    BACKWARD,
    Args,
    Function,
    Kwargs,
    TracedCall,
    python_call,
)
from probe_matrix.tracing.tracer.reading.inputs import input_checks
from probe_matrix.tracing.tracer.reading.scope import Scope, current_scope
from probe_matrix.tracing.tracer.shared.support_errors import SUPPORT_ERRORS
from probe_matrix.tracing.tracer.watching.operators import can_intercept, intercepted
from probe_matrix.tracing.tracer.watching.torchscript import calls_program

_UNSEEN = "operators under torch.func, forward AD, a JIT trace or a dispatch mode were not listed"
_HIGHER_ORDER = getattr(torch._ops, "HigherOrderOperator", ())


class Needs(NamedTuple):
    """The two lists of what a script needs, which are made together or not at all."""

    operators: Usage
    names: NamesInUse


class CallRunner:
    """Holds those who learn from a call. It has no state of its own."""

    def __init__(
        self,
        sink: Sink,
        note_unlisted: Callable[[str], None],
        calibration: CalibrationWatch,
        needs: Needs | None,
        recorder: CallRecorder | None,
    ) -> None:
        self._sink = sink
        self._note_unlisted = note_unlisted
        self._calibration = calibration
        self._needs = needs
        self._recorder = recorder

    def run(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        if self._recorder:
            scope = current_scope()
            if scope is Scope.CALIBRATION:
                return self._as_written(function, args, kwargs, None)
            if self.can_see_operators():
                make = partial(self._make, function, args, kwargs)
                return self._recorder.watch(function, args, kwargs, scope, make)
        return self._make(function, args, kwargs, None)

    def can_see_operators(self) -> bool:
        if can_intercept():
            return True
        self._note_unlisted(_UNSEEN)
        return False

    def _make(self, function: Function, args: Args, kwargs: Kwargs, visit: Visit | None) -> object:
        if function in BACKWARD:
            # A backward pass frees its graph, so it cannot be retried: intercept it at once.
            result = self._by_operator(python_call(function, args, kwargs), self._sink, visit)
            if self._needs:
                self._needs.operators.note_backward(args[:1])
            return result
        # Each one is asked, as each remembers that it has now seen the call.
        is_new = self._needs is not None and self._needs.operators.is_new(function, args, kwargs)
        if calls_program(args) and self._calibration.is_new_quantized_program(args[0]):
            is_new = True
        if is_new or (visit and visit.kept.is_new):
            return self._first_of_its_kind(python_call(function, args, kwargs), visit)
        return self._as_written(function, args, kwargs, visit)

    def _as_written(
        self, function: Function, args: Args, kwargs: Kwargs, visit: Visit | None
    ) -> object:
        try:
            return function(*args, **kwargs)
        except SUPPORT_ERRORS as error:
            call = python_call(function, args, kwargs)
            if not may_lack_support(call, error):
                raise
            failure = error
        found: list[Event] = []
        try:
            result = self._by_operator(call, found.append, visit)
        finally:
            self._report_all(found)
        if not found:
            raise failure  # It ran only because it was repeated, or watched.
        return result

    def _first_of_its_kind(self, call: TracedCall, visit: Visit | None) -> object:
        if self._needs:
            with torch._C.DisableTorchFunction():
                self._needs.names.note(call)
        if isinstance(call.function, _HIGHER_ORDER):
            self._note_unlisted(f"the operators inside {call.function.name()} were not listed")
        found: list[Event] = []
        try:
            return self._by_operator(call, found.append, visit)
        except SUPPORT_ERRORS:
            if found:
                raise
        finally:
            self._report_all(found)
        # A few functions, such as `as_subclass`, fail only because they are watched.
        return call.run()

    def _report_all(self, events: list[Event]) -> None:
        for event in events:
            self._sink(event)

    def _by_operator(self, call: TracedCall, sink: Sink, visit: Visit | None) -> object:
        is_stuck = False  # No stand-in got past the last operator that failed.

        def run_operator(operator: TracedCall) -> object:
            nonlocal is_stuck
            inputs = input_checks(operator) if self._needs else ()
            step = None
            if self._recorder and visit:
                step = self._recorder.before_operator(operator, visit)
            try:
                result = operator.run()
                ran = True
            except SUPPORT_ERRORS as error:
                is_stuck = True
                result = get_past(operator, error, sink)
                is_stuck = False
                ran = False
            if ran and calls_program(call.args):
                self._calibration.note_operator_of_program(operator.name, result)
            if self._recorder and step:
                self._recorder.after_operator(step, result, ran)
            if self._needs:
                stays = step is not None and step.stays
                self._needs.operators.note(OperatorRun(operator, call, inputs, result, ran, stays))
            return result

        try:
            if not self.can_see_operators():
                return call.run()
            with intercepted(run_operator):
                return call.run()
        except SUPPORT_ERRORS as error:
            is_backward = call.function in BACKWARD
            if is_backward and lacks_derivative(error):
                return get_past_backward(call, error, sink)
            if is_backward or is_stuck:
                raise
            # The error came from above the dispatcher, or no operator could be seen.
            return get_past(call, error, sink)
