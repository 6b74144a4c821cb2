"""Notes which operators a script needs, on which key, dtype and kind of input."""

from __future__ import annotations

import inspect
import re
from dataclasses import replace
from typing import Hashable, NamedTuple

import torch

from probe_matrix.checks.registry import Check
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import split_op
from probe_matrix.tracing.tracer.events import CallSite, Chooser, Phase, Sink, Used, packs_weights
from probe_matrix.tracing.tracer.needs.arguments import given_arguments
from probe_matrix.tracing.tracer.reading.callers import calling_lines, is_called_by_torch
from probe_matrix.tracing.tracer.reading.calls import (
    BACKWARD,
    Args,
    Function,
    Kwargs,
    TracedCall,
    is_bookkeeping,
)
from probe_matrix.tracing.tracer.reading.graph import gradient_nodes, nodes_in_graph
from probe_matrix.tracing.tracer.reading.outlines import outline
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.reading.scope import current_phase
from probe_matrix.tracing.tracer.reading.subclasses import is_subclass
from probe_matrix.tracing.tracer.reading.tensors import dtype_name, key_of, leading
from probe_matrix.tracing.tracer.shared.trees import tensors_in

_PACKED_WEIGHTS = re.compile(r"PackedParams|CellParams")
_MAX_SIGNATURES = 100_000


class OperatorRun(NamedTuple):
    """An operator that has returned, by itself or through a stand-in."""

    call: TracedCall
    cause: TracedCall  # The Python call that led to it.
    inputs: tuple[Check, ...]
    result: object
    ran: bool  # It needed no stand-in.
    stays: bool  # It is made on the CPU even if the model is moved.


class Usage:
    """Holds what has been seen and sent, so that each kind of call is looked into only once."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._signatures: set[Hashable] = set()
        self._sent: dict[Used, Used] = {}  # By the same event without its place.
        # The calls that autograd recorded, by node name, until a backward pass runs such a node.
        self._differentiable: dict[str, dict[Used, None]] = {}

    def is_new(self, function: Function, args: Args, kwargs: Kwargs) -> bool:
        """Whether this call may reach an operator that no earlier call did, on such input."""
        name = getattr(function, "__name__", None)
        if name in ("size", "dim"):
            return False
        if name == "__call__":
            return True  # All TorchScript programs share it, so their calls cannot be told apart.
        scales: set[float | None] = set()
        with torch._C.DisableTorchFunction():
            outlines = outline(args, scales), outline(kwargs, scales)
        scales.discard(None)
        has_mixed_scales = len(scales) > 1
        signature = function, calling_lines(), outlines, has_mixed_scales, torch.is_grad_enabled()
        if signature in self._signatures:
            return False
        if len(self._signatures) >= _MAX_SIGNATURES:
            self._signatures.clear()
        self._signatures.add(signature)
        return True

    def note(self, run: OperatorRun) -> None:
        need = _need_of(run)
        if need is None:
            return
        used = self._sent.get(need)
        if used is None:
            # These two are slow to find, and tell no two needs apart.
            used = replace(need, place=current_place(), packed=_has_packed_weights(run.call))
            self._sent[need] = used
            self._sink(used)
        if run.ran:
            for node in gradient_nodes(tensors_in(run.result)):
                self._differentiable.setdefault(node.name(), {})[used] = None

    def note_backward(self, outputs: object) -> None:
        """A backward pass from `outputs` has run.

        Nodes are matched by name, as only the first of many like calls is seen as operators.
        """
        if not self._differentiable:
            return
        with torch._C.DisableTorchFunction():
            names = {node.name() for node in nodes_in_graph(tensors_in(outputs))}
        for name in sorted(names):
            for used in self._differentiable.pop(name, ()):
                self._sink(replace(used, inputs=(Check.BACKWARD, *used.inputs)))


_NOWHERE = CallSite()


def _need_of(run: OperatorRun) -> Used | None:
    """The event for an operator, still without `place` and `packed`. None if it does not count."""
    call, cause = run.call, run.cause
    tensors = call.tensors or tensors_in(run.result)
    if not tensors or is_bookkeeping(call.name):
        return None
    if not run.ran and any(map(is_subclass, tensors)):
        return None  # It failed in the subclass, which says nothing about this key's kernel.
    phase = current_phase()
    if phase is None:
        if not packs_weights(call.name):
            return None
        phase = Phase.SETTING_UP

    lead = leading(tensors)
    key = key_of(lead)
    engine = None
    if key.kind is TensorKind.QUANTIZED or call.name.startswith("quantized::"):
        engine = torch.backends.quantized.engine
    chosen_by = _chooser(call, cause.function)
    is_direct = chosen_by is Chooser.SCRIPT and not inspect.isfunction(cause.function)
    # A subclass may have turned the Python call into operators on plain tensors.
    subclasses = (type(tensor).__name__ for tensor in cause.tensors if is_subclass(tensor))
    return Used(
        place=_NOWHERE,
        op=call.name,
        key=key.name,
        dtype=dtype_name(lead.dtype),
        engine=engine,
        ran=run.ran,
        packed=False,
        chosen_by=chosen_by,
        inputs=run.inputs,
        subclass=next(subclasses, None),
        stays=run.stays,
        phase=phase,
        arguments=given_arguments(call, cause if is_direct else None),
        is_direct=is_direct,
    )


def _has_packed_weights(call: TracedCall) -> bool:
    return packs_weights(call.name) or bool(_PACKED_WEIGHTS.search(str(call.function._schema)))


def _chooser(call: TracedCall, function: Function) -> Chooser:
    if function in BACKWARD:
        return Chooser.AUTOGRAD
    # `torch.add`, `Tensor.add_` and `torch.ops.aten.add.Tensor` all name `add`.
    asked_for = str(getattr(function, "__name__", "")).partition(".")[0].strip("_")
    reached = split_op(call.name)[1].strip("_")
    if asked_for == reached and not is_called_by_torch(function):
        return Chooser.SCRIPT
    return Chooser.TORCH
