"""Sums up the checks of a call that ran: in one word, or in a few."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from probe_matrix.checks.caveats import RIGHT_RESULT, agreement, caveats, remarks
from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import FIRST_EDITION, CheckResult, Outcome
from probe_matrix.core.status import Word

NOT_CHECKED, LESS_CLOSELY = "not checked", "checked less closely"

# For each check that finds a fault in some release, the edition that finds all of those faults.
Doubts = Mapping[Check, int]


class Soundness(Word):
    """What the checks say of a cell, taken together."""

    RIGHT = RIGHT_RESULT  # An independent reference agrees on ordinary inputs, and no fault shows.
    PASSED = "passed"  # At least one check passed, and none found a fault.
    PARTIAL = "partial"
    WRONG = "wrong result"  # On ordinary inputs.
    UNCHECKED = NOT_CHECKED  # No check was made, or each was skipped.

    @classmethod
    def of(cls, cell: Cell) -> Soundness:
        faults = cell.faults
        if any(it.check is Check.VALUES and it.outcome is Outcome.WRONG for it in faults):
            return cls.WRONG
        if faults:
            return cls.PARTIAL
        passed = [it for it in cell.checks if it.outcome is Outcome.PASSED]
        if any(it.check is Check.VALUES and it.independent for it in passed):
            return cls.RIGHT
        return cls.PASSED if passed else cls.UNCHECKED


def answered(results: Sequence[CheckResult]) -> set[Check]:
    """Those that saw the call pass or fail. A skipped one says as little as one not made."""
    return {it.check for it in results if it.outcome is not Outcome.SKIPPED or it.excuse}


def doubts_from(results: Iterable[CheckResult]) -> Doubts:
    """`results` are those of one call in several releases."""
    doubts: dict[Check, int] = {}
    for result in results:
        if result.is_fault:
            doubts[result.check] = max(result.edition, doubts.get(result.check, FIRST_EDITION))
    return doubts


def is_too_old(result: CheckResult, doubts: Doubts) -> bool:
    """Whether it passed without looking for another release's fault.

    See Note [Editions of the checks].
    """
    needed = doubts.get(result.check, FIRST_EDITION)
    return result.outcome is Outcome.PASSED and result.edition < needed


def checks_note(results: tuple[CheckResult, ...], doubts: Doubts | None = None) -> str:
    """What follows `ok`, such as `, but no backward`.

    It names the checks among `doubts` that have no answer here, or the fault would seem to begin
    in the first release that was asked, and to end in the last.
    """
    return _note(results, tuple((doubts or {}).items()))


@lru_cache(maxsize=1024)
def _note(results: tuple[CheckResult, ...], doubted: tuple[tuple[Check, int], ...]) -> str:
    known, doubts = answered(results), dict(doubted)
    if not known:
        return f" ({NOT_CHECKED})"
    too_old = [it.check for it in results if it.check in doubts and is_too_old(it, doubts)]
    values = next((it for it in results if it.check is Check.VALUES), None)
    note = ""
    if faults := caveats(results):
        note = f", but {'; '.join(faults)}"
    elif values and values.outcome is Outcome.PASSED:
        is_right = values.independent and Check.VALUES not in too_old
        note = f", {RIGHT_RESULT if is_right else agreement(values)}"
    for remark in remarks(results):
        note += f"; {remark}" if note else f", {remark}"
    unknown = sorted({Check.VALUES, *doubts} - known, key=ALL_CHECKS.index)
    limits = (unknown, NOT_CHECKED), (too_old, LESS_CLOSELY)
    said = "; ".join(f"{', '.join(checks)} {words}" for checks, words in limits if checks)
    return f"{note} ({said})" if said else note
