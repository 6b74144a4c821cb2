"""Judges how two `ok` cells fare under their transforms.

A transform that one side did not try, or could not, is no difference between the calls.
`transform_gaps.py` says that it was not compared.
"""

from __future__ import annotations

from probe_matrix.compare.ruling import Impact, Ruling
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason, TransformResult

# A skip for one of these reasons would be the same for any other call.
UNAVAILABLE = (
    TransformReason.MISSING_TOOL,
    TransformReason.NOT_IN_RELEASE,
    TransformReason.MACHINE,
)


def judge_transforms(old: Cell, new: Cell) -> list[Ruling]:
    """At most one ruling for each transform that both cells have."""
    rulings = []
    for after in new.under:
        before = old.result_under(after.transform)
        if before and (found := judge_transform(before, after)):
            rulings.append(Ruling(*found, under=after.transform))
    return rulings


def judge_transform(before: TransformResult, after: TransformResult) -> tuple[Impact, str] | None:
    """None if nothing differs but a message, or the numbers of a wrong result."""
    under = f"under {after.transform}"
    if before.reason in UNAVAILABLE or after.reason in UNAVAILABLE:
        return None
    if before.outcome is after.outcome:
        return _within_outcome(before, after, under)
    if after.outcome is Outcome.SKIPPED:
        return Impact.CHANGE, f"is skipped {under} now"
    if before.outcome is Outcome.SKIPPED:
        return Impact.CHANGE, f"was skipped {under} before"
    # A pass that did not look at the values neither had them right, nor has mended them.
    if {before.reason, after.reason} == {
        TransformReason.VALUES_UNCHECKED,
        TransformReason.OTHER_VALUES,
    }:
        return Impact.CHANGE, f"has wrong values {under}, which only one side checked"
    if before.outcome is Outcome.PASSED:
        return Impact.REGRESSION, f"passed {under} before"
    if after.outcome is not Outcome.PASSED:
        return Impact.CHANGE, f"fails {under} in another way"
    if after.reason is TransformReason.SLOW_FALLBACK:
        return Impact.GAIN, f"runs {under} now, in a slow loop"
    if after.reason is TransformReason.VALUES_UNCHECKED:
        return Impact.GAIN, f"runs {under} now, with its values unchecked"
    return Impact.GAIN, f"passes {under} now"


def _within_outcome(
    before: TransformResult, after: TransformResult, under: str
) -> tuple[Impact, str] | None:
    if after.failed:
        was, now = ((it.reason, it.stage, it.failed_op) for it in (before, after))
        return None if was == now else (Impact.CHANGE, f"fails {under} in another way")
    if after.outcome is Outcome.SKIPPED or before.reason is after.reason:
        return None
    if after.reason is TransformReason.SLOW_FALLBACK:
        return Impact.CHANGE, f"falls back to a slow loop {under} now"
    if before.reason is TransformReason.SLOW_FALLBACK:
        return Impact.GAIN, f"no longer falls back to a slow loop {under}"
    if after.reason is TransformReason.VALUES_UNCHECKED:
        return Impact.CHANGE, f"its values are no longer checked {under}"
    return None
