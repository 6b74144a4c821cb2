"""Notes which operators a script needs, on which key, dtype and kind of input."""

from __future__ import annotations

import inspect
import re
import sys
from dataclasses import replace
from typing import Any, Hashable

import torch

from probe_matrix.checks.registry import Check
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import split_op
from probe_matrix.tracing.tracer.arguments import given_arguments
from probe_matrix.tracing.tracer.events import Chooser, Phase, Sink, Used
from probe_matrix.tracing.tracer.inputs import gradient_nodes, nodes_in_graph, scale_of, traits
from probe_matrix.tracing.tracer.places import (
    Owner,
    called_by_torch,
    current_place,
    owner_of,
)
from probe_matrix.tracing.tracer.scope import current_phase
from probe_matrix.tracing.tracer.subclasses import is_subclass
from probe_matrix.tracing.tracer.tensors import TracedCall, dtype_name, key_of, leading, tensors_in

BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)

# The Python bindings call these internally, and they work on every device.
_BOOKKEEPING = {
    "aten::lift_fresh",
    "aten::lift",
    "aten::detach",
    "aten::detach_",
    "aten::alias",
    "aten::resolve_conj",
    "aten::resolve_neg",
    "aten::_has_compatible_shallow_copy_type",
}
_PACKED_WEIGHTS = re.compile(r"PackedParams|CellParams")
_MAX_SIGNATURES = 100_000
_CALLERS = 6  # Enough frames to get from a mode, through torch.nn.functional, to the layer.


class Usage:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._signatures: set[Hashable] = set()
        self._sent: dict[Hashable, Used] = {}
        # The calls that autograd recorded, by node name, until a backward pass runs such a node.
        self._differentiable: dict[str, dict[Used, None]] = {}

    def is_new(self, function: Any, args: Any, kwargs: Any) -> bool:
        """Whether this call may reach an operator that no earlier call did, on such input."""
        scales: set[float | None] = {None}
        with torch._C.DisableTorchFunction():
            outlines = outline(args, scales), outline(kwargs, scales)
        mixed = len(scales) > 2
        signature = (function, callers(), outlines, mixed, torch.is_grad_enabled())
        if signature in self._signatures:
            return False
        if len(self._signatures) >= _MAX_SIGNATURES:
            self._signatures.clear()
        self._signatures.add(signature)
        return True

    def note(
        self,
        call: TracedCall,
        inputs: tuple[Check, ...],
        result: Any,
        ran: bool,
        cause: TracedCall,
        stays: bool,
    ) -> None:
        """`call` is an operator that the Python call `cause` led to."""
        tensors = call.tensors or tensors_in(result)
        if not tensors or is_bookkeeping(call.name):
            return
        if not ran and any(map(is_subclass, tensors)):
            return  # It failed in the subclass, which says nothing about this key's kernel.
        packs = "prepack" in call.name
        phase = current_phase()
        if phase is None:
            if not packs:
                return
            phase = Phase.SETTING_UP
        lead = leading(tensors)
        key, dtype = key_of(lead), dtype_name(lead.dtype)
        engine_matters = key.kind is TensorKind.QUANTIZED or call.name.startswith("quantized::")
        engine = torch.backends.quantized.engine if engine_matters else None
        chosen_by = _chooser(call, cause.function)
        # A subclass may have turned the Python call into operators on plain tensors.
        subclass = next((type(each).__name__ for each in cause.tensors if is_subclass(each)), None)
        is_direct = chosen_by is Chooser.SCRIPT and not inspect.isfunction(cause.function)
        how = stays, phase, given_arguments(call, cause if is_direct else None), is_direct
        identity = (call.name, key, dtype, engine, ran, chosen_by, inputs, subclass, how)
        if identity not in self._sent:
            packed = packs or _PACKED_WEIGHTS.search(str(call.function._schema)) is not None
            about = call.name, key.name, dtype, engine, ran, packed, chosen_by, inputs, subclass
            self._sent[identity] = Used(current_place(), *about, *how)
            self._sink(self._sent[identity])
        for node in gradient_nodes(tensors_in(result)) if ran else ():
            self._differentiable.setdefault(node.name(), {})[self._sent[identity]] = None

    def note_backward(self, outputs: Any) -> None:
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


def is_bookkeeping(op: str) -> bool:
    return op in _BOOKKEEPING or op.startswith(("prim", "profiler"))


def _chooser(call: TracedCall, function: Any) -> Chooser:
    if function in BACKWARD:
        return Chooser.AUTOGRAD
    # `torch.add`, `Tensor.add_` and `torch.ops.aten.add.Tensor` all name `add`.
    asked_for = str(getattr(function, "__name__", "")).partition(".")[0].strip("_")
    named = asked_for == split_op(call.name)[1].strip("_") and not called_by_torch(function)
    return Chooser.SCRIPT if named else Chooser.TORCH


def callers() -> Hashable:
    """The nearest lines on the stack, which distinguish an observer's call from the model's."""
    lines: list[tuple[int, int]] = []
    frame: Any = sys._getframe(1)
    while frame is not None and len(lines) < _CALLERS:
        owner = owner_of(frame.f_code.co_filename)
        if owner is not Owner.MACHINERY:
            lines.append((id(frame.f_code), frame.f_lasti))
        if owner in (Owner.USER, Owner.LIBRARY):
            break
        frame = frame.f_back
    return tuple(lines)


def outline(value: Any, scales: set[float | None]) -> Hashable:
    """The properties of an argument that can affect which operator runs, or which check applies.

    No sizes, and hardly any numbers. The scales of quantized tensors are added to `scales`.
    """
    if isinstance(value, torch.Tensor):
        scales.add(scale_of(value))
        kind = (
            id(type(value)),
            value.dtype,
            value.layout,
            value.device,
            value.is_nested,
            value.dim(),
        )
        return kind, value.requires_grad, traits(value)
    if isinstance(value, (list, tuple)):
        return tuple(outline(item, scales) for item in value[:16])
    if isinstance(value, dict):
        return tuple(value), tuple(outline(item, scales) for item in value.values())
    if type(value) in (int, float):
        return type(value).__name__, value == 0, value == 1  # Most defaults are one of these two.
    if isinstance(value, (str, bool, torch.dtype, torch.device, torch.layout)):
        return value
    return type(value).__name__
