"""Finds the old cell that each new cell is compared with, one operator at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import split_op
from probe_matrix.core.results import Environment, Results, absent_cell, default_engine, lacking
from probe_matrix.core.status import Status
from probe_matrix.core.unlisted import unlisted_operators
from probe_matrix.core.versions import version_of
from probe_matrix.store.shelf import Shelf

# An operator's cells by key and dtype, called a "place" here. Those of one differ only in engine.
Places = Mapping[tuple[str, str], Sequence[Cell]]
_identity = attrgetter("key", "dtype", "engine")
UNASKED = Status.NOT_BUILT, Status.NOT_APPLICABLE


class IndexedResults:
    """One of the two results of a comparison. It keeps the places of the last operator at hand."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.shelf = Shelf.of(results.cells)
        self.environments = {environment.id: environment for environment in results.environments}
        self.default_engines = {
            name: default_engine(environment, {kind[2] for kind in self.shelf.kinds[name]})
            for name, environment in self.environments.items()
        }
        self.ops = {name: set(self.shelf.operators(name)) for name in self.environments}
        self.all_ops = set[str]().union(*self.ops.values())
        self._op = ""
        self._places: dict[str, Places] = {}

    def places(self, environment: str, op: str) -> Places:
        if op != self._op:
            self._op, self._places = op, {}
        if environment not in self._places:
            places: dict[tuple[str, str], list[Cell]] = {}
            for cell in self.shelf.cells(environment, op):
                places.setdefault((cell.key, cell.dtype), []).append(cell)
            self._places[environment] = places
        return self._places[environment]

    def answered_targets(self, environment: str) -> set[tuple[str, str]]:
        """The keys and dtypes on which a build could have run something."""
        kinds = self.shelf.kinds[environment]
        return {(key, dtype) for key, dtype, _, status in kinds if status not in UNASKED}

    def lacking(self, environment: Environment, ops: Iterable[str]) -> set[str]:
        """Those of `ops` that the run looked for in this build, and did not find."""
        schemas = self.results.schemas.get(environment.id)
        if not schemas:
            return set()
        probed = self.ops[environment.id]
        # Include the probed ones: if a default overload exists, even as `absent`, its name does not
        # select the other overloads.
        missing = lacking({*ops, *probed}, self.results.patterns, schemas)
        return missing - probed - unlisted_operators(environment.release)

    def not_imported(self, environment: Environment, old: IndexedResults) -> dict[str, set[str]]:
        """By old environment, its operators from libraries that this run did not import."""
        importers = [name for name, earlier in old.environments.items() if earlier.imports]
        if environment.imports or not importers:
            return {}
        listed = self.results.schemas.get(environment.id, ())
        loaded = {"aten", "quantized", *(split_op(op)[0] for op in listed)}
        return {
            name: {op for op in old.ops[name] if split_op(op)[0] not in loaded}
            for name in importers
        }


class Reference:
    """The old cells that one new environment is compared with.

    Each comes from the most similar old environment that has it: one of the same release, else
    of the nearest release before, else of the nearest after.
    """

    def __init__(self, old: IndexedResults, environment: Environment) -> None:
        self._old = old
        self.ranked = most_alike_first(old.environments.values(), environment)
        # For each but the first of those, the operators that the one before it is known to lack.
        self._gone = [
            (earlier.id, old.lacking(nearer, old.all_ops))
            for nearer, earlier in pairwise(self.ranked)
        ]
        self._op = ""
        self._places: Places = {}

    def places(self, op: str) -> Places:
        if op != self._op and self.ranked:
            self._op, self._places = op, self._gathered(op)
        return self._places

    def _gathered(self, op: str) -> Places:
        places = dict(self._old.places(self.ranked[0].id, op))
        for earlier, gone in self._gone:
            if op in gone:
                break
            default = self._old.default_engines[earlier]
            for place, cells in self._old.places(earlier, op).items():
                held = places.get(place, ())
                for cell in cells:
                    if not self.pick(held, cell, default):
                        places[place] = [*places.get(place, ()), cell]
        return places

    def counterpart(self, cell: Cell, default_engine: str | None) -> Cell | None:
        earlier = self.places(cell.op).get((cell.key, cell.dtype), ())
        return self.pick(earlier, cell, default_engine)

    def lacking(self, ops: Collection[str]) -> set[str]:
        """Those of `ops` that the most similar old build is known not to have."""
        return self._old.lacking(self.ranked[0], ops) if self.ranked else set()

    def pick(self, earlier: Sequence[Cell], cell: Cell, default_engine: str | None) -> Cell | None:
        """Prefers the same engine, else pairs the default engines, even if the default changed."""
        for old in earlier:
            if old.engine == cell.engine:
                return old
        is_default = cell.engine in (None, default_engine)
        for old in earlier:
            was_default = old.engine == self._old.default_engines[old.environment]
            if old.engine is None or (is_default and was_default):
                return old
        return earlier[0] if earlier and cell.engine is None else None


