"""The steps that both ways to differentiate take, for each of a subject's inputs."""

from __future__ import annotations

from abc import abstractmethod

from probe_matrix.checks.transforms.agreement import has_a_number, unchecked
from probe_matrix.checks.transforms.definition import (
    Progress,
    TransformDefinition,
    TransformFinding,
    on_input,
    skipped,
)
from probe_matrix.checks.transforms.derivatives import ModelFunction, Tensors, differentiable_places
from probe_matrix.checks.transforms.subject import ModelSubject
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason, TransformStage


class Differentiating(TransformDefinition):
    @abstractmethod
    def take(self, function: ModelFunction) -> Tensors:
        """The derivative along the function's directions."""

    @abstractmethod
    def judge(self, function: ModelFunction, got: Tensors) -> TransformFinding:
        """Holds what `take` has given against a reference."""

    def places(self, subject: ModelSubject) -> list[int]:
        return differentiable_places(subject)

    def try_on(self, subject: ModelSubject, progress: Progress) -> TransformFinding:
        places = self.places(subject)
        if not places:
            message = "the call has no gradient in eager mode"
            return skipped(TransformReason.NOT_DIFFERENTIABLE, message)
        progress(TransformStage.RUN)
        passes = []
        for number, arguments in enumerate(subject.inputs):
            function = ModelFunction(subject, arguments, places)
            with on_input(number):
                got = self.take(function)
            if subject.unspecified:
                return unchecked(subject.unspecified)
            finding = self.judge(function, got)
            if finding.outcome is not Outcome.PASSED or finding.reason:
                return finding._replace(input=number)
            if has_a_number(got):
                passes.append(finding)
        return passes[-1] if passes else unchecked("they are all NaN for these inputs")
