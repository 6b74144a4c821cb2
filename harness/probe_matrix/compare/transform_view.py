"""Narrows a comparison to some transforms, for `diff --under`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from probe_matrix.compare.pairing import Paired
from probe_matrix.compare.transform_gaps import TransformGaps, is_answer
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import Transform


class TransformView:
    """Notes which sides were probed under its transforms, so that an error can name the others."""

    def __init__(self, transforms: Collection[Transform], gaps: TransformGaps) -> None:
        self._transforms, self._gaps = transforms, gaps
        self._old_has_any = self._new_has_any = False
        self._new_has_ok = False

    def narrowed(self, found: Paired) -> Paired:
        """Only the cells that say something about the transforms, and only that much of each."""
        pairs = []
        for whole in found.pairs:
            old, new = map(self._cut, whole)
            self._old_has_any |= bool(old.under)
            self._new_has_any |= bool(new.under)
            self._new_has_ok |= new.status is Status.OK
            if _is_comparable(old, new):
                pairs.append((old, new))
            else:
                self._gaps.add_pair(old, new)
        arrivals = [(old, self._cut(new)) for old, new in found.arrivals]
        return replace(
            found,
            pairs=pairs,
            arrivals=[(old, new) for old, new in arrivals if _passes(new)],
            left=[cell for cell in map(self._cut, found.left) if cell.under],
            unmatched=[cell for cell in map(self._cut, found.unmatched) if cell.under],
        )

    def unprobed(self, old_name: str, new_name: str) -> str | None:
        """A sentence, if a side has none of the transforms on the cells that both have."""
        names = [] if self._old_has_any else [old_name]
        if self._new_has_ok and not self._new_has_any:
            names.append(new_name)
        if not names:
            return None
        subject = f"{names[0]} was" if len(names) == 1 else f"{old_name} and {new_name} were"
        return (
            f"{subject} not probed under {' or '.join(self._transforms)} on the cells that both "
            f"have, so nothing was compared; --probe-under={','.join(self._transforms)} probes that"
        )

    def _cut(self, cell: Cell) -> Cell:
        if cell.status is not Status.OK:
            return cell
        under = tuple(it for it in cell.under if it.transform in self._transforms)
        return cell._replace(checks=(), summaries=None, warnings=(), under=under)


def _is_comparable(old: Cell, new: Cell) -> bool:
    """A call that passed under a transform has lost that too, if it no longer runs at all."""
    if old.status is not Status.OK or new.status is not Status.OK:
        return _passes(old) or _passes(new)
    return any(is_answer(it) and is_answer(old.result_under(it.transform)) for it in new.under)


def _passes(cell: Cell) -> bool:
    return any(it.outcome is Outcome.PASSED for it in cell.under)