def most_alike_first(earlier: Collection[Environment], new: Environment) -> list[Environment]:
    versions = sorted({version_of(each.release) for each in (*earlier, new)})

    def distance(old: Environment) -> tuple[Any, ...]:
        later = versions.index(version_of(old.release)) - versions.index(version_of(new.release))
        differences = [was != now for was, now in zip(_traits(old), _traits(new), strict=True)]
        return later > 0, abs(later), *differences, old.id

    return sorted(earlier, key=distance)


def _traits(environment: Environment) -> tuple[object, ...]:
    """The weightiest first. The id is last, since a baseline gives it to whoever updated last."""
    return (
        environment.interpreter,
        environment.platform,
        {device.type for device in environment.devices},
        {device.name for device in environment.devices},
        environment.torch,
        environment.cpu_capability,
        environment.imports,
        environment.id,
    )


@dataclass
class Paired:
    """The cells of one operator in one new release. A removed one is paired with `absent` cells."""

    release: str
    pairs: list[tuple[Cell, Cell]] = field(default_factory=list)
    arrivals: list[tuple[Cell, Cell]] = field(default_factory=list)  # If the operator is new.
    left: list[Cell] = field(default_factory=list)  # The old cells that the release did not run.
    unmatched: list[Cell] = field(default_factory=list)  # The new cells with no old counterpart.
    overlaps: bool = False  # Whether any cell has a pair, chosen by `only` or not.


def paired(
    old: IndexedResults, new: IndexedResults, only: Callable[[Cell], bool] | None = None
) -> Iterator[Paired]:
    """Pairs each new cell with its old one. `only` chooses the cells."""
    by_release: dict[str, list[_Pairer]] = defaultdict(list)
    for environment in new.environments.values():
        by_release[environment.release].append(_Pairer(old, new, environment, only))
    for op in sorted(old.all_ops | new.all_ops):
        for release, pairers in by_release.items():
            found = Paired(release)
            for pairer in pairers:
                pairer.pair_cells(op, found)
            # Several machines may share a release. A cell counts as not run only if none ran it.
            seen = {_identity(earlier) for earlier, _ in found.pairs}
            places = chain.from_iterable(it.reference.places(op).values() for it in pairers)
            unseen = (cell for cell in chain.from_iterable(places) if _identity(cell) not in seen)
            found.left = list({_identity(cell): cell for cell in filter(only, unseen)}.values())
            if not any(op in new.ops[pairer.environment.id] for pairer in pairers):
                for pairer in pairers:
                    pairer.pair_vanished(op, found)
            yield found


class _Pairer:
    """Serves one new environment."""

    def __init__(
        self,
        old: IndexedResults,
        new: IndexedResults,
        environment: Environment,
        only: Callable[[Cell], bool] | None,
    ) -> None:
        self._new, self.environment, self._only = new, environment, only
        self.reference = Reference(old, environment)
        self._arrived = self.reference.lacking(new.ops[environment.id])
        self._gone = new.lacking(environment, old.all_ops)
        self._not_imported = new.not_imported(environment, old)
        self._answered = new.answered_targets(environment.id)

    def pair_cells(self, op: str, found: Paired) -> None:
        default = self._new.default_engines[self.environment.id]
        earlier = self.reference.places(op)
        for cell in self._new.shelf.cells(self.environment.id, op):
            old = self.reference.pick(earlier.get((cell.key, cell.dtype), ()), cell, default)
            found.overlaps |= old is not None
            if self._only and not self._only(cell):
                continue
            if old:
                found.pairs.append((old, cell))
            elif op in self._arrived:
                place = op, cell.key, cell.device, cell.dtype
                found.arrivals.append((absent_cell(self.reference.ranked[0], *place), cell))
            else:
                found.unmatched.append(cell)

    def pair_vanished(self, op: str, found: Paired) -> None:
        """If the operator is gone, pairs the cells that are left on this run's keys and dtypes."""
        if op not in self._gone:
            return
        if any(op in self._not_imported.get(old.environment, ()) for old in found.left):
            return
        rest = []
        for old in found.left:
            if (old.key, old.dtype) in self._answered:
                new = absent_cell(self.environment, op, old.key, old.device, old.dtype)
                found.pairs.append((old, new._replace(engine=old.engine)))
            else:
                rest.append(old)
        found.left = rest
