"""Collects the cells and gets them from the sweep, in the controller and in xdist workers alike."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Generator
from dataclasses import replace

import pytest

from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.core.cell import CellId, Probed
from probe_matrix.core.usage_error import InputError
from probe_matrix.plugin.items import ProbeItem, Probes
from probe_matrix.plugin.pacing import (
    REPORTING_SECONDS,
    Pace,
    is_xdist_worker,
    may_be_skipped,
    pace_of,
)
from probe_matrix.plugin.selection import ROOT, has_paths, typed_ids
from probe_matrix.plugin.shortcut import has_shortcut, is_plain, run_plainly
from probe_matrix.plugin.summary import as_text
from probe_matrix.run.fleet import Fleet
from probe_matrix.run.plan import RunPlan
from probe_matrix.run.sweep import Sweep

PLAN_INPUT, CONTROLLER_INPUT = "probe_matrix_plan", "probe_matrix_controller"
_ATTACHMENT = "probe_result"


class Probing:
    """The controller gives it the plan. In an xdist worker, it takes the plan from its input."""

    def __init__(self, config: pytest.Config, fleet: Fleet, workers: int | None = None) -> None:
        self.plan: RunPlan | None = None
        self._config, self._fleet, self._workers = config, fleet, workers
        self._sweep: Sweep | None = None
        self._pace = Pace.IN_STEP
        self._has_shortcut = False
        self._following: pytest.Item | None = None

    @property
    def notes(self) -> list[str]:
        return self._sweep.notes if self._sweep else []

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        # With no path, pytest would collect `testpaths` or the whole folder.
        args = self._config.args if has_paths(self._config) else []
        cells = typed_ids(self._config)
        self._config.args = [arg for arg in args if arg not in cells]
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not isinstance(collector, pytest.Session):
            return report
        try:
            plan = self.plan or self._mirror_controller()
        except InputError as error:
            refusal = f"refusing the xdist worker {self._worker_input('workerid')}: {error}"
            refusal = as_text(refusal)
            return pytest.CollectReport(ROOT, "failed", refusal, [], probe_refusal=refusal)
        only = typed_ids(self._config)
        report.result.append(
            Probes.from_parent(
                collector, name=ROOT, nodeid=ROOT, plan=plan, probe=self._probe, only=only
            )
        )
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not isinstance(item, ProbeItem):
            return None
        self._following = nextitem
        if self._sweep is None:
            self._sweep = self._begin(item.session)
            self._has_shortcut = has_shortcut(self._config)
        if self._has_shortcut and is_plain(item, nextitem):
            run_plainly(item)
            return True
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and isinstance(item, ProbeItem) and item.probed:
            # With the report, it reaches the controller even if this process dies later.
            attachment: Probed | str = item.probed
            if is_xdist_worker(self._config):
                # As text, because xdist cannot send a string with a lone surrogate.
                attachment = json.dumps(item.probed.to_json())
            vars(report)[_ATTACHMENT] = attachment
            item.probed = None
        return report

    def _begin(self, session: pytest.Session) -> Sweep:
        """By now `-k` and `--lf` have had their say, and every conftest has set its marks."""
        items = [item for item in session.items if isinstance(item, ProbeItem)]
        self._pace = pace_of(self._config)
        workers = self._workers if self._pace is Pace.FREE else 1
        sweep = Sweep(self._fleet.crews, [it.cell_id for it in items], workers, REPORTING_SECONDS)
        if self._pace is Pace.FREE:
            sweep.allow(item.cell_id for item in items if not may_be_skipped(item))
        return sweep

    def _probe(self, cell_id: CellId) -> Probed:
        assert self._sweep is not None
        following = self._following
        is_ahead = self._pace.is_one_ahead
        if is_ahead and isinstance(following, ProbeItem) and not may_be_skipped(following):
            self._sweep.allow([cell_id, following.cell_id])
        return self._sweep.take(cell_id)

    def _mirror_controller(self) -> RunPlan:
        if os.getppid() == int(self._worker_input(CONTROLLER_INPUT)):
            threading.Thread(target=_die_with_parent, args=(os.getppid(),), daemon=True).start()
        plan = RunPlan.loads(self._worker_input(PLAN_INPUT))
        number = "".join(filter(str.isdigit, self._worker_input("workerid")))
        options = replace(plan.probe_options, slot=int(number or 0))
        self._fleet.mirror(plan.sources, plan.recipes, options)
        return plan

    def _worker_input(self, name: str) -> str:
        return str(vars(self._config)["workerinput"][name])


def detach_cell(report: pytest.TestReport) -> Probed | None:
    """Takes the cell off its report, so that no other plugin has to store it."""
    attachment: Probed | str | None = vars(report).pop(_ATTACHMENT, None)
    if isinstance(attachment, str):
        return Probed.from_json(json.loads(attachment), ALL_CHECKS)
    return attachment


def _die_with_parent(parent: int) -> None:
    """Exits when the controller is killed. An xdist worker would otherwise keep probing."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
