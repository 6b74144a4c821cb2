"""Keeps each distinct call of a script, so that a dry run can make it again on CUDA.

A call is kept as the script made it, such as `aten::lstm.input`, before PyTorch chooses a path for
the CPU. Its derivative is not kept as the CPU computed it either: the call is marked, and the dry
run differentiates it. Three kinds of call are kept from above the dispatcher: those under autocast,
whose rules differ by device, layers with a fused path, and those that hand memory to NumPy.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Callable, Iterator

import torch

from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.opnames import split_op
from probe_matrix.core.text import first_line
from probe_matrix.tracing.tracer.differentiated import Differentiation
from probe_matrix.tracing.tracer.events import (
    Branch,
    Branched,
    Called,
    Gap,
    Obstacle,
    ScriptPython,
    Sink,
)
from probe_matrix.tracing.tracer.payload import Payload, pack
from probe_matrix.tracing.tracer.places import Owner, current_place, is_set_up, owner_of
from probe_matrix.tracing.tracer.scope import (
    Scope,
    calling_frame,
    current_scope,
    is_called_by_autograd,
)
from probe_matrix.tracing.tracer.settings import current_settings
from probe_matrix.tracing.tracer.specs import Placement
from probe_matrix.tracing.tracer.subclasses import is_fake, is_subclass
from probe_matrix.tracing.tracer.tensors import TracedCall, dtype_name, key_of, leading, tensors_in
from probe_matrix.tracing.tracer.usage import callers, is_bookkeeping
from probe_matrix.tracing.tracer.visits import Visit
from probe_matrix.tracing.tracer.whereabouts import (
    DEVICE,
    FREE,
    HOST,
    UNSURE,
    DeviceSide,
    Whereabouts,
)

MAX_CALLS = 20_000
MAX_CALLS_OF_A_LINE = 2_000  # So that one loop leaves room for the lines that follow it.
_MAX_SIGNATURES = 100_000
_READ_MEMORY = ("numpy", "__array__")
# These reach no operator and return no tensor, and are a large share of all calls.
_QUESTIONS = ("size", "dim", "shape", "ndim", "dtype", "requires_grad")
_CASTS = ("aten::to.", "aten::_to_copy")
_MODULES = (
    *("torch.nn.functional", "torch", "torch.Tensor", "torch._C._nn"),
    *("torch._C._linalg", "torch._C._fft", "torch._C._special"),
)
_FOR_EVERY_DEVICE = (
    *("CompositeImplicitAutograd", "CompositeExplicitAutograd"),
    *("CompositeExplicitAutogradNonFunctional", "BackendSelect"),
)


@dataclass
class Step:
    """One operator of a visit. It is described before it runs, as it may change its arguments."""

    operator: TracedCall
    visit: Visit
    stays: bool  # The device needs no kernel for its key and dtype.
    identity: object = None
    called: Called | None = None  # None unless it is new.


class CallRecorder:
    """Holds what has been kept, so that a call is described and sent only once."""

    def __init__(self, sink: Sink) -> None:
        self.whereabouts = Whereabouts()
        self._sink = sink
        self._differentiation = Differentiation(sink)
        self._numbers = itertools.count()
        self._visits: dict[object, list[str]] = {}  # The ids of each Python call's calls.
        self._operators: dict[object, str] = {}
        self._calls_by_line: Counter[object] = Counter()
        self._count = 0
        self._reported: set[object] = set()  # What is reported only once, such as a branch.
        sink(ScriptPython(sys.executable, os.path.dirname(os.path.dirname(torch.__file__))))

    def watch(
        self, function: Any, args: Any, kwargs: Any, scope: Scope, run: Callable[[Any], Any]
    ) -> Any:
        """Makes a Python call through `run`, which is given its `Visit`, or None."""
        name = _name_of(function)
        if name in _QUESTIONS:
            return run(None)
        visit = reached = None
        with self._keeping():
            visit = self._arrive(TracedCall(name, function, args, kwargs), scope)
            reached = self._differentiation.reached_from(args[:1]) if visit.is_backward else None
        result = run(visit)
        if visit:
            with self._keeping():
                if reached:
                    has_graph = bool(kwargs.get("create_graph"))
                    self._differentiation.note_backward(reached, result, has_graph)
                self._leave(visit, result)
                return visit.marked(result)
        return result

    def note_branch(self, branch: Branch) -> None:
        if self._is_first_report((branch, callers())):
            self._sink(Branched(current_place(), branch))

    def note_layer(self, layer: Any, args: Any, kwargs: Any) -> None:
        """Keeps a call of a whole layer, whose fused path is off while it is watched."""
        call = TracedCall(f"nn.{type(layer).__name__}", id(layer), args, kwargs)
        with self._keeping():
            visit = Visit(call, current_scope(), self.whereabouts)
            if visit.signature not in self._visits and not visit.stays(call):
                self._visits[visit.signature] = []
                called = self._describe(call, layer, visit)
                if called:
                    self._sink(called)

    def before_operator(self, operator: TracedCall, visit: Visit) -> Step | None:
        with self._keeping():
            return self._step(operator, visit)
        return None

    def after_operator(self, step: Step, result: Any, ran: bool) -> None:
        with self._keeping():
            self._finish(step, result, ran)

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

    def _step(self, operator: TracedCall, visit: Visit) -> Step:
        step = Step(operator, visit, visit.stays(operator))
        is_derivative = visit.is_backward and is_called_by_autograd()
        if step.stays or is_derivative or is_bookkeeping(operator.name):
            return step
        visit.kept.operators.append(operator.name)
        if visit.kept.whole:
            return step
        arguments = visit.outline((operator.args, operator.kwargs))
        side = visit.destination.mark.side
        step.identity = operator.name, callers(), arguments, current_settings(), side
        if step.identity not in self._operators and not is_set_up():
            namespace, name, overload = split_op(operator.name)
            target = f"torch.ops.{namespace}.{name}.{overload or 'default'}"
            step.called = self._describe(operator, target, visit)
        return step

    def _finish(self, step: Step, result: Any, ran: bool) -> None:
        step.stays = step.stays or step.visit.casts_on_the_way(result)
        step.visit.mark_between(step.operator, result)
        if step.called:
            self._operators[step.identity] = step.called.id
            self._sink(replace(step.called, ran=ran))
        kept = self._operators.get(step.identity)
        if kept and not step.visit.is_backward:
            step.visit.kept.ids.append(kept)
        elif kept and torch.is_grad_enabled():
            # A checkpoint computes its part again, and differentiates that at once.
            self._differentiation.note([kept], order=1)

    def _arrive(self, call: TracedCall, scope: Scope) -> Visit:
        visit = Visit(call, scope, self.whereabouts)
        if call.name == "is_cuda" and visit.destination.mark not in (HOST, FREE):
            asker = calling_frame().f_code.co_filename
            if owner_of(asker) is not Owner.TORCH:
                self.note_branch(Branch.IS_CUDA)
        visit.kept.is_new = visit.signature not in self._visits
        if visit.kept.is_new and self._is_kept_whole(visit) and not is_set_up():
            target = _public_name(call)
            if target:
                named = replace(call, name=target.replace("torch.Tensor.", "Tensor."))
                visit.kept.whole = self._describe(named, target, visit)
        return visit

    def _is_kept_whole(self, visit: Visit) -> bool:
        if visit.call.name in _READ_MEMORY:
            mark = self.whereabouts.mark_of(visit.tensors[0])
            is_input = mark.side is DeviceSide.INPUT and visit.scope is Scope.MODEL
            copies = visit.call.kwargs.get("force")
            return (is_input or mark in (DEVICE, UNSURE)) and not copies
        if not visit.settings.autocast or visit.is_backward or visit.destination.is_named:
            return False
        return not visit.stays(visit.call)

    def _leave(self, visit: Visit, result: Any) -> None:
        kept = visit.kept
        if kept.whole and visit.call.name in _READ_MEMORY:
            self._sink(replace(kept.whole, needs_cpu=kept.whole.needs_cpu or _is_moved(visit)))
        elif kept.whole and kept.operators:
            named = [op for op in kept.operators if not op.startswith(_CASTS)] or kept.operators
            op = named[0] if len(named) == 1 else kept.whole.op
            dtypes = tuple(dtype_name(each.dtype) for each in tensors_in(result))
            self._sink(replace(kept.whole, op=op, returns=dtypes))
            kept.ids.append(kept.whole.id)
        if kept.is_new:
            if len(self._visits) >= _MAX_SIGNATURES:
                self._visits.clear()
            self._visits[visit.signature] = kept.ids
        if visit.settings.grad_enabled and not visit.is_backward:
            changed = visit.tensors[:1] if visit.call.name == "__setitem__" else tensors_in(result)
            ids = kept.ids or self._visits.get(visit.signature, [])
            self._differentiation.note_forward(ids, changed)

    def _describe(self, call: TracedCall, target: Any, visit: Visit) -> Called | None:
        """None if the call is on a device already, or if its line has been cut off before."""
        tensors = call.tensors
        if any(tensor.device.type not in ("cpu", "meta") for tensor in tensors):
            return None
        line, obstacle = (call.name, callers()), _obstacle(call)
        if self._calls_by_line[line] >= MAX_CALLS_OF_A_LINE or self._count >= MAX_CALLS:
            if not self._is_first_report(line):
                return None
            obstacle = Obstacle.TOO_MANY
        self._calls_by_line[line] += 1
        self._count += 1
        moved = [each for each in tensors if visit.locate(each, call) is not Placement.HOST]
        key, dtype = _key_and_dtype(moved or tensors, call)
        packed = None
        if obstacle is None:
            payload = Payload(target, call.args, call.kwargs, current_settings(), _lacks(call, key))
            try:
                packed = pack(payload, lambda value: visit.locate(value, call))
            except Exception:
                obstacle = Obstacle.ARGUMENT
        # A forked process goes on counting from the same number.
        number = f"{os.getpid()}.{next(self._numbers)}"
        about = number, call.name, key.name, dtype, packed, obstacle
        return Called(current_place(), *about, needs_cpu=visit.mixes_devices(call))

    def _is_first_report(self, line: object) -> bool:
        is_first = line not in self._reported
        self._reported.add(line)
        return is_first


def _name_of(function: Any) -> str:
    """`add` for an operator, a function or a method, and `device` for `Tensor.device.__get__`."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
    return str(name).partition(".")[0]


