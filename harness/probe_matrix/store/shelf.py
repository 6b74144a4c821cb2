"""Holds cells by environment and operator, so that millions need not be in memory at once.

A comparison or a merge needs only the cells of one operator at a time. It takes those from a
`Shelf`, which keeps them in memory or, once a `Storeroom` is full, in a temporary file.
"""

from __future__ import annotations

import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import IO, Any, NamedTuple

from probe_matrix.core.cell import Cell
from probe_matrix.core.status import Status
from probe_matrix.core.usage_error import InputError

MEMORY = 400 << 20  # Bytes, as `_size` counts them. Two recorded releases fit.
_BYTES_PER_CELL = 350
_kind = attrgetter("key", "dtype", "engine", "status")


class _InFile(NamedTuple):
    offset: int


_Pile = list[Cell] | _InFile  # The cells of one operator in one environment.


class Storeroom:
    """The memory that the shelves of one command share, and their file for what does not fit."""

    def __init__(self) -> None:
        self._room = MEMORY
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Storeroom:
        return self

    def __exit__(self, *error: object) -> None:
        if self._file:
            with suppress(OSError):  # `keep` has reported a full disk.
                self._file.close()

    def keep(self, cells: list[Cell]) -> _Pile:
        if self._room > 0:
            self._room -= _size(cells)
            return cells
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
            pile = _InFile(self._file.seek(0, os.SEEK_END))
            pickle.dump(list(map(tuple, cells)), self._file)  # Plain tuples are much faster.
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write a temporary file for the cells that do not fit in memory: "
                f"{error.strerror}; TMPDIR chooses its folder"
            ) from None
        return pile

    def fetch(self, pile: _InFile) -> list[Cell]:
        assert self._file is not None
        self._file.seek(pile.offset)
        return [tuple.__new__(Cell, fields) for fields in pickle.load(self._file)]


def _size(cells: Sequence[Cell]) -> int:
    """About what they take, at most: equal messages are often one object."""
    texts = [*map(attrgetter("message"), cells), *map(attrgetter("summaries"), cells)]
    return _BYTES_PER_CELL * len(cells) + sum(map(len, filter(None, texts)))


class Shelf(Sequence[Cell]):
    """Its cells come in the order of a results file. Without a storeroom, all stay in memory."""

    def __init__(self, storeroom: Storeroom | None = None) -> None:
        self._storeroom = storeroom
        self._piles: dict[str, dict[str, _Pile]] = defaultdict(dict)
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
        if isinstance(pile, _InFile):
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
