"""The calls of one release that return a wrong result or crash, each with its script.

`probe-matrix findings` prints them as Markdown, and the site has the same tables as a page.
"""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from probe_matrix.checks.registry import INPUTS, Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_order
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.text import count, first_line, one_line
from probe_matrix.output.escaping import escape
from probe_matrix.output.labels import describe


class Defect(NamedTuple):
    cell: Cell
    result: CheckResult | None  # None where the cell's own call crashed or never returned.

    @property
    def is_crash(self) -> bool:
        return not self.result or self.result.outcome is Outcome.CRASH

    @property
    def message(self) -> str:
        return first_line((self.result or self.cell).message)

    @property
    def inputs(self) -> str:
        """In words, what it takes to go wrong. Empty for ordinary inputs."""
        check = self.result.check if self.result else Check.VALUES
        if check is Check.BACKWARD:
            return "the backward pass"
        return INPUTS.get(check, "")

    def command(self, source: Sequence[str]) -> str:
        """`source` are the options with which `repro` finds the same cell."""
        cell = self.cell
        words = ["probe-matrix", "repro", cell.op, "--key", cell.key]
        if cell.dtype != cell.id.target.key.default_dtype:
            words += ["--dtype", cell.dtype]
        if cell.engine:
            words += ["--engine", cell.engine]
        if self.result:
            words += ["--check", self.result.check.value]
        return one_line(shlex.join([*words, *source]))

    def to_json(self, source: Sequence[str]) -> dict[str, Any]:
        return {
            **self.cell.id._asdict(),
            "check": self.result and self.result.check.value,
            "outcome": (Outcome.CRASH if self.is_crash else Outcome.WRONG).value,
            "message": (self.result or self.cell).message,
            "command": self.command(source),
        }


def defects(cells: Sequence[Cell]) -> Iterator[Defect]:
    """What goes wrong on ordinary values is not listed again for each other kind of input."""
    for cell in cells:
        # A process that dies in a dry run may have died of the stand-in for the CUDA runtime.
        if cell.status in (Status.CRASH, Status.TIMEOUT) and cell.evidence is not Evidence.DRY_RUN:
            yield Defect(cell, None)
        results = [it for it in cell.checks if it.outcome in (Outcome.WRONG, Outcome.CRASH)]
        ordinary = [it for it in results if it.check is Check.VALUES]
        yield from (Defect(cell, it) for it in ordinary or results)


class FindingRow(NamedTuple):
    """The overloads and dtypes of one operator that go wrong on one key, with one kind of input."""

    operator: str
    dtypes: str
    example: Defect  # The one with the shortest command.

    @property
    def what_happens(self) -> str:
        if self.example.inputs:
            return f"with {self.example.inputs}: {self.example.message}"
        return self.example.message


@dataclass(frozen=True)
class ReleaseFindings:
    environments: Sequence[Environment]  # All of one release.
    defects: Sequence[Defect]
    gaps: Sequence[str]  # What the list does not cover, although a reader may think so.

    @property
    def release(self) -> str:
        return self.environments[0].release

    @property
    def machines(self) -> str:
        return ", and on ".join(map(describe, self.environments))

    @property
    def wrong(self) -> list[Defect]:
        return [it for it in self.defects if not it.is_crash]

    @property
    def crashes(self) -> list[Defect]:
        return [it for it in self.defects if it.is_crash]

    def tables(self) -> dict[str, list[FindingRow]]:
        """By their titles."""
        return {
            "Wrong results on ordinary inputs": _rows([it for it in self.wrong if not it.inputs]),
            "Wrong results on other inputs": _rows([it for it in self.wrong if it.inputs]),
            "Crashes": _rows(self.crashes),
        }


def findings_of(results: Results, release: str) -> ReleaseFindings:
    environments = [it for it in results.environments if it.release == release]
    ids = {it.id for it in environments}
    cells = [it for it in results.cells if it.environment in ids]
    gaps = []
    if unchecked := sum(it.status is Status.OK and not it.checks for it in cells):
        gaps.append(f"No result was checked for {count(unchecked, 'call')} that ran.")
    if results.partial:
        gaps.append("The run stopped before its end.")
    if others := sorted({it.release for it in results.environments} - {release}):
        gaps.append(not_listed(others))
    return ReleaseFindings(environments, list(defects(cells)), gaps)


def not_listed(releases: Sequence[str]) -> str:
    return f"The results of torch {', '.join(releases)} are not listed."


def _rows(found: Sequence[Defect]) -> list[FindingRow]:
    groups = defaultdict(list)
    for it in found:
        groups[key_order(it.cell.key), base_name(it.cell.op), it.inputs].append(it)
    rows = []
    for (_, operator, _), members in sorted(groups.items()):
        example = min(members, key=lambda it: (len(it.command(())), it.cell.order))
        dtypes = ", ".join(sorted({it.cell.dtype for it in members}))
        rows.append(FindingRow(operator, dtypes, example))
    return rows


def markdown(findings: ReleaseFindings, source: Sequence[str]) -> str:
    """`source` are the options with which `repro` finds the same cells."""
    lines = [f"# Wrong results and crashes in torch {escape(findings.release)}", ""]
    for gap in findings.gaps:
        lines += [escape(gap), ""]
    lines += [
        f"These are {count(len(findings.wrong), 'call')} that returned a wrong result, and",
        f"{count(len(findings.crashes), 'call')} that killed the process or never returned.",
        "A row stands for the overloads and dtypes of one operator. Its command prints a script",
        "that needs only torch and shows the fault. Run it as `COMMAND > bug.py; python bug.py`.",
        "",
        f"`probe-matrix findings` wrote this page from a run on {escape(findings.machines)}.",
    ]
    for title, rows in findings.tables().items():
        lines += ["", f"## {title}", "", *_table(rows, source)]
    return "\n".join(lines) + "\n"


def _table(rows: Sequence[FindingRow], source: Sequence[str]) -> Iterator[str]:
    if not rows:
        yield "None."
        return
    yield "| operator | key | dtypes | what happens | script |"
    yield "| --- | --- | --- | --- | --- |"
    for row in rows:
        words = map(escape, (row.example.cell.key, row.dtypes, row.what_happens))
        fields = _code(row.operator), *words, _code(row.example.command(source))
        yield f"| {' | '.join(fields)} |"


def _code(text: str) -> str:
    return escape(text) if set("`|\\") & set(text) else f"`{one_line(text)}`"
