"""What one cell of a baseline becomes, when an update has probed the same call.

An update has to settle every alert, or the next run would fail again. Beyond that it gives up
nothing that the old cell knew, since each such thing lets a later run raise an alert.
"""

from __future__ import annotations

from collections.abc import Sequence

from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.checks.summaries.drift import drift_between
from probe_matrix.checks.summaries.stored import TrialSummary, pack, unpack
from probe_matrix.compare.comparison import between
from probe_matrix.compare.rules import loss_across_methods
from probe_matrix.compare.ruling import Impact
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.results import Environment
from probe_matrix.core.status import FAILURES, NO_VERDICT, Evidence, Status
from probe_matrix.core.transforms import TransformReason, TransformResult
from probe_matrix.core.verdict import Trouble
from probe_matrix.errors.devices import trouble_in
from probe_matrix.lookup.method import Method, differ_in_knowledge, has_kernel
from probe_matrix.store.transformed import overlaid, was_prevented

_BEST_FIRST = (Method.EXECUTED, Method.DRY_RUN, Method.DERIVED)


def superseding(
    old: Cell, new: Cell, earlier: Environment, environment: Environment
) -> Cell | None:
    """The cell to store for `environment`, or None if `old` knows more than `new` does."""
    if old[1:] == new[1:]:
        return new
    if _has_weaker_evidence(old, new):
        return None
    if old.status is Status.OK and new.status is Status.OK:
        new = new._replace(under=_with_transforms_of(old, new))
        return _with_answers_of(old, new, earlier, environment)
    if _may_be_the_machine(old, new):
        differences = between(old, new, earlier, environment)
        if not any(each.kind is Impact.REGRESSION for each in differences):
            return None
    return new


def _with_transforms_of(old: Cell, new: Cell) -> tuple[TransformResult, ...]:
    """The new results, and the old ones wherever this run had nothing to add."""
    renewed = []
    for result in new.under:
        before = old.result_under(result.transform)
        if before is None or not _adds_nothing(before, result):
            renewed.append(result)
    return overlaid(old.under, renewed)


def _adds_nothing(before: TransformResult, result: TransformResult) -> bool:
    if was_prevented(result):
        return not was_prevented(before)
    # Numbers from unset memory leave the file alone.
    renumbered = result._replace(message=before.message, difference=before.difference)
    return result.reason is TransformReason.OTHER_VALUES and renumbered == before


def _with_answers_of(old: Cell, new: Cell, earlier: Environment, environment: Environment) -> Cell:
    """`new`, with what `old` found in the checks that this run has no answer for."""
    answered = {each.check for each in new.checks} - _cut_short(old, new, earlier, environment)
    results = (new.check(name) if name in answered else old.check(name) for name in ALL_CHECKS)
    cell = new._replace(checks=tuple(filter(None, results)))
    if earlier == environment and _without_numbers(cell) == _without_numbers(old):
        cell = cell._replace(checks=old.checks)  # Numbers from unset memory leave the file alone.
    if old.recipe != new.recipe or not old.summaries:
        return cell
    before = unpack(old.summaries)
    summaries = [each for each in unpack(new.summaries) if each.check in answered]
    summaries += [each for each in before if each.check not in answered]
    if earlier == environment and _differ_by_rounding(before, summaries):
        return cell._replace(summaries=old.summaries)  # So that the file's line stays as it is.
    return cell._replace(summaries=pack(summaries))


def _without_numbers(cell: Cell) -> list[CheckResult]:
    return [result.without_numbers() for result in cell.checks]


def _cut_short(old: Cell, new: Cell, earlier: Environment, environment: Environment) -> set[Check]:
    """The checks that had an answer before, and that only the machine kept from one now."""
    if old.recipe != new.recipe:
        return set()
    found = set()
    # What is kept counts as found in `environment`, so another processor may not be the excuse.
    for each in between(old, new, environment, environment):
        if each.kind is not Impact.CHANGE or not (each.old_result and each.new_result):
            continue
        outcomes = each.old_result.outcome, each.new_result.outcome
        is_skipped = outcomes == (Outcome.PASSED, Outcome.SKIPPED)
        # Another version of this package may have a reason of its own to skip a check.
        is_same_prober = earlier.probe_matrix == environment.probe_matrix
        is_same_prober &= each.old_result.edition == each.new_result.edition
        if each.blames_machine or (is_skipped and is_same_prober):
            found.add(each.new_result.check)
    return found


def _differ_by_rounding(old: Sequence[TrialSummary], new: Sequence[TrialSummary]) -> bool:
    def outline(summary: TrialSummary) -> tuple[object, ...]:
        numbered = [part.name for part in summary.parts if part.values is not None]
        return summary.check, summary.trial, summary.call, *numbered

    before, after = ({outline(each): each for each in side} for side in (old, new))
    if before.keys() != after.keys():
        return False
    pairs = ((before[name], after[name]) for name in before)
    return not any(drift_between(one, other) or drift_between(other, one) for one, other in pairs)


def _may_be_the_machine(old: Cell, new: Cell) -> bool:
    """Whether a machine that lacks something, or broke down, could make `new` of `old`."""
    if new.status is not Status.INCONCLUSIVE:
        return old.status is Status.OK and new.status in FAILURES
    if old.status in (Status.INCONCLUSIVE, Status.ABSENT, Status.NOT_BUILT):
        return False
    if old.status is Status.OK and old.recipe == new.recipe:
        return True
    # With its worker or its device lost, the call has neither raised nor died.
    is_lost = new.evidence is Evidence.EXECUTED and not new.exception and not new.fault
    return is_lost or trouble_in(new.message or "", new.exception, False) is Trouble.MACHINE


def _has_weaker_evidence(old: Cell, new: Cell) -> bool:
    if new.status is Status.NOT_BUILT:
        return old.status is not Status.NOT_BUILT
    if differ_in_knowledge(old, new):
        return _is_weaker(old, new)
    ran = old.evidence is Evidence.EXECUTED and old.status not in NO_VERDICT
    guessed = new.evidence in (Evidence.INFERRED, Evidence.DECLARED)
    return ran and (new.status is Status.REGISTERED or guessed)


def _is_weaker(old: Cell, new: Cell) -> bool:
    """For two cells that were found in different ways."""
    if Status.ABSENT in (old.status, new.status) or loss_across_methods(old, new):
        return False  # Any method can tell this, and an update has to settle the alert.
    if old.status is Status.INCONCLUSIVE and not has_kernel(old):
        return False
    if new.status is Status.INCONCLUSIVE and not has_kernel(new):
        # Without the old cell, the loss of its kernel would go unnoticed.
        return has_kernel(old) or Method.of(old) is not Method.DERIVED
    # A build that has the backend knows more about it than the lists in its tests do.
    if Method.of(old) is Method.LISTED:
        return new.evidence is Evidence.DECLARED
    if Method.of(new) is Method.LISTED:
        return old.evidence is not Evidence.DECLARED and old.status is not Status.NOT_BUILT
    return _BEST_FIRST.index(Method.of(new)) > _BEST_FIRST.index(Method.of(old))
