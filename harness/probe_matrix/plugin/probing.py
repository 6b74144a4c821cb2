"""Makes a pytest item of each cell and probes it, in the controller and in xdist workers alike."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import pytest

from probe_matrix.checks.caveats import caveats
from probe_matrix.core.cell import Cell, CellId, Probed
from probe_matrix.core.text import printable
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.escaping import without_commands
from probe_matrix.output.labels import environment_labels
from probe_matrix.run.plan import RunnerPool, RunPlan
from probe_matrix.run.runner import LOOK_AHEAD, WorkerKeepsDying

ROOT = "probes"

PLAN_INPUT, CONTROLLER_INPUT = "probe_matrix_plan", "probe_matrix_controller"


class ProbeItem(pytest.Item):
    """Probes one cell. The controller then decides from the cell whether the item passed."""

    def __init__(self, *, cell_id: CellId, pool: RunnerPool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cell_id = cell_id
        self.upcoming: Sequence[CellId] = ()
        self.probed: Probed | None = None
        self._pool = pool
        # Hooks that were written for test functions read these.
        self.fixturenames: list[str] = []
        self.funcargs: dict[str, object] = {}
        self.function = self.obj = type(self).runtest
        self.module = self.cls = self.instance = None
        self.originalname = cell_id.op

    def runtest(self) -> None:
        try:
            self.probed = self._pool.probe(self.cell_id, self.upcoming)
        except (WorkerKeepsDying, InputError) as error:
            self.session.shouldfail = as_text(str(error))
            raise pytest.fail.Exception(as_text(str(error)), pytrace=False) from None
        finally:
            self.upcoming = ()
        if getattr(self.config.option, "xmlpath", None):
            self.user_properties += junit_properties(self.probed.cell)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def as_text(message: str) -> str:
    """What an operator or a library said, so that neither a terminal nor a CI runner acts on it."""
    return "\n".join(map(without_commands, printable(message).split("\n")))


def junit_properties(cell: Cell) -> list[tuple[str, str]]:
    values = cell.to_json()
    names = ("status", "evidence", "failed_op", "failed_key", "fallback")
    properties = [(name, values.get(name)) for name in names]
    properties.append(("caveats", "; ".join(caveats(cell.checks))))
    for result in cell.checks:
        properties.append((f"check.{result.check}", result.outcome.value))
        if result.failed:
            properties.append((f"check.{result.check}.message", result.message))
    return [(name, printable(value)) for name, value in properties if value]


class Probes(pytest.Collector):
    def __init__(
        self, *, plan: RunPlan, pool: RunnerPool, only: Sequence[str], **kwargs: Any
    ) -> None:
        """`only` holds the node ids that were typed, if any."""
        super().__init__(**kwargs)
        self._plan, self._pool, self._only = plan, pool, only

    def collect(self) -> Iterator[ProbeItem]:
        for name, cell_id in named_cells(self._plan, self._only):
            # Given as text, so that pytest splits it the way it splits the ids that `--lf` stored.
            nodeid = f"{ROOT}::{name}"
            yield ProbeItem.from_parent(
                self, name=name, nodeid=nodeid, cell_id=cell_id, pool=self._pool
            )


def named_cells(plan: RunPlan, only: Sequence[str]) -> Iterator[tuple[str, CellId]]:
    labels = environment_labels(list(plan.sources))
    prefixes = {id_: f"torch{label}-" if len(labels) > 1 else "" for id_, label in labels.items()}
    for cell_id in plan.cell_ids:
        axes = "-".join(filter(None, (cell_id.key, cell_id.dtype, cell_id.engine)))
        name = f"{cell_id.op}[{prefixes[cell_id.environment]}{axes}]"
        if not only or f"{ROOT}::{name}" in only or f"{ROOT}::{cell_id.op}" in only:
            yield name, cell_id


class Agenda:
    """The cells that a worker may start on before their turn."""

    def __init__(self, items: Sequence[pytest.Item], depth: int) -> None:
        self._places = {item: place for place, item in enumerate(items)}
        self._cell_ids = [_cell_certain_to_run(item) for item in items]
        self._depth = depth

    def starting_with(self, item: pytest.Item) -> list[CellId]:
        place = self._places.get(item, len(self._cell_ids))
        return list(filter(None, takewhile(bool, self._cell_ids[place : place + self._depth])))


class Probing:
    def __init__(self, config: pytest.Config) -> None:
        self.pool = RunnerPool()
        self.plan: RunPlan | None = None
        self._config = config
        self._agenda: Agenda | None = None
        config.add_cleanup(self.pool.close)
        typed = list(config.getoption("file_or_dir") or ())
        self.typed_ids = [arg for arg in typed if arg.startswith(f"{ROOT}::")]
        self.has_paths = len(typed) > len(self.typed_ids)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        # With no path, pytest would collect `testpaths` or the whole folder.
        args = self._config.args if self.has_paths else []
        self._config.args = [arg for arg in args if arg not in self.typed_ids]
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
        report.result.append(
            Probes.from_parent(
                collector, name=ROOT, nodeid=ROOT, plan=plan, pool=self.pool, only=self.typed_ids
            )
        )
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if isinstance(item, ProbeItem) and nextitem and self._looks_ahead:
            if self._agenda is None:
                self._agenda = Agenda(item.session.items, self._depth())
            item.upcoming = self._agenda.starting_with(nextitem)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and isinstance(item, ProbeItem) and item.probed:
            # Attach it to the report, which reaches the controller even if this process dies later.
            # As text, because xdist cannot send a string with a lone surrogate.
            report.__dict__["probe_result"] = json.dumps(item.probed.to_json())
            item.probed = None
        return report

    @cached_property
    def _looks_ahead(self) -> bool:
        """Another plugin's setup hook may skip the next cell, which must then not be called."""
        hooks = self._config.hook.pytest_runtest_setup.get_hookimpls()
        return all(it.function.__module__.startswith("_pytest.") for it in hooks)

    def _depth(self) -> int:
        """An xdist worker knows only its next item, and with `-x` any cell may be the last."""
        is_unsure = hasattr(self._config, "workerinput") or self._config.getoption("maxfail")
        return 1 if is_unsure else LOOK_AHEAD

    def _mirror_controller(self) -> RunPlan:
        if os.getppid() == int(self._worker_input(CONTROLLER_INPUT)):
            threading.Thread(target=_die_with_parent, args=(os.getppid(),), daemon=True).start()
        plan = RunPlan.loads(self._worker_input(PLAN_INPUT))
        number = "".join(filter(str.isdigit, self._worker_input("workerid")))
        self.pool.mirror(plan, slot=int(number or 0))
        return plan

    def _worker_input(self, name: str) -> str:
        return str(vars(self._config)["workerinput"][name])


def _cell_certain_to_run(item: pytest.Item) -> CellId | None:
    """A cell that a conftest marked to be skipped must not be called ahead of its turn."""
    is_marked = any(mark.name in ("skip", "skipif", "xfail") for mark in item.iter_markers())
    return item.cell_id if isinstance(item, ProbeItem) and not is_marked else None


def _die_with_parent(parent: int) -> None:
    """Exits when the controller is killed. An xdist worker would otherwise keep probing."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
