"""Merges the results of shards and of different machines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.checks.summaries.stored import with_earlier
from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.knowledge import knowledge
from probe_matrix.core.outcomes import SKIPPED_TODAY, CheckResult, Outcome
from probe_matrix.core.results import Environment, Results, capability_rank, probed_by
from probe_matrix.core.status import NO_VERDICT, Evidence, Kernel, Status
from probe_matrix.core.transforms import ALL_TRANSFORMS, Transform, TransformReason, TransformResult
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.shards import with_shards_of
from probe_matrix.store.shelf import Shelf
from probe_matrix.store.storeroom import Storeroom
from probe_matrix.store.transformed import was_prevented, with_onnx_of

# Among cells of equal evidence the later one here is kept. `ok` comes before every failure, as
# the merged cell may say `ok` only if no machine saw it fail.
_PRECEDENCE = (
    Status.NOT_BUILT,
    Status.INCONCLUSIVE,
    Status.NOT_APPLICABLE,
    Status.REGISTERED,
    Status.ABSENT,
    Status.OK,
    Status.REFUSED,
    Status.NO_KERNEL,
    Status.TIMEOUT,
    Status.CRASH,
)
# Likewise for one check or transform: it has passed only if no machine saw it fail.
_OUTCOMES = (Outcome.SKIPPED, Outcome.PASSED, Outcome.FAILS, Outcome.WRONG, Outcome.CRASH)


@dataclass(frozen=True)
class Disagreement:
    """One cell that was executed more than once, with different verdicts."""

    kept: Cell
    verdicts: tuple[tuple[int, Cell], ...]  # With the position of the input that gave each.


@dataclass(frozen=True)
class CheckConflict:
    """One check of an `ok` cell that was made more than once, with different outcomes."""

    cell: Cell
    kept: CheckResult
    outcomes: tuple[tuple[int, CheckResult], ...]  # With the position of the input that gave each.


@dataclass(frozen=True)
class TransformConflict:
    """The same for one transform."""

    cell: Cell
    kept: TransformResult
    outcomes: tuple[tuple[int, TransformResult], ...]


Conflict = CheckConflict | TransformConflict


@dataclass(frozen=True)
class Merged:
    results: Results
    disagreements: tuple[Disagreement, ...]
    conflicts: tuple[Conflict, ...] = ()

    @property
    def agreed(self) -> bool:
        return not self.disagreements and not self.conflicts


@dataclass
class _MergedEnvironment:
    """One environment of the merged results, and the inputs' environments that it stands for."""

    id: str
    members: list[Environment] = field(default_factory=list)
    patterns: set[str] = field(default_factory=set)
    schemas: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Source:
    """One environment of one input."""

    position: int
    shelf: Shelf
    environment: str
    merged_id: str


def merge(inputs: Sequence[Results], storeroom: Storeroom | None = None) -> Merged:
    """Merges results. The same torch build and platform on several machines is one environment.

    With a `storeroom`, the merged cells are a `Shelf`.
    """
    columns: list[_MergedEnvironment] = []
    sources = []
    for position, results in enumerate(inputs):
        shelf = Shelf.of(results.cells)
        sources += [_Source(position, shelf, *ids) for ids in _place(results, columns).items()]
    cells = Shelf(storeroom)
    disagreements: list[Disagreement] = []
    conflicts: list[Conflict] = []
    for op in sorted({op for it in sources for op in it.shelf.operators(it.environment)}):
        settled = _settle(_contests(op, sources), disagreements, conflicts)
        cells.put(_without_outdated_declarations(settled, columns))
    disagreements.sort(key=lambda it: it.kept.order)
    conflicts.sort(key=lambda it: it.cell.order)
    asked = dict.fromkeys(pattern for results in inputs for pattern in results.patterns)
    merged = Results(
        environments=[_joined(column) for column in columns],
        cells=cells if storeroom else list(cells),
        partial=any(results.partial for results in inputs),
        # An operator that matches a pattern and has no schema counts as gone from that build, so
        # keep only the patterns that every environment was probed with.
        patterns=[name for name in asked if all(name in column.patterns for column in columns)],
        schemas={column.id: column.schemas for column in columns if column.schemas},
    )
    return Merged(with_shards_of(inputs, merged), tuple(disagreements), tuple(conflicts))


def _contests(op: str, sources: Sequence[_Source]) -> Iterable[list[tuple[int, Cell]]]:
    """For each call of the operator, its cells, with the position of the input that gave each."""
    rivals: dict[CellId, list[tuple[int, Cell]]] = {}
    for source in sources:
        for cell in source.shelf.cells(source.environment, op):
            if source.merged_id != source.environment:
                cell = cell._replace(environment=source.merged_id)
            rivals.setdefault(cell.id, []).append((source.position, cell))
    return rivals.values()


