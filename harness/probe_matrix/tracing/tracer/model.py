"""Traces one forward pass in this process, on a copy of the model and of its inputs."""

from __future__ import annotations

import functools
import multiprocessing.process
import os
from contextlib import ExitStack
from typing import Callable, ContextManager, Iterator, Mapping, NamedTuple, Sequence

import torch

from probe_matrix.core.transforms import Transform
from probe_matrix.tracing.tracer.detours.recompiling import compile_like
from probe_matrix.tracing.tracer.detours.snapshot import gpus_in_use
from probe_matrix.tracing.tracer.events import (
    Event,
    Failed,
    Finished,
    Gap,
    ModelTransformed,
    Raised,
    Sink,
)
from probe_matrix.tracing.tracer.reading.calls import Function
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.shared.copying import copy_of
from probe_matrix.tracing.tracer.shared.roles import StackRole, plays
from probe_matrix.tracing.tracer.shared.trees import leaves
from probe_matrix.tracing.tracer.tracing import Tracer
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs, ModelRun, uncompiled
from probe_matrix.tracing.tracer.watching.patches import Real, shared_patch, wrapped_by
from probe_matrix.tracing.tracer.watching.programs import noticing_programs
from probe_matrix.tracing.tracer.watching.tracebacks import traceback_of
from probe_matrix.tracing.tracer.watching.watches import current_tracer, current_watch, watching


class _ModelCall(NamedTuple):
    model: Function
    inputs: Sequence[object]
    keywords: Mapping[str, object]

    def copied(self) -> _ModelCall:
        model, inputs, keywords = copy_of(tuple(self))
        compile_like(self.model, model)
        return _ModelCall(model, inputs, keywords)


@plays(StackRole.CHECKS)
def trace_model(
    model: Function, inputs: Sequence[object], keywords: Mapping[str, object], sink: Sink
) -> None:
    original = _ModelCall(model, inputs, keywords)
    has_failed = False

    def report(event: Event) -> None:
        nonlocal has_failed
        if isinstance(event, Failed):
            has_failed = True
        sink(event)

    with _keeping_random_state.held(), _noticing_processes.held(), _outside_other_checks():
        tracer = Tracer(report, list_operators=True, keep_calls=True)
        error = _watched_error(tracer, original.copied())
        if tracer.skipped_compiling and not has_failed:
            # The compiler has yet to have its say. See Note [Code that a mode would change].
            error_uncompiled = error
            error = _error_of(*original.copied())
            if error_uncompiled and not error:
                sink(Gap("the model runs only when it is compiled, so not all of it was watched"))
        if error:
            sink(Raised(traceback_of(error)))
    sink(Finished())


def keep_for_transforms(
    model: Function, inputs: Sequence[object], keywords: Mapping[str, object]
) -> Callable[[Transform], ModelTransformed]:
    """Nothing is copied until the function that it returns is called."""
    given = ModelInputs(tuple(inputs), dict(keywords))
    run = ModelRun.now(uncompiled(model), current_place(), given)

    def try_under(transform: Transform) -> ModelTransformed:
        from probe_matrix.tracing.tracer.transforming.trying import try_model

        with _outside_other_checks():
            return try_model(run, transform, unwatch=lambda: None)

    return try_under


def _outside_other_checks() -> ContextManager[None]:
    """A check inside another is none of the outer one's business."""
    outer = current_tracer()
    if outer:
        return outer.aside(compiles=True)
    return watching(None)


def _watched_error(tracer: Tracer, call: _ModelCall) -> Exception | None:
    for value in leaves((call.inputs, call.keywords)):
        tracer.note_value(value)
    with tracer.tracing():
        error = _error_of(*call)
        if error:
            tracer.note_uncaught(error)
    return error


@plays(StackRole.CALLS_MODEL)
def _error_of(
    model: Function, inputs: Sequence[object], keywords: Mapping[str, object]
) -> Exception | None:
    """As with a `forward`, whatever this function's arguments hold counts as the model's input."""
    try:
        model(*inputs, **keywords)
    except Exception as error:
        return error
    return None


@shared_patch
def _keeping_random_state() -> Iterator[None]:
    with torch.random.fork_rng(gpus_in_use()):
        yield


@shared_patch
def _noticing_processes() -> Iterator[None]:
    """A process runs unwatched, so that its errors reach the model as they always do."""
    with ExitStack() as stack:
        stack.enter_context(noticing_programs(_report_unwatched))
        stack.enter_context(wrapped_by(multiprocessing.process.BaseProcess, "start", _noticing))
        if hasattr(os, "fork"):
            stack.enter_context(wrapped_by(os, "fork", _noticing))
        yield


def _noticing(start: Real) -> Function:
    @functools.wraps(start)
    def notice_and_start(*args: object) -> object:
        _report_unwatched(Gap("the model started processes, whose calls were not watched"))
        return start(*args)

    return notice_and_start


def _report_unwatched(gap: Gap) -> None:
    watch = current_watch()
    if watch and not watch.tracer.is_script:
        watch.tracer.note_unlisted(gap.why)
