"""Sets some inputs aside, so that accuracy is measured on data that did not choose the scales.

An input that alone takes some path of the model is never set aside, since that path would then go
uncalibrated.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from probe_matrix.mending.dataflow import Dataflow, dataflows, path_of
from probe_matrix.mending.job import MendJob
from probe_matrix.mending.samples import Sample

MAX_HELD_OUT = 8


def hold_out(job: MendJob) -> tuple[MendJob, list[Sample]]:
    """The job without every fourth input, and those inputs. There may be none to spare."""
    spare = _spare_indexes(job.flows)
    if spare:
        return _without(job, spare)
    # As with a single batch, of which a part may still be spared.
    split = _with_batches_split(job)
    if split is None:
        return job, []
    spare = _spare_indexes(split.flows)
    if not spare:
        return job, []
    return _without(split, spare)


def _with_batches_split(job: MendJob) -> MendJob | None:
    parts = [part for sample in job.samples for part in sample.parts()]
    try:
        flows = dataflows(job.model, job.progress.each("running in float", parts))
    except Exception:
        return None  # The first dimension is not the batch.
    if not path_of(job.flows) <= path_of(flows):
        return None  # Some path is taken only by a whole batch.
    return replace(job, samples=parts, flows=flows)


def _spare_indexes(flows: Sequence[Dataflow]) -> list[int]:
    wanted = min(max(len(flows) // 4, 1), MAX_HELD_OUT)
    # Evenly spread inputs are preferred, since the data may be sorted.
    backwards = range(len(flows) - 1, -1, -1)
    spread = backwards[:: len(flows) // wanted]
    spare: list[int] = []
    for index in dict.fromkeys([*spread, *backwards]):
        taken = {index, *spare}
        remaining = [flow for other, flow in enumerate(flows) if other not in taken]
        if remaining and flows[index].path <= path_of(remaining):
            spare.append(index)
        if len(spare) == wanted:
            break
    return spare


def _without(job: MendJob, indexes: Sequence[int]) -> tuple[MendJob, list[Sample]]:
    kept = [index for index in range(len(job.samples)) if index not in indexes]
    smaller = replace(
        job,
        samples=[job.samples[index] for index in kept],
        flows=[job.flows[index] for index in kept],
    )
    return smaller, [job.samples[index] for index in indexes]
