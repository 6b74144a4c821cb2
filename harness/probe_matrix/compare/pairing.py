"""Finds the old cell that each new cell is compared with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from operator import attrgetter, itemgetter
from typing import Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import split_op
from probe_matrix.core.results import Environment, Results, absent_cell, default_engines, lacking
from probe_matrix.core.status import Status
from probe_matrix.core.unlisted import unlisted_operators
from probe_matrix.core.versions import version_of

# Operator, key and dtype, called a "place" here. The cells of one place differ only in engine.
OpKeyDtype = tuple[str, str, str]
_identity = attrgetter("op", "key", "dtype", "engine")


class IndexedResults:
    """One of the two results of a comparison, indexed."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.environments = {environment.id: environment for environment in results.environments}
        self.default_engines = default_engines(results)
        self.places: dict[str, dict[OpKeyDtype, list[Cell]]] = {
            name: defaultdict(list) for name in self.environments
        }
        for cell in results.cells:
            self.places[cell.environment][cell.op, cell.key, cell.dtype].append(cell)
        self.ops = {name: {place[0] for place in own} for name, own in self.places.items()}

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

    def vanished(
        self, environment: Environment, cells: Sequence[Cell], old: IndexedResults
    ) -> set[str]:
        """Like `lacking`, but not the operators of a library that this run did not import."""
        gone = self.lacking(environment, set[str]().union(*old.ops.values()))
        loaded = {split_op(op)[0] for op in self.results.schemas.get(environment.id, ())}
        dropped = {
            name
            for name, earlier in old.environments.items()
            if not environment.imports and earlier.imports
        }
        return gone - {
            cell.op
            for cell in cells
            if cell.environment in dropped
            and split_op(cell.op)[0] not in {"aten", "quantized", *loaded}
        }


class Reference:
    """The old cells that one new environment is compared with.

    Each comes from the most similar old environment that has it: one of the same release, else
    of the nearest release before, else of the nearest after.
    """

    def __init__(self, old: IndexedResults, environment: Environment) -> None:
        self._old = old
        self.ranked = _most_alike_first(old.environments.values(), environment)
        self._places: dict[OpKeyDtype, list[Cell]] = {}
        every = set[str]().union(*old.ops.values())
        gone: set[str] = set()
        for earlier in self.ranked[:1]:
            self._places.update(old.places[earlier.id])
        for nearer, earlier in pairwise(self.ranked):
            gone |= old.lacking(nearer, every)
            for place, cells in old.places[earlier.id].items():
                if place[0] in gone:
                    continue
                held = self._places.get(place)
                self._places[place] = held + self._unseen(held, cells) if held else cells

    def _unseen(self, held: list[Cell], cells: list[Cell]) -> list[Cell]:
        defaults = self._old.default_engines
        return [cell for cell in cells if not self._pick(held, cell, defaults[cell.environment])]

    def cells(self) -> Iterator[Cell]:
        return chain.from_iterable(self._places.values())

    def counterpart(self, cell: Cell, default_engine: str | None) -> Cell | None:
        return self._pick(
            self._places.get((cell.op, cell.key, cell.dtype), ()), cell, default_engine
        )

    def lacking(self, ops: Collection[str]) -> set[str]:
        """Those of `ops` that the most similar old build is known not to have."""
        return self._old.lacking(self.ranked[0], ops) if self.ranked else set()

    def _pick(self, earlier: Sequence[Cell], cell: Cell, default_engine: str | None) -> Cell | None:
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


def answered_targets(cells: Iterable[Cell]) -> set[tuple[str, str]]:
    """The keys and dtypes on which a build could have run something."""
    unasked = Status.NOT_BUILT, Status.NOT_APPLICABLE
    return {(cell.key, cell.dtype) for cell in cells if cell.status not in unasked}


def _most_alike_first(earlier: Collection[Environment], new: Environment) -> list[Environment]:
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


class Pairing:
    """Pairs each new cell with its old one. A removed operator is paired with `absent` cells."""

    def __init__(
        self,
        old: IndexedResults,
        new: IndexedResults,
        only: Callable[[Cell], bool] = lambda cell: True,
    ) -> None:
        self.old = old
        self.new = new
        self.pairs: list[tuple[Cell, Cell]] = []
        self.arrivals: list[tuple[Cell, Cell]] = []  # Pairs for operators that are new.
        self.left: dict[str, list[Cell]] = {}  # By new release, the old cells that it did not run.
        self.unmatched: list[Cell] = []  # The new cells that have no old counterpart.
        self.overlaps = False  # Whether any cell has a pair, chosen by `only` or not.
        self._only = only
        by_release: dict[str, list[Environment]] = defaultdict(list)
        for environment in new.environments.values():
            by_release[environment.release].append(environment)
        for release, environments in by_release.items():
            self._pair_release(release, environments)

    def _pair_release(self, release: str, environments: list[Environment]) -> None:
        """Several machines may share a release, so a cell counts as not run only if none ran it."""
        references = {each: Reference(self.old, each) for each in environments}
        start = len(self.pairs)
        for environment, reference in references.items():
            self._pair_cells(environment, reference)
        seen = set(map(_identity, map(itemgetter(0), self.pairs[start:])))
        every = chain.from_iterable(reference.cells() for reference in references.values())
        unseen = (cell for cell in every if _identity(cell) not in seen and self._only(cell))
        left = list({_identity(cell): cell for cell in unseen}.values())
        probed = set[str]().union(*(self.new.ops[each.id] for each in environments))
        for environment in environments:
            gone = self.new.vanished(environment, left, self.old) - probed
            left = self._pair_vanished(environment, left, gone)
        self.left[release] = left

    def _pair_cells(self, environment: Environment, reference: Reference) -> None:
        default = self.new.default_engines[environment.id]
        arrived = reference.lacking(self.new.ops[environment.id])
        for cells in self.new.places[environment.id].values():
            for cell in cells:
                old = reference.counterpart(cell, default)
                self.overlaps |= old is not None
                if not self._only(cell):
                    continue
                if old:
                    self.pairs.append((old, cell))
                elif cell.op in arrived:
                    place = cell.op, cell.key, cell.device, cell.dtype
                    self.arrivals.append((absent_cell(reference.ranked[0], *place), cell))
                else:
                    self.unmatched.append(cell)

    def _pair_vanished(
        self, environment: Environment, left: list[Cell], gone: set[str]
    ) -> list[Cell]:
        """Pairs the cells of `gone` on the keys and dtypes of this run, and returns the rest."""
        if not gone:
            return left
        probed = answered_targets(chain.from_iterable(self.new.places[environment.id].values()))
        rest = []
        for old in left:
            if old.op in gone and (old.key, old.dtype) in probed:
                new = absent_cell(environment, old.op, old.key, old.device, old.dtype)
                self.pairs.append((old, new._replace(engine=old.engine)))
            else:
                rest.append(old)
        return rest
