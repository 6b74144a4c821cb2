"""Probes releases and stores them in the record, keeping what GPUs and transforms gave."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results, gc_paused
from probe_matrix.core.status import Status
from probe_matrix.core.text import count
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.build import ensure
from probe_matrix.envs.plan import EnvPlan
from probe_matrix.envs.provision import Say, discard
from probe_matrix.envs.requests import ProvisionError
from probe_matrix.run.capacity import workers_to_launch
from probe_matrix.run.conversation import WorkerKeepsDying
from probe_matrix.run.crew import Briefing, Crew
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.plan import RunPlan, empty_results
from probe_matrix.run.resume import fingerprint, finished_cells
from probe_matrix.run.sweep import STORING_SECONDS, probe_all
from probe_matrix.spec.expansion import expand, require_subclasses
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.journal import Journal
from probe_matrix.store.locks import locked
from probe_matrix.store.merge import absorb, accelerator_cells
from probe_matrix.store.record import Record
from probe_matrix.store.recorded_transforms import with_transforms_of
from probe_matrix.store.transformed import was_prevented

_CELLS_PER_REPORT, _SLOW_CELLS_PER_REPORT = 10_000, 200
_UNFINISHED = ".unfinished"  # Ends the name of the folder with a release's journal.


def sweep(
    matrix: Matrix,
    python: Path,
    isolation: str = "batch",
    say: Say = lambda message: None,
    folder: Path | None = None,
    workers: int | None = None,
) -> Results:
    """Probes `matrix` in one interpreter. A journal in `folder` lets a cut sweep go on."""
    timeout = matrix.timeout or ProbeOptions.timeout
    options = ProbeOptions(
        isolation, timeout, checks=matrix.checks, under=matrix.under, keeps_summaries=False
    )
    with ExitStack() as stack:
        crew = stack.enter_context(closing(Crew(Briefing(str(python), matrix.imports, options))))
        crew.launch(workers_to_launch(matrix, options, workers, STORING_SECONDS))
        stack.enter_context(gc_paused())  # It would search the cells again and again, for nothing.
        recipe_index = load_recipes(matrix.recipes)
        require_subclasses(matrix, recipe_index)
        build = crew.start(recipe_index.json)
        plan = RunPlan({}, expand(matrix, [build], recipe_index.names), recipe_index.json, options)
        if any(it.device == "cuda" for it in plan.cell_ids) and crew.first.why_cuda_is_derived:
            say(f"the CUDA cells are derived, not called: {crew.first.why_cuda_is_derived}")

        start = empty_results(matrix, recipe_index, [build])
        cells: list[Cell] = []
        journal = None
        if folder:
            start = replace(start, fingerprint=fingerprint(plan, [build]))
            cells += _kept_cells(folder, start, plan, say)
            journal = stack.enter_context(closing(Journal(folder, replace(start, cells=cells[:]))))

        done = {cell.id for cell in cells}
        left = [cell_id for cell_id in plan.cell_ids if cell_id not in done]
        for cell, loss in probe_all({build.environment.id: crew}, left, workers):
            cells.append(cell)
            if journal and not loss:
                journal.add(cell)
            if len(cells) % (_SLOW_CELLS_PER_REPORT if matrix.under else _CELLS_PER_REPORT) == 0:
                say(f"{len(cells):,} of {len(plan.cell_ids):,} cells")
        for note in dict.fromkeys(crew.notes):
            say(note)
        return replace(start, cells=sorted(cells, key=lambda cell: cell.order))


def _kept_cells(folder: Path, start: Results, plan: RunPlan, say: Say) -> list[Cell]:
    try:
        cells = finished_cells(folder, start, plan, say)
    except InputError:
        say("starting again, because the run that was cut does not match this one")
        return []
    if cells:
        say(f"kept {count(len(cells), 'cell')} from the run that was cut")
    return cells


def is_whole(record: Record, release: str) -> bool:
    """Whether the release is completely recorded. A damaged file counts as not recorded."""
    try:
        return release in record.releases() and not record.file(release).partial
    except InputError:
        return False


@dataclass
class Recorder:
    record: Record
    matrix: Matrix
    say: Say
    keep: bool = False
    force: bool = False
    workers: int | None = None
    adds_transforms: bool = False  # Only those are taken from the sweep, into the recorded cells.
    recorded_meanwhile: list[str] = field(default_factory=list)  # By another process.
    stored: dict[str, Path] = field(default_factory=dict)
    failed: list[tuple[str, str]] = field(default_factory=list)
    _stopping: threading.Event = field(default_factory=threading.Event)

    def run(self, plans: Sequence[EnvPlan]) -> None:
        """Each release is stored as soon as it is probed, while the next one downloads."""
        downloads = ThreadPoolExecutor(max_workers=1)
        try:
            ahead: Future[Path] | None = None
            for place, plan in enumerate(plans):
                python = self._environment(plan, ahead)
                if place + 1 < len(plans):
                    ahead = downloads.submit(self._ensure, plans[place + 1])
                if python:
                    self.say(f"torch {plan.release}: probing ({place + 1} of {len(plans)})")
                    self._probe(plan, python)
                discard(plan)
        finally:
            self._stopping.set()
            downloads.shutdown()
            for plan in plans:
                discard(plan)

    def _environment(self, plan: EnvPlan, ahead: Future[Path] | None) -> Path | None:
        try:
            # Retry a failed background download: the disk may have had room for only one release.
            if ahead is None or ahead.exception():
                return self._ensure(plan)
            return ahead.result()
        except ProvisionError as error:
            self._fail(plan, error)
            return None

    def _ensure(self, plan: EnvPlan) -> Path:
        def say(message: str) -> None:
            if self._stopping.is_set():
                raise CancelledError  # The only way to stop a build in another thread.
            self.say(message)

        return ensure(plan, say, temporary=not self.keep)

    def _probe(self, plan: EnvPlan, python: Path) -> None:
        def say(message: str) -> None:
            self.say(f"torch {plan.release}: {message}")

        name = f"{plan.release}-under" if self.adds_transforms else plan.release
        folder = self.record.folder / f"{name}{_UNFINISHED}"
        try:
            with locked(folder, lambda: say("waiting for another process that is recording it")):
                is_new_wanted = self.force or self.adds_transforms
                if not is_new_wanted and is_whole(Record(self.record.folder), plan.release):
                    self.recorded_meanwhile.append(plan.release)
                    return
                isolation = self.matrix.isolation or "batch"
                results = sweep(self.matrix, python, isolation, say, folder, self.workers)
                with self.record.changing(results.environments[0].release):
                    if self.adds_transforms:
                        whole = self._added_to_record(results, say)
                    else:
                        whole = self._with_earlier_findings(results)
                    self.stored[plan.release] = self.record.store(whole)
                shutil.rmtree(folder, ignore_errors=True)
        except (InputError, WorkerKeepsDying) as error:
            self._fail(plan, error)
            return
        if self.adds_transforms:
            return
        say(f"stored {len(results.cells):,} cells")
        if any(cell.status is Status.NOT_BUILT and cell.key == "CUDA" for cell in results.cells):
            say("this build has no CUDA, so CUDA keys are not-built")

    def _added_to_record(self, fresh: Results, say: Say) -> Results:
        added = with_transforms_of(self.record.load(fresh.environments[0].release), fresh)
        prevented = [it for cell in fresh.cells for it in cell.under if was_prevented(it)]
        for transform, why in {it.transform: it.message for it in prevented}.items():
            say(f"{transform} was skipped for some cells, which keep what they had: {why}")
        if not added.answered:
            why = prevented[0].message if prevented else "no recorded cell makes the same call"
            raise InputError(f"no transform could be added: {why}")
        say(f"added transforms to {count(added.answered, 'cell')}")
        if added.dropped:
            say(
                f"dropped onnx from {count(added.dropped, 'cell')} that other ONNX packages had run"
            )
        return added.results

    def _with_earlier_findings(self, fresh: Results) -> Results:
        """Adds the recorded transforms and the cells of devices, unless this run has them too."""
        [home] = fresh.environments
        try:
            earlier = self.record.load(home.release)
        except InputError:
            return fresh
        again = {cell.id for cell in accelerator_cells(fresh, home)}
        cells = [it for it in earlier.cells if it.id._replace(environment=home.id) not in again]
        whole = absorb(fresh, Results(earlier.environments, cells)).results
        return with_transforms_of(whole, earlier, replacing=False).results

    def _fail(self, plan: EnvPlan, error: Exception) -> None:
        self.failed.append((plan.release, str(error)))
        self.say(f"torch {plan.release}: failed: {error}")
