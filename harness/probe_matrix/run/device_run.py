"""A run on a device that may be taken away at any moment: every status first, then the checks.

The transforms of a matrix with `under` are tried in the same step as its checks.

The archive is its only state. Each step asks the archive what is left to do, so that a run goes on
from that one file, on this machine or on another of its kind.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.cell import Cell, CellId, Loss, Probed
from probe_matrix.core.locations import PROBES
from probe_matrix.core.results import Results
from probe_matrix.core.status import NO_VERDICT, Status
from probe_matrix.core.text import count, first_line, one_line, shown_path
from probe_matrix.core.transforms import ALL_TRANSFORMS
from probe_matrix.core.usage_error import InputError
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.plan import empty_results
from probe_matrix.run.resume import (
    build_differences,
    conditions,
    has_same_rules,
    machine_failed,
    why_outdated,
    within_limits,
)
from probe_matrix.run.steps import Shift, Steps
from probe_matrix.spec.build import Build
from probe_matrix.spec.expansion import expand, most_asked_first
from probe_matrix.spec.matrix import Matrix, load_matrix
from probe_matrix.spec.parsing import UserText, checks_text, under_text
from probe_matrix.spec.questions import Question, can_be_asked
from probe_matrix.store.archive import Archive, Part, Progress
from probe_matrix.store.merge import accelerator_cells

TEST_LOG = "tests.log"
_TESTS = PROBES.parent / "tests"


class DevicePlan:
    """The cells of a run: those of the core matrix on the CPU and the device, and the sweep's."""

    def __init__(
        self, matrix: Matrix, recipes: RecipeIndex, build: Build, device: str, options: ProbeOptions
    ) -> None:
        self.matrix, self.device, self.environment = matrix, device, build.environment
        self.questions: list[Question] = [*matrix.checks, *matrix.under]
        cpu, own = (UserText(name, "--device") for name in ("cpu", device))
        core = replace(load_matrix("core"), devices=(cpu, own))
        self.core = expand(core, [build], recipes.names)
        self.sweep = expand(replace(matrix, devices=(own,)), [build], recipes.names)
        self.cell_ids = most_asked_first(list(dict.fromkeys([*self.core, *self.sweep])))
        start = _without_cells(matrix, core, recipes, build)
        self.start = replace(start, fingerprint=conditions(options, recipes.json, [build]))
        self._planner = CallPlanner(recipes, SchemaIndex(build.schemas), build.environment.torch)

    def has_same_recipe(self, cell: Cell) -> bool:
        if not self._planner.has(cell.op):
            return True
        return cell.recipe == self._planner.recipe_digest(cell.op, cell.id.target.key)


def _without_cells(matrix: Matrix, core: Matrix, recipes: RecipeIndex, build: Build) -> Results:
    operators = {it.text: it for it in (*matrix.operators, *core.operators)}
    return empty_results(replace(matrix, operators=tuple(operators.values())), recipes, [build])


def open_archive(
    path: Path, plan: DevicePlan, rehearsal: bool, say: Callable[[str], None]
) -> Archive:
    """The run to go on with, or a new one. Raises `InputError` if `path` holds another run."""
    if not path.exists():
        return Archive(plan.start, Progress(rehearsal=rehearsal))
    archive = Archive.read(path)
    for reason in _differences(archive, plan, rehearsal):
        raise InputError(
            f"cannot resume {path}: {reason}. To start again, choose another folder and archive"
        )
    earlier = archive.results()
    valid, reason = _still_valid(earlier, plan.start)
    if valid == earlier.cells:
        archive.restart(plan.start)
        return archive
    checks = archive.progress.checks if any(cell.checks or cell.under for cell in valid) else []
    renewed = Archive(plan.start, Progress(checks=checks, rehearsal=rehearsal))
    for cell in valid:
        renewed.add(Part.PROBED, cell)
    say(f"{shown_path(path)}: {reason}. The old archive is now {shown_path(_set_aside(path))}.")
    renewed.save(path)
    return renewed


def _still_valid(earlier: Results, run: Results) -> tuple[list[Cell], str]:
    """What holds of the earlier cells, and what to say if that is not all."""
    if reason := why_outdated(earlier, run):
        return [], f"its cells are probed again: {reason}"
    cells = within_limits(earlier, run)
    if has_same_rules(earlier, run):
        return cells, "the calls that may have run out of time are made again"
    unchecked = [cell._replace(checks=(), summaries=None, under=()) for cell in cells]
    return unchecked, "its checks are made again, because their rules have changed"


def _set_aside(path: Path) -> Path:
    """Time on a GPU is scarce, so its cells are never thrown away."""
    names = (f"{path.stem}.earlier-{number}{path.suffix}" for number in itertools.count(1))
    free = next(it for it in map(path.with_name, names) if not os.path.lexists(it))
    try:
        return path.rename(free)
    except OSError as error:
        raise InputError(f"cannot rename {path}: {error.strerror}") from None


def _differences(archive: Archive, plan: DevicePlan, rehearsal: bool) -> Iterator[str]:
    if archive.progress.rehearsal != rehearsal:
        yield "one is a rehearsal, and the other a run on a GPU"
    # The few cells on the CPU are never merged into the record, so the processor may differ.
    yield from build_differences(archive.start, plan.start, uses_cpu=False)
    if not archive.cells[Part.PROBED].keys() <= set(plan.cell_ids):
        yield "it has cells that this matrix does not"
    if not archive.progress.checks:
        return
    tried = [it for it in archive.progress.checks if it in ALL_TRANSFORMS]
    made = [it for it in archive.progress.checks if it not in tried]
    if made != list(plan.matrix.checks):
        was, now = checks_text(made), checks_text(plan.matrix.checks)
        yield f"it was probed with --checks={was}, and this run has --checks={now}"
    if tried != list(plan.matrix.under):
        was, now = under_text(tried), under_text(plan.matrix.under)
        yield f"it was probed with `under: {was}`, and this matrix has `under: {now}`"


