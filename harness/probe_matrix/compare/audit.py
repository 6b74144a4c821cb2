"""Compares what is said of cells without their device with the same cells, executed on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.status import Evidence, Kernel, Status, Word
from probe_matrix.core.text import first_line, one_line
from probe_matrix.lookup.support import verdict
from probe_matrix.store.merge import is_executed_verdict

MIN_RIGHT = 0.97  # Of the claims that cannot be certain.


class Claim(Word):
    MISSING = "no-kernel, from the dispatcher"
    INFERRED = "no-kernel, inferred"
    OWN = "registered, own kernel"
    RESOLVED = "registered, resolved"
    ACCEPTED = "accepted by the dry run"
    REJECTED = "rejected by the dry run"


_UNCERTAIN = {
    Claim.INFERRED: "inferred failures",
    Claim.ACCEPTED: "calls that the dry run accepted",
    Claim.REJECTED: "calls that the dry run rejected",
}


@dataclass
class Score:
    """Counts the derived cells with one claim. Only those with an executed verdict are compared."""

    compared: int = 0
    ran: int = 0
    wrong: list[tuple[Cell, Cell]] = field(default_factory=list)  # Derived, and executed.

    @property
    def right(self) -> int:
        return self.compared - len(self.wrong)


class Audit:
    def __init__(self, derived: Iterable[Cell], executed: Iterable[Cell]) -> None:
        """`derived` may hold a call twice: derived from the dispatcher, and from a dry run."""
        truth = {_call(cell): cell for cell in executed if is_executed_verdict(cell)}
        self.scores: dict[tuple[str, Claim], Score] = {}
        for cell in derived:
            claim, real = _claim_of(cell), truth.get(_call(cell))
            if claim and real and _is_same_call(cell, real):
                score = self.scores.setdefault((cell.key, claim), Score())
                score.compared += 1
                score.ran += real.status is Status.OK
                if _contradicts(real, claim):
                    score.wrong.append((cell, real))

    def total(self, claim: Claim) -> Score:
        parts = [score for (_, own), score in self.scores.items() if own is claim]
        wrong = [pair for score in parts for pair in score.wrong]
        return Score(sum(it.compared for it in parts), sum(it.ran for it in parts), wrong)

    def objections(self) -> Iterator[str]:
        """Why the audit fails. All dispatcher claims must be right, and most of the others."""
        if not self.scores:
            yield "no derived cell could be compared with an executed one"
        for claim in (Claim.MISSING, Claim.OWN):
            if wrong := len(self.total(claim).wrong):
                yield f'the device contradicts {wrong:,} of the cells that say "{claim}"'
        for claim, what in _UNCERTAIN.items():
            score = self.total(claim)
            if score.right < MIN_RIGHT * score.compared:
                yield (
                    f"{score.right:,} of {score.compared:,} {what} are right, "
                    f"which is under {MIN_RIGHT:.0%}"
                )

    def contradictions(self) -> list[str]:
        return [_contradiction(*pair) for claim in Claim for pair in self.total(claim).wrong]


def _contradiction(cell: Cell, real: Cell) -> str:
    line = f"{cell.op} on {cell.key}, {cell.dtype}: {verdict(cell)}, but {verdict(real)}"
    failure = cell if real.status is Status.OK else real
    if failure.status is not Status.NO_KERNEL and failure.message:
        line += f": {first_line(failure.message)}"
    return one_line(line)


def _is_same_call(cell: Cell, real: Cell) -> bool:
    """A dry run speaks of its arguments, and the dispatcher of the operator whatever they are."""
    return cell.evidence is not Evidence.DRY_RUN or cell.recipe == real.recipe


def _call(cell: Cell) -> CellId:
    """The cell's id without its environment, whose id may differ between the two runs."""
    return cell.id._replace(environment="")


def _claim_of(cell: Cell) -> Claim | None:
    if cell.is_accepted:
        return Claim.ACCEPTED
    if cell.evidence is Evidence.DRY_RUN:
        return Claim.REJECTED if cell.status in (Status.NO_KERNEL, Status.REFUSED) else None
    if cell.status is Status.NO_KERNEL and not is_executed_verdict(cell):
        return Claim.INFERRED if cell.is_inferred_failure else Claim.MISSING
    return {Kernel.OWN: Claim.OWN, Kernel.RESOLVED: Claim.RESOLVED}.get(
        cell.kernel or Kernel.COMPOSITE
    )


def _contradicts(real: Cell, claim: Claim) -> bool:
    """A registered kernel may refuse its input, so only a missing kernel disproves that claim."""
    if claim in (Claim.MISSING, Claim.INFERRED, Claim.REJECTED):
        return real.status is Status.OK
    if claim is Claim.ACCEPTED:
        return real.status is not Status.OK
    if claim is Claim.RESOLVED:
        return real.status is Status.NO_KERNEL or bool(real.fallback)
    return real.status is Status.NO_KERNEL and (real.failed_op, real.failed_key) == (
        real.op,
        real.key,
    )
