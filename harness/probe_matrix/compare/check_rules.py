"""Judges what two `ok` cells know beyond their status: their checks, and what those returned.

The outcome of a check says how a call compares with its reference. The summaries of its trials say
how it compares with the earlier run, which also shows a kernel that took its reference along.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.summaries.drift import Drift, DriftKind, drift_between, is_mended
from probe_matrix.checks.summaries.stored import TrialSummary, unpack
from probe_matrix.compare import processors
from probe_matrix.compare.ruling import Impact, Ruling
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_of_pytorch
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.results import Environment
from probe_matrix.core.text import first_line
from probe_matrix.core.usage_error import InputError

_OF_A_MEND = (DriftKind.OTHER_VALUES, DriftKind.OTHER_FORM)
_WHY = {
    DriftKind.RAISES: "took these inputs before",
    DriftKind.CRASHES: "took these inputs before",
    DriftKind.OVERWRITES: "left its inputs alone before",
    DriftKind.NO_GRADIENT: "had a gradient before",
    DriftKind.RANDOM: "was not random before",
    DriftKind.OTHER_FORM: "gave another result before",
    DriftKind.OTHER_VALUES: "gave another result before",
    DriftKind.ALIASES: "gave another result before",
}


class SameCall(NamedTuple):
    """The summaries of one call that both cells made, with the same arguments."""

    old: TrialSummary
    new: TrialSummary


def judge_checks(
    old: Cell, new: Cell, environment: Environment, earlier: Environment | None = None
) -> list[Ruling]:
    """At most one ruling for each check that both cells have. Only `ok` cells have checks."""
    if not old.checks or (old.checks == new.checks and old.summaries == new.summaries):
        return []
    rulings: list[Ruling] = []
    calls = _same_calls(old, new)
    has_mended_values = _are_mended([it for it in calls if it.old.check is Check.VALUES])
    for after in new.checks:
        before = old.check(after.check)
        if before is None:
            continue
        own = [it for it in calls if it.old.check is after.check]
        drifts = _unexplained_drifts(own, new.op, before, has_mended_values)
        found = []
        for ruling in _judge_check(old, new, before, after, drifts, is_summarised=bool(own)):
            if _follows_from_values(ruling, after, rulings):
                continue
            if _machine_explains(ruling, new, before, after, earlier):
                why = "the machine failed during a check"
                ruling = ruling._replace(kind=Impact.CHANGE, why=why, blames_machine=True)
            elif earlier and _processor_explains(ruling, new, bool(calls), earlier, environment):
                why = processors.other_processor(earlier, environment)
                ruling = ruling._replace(kind=Impact.CHANGE, why=why)
            found.append(ruling)
        if found:
            # An excuse for one trial does not cover the next.
            rulings.append(min(found, key=lambda it: it.kind is not Impact.REGRESSION))
    return rulings


def _judge_check(
    old: Cell,
    new: Cell,
    before: CheckResult,
    after: CheckResult,
    drifts: Sequence[Drift],
    is_summarised: bool,
) -> list[Ruling]:
    """A ruling for each trial that has drifted, or else one on the outcomes, if they differ."""
    check = after.check
    if has_stopped_passing(before, after):
        ruling = Ruling(Impact.REGRESSION, "passed the check before", check=check)
        return [ruling._replace(drift=drift) for drift in drifts] or [ruling]
    is_skipped_now = before.outcome is Outcome.PASSED and after.outcome is Outcome.SKIPPED
    if is_skipped_now and not is_summarised and old.recipe == new.recipe:
        drifts = _why_no_longer_passes(new, before, after)
    is_new_crash = after.outcome is Outcome.CRASH and before.outcome is not Outcome.CRASH
    if is_new_crash and before.could_have_found(after):
        drifts = _new_crash(old, new, after)
    if drifts:
        return [
            Ruling(Impact.REGRESSION, _WHY[drift.kind], check=check, drift=drift)
            for drift in drifts
        ]
    if _is_the_same_finding(before, after):
        return []
    return [Ruling(*_harmless_change(before, after), check=check)]


def has_stopped_passing(before: CheckResult, after: CheckResult) -> bool:
    return before.outcome is Outcome.PASSED and after.failed and before.could_have_found(after)


def is_newly_found(before: CheckResult, after: CheckResult) -> bool:
    """Whether the fault may have been there before. See Note [Editions of the checks]."""
    return after.is_fault and not before.failed and not before.could_have_found(after)


def _is_the_same_finding(before: CheckResult, after: CheckResult) -> bool:
    """Whether nothing differs but the checks themselves, a message or a wrong result's numbers."""
    if before.excuse and before.excuse is after.excuse:
        return True
    if before.outcome is after.outcome:
        is_alike = before.edition == after.edition and {*before.arguments} == {*after.arguments}
        return is_alike or not after.failed
    if before.failed or after.failed or before.edition == after.edition:
        return False
    # One passed. Later checks have more references, and spare a private operator some inputs.
    later = max(before, after, key=lambda it: it.edition)
    return later.outcome is Outcome.PASSED or later.reason is CheckReason.NOT_TRIED


