"""`--probe-baseline` and `--probe-update`: compares a run with earlier results, or updates them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from probe_matrix.compare.accepted import read_accepted
from probe_matrix.compare.baseline import updated
from probe_matrix.compare.causes import cause_of, was_and_is
from probe_matrix.compare.comparison import (
    CellDifference,
    Comparison,
    NothingInCommon,
    between,
    compare,
)
from probe_matrix.compare.pairing import IndexedResults, Reference
from probe_matrix.compare.ruling import Impact
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import normalise_op, select_ops
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Status
from probe_matrix.core.text import count, one_line, shown_path
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import names_a_release
from probe_matrix.output.ci import annotation_lines, append_summary, in_actions
from probe_matrix.output.diff import check_details, terminal_lines
from probe_matrix.output.escaping import without_commands
from probe_matrix.output.folder import remove_alerts, write_alerts
from probe_matrix.output.labels import describe
from probe_matrix.store import journal
from probe_matrix.store.archive import require_no_archive
from probe_matrix.store.files import is_recorded, locate, read_results, write_results
from probe_matrix.store.locks import locked
from probe_matrix.store.record import Record
from probe_matrix.store.recordfile import SUFFIX


@dataclass(frozen=True)
class BaselineOutcome:
    failed: bool
    lines: list[str]
    misuse: bool = False  # It is a usage error: nothing could be compared.
    gaps: Sequence[str] = ()  # The parts of the run that the baseline says nothing about.


class Baseline:
    """`path` is a file, a folder or a recorded release. With `update`, it need not exist yet."""

    def __init__(
        self, path: str | Path, update: bool = False, accepted: Path | None = None
    ) -> None:
        self._name = shown_path(path)
        self._target = _update_target(path) if update else None
        self._accepted = read_accepted(accepted)
        if not update and not os.path.lexists(locate(path)[0]):
            raise InputError(f"cannot read {path}: there is no such file; --probe-update writes it")
        is_new = self._target is not None and not os.path.lexists(self._target)
        self._old = None if is_new else IndexedResults(read_results(path))
        self._whole = is_new or not is_recorded(path)
        self._alert: Comparison | None = None
        self._references: dict[Environment, Reference] = {}

    def knows(self, pattern: str) -> bool:
        """Whether the baseline has an operator that matches, so that the name is not a typo."""
        ops = set[str]().union(*self._old.ops.values()) if self._old else set()
        return bool(select_ops(normalise_op(pattern), ops))

    def regression(self, cell: Cell, environment: Environment) -> str | None:
        """Describes the cell's regressions, if any. With `--probe-update`, no cell fails."""
        if self._old is None or self._target:
            return None
        if environment not in self._references:
            self._references[environment] = Reference(self._old, environment)
        old = self._references[environment].counterpart(cell, environment.default_engine)
        if old is None:
            return None
        try:
            differences = between(old, cell, self._old.environments[old.environment], environment)
        except InputError as error:
            return one_line(f"cannot compare with {self._name}: {error}")
        lines = [
            without_commands(one_line(line))
            for each in differences
            if each.kind is Impact.REGRESSION and not self._accepted.covers(each)
            for line in self._describe(each)
        ]
        return "\n".join(lines) or None

    def _describe(self, lost: CellDifference) -> list[str]:
        was, now = was_and_is(lost)
        subject = f"check {lost.check} " if lost.check else ""
        if lost.under:
            subject = f"under {lost.under}, "
        line = (
            f"regression from {self._name}: {subject}{was} in torch {lost.old_release}, "
            f"{now} in torch {lost.new_release}; {cause_of(lost)}"
        )
        if lost.packages:
            line += f" ({lost.packages})"
        return [line, *(f"  {label}: {text}" for label, text in check_details(lost))]

    def alert(self, results: Results) -> Comparison | None:
        """The comparison with the whole run, if it has a regression that fails the run."""
        with suppress(NothingInCommon):
            found = None if self._target else self.compare(results)
            self._alert = found if found and found.regressions else None
        return self._alert

    def finish(
        self, results: Results, out_dir: Path, is_selection: bool = False
    ) -> BaselineOutcome:
        """Compares the whole run, which also finds operators that vanished and have no item."""
        remove_alerts(out_dir)
        try:
            comparison = self._alert or self.compare(results)
        except NothingInCommon as error:
            if not self._target:
                return BaselineOutcome(
                    True, [without_commands(one_line(f"error: {error}"))], misuse=True
                )
            comparison = None
        lines = self._report(comparison, out_dir) if comparison else []
        gaps = comparison.gaps if comparison else ()
        if self._target:
            lines += self._rewrite(results, self._target, is_selection)
            return BaselineOutcome(False, lines, gaps=gaps)
        return BaselineOutcome(bool(comparison and comparison.regressions), lines, gaps=gaps)

    def compare(self, results: Results) -> Comparison | None:
        if self._old is None:
            return None
        found = compare(self._old.results, results, (self._name, "this run"), self._whole)
        return self._accepted.apply(found)

    def _report(self, comparison: Comparison, out_dir: Path) -> list[str]:
        write_alerts(comparison, out_dir)
        # The gaps lead the whole summary, and need not be said again.
        lines = terminal_lines(replace(comparison, gaps=())) + append_summary(comparison)
        if in_actions() and not self._target:
            lines += annotation_lines(comparison)
        return lines

    def _rewrite(self, results: Results, target: Path, is_selection: bool) -> list[str]:
        if not results.cells:
            return [f"The baseline {self._name} was left as it is, because no cell was probed."]
        with locked(target):
            # Another shard may have written it since this run began.
            stored = read_results(target) if target.exists() else Results([], [])
            merged = updated(stored, results, is_selection)
            write_results(merged, target)
        # A cell of this run may have gained the baseline's checks, and is no less this run's.
        probed = {(cell.id, cell.status, cell.evidence) for cell in results.cells}
        kept = Counter(
            cell.environment
            for cell in merged.cells
            if (cell.id, cell.status, cell.evidence) not in probed
            and cell.status is not Status.ABSENT
        )
        rest = f", of which {kept.total():,} were kept from before" if kept else ""
        lines = [f"Wrote the baseline {self._name}: {count(len(merged.cells), 'cell')}{rest}."]
        own = {each.id for each in results.environments}
        for each in merged.environments:
            if kept[each.id] and each.id not in own:
                line = f"  {count(kept[each.id], 'cell')} of {describe(each)}"
                lines.append(without_commands(one_line(line)))
        return lines


def _update_target(source: str | Path) -> Path:
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        is_empty = all(entry.name.startswith(".") for entry in path.iterdir())
        files = [path / "results.json"] if is_empty else locate(path)
        if len(files) > 1:
            raise InputError(f"--probe-update rewrites one file, and {path} holds {len(files)}")
        path = files[0]
        if path.is_dir():
            raise InputError(f"--probe-update rewrites one file, and {path} holds several runs")
    elif not os.path.lexists(path) and names_a_release(str(source)):
        raise InputError(
            f"--probe-update rewrites a file, and {source} is a release; "
            "give --probe-baseline a file name, or run: probe-matrix record"
        )
    if path.name.endswith(SUFFIX) and path.resolve().parent == Record().folder.resolve():
        raise InputError(f"{path} is part of the record; to renew it, run: probe-matrix record")
    require_no_archive(path)
    if path.name == journal.NAME:
        raise InputError(f"--probe-update cannot rewrite {path}, the journal of an unfinished run")
    # Write to a symlink's target, so that the link is not replaced by a file.
    return Path(os.path.realpath(path))
