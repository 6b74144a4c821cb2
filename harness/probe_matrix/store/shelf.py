"""Holds cells by environment and operator, so that millions need not be in memory at once.

A comparison or a merge needs only the cells of one operator at a time. It takes those from a
`Shelf`, which keeps them in memory or, once a `Storeroom` is full, in a temporary file.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.status import Status

if TYPE_CHECKING:
    from probe_matrix.store.storeroom import Storeroom

_kind = attrgetter("key", "dtype", "engine", "status")


class Shelf(Sequence[Cell]):
    """Its cells come in the order of a results file. Without a storeroom, all stay in memory."""

    def __init__(self, storeroom: Storeroom | None = None) -> None:
        self._storeroom = storeroom
        self._piles: dict[str, dict[str, list[Cell] | int]] = defaultdict(dict)
        self._counts: dict[tuple[str, str], int] = {}
        # By environment, each combination of key, dtype, engine and status that it has.
        self.kinds: dict[str, set[tuple[str, str, str | None, Status]]] = defaultdict(set)

    @classmethod
    def of(cls, cells: Iterable[Cell], storeroom: Storeroom | None = None) -> Shelf:
        if isinstance(cells, Shelf):
            return cells
        shelf = cls(storeroom)
        shelf.put(cells)
        return shelf

    def put(self, cells: Iterable[Cell]) -> None:
        """They replace what it held for their operators in their environments."""
        piles: dict[tuple[str, str], list[Cell]] = defaultdict(list)
        for cell in cells:
            piles[cell.environment, cell.op].append(cell)
        for (environment, op), own in piles.items():
            self._piles[environment][op] = self._storeroom.keep(own) if self._storeroom else own
            self._counts[environment, op] = len(own)
            self.kinds[environment].update(map(_kind, own))

    def operators(self, environment: str) -> Collection[str]:
        return self._piles[environment].keys()

    def cells(self, environment: str, op: str) -> Sequence[Cell]:
        pile = self._piles[environment].get(op, [])
        if isinstance(pile, int):
            assert self._storeroom is not None
            return self._storeroom.fetch(pile)
        return pile

    def __iter__(self) -> Iterator[Cell]:
        for environment, op in sorted(self._counts):
            yield from sorted(self.cells(environment, op), key=attrgetter("order"))

    def __len__(self) -> int:
        return sum(self._counts.values())

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]
