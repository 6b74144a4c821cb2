"""The hooks of the one process that plans the run, receives its cells and reports them."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import pytest

from probe_matrix.core.cell import Cell, Loss
from probe_matrix.core.results import Results
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.folder import claimed
from probe_matrix.plugin.baseline import Baseline
from probe_matrix.plugin.destination import require_safe_destination
from probe_matrix.plugin.grading import Grader, passing_mark
from probe_matrix.plugin.pacing import Pace, pace_of
from probe_matrix.plugin.planning import PlannedRun, plan_run
from probe_matrix.plugin.probing import CONTROLLER_INPUT, PLAN_INPUT, Probing, detach_cell
from probe_matrix.plugin.reporting import Reporter
from probe_matrix.plugin.selection import ROOT
from probe_matrix.plugin.settings import Settings
from probe_matrix.plugin.stopping import Stopper
from probe_matrix.plugin.summary import GapHandler, Summary, end_run
from probe_matrix.run.fleet import Fleet
from probe_matrix.store.files import write_results
from probe_matrix.store.journal import LOG
from probe_matrix.store.layers import BASE, layers_in

_SECONDS_TO_END = 2.5  # What a slow machine needs to end a run, beside the time for each cell.


class Controller:
    """`start` gives it its plan, grader and reporter. pytest runs no item if that fails."""

    _run: PlannedRun
    _grader: Grader
    _reporter: Reporter

    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        fleet: Fleet,
        stopper: Stopper,
        summary: Summary,
    ) -> None:
        self.probing = Probing(config, fleet, settings.workers)
        self._config, self._settings, self._fleet = config, settings, fleet
        self._stopper, self._summary = stopper, summary
        self._has_claim = self._has_started = False
        self._held = ExitStack()
        config.add_cleanup(self._held.close)

    def start(self) -> None:
        settings, summary = self._settings, self._summary
        handler = GapHandler(summary)
        LOG.addHandler(handler)
        self._held.callback(LOG.removeHandler, handler)

        require_safe_destination(settings, self._config)
        baseline = None
        if settings.baseline:
            baseline = Baseline(settings.baseline, settings.update, settings.accepted)
        if not self._config.getoption("collectonly"):
            self._held.enter_context(claimed(settings.out, "--probe-out"))
            self._has_claim = True
        if settings.deadline:
            self._stopper.set_deadline(settings.deadline, self._seconds_to_end)

        self._run = plan_run(self._config, settings, self._fleet, baseline, summary)
        self.probing.plan = self._run.plan
        self._grader = Grader(settings.matrix, self._run.start.environments, baseline)
        self._reporter = Reporter(settings, self._run, baseline, summary)
        self._held.callback(self._reporter.close)
        self._has_started = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._fleet.close()  # The xdist workers start their own.
        node.workerinput[PLAN_INPUT] = self._run.plan.dumps()
        node.workerinput[CONTROLLER_INPUT] = os.getpid()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if hasattr(report, "probe_refusal"):
            raise pytest.UsageError(report.probe_refusal)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._reporter.selected = sum(nodeid.startswith(f"{ROOT}::") for nodeid in ids)

    # A wrapper, so that the outcome is settled before any other plugin reads it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if probed := detach_cell(report):
            if probed.loss is Loss.DEVICE:
                self._note_lost_device(probed.cell)
            try:
                self._reporter.keep(report.nodeid, probed.cell)
            except InputError as error:
                end_run(str(error))
            self._grader.grade(report, probed)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if report.when != "call" or not report.passed:
            return None
        cell = self._reporter.cells.get(report.nodeid)
        if cell and (mark := passing_mark(cell)):
            return "passed", *mark
        return None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._fleet.close()
        self._say_why_workers_were_unused()
        kept = () if self._config.getoption("collectonly") else self._run.start.cells
        if kept and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        code = pytest.ExitCode.OK
        if kept or self._reporter.cells:
            try:
                self._summary.errors += self._grader.failures_among(kept)
                code = self._reporter.finish(self._config.invocation_params.dir)
            except InputError as error:
                self._summary.errors.append(str(error))
        if code == pytest.ExitCode.OK and self._summary.errors:
            code = pytest.ExitCode.TESTS_FAILED
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = code

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        self._summary.write(terminalreporter)

    def pytest_unconfigure(self) -> None:
        """Even a deadline that passes before the first cell leaves a results file."""
        out = self._settings.out
        if self._has_claim and self._stopper.deadline_passed and not layers_in(out):
            start = self._run.start if self._has_started else Results([], [])
            with suppress(InputError):
                write_results(replace(start, cells=(), partial=True), out / BASE)

    def _seconds_to_end(self) -> float:
        if not self._has_started:
            return _SECONDS_TO_END
        return _SECONDS_TO_END + self._reporter.seconds_to_finish()

    def _note_lost_device(self, cell: Cell) -> None:
        if cell.device in self._run.required_devices:
            end_run(f"{cell.device} is required, but has stopped working: {cell.message}")
        self._summary.warn(
            f"the {cell.device} device could not make tensors, so some cells are inconclusive"
        )

    def _say_why_workers_were_unused(self) -> None:
        self._summary.warnings += self.probing.notes
        workers, pace = self._settings.workers or 1, pace_of(self._config)
        if workers > 1 and pace is not Pace.FREE:
            self._summary.warn(f"--probe-workers={workers} had no effect: {pace.value}")
