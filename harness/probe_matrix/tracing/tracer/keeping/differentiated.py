"""Finds which of the kept calls a backward pass went through, and how often.

A node of the autograd graph carries the ids of the calls that made it. A gradient that has a graph
of its own carries those of its pass, so that a pass through it is known to be of the second order.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple

import torch

from probe_matrix.tracing.tracer.events import Differentiated, Sink
from probe_matrix.tracing.tracer.reading.graph import gradient_nodes, nodes_in_graph
from probe_matrix.tracing.tracer.shared.trees import tensors_in

# In a node's metadata.
_CALLS = "probe_matrix.calls"
_GRADIENT_OF = "probe_matrix.gradient_of"


class BackwardReach(NamedTuple):
    """What a backward pass is about to go through. The pass frees the graph that tells it."""

    once: set[str]  # The ids of calls.
    twice: set[str]
    leaves: list[torch.Tensor]


class Differentiation:
    """Holds the highest order that was sent for each call."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._orders: dict[str, int] = {}

    def note_forward(self, ids: list[str], results: list[torch.Tensor]) -> None:
        if not ids:
            return
        recorded = [tensor for tensor in results if tensor.requires_grad]
        # What is done to a view in place becomes a part of its base's history.
        bases = [view._base for view in recorded if view._base is not None and view._version]
        for node in gradient_nodes([*recorded, *bases]):
            node.metadata.setdefault(_CALLS, set()).update(ids)

    def reached_from(self, outputs: object) -> BackwardReach:
        reached = BackwardReach(set(), set(), [])
        for node in nodes_in_graph(tensors_in(outputs)):
            reached.once.update(node.metadata.get(_CALLS, ()))
            reached.twice.update(node.metadata.get(_GRADIENT_OF, ()))
            if type(node).__name__ == "AccumulateGrad":
                reached.leaves.append(node.variable)
        return reached

    def note_backward(self, reached: BackwardReach, returned: object, has_graph: bool) -> None:
        self.note(reached.once, order=1)
        self.note(reached.twice, order=2)
        if has_graph:
            # `autograd.grad` returns the gradients, and `backward` leaves them in the leaves.
            gradients = tensors_in(returned or [leaf.grad for leaf in reached.leaves])
            for node in gradient_nodes(gradients):
                node.metadata[_GRADIENT_OF] = reached.once

    def note(self, ids: Iterable[str], order: int) -> None:
        for call_id in sorted(ids):
            if self._orders.get(call_id, 0) < order:
                self._orders[call_id] = order
                self._sink(Differentiated(call_id, order))
