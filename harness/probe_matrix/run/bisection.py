"""Finds the release in which a cell changed, from the record or by installing releases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Cell, CellId, uses_engine
from probe_matrix.core.keys import Key
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.ranges import parse_range
from probe_matrix.core.results import Results, default_engines
from probe_matrix.core.status import Fault, Kernel, Status
from probe_matrix.core.text import first_line, one_line, printable
from probe_matrix.core.transforms import Transform, TransformReason, TransformResult
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import minor_of, pick_release
from probe_matrix.envs.build import ensure
from probe_matrix.envs.plan import EnvPlan, EnvPlanner
from probe_matrix.envs.provision import Say, discard
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.lookup.method import (
    BY_DTYPE,
    Method,
    differ_in_knowledge,
    dispatchers_differ,
    failed_without_verdict,
)
from probe_matrix.lookup.support import verdict
from probe_matrix.lookup.transformed import NOT_PROBED, words
from probe_matrix.run.crew import Briefing, Crew
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.sweep import probe_all
from probe_matrix.spec.questions import Question, named
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record
from probe_matrix.store.transformed import was_prevented

_SILENT = (Status.INCONCLUSIVE, Status.NOT_BUILT)


@dataclass(frozen=True)
class BisectStep:
    release: str
    cell: Cell | None
    recorded: bool = False
    problem: str | None = None  # Why there is no cell.
    check: Check | None = None  # The check that is followed, instead of the status.
    # That of the fault which is followed, once it is known. See Note [Editions of the checks].
    edition: int | None = None
    under: Transform | None = None  # The transform that is followed, instead of the status.

    @property
    def question(self) -> Question | None:
        return self.check or self.under

    @property
    def transformed(self) -> TransformResult | None:
        return self.cell.result_under(self.under) if self.cell and self.under else None

    @property
    def is_slow(self) -> bool:
        result = self.transformed
        return result is not None and result.reason is TransformReason.SLOW_FALLBACK

    @property
    def result(self) -> CheckResult | None:
        return self.cell.check(self.check) if self.cell and self.check else None

    @property
    def outcome(self) -> Outcome | None:
        """What the check or the transform found. None if it says nothing about this fault."""
        if under := self.transformed:
            return None if under.outcome is Outcome.SKIPPED else under.outcome
        result = self.result
        if result is None or result.outcome is Outcome.SKIPPED or self.has_older_checks:
            return None
        # A later edition's fault is another one, and the earlier fault would have come first.
        is_other_fault = result.failed and self.edition and result.edition > self.edition
        return None if is_other_fault else result.outcome

    @property
    def has_older_checks(self) -> bool:
        """Whether the check passed without looking for the fault that is followed."""
        result = self.result
        if result is None or self.edition is None:
            return False
        return result.outcome is Outcome.PASSED and result.edition < self.edition

    def __str__(self) -> str:
        if self.cell is None:
            return printable(self.problem or verdict(None))
        if self.has_older_checks:
            return f"ok, check {self.check} passed, but did not yet look for this fault"
        if result := self.result:
            said = "" if result.outcome is Outcome.PASSED else first_line(result.message)
            return one_line(f"ok, check {result.check} {result.outcome}" + (said and f": {said}"))
        if self.under and self.cell.status is Status.OK:
            return one_line(f"ok, under {self.under}: {_in_brief(self.transformed)}")
        if self.check and self.cell.status is Status.OK:
            return f"ok, check {self.check} not made"
        reason = (self.cell.message or "").strip().partition("\n")[0]
        said = f": {reason}" if self.cell.status in _SILENT and reason else ""
        return one_line(verdict(self.cell) + said)


def _in_brief(result: TransformResult | None) -> str:
    if result is None:
        return NOT_PROBED
    cause = ", ".join(filter(None, (result.stage, result.failed_op)))
    said = "" if result.outcome is Outcome.PASSED else first_line(result.message)
    return words(result) + (cause and f" ({cause})") + (said and f": {said}")


class Bisection:
    """The change lies after `last_good`, and no later than `first_bad`."""

    def __init__(self, good: BisectStep, bad: BisectStep) -> None:
        if good.cell is None or good.cell.status in _SILENT:
            raise _no_verdict(good, "--good")
        if bad.cell is None:
            raise _no_verdict(bad, "--bad")
        for end, option in ((good, "--good"), (bad, "--bad")):
            if end.question and end.outcome is None:
                raise _no_verdict(end, option)
        self._outcome, self._was_slow = good.outcome, good.is_slow
        # If both ends pass, search for the release that gained or lost a batching rule.
        self._by_speed = good.outcome is bad.outcome
        self._reference = good.cell
        # If both ends have the same status, search for a change in the operator that fails.
        self._by_failed_op = good.cell.status is bad.cell.status
        self.last_good, self.first_bad = good, bad
        self.undecided: list[BisectStep] = []  # Releases between those two that gave no answer.
        self._require_change()

    def narrow(
        self,
        releases: Sequence[str],
        recorded: Callable[[str], BisectStep | None],
        probe: Callable[[str], BisectStep],
    ) -> None:
        """`releases` lie between the two ends, ascending."""
        seen = {place: found for place, name in enumerate(releases) if (found := recorded(name))}
        # Support can change more than once, and the record is cheap to read, so use all of it.
        low, high = self._bounds(seen, len(releases))
        while untried := [place for place in range(low + 1, high) if place not in seen]:
            middle = untried[(len(untried) - 1) // 2]
            seen[middle] = probe(releases[middle])
            low, high = self._bounds(seen, len(releases))
        self.last_good = seen.get(low, self.last_good)
        self.first_bad = seen.get(high, self.first_bad)
        self.undecided = [seen[place] for place in range(low + 1, high)]

    def _bounds(self, seen: dict[int, BisectStep], count: int) -> tuple[int, int]:
        answers = {place: self._changed(found) for place, found in seen.items()}
        high = min((place for place, changed in answers.items() if changed), default=count)
        same = (place for place, changed in answers.items() if changed is False and place < high)
        return max(same, default=-1), high

    def _changed(self, step: BisectStep) -> bool | None:
        """Whether the cell differs from the good release's. None if that cannot be decided."""
        if self._outcome:
            if step.outcome is None:
                return None
            has_other_speed = self._by_speed and step.is_slow != self._was_slow
            return step.outcome is not self._outcome or has_other_speed
        reference, cell = self._reference, step.cell
        if cell is None:
            return None
        if cell.status in _SILENT:
            if reference.is_accepted and failed_without_verdict(cell):
                return True if cell.recipe == reference.recipe else None
            died = cell.fault in (Fault.SIGNAL, Fault.HANG) and cell.recipe == reference.recipe
            return True if died and reference.status is Status.OK else None
        if differ_in_knowledge(reference, cell):
            return _changed_across_methods(reference, cell)
        if reference.status is cell.status:
            moved = self._by_failed_op and reference.failed_op != cell.failed_op
            owned = (reference.kernel is Kernel.OWN) != (cell.kernel is Kernel.OWN)
            return moved or owned or reference.fallback is not cell.fallback
        if Method.of(cell) in BY_DTYPE:
            return True
        if reference.status is Status.REGISTERED:
            return False if cell.status is Status.OK else _contradicts(cell, reference)
        return _contradicts(reference, cell) if cell.status is Status.REGISTERED else True

    def _require_change(self) -> None:
        good, bad = self.last_good, self.first_bad
        changed = self._changed(bad)
        if changed is None:
            raise InputError(
                f"the two ends cannot be compared: the cell is {good} in {good.release}, "
                f"and {bad} in {bad.release}"
            )
        if not changed:
            raise InputError(
                f"there is no change to find: the cell is {good} in {good.release}, and {bad} in "
                f"{bad.release}. `probe-matrix show` lists what it was in between"
            )


