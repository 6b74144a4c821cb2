"""The controller's hooks: plan the run, receive and grade the cells, and report them."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import pytest

from probe_matrix.calls.recipe import digest
from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.compare.comparison import NothingInCommon
from probe_matrix.core.cell import Cell, Loss, Probed
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import NO_VERDICT, Kernel, Status
from probe_matrix.core.text import count, one_line, printable, shown_path
from probe_matrix.core.unlisted import unlisted_operators
from probe_matrix.core.usage_error import InputError
from probe_matrix.lookup.checked import Soundness
from probe_matrix.output.failure import failure_text
from probe_matrix.output.folder import claimed, make_way, write_alerts, write_report
from probe_matrix.output.report import terminal_report
from probe_matrix.output.site.scripts import ScriptBook, Scriptwriter
from probe_matrix.plugin.baseline import Baseline
from probe_matrix.plugin.probing import (
    CONTROLLER_INPUT,
    PLAN_INPUT,
    ROOT,
    Probing,
    as_text,
    named_cells,
)
from probe_matrix.plugin.settings import Settings, moved_rootdir_warning, read_settings
from probe_matrix.plugin.stopping import Stopper
from probe_matrix.run.plan import (
    RunPlan,
    Survey,
    assemble,
    missing_devices,
    required_devices,
    survey,
)
from probe_matrix.run.resume import fingerprint, finished_cells
from probe_matrix.run.unmatched import unmatched_rules
from probe_matrix.spec.expansion import expand, most_asked_first, shard
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.recipes import unused_names
from probe_matrix.store.files import write_results
from probe_matrix.store.journal import LOG, Journal
from probe_matrix.store.layers import BASE, layers_in
from probe_matrix.store.shards import SHARDS

# Estimates of the time that a slow machine needs to end a run and write its report.
_SECONDS_TO_END, _SECONDS_TO_REPORT_A_CELL = 2.5, 0.0007
_BYTES_OF_A_CELL = 500  # In a results file, roughly.
_MAX_LISTED = 12
_MAX_ADVISED = 50  # Each remedy costs a look-up in the record.

# An unsupported cell passes as a test, but pytest prints its own letter for it.
_LETTERS = {
    Status.NO_KERNEL: "n",
    Status.REFUSED: "r",
    Status.CRASH: "c",
    Status.TIMEOUT: "t",
    Status.ABSENT: "a",
}


class _Notes(logging.Handler):
    """Adds each warning of a logger to a list, once."""

    def __init__(self, lines: list[str]) -> None:
        super().__init__()
        self._lines = lines

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._lines:
            self._lines.append(record.getMessage())


class Controller:
    _settings: Settings
    _survey: Survey
    _journal: Journal
    _book: ScriptBook

    def __init__(self, config: pytest.Config, probing: Probing, stopper: Stopper) -> None:
        self._config, self._probing, self._stopper = config, probing, stopper
        self._start = Results([], [])  # The run before its first cell, or with those it resumes.
        self._required: list[str] = []
        self._baseline: Baseline | None = None
        self._scriptwriter: Scriptwriter | None = None
        self._environments: dict[str, Environment] = {}
        self._cells: dict[str, Cell] = {}
        self._selected = self._planned = self._failed = 0
        self._gaps: list[str] = []  # What the run did not look at, although it was asked to.
        self._lines: list[str] = []
        self._warnings: list[str] = []
        self._errors: list[str] = []
        self._earlier_cells = 0  # An estimate of those in the folder, which its pages show too.
        self._has_claim = self._has_made_way = False
        self._held = ExitStack()
        config.add_cleanup(self._held.close)
        notes = _Notes(self._gaps)
        LOG.addHandler(notes)
        self._held.callback(LOG.removeHandler, notes)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self._warnings += filter(None, [moved_rootdir_warning(self._config)])
        try:
            self._settings = read_settings(self._config)
            self._open_baseline()
            self._claim_folder()
            if self._settings.deadline:
                self._stopper.set_deadline(self._settings.deadline, self._seconds_to_end)
            plan = self._plan()
            self._require_devices()
            self._probing.plan = self._remaining(plan)
            self._prepare_for_cuda(self._probing.plan)
            self._open_book()
        except InputError as error:
            text = "\n".join([str(error), *self._gaps, *self._warnings])
            raise pytest.UsageError(as_text(text)) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        assert self._probing.plan is not None
        self._probing.pool.close()  # The xdist workers start their own.
        node.workerinput[PLAN_INPUT] = self._probing.plan.dumps()
        node.workerinput[CONTROLLER_INPUT] = os.getpid()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if hasattr(report, "probe_refusal"):
            raise pytest.UsageError(report.probe_refusal)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._selected = sum(nodeid.startswith(f"{ROOT}::") for nodeid in ids)

    # A wrapper, so that the outcome is settled before any other plugin reads it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        result = vars(report).pop("probe_result", None)
        if result:
            cell, loss = Probed.from_json(json.loads(result), ALL_CHECKS)
            if loss is Loss.DEVICE:
                self._note_loss(cell)
            self._keep(report.nodeid, cell)
            reasons = self._objections(cell) + self._check_breaches(cell)
            self._grade(report, cell, reasons)
            if loss is Loss.WORKER:
                report.outcome, report.longrepr = "failed", as_text(cell.message or "")
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        cell = self._cells.get(report.nodeid) if report.when == "call" and report.passed else None
        mark = passing_mark(cell) if cell else None
        return ("passed", *mark) if mark else None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._probing.pool.close()
        resumed = self._start.cells and not self._config.getoption("collectonly")
        if resumed and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        if self._cells or resumed:
            try:
                self._report(session)
            except InputError as error:
                self._errors.append(str(error))
        if self._errors:
            _fail(session, pytest.ExitCode.TESTS_FAILED)

    def pytest_unconfigure(self) -> None:
        """Even a deadline that passes before the first cell leaves a results file."""
        is_cut_short = self._has_claim and self._stopper.deadline_passed
        if is_cut_short and not layers_in(self._settings.out):
            with suppress(InputError):
                empty = replace(self._start, cells=(), partial=True)
                write_results(empty, self._settings.out / BASE)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._gaps or self._lines or self._warnings or self._errors:
            terminalreporter.section("probe matrix")
        for line in self._gaps:
            terminalreporter.write_line(as_text(f"warning: {line}"), yellow=True, bold=True)
        for line in self._lines:  # Some are our own commands to a CI runner.
            terminalreporter.write_line(printable(line))
        for line in self._warnings:
            terminalreporter.write_line(as_text(f"warning: {line}"), yellow=True)
        for line in self._errors:
            terminalreporter.write_line(as_text(f"error: {line}"), red=True)

    @property
    def _is_selection(self) -> bool:
        return self._selected < self._planned

    def _open_baseline(self) -> None:
        settings = self._settings
        if settings.baseline:
            self._baseline = Baseline(settings.baseline, settings.update, settings.accepted)

    def _claim_folder(self) -> None:
        if not self._config.getoption("collectonly"):
            self._held.enter_context(claimed(self._settings.out, "--probe-out"))
            self._has_claim = True

    def _plan(self) -> RunPlan:
        settings = self._settings
        found = survey(
            settings.matrix, settings.pythons, settings.probe_options, self._probing.pool
        )
        self._survey = found
        self._errors += found.failures
        self._warnings += unused_names(found.recipe_index, [it.schemas for it in found.builds])
        if any(build.must_spawn for build in found.builds):
            self._warnings.append(
                "an imported module has started a device's driver, as torch.cuda.is_available() "
                "does, so each child process has to import torch anew; "
                "--probe-isolation=batch starts the fewest processes"
            )
        self._environments = {environment.id: environment for environment in found.sources}
        cell_ids = expand(settings.matrix, found.builds, self._may_be_absent)
        self._gaps += unmatched_rules(settings.matrix, found, cell_ids)
        if settings.shard:
            cell_ids = shard(cell_ids, *settings.shard)
        plan = RunPlan(found.sources, cell_ids, found.recipe_index.json, settings.probe_options)
        for nodeid in self._probing.typed_ids:
            if not any(named_cells(plan, [nodeid])):
                raise InputError(f"{nodeid} is not a cell of this matrix")
        return plan

    def _require_devices(self) -> None:
        if not self._settings.probe_options.derive:
            self._required = required_devices(self._settings.matrix, self._survey.builds)
        missing = missing_devices(self._required, self._survey.builds)
        if missing:
            _exit("\n".join(missing))

    def _remaining(self, plan: RunPlan) -> RunPlan:
        """The plan without the cells that `--probe-resume` keeps."""
        settings, found = self._settings, self._survey
        start = assemble(settings.matrix, found.recipe_index, found.builds, ())
        start = replace(start, fingerprint=fingerprint(plan, found.builds) | self._selection())
        kept = []
        if settings.resume:
            kept = finished_cells(settings.out, start, plan, self._gaps.append)
        size = sum(path.stat().st_size for path in layers_in(settings.out))
        self._earlier_cells = max(size // _BYTES_OF_A_CELL - len(kept), 0)
        self._start = replace(start, cells=kept)
        self._journal = Journal(settings.out, self._start)
        self._config.add_cleanup(self._journal.close)
        done = {cell.id for cell in kept}
        cell_ids = [cell_id for cell_id in plan.cell_ids if cell_id not in done]
        self._selected = self._planned = len(cell_ids)
        may_be_cut = settings.deadline or settings.resume
        return replace(plan, cell_ids=most_asked_first(cell_ids) if may_be_cut else cell_ids)

    def _selection(self) -> dict[str, str]:
        """Lets a later run finish a stopped selection, and a merge miss a shard."""
        names = "keyword", "markexpr", "deselect", "lf"
        options = [*(self._config.getoption(name, None) for name in names), self._probing.typed_ids]
        parts = {"selection": digest(json.dumps(options))} if any(options) else {}
        if self._settings.shard:
            parts[SHARDS] = "/".join(map(str, self._settings.shard))
        return parts

    def _prepare_for_cuda(self, plan: RunPlan) -> None:
        for environment, why in self._probing.pool.prepare_for_cuda(plan.cell_ids).items():
            torch = self._environments[environment].torch
            self._warnings.append(f"the CUDA cells of torch {torch} are derived, not called: {why}")

    def _open_book(self) -> None:
        """The page's scripts are written as cells arrive, while the worker is on the next ones.

        With several environments they wait for the end, where a call is planned once for all.
        """
        self._book = ScriptBook(self._survey.recipe_index)
        if len(self._start.environments) == 1:
            [only] = self._start.environments
            self._scriptwriter = Scriptwriter(self._book, only, self._start.schemas[only.id])

    def _seconds_to_end(self) -> float:
        cells = len(self._cells) + len(self._start.cells) + self._earlier_cells
        return _SECONDS_TO_END + cells * _SECONDS_TO_REPORT_A_CELL

    def _keep(self, nodeid: str, cell: Cell) -> None:
        is_new = nodeid not in self._cells  # `--dist=each` gives a cell once for every worker.
        self._cells[nodeid] = cell
        try:
            self._make_way()
            if is_new:
                self._journal.add(cell)
        except InputError as error:
            _exit(str(error))
        if self._scriptwriter:
            self._scriptwriter.numbers(cell.op, [cell])

    def _make_way(self) -> None:
        if not self._has_made_way:
            make_way(self._settings.out, self._start.cells)
            self._has_made_way = True

    def _grade(self, report: pytest.TestReport, cell: Cell, reasons_to_fail: list[str]) -> None:
        if reasons_to_fail:
            self._failed += 1
            release = self._environments[cell.environment].release
            text = failure_text(cell, reasons_to_fail, release, self._failed <= _MAX_ADVISED)
            report.outcome, report.longrepr = "failed", as_text(text)
        elif cell.status in NO_VERDICT:
            report.outcome = "skipped"
            report.longrepr = (ROOT, 0, as_text(f"Skipped: {cell.status}: {_reason(cell)}"))

    def _note_loss(self, cell: Cell) -> None:
        if cell.device in self._required:
            _exit(f"{cell.device} is required, but has stopped working: {cell.message}")
        warning = f"the {cell.device} device could not make tensors, so some cells are inconclusive"
        if warning not in self._warnings:
            self._warnings.append(warning)

    def _objections(self, cell: Cell) -> list[str]:
        environment = self._environments[cell.environment]
        return objections(cell, environment, self._settings.matrix, self._baseline)

    def _check_breaches(self, cell: Cell) -> list[str]:
        return self._settings.matrix.check_breaches(cell, self._environments[cell.environment])

    def _may_be_absent(self, op: str) -> bool:
        if any(op in unlisted_operators(it.environment.release) for it in self._survey.builds):
            return True
        return self._survey.recipe_index.names(op) or bool(
            self._baseline and self._baseline.knows(op)
        )

    def _report(self, session: pytest.Session) -> None:
        kept = self._start.cells
        cells = sorted([*kept, *self._cells.values()], key=lambda cell: cell.order)
        total = len(kept) + self._selected
        results = replace(self._start, cells=cells, partial=len(cells) < total)
        self._lines += terminal_report(results)
        if kept:
            self._lines += ["", f"Kept {count(len(kept), 'cell')} of the run that was resumed."]
            self._errors += self._failures_among(kept)
        if results.partial:
            done = f"Partial run: {len(cells):,} of {total:,} cells."
            self._lines += ["", f"{done} To go on, run it again with --probe-resume."]
        story = self._write(results)
        self._compare(session, results, story)

    def _write(self, results: Results) -> Results:
        """Gives what the folder says now."""
        out = self._settings.out
        self._make_way()
        alerting = self._baseline.alert if self._baseline else lambda _: None
        report = write_report(results, out, self._book, alerting, self._is_selection)
        self._journal.remove()
        here = self._config.invocation_params.dir
        folder = out.relative_to(here) if out.is_relative_to(here) else out
        names = ", ".join(path.name for path in report.written)
        self._lines += ["", f"Wrote {names} to {folder}{os.sep}"]
        self._lines += [
            f"Kept an unfinished run as {path.name}; its command goes on with --probe-resume."
            for path in report.set_aside
        ]
        if report.story.partial and not results.partial:
            self._lines.append("The folder also holds an unfinished run, for --probe-resume.")
        return report.story

    def _failures_among(self, kept: Sequence[Cell]) -> list[str]:
        """Resumed cells have no pytest item in this run, but must still be able to fail it."""
        lines = [
            one_line(f"{cell.op} on {cell.key} with {cell.dtype}: {reason}")
            for cell in kept
            for reason in self._objections(cell)
        ]
        lines += [one_line(line) for cell in kept for line in self._check_breaches(cell)]
        rest = len(lines) - _MAX_LISTED
        return lines[:_MAX_LISTED] + ([f"and {rest:,} more of the kept cells"] if rest > 0 else [])

    def _compare(self, session: pytest.Session, results: Results, story: Results) -> None:
        """This run's cells decide its exit code. The `diff` files are about the whole folder."""
        out = self._settings.out
        if not self._baseline:
            return
        whole = None
        if story.cells != results.cells:
            with suppress(NothingInCommon):
                whole = self._baseline.compare(story)
        own = self._baseline.alert(results)
        outcome = self._baseline.finish(results, out, self._is_selection)
        self._gaps += outcome.gaps
        self._lines += ["", *outcome.lines]
        if outcome.failed:
            codes = pytest.ExitCode
            _fail(session, codes.USAGE_ERROR if outcome.misuse else codes.TESTS_FAILED)
        if whole:
            write_alerts(whole, out)
            others = len(whole.regressions) - len(own.regressions if own else ())
            if others > 0 and not self._settings.update:
                self._gaps.append(
                    f"{shown_path(out / 'diff.md')} lists {count(others, 'regression')} that an "
                    "earlier run found, and that this one did not probe again"
                )


