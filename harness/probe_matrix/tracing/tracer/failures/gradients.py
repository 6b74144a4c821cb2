"""Gets past a backward pass that reached an operator with no derivative.

Autograd cannot skip a node, or resume after one. So each node that is left is run alone, on zeros,
to find the other missing derivatives, and the gradients that did not arrive become zeros.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple

import torch

from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.tracing.tracer.events import CallSite, Sink, StandIn
from probe_matrix.tracing.tracer.failures.reporting import describe_failure
from probe_matrix.tracing.tracer.failures.suggestions import parsed_from
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.graph import gradient_nodes, nodes_in_graph
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.shared.trees import tensors_in

if TYPE_CHECKING:
    from torch.autograd.graph import Node

_PLACE = "probe_matrix.place"  # In a node's metadata.


class _MissingDerivative(NamedTuple):
    error: Exception
    place: CallSite | None  # Of the forward call, if that is known.


def note_forward(result: Any) -> None:
    """Remembers the line of a call that has no derivative, which is the one to change."""
    if type(result) is torch.Tensor and result.requires_grad:
        for node in gradient_nodes([result]):
            if type(node).__name__ == "NotImplemented":
                node.metadata.setdefault(_PLACE, current_place())


def lacks_derivative(error: Exception) -> bool:
    parsed = parsed_from(error)
    return parsed is not None and parsed.kind is ErrorKind.NO_DERIVATIVE


def get_past_backward(call: TracedCall, error: Exception, sink: Sink) -> object:
    """`call` is one of `backward` or `autograd.grad`, and has raised `error`."""
    roots = tensors_in(call.args[:1])
    nodes = nodes_in_graph(roots)
    is_grad = call.function is torch.autograd.grad
    inputs = tensors_in(call.args[1] if is_grad else call.kwargs.get("inputs"))

    missing = list(_missing_derivatives(nodes, roots[0].device))
    like_the_error = [each for each in missing if str(each.error) == str(error)]
    if inputs:
        missing = like_the_error  # Autograd runs only the nodes that lead to the inputs.
    if not like_the_error:
        missing.insert(0, _MissingDerivative(error, None))
    for each in missing:
        failure = describe_failure(call, each.error, None)
        place = each.place or failure.place
        sink(replace(failure, place=place, op=failure.failed_op, stand_in=StandIn.ZERO_GRADIENT))

    if is_grad and call.kwargs.get("create_graph"):
        # Multiplying keeps the result in the graph, for a caller that differentiates it again.
        return tuple(tensor * 0 for tensor in inputs)
    if is_grad:
        return tuple(torch.zeros_like(tensor) for tensor in inputs)
    for leaf in inputs or [node.variable for node in nodes if hasattr(node, "variable")]:
        if leaf.grad is None:
            leaf.grad = torch.zeros_like(leaf)
    return None


def _missing_derivatives(nodes: list[Node], device: torch.device) -> Iterator[_MissingDerivative]:
    for node in nodes:
        # A leaf's node would add to its gradient, and a custom Function's is the user's own code.
        if hasattr(node, "variable") or isinstance(node, torch.autograd.function.FunctionCtx):
            continue
        try:
            with torch.no_grad():
                node(*_zero_gradients(node, device))
        except Exception as error:
            if lacks_derivative(error):
                yield _MissingDerivative(error, node.metadata.get(_PLACE))


def _zero_gradients(node: Node, device: torch.device) -> list[torch.Tensor | None]:
    with suppress(AttributeError):  # Older releases do not tell a node's shapes.
        wanted = node._input_metadata
        return [torch.zeros(each.shape, dtype=each.dtype, device=device) for each in wanted]
    return [None]
