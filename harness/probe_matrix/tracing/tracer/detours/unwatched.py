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
from probe_matrix.tracing.tracer.detours.snapshot import Snapshot
from probe_matrix.tracing.tracer.keeping.marks import Mark
from probe_matrix.tracing.tracer.keeping.whereabouts import Whereabouts
from probe_matrix.tracing.tracer.reading.callers import calling_lines
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.graph import gradient_nodes, nodes_in_graph
from probe_matrix.tracing.tracer.reading.outlines import outline
from probe_matrix.tracing.tracer.shared.trees import map_leaves, tensors_in
from probe_matrix.tracing.tracer.watching.operators import can_intercept
from probe_matrix.tracing.tracer.watching.silence import silenced
from probe_matrix.tracing.tracer.watching.watches import Manner, Watch, Watcher, watching

_UNSEEN_NODE = "probe_matrix.unwatched"  # In a node's metadata.
# These also find a result that was kept but not returned, the gradient of compiled code, and a
# checkpoint, which may call that code again.
_COMPILING_NODES = ("CompiledFunction", "CheckpointFunction")


class Detour(NamedTuple):
    """A call that has a path of its own, which a mode would switch off."""

    call: TracedCall
    subject: Hashable  # The same for every call of one compiled function, or of one layer.
    state: object  # What it may change, beside its arguments. None if it changes nothing at all.
    is_compiled: bool


class UnwatchedCalls:
    """Holds which calls were rehearsed, with where their results would be, and which failed."""

    def __init__(self, tracer: Watcher) -> None:
        self._tracer = tracer
        # None unless calls are kept for a dry run.
        self._whereabouts: Whereabouts | None = None
        if tracer.recorder:
            self._whereabouts = tracer.recorder.whereabouts
        self._rehearsed: dict[Hashable, list[Mark]] = {}
        self._failing: set[Hashable] = set()
        self._has_compiled = False

    def run(self, detour: Detour) -> object:
        signature = self._signature(detour)
        if signature in self._failing:
            with watching(Watch(self._tracer, Manner.RETRIED)):
                return detour.call.run()
        is_new = signature not in self._rehearsed
        if is_new:
            self._rehearse(detour, signature)
        if detour.is_compiled:
            self._has_compiled = True
        graphs = _graphs_compiled()
        try:
            with self._tracer.aside(compiles=detour.is_compiled):
                result = detour.call.run()
        except Exception as error:
            failure = error  # The retry is made outside, so that its errors are not chained to it.
        else:
            if not is_new and _graphs_compiled() > graphs:
                self._rehearse(detour, signature)  # It has taken a path that was not seen yet.
            self._note_results(result, signature)
            return result
        return self._retry(detour, signature, failure)

    def is_in_graph(self, roots: object) -> bool:
        """Whether a backward pass from `roots` may go through compiled code."""
        if not self._has_compiled:
            return False
        return any(
            _UNSEEN_NODE in node.metadata or node.name().startswith(_COMPILING_NODES)
            for node in nodes_in_graph(tensors_in(roots))
        )

    def _signature(self, detour: Detour) -> Hashable:
        """The same for calls of which one rehearsal tells all."""
        call = detour.call
        shapes: tuple[str, ...] = ()
        with torch._C.DisableTorchFunction():
            arguments = outline((call.args, call.kwargs), scales=set())
            if self._whereabouts:  # A dry run tries each shape.
                shapes = tuple(str(tensor.shape) for tensor in call.tensors if not tensor.is_nested)
        return detour.subject, calling_lines(), arguments, shapes, torch.is_grad_enabled()

    def _rehearse(self, detour: Detour, signature: Hashable) -> None:
        if not self._tracer.needs_every_call():
            return
        call = detour.call
        self._rehearsed[signature] = []
        try:
            with ExitStack() as stack:
                stack.enter_context(self._tracer.aside(compiles=False))
                if detour.state is not None:
                    stack.callback(Snapshot(detour.state, call.values).restore)
                    stack.enter_context(silenced("stdout"))
                args, kwargs = map_leaves(self._detached, (call.args, call.kwargs))
                with watching(Watch(self._tracer, Manner.REHEARSED)):
                    result = call.function(*args, **kwargs)
        except Exception as error:
            why = f"{type(error).__name__}: {first_line(str(error))}"
            self._tracer.note_unlisted(f"the operators of {call.name} were not listed ({why})")
            return
        if self._whereabouts:
            self._rehearsed[signature] = list(map(self._whereabouts.mark_of, tensors_in(result)))

    def _detached(self, value: Any) -> object:
        """A rehearsal must not add to an argument's history, nor free it in a backward pass."""
        if type(value) is not torch.Tensor or value.is_leaf:
            return value
        twin = value.detach().requires_grad_().clone()
        if self._whereabouts:
            self._whereabouts.set(twin, self._whereabouts.mark_of(value))
        return twin

    def _retry(self, detour: Detour, signature: Hashable, failure: Exception) -> object:
        if not can_intercept():
            raise failure
        with self._tracer.aside(compiles=False):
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
        with self._tracer.aside(compiles=False):
            snapshot.restore()
        raise failure

    def _note_results(self, result: object, signature: Hashable) -> None:
        """Marks the real results as unseen by us, and as being where the rehearsal's would be."""
        results = tensors_in(result)
        with torch._C.DisableTorchFunction():
            for node in gradient_nodes(results):
                node.metadata[_UNSEEN_NODE] = True
        if self._whereabouts:
            for tensor, mark in zip(results, self._rehearsed.get(signature, ())):
                self._whereabouts.set(tensor, mark)


def _graphs_compiled() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))
