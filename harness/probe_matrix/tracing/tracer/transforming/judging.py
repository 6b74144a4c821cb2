"""Decides from an attempt's result whether it speaks of the model, and what kind of place it is."""

from __future__ import annotations

from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason, TransformResult, TransformStage
from probe_matrix.tracing.tracer.events import CallSite, Hindered, Hindrance
from probe_matrix.tracing.tracer.transforming.attempts import ModelAttempt
from probe_matrix.tracing.tracer.transforming.steps import ModelStep


def hindered(kind: Hindrance, answer: ModelAttempt, place: CallSite) -> Hindered:
    result = answer.result
    return Hindered(
        kind,
        place,
        result.outcome,
        message=result.message,
        reason=result.reason,
        stage=result.stage,
        error=answer.error,
    )


def got_further(whole: TransformResult, alone: TransformResult) -> bool:
    """Whether the whole model has shown that the call does not fail there as it does alone."""
    if not whole.failed:
        return True
    if whole.outcome is Outcome.WRONG:
        return alone.outcome is not Outcome.WRONG
    if whole.outcome is Outcome.CRASH or alone.outcome is not Outcome.FAILS:
        return False  # Of a crash, only the last stage that was announced is known.
    if whole.stage is None or alone.stage is None:
        return False
    stages = list(TransformStage)
    return stages.index(alone.stage) < stages.index(whole.stage)


def is_about_our_inputs(alone: TransformResult, whole: TransformResult) -> bool:
    """A sparse tensor that the model makes itself becomes an input when a call is tried alone."""
    return alone.reason is TransformReason.TENSOR_KIND and whole.reason is not alone.reason


def kind_of_call(answer: ModelAttempt) -> Hindrance:
    if answer.result.reason is TransformReason.DATA_DEPENDENT:
        return Hindrance.CALL_NEEDS_VALUES
    if answer.result.reason is TransformReason.TENSOR_KIND:
        return Hindrance.TENSOR_KIND
    return Hindrance.OPERATOR


def kind_of_read(step: ModelStep, answer: ModelAttempt) -> Hindrance:
    if step.call.gives_python_a_value:
        return Hindrance.PYTHON_VALUE
    is_elsewhere = answer.place is not None and innermost(answer.place) != innermost(step.place)
    if step.call.is_sized_by_values and (is_elsewhere or answer.result.failed_op is None):
        return Hindrance.PYTHON_SIZE
    return Hindrance.CALL_NEEDS_VALUES


def innermost(place: CallSite) -> tuple[str | None, int | None]:
    if place.library_file:
        return place.library_file, place.library_line
    return place.file, place.line
