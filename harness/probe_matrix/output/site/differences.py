"""What Compare says of one difference, in the words of `diff`."""

from __future__ import annotations

from typing import Any, NamedTuple

from probe_matrix.compare.causes import Harm, cause_of, remark_on, was_and_is
from probe_matrix.compare.comparison import CellDifference
from probe_matrix.compare.ruling import Impact
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_private
from probe_matrix.core.status import Status
from probe_matrix.output.site.looks import TableMark, look_of, look_under, mark_of_check

NEWLY_FOUND = "newly-found"  # Among the changes of `diff`, and a group of its own here.
# Those of `diff --json` that an entry keeps, for the downloads.
KEPT_FIELDS = (
    *("old", "new", "why", "old_evidence", "evidence", "failed_op", "old_outcome", "outcome"),
    *("check_message", "old_reason", "reason", "stage", "successor"),
)


class DifferenceText(NamedTuple):
    """All that is said of a difference, but for its operator and its columns."""

    group: str  # An `Impact`, or `NEWLY_FOUND`.
    harm: Harm | None
    cause: str
    is_minor: bool  # The removal of a private operator.
    check: str | None
    under: str | None
    was: str
    now: str
    old_mark: TableMark
    new_mark: TableMark
    remark: str
    kept: tuple[Any, ...]


def text_of(difference: CellDifference) -> DifferenceText:
    old, new, cell = difference.old, difference.new, difference.cell
    before, after = difference.old_result, difference.new_result
    was, now = difference.old_under, difference.new_under
    details: tuple[Any, ...] = (None,) * 6
    if was and now:
        marks = look_under(was).mark, look_under(now).mark
        details = was.outcome, now.outcome, None, was.reason, now.reason, now.stage
    elif before and after:
        marks = mark_of_check(before), mark_of_check(after)
        said = after.message if after.failed else None
        details = before.outcome, after.outcome, said, None, None, None
    else:
        marks = _mark_of(old), _mark_of(new)
    statuses = old.status, new and new.status, difference.why, old.evidence, new and new.evidence
    failed_op = now.failed_op if now else new and new.failed_op
    is_loss = difference.kind is Impact.REGRESSION
    return DifferenceText(
        NEWLY_FOUND if difference.is_newly_found else difference.kind.value,
        Harm.of(difference) if is_loss else None,
        cause_of(difference),
        cell.status is Status.ABSENT and is_private(cell.op),
        difference.check,
        difference.under,
        *was_and_is(difference),
        *marks,
        remark_on(difference, name_release=False),
        (*statuses, failed_op, *details, difference.successor),
    )


def _mark_of(cell: Cell | None) -> TableMark:
    """Of the call alone, whatever its checks found."""
    if cell is None:
        return TableMark.UNKNOWN
    if cell.status is Status.OK:
        return TableMark.PARTLY if cell.fallback else TableMark.RUNS
    return look_of(cell, {}).mark
