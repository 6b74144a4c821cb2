"""Says whether a model goes through a transform, from what the tracer found when it tried.

The verdict is that of the real transform on the whole model. The record knows one set of arguments
for each call, so it only adds to a failure: whether another release has the same one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from probe_matrix.core.outcomes import FAILED, Outcome
from probe_matrix.core.transforms import DERIVATIVES, Transform, TransformReason, TransformResult
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import minor_of, release_order
from probe_matrix.diagnose.explain import Diagnosis, explain
from probe_matrix.diagnose.facts import REFUSED
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.lookup.transformed import is_plain_pass
from probe_matrix.store.record import Record
from probe_matrix.tracing.answers import Answer, Forecast, TransformAnswer, Verdict
from probe_matrix.tracing.findings import Findings, TransformedModels, release_in
from probe_matrix.tracing.forecast import look_ahead_by_name
from probe_matrix.tracing.tracer.events import Hindered, Hindrance, ModelsChosen, ModelTransformed

# The model ran in eager mode, so an error that reads like one of these has another cause.
_OF_EAGER_MODE = (ErrorKind.DTYPE, ErrorKind.BACKEND, ErrorKind.NO_ENGINE, ErrorKind.INPUT)


def look_under(
    report: Findings, transform: Transform, record: Record, elsewhere: Forecast | None = None
) -> Forecast:
    """`elsewhere` is the forecast for eager mode in another release, if that is asked about."""
    own = release_in(report.torch)
    chosen = next((it for it in report.transformed.chosen if it.transform is transform), None)
    models = [it for it in report.transformed.models if it.transform is transform]
    obstacles = [
        _obstacle(found, model, own, record) for model in models for found in model.hindrances
    ]
    forecast = Forecast(
        device=None,
        torch=own,
        operators=tuple(obstacles),
        warnings=tuple(_warnings(report, chosen, models)),
        notes=tuple(dict.fromkeys(_notes(chosen, models))),
        under=transform,
        models=tuple(models),
        tried_on=own,
    )
    if elsewhere is None or elsewhere.torch is None or elsewhere.torch == own:
        return forecast
    there = [_in_release(it, transform, own, elsewhere.torch, record) for it in obstacles]
    in_eager_mode = [it for it in elsewhere.operators if it.verdict is Verdict.FAILS]
    note = (
        f"the model was tried on torch {own}, and the record cannot tell that it goes through on"
        f" {elsewhere.torch}. To find out, name an interpreter that has it with --python"
    )
    operators: tuple[Answer, ...] = (*in_eager_mode, *there)
    return replace(
        forecast, torch=elsewhere.torch, operators=operators, notes=(note, *forecast.notes)
    )


def look_under_by_name(
    report: Findings, transform: Transform, device: object, release: str | None
) -> Forecast:
    """For a report of `check_model`, whose model is in this process and has yet to be tried."""
    if device is not None:
        raise InputError("under cannot be combined with device: the model is tried where it is")
    if report.model.try_under is None:
        raise InputError("this report was copied without its model; call check_model again")
    elsewhere = None
    if release is not None:
        elsewhere = look_ahead_by_name(report, None, release, try_calls=False)
    model = report.model.try_under(transform)
    tried = TransformedModels([ModelsChosen(transform, (model.name,))], [model])
    return look_under(replace(report, transformed=tried), transform, Record(), elsewhere)


def _warnings(
    report: Findings, chosen: ModelsChosen | None, models: Sequence[ModelTransformed]
) -> Iterator[str]:
    """Each is a part of the question that was not answered."""
    if chosen is None and report.error:
        yield "the script was ended before its models could be tried"
        return
    if chosen is None or not chosen.names:
        yield (
            "no call of an nn.Module was seen, so nothing was tried. Call the model once, as in"
            " model(x), or pass a function to probe_matrix.check_model"
        )
    elif len(models) < len(chosen.names):
        yield f"the script's process was ended while {chosen.names[len(models)]} was being tried"
    elif report.error and not any(model.outcome in FAILED for model in models):
        yield "the run did not reach its end, so a later model or call may be missing"
    if chosen:
        yield from chosen.gaps
    for caller in dict.fromkeys(model.part_of for model in models if model.part_of):
        yield (
            f"the script calls {caller} itself, so only the modules inside it were tried, and not"
            " its own code. A transform takes a module's forward, which model(x) calls"
        )
    for model in models:
        if any(found.kind is Hindrance.FROZEN_VALUE for found in model.hindrances):
            yield (
                f"the exporter of this release traced one path through {model.name}, so the result"
                " may be wrong for other inputs"
            )


def _notes(chosen: ModelsChosen | None, models: Sequence[ModelTransformed]) -> Iterator[str]:
    if chosen and chosen.left_out:
        yield f"left out, as not the model: {', '.join(dict.fromkeys(chosen.left_out))}"
    if len({model.name for model in models}) > 1:
        yield "each model was tried by itself, and the script's code between them was not"
    for model in models:
        if model.export_options:
            yield (
                f"the script exports {model.name} with {', '.join(model.export_options)}, but it"
                " was tried with the defaults"
            )
        if model.has_other_sizes:
            yield f"{model.name} was also called with other sizes or numbers, which were not tried"
        is_in_doubt = model.outcome in FAILED or model.reason is TransformReason.VALUES_UNCHECKED
        if model.is_training and is_in_doubt:
            yield f"{model.name} was in training mode. For inference, call model.eval() first"
        for note in model.notes:
            yield f"for {model.name}, {note}"


def _obstacle(
    found: Hindered, model: ModelTransformed, own: str | None, record: Record
) -> TransformAnswer:
    verdict = Verdict.FAILS
    if found.kind is Hindrance.SLOW_FALLBACK:
        verdict = Verdict.RUNS
    elif found.kind is Hindrance.FROZEN_VALUE:
        verdict = Verdict.UNKNOWN
    obstacle = TransformAnswer(
        op=found.op or found.call or "",
        key=found.key,
        dtype=found.dtype,
        engine=None,
        verdict=verdict,
        reason=_reason(found, model.transform),
        place=found.place,
        failed_op=found.failed_op,
        outcome=found.outcome,
        message=found.message,
        kind=found.kind,
        model=model.name,
        call=found.call,
        stage=found.stage,
        origin=found.origin,
        count=found.count,
        works_from=_works_from(found, model.transform, own, record),
    )
    diagnosis = _diagnosis(found, own, record)
    if diagnosis is None:
        return obstacle
    is_python = found.kind in (Hindrance.PYTHON_VALUE, Hindrance.PYTHON_SIZE)
    if is_python or (found.op is None and diagnosis.kind is ErrorKind.DATA_DEPENDENT):
        # The error's text alone cannot tell the model's Python from an operator, but we can.
        return replace(obstacle, remedies=diagnosis.remedies)
    return replace(obstacle, cause=diagnosis.cause, remedies=diagnosis.remedies)


def _reason(found: Hindered, transform: Transform) -> str:
    when = f" {found.stage.doing}" if found.stage else ""
    where = f", at {found.failed_op}" if found.failed_op else ""
    match found.kind:
        case Hindrance.PYTHON_VALUE:
            source = f", which it gets from {found.call}" if found.call else ""
            return f"Python needs a tensor's value here{source}. No operator is at fault"
        case Hindrance.PYTHON_SIZE:
            return (
                f"a size is needed here that depends on values, since it comes from {found.call}."
                " No operator is at fault"
            )
        case Hindrance.CALL_NEEDS_VALUES:
            return f"with these arguments, {found.call} needs a tensor's values, and fails{when}"
        case Hindrance.TENSOR_KIND:
            return f"{transform.label} takes no {found.key} tensor as an input, whatever the call"
        case Hindrance.GRAPH_BREAK:
            return "Dynamo cannot follow the Python here, so the graph breaks"
        case Hindrance.SLOW_FALLBACK:
            lacking = found.failed_op or "an operator that it calls"
            return f"{found.call} runs in a loop over the batch: {lacking} has no batching rule"
        case Hindrance.FROZEN_VALUE:
            return f"the value that Python gets from {found.call} is kept as a constant"
        case Hindrance.MODEL:
            ending = _ending(found, transform, when, where)
            return f"the whole model {ending}, and no single call explains it"
    return f"{found.call} {_ending(found, transform, when, where)}"


def _ending(found: Hindered, transform: Transform, when: str, where: str) -> str:
    if found.outcome is Outcome.WRONG and transform in DERIVATIVES:
        return "gets a wrong derivative"
    if found.outcome is Outcome.WRONG:
        return "gives another result than in eager mode"
    if found.outcome is Outcome.CRASH:
        return f"crashes{when}"
    if found.reason is TransformReason.NOT_CORE:
        return f"leaves {found.failed_op}, which is not a Core ATen operator"
    if found.reason is TransformReason.GRAPH_BREAK:
        return "breaks the graph"
    return f"fails{when}{where}"


def _diagnosis(found: Hindered, own: str | None, record: Record) -> Diagnosis | None:
    """What `explain` says of the transform's own error."""
    if found.error is None:
        return None
    for diagnosis in explain(found.error, release=own, record=record):
        if diagnosis.kind not in _OF_EAGER_MODE and diagnosis.causes[0].id != REFUSED:
            return diagnosis
    return None


