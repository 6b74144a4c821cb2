"""What a forecast says of one operator, and of a model.

The model's verdict is `runs` only if each of its operators ran there and no warning is left. Weaker
evidence, such as an accepted dry run, leaves it `unknown`, and has a property of its own.

Under a transform the verdict is that of the whole models, and the answers only explain a failure.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass

from probe_matrix.checks.registry import Check
from probe_matrix.core.outcomes import FAILED, Outcome
from probe_matrix.core.status import Evidence, Fallback, Kernel, Status, Word
from probe_matrix.core.transforms import Transform, TransformReason, TransformStage
from probe_matrix.diagnose.remedies import Remedy
from probe_matrix.tracing.tracer.events import CallSite, Hindrance, ModelTransformed, Phase


class Verdict(Word):
    """Whether an operator, or a whole model, would run. Ordered worst first."""

    FAILS = "fails"
    UNKNOWN = "unknown"
    RUNS = "runs"


@dataclass(frozen=True)
class Answer:
    """The forecast for one operator. From `status` on, the fields are a cell's or a dry run's."""

    op: str
    key: str
    dtype: str
    engine: str | None
    verdict: Verdict
    reason: str
    place: CallSite  # Where the operator was first called, or where a dry run's call was made.
    status: Status | None = None
    evidence: Evidence | None = None
    failed_op: str | None = None
    fallback: Fallback | None = None
    reaches: tuple[str, ...] = ()
    check: Check | None = None  # The failed check that is about the script's kind of input.
    outcome: Outcome | None = None
    kernel: Kernel | None = None
    exception: str | None = None
    message: str | None = None
    cpu_only: bool = False  # It is a part of the CPU's path, and the device has a path of its own.
    phase: Phase = Phase.RUNNING

    @property
    def loading(self) -> bool:
        """Whether it is needed only to construct, load or convert the model."""
        return self.phase is not Phase.RUNNING

    @property
    def is_left_to_loader(self) -> bool:
        """Whether it is unknown, and a library's or PyTorch's way to load the model needs it.

        That is no part of the model, and the loader for another release may do it otherwise.
        """
        return self.verdict is Verdict.UNKNOWN and self.phase in (Phase.LOADING, Phase.SETTING_UP)

    @property
    def is_accepted(self) -> bool:
        """Whether a dry run of it returned. No kernel ran, so the verdict is still unknown."""
        returned = self.status is Status.REGISTERED and self.evidence is Evidence.DRY_RUN
        return returned and self.verdict is Verdict.UNKNOWN

    @property
    def is_tested(self) -> bool:
        """Whether PyTorch's own tests list it for the device and dtype."""
        return self.kernel is Kernel.TESTED and self.verdict is Verdict.UNKNOWN

    def to_json(self) -> dict[str, object]:
        values = asdict(self)
        del values["place"], values["phase"]
        values |= {"reaches": list(self.reaches), "loading": self.loading}
        return values | asdict(self.place)


@dataclass(frozen=True, kw_only=True)
class TransformAnswer(Answer):
    """One place that is in the way of a transform. Its `op` is empty if no call is there."""

    kind: Hindrance
    model: str
    call: str | None  # The Python name of the call, or of the one that read the values.
    stage: TransformStage | None
    origin: CallSite | None  # Where `call` is, if Python uses its result on another line.
    count: int
    works_from: str | None  # The release from which our test of the call passes.
    cause: str | None = None
    remedies: tuple[Remedy, ...] = ()

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"remedies": [remedy.to_json() for remedy in self.remedies]}


@dataclass(frozen=True)
class Deprecation:
    """A warning that a release gives for some of the model's operators."""

    message: str
    ops: tuple[str, ...]
    place: CallSite  # Where the first of them was called.

    def to_json(self) -> dict[str, object]:
        return {"message": self.message, "ops": list(self.ops)} | asdict(self.place)


