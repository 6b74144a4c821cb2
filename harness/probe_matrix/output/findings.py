"""A Markdown page of the calls that return a wrong result or crash, each with its script."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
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
        check = self.result.check if self.result else Check.VALUES
        return "the backward pass" if check is Check.BACKWARD else INPUTS.get(check, "")

    def command(self, source: Sequence[str]) -> str:
        cell = self.cell
        words = ["probe-matrix", "repro", cell.op, "--key", cell.key]
        words += ["--dtype", cell.dtype] if cell.dtype != cell.id.target.key.default_dtype else []
        words += ["--engine", cell.engine] if cell.engine else []
        words += ["--check", self.result.check.value] if self.result else []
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


def gaps(results: Results, listed: Sequence[Environment]) -> list[str]:
    """What a page about these environments does not cover, although a reader may think so."""
    ids = {it.id for it in listed}
    ran = [it for it in results.cells if it.environment in ids and it.status is Status.OK]
    others = sorted({it.release for it in results.environments if it.id not in ids})
    lines = []
    if unchecked := sum(not it.checks for it in ran):
        lines.append(f"No result was checked for {count(unchecked, 'call')} that ran.")
    if results.partial:
        lines.append("The run stopped before its end.")
    if others:
        lines.append(f"The results of torch {', '.join(others)} are not listed.")
    return lines


def page(
    found: Sequence[Defect],
    environments: Sequence[Environment],
    source: Sequence[str],
    left_out: Sequence[str],
) -> str:
    """`source` are the options with which `repro` finds the same cells."""
    machines = ", and on ".join(escape(describe(it)) for it in environments)
    crashes = [it for it in found if it.is_crash]
    wrong = [it for it in found if not it.is_crash]
    lines = [
        f"# Wrong results and crashes in torch {escape(environments[0].release)}",
        "",
        *(line for gap in left_out for line in (escape(gap), "")),
        f"These are {count(len(wrong), 'call')} that returned a wrong result, and",
        f"{count(len(crashes), 'call')} that killed the process or never returned.",
        "A row stands for the overloads and dtypes of one operator. Its command prints a script",
        "that needs only torch and shows the fault. Run it as `COMMAND > bug.py; python bug.py`.",
        "",
        f"`probe-matrix findings` wrote this page from a run on {machines}.",
    ]
    for title, chosen in (
        ("Wrong results on ordinary inputs", [it for it in wrong if not it.inputs]),
        ("Wrong results on other inputs", [it for it in wrong if it.inputs]),
        ("Crashes", crashes),
    ):
        lines += ["", f"## {title}", "", *(_table(chosen, source) if chosen else ["None."])]
    return "\n".join(lines) + "\n"


def _table(found: Sequence[Defect], source: Sequence[str]) -> Iterator[str]:
    rows: dict[tuple[Any, ...], list[Defect]] = {}
    for it in found:
        rows.setdefault((key_order(it.cell.key), base_name(it.cell.op), it.inputs), []).append(it)
    yield "| operator | key | dtypes | what happens | script |"
    yield "| --- | --- | --- | --- | --- |"
    for (_, operator, inputs), members in sorted(rows.items()):
        first = min(members, key=lambda it: (len(it.command(source)), it.cell.order))
        dtypes = ", ".join(sorted({it.cell.dtype for it in members}))
        said = f"with {inputs}: {first.message}" if inputs else first.message
        fields = _code(operator), escape(first.cell.key), escape(dtypes), escape(said)
        yield f"| {' | '.join(fields)} | {_code(first.command(source))} |"


def _code(text: str) -> str:
    return escape(text) if set("`|\\") & set(text) else f"`{one_line(text)}`"
