"""Finds the calls of a model that fail when they are tried alone.

An export takes about a second however small its module is, and most calls pass. So they are tried
many to a module, and only a module that fails is divided.
"""

from __future__ import annotations

from typing import Sequence

from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import Transform, TransformReason, TransformResult
from probe_matrix.tracing.tracer.transforming.alone import module_making
from probe_matrix.tracing.tracer.transforming.attempts import ModelAttempt, TrialModel, attempt
from probe_matrix.tracing.tracer.transforming.isolation import AttemptJournal
from probe_matrix.tracing.tracer.transforming.steps import DistinctCall

_CALLS_IN_A_MODULE = 16


def failing_alone(
    calls: Sequence[DistinctCall], whole: TransformResult, journal: AttemptJournal
) -> dict[DistinctCall, ModelAttempt]:
    """It also has those that fall back to a loop, and those that could not be tried."""
    suspects, others = _named_by(whole, calls)
    others.sort(key=lambda call: call.name)  # Calls of one function tend to fail together.
    starts = range(0, len(others), _CALLS_IN_A_MODULE)
    waiting = [suspects, *(others[start : start + _CALLS_IN_A_MODULE] for start in starts)]
    found = {}
    while waiting:
        group = waiting.pop(0)
        if not group:
            continue
        answer = _attempt_calls(whole.transform, group, journal)
        if not _is_telling(answer.result, whole):
            continue
        if len(group) == 1:
            found[group[0]] = answer
            continue
        suspects, others = _named_by(answer.result, group)
        if suspects and others:
            waiting += [suspects, others]
        else:
            waiting += [group[: len(group) // 2], group[len(group) // 2 :]]
    return found


def _attempt_calls(
    transform: Transform, calls: list[DistinctCall], journal: AttemptJournal
) -> ModelAttempt:
    def make() -> TrialModel:
        module, inputs = module_making(calls)
        return TrialModel(module, [inputs])

    return attempt(transform, make, journal)


def _is_telling(result: TransformResult, whole: TransformResult) -> bool:
    if result.reason is TransformReason.SLOW_FALLBACK:
        return True
    if result.outcome is Outcome.PASSED or result.reason is TransformReason.NOT_DIFFERENTIABLE:
        return False
    if result.outcome is Outcome.WRONG:
        # Alone, a call may show a difference that does not matter, such as an eigenvector's sign.
        return whole.outcome is Outcome.WRONG
    return True


def _named_by(
    result: TransformResult, calls: Sequence[DistinctCall]
) -> tuple[list[DistinctCall], list[DistinctCall]]:
    """The calls of the operator that stopped a transform, and the others."""
    name = base_name(result.failed_op or "")
    suspects = [call for call in calls if base_name(call.op) == name]
    return suspects, [call for call in calls if call not in suspects]
