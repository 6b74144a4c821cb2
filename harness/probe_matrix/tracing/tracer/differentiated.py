"""Finds which of the kept calls a backward pass went through, and how often.

A node of the autograd graph carries the ids of the calls that made it. A gradient that has a graph
of its own carries those of its pass, so that a pass through it is known to be of the second order.
"""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple

from probe_matrix.tracing.tracer.events import Differentiated, Sink
from probe_matrix.tracing.tracer.inputs import gradient_nodes, nodes_in_graph
from probe_matrix.tracing.tracer.tensors import tensors_in

_CALLS = "probe_matrix.calls"
_GRADIENT_OF = "probe_matrix.gradient_of"


class Reached(NamedTuple):
    once: set[str]
    twice: set[str]
    leaves: list[Any]


class Differentiation:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._orders: dict[str, int] = {}

    def note_forward(self, ids: list[str], results: list[Any]) -> None:
        recorded = [each for each in results if each.requires_grad] if ids else []
        # What is done to a view in place becomes a part of its base's history.
        bases = [each._base for each in recorded if each._base is not None and each._version]
        for node in gradient_nodes([*recorded, *bases]):
            node.metadata.setdefault(_CALLS, set()).update(ids)

    def reached_from(self, outputs: Any) -> Reached:
        reached = Reached(set(), set(), [])
        for node in nodes_in_graph(tensors_in(outputs)):
            reached.once.update(node.metadata.get(_CALLS, ()))
            reached.twice.update(node.metadata.get(_GRADIENT_OF, ()))
            if type(node).__name__ == "AccumulateGrad":
                reached.leaves.append(node.variable)
        return reached

    def note_backward(self, reached: Reached, gradients: Any, has_graph: bool) -> None:
        self.note(reached.once, order=1)
        self.note(reached.twice, order=2)
        if has_graph:
            made = tensors_in(gradients or [leaf.grad for leaf in reached.leaves])
            for node in gradient_nodes(made):
                node.metadata[_GRADIENT_OF] = reached.once

    def note(self, ids: Iterable[str], order: int) -> None:
        for each in sorted(ids):
            if self._orders.get(each, 0) < order:
                self._orders[each] = order
                self._sink(Differentiated(each, order))