def _changed_across_methods(reference: Cell, cell: Cell) -> bool | None:
    """See Note [More knowledge is not a change]."""
    if dispatchers_differ(reference, cell):
        return True
    statuses, kernels = {reference.status, cell.status}, {reference.kernel, cell.kernel}
    if statuses == {Status.REGISTERED, Status.OK}:
        return False
    if statuses == {Status.REGISTERED}:
        # Not every method can tell what kind of kernel a call has.
        is_same_kind = (reference.kernel is Kernel.OWN) == (cell.kernel is Kernel.OWN)
        return False if is_same_kind or Kernel.TESTED in kernels else None
    fails_alike = len(statuses) == 1 and reference.failed_op == cell.failed_op
    return False if fails_alike else None


def _contradicts(other: Cell, registered: Cell) -> bool | None:
    """True if `other` rules out the registered kernel. Else None, as that kernel was never run."""
    if other.status is Status.ABSENT:
        return True
    if other.status is not Status.NO_KERNEL:
        return None
    if other.is_inferred_failure:
        return True if registered.kernel is Kernel.OWN else None
    return True if other.failed_op in (None, other.op) else None


def _no_verdict(end: BisectStep, option: str) -> InputError:
    about = named(end.question) if end.question else "this cell"
    return InputError(f"{option} {end.release} gives no verdict on {about}: {end}")


