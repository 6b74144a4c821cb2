"""A pytest item for each cell."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from probe_matrix.checks.caveats import caveats, remarks
from probe_matrix.core.cell import Cell, CellId, Probed
from probe_matrix.core.text import printable
from probe_matrix.core.usage_error import InputError
from probe_matrix.lookup.transformed import is_plain_pass
from probe_matrix.output.labels import environment_labels
from probe_matrix.plugin.selection import ROOT
from probe_matrix.plugin.summary import as_text
from probe_matrix.run.conversation import WorkerKeepsDying
from probe_matrix.run.plan import RunPlan

Probe = Callable[[CellId], Probed]


class ProbeItem(pytest.Item):
    """Gets one cell. The controller then decides from the cell whether the item passed."""

    def __init__(self, *, cell_id: CellId, probe: Probe, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cell_id = cell_id
        self.probed: Probed | None = None
        self._probe = probe
        # Hooks that were written for test functions read these.
        self.fixturenames: list[str] = []
        self.funcargs: dict[str, object] = {}
        self.function = self.obj = type(self).runtest
        self.module = self.cls = self.instance = None
        self.originalname = cell_id.op

    def runtest(self) -> None:
        try:
            self.probed = self._probe(self.cell_id)
        except (WorkerKeepsDying, InputError) as error:
            self.session.shouldfail = as_text(str(error))
            raise pytest.fail.Exception(as_text(str(error)), pytrace=False) from None
        if getattr(self.config.option, "xmlpath", None):
            self.user_properties += _junit_properties(self.probed.cell)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    @cached_property
    def location(self) -> tuple[str, int | None, str]:
        """What pytest would work out from `reportinfo`, as the item's path is its rootdir."""
        return os.curdir, 0, self.name


class Probes(pytest.Collector):
    def __init__(self, *, plan: RunPlan, probe: Probe, only: Sequence[str], **kwargs: Any) -> None:
        """`only` holds the node ids that were typed, if any."""
        super().__init__(**kwargs)
        self._plan, self._probe, self._only = plan, probe, only

    def collect(self) -> Iterator[ProbeItem]:
        for name, cell_id in named_cells(self._plan, self._only):
            # Given as text, so that pytest splits it the way it splits the ids that `--lf` stored.
            nodeid = f"{ROOT}::{name}"
            yield ProbeItem.from_parent(
                self, name=name, nodeid=nodeid, cell_id=cell_id, probe=self._probe
            )


def named_cells(plan: RunPlan, only: Sequence[str]) -> Iterator[tuple[str, CellId]]:
    """The name of each item, such as `aten::abs[CPU-float32]`, with its cell."""
    labels = environment_labels(list(plan.sources))
    for cell_id in plan.cell_ids:
        axes = [cell_id.key, cell_id.dtype]
        if len(labels) > 1:
            axes.insert(0, f"torch{labels[cell_id.environment]}")
        if cell_id.engine:
            axes.append(cell_id.engine)
        name = f"{cell_id.op}[{'-'.join(axes)}]"
        if not only or f"{ROOT}::{name}" in only or f"{ROOT}::{cell_id.op}" in only:
            yield name, cell_id


def _junit_properties(cell: Cell) -> list[tuple[str, str]]:
    values = cell.to_json()
    names = ("status", "evidence", "failed_op", "failed_key", "fallback")
    properties = [(name, values.get(name)) for name in names]
    properties.append(("caveats", "; ".join(caveats(cell.checks))))
    properties.append(("remarks", "; ".join(remarks(cell.checks))))
    properties.append(("works_with", "; ".join(cell.works_with)))
    for result in cell.checks:
        properties.append((f"check.{result.check}", result.outcome.value))
        if result.independent:
            properties.append((f"check.{result.check}.independent", "true"))
        if result.failed or result.excuse:
            properties.append((f"check.{result.check}.message", result.message))
    for under in cell.under:
        prefix = f"under.{under.transform}"
        properties.append((prefix, under.outcome.value))
        properties.append((f"{prefix}.reason", under.reason and under.reason.value))
        properties.append((f"{prefix}.stage", under.stage and under.stage.value))
        properties.append((f"{prefix}.failed_op", under.failed_op))
        if not is_plain_pass(under):
            properties.append((f"{prefix}.message", under.message))
    return [(name, printable(value)) for name, value in properties if value]
