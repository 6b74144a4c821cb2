"""Runs for real the code that would take another path if it were watched.

Note [Code that a mode would change]
`torch.compile` would trace the tracer, and the attention layers decline their fused path under
any mode. Either path can fail where the plain one does not, so such a call is made with no mode,
and its result or its error is the script's. The plain path is watched in two cases. It is rehearsed
if its operators have to be listed, and retried if the call failed, to find every call that cannot
run. What it did is undone, unless the retry found such calls: then the script goes on from there.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any, Hashable, NamedTuple

import torch

from probe_matrix.core.text import first_line
from probe_matrix.tracing.tracer.inputs import gradient_nodes, nodes_in_graph
from probe_matrix.tracing.tracer.operators import can_intercept
from probe_matrix.tracing.tracer.silence import silenced
from probe_matrix.tracing.tracer.snapshot import Snapshot
from probe_matrix.tracing.tracer.tensors import TracedCall, map_leaves, tensors_in
from probe_matrix.tracing.tracer.usage import callers, outline
from probe_matrix.tracing.tracer.watches import Manner, Watch, watching

_UNSEEN_NODE = "probe_matrix.unwatched"
# These also find a result that was kept but not returned, the gradient of compiled code, and a
# checkpoint, which may call that code again.
_COMPILING_NODES = ("CompiledFunction", "CheckpointFunction")


class Detour(NamedTuple):
    """A call that has a path of its own, which a mode would switch off."""

    call: TracedCall
    subject: Hashable  # The same for every call of one compiled function, or of one layer.
    state: Any  # What it may change, beside its arguments. None if it changes nothing at all.
    is_compiled: bool


class UnwatchedCalls:
    """Holds which calls were rehearsed, with where their results would be, and which failed."""

    def __init__(self, tracer: Any) -> None:
        self._tracer = tracer
        self._marks: dict[Hashable, list[Any]] = {}
        self._failing: set[Hashable] = set()
        self._has_compiled = False

    def run(self, detour: Detour) -> Any:
        signature = self._signature(detour)
        if signature in self._failing:
            with watching(Watch(self._tracer, Manner.RETRIED)):
                return detour.call.run()
        is_new = signature not in self._marks
        if is_new:
            self._rehearse(detour, signature)
        self._has_compiled = self._has_compiled or detour.is_compiled
        graphs = _graphs_compiled()
        try:
            with self._tracer.aside(detour.is_compiled):
                result = detour.call.run()
        except Exception as error:
            failure = error
        else:
            if not is_new and _graphs_compiled() > graphs:
                self._rehearse(detour, signature)  # It has taken a path that was not seen yet.
            self._note_results(result, signature)
            return result
        return self._retry(detour, signature, failure)

    def is_in_graph(self, roots: Any) -> bool:
        """Whether a backward pass from `roots` may go through compiled code."""
        nodes = nodes_in_graph(tensors_in(roots)) if self._has_compiled else []
        return any(
            _UNSEEN_NODE in node.metadata or node.name().startswith(_COMPILING_NODES)
            for node in nodes
        )

    def _signature(self, detour: Detour) -> Hashable:
        call = detour.call
        with torch._C.DisableTorchFunction():
            arguments = outline((call.args, call.kwargs), set())
            # A dry run tries each shape.
            shaped = [each for each in call.tensors if self._tracer.recorder and not each.is_nested]
            shapes = tuple(str(each.shape) for each in shaped)
        return detour.subject, callers(), arguments, shapes, torch.is_grad_enabled()

    def _rehearse(self, detour: Detour, signature: Hashable) -> None:
        if not self._tracer.needs_every_call():
            return
        self._marks[signature] = []
        try:
            with ExitStack() as stack:
                stack.enter_context(self._tracer.aside(False))
                if detour.state is not None:
                    stack.callback(Snapshot(detour.state, detour.call.values).restore)
                    stack.enter_context(silenced("stdout"))
                args, kwargs = map_leaves(self._detached, (detour.call.args, detour.call.kwargs))
                with watching(Watch(self._tracer, Manner.REHEARSED)):
                    result = detour.call.function(*args, **kwargs)
        except Exception as error:
            why = f"{type(error).__name__}: {first_line(str(error))}"
            self._tracer.note_unlisted(
                f"the operators of {detour.call.name} were not listed ({why})"
            )
            return
        if self._tracer.recorder:
            mark_of = self._tracer.recorder.whereabouts.mark_of
            self._marks[signature] = [mark_of(each) for each in tensors_in(result)]

    def _detached(self, value: Any) -> Any:
        """A rehearsal must not add to an argument's history, nor free it in a backward pass."""
        if type(value) is not torch.Tensor or value.is_leaf:
            return value
        copy = value.detach().requires_grad_().clone()
        if self._tracer.recorder:
            whereabouts = self._tracer.recorder.whereabouts
            whereabouts.set(copy, whereabouts.mark_of(value))
        return copy

    def _retry(self, detour: Detour, signature: Hashable, failure: Exception) -> Any:
        if not can_intercept():
            raise failure
        with self._tracer.aside(False):
            snapshot = Snapshot(detour.state, detour.call.values)
        watch = Watch(self._tracer, Manner.RETRIED)
        try:
            with silenced("stdout"), watching(watch):
                result = detour.call.run()
        except Exception:
            if watch.failures:
                raise
        if watch.failures:
            self._failing.add(signature)
            return result
        with self._tracer.aside(False):
            snapshot.restore()
        raise failure

    def _note_results(self, result: Any, signature: Hashable) -> None:
        results = tensors_in(result)
        with torch._C.DisableTorchFunction():
            for node in gradient_nodes(results):
                node.metadata[_UNSEEN_NODE] = True
        for tensor, mark in zip(results, self._marks.get(signature, ())):
            self._tracer.recorder.whereabouts.set(tensor, mark)


def _graphs_compiled() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))
