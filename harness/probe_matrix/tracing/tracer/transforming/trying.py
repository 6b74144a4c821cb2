"""Tries the models of a script, or one model, under a transform, and reports each as an event."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Sequence

import torch

from probe_matrix.checks.transforms import failures
from probe_matrix.core.transforms import DERIVATIVES, Transform, TransformReason
from probe_matrix.tracing.tracer.events import ModelsChosen, ModelTransformed, Sink
from probe_matrix.tracing.tracer.transforming.isolation import AttemptJournal, SearchLost, isolated
from probe_matrix.tracing.tracer.transforming.keeper import ModelKeeper
from probe_matrix.tracing.tracer.transforming.runs import ModelRun
from probe_matrix.tracing.tracer.transforming.search import ModelSearch


def try_models(
    keeper: ModelKeeper, transforms: Sequence[Transform], sink: Sink, unwatch: Callable[[], None]
) -> None:
    for transform in transforms:
        choice = keeper.choose(transform)
        names = tuple(run.name for run in choice.runs)
        sink(ModelsChosen(transform, names, tuple(choice.left_out), tuple(choice.gaps)))
        for run in choice.runs:
            sink(try_model(run, transform, unwatch))


def try_model(run: ModelRun, transform: Transform, unwatch: Callable[[], None]) -> ModelTransformed:
    heading = ModelTransformed(
        transform=transform,
        name=run.name,
        place=run.place,
        is_training=run.is_training,
        has_other_sizes=run.has_other_sizes,
        part_of=run.part_of,
        export_options=run.export_options,
    )

    def search(journal: AttemptJournal) -> ModelTransformed:
        needs_gradients = transform in DERIVATIVES
        try:
            with run.settings(), torch.set_grad_enabled(run.grad_enabled or needs_gradients):
                return ModelSearch(run, transform, journal).answer(heading)
        except Exception as error:
            message = f"the search for its failures raised {failures.message_of(error)}"
            return replace(heading, message=message, reason=TransformReason.NOT_TRIED)

    try:
        return isolated(search, unwatch)
    except SearchLost as lost:
        return replace(heading, message=str(lost), reason=TransformReason.MACHINE)
