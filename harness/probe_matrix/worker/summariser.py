"""Gets the summaries of an `ok` cell: one for each trial of the checks that were made."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.experiments import ExperimentPlanner, LoneCall
from probe_matrix.calls.trials import TRIALS
from probe_matrix.core.cell import Target
from probe_matrix.core.checks import Check, CheckResult, Outcome
from probe_matrix.core.summaries import ResultPart, TrialSummary
from probe_matrix.errors.cleanup import brief
from probe_matrix.worker.executor import lane_of
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.summarising import Summarising


class Summariser:
    def __init__(
        self, isolator: Isolator, engine_of: Callable[[Target], str | None], slot: int
    ) -> None:
        self._isolator, self._engine_of, self._slot = isolator, engine_of, slot

    def summarise(
        self, plans: ExperimentPlanner, target: Target, results: Sequence[CheckResult]
    ) -> list[TrialSummary]:
        # A check that crashed has said all there is to say, and would cost another process.
        checks = [it.check for it in results if it.outcome is not Outcome.CRASH]
        checks = [check for check in checks if not plans.why_not(check)]
        summaries = self._run(_calls(plans, checks, is_fallback=False), target)
        answered = {it.check for it in summaries if it.error is None}
        rest = [check for check in checks if check not in answered]
        summaries += self._run(_calls(plans, rest, is_fallback=True), target)
        return _with_randomness_shared(summaries)

    def _run(self, calls: list[LoneCall], target: Target) -> list[TrialSummary]:
        """All calls go in one job. After a crash they go one by one, each in a fresh process."""
        answers: list[dict[str, Any]] = []
        while len(answers) < len(calls):
            rest = calls[len(answers) :]
            reply = self._send(rest, target, fresh=False)
            if "fault" not in reply:
                answers += reply["answers"]
                continue
            for call in rest:
                reply = self._send([call], target, fresh=True)
                answers.append(reply if "fault" in reply else reply["answers"][0])
        return [_summary(call, answer) for call, answer in zip(calls, answers)]

    def _send(self, calls: list[LoneCall], target: Target, fresh: bool) -> dict[str, Any]:
        """These calls include inputs that a reference has rejected, so no check runs after them."""
        if fresh:
            self._isolator.finish_probe()
        job = Summarising(calls, target, self._engine_of(target), self._slot)
        return self._isolator.run(job, f"summaries on {lane_of(target)}", fresh, repeat=False)


def _calls(plans: ExperimentPlanner, checks: Sequence[Check], is_fallback: bool) -> list[LoneCall]:
    calls = []
    for check in checks:
        for trial in TRIALS[check]:
            if trial.is_fallback == is_fallback:
                with contextlib.suppress(NoCall):
                    calls.append(plans.lone_call(check, trial))
    return calls


def _summary(call: LoneCall, answer: dict[str, Any]) -> TrialSummary:
    summary = TrialSummary(call.check, call.trial, call.digest)
    if "parts" in answer:
        return summary._replace(parts=[ResultPart(*fields) for fields in answer["parts"]])
    error = ": ".join(filter(None, (answer.get("exception"), answer["message"])))
    return summary._replace(error=brief(error), crashed="fault" in answer)


def _with_randomness_shared(summaries: list[TrialSummary]) -> list[TrialSummary]:
    """A result that is random for ordinary values is so in every trial, even if two calls agree."""
    ordinary = (part for it in summaries if it.check is Check.VALUES for part in it.parts)
    random = {part.name for part in ordinary if part.is_random}
    if not random:
        return summaries

    def shared(part: ResultPart) -> ResultPart:
        if part.name not in random:
            return part
        return ResultPart(part.name, part.kind, part.shape, is_random=True)

    return [it._replace(parts=[shared(part) for part in it.parts]) for it in summaries]
