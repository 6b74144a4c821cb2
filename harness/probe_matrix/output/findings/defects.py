"""Each call of one release that returns a wrong result, crashes, or misstates what it does."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any, NamedTuple

from probe_matrix.checks.registry import INPUTS, Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.outcomes import CheckReason, CheckResult, Difference, Outcome
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.text import count, first_line, one_line
from probe_matrix.core.transforms import TransformResult
from probe_matrix.output.labels import describe
from probe_matrix.output.mismatch import Mismatch, mismatch_of

_OF_METADATA = (Check.SCHEMA, Check.FAKE)
_LONGEST_MESSAGE = 260  # A wrong result's numbers come last.


class DefectKind(Enum):
    """The values are the titles of the tables."""

    ORDINARY = "Wrong results on ordinary inputs"
    PARTICULAR = "Wrong results on other inputs"
    CRASH = "Crashes"
    TRANSFORMED = "Wrong results and crashes under a transform"
    METADATA = "Schemas and fake kernels that misstate the call"


class Defect(NamedTuple):
    cell: Cell
    result: CheckResult | None  # Of the check that found it, if one did.
    under: TransformResult | None = None  # Set if the call goes wrong only when it is transformed.

    @property
    def failure(self) -> CheckResult | TransformResult | None:
        """None where the cell's own call crashed or never returned."""
        return self.result or self.under

    @property
    def is_crash(self) -> bool:
        return not self.failure or self.failure.outcome is Outcome.CRASH

    @property
    def kind(self) -> DefectKind:
        if self.under:
            return DefectKind.TRANSFORMED
        if self.is_crash or not self.result:
            return DefectKind.CRASH
        if self.result.check in _OF_METADATA:
            return DefectKind.METADATA
        return DefectKind.ORDINARY if self.result.check is Check.VALUES else DefectKind.PARTICULAR

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.failure.arguments if self.failure else ()

    @property
    def difference(self) -> Difference | None:
        return self.failure.difference if self.failure else None

    @property
    def mismatch(self) -> Mismatch | None:
        if self.is_crash or not self.result or self.result.reason is CheckReason.UNREADABLE:
            return None
        return mismatch_of(self.result)

    @property
    def what_happens(self) -> str:
        """With what it takes to go wrong, unless the inputs are ordinary."""
        message = first_line((self.failure or self.cell).message, _LONGEST_MESSAGE)
        if self.under:
            return f"under {self.under.transform}: {message}"
        if not self.result:
            return message
        if self.arguments and self.is_crash:  # A wrong result's message starts with them.
            message = f"with {', '.join(self.arguments)}: {message}"
        if self.result.check is Check.BACKWARD:
            return f"in the backward pass: {message}"
        if self.arguments or self.result.check not in INPUTS:
            return message
        return f"with {INPUTS[self.result.check]}: {message}"

    @property
    def size(self) -> str:
        """Empty where the forms differ, and for results that were recorded without numbers."""
        difference = self.difference
        if difference is None or difference.largest is None:
            return ""
        elements = f"{difference.count:,} of {count(difference.of, 'element')}"
        if isinstance(difference.largest, str):
            return f"{elements}, with a NaN or an infinity"
        return f"{elements}, by up to {difference.largest:.3g}"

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
        if self.under:
            words += ["--under", self.under.transform.value]
        return one_line(shlex.join([*words, *source]))

    def to_json(self, source: Sequence[str]) -> dict[str, Any]:
        return {
            **self.cell.id._asdict(),
            "check": self.result and self.result.check.value,
            "under": self.under and self.under.transform.value,
            "outcome": (Outcome.CRASH if self.is_crash else Outcome.WRONG).value,
            "message": (self.failure or self.cell).message,
            "command": self.command(source),
            "arguments": list(self.arguments),
            "difference": self.difference and asdict(self.difference),
        }


def defects(cells: Iterable[Cell]) -> Iterator[Defect]:
    """What goes wrong on ordinary values is not listed again for each other kind of input."""
    for cell in cells:
        # A process that dies in a dry run may have died of the stand-in for the CUDA runtime.
        if cell.status in (Status.CRASH, Status.TIMEOUT) and cell.evidence is not Evidence.DRY_RUN:
            yield Defect(cell, None)
        found = [Defect(cell, it) for it in cell.faults if it.outcome is not Outcome.FAILS]
        ordinary = next((it for it in found if it.result and it.result.check is Check.VALUES), None)
        for defect in found:
            is_alike = ordinary and defect.is_crash == ordinary.is_crash
            if defect is ordinary or not is_alike or defect.kind is DefectKind.METADATA:
                yield defect
        for under in cell.under:
            if under.outcome in (Outcome.WRONG, Outcome.CRASH):
                yield Defect(cell, None, under)


@dataclass(frozen=True)
class ReleaseFindings:
    environments: Sequence[Environment]  # All of one release.
    defects: Sequence[Defect]
    gaps: Sequence[str]  # What the list does not cover, although a reader may think so.
    schemas: Mapping[str, str]
    reaches: Mapping[str, tuple[str, ...]]  # What the composites among the defects end in.
    # Without these, an empty table would look like good news.
    has_metadata_checks: bool
    has_transforms: bool

    @property
    def release(self) -> str:
        return self.environments[0].release

    @property
    def machines(self) -> str:
        return ", and on ".join(map(describe, self.environments))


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
    found = list(defects(cells))
    schemas = {op: it for name in sorted(ids) for op, it in results.schemas.get(name, {}).items()}
    reaches = composites_among(cells, {it.cell.op for it in found})
    is_asked = any(it.check in _OF_METADATA for cell in cells for it in cell.checks)
    has_transforms = any(cell.under for cell in cells)
    schemas = schemas if found else {}
    return ReleaseFindings(environments, found, gaps, schemas, reaches, is_asked, has_transforms)


def composites_among(cells: Iterable[Cell], ops: set[str]) -> dict[str, tuple[str, ...]]:
    """What they end in. Only the cells of a device that was not there say so of an operator."""
    followed = (it for it in cells if it.reaches and it.op in ops and not is_python_call(it.op))
    return {cell.op: cell.reaches for cell in followed}


def not_listed(releases: Sequence[str]) -> str:
    return f"The results of torch {', '.join(releases)} are not listed."
