"""The file of one recorded release: a chain of xz streams, each one line of JSON.

The first line holds the length of every other stream, so one operator is read without the rest.
docs/results.md describes the format.
"""

from __future__ import annotations

import json
import lzma
import os
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results, absent_cell, lacking
from probe_matrix.core.unlisted import unless_unlisted
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.blocks import (
    STORED_FIELDS,
    Format1Unpacker,
    StoredColumn,
    Unpacker,
    column_of,
    pack,
)
from probe_matrix.store.decoding import check_format, decode_environments

RECORD_FORMAT = 2
SUFFIX = ".jsonl.xz"
SIGNATURE = "probe-matrix-record"
MAX_DECOMPRESSED = 1 << 30
MAX_VALUE = 64 << 20  # The most that one stream may hold.
_OPERATORS_PER_BLOCK = 48
# A block is smaller than this dictionary, and a larger one costs time to set up for each.
_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": 1 << 19, "pb": 0}]
_MAX_XZ_MEMORY = 256 << 20
_PIECE = 1 << 15
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


def encode_record(results: Results) -> bytes:
    """Equal results give equal bytes, in whatever order they hold their cells."""
    cells: dict[str, list[Cell]] = defaultdict(list)
    for cell in sorted(results.cells, key=lambda cell: cell.order):
        cells[cell.op].append(cell)
    uses = Counter(map(column_of, results.cells))
    targets = sorted(uses, key=lambda target: [part or "" for part in target])
    numbers = {target: number for number, target in enumerate(targets)}
    names = sorted({*cells, *(op for ops in results.schemas.values() for op in ops)})
    starts = range(0, len(names), _OPERATORS_PER_BLOCK)
    groups = [names[start : start + _OPERATORS_PER_BLOCK] for start in starts]
    shared, blocks = pack([{op: cells[op] for op in ops if op in cells} for ops in groups], numbers)
    streams = [_stream(sorted(cells)), _stream(shared)]
    for ops, block in zip(groups, blocks, strict=True):
        block["schemas"] = {
            environment: {op: schemas[op] for op in ops if op in schemas}
            for environment, schemas in sorted(results.schemas.items())
        }
        streams.append(_stream(block))
    header = {
        SIGNATURE: RECORD_FORMAT,
        "partial": results.partial,
        "patterns": list(results.patterns),
        "environments": [environment.to_json() for environment in results.environments],
        "listed": sorted(results.schemas),
        "fields": STORED_FIELDS,
        "targets": targets,
        "blocks": [names[start] for start in starts],
        "lengths": [len(stream) for stream in streams],
    }
    return b"".join([_stream(header), *streams])


def _stream(value: object) -> bytes:
    line = json.dumps(value, separators=(",", ":")) + "\n"
    return lzma.compress(line.encode(), check=lzma.CHECK_CRC32, filters=_FILTERS)


