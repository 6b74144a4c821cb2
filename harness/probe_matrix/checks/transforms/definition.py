"""What the module of a transform provides, and how it tells of an early end."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Callable, Iterator, NamedTuple, Protocol

from probe_matrix.checks.transforms.subject import ModelSubject
from probe_matrix.core.outcomes import Difference, Outcome
from probe_matrix.core.transforms import TransformReason, TransformStage

# A transform calls this as it begins a stage, so that an error or a crash can be placed.
Progress = Callable[[TransformStage], None]
_INPUT = "number_of_input"


class TransformFinding(NamedTuple):
    """A transform's answer, unless it raises."""

    outcome: Outcome
    message: str
    reason: TransformReason | None = None
    failed_op: str | None = None
    difference: Difference | None = None
    input: int = 0  # Which of the subject's inputs gave a wrong result, or raised.
    stage: TransformStage | None = None  # That of a failure, if it is not the last that began.
    error: BaseException | None = None


@contextmanager
def on_input(number: int) -> Iterator[None]:
    """Notes on an error which of the subject's inputs has raised it."""
    try:
        yield
    except Exception as error:
        vars(error)[_INPUT] = number
        raise


def input_of(error: BaseException) -> int:
    return int(vars(error).get(_INPUT, 0))


def skipped(reason: TransformReason, message: str) -> TransformFinding:
    return TransformFinding(Outcome.SKIPPED, message, reason)


class TransformDefinition(Protocol):
    """One transform. A class that inherits from this needs only what has no default here."""

    def why_missing(self) -> TransformFinding | None:
        """Says what this release or this interpreter lacks for it."""
        return None

    def places(self, subject: ModelSubject) -> list[int]:
        """Those of the arguments that it batches or differentiates."""
        return []

    def try_on(self, subject: ModelSubject, progress: Progress) -> TransformFinding:
        """Raises whatever the transform raises."""

    def stage_of(self, error: BaseException, reached: TransformStage) -> TransformStage:
        """For a transform that goes through several stages in one call of PyTorch's."""
        return reached

    def operator_in(self, error: BaseException) -> str | None:
        """The operator that caused the error, if the transform knows more than its text says."""
        return None
