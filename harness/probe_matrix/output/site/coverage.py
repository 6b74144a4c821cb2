"""The totals of each comparison, and what it could not compare."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from probe_matrix.compare.comparison import CellDifference
from probe_matrix.compare.gaps import Gaps
from probe_matrix.compare.pairing import most_alike_first
from probe_matrix.compare.processors import processor_note
from probe_matrix.compare.transform_gaps import TransformGaps
from probe_matrix.output.site.numbering import members
from probe_matrix.output.site.survey import SiteBuild, SiteSurvey

BuildPair = tuple[int, int]


@dataclass
class Coverage:
    """How many cells were compared, what they showed, and what they could not show."""

    compared: int = 0
    uncompared: int = 0
    groups: Counter[str] = field(default_factory=Counter)
    gaps: Gaps = field(default_factory=Gaps)
    transform_gaps: TransformGaps = field(default_factory=TransformGaps)

    def update(self, other: Coverage) -> None:
        self.compared += other.compared
        self.uncompared += other.uncompared
        self.groups.update(other.groups)
        self.gaps.update(other.gaps)
        self.transform_gaps.update(other.transform_gaps)

    def sentences(self, old: SiteBuild, new: SiteBuild) -> list[str]:
        names = name_of(old), name_of(new)
        partial = [
            f"{name_of(it)} is a partial run: it was stopped, or lacks a shard."
            for it in (old, new)
            if it.partial
        ]
        processor = processor_note(old.environment, new.environment, *names)
        gaps = *self.gaps.sentences(*names), *self.transform_gaps.sentences(*names)
        return [*partial, *gaps, *filter(None, [processor]), *self.gaps.notes()]


def name_of(build: SiteBuild) -> str:
    is_only_build = build.release.startswith(build.label)
    return f"torch {build.release if is_only_build else build.label}"


def neighbours(survey: SiteSurvey) -> list[BuildPair]:
    """Each build, after the most similar one of the release before it."""
    pairs = []
    for new, build in enumerate(survey.builds):
        if place := survey.releases.index(build.release):
            earlier = members(survey.builds_by_release[survey.releases[place - 1]])
            places = {survey.builds[it].environment: it for it in earlier}
            pairs.append((places[most_alike_first(places, build.environment)[0]], new))
    return pairs


@dataclass
class LedgerTotals:
    """What the feed and the heading of a comparison need, beside the entries."""

    by_pair: dict[BuildPair, Coverage] = field(default_factory=dict)
    regressions: dict[BuildPair, list[CellDifference]] = field(default_factory=dict)

    def update(self, other: LedgerTotals) -> None:
        for pair, coverage in other.by_pair.items():
            self.by_pair.setdefault(pair, Coverage()).update(coverage)
        for pair, differences in other.regressions.items():
            self.regressions.setdefault(pair, []).extend(differences)
