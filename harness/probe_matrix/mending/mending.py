"""Takes a model from the arguments of `mend` to the result and its report."""

from __future__ import annotations

import math
import numbers
import warnings
from dataclasses import replace
from typing import Any, Collection, Iterator, Sequence

import torch
from torch import nn

from probe_matrix.core.text import count
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.mending import routes
from probe_matrix.mending.attention import attention_notes
from probe_matrix.mending.choosing import Contest
from probe_matrix.mending.edits import EditSite, edits_for
from probe_matrix.mending.folding import Dataflow, FoldedNorm, watch
from probe_matrix.mending.measuring import milliseconds, outputs_of, saved_bytes
from probe_matrix.mending.module import Mended
from probe_matrix.mending.progress import MendProgress
from probe_matrix.mending.report import (
    ChangedCall,
    FloatLayer,
    FloatReason,
    MendReport,
    MendWarning,
    Route,
    RouteEnd,
)
from probe_matrix.mending.routes import Job, Quantized
from probe_matrix.mending.samples import Sample, copy_to_cpu, keeping_state, read_samples
from probe_matrix.mending.weights import is_converted_layer

MAX_HELD_OUT = 8
_FLOAT_ROUTES = (Route.FX, Route.EAGER, Route.DYNAMIC, Route.TORCHAO)


def mend_model(model: Any, calibration: Any, route: Any, min_sqnr: Any) -> Mended:
    model, forced = _checked_model(model), _checked_route(route)
    if isinstance(min_sqnr, bool) or not isinstance(min_sqnr, numbers.Real) or math.isnan(min_sqnr):
        raise InputError(f"min_sqnr must be a number of decibels, such as 15, not {min_sqnr!r}")
    progress = MendProgress()
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.no_grad():  # noqa: SIM117
        with warnings.catch_warnings():
            # Torch warns at every step that its own quantization API is deprecated.
            warnings.simplefilter("ignore")
            result = _mend(model, calibration, forced, float(min_sqnr), progress)
    if not result.mend_report.ok:
        warnings.warn(result.mend_report.headline, MendWarning, stacklevel=3)
    return result


def _mend(
    original: Any, calibration: Any, forced: Route | None, min_sqnr: float, progress: MendProgress
) -> Mended:
    samples, truncated = read_samples(calibration)
    parameters = list(_tensors(original, "_parameters"))
    tensors = [*parameters, *_tensors(original, "_buffers")]
    devices = sorted({each.device.type for each in tensors} - {"cpu"})
    casts = any(each.is_floating_point() and each.dtype is not torch.float32 for each in parameters)
    model = copy_to_cpu(original).eval()
    if casts:
        model, samples = model.float(), [sample.in_float32() for sample in samples]

    result = _mend_copy(model, samples, forced, min_sqnr, progress)
    result._moves_inputs, result._casts_inputs = bool(devices), casts
    notes = {
        f"The model was on {', '.join(devices)}. It was converted on the CPU and runs there: inputs"
        " are moved to the CPU, and outputs stay there.": devices,
        "The model's weights were not float32, so it was cast to that. Inputs are cast too, and"
        " outputs are float32.": casts,
        "The model was in training mode. The result is in eval mode, as quantized models are.": (
            original.training
        ),
        f"Only the first {count(len(samples), 'input')} were read from the calibration data.": (
            truncated
        ),
    }
    result.mend_report = replace(
        result.mend_report,
        moved_from=devices[0] if devices else None,
        notes=(*result.mend_report.notes, *(text for text, holds in notes.items() if holds)),
    )
    return result


def _mend_copy(
    model: Any, samples: list[Sample], forced: Route | None, min_sqnr: float, progress: MendProgress
) -> Mended:
    if any(map(_is_quantized_layer, model.modules())):
        return _mend_converted(model, samples, forced, progress)
    prepared = model if routes.is_prepared(model) else None
    if prepared is not None:
        model = routes.without_observers(prepared)
    try:
        flows = _dataflows(model, samples, progress)
    except Exception:
        # The repairs get past the error, or raise it with the input's number.
        result = _mend_converted(model, samples, forced, progress)
        if not result.mend_report.changes:
            raise
        return result
    if any(flow.quantized for flow in flows):
        return _mend_converted(model, samples, forced, progress)
    if forced is Route.REPAIR and prepared is None:
        raise InputError("route 'repair' is for a converted or a prepared model, and this is float")
    opted_out = routes.take_qconfigs(model)
    job = Job(model, samples, flows, progress, opted_out, prepared, forced is not None)
    return _mend_float(job, forced, min_sqnr)