def _exit(reason: str) -> None:
    pytest.exit(as_text(reason), returncode=pytest.ExitCode.TESTS_FAILED)


def _fail(session: pytest.Session, code: pytest.ExitCode) -> None:
    if session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = code


def passing_mark(cell: Cell) -> tuple[str, str] | None:
    """The letter and the word that pytest prints for a cell that is anything but a plain `ok`."""
    if Soundness.of(cell) is Soundness.WRONG:
        return "w", "WRONG-RESULT"
    if cell.fallback:
        return "f", "CPU-FALLBACK"
    return (_LETTERS[cell.status], cell.status.upper()) if cell.status in _LETTERS else None


def objections(
    cell: Cell, environment: Environment, matrix: Matrix, baseline: Baseline | None
) -> list[str]:
    """Why the cell fails the run: it breaks an `expect` rule, or is a regression."""
    expectation = matrix.expectation(cell, environment)
    breach = expectation.breach(cell) if expectation else None
    regression = baseline.regression(cell, environment) if baseline else None
    return list(filter(None, (breach, regression)))


def _reason(cell: Cell) -> str:
    if cell.status is not Status.REGISTERED:
        return (cell.message or "").partition("\n")[0][:200]
    if cell.is_accepted:
        return "a dry run accepted the call, but there is no cuda device to run its kernels on"
    if cell.kernel is Kernel.TESTED:
        return f"PyTorch's own tests list the call, but there is no {cell.device} device here"
    if cell.kernel is Kernel.OWN:
        return f"{cell.key} has a kernel, but there is no {cell.device} device to run it on"
    if cell.kernel is Kernel.RESOLVED:
        return f"{cell.key} has every kernel that it calls, but there is no {cell.device} device"
    return f"support is unknown: a composite kernel, and no {cell.device} device to run it on"