@dataclass(frozen=True)
class DryRun:
    """How many of the model's distinct calls a dry run accepted. The rest may have no verdict."""

    calls: int
    accepted: int
    rejected: int


@dataclass(frozen=True)
class Forecast:
    device: str | None  # None for the devices that the model ran on.
    torch: str | None  # The recorded release; None if there is none at all.
    operators: tuple[Answer, ...]
    warnings: tuple[str, ...]  # Why the model may fail even if all of these operators run.
    dry_run: DryRun | None = None  # None where the answers come from the record alone.
    notes: tuple[str, ...] = ()  # How the answers were found. They do not change the verdict.
    deprecations: tuple[Deprecation, ...] = ()  # Nor do these.
    under: Transform | None = None
    models: tuple[ModelTransformed, ...] = ()  # What became of each under that transform.
    tried_on: str | None = None  # The release in which they were tried.

    @property
    def went_through(self) -> bool:
        """Whether every model went through the transform and ran, and nothing is left in doubt."""
        outcomes = {model.outcome for model in self.models}
        return outcomes == {Outcome.PASSED} and not self.warnings

    @property
    def accepted(self) -> bool:
        """Whether a dry run accepted every call of the model, and nothing is left in doubt."""
        if self.dry_run is None or self.dry_run.accepted < self.dry_run.calls or self.warnings:
            return False
        return all(each.is_accepted or each.verdict is Verdict.RUNS for each in self.operators)

    @property
    def tested(self) -> bool:
        """Whether PyTorch's own tests list every operator that is not known to run."""
        needed = [each for each in self.operators if not each.cpu_only]
        open_questions = [each for each in needed if each.verdict is not Verdict.RUNS]
        if self.warnings or not open_questions:
            return False
        return all(each.is_tested for each in open_questions)

    @property
    def verdict(self) -> Verdict:
        if self.under:
            return self._verdict_under()
        counted = [answer for answer in self.operators if not answer.is_left_to_loader]
        if all(answer.loading for answer in counted):
            # A script that only loads a model has nothing else to be judged by.
            counted = list(self.operators)
        verdicts = {answer.verdict for answer in counted}
        if Verdict.FAILS in verdicts:
            return Verdict.FAILS
        if verdicts == {Verdict.RUNS} and not self.warnings:
            return Verdict.RUNS
        return Verdict.UNKNOWN

    def _verdict_under(self) -> Verdict:
        if self.torch != self.tried_on:
            fails = any(answer.verdict is Verdict.FAILS for answer in self.operators)
            return Verdict.FAILS if fails else Verdict.UNKNOWN
        if any(model.outcome in FAILED for model in self.models):
            return Verdict.FAILS
        is_unchecked = any(it.reason is TransformReason.VALUES_UNCHECKED for it in self.models)
        if self.went_through and not is_unchecked:
            return Verdict.RUNS
        return Verdict.UNKNOWN

    @property
    def loading(self) -> Verdict | None:
        """The worst verdict of the operators that load the model. None if there are none."""
        verdicts = [answer.verdict for answer in self.operators if answer.loading]
        return min(verdicts, key=list(Verdict).index, default=None)

    def to_json(self) -> dict[str, object]:
        return {
            "device": self.device,
            "torch": self.torch,
            "verdict": self.verdict,
            "loading": self.loading,
            "accepted": self.accepted,
            "tested": self.tested,
            "dry_run": asdict(self.dry_run) if self.dry_run else None,
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "deprecations": [each.to_json() for each in self.deprecations],
            "operators": [answer.to_json() for answer in self.operators],
            "under": self.under,
            "models": [_model_to_json(model) for model in self.models],
        }


def _model_to_json(model: ModelTransformed) -> dict[str, object]:
    return {
        "name": model.name,
        "file": model.place.file,
        "line": model.place.line,
        "training": model.is_training,
        "outcome": model.outcome,
        "reason": model.reason,
        "stage": model.stage,
        "message": model.message,
        "complete": model.is_complete,
    }
