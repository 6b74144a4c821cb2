"""What the page knows of checks before it loads a shard: a letter for each outcome, and words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from probe_matrix.checks.caveats import caveats
from probe_matrix.checks.registry import ALL_CHECKS, INPUTS, applies, definition_of
from probe_matrix.core.keys import key_named
from probe_matrix.core.outcomes import CheckResult, Outcome

_NOT_MADE = "."
_LETTERS = {
    Outcome.PASSED: "p",
    Outcome.WRONG: "w",
    Outcome.FAILS: "f",
    Outcome.CRASH: "c",
    Outcome.SKIPPED: "s",
}
_OUTCOMES = {letter: outcome for outcome, letter in _LETTERS.items()}


def scorecard(results: Iterable[CheckResult]) -> str:
    """A letter for every check there is, in the order of `Check`."""
    letters = {it.check: _LETTERS[it.outcome] for it in results}
    return "".join([letters.get(check, _NOT_MADE) for check in ALL_CHECKS])


UNCHECKED = scorecard(())


def checks_catalog(targets: Iterable[tuple[str, str, str, str | None]]) -> dict[str, Any]:
    return {
        "questions": [(check, definition_of(check).question) for check in ALL_CHECKS],
        "inputs": INPUTS,
        "outcomes": _OUTCOMES,
        "applicable": [
            [check for check in ALL_CHECKS if applies(check, key_named(key), dtype)]
            for key, _, dtype, _ in targets
        ],
    }


def with_caveats(letters: str) -> list[str]:
    """A scorecard, followed by the words for each of its failed checks."""
    made = zip(ALL_CHECKS, letters, strict=True)
    results = (CheckResult(check, _OUTCOMES[it]) for check, it in made if it != _NOT_MADE)
    return [letters, *caveats(results)]