def _mend_converted(
    model: Any, samples: list[Sample], forced: Route | None, progress: MendProgress
) -> Mended:
    quantized = routes.repaired(model, samples, progress, dequantize=False)
    if forced not in (None, Route.REPAIR, Route.EAGER):
        raise InputError(
            f"route '{forced}' needs the float model, and this one is already quantized. Give mend"
            " the float model, or leave out route."
        )
    result = quantized.model
    for sample in progress.each("running the result", samples):
        with keeping_state(result):
            sample.run(result)
    result.mend_report = _report(
        quantized,
        route=Route.REPAIR,
        ok=True,
        calibration_inputs=len(samples),
        time_ms=milliseconds([result], samples[0], progress)[0],
    )
    return result


def _mend_float(job: Job, forced: Route | None, min_sqnr: float) -> Mended:
    timed, model = job.samples[0], job.model
    held_out = _hold_out(job)
    measured = held_out or job.samples[:MAX_HELD_OUT]
    expected = outputs_of(model, measured, watched=True)
    if not any(expected):
        raise InputError(
            "mend finds no tensor in the model's output, so it cannot measure the accuracy. Return"
            " a tensor, or a tuple, list, dict or dataclass of tensors."
        )
    contest = Contest(job, measured, expected, timed, min_sqnr)
    everything = [*([Route.REPAIR] if job.prepared is not None else []), *_FLOAT_ROUTES]
    winner = contest.run([forced] if forced else everything)
    if forced and winner is None:
        raise InputError(
            f"route '{forced}' cannot be used for this model on torch {torch.__version__}:"
            f" {contest.not_run[0].detail}"
        ) from next(iter(contest.errors), None)
    results = contest.results(winner)
    quantized = winner.quantized if winner else Quantized(Mended(model))
    float_time = winner.float_time_ms if winner else milliseconds([model], timed, job.progress)[0]
    used = _path(job.flows)
    unused = [
        path
        for path, layer in model.named_modules()
        if used.isdisjoint(map(id, layer.parameters(recurse=False)))
    ]
    reasons = {
        **dict.fromkeys(unused, FloatReason.NOT_RUN),
        **dict.fromkeys(job.opted_out, FloatReason.OPTED_OUT),
        **dict.fromkeys(winner.keep if winner else (), FloatReason.SENSITIVE),
    }
    quantized.model.mend_report = _report(
        quantized,
        reasons,
        route=winner.route if winner else None,
        ok=any(each.end is RouteEnd.CHOSEN for each in results),
        routes=tuple(results),
        min_sqnr=min_sqnr,
        sqnr=winner.sqnr if winner else None,
        time_ms=winner.time_ms if winner else float_time,
        float_time_ms=float_time,
        float_size_bytes=saved_bytes(model),
        calibration_inputs=len(job.samples),
        held_out_inputs=len(held_out),
    )
    return quantized.model


def _hold_out(job: Job) -> list[Sample]:
    """Takes every fourth input out of the job, but none that alone takes some path of the model."""
    held = _spare(job.flows)
    if not held:
        parts = [part for sample in job.samples for part in sample.parts()]
        try:
            flows = _dataflows(job.model, parts, job.progress)
        except Exception:
            return []  # The first dimension is not the batch.
        held = _spare(flows)
        if not held or not _path(job.flows) <= _path(flows):
            return []
        job.samples, job.flows = parts, flows
    held_out = [job.samples[index] for index in held]
    job.samples = [each for index, each in enumerate(job.samples) if index not in held]
    job.flows = [each for index, each in enumerate(job.flows) if index not in held]
    return held_out


