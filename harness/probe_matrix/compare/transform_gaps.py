"""Says under which transforms a comparison did not look, as `gaps.py` does for calls and checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum

from probe_matrix.compare.gaps import cells_text
from probe_matrix.compare.transform_rules import UNAVAILABLE
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.status import Status
from probe_matrix.core.text import first_line
from probe_matrix.core.transforms import (
    ALL_TRANSFORMS,
    Transform,
    TransformReason,
    TransformResult,
)


class TransformGap(Enum):
    """Each value is the sentence for it. `why` is the reason for which its example was skipped."""

    SKIPPED_NOW = (
        "Tried under {under} in {old}, but skipped in {new}{why}, so a failure there raises no "
        "alert: {cells}."
    )
    UNTRIED_NOW = (
        "Tried under {under} in {old}, but not in {new}, so a failure there raises no alert: "
        "{cells}."
    )
    SKIPPED_BEFORE = (
        "Tried under {under} in {new}, but skipped in {old}{why}, so not compared: {cells}."
    )
    UNTRIED_BEFORE = "Tried under {under} in {new}, but not in {old}, so not compared: {cells}."
    NO_ANSWER = "Neither side has an answer under {under}{why}, so not compared: {cells}."


@dataclass
class _Cells:
    """Those of one gap. The example is the first of them, with the reason for its skip."""

    number: int = 0
    transforms: set[Transform] = field(default_factory=set)
    example: Cell | None = None
    why: str = ""

    def add(self, cell: Cell, transforms: Collection[Transform], why: str = "") -> None:
        self.number += 1
        self.transforms.update(transforms)
        if self.example is None or cell.order < self.example.order:
            self.example, self.why = cell, why

    def update(self, other: _Cells) -> None:
        if other.example:
            self.add(other.example, other.transforms, other.why)
            self.number += other.number - 1

    @property
    def names(self) -> str:
        *first, last = [it.value for it in ALL_TRANSFORMS if it in self.transforms]
        return f"{', '.join(first)} or {last}" if first else last


class TransformGaps:
    """`asked` are the transforms that the reader asked about, even if no side tried them."""

    def __init__(self, asked: Collection[Transform] = ()) -> None:
        self._asked = asked
        self._found: dict[TransformGap, _Cells] = defaultdict(_Cells)
        self._lost = _Cells()

    def add_pair(self, old: Cell, new: Cell) -> None:
        if not (old.under or new.under or self._asked):
            return
        if old.status is not Status.OK or new.status is not Status.OK:
            return
        found: dict[TransformGap, dict[Transform, str]] = defaultdict(dict)
        for transform in ALL_TRANSFORMS:
            before, after = old.result_under(transform), new.result_under(transform)
            is_asked = transform in self._asked and transform.applies(new.id.target.key, new.dtype)
            if gap := _gap(before, after, is_asked):
                found[gap][transform] = _why_skipped(after) or _why_skipped(before)
        for gap, reasons in found.items():
            self._found[gap].add(new, reasons, next(iter(reasons.values())))
        if lost := [*found[TransformGap.SKIPPED_NOW], *found[TransformGap.UNTRIED_NOW]]:
            self._lost.add(new, lost)

    def update(self, other: TransformGaps) -> None:
        """Adds the cells that `other` has counted."""
        for gap, cells in other._found.items():
            self._found[gap].update(cells)
        self._lost.update(other._lost)

    def sentences(self, old_name: str, new_name: str) -> list[str]:
        sentences = []
        for gap in TransformGap:
            found = self._found.get(gap)
            if found and found.example:
                cells = cells_text(found.number, found.example)
                why = f" ({found.why})" if found.why else ""
                names = {"old": old_name, "new": new_name, "under": found.names}
                sentences.append(gap.value.format(**names, why=why, cells=cells))
        return sentences

    def reservation(self) -> str | None:
        """For the line that says "no regressions": the old answers that were not renewed."""
        if not self._lost.number:
            return None
        return f"{self._lost.number:,} not under {self._lost.names}"


def is_answer(result: TransformResult | None) -> bool:
    return result is not None and result.outcome is not Outcome.SKIPPED


def _gap(
    before: TransformResult | None, after: TransformResult | None, is_asked: bool
) -> TransformGap | None:
    if is_answer(before) and is_answer(after):
        return None
    if is_answer(before):
        return TransformGap.SKIPPED_NOW if after else TransformGap.UNTRIED_NOW
    if is_answer(after):
        return TransformGap.SKIPPED_BEFORE if before else TransformGap.UNTRIED_BEFORE
    if after and after.reason is TransformReason.NOT_DIFFERENTIABLE:
        return None  # There is nothing to know.
    is_unavailable = after is not None and after.reason in UNAVAILABLE
    return TransformGap.NO_ANSWER if is_asked or is_unavailable else None


def _why_skipped(result: TransformResult | None) -> str:
    if result is None or result.outcome is not Outcome.SKIPPED:
        return ""
    return first_line(result.message).rstrip(".")
