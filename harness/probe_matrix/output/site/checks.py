"""What the page knows of checks before it loads a shard: a letter for each outcome, and words."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from probe_matrix.checks.caveats import agreement, caveats, remarks, situation
from probe_matrix.checks.registry import ALL_CHECKS, INPUTS, Check, applies, definition_of
from probe_matrix.core.keys import key_named
from probe_matrix.core.outcomes import FIRST_EDITION, CheckReason, CheckResult, Outcome

_NOT_MADE = "."
# A letter stands for an outcome, and for the excuse of a failure that is no fault.
_LETTERS: dict[tuple[Outcome, CheckReason | None], str] = {
    (Outcome.PASSED, None): "p",
    (Outcome.WRONG, None): "w",
    (Outcome.FAILS, None): "f",
    (Outcome.CRASH, None): "c",
    (Outcome.SKIPPED, None): "s",
    (Outcome.SKIPPED, CheckReason.DOCUMENTED): "d",
    (Outcome.SKIPPED, CheckReason.AT_LIMITS): "l",
    (Outcome.FAILS, CheckReason.DOCUMENTED): "D",
    (Outcome.WRONG, CheckReason.AT_LIMITS): "L",
    (Outcome.FAILS, CheckReason.FOR_INFERENCE): "i",
}


class Scorecard(NamedTuple):
    """All that a table says of one cell's checks. Cells that fared alike share one."""

    letters: str  # One for every check there is, in the order of `Check`.
    editions: str  # A digit for each of those. Empty if all are of the first edition.
    is_independent: bool  # Whether `values` passed against an independent reference.
    agreement: str  # What a pass of `values` showed.
    caveats: tuple[str, ...]
    remarks: tuple[str, ...]


@lru_cache(maxsize=4096)
def scorecard(results: tuple[CheckResult, ...]) -> Scorecard:
    made = {it.check: it for it in results}
    letters = [_letter(made[check]) if check in made else _NOT_MADE for check in ALL_CHECKS]
    editions = [made[check].edition if check in made else FIRST_EDITION for check in ALL_CHECKS]
    digits = "".join([str(min(edition, 9)) for edition in editions])
    values = made.get(Check.VALUES)
    return Scorecard(
        "".join(letters),
        digits if max(editions) > FIRST_EDITION else "",
        bool(values and values.independent),
        agreement(values) if values and values.outcome is Outcome.PASSED else "",
        tuple(caveats(results)),
        tuple(remarks(results)),
    )


def _letter(result: CheckResult) -> str:
    return _LETTERS.get((result.outcome, result.excuse)) or _LETTERS[result.outcome, None]


UNCHECKED = scorecard(())


def checks_catalog(targets: Iterable[tuple[str, str, str, str | None]]) -> dict[str, Any]:
    return {
        "questions": [(check, definition_of(check).question) for check in ALL_CHECKS],
        "situations": {check: situation(check) for check in INPUTS},
        "letters": {letter: meaning for meaning, letter in _LETTERS.items()},
        "applicable": [
            [check for check in ALL_CHECKS if applies(check, key_named(key), dtype)]
            for key, _, dtype, _ in targets
        ],
    }