def _spare(flows: Sequence[Dataflow]) -> list[int]:
    wanted = min(max(len(flows) // 4, 1), MAX_HELD_OUT)
    backwards = range(len(flows) - 1, -1, -1)
    held: list[int] = []
    for index in dict.fromkeys([*backwards[:: len(flows) // wanted], *backwards]):
        others = [flow for other, flow in enumerate(flows) if other != index and other not in held]
        if others and flows[index].path <= _path(others):
            held.append(index)
        if len(held) == wanted:
            break
    return held


def _path(flows: Sequence[Dataflow]) -> set[Any]:
    return set().union(*(flow.path for flow in flows))


def _dataflows(model: Any, samples: Sequence[Sample], progress: MendProgress) -> list[Dataflow]:
    with keeping_state(model):
        return [watch(model, each.run)[1] for each in progress.each("running in float", samples)]


def _report(
    quantized: Quantized, reasons: dict[str, FloatReason] | None = None, **measured: Any
) -> MendReport:
    model = quantized.model
    changes, sites = [], []
    for site, call, shape, equivalent, where in quantized.sightings:
        assert site.repair is not None
        op = equivalent.relu if equivalent and site.op and site.relu else site.op
        change = ChangedCall(
            call,
            site.repair,
            op and f"quantized::{op}",
            where.module,
            where.module_type,
            where.file,
            where.line,
            where.source,
        )
        changes.append(change)
        functional = equivalent.functional if equivalent and site.op else None
        sites.append(EditSite(change, where.is_layer, where.expression, shape, functional))
    edits, unedited = edits_for(sites)
    converted = [path for path, each in model.module.named_modules() if _is_quantized_layer(each)]
    return MendReport(
        torch=str(torch.__version__),
        engine=torch.backends.quantized.engine,
        size_bytes=saved_bytes(model.module),
        changes=tuple(changes),
        edits=edits,
        unedited_calls=unedited,
        notes=attention_notes(model.module),
        float_layers=_float_layers(model.module, converted, reasons or {}),
        **measured,
    )


def _float_layers(
    model: Any, converted: Collection[str], reasons: dict[str, FloatReason]
) -> tuple[FloatLayer, ...]:
    folded = {each.norm for each in model.modules() if isinstance(each, FoldedNorm)}
    return tuple(
        FloatLayer(path, type(layer).__name__, reasons.get(path, FloatReason.NOT_CONVERTED))
        for path, layer in model.named_modules()
        if path not in converted
        and layer not in folded
        and any(each.is_floating_point() for each in layer.parameters(recurse=False))
    )


def _is_quantized_layer(layer: Any) -> bool:
    weights = layer.parameters(recurse=False)
    return is_converted_layer(layer) or any("torchao" in type(each).__module__ for each in weights)


def _tensors(model: Any, kind: str) -> Iterator[Any]:
    """`parameters()` raises on a quantized convolution that was unpickled, until it is copied."""
    yield from (each for each in vars(model).get(kind, {}).values() if each is not None)
    for child in vars(model).get("_modules", {}).values():
        yield from _tensors(child, kind) if child is not None else ()


def _checked_model(model: Any) -> Any:
    if not isinstance(model, nn.Module):
        hint = "; load this state_dict into its model first" if isinstance(model, dict) else ""
        raise InputError(f"mend takes a torch.nn.Module, not {type(model).__name__}{hint}")
    if isinstance(model, Mended):
        raise InputError("this model is already mended; give mend the model that it was made from")
    if isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return _checked_model(model.module)
    if "_orig_mod" in model._modules:  # From `torch.compile`.
        return _checked_model(model._orig_mod)
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError(
            "mend cannot change a TorchScript model; give it the model that was scripted or traced"
        )
    if any(each.is_meta for each in _tensors(model, "_parameters")):
        raise InputError("the model is on the meta device; load its weights first")
    return model


def _checked_route(route: Any) -> Route | None:
    names = [str(each) for each in Route]
    if route is not None and route not in names:
        raise unknown("route", str(route), names)
    return None if route is None else Route(route)
