"""The file of one recorded release, in blocks of a few operators. docs/results.md describes it."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results, absent_cell, lacking
from probe_matrix.core.unlisted import unless_unlisted
from probe_matrix.store.blocks import (
    STORED_FIELDS,
    Format1Unpacker,
    StoredColumn,
    Unpacker,
    column_of,
    pack,
)
from probe_matrix.store.decoding import check_format, decode_environments
from probe_matrix.store.streams import Streams, chained, stream_of, too_large

RECORD_FORMAT = 2
SUFFIX = ".jsonl.xz"
SIGNATURE = "probe-matrix-record"
MAX_DECOMPRESSED = 1 << 30
# Smaller blocks are read sooner, but make a larger file. For quick look-ups there is the index.
_OPERATORS_PER_BLOCK = 256


def encode_record(results: Results) -> bytes:
    """Equal results give equal bytes, in whatever order they hold their cells."""
    import hashlib  # It is slow to load, and reading does not need it.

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
    streams = [stream_of(sorted(cells)), stream_of(shared)]
    for ops, block in zip(groups, blocks, strict=True):
        block["schemas"] = {
            environment: {op: schemas[op] for op in ops if op in schemas}
            for environment, schemas in sorted(results.schemas.items())
        }
        streams.append(stream_of(block))
    header = {
        "partial": results.partial,
        "patterns": list(results.patterns),
        "environments": [environment.to_json() for environment in results.environments],
        "listed": sorted(results.schemas),
        "fields": STORED_FIELDS,
        "targets": targets,
        "blocks": [names[start] for start in starts],
    }
    # The digest comes early, where the index looks to see whether this is still the same file.
    digest = hashlib.sha256(chained(header, streams)).hexdigest()[:32]
    return chained({SIGNATURE: RECORD_FORMAT, "digest": digest, **header}, streams)


class Outline:
    """A recorded release without its cells."""

    def __init__(self, header: Mapping[str, Any]) -> None:
        self.environments = decode_environments(header["environments"])
        self.partial = bool(header["partial"])
        self.patterns: tuple[str, ...] = tuple(header["patterns"])
        self._listed: list[str] = header["listed"]  # The environments that have schemas.
        self._targets: list[StoredColumn] = list(map(tuple, header["targets"]))

    def to_json(self) -> dict[str, Any]:
        return {
            "partial": self.partial,
            "patterns": self.patterns,
            "environments": [environment.to_json() for environment in self.environments],
            "listed": self._listed,
            "targets": self._targets,
        }

    def wanted(
        self, keys: Collection[str] | None, dtypes: Collection[str] | None
    ) -> Iterator[tuple[int, StoredColumn]]:
        """The targets with these keys and dtypes, each with its number."""
        for index, target in enumerate(self._targets):
            if (keys is None or target[1] in keys) and (dtypes is None or target[3] in dtypes):
                yield index, target

    def no_schemas(self) -> dict[str, dict[str, str]]:
        return {environment: {} for environment in self._listed}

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
        if not missing:
            return []
        environments = {each.id: each for each in self.environments if each.id in self._listed}
        places = {
            (key, device, dtype): environments[environment]
            for _, (environment, key, device, dtype, _) in self.wanted(keys, dtypes)
            if environment in environments
        }
        return [
            unless_unlisted(absent_cell(where, op, *place), where.release)
            for op in missing
            for place, where in places.items()
        ]


class RecordFile(Outline):
    """One file of the record. Opening it decodes only the header."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._streams = Streams(path, _check_header)
        header = self._streams.header
        with self._streams.reading():
            super().__init__(header)
            self.has_digest = "digest" in header
            self._has_shared_table = header[SIGNATURE] > 1
            self._fields: list[str] = header["fields"]
            self._firsts: list[str] = header["blocks"]

    def operators(self) -> list[str]:
        """The overloads that have cells, sorted."""
        with self._streams.reading():
            return list(json.loads(self._streams.line(0)))

    def read(
        self,
        ops: Collection[str] | None = None,
        keys: Collection[str] | None = None,
        dtypes: Collection[str] | None = None,
    ) -> Results:
        """The cells of these overloads, keys and dtypes, where None stands for all."""
        targets = list(self.wanted(keys, dtypes))
        cells: list[Cell] = []
        schemas = self.no_schemas()
        with self._streams.reading():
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
        targets = list(self.wanted(keys, None))
        # Templates take a text apart between its words, and leave the names of keys out.
        with self._streams.reading():
            anywhere = self._shared_line + " ".join(it[1] for it in self._targets).encode()
            signs = [it for it in re.findall(rb"\w+", word.encode()) if it not in anywhere]
            unpacker = self._unpacker()
            for block, _ in self._blocks(None, signs):
                for op in unpacker.open(block):
                    yield from unpacker.cells(op, targets)

    @cached_property
    def _shared_line(self) -> bytes:
        return self._streams.line(1) if self._has_shared_table else b"[]"

    @cached_property
    def _unpacker(self) -> Callable[[], Unpacker]:
        kind = Unpacker if self._has_shared_table else Format1Unpacker
        return partial(kind, self._fields, json.loads(self._shared_line))

    def _blocks(
        self, ops: Collection[str] | None, holding: Collection[bytes] = ()
    ) -> Iterator[tuple[Any, list[str] | None]]:
        chosen: dict[int, list[str]] = defaultdict(list)
        for op in sorted(set(ops or ())):
            chosen[bisect_right(self._firsts, op) - 1].append(op)
        total = 0
        for number in range(len(self._firsts)):
            if ops is None or number in chosen:
                line = self._streams.line(1 + self._has_shared_table + number)
                total += len(line)
                if total > MAX_DECOMPRESSED:
                    raise too_large(MAX_DECOMPRESSED)
                if all(it in line for it in holding):
                    yield json.loads(line), chosen.get(number)


def _check_header(header: Any) -> None:
    check_format(header[SIGNATURE], RECORD_FORMAT, header.get("environments"))
