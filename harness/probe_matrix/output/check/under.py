"""Formats what became of a model under a transform: its verdict, and a block for each obstacle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from probe_matrix.core.outcomes import FAILED, Outcome
from probe_matrix.core.text import count
from probe_matrix.core.transforms import Transform, TransformReason
from probe_matrix.diagnose.remedies import Remedy
from probe_matrix.output.check.lines import (
    as_sentence,
    join_blocks,
    library_line,
    paragraph,
    users_line,
)
from probe_matrix.output.explain import LABEL_WIDTH, WIDTH, labelled, remedy_lines
from probe_matrix.tracing.answers import Answer, Forecast, TransformAnswer, Verdict
from probe_matrix.tracing.tracer.events import CallSite, ModelTransformed

_MODULES_SHOWN = 12
_PASSES = {
    Transform.COMPILE: "compiles into one graph",
    Transform.EXPORT: "exports",
    Transform.CORE_ATEN: "exports with only Core ATen operators",
    Transform.ONNX: "exports and runs in ONNX Runtime",
    Transform.VMAP: "can be batched",
    Transform.FORWARD_AD: "has a forward derivative",
    Transform.DOUBLE_BACKWARD: "can be differentiated twice",
}


def under_text(forecast: Forecast, transform: Transform) -> str:
    release = f" with torch {forecast.torch}" if forecast.torch else ""
    places = _by_line(forecast.operators)
    lines = [f"Under {transform.label}{release}: {_summary(forecast, transform, places)}."]
    for model in forecast.models:
        lines += _model_lines(model, forecast)
    for warning in forecast.warnings:
        lines += paragraph("Warning", as_sentence(warning))
    for note in forecast.notes:
        lines += paragraph("Note", as_sentence(note))
    advised: dict[tuple[Remedy, ...], int] = {}
    blocks = [list(_block(number, same, advised)) for number, same in enumerate(places, 1)]
    return join_blocks([lines, *blocks])


def _summary(forecast: Forecast, transform: Transform, places: Sequence[Sequence[Answer]]) -> str:
    if forecast.verdict is Verdict.FAILS:
        lines = {_line(same[0].place) for same in places if same[0].verdict is Verdict.FAILS}
        fails = "it fails" if forecast.torch == forecast.tried_on else "it would fail"
        return f"{fails}, at {count(len(lines), 'place')}" if lines else fails
    if not forecast.went_through or forecast.torch != forecast.tried_on:
        return "unknown"
    if forecast.verdict is Verdict.UNKNOWN:
        return f"it {_PASSES[transform]}, but its values could not be checked"
    summary = f"it {_PASSES[transform]}, correctly for these inputs"
    if any(model.reason is TransformReason.SLOW_FALLBACK for model in forecast.models):
        summary += ", but in a slow loop"
    return summary


def _model_lines(model: ModelTransformed, forecast: Forecast) -> Iterator[str]:
    name = model.name
    if called := users_line(model.place, with_source=False):
        name += f", called at {called},"
    if forecast.torch != forecast.tried_on:
        name = f"On torch {forecast.tried_on}, {name}"
    if model.outcome is Outcome.SKIPPED:
        yield from paragraph("Model", f"{name} was skipped: {model.message}")
    elif model.outcome not in FAILED:
        yield from paragraph("Model", f"{name} passes: {model.message}.")
    else:
        yield from paragraph("Model", f"{name} {_how_it_failed(model)}.{_how_complete(model)}")


def _how_it_failed(model: ModelTransformed) -> str:
    if model.outcome is Outcome.WRONG:
        return f"gives a wrong result: {model.message}"
    if model.reason is TransformReason.GRAPH_BREAK:
        return "fails with fullgraph=True. Without it, it runs in pieces and agrees with eager mode"
    verb = "crashes" if model.outcome is Outcome.CRASH else "fails"
    return f"{verb} {model.stage.doing}" if model.stage else verb


def _how_complete(model: ModelTransformed) -> str:
    if model.is_complete:
        return " It passes once the calls below are replaced by their results."
    return " More may show once what is listed below is mended."


def _by_line(answers: Sequence[Answer]) -> list[list[Answer]]:
    """Several modules may make one call from one line."""
    groups: dict[object, list[Answer]] = defaultdict(list)
    for answer in answers:
        groups[_line(answer.place), answer.reason, answer.dtype].append(answer)
    return list(groups.values())


def _line(place: CallSite) -> CallSite:
    return replace(place, module=None, module_type=None)


def _block(
    number: int, same: Sequence[Answer], advised: dict[tuple[Remedy, ...], int]
) -> Iterator[str]:
    first = same[0]
    yield f"[{number}] {users_line(first.place, with_source=True) or 'Outside your own files'}"
    if inner := library_line(first.place, with_source=True):
        yield from labelled("Library", [inner])
    if modules := _modules(same):
        yield from paragraph("Module", modules)
    if not isinstance(first, TransformAnswer):
        yield from paragraph("Finding", f"{first.op} fails there in eager mode: {first.reason}.")
        return
    yield from paragraph("Finding", as_sentence(first.reason))
    if first.origin:
        origin = library_line(first.origin, True) or users_line(first.origin, True)
        yield from labelled("From", [origin or ""])
    if first.message and first.outcome in FAILED:
        yield from paragraph("Error", first.message)
    if first.cause:
        yield from paragraph("Cause", first.cause)
    if first.works_from:
        upgrade = f"Our test of {first.call} fails in the same way here, and passes from torch"
        yield from paragraph("Upgrade", f"{upgrade} {first.works_from}.")
    if first.remedies in advised:
        yield from paragraph("Remedy", f"As for [{advised[first.remedies]}].")
    elif first.remedies:
        advised[first.remedies] = number
        for remedy in first.remedies:
            yield from labelled("Remedy", remedy_lines(remedy, WIDTH - LABEL_WIDTH))


def _modules(same: Sequence[Answer]) -> str:
    places = [answer.place for answer in same if answer.place.module is not None]
    names = list(
        dict.fromkeys(f"{it.module or 'the model itself'} ({it.module_type})" for it in places)
    )
    shown = ", ".join(names[:_MODULES_SHOWN])
    if len(names) > _MODULES_SHOWN:
        shown += f" and {len(names) - _MODULES_SHOWN:,} more, which --json lists"
    return shown
