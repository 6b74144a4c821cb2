"""Arranges what a run found under its transforms: a column for each, and its failures by cause."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from probe_matrix.checks.caveats import in_detail
from probe_matrix.compare.transform_rules import UNAVAILABLE
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Results
from probe_matrix.core.status import Status
from probe_matrix.core.text import count, first_line, one_line
from probe_matrix.core.transforms import (
    ALL_TRANSFORMS,
    Transform,
    TransformReason,
    TransformResult,
)
from probe_matrix.lookup.transformed import NOT_PROBED, is_plain_pass, sentence, words
from probe_matrix.output.labels import TargetNames, environment_labels
from probe_matrix.output.tables import Table

DOES_NOT_APPLY = "n/a"
_WORST_FIRST = (Outcome.WRONG, Outcome.CRASH, Outcome.FAILS, Outcome.PASSED, Outcome.SKIPPED)
# For these, the message says no more than the sentence does.
_SELF_EXPLAINING = (TransformReason.SLOW_FALLBACK, TransformReason.NOT_CORE)


@dataclass(frozen=True)
class TransformGroup:
    """The cells that fall short of a plain pass under one transform, for one cause."""

    headline: str  # With the stage, and the operator that stopped them.
    calls: list[str]  # Such as `torch.histc on CPU float32`.
    detail: str  # The message. It names its call if the others have another.
    has_failed: bool


class TransformTables:
    """Only a call that runs in eager mode is tried, so the others have no row."""

    def __init__(self, results: Results, ops: Sequence[str]) -> None:
        """`ops` has the order of the rows."""
        tried = {it.transform for cell in results.cells for it in cell.under}
        self.transforms = [it for it in ALL_TRANSFORMS if it in tried]
        self._labels = environment_labels(results.environments)
        self._targets = TargetNames(results.cells if tried else (), results.environments)
        ran = (cell for cell in results.cells if tried and cell.status is Status.OK)
        op_order = {op: place for place, op in enumerate(ops)}
        target_order = {name: place for place, name in enumerate(self._targets.names)}
        releases = list(self._labels)
        self.cells = sorted(
            (cell for cell in ran if any(_applies(it, cell) for it in self.transforms)),
            key=lambda it: (
                op_order[it.op],
                target_order[self._targets.name(it)],
                releases.index(it.environment),
            ),
        )

    def matrix(self, with_causes: bool = False) -> Table:
        """`with_causes` adds the stage and the operator, for which a terminal has no room."""
        rows = []
        for cell in self.cells:
            texts = [_text(transform, cell, with_causes) for transform in self.transforms]
            rows.append([cell.op, self._where(cell), *texts])
        return Table(["operator", "on", *(it.value for it in self.transforms)], rows)

    def summary(self) -> Table:
        """How many cells have each word, under each transform."""
        tallies: dict[tuple[str, str], Counter[Transform]] = defaultdict(Counter)
        for cell in self.cells:
            for transform in (it for it in self.transforms if _applies(it, cell)):
                tallies[cell.environment, _text(transform, cell)][transform] += 1
        releases = list(self._labels)
        rows = []
        for row in sorted(tallies, key=lambda it: (releases.index(it[0]), -tallies[it].total())):
            environment, text = row
            name = f"{self._labels[environment]}: {text}" if len(releases) > 1 else text
            numbers = (tallies[row][it] for it in self.transforms)
            rows.append([name, *(f"{number:,}" if number else "-" for number in numbers)])
        return Table(["calls under", *(it.value for it in self.transforms)], rows)

    def groups(self) -> list[TransformGroup]:
        """Wrong results first, then crashes, and then whatever stops the most calls."""
        found: dict[tuple[object, ...], list[tuple[Cell, TransformResult]]] = defaultdict(list)
        for cell in self.cells:
            for result in cell.under:
                has_nothing_to_try = result.reason is TransformReason.NOT_DIFFERENTIABLE
                if not is_plain_pass(result) and not has_nothing_to_try:
                    found[_cause(cell, result)].append((cell, result))
        ranked = sorted(
            found.values(), key=lambda it: (_WORST_FIRST.index(it[0][1].outcome), -len(it))
        )
        return [self._group(members) for members in ranked]

    def _group(self, members: Sequence[tuple[Cell, TransformResult]]) -> TransformGroup:
        example, first = members[0]
        detail = "" if first.reason in _SELF_EXPLAINING else in_detail(first)
        if detail and any(in_detail(result) != detail for _, result in members):
            detail = f"for {self._calls([example])[0]}: {detail}"
        calls = self._calls([cell for cell, _ in members])
        return TransformGroup(sentence(first), calls, detail, first.failed)

    def _calls(self, cells: Sequence[Cell]) -> list[str]:
        releases: dict[str, list[str]] = defaultdict(list)
        for cell in cells:
            call = f"{cell.op} on {' '.join(self._targets.name(cell))}"
            releases[call].append(self._labels[cell.environment])
        if len(self._labels) == 1:
            return list(releases)
        return [f"{call} (in {', '.join(names)})" for call, names in releases.items()]

    def _where(self, cell: Cell) -> str:
        target = " ".join(self._targets.name(cell))
        return f"{target}, {self._labels[cell.environment]}" if len(self._labels) > 1 else target


def unanswered(results: Results, asked: Collection[Transform]) -> Iterator[str]:
    """A sentence for each transform that was asked for, and that the run could not answer."""
    tried = {it.transform for cell in results.cells for it in cell.under}
    if untried := [it.value for it in asked if it not in tried]:
        yield (
            f"nothing was tried under {', '.join(untried)}: no call ran in eager mode on tensors "
            "that it applies to"
        )
    skipped = Counter(
        (cell.environment, result.transform, first_line(result.message) or str(result.reason))
        for cell in results.cells
        for result in cell.under
        if result.reason in UNAVAILABLE
    )
    releases = {each.id: each.release for each in results.environments}
    for (environment, transform, why), cells in skipped.items():
        where = f"{count(cells, 'cell')} of torch {releases[environment]}"
        yield one_line(f"{transform} was skipped for {where}: {why}")


def _applies(transform: Transform, cell: Cell) -> bool:
    return bool(cell.result_under(transform)) or transform.applies(cell.id.target.key, cell.dtype)


def _text(transform: Transform, cell: Cell, with_cause: bool = False) -> str:
    result = cell.result_under(transform)
    if result is None:
        return NOT_PROBED if _applies(transform, cell) else DOES_NOT_APPLY
    cause = ", ".join(filter(None, (result.stage, result.failed_op)))
    if with_cause and cause and result.outcome is not Outcome.WRONG:
        return f"{words(result)} ({cause})"
    return words(result)


def _cause(cell: Cell, result: TransformResult) -> tuple[object, ...]:
    """Results share a group if one operator stops them, or else if their message is the same."""
    cause = result.transform, result.outcome, result.reason, result.stage, result.failed_op
    if result.outcome is Outcome.WRONG:
        return *cause, cell.op
    if result.failed_op:
        return cause
    return *cause, first_line(result.message)
