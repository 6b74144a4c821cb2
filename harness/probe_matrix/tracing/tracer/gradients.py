"""Gets past a backward pass that reached an operator with no derivative.

Autograd cannot skip a node, or resume after one. So each node that is left is run alone, on zeros,
to find the other missing derivatives, and the gradients that did not arrive become zeros.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, Iterator

import torch

from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.tracing.tracer.changes import parsed_from
from probe_matrix.tracing.tracer.events import Sink, StandIn
from probe_matrix.tracing.tracer.inputs import gradient_nodes, nodes_in_graph
from probe_matrix.tracing.tracer.places import current_place
from probe_matrix.tracing.tracer.standins import describe_failure
from probe_matrix.tracing.tracer.tensors import TracedCall, tensors_in

_PLACE = "probe_matrix.place"


def note_forward(result: Any) -> None:
    """Remembers the line of a call that has no derivative, which is the one to change."""
    if type(result) is torch.Tensor and result.requires_grad:
        for node in gradient_nodes([result]):
            if type(node).__name__ == "NotImplemented":
                node.metadata.setdefault(_PLACE, current_place())


def lacks_derivative(error: Exception) -> bool:
    parsed = parsed_from(error)
    return parsed is not None and parsed.kind is ErrorKind.NO_DERIVATIVE


def get_past_backward(call: TracedCall, error: Exception, sink: Sink) -> Any:
    """`call` is one of `backward` or `autograd.grad`, and has raised `error`."""
    roots = tensors_in(call.args[:1])
    nodes = nodes_in_graph(roots)
    is_grad = call.function is torch.autograd.grad
    inputs = tensors_in(call.args[1] if is_grad else call.kwargs.get("inputs"))
    # With inputs, autograd runs only the nodes that lead to them.
    missing = [
        (node, raised)
        for node, raised in _missing_derivatives(nodes, roots[0].device)
        if not inputs or str(raised) == str(error)
    ]
    if all(str(raised) != str(error) for _, raised in missing):
        missing.insert(0, (None, error))
    for node, raised in missing:
        failure = describe_failure(call, raised, None)
        place = node.metadata.get(_PLACE, failure.place) if node else failure.place
        sink(replace(failure, place=place, op=failure.failed_op, stand_in=StandIn.ZERO_GRADIENT))
    if is_grad:
        # Multiplying keeps the result in the graph, for a caller that differentiates it again.
        attached = call.kwargs.get("create_graph")
        return tuple(each * 0 if attached else torch.zeros_like(each) for each in inputs)
    for leaf in inputs or [node.variable for node in nodes if hasattr(node, "variable")]:
        if leaf.grad is None:
            leaf.grad = torch.zeros_like(leaf)
    return None


def _missing_derivatives(nodes: list[Any], device: Any) -> Iterator[tuple[Any, Exception]]:
    for node in nodes:
        # A leaf's node would add to its gradient, and a custom Function's is the user's own code.
        if hasattr(node, "variable") or isinstance(node, torch.autograd.function.FunctionCtx):
            continue
        try:
            with torch.no_grad():
                node(*_zero_gradients(node, device))
        except Exception as error:
            if lacks_derivative(error):
                yield node, error


def _zero_gradients(node: Any, device: Any) -> list[Any]:
    with suppress(AttributeError):  # Older releases do not tell a node's shapes.
        wanted = node._input_metadata
        return [torch.zeros(each.shape, dtype=each.dtype, device=device) for each in wanted]
    return [None]
