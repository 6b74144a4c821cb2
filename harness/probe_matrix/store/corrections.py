"""Lets a later run on a device correct what the record holds from that same device.

A merge keeps the failure, because machines may differ. But a failure that the same device no longer
shows came from a recipe or a rule that has since been mended, and would otherwise stay for ever.
A correction only takes a failure back: a new failure is a disagreement like any other.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Device, Environment, Results
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import Transform, TransformResult
from probe_matrix.store.merge import accelerator_cells, is_executed_verdict, is_worse
from probe_matrix.store.transformed import was_prevented


@dataclass(frozen=True)
class Correction:
    cell: Cell
    check: Check | Transform | None  # None if the status itself was corrected.
    was: Status | Outcome
    now: Status | Outcome


class Corrections:
    """Serves one command. Its inputs have no order in time, so none of them corrects another."""

    def __init__(self, any_device: bool = False) -> None:
        self._any_device = any_device
        self._merged: set[tuple[str, CellId]] = set()  # By release.

    def make_room(self, recorded: Results, later: Results) -> tuple[Results, list[Correction]]:
        """The recorded release without the failures that `later` takes back, and those."""
        cells = {cell.id: cell for cell in recorded.cells}
        corrections: list[Correction] = []
        for home in recorded.environments:
            for environment in (it for it in later.environments if it.release == home.release):
                for cell in accelerator_cells(later, environment):
                    cell = cell._replace(environment=home.id)
                    stored = cells.get(cell.id)
                    if stored and self._may_correct(stored, home, environment):
                        cells[cell.id], found = _corrected(stored, cell)
                        corrections += found
                    self._merged.add((home.release, cell.id))
        return replace(recorded, cells=list(cells.values())), corrections

    def _may_correct(self, stored: Cell, home: Environment, later: Environment) -> bool:
        if not is_executed_verdict(stored) or (home.release, stored.id) in self._merged:
            return False
        # A cell does not name its card, so the record must know of no other one of that type.
        ours, theirs = (_devices(it, stored.device) for it in (home, later))
        return self._any_device or (len(ours) == 1 and ours == theirs)


def _devices(environment: Environment, device_type: str) -> set[Device]:
    return {it for it in environment.devices if it.type == device_type}


def _corrected(stored: Cell, later: Cell) -> tuple[Cell, list[Correction]]:
    """What `later` is then merged with. It still differs where `later` has a new failure."""
    if is_worse(later.status, stored.status):
        return stored, []
    if later.status is not stored.status:
        return later, [Correction(later, None, stored.status, later.status)]
    is_same_call = (stored.recipe, stored.variant) == (later.recipe, later.variant)
    checks, corrections = [], []
    for old in stored.checks:
        new = later.check(old.check)
        if new is None:
            # The script of a check follows from the recipe, so it cannot outlive that.
            checks += [old] if is_same_call else []
        elif old.failed and not new.could_have_found(old) and not new.failed:
            checks.append(old)  # See Note [Editions of the checks].
        elif old.failed and is_worse(old.outcome, new.outcome):
            corrections.append(Correction(later, old.check, old.outcome, new.outcome))
        elif old.outcome is not new.outcome:
            checks.append(old)
    under, taken_back = _corrected_transforms(stored, later, is_same_call)
    return later._replace(checks=tuple(checks), under=under), corrections + taken_back


def _corrected_transforms(
    stored: Cell, later: Cell, is_same_call: bool
) -> tuple[tuple[TransformResult, ...], list[Correction]]:
    kept, corrections = [], []
    for old in stored.under:
        new = later.result_under(old.transform)
        if new is None or was_prevented(new):
            kept += [old] if is_same_call else []
        elif old.failed and is_worse(old.outcome, new.outcome):
            corrections.append(Correction(later, old.transform, old.outcome, new.outcome))
        elif old.outcome is not new.outcome:
            kept.append(old)
    return tuple(kept), corrections
