"""Does `torch.vmap` batch the call, without a loop, and give each sample its eager result?"""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch

from probe_matrix.checks.transforms import failures
from probe_matrix.checks.transforms.agreement import Results, held_against_eager
from probe_matrix.checks.transforms.definition import (
    Progress,
    TransformDefinition,
    TransformFinding,
    on_input,
    skipped,
)
from probe_matrix.checks.transforms.subject import (
    Arguments,
    ModelSubject,
    each_tensor,
    leaves,
    tensors_in,
)
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason, TransformStage


class Vmap(TransformDefinition):
    def why_missing(self) -> TransformFinding | None:
        if not hasattr(torch, "func"):
            return skipped(TransformReason.NOT_IN_RELEASE, "this release has no torch.vmap")
        return None

    def places(self, subject: ModelSubject) -> list[int]:
        return subject.varied_places

    def try_on(self, subject: ModelSubject, progress: Progress) -> TransformFinding:
        subject = subject._replace(inputs=_samples(subject))
        progress(TransformStage.RUN)
        # In pairs first, to know which two samples a script needs.
        for number, sample in enumerate(subject.inputs):
            with on_input(number):
                _batched(subject._replace(inputs=[subject.inputs[0], sample]), 0)
        finding = held_against_eager(subject, lambda seed: _batched(subject, seed))
        if finding.outcome is not Outcome.PASSED:
            return finding
        try:
            with _without_fallback():
                _batched(subject, 0)
        except RuntimeError as error:
            looped = failures.operator_named(error) or subject.op
            message = f"{looped} has no batching rule, so vmap loops over the batch; it "
            reason = TransformReason.SLOW_FALLBACK
            return TransformFinding(Outcome.PASSED, message + finding.message, reason, looped)
        return finding


def _samples(subject: ModelSubject) -> list[Arguments]:
    """They share the arguments that are not batched. A batch of one could hide a fault."""
    first, varied = subject.inputs[0], subject.varied_places
    samples = []
    for arguments in subject.inputs:
        sample = tuple(it if at in varied else first[at] for at, it in enumerate(arguments))
        try:
            subject.eager(sample)
        except Exception:
            sample = first
        samples.append(sample)
    return samples if len(samples) > 1 else samples * 2


def _batched(subject: ModelSubject, seed: int) -> list[Results]:
    """Each sample's part of the results of one batched call."""
    first, varied, size = subject.inputs[0], subject.varied_places, len(subject.inputs)

    def stacked(place: int) -> Any:
        columns = zip(*(tensors_in(sample[place]) for sample in subject.inputs))
        return each_tensor(lambda _: torch.stack(next(columns)), first[place])

    def of_one_sample(_: Any, *batched: Any) -> list[Any]:
        given = dict(zip(varied, batched))
        returned = subject.model(*(given.get(place, it) for place, it in enumerate(first)))
        return [torch.as_tensor(it) if not torch.is_tensor(it) else it for it in leaves(returned)]

    # The first argument gives the batch its size, even if the call takes no tensor.
    function = torch.vmap(of_one_sample, randomness="different")
    results = subject.results(function, (torch.zeros(size), *map(stacked, varied)), seed)
    return [[result[number] for result in results] for number in range(size)]


@contextlib.contextmanager
def _without_fallback() -> Iterator[None]:
    """The warning about a loop is off by default. This makes an error of it."""
    functorch = torch._C._functorch
    before = functorch._is_vmap_fallback_enabled()
    functorch._set_vmap_fallback_enabled(False)
    try:
        yield
    finally:
        functorch._set_vmap_fallback_enabled(before)


TRANSFORM = Vmap()
