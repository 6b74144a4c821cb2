"""The text of a results file: JSON with a cell to a line.

That layout makes a line diff show what changed, and lets a large file be read a cell at a time.
Whatever is laid out in another way, as after a pretty-printer, goes to the `json` module whole.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter
from typing import IO, TYPE_CHECKING, Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.decoding import decode_cells, decode_heading, decode_results, distinct
from probe_matrix.store.shelf import Shelf

if TYPE_CHECKING:
    from probe_matrix.store.storeroom import Storeroom

_BEFORE_CELLS = '"cells": [\n'
_FIRST_LOOK = 4096  # Characters. They show what is no JSON object, even if it has no line break.
_UNFINISHED_TOKEN = re.compile(r"[\w.+\\-]*\s*")


def results_text(results: Results) -> Iterator[str]:
    """The JSON in pieces."""
    head = replace(results, cells=()).to_json()
    schemas = head.pop("schemas")
    del head["cells"]
    yield "{\n"
    for name, value in head.items():
        if name == "environments":
            yield from _lines(f'"{name}": [', map(json.dumps, value), "],\n")
        else:
            yield f'"{name}": {json.dumps(value)},\n'
    cells = results.cells
    if not isinstance(cells, Shelf):
        cells = sorted(cells, key=lambda cell: cell.order)
    yield from _lines('"cells": [', (json.dumps(cell.to_json()) for cell in cells), "],\n")
    yield f'"schemas": {json.dumps(schemas, indent=1, sort_keys=True)}\n}}\n'


def _lines(opening: str, entries: Iterable[str], closing: str) -> Iterator[str]:
    yield opening
    separator = "\n"
    for entry in entries:
        yield f"{separator} {entry}"
        separator = ",\n"
    yield f"\n{closing}"


def read_text(file: IO[str], storeroom: Storeroom | None = None) -> Results:
    """Raises `InputError` with the cause alone; the caller knows the file's name."""
    start = file.read(_FIRST_LOOK)
    if start.strip()[:1] not in ("", "{"):
        raise InputError("not a results file: it does not hold a JSON object")
    lines = chain(io.StringIO(start + file.readline()), file)
    head = _up_to_cells(lines)
    heading = _heading(head)
    if heading is None:
        return decode_results(_parsed(head + "".join(lines)))
    entries = _Entries(head, lines)
    decoded = decode_cells(entries, heading.environments)
    cells = _shelved(decoded, storeroom) if storeroom else distinct(decoded)
    return replace(decode_heading(entries.remainder), cells=cells)


def _shelved(cells: Iterable[Cell], storeroom: Storeroom) -> Shelf:
    shelf = Shelf(storeroom)
    for (environment, op), own in groupby(cells, attrgetter("environment", "op")):
        shelf.put(distinct([*shelf.cells(environment, op), *own]))
    return shelf


def _up_to_cells(lines: Iterator[str]) -> str:
    head = []
    for line in lines:
        head.append(line)
        if line == _BEFORE_CELLS:
            break
    return "".join(head)


def _heading(head: str) -> Results | None:
    """None unless the cells follow, and all that is needed to read them has come."""
    if not head.endswith(_BEFORE_CELLS):
        return None
    try:
        data = _parsed(head + "]}")
    except InputError:
        return None
    if "format" not in data or "environments" not in data:
        return None
    return decode_heading(data)


class _Entries:
    """The entries of "cells". Once they are read, `remainder` holds the file's other fields."""

    def __init__(self, head: str, lines: Iterator[str]) -> None:
        self._head, self._lines = head, lines
        self.remainder: Any = None

    def __iter__(self) -> Iterator[Any]:
        taken, line = 0, ""
        for line in self._lines:
            if not line.endswith("},\n"):
                break
            try:
                entry = json.loads(line[:-2])
            except (ValueError, RecursionError):
                break
            yield entry
            taken, line = taken + 1, ""
        # This has the last cell, and any after a line that was edited. Errors keep their line.
        self.remainder = _parsed(self._head + "\n" * taken + line + "".join(self._lines))
        yield from self.remainder["cells"]


def _parsed(text: str) -> Any:
    if not text or text.isspace():
        raise InputError("not a results file: it is empty")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Extra data"):
            cause = "more text follows the end"
        elif error.msg.startswith("Unterminated") or _UNFINISHED_TOKEN.fullmatch(text, error.pos):
            raise InputError("the file is truncated: its JSON stops before the end") from None
        else:
            cause = error.msg.lower().removesuffix(" at")
        raise InputError(f"not valid JSON on line {error.lineno}: {cause}") from None
    except (RecursionError, ValueError):
        raise InputError("not valid JSON: nested too deeply, or a number too long") from None
