"""The mark and the scorecard of every cell of every release, as rows that operators share.

The page opens with the newest release's. It loads those of the others when a view needs them, so
the first view does not grow with the number of releases.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, cast

from probe_matrix.output.site.builds import NOT_PROBED, SiteBuild, SiteColumn
from probe_matrix.output.site.checks import UNCHECKED, Scorecard
from probe_matrix.output.site.numbering import Numbering
from probe_matrix.output.site.transforms import TransformTable


class MarkTable:
    def __init__(
        self,
        builds: Sequence[SiteBuild],
        absences: Sequence[Mapping[str, str]],
        ops: Sequence[str],
        targets: Sequence[SiteColumn],
    ) -> None:
        """`builds` are oldest first, and each has its `absences`: a letter for what it lacks."""
        self._ops, self._targets = ops, targets
        self._marks, self._scorecard_rows = Numbering(), Numbering({(): 0})
        self._scorecards = Numbering({UNCHECKED: 0})
        self._words = Numbering()
        self._written = 0, 0, 0, 0
        self._probed = dict.fromkeys(ops, 0)  # A bit for each target.
        newest_first = list(zip(builds, absences, strict=True))[::-1]
        numbers = [self._numbers(*it) for it in newest_first[:1]]
        self.newest = self._part([[], *numbers])
        numbers += [self._numbers(*it) for it in newest_first[1:]]
        self.earlier = self._part(numbers)
        self.transforms = TransformTable([build.transforms for build in builds], ops)
        under = [self.transforms.rows(build.transforms) for build, _ in newest_first]
        self.newest["under"], self.earlier["under"] = under[:1], under[1:]

    def ever_probed(self, op: str) -> str:
        """For each target, `1` if any release has a cell of `op`."""
        return f"{self._probed[op]:0{len(self._targets)}b}"

    def _numbers(self, build: SiteBuild, absences: Mapping[str, str]) -> list[int]:
        """For each operator, the number of its row of marks and of its row of scorecards."""
        own = {target: place for place, target in enumerate(build.targets)}
        places = [own.get(target, -1) for target in self._targets]
        aligned = {
            row: "".join([NOT_PROBED if place < 0 else row[place] for place in places])
            for row in set(build.marks.values())
        }
        bits = {
            row: int("".join(["0" if it == NOT_PROBED else "1" for it in letters]), 2)
            for row, letters in aligned.items()
        }
        numbers = []
        for op in self._ops:
            row, cards = build.marks.get(op, ""), build.scorecards.get(op, {})
            self._probed[op] |= bits.get(row, 0)
            letters = aligned.get(row) or NOT_PROBED * len(places)
            card_row = [self._scorecards[cards.get(it, UNCHECKED)] for it in places if cards]
            numbers.append(self._marks[letters + absences.get(op, NOT_PROBED)])
            numbers.append(self._scorecard_rows[tuple(card_row)])
        return numbers

    def _numbered(self, card: Scorecard) -> list[Any]:
        words = self._words
        caveats, remarks = ([words[it] for it in own] for own in (card.caveats, card.remarks))
        flag = int(card.is_independent)
        return [card.letters, card.editions, flag, words[card.agreement], caveats, remarks]

    def _part(self, numbers: Sequence[list[int]]) -> dict[str, Any]:
        """The rows that are new since the last part, and each build after the first of `numbers`.

        A build has -1 wherever it is as the one before it.
        """
        marks, rows, cards, words = self._written
        all_cards = cast("list[Scorecard]", list(self._scorecards))
        new_cards = [self._numbered(it) for it in all_cards[cards:]]
        self._written = (
            len(self._marks),
            len(self._scorecard_rows),
            len(all_cards),
            len(self._words),
        )
        return {
            "marks": list(self._marks)[marks:],
            "scorecard_rows": list(self._scorecard_rows)[rows:],
            "scorecards": new_cards,
            "words": list(self._words)[words:],
            "builds": [
                [-1 if a == b else b for a, b in zip(later, own, strict=True)] if later else own
                for later, own in pairwise(numbers)
            ],
        }
