"""What follows for a cell when the summary of one of its calls differs from call to call."""

from __future__ import annotations

from typing import Sequence

from probe_matrix.checks.registry import Check
from probe_matrix.checks.summaries.stored import ResultPart, TrialSummary
from probe_matrix.checks.verdicts import skipped
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome


def with_randomness_shared(
    summaries: list[TrialSummary], is_of_library: bool
) -> list[TrialSummary]:
    """A result that is random for ordinary values is so in every trial, even if two calls agree."""
    random = [part for part in _own_parts(summaries, Check.VALUES) if part.is_random]
    if not random:
        return summaries
    names = {part.name for part in random}
    # Other seeds show whether a gradient is random, but only if the kernel draws from torch.
    has_own_source = is_of_library and not all(part.spread for part in random)

    def shared(part: ResultPart, check: Check) -> ResultPart:
        is_random = part.name in names or (has_own_source and check is Check.BACKWARD)
        if part.is_random or not is_random:
            return part
        return ResultPart(part.name, part.kind, part.shape, is_random=True)

    return [it._replace(parts=[shared(part, it.check) for part in it.parts]) for it in summaries]


def open_to_chance(results: Sequence[CheckResult]) -> list[CheckResult]:
    """The checks whose summaries `unless_by_chance` depends on."""
    if all(result.outcome is not Outcome.PASSED for result in results):
        return []
    return [it for it in results if it.outcome is Outcome.PASSED or it.check is Check.VALUES]


def unless_by_chance(result: CheckResult, summaries: Sequence[TrialSummary]) -> CheckResult:
    """Memory that a kernel leaves unset may still hold the right numbers, from its reference."""
    parts = _own_parts(summaries, result.check)
    if not parts:  # All of its trials are variations.
        parts = [part for it in summaries if it.check is result.check for part in it.parts]
    is_unsteady = any(part.is_random and 0 not in part.shape for part in parts)
    if result.outcome is Outcome.PASSED and is_unsteady:
        return skipped(result.check, CheckReason.BY_CHANCE)
    return result


def _own_parts(summaries: Sequence[TrialSummary], check: Check) -> list[ResultPart]:
    own = (it for it in summaries if it.check is check and not it.is_variation)
    return [part for summary in own for part in summary.parts]
