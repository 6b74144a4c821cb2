"""Tries one transform on a subject, and finds out whose fault a failure is."""

from __future__ import annotations

import importlib
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from probe_matrix.checks.transforms import failures
from probe_matrix.checks.transforms.definition import (
    Progress,
    TransformDefinition,
    TransformFinding,
    input_of,
    skipped,
)
from probe_matrix.checks.transforms.subject import ModelSubject, is_ordinary, tensors_in
from probe_matrix.core.outcomes import FAILED, Outcome
from probe_matrix.core.transforms import (
    DERIVATIVES,
    Transform,
    TransformReason,
    TransformResult,
    TransformStage,
)


class TransformTry(NamedTuple):
    result: TransformResult
    error: BaseException | None = None  # What the transform raised, with its stack.
    input: int = 0  # Which of the subject's inputs gave a wrong result, or raised.


def try_under(
    transform: Transform, subject: ModelSubject, progress: Progress | None = None
) -> TransformTry:
    """It raises only if the model fails in eager mode on one of its inputs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for arguments in subject.inputs:
            subject.eager(arguments)
        devices = [it.device for it in tensors_in(subject.inputs[0])] or [torch.device("cpu")]
        finding = _why_unusable(transform, devices[0]) or _found(transform, subject, progress)
        if finding.outcome in FAILED:
            finding = finding._replace(failed_op=finding.failed_op or subject.op)
        if finding.outcome is Outcome.FAILS:
            finding = _unless_of_tensors(transform, subject, finding)
    result = TransformResult(
        transform,
        finding.outcome,
        finding.message,
        finding.reason,
        finding.stage,
        finding.failed_op,
        finding.difference,
    )
    return TransformTry(result, finding.error, finding.input)


def definition_of(transform: Transform) -> TransformDefinition:
    name = transform.value.replace("-", "_")
    definition: TransformDefinition = importlib.import_module(f"{__package__}.{name}").TRANSFORM
    return definition


def _found(
    transform: Transform, subject: ModelSubject, progress: Progress | None = None
) -> TransformFinding:
    """Turns an error into a finding, and gives each failure its stage."""
    definition, stages = definition_of(transform), [TransformStage.RUN]

    def begin(stage: TransformStage) -> None:
        stages.append(stage)
        if progress:
            progress(stage)

    try:
        finding = definition.try_on(subject, begin)
    except Exception as error:
        message = failures.message_of(error)
        if failures.is_of_machine(error):
            return skipped(TransformReason.MACHINE, message)
        stage = definition.stage_of(error, stages[-1])
        finding = TransformFinding(
            Outcome.FAILS, message, TransformReason.RAISED, stage=stage, error=error
        )
    if finding.outcome not in FAILED:
        return finding
    if raised := finding.error:
        operator = definition.operator_in(raised) or failures.operator_named(raised)
        finding = finding._replace(failed_op=operator, input=input_of(raised))
        if finding.reason is TransformReason.RAISED and failures.is_data_dependent(raised):
            finding = finding._replace(reason=TransformReason.DATA_DEPENDENT)
    return finding._replace(stage=finding.stage or stages[-1])


class _Doubling(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x * 2


class _Detaching(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x.detach()


class _Cloning(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x.clone()


@lru_cache(maxsize=None)
def _why_unusable(transform: Transform, device: Any) -> TransformFinding | None:
    """If even `x * 2` fails, then the machine lacks something, and no operator is to blame."""
    missing = definition_of(transform).why_missing()
    if missing or transform in DERIVATIVES:
        return missing
    control = _found(transform, ModelSubject(_Doubling(), [(torch.ones(3, device=device),)]))
    if control.outcome is Outcome.PASSED:
        return None
    message = f"{transform.label} does not work here, not even for x * 2: {control.message}"
    return skipped(TransformReason.MISSING_TOOL, message)


def _unless_of_tensors(
    transform: Transform, subject: ModelSubject, finding: TransformFinding
) -> TransformFinding:
    """A transform may take no sparse, quantized or nested input, whatever is done with it."""
    unusual = [it for it in tensors_in(subject.inputs[0]) if not is_ordinary(it)]
    for model in (_Detaching(), _Cloning()) if unusual else ():
        subject = ModelSubject(model, [(unusual[0],)])
        try:
            subject.eager(subject.inputs[0])
        except Exception:
            continue
        control = _found(transform, subject)
        # `clone` needs a kernel, which may be missing for a reason of its own.
        is_alike = isinstance(model, _Detaching) or control.message == finding.message
        if control.outcome is Outcome.FAILS and is_alike:
            return finding._replace(reason=TransformReason.TENSOR_KIND, failed_op=None)
    return finding
