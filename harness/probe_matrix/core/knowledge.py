"""How much a cell knows of its call, for choosing between two cells about the same one."""

from __future__ import annotations

from probe_matrix.core.cell import Cell
from probe_matrix.core.status import NO_VERDICT, Evidence, Status

_VERDICT_RANKS = {
    Evidence.INFERRED: 3,
    Evidence.DISPATCHER: 4,
    Evidence.DRY_RUN: 5,
    Evidence.EXECUTED: 6,
}


def knowledge(cell: Cell) -> int:
    """Ranks the cells for one call: a higher number means stronger evidence."""
    if cell.evidence is Evidence.DECLARED:
        return 1
    if cell.status in NO_VERDICT and not cell.is_accepted:
        # A call that ended without a verdict, as on a GPU out of memory, ranks lowest.
        return 2 if cell.status is Status.REGISTERED else 0
    return _VERDICT_RANKS[cell.evidence]
