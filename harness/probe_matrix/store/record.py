"""The recorded releases: a folder with one file for each."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from probe_matrix.core.cell import Cell
from probe_matrix.core.locations import REPORTS
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import find_release, names_a_release, pick_release, release_order
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.locks import locked
from probe_matrix.store.recordfile import SUFFIX, RecordFile, encode_record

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
            exact = names_a_release(release) and self.path(release).is_file()
            name = release if exact else pick_release(release, self.releases())
            self._files[release] = RecordFile(self.path(name))
        return self._files[release]

    def load(
        self,
        release: str,
        keys: Collection[str] | None = None,
        dtypes: Collection[str] | None = None,
    ) -> Results:
        """The results of a release, or only its cells on these keys and dtypes."""
        return self.file(release).read(None, keys, dtypes)

    def schemas(self, release: str) -> Mapping[str, str]:
        found = self.load(release, keys=()).schemas
        return {op: schema for ops in found.values() for op, schema in ops.items()}

    def operators(self, release: str | None = None) -> list[str]:
        """The overloads of one release, or of any, sorted."""
        if release is not None:
            return self.file(release).operators()
        if self._operators is None:
            self._operators = sorted(set().union(*map(self.operators, self.releases())))
        return self._operators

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
        names = self.releases() if releases is None else releases
        parts = [(file, file.read(wanted, keys, dtypes)) for file in map(self.file, names)]
        places = {(c.op, c.key, c.dtype) for _, part in parts for c in part.cells}
        seen = real = {place[0] for place in places}
        if real != wanted and releases is not None:
            real = wanted.intersection(self.operators())
        whole = []
        for file, part in parts:
            absent = file.absent_cells(real, part, keys, dtypes)
            # Keep only the keys and dtypes that this operator was probed on in some release.
            absent = [c for c in absent if c.op not in seen or (c.op, c.key, c.dtype) in places]
            whole.append(replace(part, cells=[*part.cells, *absent]))
        return _side_by_side(whole)

    def leading_to(self, failed_op: str, key: str, release: str = "latest") -> list[str]:
        """The other overloads that fail in `failed_op` when they are called on `key`, sorted."""
        cells = self.file(release).search(failed_op, [key])
        return sorted({cell.op for cell in cells if cell.failed_op == failed_op} - {failed_op})

    def mentioning(
        self, text: str, release: str = "latest", keys: Collection[str] | None = None
    ) -> list[Cell]:
        """The cells whose message holds `text`, such as the name of a C++ kernel."""
        cells = self.file(release).search(text, keys)
        return [cell for cell in cells if text in (cell.message or "")]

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
