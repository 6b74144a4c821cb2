"""Traces one forward pass in this process, on a copy of the model and of its inputs."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any, ContextManager, Mapping, Sequence

import torch

from probe_matrix.check.tracer.copying import copy_of
from probe_matrix.check.tracer.events import Finished, Raised, Sink
from probe_matrix.check.tracer.script import describe
from probe_matrix.check.tracer.tracing import Tracer


def trace_model(model: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], sink: Sink) -> None:
    model, inputs, keywords = copy_of((model, inputs, keywords))
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    tracer = Tracer(sink, list_operators=True, keep_calls=True)
    with torch.random.fork_rng(gpus), _uncompiled(), tracer.tracing():
        try:
            model(*inputs, **keywords)
        except Exception as error:
            tracer.note_uncaught(error)
            sink(Raised(describe(error)))
    sink(Finished())


def _uncompiled() -> ContextManager[Any]:
    """`torch.compile` would trace the tracer, and hide the operators in generated code."""
    stack = ExitStack()
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo is not None and hasattr(dynamo, "set_stance"):
        stack.enter_context(dynamo.set_stance("force_eager"))
    elif dynamo is not None:
        stack.enter_context(dynamo.config.patch(disable=True))
    return stack