class RecordFile:
    """One file of the record. Opening it decodes only the header, and checks the file's length."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            with path.open("rb") as file:
                self._version, size = _version_of(file), os.fstat(file.fileno()).st_size
                line, end = _inflate(file)
            header = json.loads(line)
            check_format(header[SIGNATURE], RECORD_FORMAT, header.get("environments"))
            self._has_shared_table = header[SIGNATURE] > 1
            self.environments = decode_environments(header["environments"])
            self.partial = bool(header["partial"])
            self.patterns: tuple[str, ...] = tuple(header["patterns"])
            self._listed: list[str] = header["listed"]
            self._fields: list[str] = header["fields"]
            self._targets: list[StoredColumn] = [tuple(each) for each in header["targets"]]
            self._firsts: list[str] = header["blocks"]
            self._bounds = list(accumulate(header["lengths"], initial=end))
            if self._bounds[-1] > size:
                raise EOFError
            if self._bounds[-1] < size:
                raise ValueError("other data follows its end")

    def operators(self) -> list[str]:
        """The overloads that have cells, sorted."""
        with self._reading():
            return list(json.loads(self._line(0)))

    def read(
        self,
        ops: Collection[str] | None = None,
        keys: Collection[str] | None = None,
        dtypes: Collection[str] | None = None,
    ) -> Results:
        """The cells of these overloads, keys and dtypes, where None stands for all."""
        targets = list(self._wanted(keys, dtypes))
        cells: list[Cell] = []
        schemas: dict[str, dict[str, str]] = {environment: {} for environment in self._listed}
        with self._reading():
            unpacker = self._unpacker()
            for block, wanted in self._blocks(ops):
                held = unpacker.open(block)
                for op in (held if wanted is None else wanted) if targets else ():
                    cells += unpacker.cells(op, targets)
                for environment, own in block["schemas"].items():
                    chosen = own if wanted is None else (op for op in wanted if op in own)
                    schemas[environment].update((op, own[op]) for op in chosen)
        # A subset drops the patterns, or the operators left out would count as absent.
        patterns = self.patterns if ops is None else ()
        return Results(self.environments, cells, self.partial, patterns, schemas)

    def search(self, word: str, keys: Collection[str] | None = None) -> Iterator[Cell]:
        """A superset of the cells whose `failed_op` or `message` holds `word`, found quickly."""
        targets = list(self._wanted(keys, None))
        # Templates take a text apart between its words, and leave the names of keys out.
        with self._reading():
            anywhere = self._shared_line + " ".join(it[1] for it in self._targets).encode()
            signs = [it for it in re.findall(rb"\w+", word.encode()) if it not in anywhere]
            unpacker = self._unpacker()
            for block, _ in self._blocks(None, signs):
                for op in unpacker.open(block):
                    yield from unpacker.cells(op, targets)

    def absent_cells(
        self,
        ops: Collection[str],
        found: Results,
        keys: Collection[str] | None = None,
        dtypes: Collection[str] | None = None,
    ) -> list[Cell]:
        """`absent` cells for those of `ops` that the release lacks. `found` comes from `read`."""
        present = {cell.op for cell in found.cells}.union(*found.schemas.values())
        missing = sorted(lacking(ops, self.patterns, present))
        environments = {each.id: each for each in self.environments if each.id in self._listed}
        places = {
            (key, device, dtype): environments[environment]
            for _, (environment, key, device, dtype, _) in self._wanted(keys, dtypes)
            if environment in environments
        }
        return [
            unless_unlisted(absent_cell(where, op, *place), where.release)
            for op in missing
            for place, where in places.items()
        ]

    @cached_property
    def _shared_line(self) -> bytes:
        return self._line(1) if self._has_shared_table else b"[]"

    @cached_property
    def _unpacker(self) -> Callable[[], Unpacker]:
        kind = Unpacker if self._has_shared_table else Format1Unpacker
        return partial(kind, self._fields, json.loads(self._shared_line))

    def _wanted(
        self, keys: Collection[str] | None, dtypes: Collection[str] | None
    ) -> Iterator[tuple[int, StoredColumn]]:
        for index, target in enumerate(self._targets):
            if (keys is None or target[1] in keys) and (dtypes is None or target[3] in dtypes):
                yield index, target

    def _blocks(
        self, ops: Collection[str] | None, holding: Collection[bytes] = ()
    ) -> Iterator[tuple[Any, list[str] | None]]:
        chosen: dict[int, list[str]] = defaultdict(list)
        for op in sorted(set(ops or ())):
            chosen[bisect_right(self._firsts, op) - 1].append(op)
        total = 0
        for number in range(len(self._firsts)):
            if ops is None or number in chosen:
                line = self._line(1 + self._has_shared_table + number)
                total += len(line)
                if total > MAX_DECOMPRESSED:
                    raise _too_large(MAX_DECOMPRESSED)
                if all(it in line for it in holding):
                    yield json.loads(line), chosen.get(number)

    def _line(self, number: int) -> bytes:
        with self.path.open("rb") as file:
            if _version_of(file) != self._version:
                raise InputError("the file was replaced while it was being read; try again")
            file.seek(self._bounds[number])
            return _inflate(file)[0]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        except EOFError:
            raise InputError(f"{self.path}: the file is truncated") from None
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except (lzma.LZMAError, *_MALFORMED) as error:
            raise InputError(f"{self.path}: damaged, or not a record file ({error})") from None


def _version_of(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _inflate(file: IO[bytes]) -> tuple[bytes, int]:
    """The content of the xz stream at the file's position, and where the stream ends."""
    decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ, _MAX_XZ_MEMORY)
    line = bytearray()
    while not decompressor.eof:
        piece = file.read(_PIECE)
        if not piece:
            raise EOFError
        line += decompressor.decompress(piece, MAX_VALUE + 1 - len(line))
        if len(line) > MAX_VALUE:
            raise _too_large(MAX_VALUE)
    return bytes(line), file.tell() - len(decompressor.unused_data)


def _too_large(limit: int) -> InputError:
    return InputError(f"it decompresses to more than the limit of {limit >> 20} MiB")