def _same_calls(old: Cell, new: Cell) -> list[SameCall]:
    before = {(it.check, it.trial, it.call): it for it in summaries_of(old)}
    after = {(it.check, it.trial, it.call): it for it in summaries_of(new)}
    return [SameCall(before[call], summary) for call, summary in after.items() if call in before]


def summaries_of(cell: Cell) -> Sequence[TrialSummary]:
    if not cell.summaries:
        return ()
    try:
        return _unpacked(cell.summaries)
    except InputError as error:
        raise InputError(f"{cell.op} on {cell.id.target}: {error}; probe it again") from None


@lru_cache(maxsize=2)  # The rules and the gaps ask in turn about the two cells of a pair.
def _unpacked(packed: str) -> Sequence[TrialSummary]:
    return unpack(packed)


def _unexplained_drifts(
    calls: Sequence[SameCall], op: str, before: CheckResult, has_mended_values: bool
) -> list[Drift]:
    """A wrong result has to change to become right, and then the call's other results do too.

    But a mend does not explain a change in a check that passed: its results were right already.
    That leaves out a check of another layout, which passes by agreeing with the mended call itself.
    """
    is_mended_itself = _are_mended([it for it in calls if not _may_be_stray_memory(it, op)])
    is_of_layout = any(trial.has_layout for trial in definition_of(before.check).trials)
    has_vouched = before.outcome is Outcome.PASSED and not is_of_layout
    drifts = []
    for call in calls:
        if _may_be_stray_memory(call, op):
            drift = _drift_beside_the_result(call)
        else:
            drift = drift_between(*call)
        if drift is None:
            continue
        was_right = has_vouched and not call.old.is_variation
        follows_a_mend = is_mended_itself or (has_mended_values and not was_right)
        if not (follows_a_mend and drift.kind in _OF_A_MEND):
            drifts.append(drift._replace(is_variation=call.old.is_variation))
    return drifts


def _are_mended(calls: Sequence[SameCall]) -> bool:
    """Whether results that differed from their reference have changed, and all to its values."""
    changed = [call for call in calls if call.old.reference and drift_between(*call)]
    return bool(changed) and all(is_mended(*call) for call in changed)


def _may_be_stray_memory(call: SameCall, op: str) -> bool:
    """Where one of PyTorch's kernels is wrong on both sides, it often returns stray memory.

    A library's operator is compared all the same: its reference may be what does not fit it.
    """
    return bool(call.old.reference and call.new.reference) and is_of_pytorch(op)


def _drift_beside_the_result(call: SameCall) -> Drift | None:
    """What stray memory cannot explain, such as an input that is overwritten now."""
    parts = [part._replace(values=None, spread=()) for part in call.old.parts]
    drift = drift_between(call.old._replace(parts=parts), call.new)
    if drift and drift.kind is DriftKind.OTHER_FORM:
        return None
    return drift


def is_wrong_in_another_way(old: Cell, new: Cell) -> bool:
    """Whether a result has changed, and was let pass because it may be stray memory."""
    doubtful = (call for call in _same_calls(old, new) if _may_be_stray_memory(call, new.op))
    return any(drift_between(*call) and not _drift_beside_the_result(call) for call in doubtful)


def _of_check(cell: Cell, check: Check) -> list[TrialSummary]:
    """The summaries of the trials that the check's outcome rests on."""
    return [it for it in summaries_of(cell) if it.check is check and not it.is_variation]


def _new_crash(old: Cell, new: Cell, result: CheckResult) -> list[Drift]:
    """A check that crashes has no summaries. It is a loss if the earlier calls did not crash."""
    earlier = _of_check(old, result.check)
    if not earlier or any(it.crashed for it in earlier) or old.recipe != new.recipe:
        return []
    return [Drift(DriftKind.CRASHES, None, result.message or "")]


