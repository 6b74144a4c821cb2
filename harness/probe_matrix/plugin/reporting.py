"""Keeps a run's cells: in a journal as they arrive, and in the report folder at the end."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from probe_matrix.compare.comparison import NothingInCommon
from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results
from probe_matrix.core.text import count, shown_path
from probe_matrix.output.folder import make_way, write_alerts, write_report
from probe_matrix.output.report import terminal_report
from probe_matrix.output.transforms import unanswered
from probe_matrix.plugin.baseline import Baseline
from probe_matrix.plugin.planning import PlannedRun
from probe_matrix.plugin.settings import Settings
from probe_matrix.plugin.summary import Summary
from probe_matrix.store.journal import Journal
from probe_matrix.store.layers import layers_in

# An estimate of the time that a slow machine needs to put a cell into the report.
_SECONDS_TO_REPORT_A_CELL = 0.001
_BYTES_OF_A_CELL = 500  # In a results file, roughly.


class Reporter:
    """It leaves the folder as it is until there is a cell to write."""

    def __init__(
        self, settings: Settings, run: PlannedRun, baseline: Baseline | None, summary: Summary
    ) -> None:
        self.cells: dict[str, Cell] = {}  # By node id.
        self.selected = len(run.plan.cell_ids)  # How many of the planned cells have an item.
        self._settings, self._run, self._baseline, self._summary = settings, run, baseline, summary
        self._journal = Journal(settings.out, run.start)
        self._has_made_way = False
        # The folder's pages also show the cells that it holds already.
        size = sum(path.stat().st_size for path in layers_in(settings.out))
        self._earlier_cells = max(size // _BYTES_OF_A_CELL, len(run.start.cells))

    def seconds_to_finish(self) -> float:
        return (len(self.cells) + self._earlier_cells) * _SECONDS_TO_REPORT_A_CELL

    def keep(self, nodeid: str, cell: Cell) -> None:
        is_new = nodeid not in self.cells  # `--dist=each` gives a cell once for every worker.
        self.cells[nodeid] = cell
        self._make_way()
        if is_new:
            self._journal.add(cell)

    def finish(self, here: Path) -> pytest.ExitCode:
        """Writes the report, and gives the exit code that the baseline calls for."""
        lines, kept = self._summary.lines, self._run.start.cells
        cells = sorted([*kept, *self.cells.values()], key=lambda cell: cell.order)
        total = len(kept) + self.selected
        results = replace(self._run.start, cells=cells, partial=len(cells) < total)
        lines += terminal_report(results)
        if under := self._settings.matrix.under:
            self._summary.gaps += unanswered(results, under)
        if kept:
            lines += ["", f"Kept {count(len(kept), 'cell')} of the run that was resumed."]
        if results.partial:
            done = f"Partial run: {len(cells):,} of {total:,} cells."
            lines += ["", f"{done} To go on, run it again with --probe-resume."]
        story = self._write(results, here)
        if self._baseline is None:
            return pytest.ExitCode.OK
        return self._compare(self._baseline, results, story)

    def close(self) -> None:
        self._journal.close()

    @property
    def _is_selection(self) -> bool:
        return self.selected < len(self._run.plan.cell_ids)

    def _make_way(self) -> None:
        if not self._has_made_way:
            make_way(self._settings.out, self._run.start.cells)
            self._has_made_way = True

    def _write(self, results: Results, here: Path) -> Results:
        """Gives what the folder says now."""
        out, lines = self._settings.out, self._summary.lines
        self._make_way()
        alerting = self._baseline.alert if self._baseline else lambda _: None
        report = write_report(results, out, self._run.recipe_index, alerting, self._is_selection)
        self._journal.remove()
        folder = out.relative_to(here) if out.is_relative_to(here) else out
        names = ", ".join(path.name for path in report.written)
        lines += ["", f"Wrote {names} to {folder}{os.sep}"]
        for path in report.set_aside:
            lines.append(
                f"Kept an unfinished run as {path.name}; its command goes on with --probe-resume."
            )
        if report.story.partial and not results.partial:
            lines.append("The folder also holds an unfinished run, for --probe-resume.")
        return report.story

    def _compare(self, baseline: Baseline, results: Results, story: Results) -> pytest.ExitCode:
        """This run's cells decide its exit code. The `diff` files are about the whole folder."""
        out = self._settings.out
        whole = None
        if story.cells != results.cells:
            with suppress(NothingInCommon):
                whole = baseline.compare(story)
        own = baseline.alert(results)
        outcome = baseline.finish(results, out, self._is_selection)
        self._summary.gaps += outcome.gaps
        self._summary.lines += ["", *outcome.lines]
        if whole:
            write_alerts(whole, out)
            others = len(whole.regressions) - (len(own.regressions) if own else 0)
            if others > 0 and not self._settings.update:
                self._summary.gaps.append(
                    f"{shown_path(out / 'diff.md')} lists {count(others, 'regression')} that an "
                    "earlier run found, and that this one did not probe again"
                )
        if not outcome.failed:
            return pytest.ExitCode.OK
        return pytest.ExitCode.USAGE_ERROR if outcome.misuse else pytest.ExitCode.TESTS_FAILED
