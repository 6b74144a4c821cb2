"""Says in a few words which checks a cell fails, as the tables print it beside `ok`."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from probe_matrix.checks.registry import INPUTS, Check
from probe_matrix.core.outcomes import CheckResult, Outcome


class _Phrases(NamedTuple):
    on_ordinary_values: str
    before_inputs: str
    in_backward: str


_WORST_FIRST = {
    Outcome.WRONG: _Phrases("wrong result", "wrong result on", "wrong gradient"),
    Outcome.CRASH: _Phrases("crashes on ordinary values", "crashes on", "backward crashes"),
    Outcome.FAILS: _Phrases("not on all ordinary values", "not on", "no backward"),
}


def caveats(results: Iterable[CheckResult]) -> list[str]:
    """The failed checks in a reader's words, worst first: `not on per-channel tensors`."""
    failed = [result for result in results if result.failed]
    found = []
    for outcome, phrases in _WORST_FIRST.items():
        checks = [result.check for result in failed if result.outcome is outcome]
        inputs = [INPUTS[check] for check in checks if check in INPUTS]
        if Check.VALUES in checks:
            found.append(phrases.on_ordinary_values)  # Other inputs add nothing to that.
        elif inputs:
            found.append(f"{phrases.before_inputs} {_joined(inputs)}")
        if Check.BACKWARD in checks:
            found.append(phrases.in_backward)
    return found


def _joined(inputs: list[str]) -> str:
    """`empty or per-channel tensors` for `empty tensors` and `per-channel tensors`."""
    kinds = [name[: -len(" tensors")] for name in inputs if name.endswith(" tensors")]
    if kinds:
        kinds[-1] += " tensors"
    *first, last = [name for name in inputs if not name.endswith(" tensors")] + kinds
    if not first:
        return last
    return f"{', '.join(first)} or {last}"