def _public_name(call: TracedCall) -> str | None:
    for module in _MODULES:
        owner = functools.reduce(getattr, module.split(".")[1:], torch)
        if inspect.getattr_static(owner, call.name, None) is call.function:
            return f"{module}.{call.name}"
    return None


def _is_moved(visit: Visit) -> bool:
    return visit.locate(visit.tensors[0], visit.call) is Placement.DEVICE


def _obstacle(call: TracedCall) -> Obstacle | None:
    if any(isinstance(value, torch.ScriptObject) for value in call.values):
        return Obstacle.PACKED
    if any(is_subclass(tensor) or is_fake(tensor) for tensor in call.tensors):
        return Obstacle.SUBCLASS
    if any(tensor.is_mkldnn for tensor in call.tensors):
        return Obstacle.MKLDNN
    return None


def _key_and_dtype(tensors: list[Any], call: TracedCall) -> tuple[Key, str]:
    if tensors:
        lead = leading(tensors)
        return key_of(lead), dtype_name(lead.dtype)
    dtype = call.kwargs.get("dtype")
    if dtype is None:
        counts = "arange" in call.name and all(isinstance(each, int) for each in call.args)
        dtype = torch.int64 if counts else torch.get_default_dtype()
    return Key(TensorKind.DENSE, "cpu"), dtype_name(dtype)


def _lacks(call: TracedCall, key: Key) -> str | None:
    """The schema of an extension's operator, if it has no kernel that CUDA tensors could reach."""
    schema = getattr(call.function, "_schema", None)
    if schema is None or call.name.startswith("aten::"):
        return None
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    try:
        names = key.on("cuda").name, "AutogradCUDA", *_FOR_EVERY_DEVICE
        return None if any(has_kernel(call.name, name) for name in names) else str(schema)
    except (RuntimeError, TypeError):
        return None
