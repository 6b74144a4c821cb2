"""Writes the index of a record, which index.py describes. For the shipped one it takes minutes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results, gc_paused
from probe_matrix.store import index
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.blocks import STORED_FIELDS, StoredColumn, pack_alone
from probe_matrix.store.record import Record
from probe_matrix.store.recordfile import RecordFile
from probe_matrix.store.streams import chained, stream_of
from probe_matrix.store.transform_scope import transform_scope

_OPERATORS_PER_BLOCK = 12
_OPERATORS_AT_ONCE = 64 * _OPERATORS_PER_BLOCK  # So many are in memory, in every release.


@gc_paused()
def write_index(record: Record) -> list[str]:
    """Returns the releases that it holds. A file from before digests cannot be among them."""
    writer = _Writer()
    for release in record.releases():
        fingerprint = index.fingerprint(record.path(release))
        if record.file(release).has_digest:
            writer.add_release(release, record.file(release), fingerprint)
    write_atomically(record.folder / index.NAME, writer.content())
    return list(writer.files)


class _Writer:
    def __init__(self) -> None:
        self.files: dict[str, RecordFile] = {}
        self._entries: dict[str, dict[str, Any]] = {}
        self._streams: list[bytes] = []
        self._columns: dict[StoredColumn, int] = {}
        self._bits: dict[str, int] = defaultdict(int)
        self._names: set[str] = set()  # With those that have only a schema.
        # By key, by what they fail in and by overload, a bit for each release in which they do.
        self._failures: dict[str, dict[str, dict[str, int]]] = defaultdict(dict)
        self._transformed: dict[str, list[Cell]] = defaultdict(list)  # By release.

    def add_release(self, release: str, file: RecordFile, fingerprint: list[int] | None) -> None:
        bit = 1 << len(self.files)
        self.files[release] = file
        self._entries[release] = {
            **file.to_json(),
            "fingerprint": fingerprint,
            "bit": bit,
            "first column": len(self._columns),
        }
        for _, (environment, *rest) in file.wanted(None, None):
            column: Any = (_unique(release, environment), *rest)
            self._columns[column] = len(self._columns)
        for op in file.operators():
            self._bits[op] |= bit
        self._names.update(file.operators(), *file.read(keys=()).schemas.values())

    def content(self) -> bytes:
        names = sorted(self._names)
        for ops in _groups(names, _OPERATORS_AT_ONCE):
            self._add_blocks(ops, {release: it.read(ops) for release, it in self.files.items()})
        for release, cells in self._transformed.items():
            self._add_transform_scope(release, cells)
        for newest in list(self.files)[-1:]:
            self._add_by_key(newest)
        header = {
            index.SIGNATURE: index.INDEX_FORMAT,
            "fields": STORED_FIELDS,
            "releases": self._entries,
            "blocks": names[::_OPERATORS_PER_BLOCK],
            "callers": {key: self._added(own) for key, own in self._failures.items()},
            "operators": self._added(dict(sorted(self._bits.items()))),
        }
        return chained(header, self._streams)

    def _add_blocks(self, ops: Sequence[str], parts: Mapping[str, Results]) -> None:
        cells: dict[str, list[Cell]] = defaultdict(list)
        # By operator and schema, the releases and environments that have it.
        schemas: dict[str, dict[str, list[tuple[str, str]]]] = defaultdict(dict)
        for release, part in parts.items():
            self._note_failures(release, part.cells)
            ids = {each.id: _unique(release, each.id) for each in part.environments}
            for cell in part.cells:
                cells[cell.op].append(tuple.__new__(Cell, (ids[cell.environment], *cell[1:])))
                if cell.under:
                    self._transformed[release].append(cell)
            for environment, own in part.schemas.items():
                for op, schema in own.items():
                    schemas[op].setdefault(schema, []).append((release, environment))
        for group in _groups(ops, _OPERATORS_PER_BLOCK):
            block = pack_alone({op: cells[op] for op in group if op in cells}, self._columns)
            self._added({**block, "schemas": {op: schemas[op] for op in group if op in schemas}})

    def _note_failures(self, release: str, cells: Sequence[Cell]) -> None:
        for key, own in _by_key(cells).items():
            for callee, callers in index.callers_by_callee(own).items():
                bits = self._failures[key].setdefault(callee, {})
                for op in callers:
                    bits[op] = bits.get(op, 0) | self._entries[release]["bit"]

    def _add_transform_scope(self, release: str, cells: Sequence[Cell]) -> None:
        by_environment = self.files[release].read(keys=()).schemas
        schemas = {op: schema for own in by_environment.values() for op, schema in own.items()}
        self._entries[release]["transforms"] = self._added(transform_scope(cells, schemas))

    def _add_by_key(self, release: str) -> None:
        file, entry = self.files[release], self._entries[release]
        results = file.read()
        entry["schemas"], entry["by key"] = self._added(results.schemas), {}
        for key, own in _by_key(results.cells).items():
            columns = {it: number for number, (_, it) in enumerate(file.wanted([key], None))}
            by_operator: dict[str, list[Cell]] = defaultdict(list)
            for cell in own:
                by_operator[cell.op].append(cell)
            entry["by key"][key] = self._added(pack_alone(by_operator, columns))

    def _added(self, value: object) -> int:
        """The number of a new stream with this value."""
        self._streams.append(stream_of(value))
        return len(self._streams) - 1


def _unique(release: str, environment: str) -> str:
    """An id need only be unique within its file."""
    return f"{environment}@{release}"


def _groups(names: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (names[start : start + size] for start in range(0, len(names), size))


def _by_key(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    found: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        found[cell.key].append(cell)
    return found
