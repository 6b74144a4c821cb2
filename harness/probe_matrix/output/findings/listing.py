"""Makes the list that people read: one finding for each cause, in a table for each kind."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.dtypes import dtype_order
from probe_matrix.core.keys import key_order
from probe_matrix.core.opnames import base_name
from probe_matrix.core.results import Results
from probe_matrix.core.text import count
from probe_matrix.output.findings.causes import SameCause, by_cause
from probe_matrix.output.findings.defects import Defect, DefectKind, ReleaseFindings
from probe_matrix.output.findings.releases import OtherReleases, Timeline

# Gives what other releases have for these overloads, on these keys and dtypes.
LookUp = Callable[[Collection[str], Collection[str], Collection[str]], Iterable[Results]]

_MOST_NAMES = 5  # Of a finding's other calls.


@dataclass(frozen=True)
class Finding:
    cause: SameCause
    timeline: Timeline

    @property
    def lead(self) -> Defect:
        return self.cause.defects[0]

    @property
    def keys(self) -> str:
        return ", ".join(sorted({it.cell.key for it in self.cause.defects}, key=key_order))

    @property
    def dtypes(self) -> str:
        return ", ".join(sorted({it.cell.dtype for it in self.cause.defects}, key=dtype_order))

    @property
    def other_calls(self) -> list[str]:
        """A few of them, without their overloads. The kernel that they end in comes first."""
        defects = (self.lead, self.cause.origin, *self.cause.defects)
        return list(dict.fromkeys(base_name(it.cell.op) for it in defects))[1:][:_MOST_NAMES]

    @property
    def extent(self) -> str:
        """How many calls it stands for, and whether people make one of them."""
        calls = count(len({it.cell.op for it in self.cause.defects}), "call")
        return calls if self.cause.is_public else f"{calls}, private"


@dataclass(frozen=True)
class FindingList:
    of_release: ReleaseFindings
    findings: Sequence[Finding]

    def tables(self) -> dict[str, list[Finding]]:
        """By their titles."""
        tables = {kind.value: self._of(kind) for kind in DefectKind}
        if not self.of_release.has_metadata_checks:
            del tables[DefectKind.METADATA.value]
        if not self.of_release.has_transforms:
            del tables[DefectKind.TRANSFORMED.value]
        return tables

    def _of(self, *kinds: DefectKind) -> list[Finding]:
        return [it for it in self.findings if it.lead.kind in kinds]

    @property
    def summary(self) -> str:
        wrong = self._of(DefectKind.ORDINARY, DefectKind.PARTICULAR)
        crashes, metadata = self._of(DefectKind.CRASH), self._of(DefectKind.METADATA)
        of_metadata = "Schemas and fake kernels were not checked."
        if self.of_release.has_metadata_checks:
            of_metadata = f"In {len(metadata):,} more, a schema or fake kernel misstates its call."
        of_transforms = "No call was compiled, exported or otherwise transformed."
        if self.of_release.has_transforms:
            number = len(self._of(DefectKind.TRANSFORMED))
            of_transforms = f"In {number:,} more, a call goes wrong only under a transform."
        return (
            f"These are {count(len(wrong), 'finding')} of a wrong result, and {len(crashes):,} of "
            f"a call that kills the process or never returns. {of_transforms} {of_metadata} A row "
            "stands for the calls and dtypes that go wrong alike in one operator, and is led by "
            "the most public."
        )

    def to_json(self, source: Sequence[str]) -> dict[str, Any]:
        """`findings` has each call, and `cause` there is an index into `causes`."""
        causes, calls = [], []
        for number, finding in enumerate(self.findings):
            cause = finding.cause
            causes.append(
                {
                    **finding.lead.to_json(source),
                    "kind": finding.lead.kind.name.lower(),
                    "public": cause.is_public,
                    "origin": cause.origin.cell.op,
                    **finding.timeline.to_json(),
                }
            )
            calls += [{**it.to_json(source), "cause": number} for it in cause.defects]
        return {"findings": calls, "causes": causes, "gaps": self.of_release.gaps}


def listed(of_release: ReleaseFindings, recipe_index: RecipeIndex, look_up: LookUp) -> FindingList:
    torch = of_release.environments[0].torch
    planner = CallPlanner(recipe_index, SchemaIndex(of_release.schemas), torch)
    causes = by_cause(of_release.defects, planner, of_release.reaches)
    # Reading every call of a finding in every release would take many seconds.
    witnesses = [(it.defects[0], it.origin) for it in causes]
    cells = [defect.cell for pair in witnesses for defect in pair]
    wanted = {it.op for it in cells}, {it.key for it in cells}, {it.dtype for it in cells}
    others = OtherReleases(of_release.release, look_up(*wanted) if cells else ())
    timelines = map(others.timeline, witnesses)
    return FindingList(of_release, [Finding(*it) for it in zip(causes, timelines, strict=True)])