def accelerator_cells(results: Results, environment: Environment) -> list[Cell]:
    """The verdicts that only a machine with the device could give."""
    return [
        cell
        for cell in results.cells
        if cell.environment == environment.id
        and cell.device not in NEED_NO_HARDWARE
        and is_executed_verdict(cell)
    ]


def absorb(recorded: Results, other: Results) -> Merged:
    """Adds to a recorded release the cells that `other` executed on accelerators for it.

    The record has one environment for each release, so the builds need not match. In a
    disagreement, input 0 is the record, and the environments of `other` start at 1.
    """
    if len(recorded.environments) != 1:
        raise InputError("a recorded release must hold exactly one environment")
    home = recorded.environments[0]
    known = {cell.op for cell in recorded.cells}
    inputs = [recorded]
    for environment in other.environments:
        cells = [
            cell._replace(environment=home.id)
            for cell in accelerator_cells(other, environment)
            if cell.op in known
        ]
        if cells and environment.release == home.release:
            guest = replace(
                home, devices=environment.devices, probe_matrix=environment.probe_matrix
            )
            inputs.append(Results([with_onnx_of(guest, [environment])], cells))
    return merge(inputs)


def is_worse(one: Status | Outcome, other: Status | Outcome) -> bool:
    """Whether a merge keeps `one` rather than `other`. Both are statuses, or both outcomes."""
    order: Sequence[Status | Outcome] = _PRECEDENCE if isinstance(one, Status) else _OUTCOMES
    return order.index(one) > order.index(other)


def _without_outdated_declarations(
    cells: list[Cell], columns: Sequence[_MergedEnvironment]
) -> list[Cell]:
    """Drops declared cells that another build of the same release, such as a Mac's, executed."""
    releases = {column.id: column.members[0].release for column in columns}

    def call(cell: Cell) -> tuple[str, ...]:
        return releases[cell.environment], cell.op, cell.key, cell.dtype

    keys = {cell.key for cell in cells if cell.evidence is Evidence.DECLARED}
    executed = {call(cell) for cell in cells if cell.key in keys and is_executed_verdict(cell)}
    return [it for it in cells if it.evidence is not Evidence.DECLARED or call(it) not in executed]


def _place(results: Results, columns: list[_MergedEnvironment]) -> dict[str, str]:
    """Assigns each environment to a merged one, and returns the merged id for each of its ids."""
    ids: dict[str, str] = {}
    own_ids = {environment.id for environment in results.environments}
    for environment in results.environments:
        # Two environments of the same run are never merged into one.
        free = [
            column
            for column in columns
            if _build(column.members[0]) == _build(environment) and column.id not in ids.values()
        ]
        namesakes = [column for column in free if column.id == environment.id]
        matches = namesakes or [column for column in free if column.id not in own_ids]
        column = matches[0] if matches else _open_column(environment.id, columns)
        column.members.append(environment)
        column.patterns.update(results.patterns)
        column.schemas.update(results.schemas.get(environment.id, {}))
        ids[environment.id] = column.id
    return ids


def _build(environment: Environment) -> tuple[str, str]:
    return environment.torch, environment.platform


def _open_column(wanted: str, columns: list[_MergedEnvironment]) -> _MergedEnvironment:
    taken = {column.id for column in columns}
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    columns.append(_MergedEnvironment(next(name for name in names if name not in taken)))
    return columns[-1]


def _joined(column: _MergedEnvironment) -> Environment:
    members = column.members
    return replace(
        with_onnx_of(members[0], members),
        id=column.id,
        devices=tuple(dict.fromkeys(device for each in members for device in each.devices)),
        engines=tuple(dict.fromkeys(engine for each in members for engine in each.engines)),
        imports=tuple(dict.fromkeys(module for each in members for module in each.imports)),
        # Keep the widest instruction set, so that a lesser CPU's failures are not regressions.
        cpu_capability=max((each.cpu_capability for each in members), key=capability_rank),
        torchao=next(filter(None, (each.torchao for each in members)), None),
        probe_matrix=probed_by(members),
    )


def _settle(
    contests: Iterable[list[tuple[int, Cell]]],
    disagreements: list[Disagreement],
    conflicts: list[Conflict],
) -> list[Cell]:
    """The cell that each contest ends in. What the inputs differ in is added to the two lists."""
    cells = []
    for rivals in contests:
        if len(rivals) == 1:
            cells.append(rivals[0][1])
            continue
        cells.append(max((cell for _, cell in rivals), key=_strength))
        if cells[-1].status is Status.OK and any(cell.checks for _, cell in rivals):
            cells[-1], found = _settle_checks(cells[-1], rivals)
            conflicts += found
        if cells[-1].status is Status.OK and any(cell.under for _, cell in rivals):
            cells[-1], differing = _settle_transforms(cells[-1], rivals)
            conflicts += differing
        executed = tuple(rival for rival in rivals if is_executed_verdict(rival[1]))
        if len({cell.status for _, cell in executed}) > 1:
            disagreements.append(Disagreement(cells[-1], executed))
    return cells


