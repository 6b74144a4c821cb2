"""Gets the summaries of an `ok` cell from children: one for each trial of its checks."""

from __future__ import annotations

import time
from typing import Sequence

from probe_matrix.checks.experiments import why_not_made
from probe_matrix.checks.registry import definition_of
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.summaries.lone_calls import LoneCall, disputed_references, lone_calls
from probe_matrix.checks.summaries.randomness import open_to_chance, with_randomness_shared
from probe_matrix.checks.summaries.stored import TrialSummary
from probe_matrix.checks.verdicts import reason_of_crash
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.opnames import is_of_pytorch
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.status import Fault
from probe_matrix.errors.cleanup import brief
from probe_matrix.worker.check_jobs import Setting, Summarised, Summarising
from probe_matrix.worker.executor import lane_of
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import Death

_CALLS_PER_JOB = 16
_TIMEOUTS_PER_CELL = 4  # The trials that a slow or hanging kernel has not had by then are left out.


class Summariser:
    """Serves one cell."""

    def __init__(
        self, isolator: Isolator, call: CellCall, setting: Setting, are_kept: bool
    ) -> None:
        """Summaries that are not kept serve only to find a check that has passed by chance."""
        self._are_kept = are_kept
        self._isolator, self._call, self._setting = isolator, call, setting
        self._deadline = time.monotonic() + _TIMEOUTS_PER_CELL * isolator.limits.seconds
        self._is_of_library = not is_of_pytorch(call.schema.op)
        needs_no_driver = setting.device in NEED_NO_HARDWARE
        # A library may keep state, and its results must not depend on what was probed before. But
        # a process that has to start a driver takes seconds.
        self._has_own_process = self._is_of_library and needs_no_driver
        # An input that a reference has rejected may damage the host's memory, so no check is to
        # follow it. An accelerator reports such damage, and has room for few processes.
        purpose = "summaries" if needs_no_driver else "checks"
        self._lane = f"{purpose} on {lane_of(call.target)}"

    def summarise(self, results: Sequence[CheckResult]) -> list[TrialSummary]:
        if self._has_own_process:
            self._isolator.finish_probe()
        # A check that crashed has said all there is to say, and would cost another process.
        results = [it for it in results if it.outcome is not Outcome.CRASH]
        results = [it for it in results if not why_not_made(self._call, definition_of(it.check))]
        if not self._are_kept:
            results = open_to_chance(results)
        calls = list(lone_calls(self._call, [result.check for result in results]))

        usual = [it for it in calls if not (it.trial.is_fallback or it.trial.is_variation)]
        summaries = self._run(usual)
        answered = {summary.check for summary in summaries if summary.error is None}
        fallbacks = [it for it in calls if it.trial.is_fallback and it.check not in answered]
        variations = [it for it in calls if it.trial.is_variation]
        if not self._are_kept:  # A variation tells of chance only for a check that has no other.
            told = {summary.check for summary in summaries if summary.parts}
            variations = [it for it in variations if it.check not in told]
        summaries += self._run(fallbacks + variations)

        disputed = disputed_references(self._call, results) if self._are_kept else ()
        references = self._run(list(disputed))
        parts = {(it.check, it.trial): it.parts for it in references}
        summaries = [it._replace(reference=parts.get((it.check, it.trial), ())) for it in summaries]
        return with_randomness_shared(summaries, self._is_of_library)

    def _run(self, calls: list[LoneCall]) -> list[TrialSummary]:
        """Several calls share a job. After a crash they go one by one, each in a fresh process."""
        answers: list[Summarised] = []
        alone_until = 0
        while len(answers) < len(calls) and time.monotonic() < self._deadline:
            one_by_one = len(answers) < alone_until
            some = calls[len(answers) :][: 1 if one_by_one else _CALLS_PER_JOB]
            answer = self._send(some, fresh=one_by_one)
            if not isinstance(answer, Death):
                answers += answer
            elif one_by_one:
                answers.append(Summarised(failure=answer.observation))
            else:
                alone_until = len(answers) + len(some)
        return list(filter(None, map(_summary, calls, answers)))

    def _send(self, calls: list[LoneCall], fresh: bool) -> list[Summarised] | Death:
        if fresh:
            self._isolator.finish_probe()
        return self._isolator.run(
            Summarising(calls, self._setting, with_numbers=self._are_kept),
            self._lane,
            alone=fresh or self._has_own_process,
            repeat=False,
            time_limit=max(definition_of(call.check).time_limit for call in calls),
        )


def _summary(call: LoneCall, answer: Summarised) -> TrialSummary | None:
    summary = TrialSummary(
        call.check,
        call.trial.name,
        call.digest,
        answer.parts,
        is_variation=call.trial.is_variation,
        returns_view=call.returns_view,
    )
    failure = answer.failure
    if failure is None:
        return summary
    if failure.fault is Fault.HANG and call.trial.is_variation:
        return None  # A slow kernel may only just make it with the largest of these inputs.
    return summary._replace(
        error=brief(failure.error),
        crashed=failure.fault is not None,
        met_illegal_instruction=reason_of_crash(failure) is CheckReason.ILLEGAL_INSTRUCTION,
    )
