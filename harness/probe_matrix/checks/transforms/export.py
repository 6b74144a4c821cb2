"""Does `torch.export` capture the call, and does the exported program give eager's result?"""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.transforms.agreement import held_against_eager, runs_of
from probe_matrix.checks.transforms.definition import (
    Progress,
    TransformDefinition,
    TransformFinding,
    skipped,
)
from probe_matrix.checks.transforms.subject import ModelSubject, copied
from probe_matrix.core.transforms import TransformReason, TransformStage


class Export(TransformDefinition):
    def why_missing(self) -> TransformFinding | None:
        if not hasattr(torch, "export"):
            return skipped(TransformReason.NOT_IN_RELEASE, "this release has no torch.export")
        return None

    def try_on(self, subject: ModelSubject, progress: Progress) -> TransformFinding:
        return run_program(exported(subject, progress), subject, progress)


def exported(subject: ModelSubject, progress: Progress) -> Any:
    progress(TransformStage.CAPTURE)
    with subject.keeping_buffers():
        return torch.export.export(subject.model, copied(subject.inputs[0]))


def run_program(program: Any, subject: ModelSubject, progress: Progress) -> TransformFinding:
    progress(TransformStage.RUN)
    return held_against_eager(subject, runs_of(subject, program.module()))


TRANSFORM = Export()