def _settle_checks(
    kept: Cell, rivals: Sequence[tuple[int, Cell]]
) -> tuple[Cell, list[CheckConflict]]:
    """Gives `kept` the worst result of each check that any input made."""
    made: dict[Check, list[tuple[int, CheckResult]]] = {check: [] for check in ALL_CHECKS}
    for position, cell in rivals:
        for result in cell.checks:
            made[result.check].append((position, result))
    worst = tuple(
        max((it for _, it in results), key=_gravity) for results in made.values() if results
    )
    kept = kept._replace(checks=worst, summaries=_joined_summaries(kept, rivals))
    conflicts = []
    for result in worst:
        decided = tuple(it for it in made[result.check] if _has_a_say(it[1], result))
        if len({it.outcome for _, it in decided}) > 1:
            conflicts.append(CheckConflict(kept, result, decided))
    return kept, conflicts


def _settle_transforms(
    kept: Cell, rivals: Sequence[tuple[int, Cell]]
) -> tuple[Cell, list[TransformConflict]]:
    """Gives `kept` the worst result of each transform that any input tried."""
    tried: dict[Transform, list[tuple[int, TransformResult]]] = {it: [] for it in ALL_TRANSFORMS}
    for position, cell in rivals:
        for result in cell.under:
            tried[result.transform].append((position, result))
    worst = tuple(
        max((it for _, it in results), key=_gravity_under) for results in tried.values() if results
    )
    kept = kept._replace(under=worst)
    conflicts = []
    for result in worst:
        decided = tuple(
            it for it in tried[result.transform] if it[1].outcome is not Outcome.SKIPPED
        )
        if len({it.outcome for _, it in decided}) > 1:
            conflicts.append(TransformConflict(kept, result, decided))
    return kept, conflicts


def _gravity_under(result: TransformResult) -> tuple[object, ...]:
    """Of two results with one outcome, the one that says more is kept."""
    is_slow = result.reason is TransformReason.SLOW_FALLBACK
    says_less = result.reason is TransformReason.VALUES_UNCHECKED or was_prevented(result)
    return _OUTCOMES.index(result.outcome), is_slow, not says_less, repr(result)


def _has_a_say(result: CheckResult, kept: CheckResult) -> bool:
    """See Note [Editions of the checks]. A failure that has an excuse is as good as skipped."""
    if result.outcome is Outcome.SKIPPED or result.excuse in SKIPPED_TODAY:
        return False
    return result.failed or result.could_have_found(kept)


def _gravity(result: CheckResult) -> tuple[object, ...]:
    """Of two results with one outcome, the one that says more is kept."""
    rank: float = _OUTCOMES.index(result.outcome)
    if result.excuse in SKIPPED_TODAY:  # The call did fail, which a pass elsewhere would hide.
        rank = _OUTCOMES.index(Outcome.PASSED) + 0.5
    # A failure has the earliest edition that finds it, and any other result the one that made it.
    edition = -result.edition if result.is_fault else result.edition
    details = result.independent, result.trial is not None, result.difference is not None
    return rank, edition, *details, result.late_excuse is None, repr(result)


def _joined_summaries(kept: Cell, rivals: Sequence[tuple[int, Cell]]) -> str | None:
    """Those of `kept`, and for each check that it lacks those of the best cell that made it."""
    joined, made = kept.summaries, {each.check for each in kept.checks}
    for cell in sorted((cell for _, cell in rivals), key=_strength, reverse=True):
        own = {each.check for each in cell.checks}
        if cell.recipe == kept.recipe and cell.summaries and not own <= made:
            joined = with_earlier(joined, cell.summaries, made)
            made |= own
    return joined


def is_executed_verdict(cell: Cell) -> bool:
    return cell.evidence is Evidence.EXECUTED and cell.status not in NO_VERDICT


def _strength(cell: Cell) -> tuple[object, ...]:
    kernel = cell.kernel is Kernel.OWN, cell.kernel is Kernel.RESOLVED
    # Prefer a cell with checks, as their scripts follow from its recipe and variant. The last term
    # only makes the choice independent of the order of the inputs.
    rank = knowledge(cell), _PRECEDENCE.index(cell.status), bool(cell.fallback)
    details = bool(cell.failed_checks), bool(cell.checks), bool(cell.under), bool(cell.works_with)
    return *rank, kernel, *details, repr(cell)