@dataclass(frozen=True)
class CellFinder:
    op: str
    key: Key
    dtype: str
    engine: str | None  # None for each release's default.
    record: Record
    say: Say
    provisions: bool = True
    keep: bool = False
    check: Check | None = None
    edition: int | None = None  # As in `BisectStep`.
    under: Transform | None = None

    def recorded(self, version: str) -> BisectStep | None:
        release = self.record.find(version)
        if release is None:
            return None
        cell = self._pick(self.record.lookup([self.op], [release], [self.key.name], [self.dtype]))
        if cell is None:
            return None
        step = replace(self._step(release, cell), recorded=True)
        if self.under and cell.status is Status.OK:
            result = step.transformed
            return None if result is None or (was_prevented(result) and self.provisions) else step
        lacks_check = self.check and cell.status is Status.OK and step.result is None
        return None if lacks_check or (step.has_older_checks and self.provisions) else step

    def probe(self, version: str) -> BisectStep:
        """If the release cannot be probed, the step has a `problem` and no cell."""
        if not self.provisions:
            is_recorded = self.under and self.record.find(version)
            problem = f"not probed under {self.under}" if is_recorded else "not recorded"
            return self._step(version, None, problem)
        try:
            plan = self._plan(version)
            version = plan.release
            return self._probe(plan)
        except InputError as error:
            return self._step(version, None, f"could not be probed: {error}")

    def ends(self, good: str, bad: str) -> tuple[CellFinder, BisectStep, BisectStep]:
        """A finder that follows the fault of these two releases, and what it finds in them."""
        steps = [self.recorded(version) or self.probe(version) for version in (good, bad)]
        editions = [it.result.edition for it in steps if it.result and it.result.failed]
        finder = replace(self, edition=max(editions, default=None))
        steps = [replace(step, edition=finder.edition) for step in steps]
        if self.provisions:
            steps = [finder.probe(it.release) if it.has_older_checks else it for it in steps]
        return finder, steps[0], steps[1]

    def release_of(self, version: str) -> str:
        """The full release number. The index knows the newest, as the record may be behind."""
        if not self.provisions:
            return pick_release(version, self.record.releases())
        is_number = parse_range(version).named is not None
        return (self.record.find(version) if is_number else None) or self._plan(version).release

    def _step(self, release: str, cell: Cell | None, problem: str | None = None) -> BisectStep:
        return BisectStep(release, cell, False, problem, self.check, self.edition, self.under)

    def _plan(self, version: str) -> EnvPlan:
        request = EnvRequest(version, onnx=self.under is Transform.ONNX)
        [plan] = EnvPlanner(request, self.say).plans()
        return plan

    def _probe(self, plan: EnvPlan) -> BisectStep:
        try:
            cell = self._run(ensure(plan, self.say, temporary=not self.keep))
        finally:
            discard(plan)
        step = self._step(plan.release, cell)
        self.say(f"torch {plan.release}: {step}")
        return step

    def _run(self, python: Path) -> Cell:
        """Probes without a matrix, which would reject an operator that this release lacks."""
        options = ProbeOptions(
            checks=(self.check,) if self.check else (), under=(self.under,) if self.under else ()
        )
        with closing(Crew(Briefing(str(python), (), options))) as crew:
            crew.launch()
            environment = crew.start(load_recipes().json).environment
            engine = self.engine or environment.default_engine
            where = self.key.name, self.key.device, self.dtype
            used = engine if uses_engine(self.op, self.key) else None
            cell_id = CellId(environment.id, self.op, *where, used)
            [probed] = probe_all({environment.id: crew}, [cell_id], workers=1)
            return probed.cell

    def _pick(self, results: Results) -> Cell | None:
        defaults = default_engines(results)
        matching = (
            cell
            for cell in results.cells
            if (cell.op, cell.key, cell.dtype) == (self.op, self.key.name, self.dtype)
            and cell.engine in (None, self.engine or defaults[cell.environment])
        )
        return next(matching, None)


def within_one_minor(search: Bisection) -> bool:
    return minor_of(search.last_good.release) == minor_of(search.first_bad.release)