def _why_no_longer_passes(cell: Cell, before: CheckResult, result: CheckResult) -> list[Drift]:
    """The kernel's part in the skipping of a check that passed in a run without summaries."""
    if result.reason is CheckReason.BY_CHANCE:
        return []  # So it may have then, when nothing looked for that.
    if before.edition > result.edition:
        return []  # The pass may rest on an input or a reference that the older checks lack.
    summaries = _of_check(cell, result.check)
    if not summaries:
        is_new_input = before.edition < result.edition and result.reason is CheckReason.DOCUMENTED
        return [] if is_new_input else _kernel_in_reason(cell, result)
    found = []
    for summary in summaries:
        if summary.error is not None:
            kind = DriftKind.CRASHES if summary.crashed else DriftKind.RAISES
            found.append(Drift(kind, summary.trial, summary.error))
        elif any(part.is_random for part in summary.parts) and result.check is not Check.EMPTY:
            found.append(Drift(DriftKind.RANDOM, summary.trial, "it differs from call to call"))
        else:
            return []  # The kernel still takes such inputs, so it is the reference that is gone.
    return found


def _kernel_in_reason(cell: Cell, result: CheckResult) -> list[Drift]:
    """As above, for a cell of the record, which has only the reason to skip."""
    if result.reason is CheckReason.RANDOM and result.check is not Check.EMPTY:
        return [Drift(DriftKind.RANDOM, None, "it differs from call to call")]
    if result.reason in (CheckReason.INVALID_INPUT, CheckReason.DOCUMENTED):
        return [Drift(DriftKind.RAISES, None, result.error)]
    # On the CPU, the reference is the same operator in another dtype. But if it also rejects the
    # arguments with which the call has just run, it says nothing about the call.
    values = cell.check(Check.VALUES)
    is_sound = values is not None and values.reason is not CheckReason.REFERENCE_RAISED
    if result.reason is CheckReason.REFERENCE_RAISED and cell.key == "CPU" and is_sound:
        return [Drift(DriftKind.RAISES, None, result.error)]
    return []


def _machine_explains(
    ruling: Ruling, cell: Cell, before: CheckResult, after: CheckResult, earlier: Environment | None
) -> bool:
    drift = ruling.drift
    if drift is None or drift.kind is not DriftKind.RAISES or has_stopped_passing(before, after):
        return False
    return processors.machine_explains(cell, drift.detail, earlier)


def _harmless_change(before: CheckResult, after: CheckResult) -> tuple[Impact, str]:
    if after.failed and not before.failed and not before.could_have_found(after):
        return Impact.CHANGE, "the earlier checks did not look for this"
    if after.outcome is Outcome.SKIPPED:
        return Impact.CHANGE, "a check is skipped now"
    if before.outcome is Outcome.SKIPPED:
        return Impact.CHANGE, "a check was skipped before"
    if after.outcome is Outcome.PASSED and after.could_have_found(before):
        return Impact.GAIN, "passes a check now"
    if after.outcome is Outcome.PASSED:
        return Impact.CHANGE, "passes older checks, which do not look for the earlier fault"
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
    ruling: Ruling, cell: Cell, is_summarised: bool, earlier: Environment, environment: Environment
) -> bool:
    """It never explains other numbers than before, since their tolerance allows for it."""
    result = cell.check(ruling.check) if ruling.check else None
    if result is None or ruling.kind is not Impact.REGRESSION:
        return False
    has_same_kernel = earlier.torch == environment.torch and is_of_pytorch(cell.op)
    is_unchanged = ruling.drift is None and (has_same_kernel or is_summarised)
    # A vectorised loop may overflow on the largest float, where a plain one does not.
    is_overflow = result.check is Check.EXTREMES and result.outcome is Outcome.WRONG
    if is_overflow and is_unchanged and processors.differ(earlier, environment):
        return True
    if not processors.has_narrower_cpu(earlier, environment):
        return False
    if ruling.drift and ruling.drift.kind is DriftKind.RAISES:
        return processors.explains(cell, first_line(ruling.drift.detail))
    if ruling.drift and ruling.drift.kind is not DriftKind.CRASHES:
        return False
    if ruling.drift or result.outcome is Outcome.CRASH:
        is_illegal = _met_illegal_instruction(cell, result, ruling.drift)
        return is_illegal and processors.runs_on_processor(cell)
    error = first_line(result.message) if result.outcome is Outcome.FAILS else ""
    return processors.explains(cell, error)


def _met_illegal_instruction(cell: Cell, result: CheckResult, crash: Drift | None) -> bool:
    if crash is None or crash.trial is None:
        return result.reason is CheckReason.ILLEGAL_INSTRUCTION
    own = (it for it in summaries_of(cell) if (it.check, it.trial) == (result.check, crash.trial))
    return any(it.met_illegal_instruction for it in own)
