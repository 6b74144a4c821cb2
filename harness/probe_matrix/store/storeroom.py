"""Keeps cells in memory up to a budget, and the rest in a temporary file."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import IO

from probe_matrix.core.cell import Cell
from probe_matrix.core.usage_error import InputError

MEMORY = 400 << 20  # Bytes, as `_size` counts them. Two recorded releases fit.
_BYTES_PER_CELL = 350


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

    def keep(self, cells: list[Cell]) -> list[Cell] | int:
        """The cells themselves while there is room, and then their offset in the file."""
        if self._room > 0:
            self._room -= _size(cells)
            return cells
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(list(map(tuple, cells)), self._file)  # Plain tuples are much faster.
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write a temporary file for the cells that do not fit in memory: "
                f"{error.strerror}; TMPDIR chooses its folder"
            ) from None
        return offset

    def fetch(self, offset: int) -> list[Cell]:
        assert self._file is not None
        self._file.seek(offset)
        return [tuple.__new__(Cell, fields) for fields in pickle.load(self._file)]


def _size(cells: Sequence[Cell]) -> int:
    """About what they take, at most: equal messages are often one object."""
    texts = [*map(attrgetter("message"), cells), *map(attrgetter("summaries"), cells)]
    return _BYTES_PER_CELL * len(cells) + sum(map(len, filter(None, texts)))
