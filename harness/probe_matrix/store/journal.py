"""The journal: cells written to disk as they finish, so that a killed run can be resumed.

The first line is the results without their cells. Every other line is one cell.
"""

from __future__ import annotations

import json
import logging
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import FORMAT, Environment, Results
from probe_matrix.core.text import count, one_line
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.decoding import CellDecoder, check_format, decode_heading

NAME = "progress.jsonl"
SIGNATURE = "probe-matrix-progress"
_SYNC_SECONDS = 1.0  # The most that is lost when the machine itself goes down.
_CELL_START = re.compile(rb'(?=\{"environment": ")')
_ENVIRONMENT = re.compile(r'\{"environment": "(torch-([^"]+?)-py([0-9.]+)-([^"#]+)[^"]*)"')
_MAX_LISTED = 5

# Python prints its warnings on standard error, and the plugin adds them to its summary.
LOG = logging.getLogger(__name__)


class Journal:
    """Writes nothing before the first cell, so a run that fails to start overwrites nothing."""

    def __init__(self, folder: Path, start: Results) -> None:
        self._path, self._start = folder / NAME, start
        self._file: IO[bytes] | None = None
        self._synced = 0.0

    def add(self, cell: Cell) -> None:
        try:
            if self._file is None:
                head = {SIGNATURE: 1, **replace(self._start, cells=(), partial=True).to_json()}
                del head["cells"]
                lines = chain([json.dumps(head) + "\n"], map(_line, self._start.cells))
                write_atomically(self._path, lines)
                self._file = self._path.open("ab")
            self._file.write(_line(cell).encode())
            self._file.flush()  # Raises on a full disk, where a raw write would keep half a line.
            if time.monotonic() > self._synced + _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from None

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # `add` has reported it.
                self._file.close()

    def remove(self) -> None:
        """Deletes the journal. Call it once the results file holds its cells."""
        self.close()
        self._path.unlink(missing_ok=True)


def read_journal(lines: Iterable[bytes], name: Path) -> Results:
    """Every cell that is whole. Damage costs only its own line, and is logged as a warning.

    Raises `EOFError` if there is neither a heading nor a cell.
    """
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not numbered:
        raise EOFError
    # A line that was cut runs on into the next one, which is still good.
    pieces = [
        (number, it) for number, line in numbered for it in _CELL_START.split(line) if it.strip()
    ]
    start = _heading(pieces[0][1])
    if start is None:
        start = Results(_environments_named(line for _, line in pieces), (), partial=True)
        has_heading = False
    else:
        del pieces[0]
        has_heading = True
    cells, damaged = _sifted(start.environments, pieces)
    if not has_heading and not cells:
        raise EOFError
    last, text = numbered[-1]
    if not text.endswith(b"\n") and damaged[-1:] == [last]:
        damaged.pop()  # The run was killed while it wrote that cell, or is writing it now.
    cells = list({cell.id: cell for cell in cells}.values())
    if damaged or not has_heading:
        _warn(name, list(dict.fromkeys(damaged)), len(cells), has_heading)
    if not has_heading:
        used = {cell.environment for cell in cells}
        start = replace(start, environments=[it for it in start.environments if it.id in used])
    return replace(start, cells=cells)


def is_journal(content: bytes) -> bool:
    """Whether a run wrote this, however much of it is damaged."""
    is_blank = not content.strip(b"\0")
    return is_blank or SIGNATURE.encode() in content or bool(_CELL_START.search(content))


def _heading(line: bytes) -> Results | None:
    try:
        head = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(head, dict) or SIGNATURE not in head:
        return None
    if type(head.get("format")) is int:
        check_format(head["format"], FORMAT, head.get("environments"))  # Newer is no damage.
    try:
        return decode_heading({**head, "cells": []})
    except InputError:
        return None


def _environments_named(lines: Iterable[bytes]) -> list[Environment]:
    """Without the heading, an environment's id is all that tells of its build."""
    named = filter(None, (_ENVIRONMENT.match(line.decode(errors="replace")) for line in lines))
    return list(dict.fromkeys(Environment(it[1], it[2], it[3], it[4]) for it in named))


def _sifted(
    environments: Sequence[Environment], lines: Sequence[tuple[int, bytes]]
) -> tuple[list[Cell], list[int]]:
    """The cells, and the numbers of the lines that hold none."""
    decoder = CellDecoder(environments)
    cells, damaged = [], []
    for number, line in lines:
        try:
            cells.append(decoder.cell(json.loads(line.decode())))
        except (InputError, ValueError, RecursionError):
            damaged.append(number)
    return cells, damaged


def _warn(name: Path, damaged: Sequence[int], cells: int, has_heading: bool) -> None:
    facts = []
    if damaged:
        numbers = ", ".join(map(str, damaged[:_MAX_LISTED]))
        more = ", ..." if len(damaged) > _MAX_LISTED else ""
        facts.append(f"left out {count(len(damaged), 'damaged line')} (line {numbers}{more})")
    if not has_heading:
        facts.append("its first line, which describes the run, is lost")
    LOG.warning(one_line(f"{name}: {'; '.join(facts)}; read {count(cells, 'cell')}"))


def _line(cell: Cell) -> str:
    return json.dumps(cell.to_json()) + "\n"
