"""The recorded releases: a folder with one file for each, and perhaps an index of them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from probe_matrix.core.cell import Cell
from probe_matrix.core.locations import REPORTS
from probe_matrix.core.opnames import split_op
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import find_release, names_a_release, pick_release, release_order
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.index import NAME as INDEX
from probe_matrix.store.index import RecordIndex, callers_by_callee
from probe_matrix.store.locks import locked
from probe_matrix.store.recordfile import SUFFIX, Outline, RecordFile, encode_record

FOLDER_VARIABLE = "PROBE_MATRIX_RECORD"


class Record:
    """A `release` argument is what a person would type: `2.6`, `2.6.0` or `latest`."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(os.environ.get(FOLDER_VARIABLE) or REPORTS)
        self._files: dict[str, RecordFile] = {}
        self._operators: list[str] | None = None

    def releases(self) -> list[str]:
        """The recorded release numbers, oldest first."""
        names = (path.name.removesuffix(SUFFIX) for path in self.folder.glob(f"*{SUFFIX}"))
        return sorted(filter(names_a_release, names), key=release_order)

    def find(self, release: str) -> str | None:
        """The full number of a release, or None if it is not recorded."""
        return find_release(release, self.releases())

    def path(self, release: str) -> Path:
        """Where the release with this full number is, or would be."""
        return self.folder / f"{release}{SUFFIX}"

    def file(self, release: str) -> RecordFile:
        """The release's environments and patterns, with no cell read yet."""
        if release not in self._files:
            self._files[release] = RecordFile(self.path(self._full_number(release)))
        return self._files[release]

    def outline(self, release: str) -> Outline:
        if self._index and release in self._index.outlines:
            return self._index.outlines[release]
        return self.file(release)

    def load(
        self,
        release: str,
        keys: Collection[str] | None = None,
        dtypes: Collection[str] | None = None,
        needs_schemas: bool = True,
    ) -> Results:
        """The results of a release, or only its cells on these keys and dtypes."""
        if keys is not None and len(keys) == 1 and self._index:
            name, (key,) = self._full_number(release), keys
            if self._index.has_by_key(name):
                outline = self.outline(name)
                cells = self._index.on_key(name, key, None, dtypes)
                schemas = self._index.schemas(name) if needs_schemas else {}
                return Results(
                    outline.environments, cells, outline.partial, outline.patterns, schemas
                )
        return self.file(release).read(None, keys, dtypes)

    def on_key(self, ops: Collection[str], key: str, release: str) -> Sequence[Cell]:
        """The cells of these overloads on one key. It is quick for many, in the newest release."""
        name = self._full_number(release)
        if self._index and self._index.has_by_key(name):
            return self._index.on_key(name, key, ops, None)
        return self.file(name).read(ops, [key]).cells

    def schemas(self, release: str) -> Mapping[str, str]:
        found = self.load(release, keys=()).schemas
        return {op: schema for ops in found.values() for op, schema in ops.items()}

    def operators(self, release: str | None = None) -> list[str]:
        """The overloads of one release, or of any, sorted."""
        if release is not None:
            return self._operators_of([self._full_number(release)])
        if self._operators is None:
            self._operators = self._operators_of(self.releases())
        return self._operators

    def _operators_of(self, releases: Sequence[str]) -> list[str]:
        indexed = self._indexed(releases)
        found = self._index.operators(indexed) if self._index and indexed else []
        others = [self.file(name).operators() for name in releases if name not in indexed]
        return sorted(set(found).union(*others)) if others else found

    def lookup(
        self,
        ops: Iterable[str],
        releases: Iterable[str] | None = None,
        keys: Collection[str] | None = None,
        dtypes: Collection[str] | None = None,
    ) -> Results:
        """The cells and schemas of these overloads, oldest release first.

        A release that lacks one has `absent` cells for it. One that no release has gets no cell.
        """
        wanted = {ops} if isinstance(ops, str) else set(ops)
        names = self.releases() if releases is None else list(map(self._full_number, releases))
        parts = self._parts(wanted, names, keys, dtypes)
        places = {(c.op, c.key, c.dtype) for _, part in parts for c in part.cells}
        seen = real = {place[0] for place in places}
        if real != wanted and releases is not None:
            real = wanted.intersection(self.operators())
        whole = []
        for outline, part in parts:
            absent = outline.absent_cells(real, part, keys, dtypes)
            # Keep only the keys and dtypes that this operator was probed on in some release.
            absent = [c for c in absent if c.op not in seen or (c.op, c.key, c.dtype) in places]
            whole.append(replace(part, cells=[*part.cells, *absent]))
        return _side_by_side(whole)

    def _parts(
        self,
        ops: Collection[str],
        releases: Sequence[str],
        keys: Collection[str] | None,
        dtypes: Collection[str] | None,
    ) -> list[tuple[Outline, Results]]:
        indexed, found = self._indexed(releases), {}
        if self._index and indexed:
            found = self._index.read(ops, indexed, keys, dtypes)
        return [
            (self.outline(name), found.get(name) or self.file(name).read(ops, keys, dtypes))
            for name in releases
        ]

    def leading_to(self, op: str, key: str, release: str = "latest") -> list[str]:
        """The other overloads that fail in `op` when they are called on `key`, sorted."""
        name, bare_name = self._full_number(release), split_op(op)[1]
        if self._index and name in self._index.outlines:
            callers = self._index.callers(name, key)
        else:
            callers = callers_by_callee(self.file(name).search(bare_name, [key]))
        return sorted({*callers.get(op, ()), *callers.get(bare_name, ())} - {op})

    @contextmanager
    def changing(self, release: str) -> Iterator[None]:
        """Keeps other processes from storing this release between a `load` and a `store`."""
        with locked(self.path(release)):
            self._forget()
            yield

    def store(self, results: Results) -> Path:
        """Writes the results of one release, in place of what was recorded for it."""
        releases = sorted({environment.release for environment in results.environments})
        if len(releases) != 1:
            raise InputError(f"a record file holds one release, and these results hold {releases}")
        if not names_a_release(releases[0]):
            raise InputError(f"cannot record torch {releases[0]!r}: that is not a release number")
        path = self.path(releases[0])
        # With the summaries of their results, the files would be many times as large.
        cells = [cell._replace(summaries=None) for cell in results.cells]
        content = encode_record(replace(results, cells=cells))
        write_atomically(path.resolve(), content)  # A symlink stays one.
        self._forget()
        return path

    def _forget(self) -> None:
        self._files.clear()
        self._operators = None
        vars(self).pop("_index", None)

    @cached_property
    def _index(self) -> RecordIndex | None:
        return RecordIndex(self.folder) if (self.folder / INDEX).is_file() else None

    def is_indexed(self) -> bool:
        """Whether the index has every release as it is now."""
        return self._indexed(self.releases()) == self.releases()

    def _indexed(self, releases: Iterable[str]) -> list[str]:
        return [name for name in releases if self._index and name in self._index.outlines]

    def _full_number(self, release: str) -> str:
        if names_a_release(release) and self.path(release).is_file():
            return release
        return pick_release(release, self.releases())


def _side_by_side(parts: Iterable[Results]) -> Results:
    environments: dict[str, Environment] = {}
    cells: list[Cell] = []
    schemas: dict[str, Mapping[str, str]] = {}
    partial = False
    for part in parts:
        # An id need only be unique within its file.
        ids = {
            each.id: f"{each.id}@{each.release}" if each.id in environments else each.id
            for each in part.environments
        }
        environments |= {ids[each.id]: replace(each, id=ids[each.id]) for each in part.environments}
        schemas |= {ids.get(name, name): ops for name, ops in part.schemas.items()}
        if all(old == new for old, new in ids.items()):
            cells += part.cells
        else:
            cells += (cell._replace(environment=ids[cell.environment]) for cell in part.cells)
        partial |= part.partial
    return Results(list(environments.values()), cells, partial, (), schemas)
