"""Turns a failed call, and what is known of its model, into the facts that choose a remedy.

The stand-in that worked tells more about the cause than the error's text does, so it comes first.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from probe_matrix.diagnose.facts import REFUSED, Symptom
from probe_matrix.errors.wordings import ErrorKind, TorchError
from probe_matrix.tracing.tracer import events
from probe_matrix.tracing.tracer.events import Failed, LayerFault, StandIn
from probe_matrix.tracing.tracer.raised import parse_raised
from probe_matrix.tracing.tracer.shared.installed import installed_path

# The key that the operator needs, for errors that do not list the keys with a kernel.
_WANTED_KEYS: dict[StandIn | None, tuple[str, ...]] = {
    StandIn.QUANTIZE: ("QuantizedCPU",),
    StandIn.SPARSIFY: ("SparseCPU",),
}
_REJECTED_INPUT = {StandIn.CONTIGUOUS: "non-contiguous", StandIn.PER_TENSOR: "per-channel"}
_NOT_THE_DTYPE = (StandIn.DENSIFY, StandIn.SPARSIFY, StandIn.CPU, StandIn.UNWRAP)


class ModelFacts:
    """Collects the clues of each model, by its number. The remedies' conditions name them."""

    def __init__(self) -> None:
        self._clues: dict[int | None, set[str]] = defaultdict(set)

    def add(self, event: events.Event) -> None:
        match event:
            case events.Surveyed(model, classes, is_transformer):
                self._clues[model].update(f"has:{name}" for name in classes)
                if is_transformer:
                    self._clues[model].add("transformer")
            case events.Traceable(model):
                self._clues[model].add("traceable")
            case Failed(fault=LayerFault.WEIGHT_IS_METHOD):
                self._clues[event.model].add("reads-weights")

    def clues(self, failure: Failed) -> frozenset[str]:
        clues = {"python", "check", *self._clues[failure.model]}
        if not failure.convertible:
            clues.add("no-counterpart")
        return frozenset(clues)


def symptom_of(event: Failed, clues: frozenset[str], release: str | None) -> Symptom:
    error = parse_raised(event.exception, event.message)
    kind, feature = _kind_and_feature(event, error)
    failed_op = _operator(event.failed_op)
    symptom = Symptom(
        kind=kind,
        op=_operator(event.op) or failed_op,
        failed_op=failed_op,
        key=event.key,
        dtype=None if event.stand_in in _NOT_THE_DTYPE else event.dtype,
        kernel_keys=_WANTED_KEYS.get(event.stand_in, ()),
        clues=clues,
        library=_library_of(event.place.library_file),
        release=release,
        feature=feature,
    )
    if error:
        symptom = replace(
            symptom,
            wording=str(error.wording),
            kernel=error.kernel,
            kernel_keys=error.kernel_keys or symptom.kernel_keys,
            wants=error.wants,
            function=error.function,
        )
    if event.fault and kind is ErrorKind.CONVERTED_LAYER:
        symptom = replace(symptom, wording=str(event.fault))
    if _is_function_at_fault(event):
        symptom = replace(symptom, function=event.op)
    return symptom


def failure_in_warning(warning: events.Warned) -> Failed:
    """A call that ran with a warning, in the form in which failures are diagnosed."""
    op, key = "an operator", ""
    error = parse_raised(warning.category, warning.message)
    if error:
        op = error.op or op
        key = error.key or key
    return Failed(
        place=warning.place,
        op=op,
        failed_op=op,
        key=key,
        dtype="",
        exception=warning.category,
        message=warning.message,
        stand_in=None,
    )


def _operator(name: str) -> str | None:
    """None for the name of a Python function."""
    if "::" in name:
        return name
    return None


def _kind_and_feature(event: Failed, error: TorchError | None) -> tuple[str, str | None]:
    leaves_torch = event.stand_in is StandIn.DEQUANTIZE and not _operator(event.op)
    if event.float_layer or leaves_torch or event.fault is LayerFault.WANTS_FLOAT:
        return ErrorKind.QUANTIZED_INPUT, None
    if event.fault:
        return ErrorKind.CONVERTED_LAYER, None
    if event.stand_in in _REJECTED_INPUT:
        return ErrorKind.INPUT, _REJECTED_INPUT[event.stand_in]
    names_feature = error is not None and bool(error.feature)
    if event.stand_in is StandIn.SPARSIFY and names_feature:
        return REFUSED, None
    if event.stand_in is StandIn.UNWRAP and not names_feature:
        return ErrorKind.NO_KERNEL, "subclass"
    if error:
        return error.kind, error.feature
    return REFUSED, None


def _is_function_at_fault(event: Failed) -> bool:
    """Whether `op` is a Python function at fault. `backward`, or one that merely raised, is not."""
    return not _operator(event.op) and event.stand_in not in (None, StandIn.ZERO_GRADIENT)


def _library_of(file: str | None) -> str | None:
    """The installed package that a file belongs to."""
    if file is None:
        return None
    installed = installed_path(file)
    if installed is None:
        return "torch"  # The only library that the tracer reports without its being installed.
    return installed.parts[0].removesuffix(".py")
