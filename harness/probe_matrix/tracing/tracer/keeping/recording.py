"""Keeps each distinct call of a script, so that a dry run can make it again on CUDA.

A call is kept as the script made it, such as `aten::lstm.input`, before PyTorch chooses a path for
the CPU. Its derivative is not kept as the CPU computed it either: the call is marked, and the dry
run differentiates it. Three kinds of call are kept whole, from above the dispatcher: those under
autocast, whose rules differ by device, layers with a fused path, and those that hand memory to
NumPy.

A Python call is a `Visit`, and each operator that it leads to an `OperatorStep`. Both are looked at
before they run, as they may change their arguments, and sent afterwards.
"""

from __future__ import annotations

import inspect
import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Callable, Hashable, Iterator

import torch
from torch import nn

from probe_matrix.core.opnames import split_op
from probe_matrix.core.text import first_line
from probe_matrix.tracing.tracer.events import Branch, Branched, Called, Gap, ScriptPython, Sink
from probe_matrix.tracing.tracer.keeping.describing import CallDescriber
from probe_matrix.tracing.tracer.keeping.differentiated import Differentiation
from probe_matrix.tracing.tracer.keeping.marks import DEVICE, FREE, HOST, UNSURE, DeviceSide
from probe_matrix.tracing.tracer.keeping.visits import Visit
from probe_matrix.tracing.tracer.keeping.whereabouts import Whereabouts
from probe_matrix.tracing.tracer.reading.callers import (
    calling_lines,
    calling_owner,
    is_called_by_autograd,
)
from probe_matrix.tracing.tracer.reading.calls import (
    Args,
    Function,
    Kwargs,
    TracedCall,
    is_bookkeeping,
)
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.reading.scope import Scope, current_scope, is_setting_up
from probe_matrix.tracing.tracer.reading.tensors import dtype_name
from probe_matrix.tracing.tracer.replaying.settings import current_settings
from probe_matrix.tracing.tracer.replaying.specs import Placement
from probe_matrix.tracing.tracer.shared.owners import Owner
from probe_matrix.tracing.tracer.shared.trees import tensors_in

_MAX_SIGNATURES = 100_000
_READ_MEMORY = ("numpy", "__array__")
# These reach no operator and return no tensor, and are a large share of all calls.
_QUESTIONS = ("size", "dim", "shape", "ndim", "dtype", "requires_grad")
_CASTS = ("aten::to.", "aten::_to_copy")
# Where a function that is kept whole is looked for, so that the dry run can find it by its name.
_NAMESPACES = {
    "torch.nn.functional": torch.nn.functional,
    "torch": torch,
    "torch.Tensor": torch.Tensor,
    "torch._C._nn": torch._C._nn,
    "torch._C._linalg": torch._C._linalg,
    "torch._C._fft": torch._C._fft,
    "torch._C._special": torch._C._special,
}


@dataclass
class OperatorStep:
    operator: TracedCall
    visit: Visit
    stays: bool  # The device needs no kernel for its key and dtype.
    identity: Hashable = None  # The same for operators of which only one is kept.
    called: Called | None = None  # None unless it is new.


