"""Sums up the checks of a call that ran: in one word, or in a few."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache

from probe_matrix.checks.caveats import caveats
from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import FAILED, CheckResult, Outcome
from probe_matrix.core.status import Word

NOT_CHECKED = "not checked"


class Soundness(Word):
    """What the checks say of a cell, taken together."""

    PASSED = "passed"  # At least one check passed, and none failed.
    PARTIAL = "partial"
    WRONG = "wrong result"  # On ordinary inputs.
    UNCHECKED = NOT_CHECKED  # No check was made, or each was skipped.

    @classmethod
    def of(cls, cell: Cell) -> Soundness:
        failed = cell.failed_checks
        if any(it.check is Check.VALUES and it.outcome is Outcome.WRONG for it in failed):
            return cls.WRONG
        if failed:
            return cls.PARTIAL
        return cls.PASSED if answered(cell.checks) else cls.UNCHECKED


def answered(results: Sequence[CheckResult]) -> set[Check]:
    """The checks that passed or failed. A skipped one says as little as one that was not made."""
    return {it.check for it in results if it.outcome is not Outcome.SKIPPED}


def checks_note(results: Sequence[CheckResult], doubtful: Collection[Check] = ()) -> str:
    """What follows `ok`, such as `, but no backward`.

    `doubtful` holds the checks that fail in other releases. Those that have no answer here are
    named, or the fault would seem to begin in the first release that was asked.
    """
    return _note(tuple([(it.check, it.outcome) for it in results]), frozenset(doubtful))


@lru_cache(maxsize=1024)
def _note(outcomes: tuple[tuple[Check, Outcome], ...], doubtful: frozenset[Check]) -> str:
    results = [CheckResult(check, outcome) for check, outcome in outcomes]
    known = answered(results)
    if not known:
        return f" ({NOT_CHECKED})"
    if failed := [it for it in results if it.outcome in FAILED]:
        note = f", but {'; '.join(caveats(failed))}"
    else:
        note = ", right result" if Check.VALUES in known else ""
    asked = {Check.VALUES, *doubtful} - known
    unknown = sorted(asked, key=ALL_CHECKS.index)
    return f"{note} ({', '.join(unknown)} {NOT_CHECKED})" if unknown else note
