"""What a cell means for its pytest item.

An unsupported operator is a finding, and passes with a letter of its own. A cell without a verdict
is skipped. Only a broken `expect` rule, a regression or a lost worker fails.
"""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from probe_matrix.core.cell import Cell, Loss, Probed
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Environment
from probe_matrix.core.status import NO_VERDICT, Kernel, Status
from probe_matrix.core.text import one_line
from probe_matrix.lookup.checked import Soundness
from probe_matrix.output.failure import failure_text
from probe_matrix.plugin.baseline import Baseline
from probe_matrix.plugin.selection import ROOT
from probe_matrix.plugin.summary import as_text
from probe_matrix.spec.matrix import Matrix

_MAX_LISTED = 12
_MAX_ADVISED = 50  # Each remedy costs a look-up in the record.
_LETTERS = {
    Status.NO_KERNEL: "n",
    Status.REFUSED: "r",
    Status.CRASH: "c",
    Status.TIMEOUT: "t",
    Status.ABSENT: "a",
}


class Grader:
    def __init__(
        self, matrix: Matrix, environments: Sequence[Environment], baseline: Baseline | None
    ) -> None:
        self._matrix, self._baseline = matrix, baseline
        self._environments = {environment.id: environment for environment in environments}
        self._failed = 0

    def grade(self, report: pytest.TestReport, probed: Probed) -> None:
        cell = probed.cell
        reasons = self._objections(cell) + self._check_breaches(cell)
        if probed.loss is Loss.WORKER:
            report.outcome, report.longrepr = "failed", as_text(cell.message or "")
        elif reasons:
            self._failed += 1
            release = self._environments[cell.environment].release
            text = failure_text(cell, reasons, release, self._failed <= _MAX_ADVISED)
            report.outcome, report.longrepr = "failed", as_text(text)
        elif cell.status in NO_VERDICT:
            report.outcome = "skipped"
            report.longrepr = (ROOT, 0, as_text(f"Skipped: {cell.status}: {_why_skipped(cell)}"))

    def failures_among(self, kept: Sequence[Cell]) -> list[str]:
        """Resumed cells have no pytest item in this run, but must still be able to fail it."""
        lines = [
            f"{cell.op} on {cell.key} with {cell.dtype}: {reason}"
            for cell in kept
            for reason in self._objections(cell)
        ]
        lines += [line for cell in kept for line in self._check_breaches(cell)]
        listed = [one_line(line) for line in lines[:_MAX_LISTED]]
        if len(lines) > _MAX_LISTED:
            listed.append(f"and {len(lines) - _MAX_LISTED:,} more of the kept cells")
        return listed

    def _objections(self, cell: Cell) -> list[str]:
        """How the cell breaks a rule on its status, and whether it is a regression."""
        environment = self._environments[cell.environment]
        objections = []
        expectation = self._matrix.expectation(cell, environment)
        if expectation and (breach := expectation.breach(cell)):
            objections.append(breach)
        if self._baseline and (regression := self._baseline.regression(cell, environment)):
            objections.append(regression)
        return objections

    def _check_breaches(self, cell: Cell) -> list[str]:
        return self._matrix.check_breaches(cell, self._environments[cell.environment])


def passing_mark(cell: Cell) -> tuple[str, str] | None:
    """The letter and the word that pytest prints for a cell that is anything but a plain `ok`."""
    if Soundness.of(cell) is Soundness.WRONG:
        return "w", "WRONG-RESULT"
    for result in cell.under:
        if result.outcome is Outcome.WRONG:
            return "w", f"WRONG-UNDER-{result.transform.upper()}"
    if cell.fallback:
        return "f", "CPU-FALLBACK"
    if cell.status in _LETTERS:
        return _LETTERS[cell.status], cell.status.upper()
    return None


def _why_skipped(cell: Cell) -> str:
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
