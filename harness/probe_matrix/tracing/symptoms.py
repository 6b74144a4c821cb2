"""Turns a failed call, and what is known of its model, into the facts that choose a remedy."""

from __future__ import annotations

from collections import defaultdict

from probe_matrix.diagnose.facts import REFUSED, Symptom
from probe_matrix.errors.wordings import ErrorKind, TorchError
from probe_matrix.tracing.tracer import events
from probe_matrix.tracing.tracer.events import Failed, LayerFault, StandIn, parse_raised
from probe_matrix.tracing.tracer.shared.installed import installed_path

# The key that the operator needs, for errors that do not list the keys with a kernel.
_WANTED = {StandIn.QUANTIZE: ("QuantizedCPU",), StandIn.SPARSIFY: ("SparseCPU",)}
_REJECTED_INPUT = {StandIn.CONTIGUOUS: "non-contiguous", StandIn.PER_TENSOR: "per-channel"}
_NOT_THE_DTYPE = (StandIn.DENSIFY, StandIn.SPARSIFY, StandIn.CPU, StandIn.UNWRAP)


class ModelFacts:
    """Collects the clues that docs/check.md lists under "How remedies are chosen"."""

    def __init__(self) -> None:
        self._clues: dict[int | None, set[str]] = defaultdict(set)

    def add(self, event: events.Event) -> None:
        match event:
            case events.Surveyed(model, classes, is_transformer):
                self._clues[model].update(f"has:{name}" for name in classes)
                self._clues[model].update(["transformer"] if is_transformer else [])
            case events.Traceable(model):
                self._clues[model].add("traceable")
            case Failed(fault=LayerFault.WEIGHT_IS_METHOD):
                self._clues[event.model].add("reads-weights")

    def clues(self, failure: Failed) -> frozenset[str]:
        layer = [] if failure.convertible else ["no-counterpart"]
        return frozenset({"python", "check", *layer, *self._clues[failure.model]})


def symptom_of(event: Failed, clues: frozenset[str], release: str | None) -> Symptom:
    """The stand-in that worked tells more about the cause than the error's text does."""
    error = parse_raised(event.exception, event.message)
    kind, feature = _kind_and_feature(event, error)
    wanted = _WANTED.get(event.stand_in, ()) if event.stand_in else ()
    wording = event.fault if kind is ErrorKind.CONVERTED_LAYER else None
    failed_op = event.failed_op if "::" in event.failed_op else None
    return Symptom(
        kind=kind,
        op=event.op if "::" in event.op else failed_op,
        failed_op=failed_op,
        key=event.key,
        dtype=None if event.stand_in in _NOT_THE_DTYPE else event.dtype,
        wording=str(wording or (error.wording if error else "")),
        kernel=error.kernel if error else None,
        kernel_keys=(error and error.kernel_keys) or wanted,
        clues=clues,
        library=_library_of(event.place.library_file),
        release=release,
        feature=feature,
        wants=error.wants if error else None,
        function=_function(event, error),
    )


def failure_in_warning(warning: events.Warned) -> Failed:
    error = parse_raised(warning.category, warning.message)
    op, key = (error and error.op) or "an operator", (error and error.key) or ""
    return Failed(warning.place, op, op, key, "", warning.category, warning.message, None)


def _kind_and_feature(event: Failed, error: TorchError | None) -> tuple[str, str | None]:
    leaves_torch = event.stand_in is StandIn.DEQUANTIZE and "::" not in event.op
    if event.float_layer or leaves_torch or event.fault is LayerFault.WANTS_FLOAT:
        return ErrorKind.QUANTIZED_INPUT, None
    if event.fault:
        return ErrorKind.CONVERTED_LAYER, None
    if event.stand_in in _REJECTED_INPUT:
        return ErrorKind.INPUT, _REJECTED_INPUT[event.stand_in]
    if event.stand_in is StandIn.SPARSIFY and error and error.feature:
        return REFUSED, None
    if event.stand_in is StandIn.UNWRAP and not (error and error.feature):
        return ErrorKind.NO_KERNEL, "subclass"
    return (error.kind, error.feature) if error else (REFUSED, None)


def _function(event: Failed, error: TorchError | None) -> str | None:
    """The Python function at fault. `backward`, or one that merely raised, is not."""
    at_fault = "::" not in event.op and event.stand_in not in (None, StandIn.ZERO_GRADIENT)
    return event.op if at_fault else error.function if error else None


def _library_of(file: str | None) -> str | None:
    """The installed package that a file belongs to."""
    if file is None:
        return None
    installed = installed_path(file)
    # The only library that the tracer reports without its being installed is torch itself.
    return installed.parts[0].removesuffix(".py") if installed else "torch"
