"""The data of the Overview: how many overloads run on each key, and which kernels stop the rest."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.status import Evidence, Status
from probe_matrix.output.site.looks import status_word
from probe_matrix.output.site.numbering import members
from probe_matrix.output.site.rows import OperatorRows
from probe_matrix.output.site.survey import SiteSurvey
from probe_matrix.store.index import callers_by_callee

# What is counted beside each status word. A key is not probed where no cell has a verdict.
_ANSWERED, _CHECKED, _FAULTY = "answered", "checked", "faulty"
_UNANSWERED = (Status.NOT_BUILT, Status.NOT_APPLICABLE, Status.ABSENT)


class Stop(NamedTuple):
    op: str
    kernel: str
    builds: int
    is_executed: bool
    is_refusal: bool


@dataclass
class KeyTotals:
    """Of each key's usual dtype."""

    counts: Counter[tuple[str, str, int]] = field(default_factory=Counter)  # Key, word and builds.
    stops: dict[str, list[Stop]] = field(default_factory=dict)

    def add(self, survey: SiteSurvey, operator: OperatorRows) -> None:
        for row in operator.rows:
            key = row.column.key
            if row.column != survey.usual_columns[key]:
                continue
            for cell, builds, _ in row.stretches:
                if not is_python_call(cell.op) and cell.status not in _UNANSWERED:
                    words = [_ANSWERED, status_word(cell)]
                    words += [_CHECKED] if cell.checks else []
                    words += [_FAULTY] if cell.faults else []
                    self.counts.update((key, word, builds) for word in words)
                if kernel := _kernel_that_stops(cell, survey.op_numbers):
                    how = cell.evidence is Evidence.EXECUTED, cell.status is Status.REFUSED
                    self.stops.setdefault(key, []).append(Stop(cell.op, kernel, builds, *how))

    def update(self, other: KeyTotals) -> None:
        self.counts.update(other.counts)
        for key, stops in other.stops.items():
            self.stops.setdefault(key, []).extend(stops)

    def charts(self, survey: SiteSurvey) -> list[tuple[str, list[Counter[str]]]]:
        """For each key and build, the number of overloads by word."""
        charts = {key: [Counter[str]() for _ in survey.builds] for key in survey.usual_columns}
        for (key, word, builds), number in sorted(self.counts.items()):
            for place in members(builds):
                charts[key][place][word] += number
        return list(charts.items())

    def blockers(self, survey: SiteSurvey, key: str) -> list[list[dict[str, Any]]]:
        """For each build, the kernels that stop the most overloads first."""
        by_kernel: list[dict[str, list[Stop]]] = [defaultdict(list) for _ in survey.builds]
        for stop in self.stops.get(key, ()):
            for place in members(stop.builds):
                by_kernel[place][stop.kernel].append(stop)
        return [_ranked(own, survey.op_numbers) for own in by_kernel]


def _kernel_that_stops(cell: Cell, known: Collection[str]) -> str | None:
    # A kernel for this key would not mend a call that fails on another key.
    if cell.failed_key not in (None, cell.key):
        return None
    if cell.status is Status.NO_KERNEL:
        return cell.failed_op or cell.op
    if cell.status is not Status.REFUSED or cell.evidence is Evidence.DECLARED:
        return None
    # An error such as "empty_strided not supported on quantized tensors" is all that names it.
    for name in callers_by_callee([cell]):
        if f"aten::{name}" in known:
            return f"aten::{name}"
    return cell.failed_op or cell.op


def _ranked(by_kernel: dict[str, list[Stop]], numbers: dict[str, int]) -> list[dict[str, Any]]:
    blockers = []
    for kernel, stops in by_kernel.items():
        overloads = [it for it in stops if not is_python_call(it.op)]
        # A kernel that refuses a call is as good as missing only if others depend on it.
        if all(it.is_refusal and it.op == kernel for it in overloads):
            overloads = []
        calls = [it for it in stops if is_python_call(it.op) and it.op != kernel]
        if overloads or calls:
            blockers.append(
                {
                    "kernel": kernel,
                    "overloads": sorted(numbers[it.op] for it in overloads),
                    "executed": sum(it.is_executed for it in overloads),
                    "calls": sorted(numbers[it.op] for it in calls),
                }
            )
    return sorted(blockers, key=lambda it: (-len(it["overloads"]), it["kernel"]))