def _recorded(
    found: Hindered | TransformAnswer, transform: Transform, record: Record
) -> dict[str, TransformResult]:
    """How our test of the same call fares, by minor release, oldest first."""
    if found.kind is not Hindrance.OPERATOR or found.call is None or not record.releases():
        return {}
    results = record.lookup([found.call], keys=[found.key], dtypes=[found.dtype])
    releases = {environment.id: environment.release for environment in results.environments}
    by_release = {}
    for cell in results.cells:
        result = cell.result_under(transform)
        if result and result.outcome is not Outcome.SKIPPED:
            by_release[minor_of(releases[cell.environment])] = result
    return by_release


def _fails_alike(found: Hindered | TransformAnswer, result: TransformResult | None) -> bool:
    """Whether our test call shows this failure. If not, it says nothing about the model's call."""
    if result is None:
        return False
    if (result.outcome, result.stage) != (found.outcome, found.stage):
        return False
    return result.failed_op in (found.failed_op, found.call)


def _works_from(
    found: Hindered, transform: Transform, own: str | None, record: Record
) -> str | None:
    recorded = _recorded(found, transform, record)
    if own is None or not _fails_alike(found, recorded.get(minor_of(own))):
        return None
    first = None
    for release, result in recorded.items():
        if release_order(release) <= release_order(minor_of(own)) or not is_plain_pass(result):
            first = None
        elif first is None:
            first = release
    return first


def _in_release(
    obstacle: TransformAnswer, transform: Transform, own: str | None, release: str, record: Record
) -> TransformAnswer:
    recorded = _recorded(obstacle, transform, record)
    there = recorded.get(minor_of(release))
    verdict, known = Verdict.UNKNOWN, f"The record does not tell whether that holds on {release}"
    if own and _fails_alike(obstacle, recorded.get(minor_of(own))):
        if there and there.failed:
            verdict, known = Verdict.FAILS, f"Our test call fails both there and on {release}"
        elif there:
            known = f"Our test call passes on {release}, but your arguments were not tried there"
    return replace(obstacle, verdict=verdict, reason=f"on torch {own}, {obstacle.reason}. {known}")
