"""Judges what two `ok` cells know beyond their status: their checks, and what those returned.

The outcome of a check says how a call compares with its reference. The summaries of its trials say
how it compares with the earlier run, which also shows a kernel that took its reference along.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from probe_matrix.checks.registry import Check
from probe_matrix.checks.summaries.drift import Drift, DriftKind, drift_between, is_mended
from probe_matrix.checks.summaries.stored import TrialSummary, unpack
from probe_matrix.compare import processors
from probe_matrix.compare.ruling import Impact, Ruling
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_of_pytorch
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.results import Environment
from probe_matrix.core.text import first_line
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.migrations import AGREED_BY_CHANCE, CALL_RAISED, IS_RANDOM, REFERENCE_RAISED

MACHINE_FAILED = "the machine failed during a check"
_PASSED_BEFORE = "passed the check before"
_OF_A_MEND = (DriftKind.OTHER_VALUES, DriftKind.OTHER_FORM)
_WHY = {
    DriftKind.RAISES: "took these inputs before",
    DriftKind.CRASHES: "took these inputs before",
    DriftKind.OVERWRITES: "left its inputs alone before",
    DriftKind.NO_GRADIENT: "had a gradient before",
    DriftKind.RANDOM: "was not random before",
}


def judge_checks(
    old: Cell, new: Cell, environment: Environment, earlier: Environment | None = None
) -> list[Ruling]:
    """At most one ruling for each check that both cells have. Only `ok` cells have checks."""
    if not old.checks or (old.checks == new.checks and old.summaries == new.summaries):
        return []
    rulings: list[Ruling] = []
    has_mended_values = _has_mended_values(old, new)
    for after in new.checks:
        before = old.check(after.check)
        ruling = _judge_check(old, new, before, after, has_mended_values) if before else None
        if ruling is None or _follows_from_values(ruling, after, rulings):
            continue
        if _machine_explains(ruling, new, earlier):
            ruling = ruling._replace(kind=Impact.CHANGE, why=MACHINE_FAILED)
        elif earlier and _processor_explains(ruling, old, new, earlier, environment):
            why = processors.other_processor(earlier, environment)
            ruling = ruling._replace(kind=Impact.CHANGE, why=why)
        rulings.append(ruling)
    return rulings


def _judge_check(
    old: Cell, new: Cell, before: CheckResult, after: CheckResult, has_mended_values: bool
) -> Ruling | None:
    check = after.check
    pairs = [pair for pair in same_calls(old, new) if pair[0].check is check]
    drift = _first_drift(_without_garbage(pairs, new.op), has_mended_values)
    if before.outcome is Outcome.PASSED and after.failed:
        return Ruling(Impact.REGRESSION, _PASSED_BEFORE, None, check, drift)
    if not pairs and before.outcome is Outcome.PASSED and after.outcome is Outcome.SKIPPED:
        drift = _why_no_longer_passes(new, after) if old.recipe == new.recipe else None
    if after.outcome is Outcome.CRASH and before.outcome is not Outcome.CRASH:
        drift = _new_crash(old, new, after)
    if drift:
        why = _WHY.get(drift.kind, "gave another result before")
        return Ruling(Impact.REGRESSION, why, None, check, drift)
    if before.outcome is after.outcome:
        return None
    return Ruling(*_harmless_change(before, after), check=check)


@lru_cache(maxsize=1)  # Each check of a cell asks in turn.
def same_calls(old: Cell, new: Cell) -> list[tuple[TrialSummary, TrialSummary]]:
    """The summaries of the calls that both cells made, with the same arguments."""
    before = {(it.check, it.trial, it.call): it for it in summaries_of(old)}
    after = {(it.check, it.trial, it.call): it for it in summaries_of(new)}
    return [(before[call], summary) for call, summary in after.items() if call in before]


def summaries_of(cell: Cell) -> list[TrialSummary]:
    try:
        return unpack(cell.summaries)
    except InputError as error:
        raise InputError(f"{cell.op} on {cell.id.target}: {error}; probe it again") from None


def _without_garbage(
    pairs: Sequence[tuple[TrialSummary, TrialSummary]], op: str
) -> Sequence[tuple[TrialSummary, TrialSummary]]:
    """Where one of PyTorch's kernels is wrong on both sides, it often returns stray memory.

    A library's operator is compared all the same: its reference may be what does not fit it.
    """
    if not is_of_pytorch(op):
        return pairs
    return [(old, new) for old, new in pairs if not (old.reference and new.reference)]


def _first_drift(
    pairs: Sequence[tuple[TrialSummary, TrialSummary]], has_mended_values: bool
) -> Drift | None:
    """A wrong result has to change to become right, and then the check's other results do too."""
    drifts = [(pair, drift) for pair in pairs if (drift := drift_between(*pair))]
    is_excused = has_mended_values or _are_mended([pair for pair, _ in drifts])
    for (summary, _), drift in drifts:
        if not (is_excused and drift.kind in _OF_A_MEND):
            return drift._replace(is_variation=summary.is_variation)
    return None


def _has_mended_values(old: Cell, new: Cell) -> bool:
    pairs = [pair for pair in same_calls(old, new) if pair[0].check is Check.VALUES]
    return _are_mended([pair for pair in pairs if pair[0].reference and drift_between(*pair)])