class DeviceRun:
    def __init__(
        self, plan: DevicePlan, shift: Shift, steps: Steps, archive: Archive, path: Path
    ) -> None:
        """`shift` makes no checks, and tries no transforms."""
        self._plan, self._shift, self._steps = plan, shift, steps
        self._archive, self._cells = archive, archive.cells[Part.PROBED]
        self.save = partial(archive.save, path)

    def find_statuses(self) -> None:
        left = [it for it in self._plan.cell_ids if not self._is_known(self._cells.get(it))]
        if kept := len(self._plan.cell_ids) - len(left):
            self._steps.say(f"statuses: kept {count(kept, 'cell')} from the archive")
        self._archive.progress.partial = bool(left or self._unchecked())
        self._sweep("statuses", self._shift, left, self._keep_status)

    def make_checks(self) -> None:
        """A worker repeats the plain call, which costs little, and then checks it."""
        matrix = self._plan.matrix
        shift = self._shift.with_options(checks=matrix.checks, under=matrix.under)
        self._sweep("checks", shift, self._unchecked(), self._keep_checks)

    def run_tests(self, folder: Path) -> None:
        # Other test files import packages that a GPU machine need not have.
        files = [str(it) for it in _TESTS.rglob("test_*.py") if b"mark.gpu" in it.read_bytes()]
        progress, log = self._archive.progress, folder / TEST_LOG
        if not files:
            self._steps.say("tests: left out, as they are only in a source tree")
        elif not progress.tests_passed and self._steps.may_start():
            variables = {
                "PROBE_MATRIX_TEST_DEVICE": self._plan.device,
                "PROBE_MATRIX_TEST_IMPORTS": ",".join(self._shift.briefing.imports),
            }
            arguments = ["-m", "gpu", *sorted(files)]
            progress.tests_passed = self._steps.pytest("tests", arguments, log, variables)
            self._archive.attach(TEST_LOG, log.read_bytes())
            self.save()

    def derive(self) -> list[Cell]:
        """What a machine without the device would derive for each cell that was executed."""
        derived = self._archive.cells[Part.DERIVED]
        executed = accelerator_cells(self._archive.results(), self._plan.environment)
        left = [it.id for it in executed if not self._is_known(derived.get(it.id))]

        def keep(probed: Probed) -> None:
            self._archive.add(Part.DERIVED, probed.cell)

        shift = self._shift.with_options(derive=True)
        self._steps.sweep("derived", shift, sorted(left, key=lambda it: it.op), keep, self.save)
        return list(derived.values())

    def breaches(self) -> list[str]:
        """How the cells so far break the matrix's `expect` rules."""
        matrix, environment = self._plan.matrix, self._plan.environment
        if not matrix.expect:
            return []
        unchecked = set(self._unchecked())
        lines = []
        for cell in filter(None, map(self._cells.get, self._plan.sweep)):
            rule = matrix.expectation(cell, environment)
            if rule and (breach := rule.breach(cell)):
                lines.append(f"{cell.op} on {cell.key} with {cell.dtype}: {breach}")
            if cell.id not in unchecked:
                lines += matrix.check_breaches(cell, environment)
        return list(map(one_line, lines))

    def _sweep(
        self, name: str, shift: Shift, cell_ids: Sequence[CellId], keep: Callable[[Probed], None]
    ) -> None:
        self._steps.sweep(name, shift, cell_ids, keep, self.save)
        has_all = all(it in self._cells for it in self._plan.cell_ids)
        self._archive.progress.partial = not has_all or bool(self._unchecked())
        self.save()

    def _is_known(self, cell: Cell | None) -> bool:
        """A cell is probed again if the machine failed, or if its recipe has been mended."""
        return cell is not None and not machine_failed(cell) and self._plan.has_same_recipe(cell)

    def _unchecked(self) -> list[CellId]:
        questions = self._plan.questions
        unchecked = []
        for cell_id in self._plan.cell_ids:
            cell = self._cells.get(cell_id)
            if cell is None or cell.status is not Status.OK or cell.checks or cell.under:
                continue
            if any(can_be_asked(it, cell_id.target.key, cell.dtype) for it in questions):
                unchecked.append(cell_id)
        return unchecked

    def _keep_status(self, probed: Probed) -> None:
        if probed.loss is Loss.WORKER:
            self._note(probed.cell)
        self._archive.add(Part.PROBED, probed.cell)

    def _keep_checks(self, probed: Probed) -> None:
        """A call that ran before keeps its status, unless it now has a failure to show."""
        cell = probed.cell
        if cell.status is not Status.OK:
            self._note(cell)
        if cell.status not in NO_VERDICT:
            self._archive.progress.checks = [it.value for it in self._plan.questions]
            self._archive.add(Part.PROBED, cell)

    def _note(self, cell: Cell) -> None:
        before = self._cells.get(cell.id)
        what = f"was {before.status}, and is now" if before else "is"
        line = f"{cell.op} on {cell.key} with {cell.dtype} {what} {cell.status}"
        self._steps.problems.append(one_line(f"{line}: {first_line(cell.message)}"))
