"""Hands one module to a transform, and finds the line of the model at which its error arose."""

from __future__ import annotations

import dis
import inspect
import linecache
import traceback
from dataclasses import replace
from typing import Callable, NamedTuple, Sequence

import torch
from torch import nn

from probe_matrix.checks.transforms import failures
from probe_matrix.checks.transforms.registry import try_under
from probe_matrix.checks.transforms.subject import ModelSubject
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import DERIVATIVES, Transform, TransformReason, TransformResult
from probe_matrix.tracing.tracer.events import CallSite
from probe_matrix.tracing.tracer.reading.places import place_of
from probe_matrix.tracing.tracer.shared.owners import Owner, module_of, owner_of
from probe_matrix.tracing.tracer.transforming.gradients import failure_of_first_derivative
from probe_matrix.tracing.tracer.transforming.isolation import AttemptJournal, LostChild
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs
from probe_matrix.tracing.tracer.transforming.wrappers import subject_of
from probe_matrix.tracing.tracer.watching.tracebacks import traceback_of

_LONGEST_ERROR = 40_000  # An exporter may print its whole graph.


class TrialModel(NamedTuple):
    module: nn.Module
    inputs: Sequence[ModelInputs]
    users: nn.Module | None = None  # The user's model, if `module` is it or holds it.


class ModelAttempt(NamedTuple):
    result: TransformResult
    place: CallSite | None = None  # None if the error has no line of the model on its stack.
    error: str | None = None  # As Python would print it.


def attempt(
    transform: Transform, make: Callable[[], TrialModel], journal: AttemptJournal
) -> ModelAttempt:
    answer = journal.attempt(lambda: _attempt(transform, make, journal))
    if not isinstance(answer, LostChild):
        return answer
    message = f"the process {answer.how}"
    if answer.is_crash:
        result = TransformResult(transform, Outcome.CRASH, message, TransformReason.DIED)
    else:
        reason = TransformReason.HANG if answer.is_hang else TransformReason.MACHINE
        result = TransformResult(transform, Outcome.SKIPPED, message, reason)
    return ModelAttempt(result._replace(stage=answer.stage))


def _attempt(
    transform: Transform, make: Callable[[], TrialModel], journal: AttemptJournal
) -> ModelAttempt:
    try:
        trial = make()
    except Exception as error:
        return _not_tried(transform, f"no copy could be made: {failures.message_of(error)}")
    try:
        subject = subject_of(trial.module, trial.inputs, transform)
        subject.eager(subject.inputs[0])
    except Exception as error:
        return _not_tried(transform, f"it fails in eager mode: {failures.message_of(error)}")
    usable = [it for it in subject.inputs[1:] if _runs(subject, it)]
    subject = subject._replace(inputs=[subject.inputs[0], *usable])
    try:
        tried = try_under(transform, subject, journal.note_stage)
    except Exception as error:
        return _not_tried(transform, f"the attempt raised {failures.message_of(error)}")
    if transform in DERIVATIVES and not tried.result.failed:
        tried = failure_of_first_derivative(transform, subject) or tried
    if tried.result.reason is TransformReason.NOT_DIFFERENTIABLE:
        why = "no output has a gradient with respect to a floating-point input"
        return ModelAttempt(tried.result._replace(message=why))
    was_compared = tried.result.outcome in (Outcome.PASSED, Outcome.WRONG)
    if was_compared and trial.users is not None and _changes_by_itself(subject):
        return _not_tried(
            transform,
            "it went through, but in eager mode it gives another result each time, even with the"
            " same seed and buffers. An exporter freezes such state, or a draw from `random`",
        )
    if tried.error is None:
        return ModelAttempt(tried.result)
    place = place_of_error(tried.error, trial.users) if trial.users is not None else None
    return ModelAttempt(tried.result, place, error_text(tried.error))


def _not_tried(transform: Transform, why: str) -> ModelAttempt:
    return ModelAttempt(TransformResult(transform, Outcome.SKIPPED, why, TransformReason.NOT_TRIED))


def _runs(subject: ModelSubject, arguments: tuple[object, ...]) -> bool:
    try:
        subject.eager(arguments)
    except Exception:
        return False
    return True


def _changes_by_itself(subject: ModelSubject) -> bool:
    """If it does, a right result may look wrong, and a wrong one may pass for rounding."""
    try:
        first, second = (subject.eager(subject.inputs[0]) for _ in range(2))
    except Exception:
        return True
    try:
        torch.testing.assert_close(first, second, equal_nan=True)
    except Exception as error:  # It also raises for a kind of tensor that it cannot compare.
        return isinstance(error, AssertionError)
    return False


def error_text(error: BaseException) -> str:
    text = traceback_of(error)
    if len(text) <= _LONGEST_ERROR:
        return text
    return f"{text[: _LONGEST_ERROR // 2]}\n...\n{text[-_LONGEST_ERROR // 2 :]}"


def place_of_error(error: BaseException, model: nn.Module) -> CallSite | None:
    for cause in reversed(failures.causes(error)):
        # Dynamo reads the model's code without running it, and keeps that stack apart.
        place = _place_in_summary(getattr(cause, "real_stack", None) or (), model)
        place = place or _place_in_traceback(cause, model)
        if place:
            return place
    return None


def _place_in_traceback(error: BaseException, model: nn.Module) -> CallSite | None:
    stack = list(traceback.walk_tb(error.__traceback__))
    # The frames outside the model are the transform's, which wraps it in modules of its own.
    while stack and not isinstance(module_of(stack[0][0]), type(model)):
        del stack[0]
    place = place_of(stack[::-1])
    if place.file is None and place.library_file is None:
        return None
    return place


def _place_in_summary(stack: Sequence[traceback.FrameSummary], model: nn.Module) -> CallSite | None:
    place = None
    for frame in stack:  # From the outermost in.
        owner, line = owner_of(frame.filename), frame.lineno or 0
        if owner not in (Owner.USER, Owner.LIBRARY):
            continue
        source = linecache.getline(frame.filename, line).strip() or None
        outer = place or CallSite()
        if owner is Owner.USER:
            place = CallSite(outer.module, outer.module_type, frame.filename, line, source)
        else:
            place = replace(
                outer, library_file=frame.filename, library_line=line, library_source=source
            )
        for path, module in model.named_modules():
            if _has_line(module, frame.filename, line):
                place = replace(place, module=path, module_type=type(module).__name__)
                break
    return place


def _has_line(module: nn.Module, file: str, line: int) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    if code is None or code.co_filename != file:
        return False
    return any(number == line for _, number in dis.findlinestarts(code))
