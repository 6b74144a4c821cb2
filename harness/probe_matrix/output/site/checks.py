"""What the page knows of checks before it loads a shard: a letter for each outcome, and words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from probe_matrix.core.checks import (
    ALL_CHECKS,
    CALL_RAISED,
    INPUTS,
    IS_RANDOM,
    REFERENCE_RAISED,
    Check,
    CheckResult,
    Outcome,
    applies,
    caveats,
)
from probe_matrix.core.keys import key_named

_NOT_MADE = "."
_LETTERS = {
    Outcome.PASSED: "p",
    Outcome.WRONG: "w",
    Outcome.FAILS: "f",
    Outcome.CRASH: "c",
    Outcome.SKIPPED: "s",
}
_OUTCOMES = {letter: outcome for outcome, letter in _LETTERS.items()}
_QUESTIONS = {
    Check.VALUES: "Do the result's values, shape, dtype and device match the reference?",
    Check.BACKWARD: "Does the backward pass run, and give the reference's gradients?",
    **{it: f"Does it run on {inputs}, and match the reference?" for it, inputs in INPUTS.items()},
}


def scorecard(results: Iterable[CheckResult]) -> str:
    """A letter for every check there is, in the order of `Check`."""
    letters = {it.check: _LETTERS[it.outcome] for it in results}
    return "".join([letters.get(check, _NOT_MADE) for check in ALL_CHECKS])


UNCHECKED = scorecard(())


def checks_catalog(targets: Iterable[tuple[str, str, str, str | None]]) -> dict[str, Any]:
    return {
        "questions": [(check, _QUESTIONS[check]) for check in ALL_CHECKS],
        "inputs": INPUTS,
        "reasons": {
            "reference_raised": REFERENCE_RAISED,
            "call_raised": CALL_RAISED,
            "is_random": IS_RANDOM,
        },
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