class CallRecorder:
    """Holds what has been kept, so that a call is described and sent only once."""

    def __init__(self, sink: Sink) -> None:
        self.whereabouts = Whereabouts()
        self._sink = sink
        self._describer = CallDescriber()
        self._differentiation = Differentiation(sink)
        self._ids_by_visit: dict[Hashable, list[str]] = {}  # By its signature.
        self._id_by_operator: dict[Hashable, str] = {}  # By its step's identity.
        self._reported: set[object] = set()  # What is reported only once, such as a branch.
        sink(ScriptPython(sys.executable, os.path.dirname(os.path.dirname(torch.__file__))))

    def watch(
        self,
        function: Function,
        args: Args,
        kwargs: Kwargs,
        scope: Scope,
        make: Callable[[Visit | None], object],
    ) -> object:
        """Makes a Python call through `make`, which is given its `Visit` if it has one."""
        name = _short_name(function)
        if name in _QUESTIONS:
            return make(None)
        visit = reached = None
        with self._keeping():
            visit = self._arrive(TracedCall(name, function, tuple(args), kwargs), scope)
            if visit.is_backward:
                reached = self._differentiation.reached_from(args[:1])
        result = make(visit)
        if visit:
            with self._keeping():
                if reached:
                    has_graph = bool(kwargs.get("create_graph"))
                    self._differentiation.note_backward(reached, result, has_graph)
                self._leave(visit, result)
                return visit.marked(result)
        return result

    def before_operator(self, operator: TracedCall, visit: Visit) -> OperatorStep | None:
        with self._keeping():
            return self._begin_step(operator, visit)
        return None

    def after_operator(self, step: OperatorStep, result: object, ran: bool) -> None:
        with self._keeping():
            self._end_step(step, result, ran)

    def note_branch(self, branch: Branch) -> None:
        if self._is_first_report((branch, calling_lines())):
            self._sink(Branched(current_place(), branch))

    def note_layer(self, layer: nn.Module, args: tuple[object, ...], kwargs: Kwargs) -> None:
        """Keeps a call of a whole layer, whose fused path is off while it is watched."""
        # The id stands for the function, so that the signature does not keep the layer alive.
        call = TracedCall(f"nn.{type(layer).__name__}", id(layer), args, kwargs)
        with self._keeping():
            visit = Visit(call, current_scope(), self.whereabouts)
            if visit.signature in self._ids_by_visit or visit.stays(call):
                return
            self._ids_by_visit[visit.signature] = []
            called = self._describer.describe(call, layer, visit)
            if called:
                self._sink(called)

    @contextmanager
    def _keeping(self) -> Iterator[None]:
        """An odd argument must not fail the script, nor may its call go missing unnoticed."""
        try:
            with torch._C.DisableTorchFunction():
                yield
        except Exception as error:
            if self._is_first_report(type(error)):
                why = f"{type(error).__name__}: {first_line(str(error))}"
                self._sink(Gap(f"a call could not be kept for a dry run ({why})"))

    def _is_first_report(self, subject: object) -> bool:
        is_first = subject not in self._reported
        self._reported.add(subject)
        return is_first

    # A Python call

    def _arrive(self, call: TracedCall, scope: Scope) -> Visit:
        visit = Visit(call, scope, self.whereabouts)
        asks_for_cuda = call.name == "is_cuda" and visit.destination.mark not in (HOST, FREE)
        if asks_for_cuda and calling_owner() is not Owner.TORCH:
            self.note_branch(Branch.IS_CUDA)
        visit.kept.is_new = visit.signature not in self._ids_by_visit
        if visit.kept.is_new and self._is_kept_whole(visit) and not is_setting_up():
            target = _public_name(call)
            if target:
                named = replace(call, name=target.replace("torch.Tensor.", "Tensor."))
                visit.kept.whole = self._describer.describe(named, target, visit)
        return visit

    def _is_kept_whole(self, visit: Visit) -> bool:
        if visit.call.name in _READ_MEMORY:
            if visit.call.kwargs.get("force"):
                return False  # It copies the tensor to the CPU first.
            mark = self.whereabouts.mark_of(visit.tensors[0])
            is_input = mark.side is DeviceSide.INPUT and visit.scope is Scope.MODEL
            return is_input or mark in (DEVICE, UNSURE)
        if not visit.settings.autocast or visit.is_backward or visit.destination.is_named:
            return False
        return not visit.stays(visit.call)

    def _leave(self, visit: Visit, result: object) -> None:
        kept = visit.kept
        if kept.whole:
            self._send_whole(kept.whole, visit, result)
        if kept.is_new:
            if len(self._ids_by_visit) >= _MAX_SIGNATURES:
                self._ids_by_visit.clear()
            self._ids_by_visit[visit.signature] = kept.ids
        if visit.settings.grad_enabled and not visit.is_backward:
            ids = kept.ids or self._ids_by_visit.get(visit.signature, [])
            if visit.call.name == "__setitem__":
                self._differentiation.note_forward(ids, visit.tensors[:1])
            else:
                self._differentiation.note_forward(ids, tensors_in(result))

    def _send_whole(self, whole: Called, visit: Visit, result: object) -> None:
        if visit.call.name in _READ_MEMORY:
            is_moved = visit.locate(visit.tensors[0], visit.call) is Placement.DEVICE
            self._sink(replace(whole, needs_cpu=whole.needs_cpu or is_moved))
            return
        operators = visit.kept.operators
        if not operators:
            return
        # It is named after its operator, if it has only one beside autocast's casts.
        working = [op for op in operators if not op.startswith(_CASTS)] or operators
        if len(working) == 1:
            whole = replace(whole, op=working[0])
        dtypes = tuple(dtype_name(tensor.dtype) for tensor in tensors_in(result))
        self._sink(replace(whole, returns=dtypes))
        visit.kept.ids.append(whole.id)

    # One of its operators

    def _begin_step(self, operator: TracedCall, visit: Visit) -> OperatorStep:
        step = OperatorStep(operator, visit, visit.stays(operator))
        is_derivative = visit.is_backward and is_called_by_autograd()
        if step.stays or is_derivative or is_bookkeeping(operator.name):
            return step
        visit.kept.operators.append(operator.name)
        if visit.kept.whole:
            return step
        arguments = visit.outline((operator.args, operator.kwargs))
        side = visit.destination.mark.side
        step.identity = operator.name, calling_lines(), arguments, current_settings(), side
        if step.identity not in self._id_by_operator and not is_setting_up():
            namespace, name, overload = split_op(operator.name)
            target = f"torch.ops.{namespace}.{name}.{overload or 'default'}"
            step.called = self._describer.describe(operator, target, visit)
        return step

    def _end_step(self, step: OperatorStep, result: object, ran: bool) -> None:
        visit = step.visit
        step.stays = step.stays or visit.casts_on_the_way(result)
        visit.mark_between(step.operator, result)
        if step.called:
            self._id_by_operator[step.identity] = step.called.id
            self._sink(replace(step.called, ran=ran))
        kept_id = self._id_by_operator.get(step.identity)
        if kept_id is None:
            return
        if not visit.is_backward:
            visit.kept.ids.append(kept_id)
        elif torch.is_grad_enabled():
            # A checkpoint computes its part again, and differentiates that at once.
            self._differentiation.note([kept_id], order=1)


def _short_name(function: Any) -> str:
    """`add` for an operator, a function or a method, and `device` for `Tensor.device.__get__`."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
    return str(name).partition(".")[0]


def _public_name(call: TracedCall) -> str | None:
    for path, namespace in _NAMESPACES.items():
        if inspect.getattr_static(namespace, call.name, None) is call.function:
            return f"{path}.{call.name}"
    return None