def _are_mended(changed: Sequence[tuple[TrialSummary, TrialSummary]]) -> bool:
    disputed = [(old, new) for old, new in changed if old.reference]
    return bool(disputed) and all(is_mended(old, new) for old, new in disputed)


def _of_check(cell: Cell, check: Check) -> list[TrialSummary]:
    """The summaries of the trials that the check's outcome rests on."""
    return [it for it in summaries_of(cell) if it.check is check and not it.is_variation]


def _new_crash(old: Cell, new: Cell, result: CheckResult) -> Drift | None:
    """A check that crashes has no summaries. It is a loss if the earlier calls did not crash."""
    earlier = _of_check(old, result.check)
    if not earlier or any(it.crashed for it in earlier) or old.recipe != new.recipe:
        return None
    return Drift(DriftKind.CRASHES, None, result.message or "")


def _why_no_longer_passes(cell: Cell, result: CheckResult) -> Drift | None:
    """The kernel's part in the skipping of a check that passed in a run without summaries."""
    if result.message == AGREED_BY_CHANCE:
        return None  # So it may have then, when nothing looked for that.
    summaries = _of_check(cell, result.check)
    if not summaries:
        return _kernel_in_reason(cell, result)
    found = []
    for summary in summaries:
        if summary.error is not None:
            kind = DriftKind.CRASHES if summary.crashed else DriftKind.RAISES
            found.append(Drift(kind, summary.trial, summary.error))
        elif any(part.is_random for part in summary.parts) and result.check is not Check.EMPTY:
            found.append(Drift(DriftKind.RANDOM, summary.trial, "it differs from call to call"))
        else:
            return None  # The kernel still takes such inputs, so it is the reference that is gone.
    return found[0]


def _kernel_in_reason(cell: Cell, result: CheckResult) -> Drift | None:
    """As above, for a cell of the record, which has only the reason to skip."""
    reason, _, error = (result.message or "").partition(": ")
    if reason == IS_RANDOM and result.check is not Check.EMPTY:
        return Drift(DriftKind.RANDOM, None, "it differs from call to call")
    if reason == CALL_RAISED:
        return Drift(DriftKind.RAISES, None, error)
    # On the CPU, the reference is the same operator in another dtype. But if it also rejects the
    # arguments with which the call has just run, it says nothing about the call.
    values = cell.check(Check.VALUES)
    is_sound = values is not None and not (values.message or "").startswith(REFERENCE_RAISED)
    if reason == REFERENCE_RAISED and cell.key == "CPU" and is_sound:
        return Drift(DriftKind.RAISES, None, error)
    return None


def _machine_explains(ruling: Ruling, cell: Cell, earlier: Environment | None) -> bool:
    drift = ruling.drift
    if drift is None or drift.kind is not DriftKind.RAISES or ruling.why == _PASSED_BEFORE:
        return False
    return processors.machine_explains(cell, drift.detail, earlier)


def _harmless_change(before: CheckResult, after: CheckResult) -> tuple[Impact, str]:
    if after.outcome is Outcome.SKIPPED:
        return Impact.CHANGE, "a check is skipped now"
    if before.outcome is Outcome.SKIPPED:
        return Impact.CHANGE, "a check was skipped before"
    if after.outcome is Outcome.PASSED:
        return Impact.GAIN, "passes a check now"
    return Impact.CHANGE, "fails a check in another way"


def _follows_from_values(ruling: Ruling, result: CheckResult, so_far: list[Ruling]) -> bool:
    """A result that changes for ordinary values changes for other inputs too. That is one fault."""
    if ruling.drift is None or result.failed or ruling.check is Check.BACKWARD:
        return False
    if ruling.drift.kind in (DriftKind.RAISES, DriftKind.CRASHES):
        return False
    values = next((it.drift for it in so_far if it.check is Check.VALUES), None)
    return values is not None and values.kind is ruling.drift.kind


def _processor_explains(
    ruling: Ruling, old: Cell, cell: Cell, earlier: Environment, environment: Environment
) -> bool:
    """It never explains other numbers than before, since their tolerance allows for it."""
    result = cell.check(ruling.check) if ruling.check else None
    if result is None or ruling.kind is not Impact.REGRESSION:
        return False
    has_same_kernel = earlier.torch == environment.torch and is_of_pytorch(cell.op)
    is_unchanged = ruling.drift is None and (has_same_kernel or bool(same_calls(old, cell)))
    # A vectorised loop may overflow on the largest float, where a plain one does not.
    is_overflow = result.check is Check.EXTREMES and result.outcome is Outcome.WRONG
    if is_overflow and is_unchanged and processors.differ(earlier, environment):
        return True
    if not processors.has_narrower_cpu(earlier, environment):
        return False
    if ruling.drift and ruling.drift.kind is DriftKind.RAISES:
        return processors.explains(cell, first_line(ruling.drift.detail))
    if ruling.drift:
        is_crash = ruling.drift.kind is DriftKind.CRASHES
        return is_crash and processors.is_illegal_instruction(cell, ruling.drift.detail)
    if result.outcome is Outcome.CRASH:
        return processors.is_illegal_instruction(cell, result.message or "")
    error = first_line(result.message) if result.outcome is Outcome.FAILS else ""
    return processors.explains(cell, error)
