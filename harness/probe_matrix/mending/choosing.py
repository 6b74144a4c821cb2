"""Tries the routes on a float model, measures each, and picks one."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Iterator, Sequence

from probe_matrix.core.text import first_line
from probe_matrix.mending.measuring import milliseconds, outputs_of, saved_bytes, sqnr
from probe_matrix.mending.report import Route, RouteEnd, RouteResult
from probe_matrix.mending.routes import Job, NoRoute, Quantized, build
from probe_matrix.mending.samples import Sample
from probe_matrix.mending.sensitivity import most_sensitive_first

# Smaller differences in time are within what two runs of one model can show.
GAIN = 0.95
TIE = 1.03
_BISECTIONS = 3
# A decision within this factor is timed again, with more rounds.
_CLOSE, _MORE_ROUNDS = 1.2, 15


@dataclass
class Candidate:
    route: Route
    quantized: Quantized
    sqnr: float
    keep: Sequence[str] = ()
    time_ms: float = 0.0
    float_time_ms: float = 0.0

    @property
    def time_ratio(self) -> float:
        return self.time_ms / self.float_time_ms


class Contest:
    def __init__(
        self,
        job: Job,
        held_out: Sequence[Sample],
        expected: Sequence[dict[str, Any]],
        timed: Sample,
        min_sqnr: float,
    ) -> None:
        self.candidates: list[Candidate] = []
        self.not_run: list[RouteResult] = []
        self.errors: list[Exception] = []
        self._job = job
        self._held_out = held_out
        self._expected = expected
        self._timed = timed
        self._min_sqnr = min_sqnr

    def run(self, routes: Sequence[Route]) -> Candidate | None:
        """The fastest accurate candidate, if it beats float. A forced route wins if it runs."""
        if Route.REPAIR in routes:
            # Scales that the user calibrated or trained come first.
            self._enter([Route.REPAIR])
            if self._best() or self._job.forced:
                return next(iter(self.candidates), None)
        self._enter([route for route in routes if route is not Route.REPAIR])
        if self._best() is None:
            for found in map(self._with_float_layers, self._hopeful()):
                self._time([found] if found else [])
        if self._best() or not self.candidates:
            return self._best()
        if self._job.forced:
            return self.candidates[-1]
        # Whoever prepared the model wants it converted, even if it is no faster on this machine.
        own = self.candidates[0]
        return own if own.route is Route.REPAIR and own.sqnr >= self._min_sqnr else None

    def results(self, winner: Candidate | None) -> list[RouteResult]:
        measured = [
            RouteResult(
                each.route,
                self._end(each, winner),
                sqnr=each.sqnr,
                time_ms=each.time_ms,
                time_ratio=each.time_ratio,
                size_bytes=saved_bytes(each.quantized.model.module),
                float_layers=len(each.keep),
            )
            for each in self.candidates
        ]
        return sorted([*measured, *self.not_run], key=lambda each: list(Route).index(each.route))

    def _end(self, candidate: Candidate, winner: Candidate | None) -> RouteEnd:
        if candidate.sqnr < self._min_sqnr:
            return RouteEnd.INACCURATE
        if candidate.time_ratio > GAIN:
            return RouteEnd.NO_GAIN
        if winner is None or candidate is winner:
            return RouteEnd.CHOSEN
        return RouteEnd.SLOWER if candidate.time_ratio > winner.time_ratio else RouteEnd.TIED

    def _best(self) -> Candidate | None:
        good = [
            each
            for each in self.candidates
            if each.sqnr >= self._min_sqnr and each.time_ratio <= GAIN
        ]
        fastest = min((each.time_ratio for each in good), default=0.0)
        tied = [each for each in good if each.time_ratio <= TIE * fastest]
        return max(tied, key=lambda each: each.sqnr, default=None)

    def _hopeful(self) -> Iterator[Route]:
        """The inaccurate routes that are fast enough to afford float layers, the nearest first."""
        missed = {
            each.route: each
            for each in self.candidates
            if each.sqnr < self._min_sqnr and (self._job.forced or each.time_ratio <= GAIN)
        }
        # FX goes on rounding the calls between float layers, so the eager route gets further.
        unsuited = [Route.REPAIR, *([Route.FX] if Route.EAGER in missed else [])]
        for each in sorted(missed.values(), key=lambda each: -each.sqnr):
            best = self._best()
            can_win = best is None or _CLOSE * each.time_ratio <= best.time_ratio
            if can_win and each.route not in unsuited:
                yield each.route

    def _enter(self, routes: Sequence[Route]) -> None:
        self._time([each for each in map(self._candidate, routes) if each])

    def _candidate(self, route: Route, keep: Sequence[str] = ()) -> Candidate | None:
        try:
            quantized = build(route, self._job, keep)
            self._job.progress.say(f"{route}: measuring accuracy")
            actual = outputs_of(quantized.model, self._held_out)
            if not any(each is self._timed for each in self._job.samples):
                outputs_of(quantized.model, [self._timed])  # Only its parts have been run so far.
            return Candidate(route, quantized, sqnr(self._expected, actual), keep)
        except NoRoute as error:
            result = RouteResult(route, error.end, first_line(str(error)))
        except Exception as error:
            self.errors.append(error)
            cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
            result = RouteResult(
                route, RouteEnd.FAILED, f"{type(cause).__name__}: {first_line(str(cause))}"
            )
        self.not_run.append(replace(result, float_layers=len(keep)))
        return None

    def _time(self, new: Sequence[Candidate]) -> None:
        if not new:
            return
        models = [self._job.model, *(each.quantized.model for each in new)]
        float_time, *times = milliseconds(models, self._timed, self._job.progress)
        for candidate, time_ms in zip(new, times):
            candidate.time_ms, candidate.float_time_ms = time_ms, float_time
        self.candidates += new
        self._time_close_ones()

    def _time_close_ones(self) -> None:
        accurate = [each for each in self.candidates if each.sqnr >= self._min_sqnr]
        fastest = min((each.time_ratio for each in accurate), default=math.inf)
        close = [each for each in accurate if each.time_ratio <= _CLOSE * min(fastest, GAIN)]
        if not close or (len(close) == 1 and _CLOSE * fastest < GAIN):
            return
        models = [self._job.model, *(each.quantized.model for each in close)]
        float_time, *times = milliseconds(models, self._timed, self._job.progress, _MORE_ROUNDS)
        for candidate, time_ms in zip(close, times):
            candidate.time_ms, candidate.float_time_ms = time_ms, float_time

    def _is_faster(self, candidate: Candidate) -> bool:
        """Whether it beats float, and the best candidate if there is one."""
        models = [self._job.model, candidate.quantized.model]
        float_time, time_ms = milliseconds(models, self._timed, self._job.progress, rounds=3)
        best = self._best()
        return time_ms < float_time * (best.time_ratio if best else 1)

    def _with_float_layers(self, route: Route) -> Candidate | None:
        """Doubles the number of float layers until the accuracy is reached, then narrows it."""
        ranked = most_sensitive_first(route, self._job)
        too_few, enough, found = 0, len(ranked) - 1, None
        if route is Route.FX and enough > 1:
            found = self._candidate(route, ranked[:enough])
            if found is None or found.sqnr < self._min_sqnr:
                return found
        while too_few < enough:
            size = min(max(2 * too_few, 1), enough)
            found = self._candidate(route, ranked[:size])
            if found is None or found.sqnr >= self._min_sqnr:
                enough = size
                break
            if not self._job.forced and not self._is_faster(found):
                return found  # More float layers would only be slower still.
            too_few = size
        for _ in range(_BISECTIONS):
            if found is None or enough - too_few < 2:
                break
            size = (too_few + enough) // 2
            fewer = self._candidate(route, ranked[:size])
            if fewer is not None and fewer.sqnr >= self._min_sqnr:
                found, enough = fewer, size
            else:
                too_few = size
        return found
