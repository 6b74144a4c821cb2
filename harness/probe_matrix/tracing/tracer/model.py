"""Traces one forward pass in this process, on a copy of the model and of its inputs."""

from __future__ import annotations

import functools
import multiprocessing.process
import os
from contextlib import ExitStack
from typing import Any, Iterator, Mapping, Sequence

import torch

from probe_matrix.tracing.tracer.events import Event, Failed, Finished, Gap, Raised, Sink
from probe_matrix.tracing.tracer.patches import replaced, shared_patch
from probe_matrix.tracing.tracer.programs import noticing_programs
from probe_matrix.tracing.tracer.shared.copying import compile_like, copy_of
from probe_matrix.tracing.tracer.tensors import leaves
from probe_matrix.tracing.tracer.tracebacks import describe
from probe_matrix.tracing.tracer.tracing import Tracer
from probe_matrix.tracing.tracer.watches import current_tracer, current_watch, watching


def trace_model(model: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], sink: Sink) -> None:
    failures: list[Event] = []

    def report(event: Event) -> None:
        if isinstance(event, Failed):
            failures.append(event)
        sink(event)

    with _keeping_random_state.held(), _noticing_processes.held(), ExitStack() as stack:
        # A check inside another is none of the outer one's business.
        outer = current_tracer()
        stack.enter_context(outer.aside(True) if outer else watching(None))
        tracer = Tracer(report, list_operators=True, keep_calls=True)
        copies = _copies(model, inputs, keywords)
        for value in leaves(copies[1:]):
            tracer.note_value(value)
        with tracer.tracing():
            error = _error_of(*copies)
            if error:
                tracer.note_uncaught(error)
        del copies
        if tracer.skipped_compiling and not failures:
            # The compiler has yet to have its say. See Note [Code that a mode would change].
            uncompiled, error = error, _error_of(*_copies(model, inputs, keywords))
            if uncompiled and not error:
                sink(Gap("the model runs only when it is compiled, so not all of it was watched"))
        if error:
            sink(Raised(describe(error)))
    sink(Finished())


def _copies(model: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    copied, inputs, keywords = copy_of((model, inputs, keywords))
    compile_like(model, copied)
    return copied, inputs, keywords


def _error_of(model: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Exception | None:
    """`scope` knows this function by its name, and `origins` its variables."""
    try:
        model(*inputs, **keywords)
    except Exception as error:
        return error
    return None


@shared_patch
def _keeping_random_state() -> Iterator[None]:
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        yield


@shared_patch
def _noticing_processes() -> Iterator[None]:
    """A process runs unwatched, so that its errors reach the model as they always do."""

    def report(gap: Gap) -> None:
        watch = current_watch()
        if watch and not watch.tracer.is_script:
            watch.tracer.note_unlisted(gap.why)

    def noticed(start: Any) -> Any:
        @functools.wraps(start)
        def notice_and_start(*args: Any) -> Any:
            report(Gap("the model started processes, whose calls were not watched"))
            return start(*args)

        return notice_and_start

    process = multiprocessing.process.BaseProcess
    with ExitStack() as stack:
        stack.enter_context(noticing_programs(report))
        stack.enter_context(replaced(process, "start", noticed(process.start)))
        if hasattr(os, "fork"):
            stack.enter_context(replaced(os, "fork", noticed(os.fork)))
        yield
