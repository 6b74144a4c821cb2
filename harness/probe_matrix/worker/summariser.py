"""Gets the summaries of an `ok` cell: one for each trial of the checks that were made."""

from __future__ import annotations

import contextlib
import time
from typing import Any, Callable, Iterator, Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.experiments import ExperimentPlanner, LoneCall
from probe_matrix.core.cell import Target
from probe_matrix.core.checks import ROUNDING_EXPLAINS, Check, CheckResult, Outcome
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.status import Fault
from probe_matrix.core.summaries import ResultPart, TrialSummary
from probe_matrix.errors.cleanup import brief
from probe_matrix.worker.executor import lane_of
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.summarising import Summarising

_CALLS_PER_JOB = 16
_TIMEOUTS_PER_CELL = 4  # The trials that a slow or hanging kernel has not had by then are left out.


class Summariser:
    def __init__(
        self, isolator: Isolator, engine_of: Callable[[Target], str | None], slot: int
    ) -> None:
        self._isolator, self._engine_of, self._slot = isolator, engine_of, slot
        self._deadline = 0.0
        self._has_own_process = False

    def summarise(
        self, plans: ExperimentPlanner, target: Target, results: Sequence[CheckResult]
    ) -> list[TrialSummary]:
        self._deadline = time.monotonic() + _TIMEOUTS_PER_CELL * self._isolator.limits.seconds
        # A library may keep state, and its results must not depend on what was probed before. But
        # a process that has to start a driver takes seconds.
        self._has_own_process = plans.is_of_library and target.key.device in NEED_NO_HARDWARE
        if self._has_own_process:
            self._isolator.finish_probe()
        # A check that crashed has said all there is to say, and would cost another process.
        results = [it for it in results if it.outcome is not Outcome.CRASH]
        results = [it for it in results if not plans.why_not(it.check)]
        calls = list(_calls(plans, [it.check for it in results]))
        usual = [it for it in calls if not (it.trial.is_fallback or it.trial.is_variation)]
        summaries = self._run(usual, target)
        answered = {it.check for it in summaries if it.error is None}
        further = [it for it in calls if it.trial.is_fallback and it.check not in answered]
        further += [it for it in calls if it.trial.is_variation]
        summaries += self._run(further, target)
        references = self._run(list(_disputed_references(plans, results)), target)
        parts = {(it.check, it.trial): it.parts for it in references}
        summaries = [it._replace(reference=parts.get((it.check, it.trial), ())) for it in summaries]
        return _with_randomness_shared(summaries, plans.is_of_library)

    def _run(self, calls: list[LoneCall], target: Target) -> list[TrialSummary]:
        """Several calls share a job. After a crash they go one by one, each in a fresh process."""
        answers: list[dict[str, Any]] = []
        alone_until = 0
        while len(answers) < len(calls) and time.monotonic() < self._deadline:
            one_by_one = len(answers) < alone_until
            some = calls[len(answers) :][: 1 if one_by_one else _CALLS_PER_JOB]
            reply = self._send(some, target, fresh=one_by_one)
            if "fault" not in reply:
                answers += reply["answers"]
            elif one_by_one:
                answers.append(reply)
            else:
                alone_until = len(answers) + len(some)
        summaries = [_summary(call, answer) for call, answer in zip(calls, answers)]
        return list(filter(None, summaries))

    def _send(self, calls: list[LoneCall], target: Target, fresh: bool) -> dict[str, Any]:
        if fresh:
            self._isolator.finish_probe()
        # An input that a reference has rejected may damage the host's memory, so no check is to
        # follow it. An accelerator reports such damage, and has room for few processes.
        purpose = "summaries" if target.key.device in NEED_NO_HARDWARE else "checks"
        job = Summarising(calls, target, self._engine_of(target), self._slot)
        alone = fresh or self._has_own_process
        return self._isolator.run(job, f"{purpose} on {lane_of(target)}", alone, repeat=False)


def _calls(plans: ExperimentPlanner, checks: Sequence[Check]) -> Iterator[LoneCall]:
    """Where the shapes are fixed, several trials come to the same call. It is made once."""
    for check in checks:
        seen = set()
        for trial in plans.trials(check):
            with contextlib.suppress(NoCall):
                call = plans.lone_call(check, trial)
                if call.digest not in seen:
                    seen.add(call.digest)
                    yield call


def _disputed_references(
    plans: ExperimentPlanner, results: Sequence[CheckResult]
) -> Iterator[LoneCall]:
    """The references that a result differs from. If it changes to theirs, it has been mended."""
    for result in results:
        if result.outcome is Outcome.WRONG or result.message == ROUNDING_EXPLAINS:
            steps = plans.steps(result.check)
            _, basis = steps[result.variant]
            for trial in [trial for trial, other in steps if other is basis]:
                with contextlib.suppress(NoCall):
                    yield plans.lone_reference(result.check, trial, basis)


def _summary(call: LoneCall, answer: dict[str, Any]) -> TrialSummary | None:
    summary = TrialSummary(call.check, call.trial.name, call.digest)
    summary = summary._replace(is_variation=call.trial.is_variation, returns_view=call.returns_view)
    if "parts" in answer:
        return summary._replace(parts=[ResultPart(*fields) for fields in answer["parts"]])
    if answer.get("fault") is Fault.HANG and call.trial.is_variation:
        return None  # A slow kernel may only just make it with the largest of these inputs.
    error = ": ".join(filter(None, (answer.get("exception"), answer["message"])))
    return summary._replace(error=brief(error), crashed="fault" in answer)


def _with_randomness_shared(
    summaries: list[TrialSummary], is_of_library: bool
) -> list[TrialSummary]:
    """A result that is random for ordinary values is so in every trial, even if two calls agree."""
    ordinary = (it for it in summaries if it.check is Check.VALUES and not it.is_variation)
    random = [part for it in ordinary for part in it.parts if part.is_random]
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
