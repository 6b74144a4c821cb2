"""The index of a record: its cells again, in the orders in which look-ups ask for them.

A release's file is quick for one release. The index has one operator in all releases together, the
newest release key by key, for each key the calls that fail in another operator, and where each
release's transforms were tried.

Note [An index is never stale]
The index names the very file from which it took each release. A release that has been recorded
again, merged into or added since is read from its own file. So a change to the record can make a
look-up slower, until the index is written again, but never wrong.
"""

from __future__ import annotations

import json
import os
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results
from probe_matrix.core.status import FAILURES, Evidence, Status
from probe_matrix.store.blocks import Unpacker
from probe_matrix.store.decoding import check_format
from probe_matrix.store.recordfile import SUFFIX, Outline
from probe_matrix.store.streams import Streams
from probe_matrix.store.transform_scope import TransformScope

NAME = "index.xz"
SIGNATURE, INDEX_FORMAT = "probe-matrix-index", 1
_START = 1024  # Bytes of a release's file. They hold the digest of all the rest.

# By what they fail in, as `callers_by_callee` names it, the overloads that do.
Callers = Mapping[str, Sequence[str]]


def fingerprint(path: Path) -> list[int] | None:
    try:
        with path.open("rb") as file:
            return [os.fstat(file.fileno()).st_size, zlib.crc32(file.read(_START))]
    except OSError:
        return None


def callers_by_callee(cells: Iterable[Cell]) -> Callers:
    """A callee is an overload, or the bare name with which a kernel starts its refusal."""
    found: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        if cell.status is Status.REFUSED:
            # The lists in PyTorch's tests do not say where a call fails.
            name, refusal, _ = (cell.message or "").partition(" not supported")
            if refusal and " " not in name and cell.evidence is not Evidence.DECLARED:
                found[name].add(cell.op)
        elif cell.status in FAILURES and cell.failed_op and cell.failed_op != cell.op:
            found[cell.failed_op].add(cell.op)
    return {callee: sorted(ops) for callee, ops in sorted(found.items())}


class RecordIndex:
    """Answers only for the releases in `outlines`. See Note [An index is never stale]."""

    def __init__(self, folder: Path) -> None:
        self._streams = Streams(folder / NAME, lambda it: check_format(it[SIGNATURE], INDEX_FORMAT))
        self._header = self._streams.header
        with self._streams.reading():
            self._releases: dict[str, Any] = self._header["releases"]
            self.outlines = {
                release: Outline(entry)
                for release, entry in self._releases.items()
                if entry["fingerprint"] == fingerprint(folder / f"{release}{SUFFIX}")
            }

    def operators(self, releases: Iterable[str]) -> list[str]:
        """The overloads that have cells in any of these, sorted."""
        wanted = sum(self._releases[release]["bit"] for release in set(releases))
        return [op for op, bits in self._operators.items() if bits & wanted]

    def read(
        self,
        ops: Collection[str],
        releases: Iterable[str],
        keys: Collection[str] | None,
        dtypes: Collection[str] | None,
    ) -> dict[str, Results]:
        """For each release, what its own file would give."""
        columns = {}
        for release in releases:
            start = self._releases[release]["first column"]
            wanted = self.outlines[release].wanted(keys, dtypes)
            columns[release] = [(start + number, target) for number, target in wanted]
        cells: dict[str, list[Cell]] = {release: [] for release in columns}
        schemas = {release: self.outlines[release].no_schemas() for release in columns}
        with self._streams.reading():
            unpacker = Unpacker(self._header["fields"], [])
            for number, own in groupby(sorted(ops), self._block_of):
                block = self._value(number)  # The blocks are the first streams.
                unpacker.open(block)
                for op in own:
                    for release, targets in columns.items():
                        cells[release] += unpacker.cells(op, targets)
                    for schema, holders in block["schemas"].get(op, {}).items():
                        for release, environment in (it for it in holders if it[0] in schemas):
                            schemas[release][environment][op] = schema
        return {
            release: Results(it.environments, cells[release], it.partial, (), schemas[release])
            for release, it in self.outlines.items()
            if release in columns
        }

    def has_by_key(self, release: str) -> bool:
        return release in self.outlines and "by key" in self._releases[release]

    def on_key(
        self, release: str, key: str, ops: Collection[str] | None, dtypes: Collection[str] | None
    ) -> list[Cell]:
        outline, streams = self.outlines[release], self._releases[release]["by key"]
        if key not in streams:
            return []
        of_key = enumerate(target for _, target in outline.wanted([key], None))
        columns = [(number, it) for number, it in of_key if dtypes is None or it[3] in dtypes]
        with self._streams.reading():
            unpacker = Unpacker(self._header["fields"], [])
            held = unpacker.open(self._value(streams[key]))
            chosen = held if ops is None else sorted(ops)
            return [cell for op in chosen for cell in unpacker.cells(op, columns)]

    def schemas(self, release: str) -> dict[str, dict[str, str]]:
        """Those of a release that it has by key."""
        with self._streams.reading():
            return dict(self._value(self._releases[release]["schemas"]))

    def callers(self, release: str, key: str) -> Callers:
        with self._streams.reading():
            streams, bit = self._header["callers"], self._releases[release]["bit"]
            found = self._value(streams[key]) if key in streams else {}
            return {
                callee: [op for op, bits in callers.items() if bits & bit]
                for callee, callers in found.items()
            }

    def transform_scope(self, release: str) -> TransformScope:
        stream = self._releases[release].get("transforms")
        if stream is None:
            return TransformScope((), (), {}, {})
        with self._streams.reading():
            return TransformScope(*self._value(stream))

    @cached_property
    def _operators(self) -> dict[str, int]:
        """Each with a bit for every release in which it has cells."""
        with self._streams.reading():
            return dict(self._value(self._header["operators"]))

    def _block_of(self, op: str) -> int:
        return max(0, bisect_right(self._header["blocks"], op) - 1)

    def _value(self, number: int) -> Any:
        return json.loads(self._streams.line(number))
