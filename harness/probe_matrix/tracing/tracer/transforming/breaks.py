"""Has Dynamo list its graph breaks, by compiling a model without `fullgraph` and without Inductor.

After a break inside a loop Dynamo gives up on that function, so a later break in it is not seen.
"""

from __future__ import annotations

import importlib
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import nn

from probe_matrix.checks.transforms import failures
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import Transform, TransformReason, TransformResult, TransformStage
from probe_matrix.tracing.tracer.transforming.attempts import (
    ModelAttempt,
    error_text,
    place_of_error,
)
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs
from probe_matrix.tracing.tracer.watching.patches import Real, wrapped_by


def graph_breaks(model: nn.Module, inputs: ModelInputs) -> list[ModelAttempt]:
    raised: list[Any] = []

    def noting(construct: Real) -> Real:
        def note(error: BaseException, *args: object, **kwargs: object) -> None:
            construct(error, *args, **kwargs)
            raised.append(error)

        return note

    errors = importlib.import_module("torch._dynamo.exc")
    settings = _settings_of_fullgraph()
    with ExitStack() as stack:
        stack.enter_context(torch._dynamo.config.patch(settings))
        for kind in (errors.Unsupported, errors.UserError):
            stack.enter_context(wrapped_by(kind, "__init__", noting))
        stack.enter_context(suppress(Exception))  # The breaks so far are still true.
        torch._dynamo.reset()
        torch.compile(model, backend="eager")(*inputs.args, **inputs.kwargs)

    # Dynamo also raises these to try another way. Newer releases mark those that broke the graph.
    return [_as_attempt(error, model) for error in raised if getattr(error, "logged", True)]


def _settings_of_fullgraph() -> dict[str, bool]:
    """In newer releases `fullgraph=True` captures more, such as `item` and `nonzero`."""
    calls = {
        "capture_scalar_outputs": lambda x: x + x.sum().item(),
        "capture_dynamic_output_shape_ops": lambda x: x.nonzero(),
    }
    settings = {}
    for name, call in calls.items():
        with suppress(Exception):
            torch.compile(call, backend="eager", fullgraph=True)(torch.arange(2))
            settings[name] = True
    return settings


def _as_attempt(error: BaseException, model: nn.Module) -> ModelAttempt:
    reason = TransformReason.GRAPH_BREAK
    if failures.is_data_dependent(error):
        reason = TransformReason.DATA_DEPENDENT
    message = failures.message_of(error)
    result = TransformResult(
        Transform.COMPILE, Outcome.FAILS, message, reason, TransformStage.CAPTURE
    )
    return ModelAttempt(result, place_of_error(error, model), error_text(error))
