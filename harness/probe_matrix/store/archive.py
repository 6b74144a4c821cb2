"""The archive: all that a run on a device has found so far, in one small file.

It is a zip file, which docs/results.md describes. Its cells are lines of JSON in compressed
batches, and a later line replaces an earlier one about the same call. Saving compresses only the
last batch and replaces the file at once, so a run can save every second, and be killed at any time.
"""

from __future__ import annotations

import io
import json
import lzma
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.results import Results, gc_paused, probed_by
from probe_matrix.core.status import Word
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.decoding import check_format, decode_results
from probe_matrix.store.recordfile import MAX_DECOMPRESSED

NAME = "gpu-run.zip"
MAGIC = b"PK\x03\x04"
_SIGNATURE, _FORMAT = "probe-matrix-archive", 1
_STATE, _START = "run.json", "start.json.xz"
_BATCH_BYTES = 1 << 20  # Enough for the long errors of the dispatcher to compress well.
_DAMAGE = (zipfile.BadZipFile, lzma.LZMAError, EOFError, LookupError, TypeError, ValueError)


class Part(Word):
    PROBED = "cells"  # What the device, or the stand-in of a rehearsal, did.
    DERIVED = "derived"  # The same calls without the device, for the audit.


@dataclass
class Progress:
    """What the cells themselves cannot tell about their run."""

    partial: bool = True
    # The names of its checks, and then of its transforms. Empty until the first of them is made.
    checks: list[str] = field(default_factory=list)
    tests_passed: bool = False
    rehearsal: bool = False


class Archive:
    """Holds its members compressed, and for each part the cells and the batch that is open."""

    def __init__(self, start: Results, progress: Progress) -> None:
        """`start` is the run without its cells."""
        self.start, self.progress = start, progress
        self.cells: dict[Part, dict[CellId, Cell]] = {part: {} for part in Part}
        self._members: dict[str, bytes] = {}
        self._open: dict[Part, tuple[str, io.StringIO]] = {}
        self._unsaved: set[Part] = set()
        self.restart(start)

    def restart(self, start: Results) -> None:
        """Describes the run anew, since it may go on with a larger matrix or another driver."""
        if any(self.cells.values()):
            version = probed_by([*self.start.environments, *start.environments])
            environments = [replace(it, probe_matrix=version) for it in start.environments]
            start = replace(start, environments=environments)
        self.start = start
        self._members[_START] = _compressed(json.dumps(start.to_json()))

    def results(self) -> Results:
        cells = list(self.cells[Part.PROBED].values())
        return replace(self.start, cells=cells, partial=self.progress.partial)

    def add(self, part: Part, cell: Cell) -> None:
        if part not in self._open:
            number = len(_batches(self._members, part)) + 1
            self._open[part] = f"{part}/{number:05}.jsonl.xz", io.StringIO()
        self.cells[part][cell.id] = cell
        _, lines = self._open[part]
        lines.write(json.dumps(cell.to_json()) + "\n")
        self._unsaved.add(part)
        if lines.tell() > _BATCH_BYTES:
            self._compress(part)
            del self._open[part]

    def attach(self, name: str, text: bytes) -> None:
        """Adds a file for people to read, such as a log."""
        self._members[name] = text

    def save(self, path: Path) -> None:
        for part in list(self._unsaved):
            self._compress(part)
        state = json.dumps({_SIGNATURE: _FORMAT, **asdict(self.progress)})
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as file:
            for name, content in {_STATE: state.encode(), **self._members}.items():
                is_compressed = name.endswith(".xz")
                method = zipfile.ZIP_STORED if is_compressed else zipfile.ZIP_DEFLATED
                file.writestr(name, content, method)
        write_atomically(path, buffer.getvalue())

    def _compress(self, part: Part) -> None:
        name, lines = self._open[part]
        self._members[name] = _compressed(lines.getvalue())
        self._unsaved.remove(part)

    @classmethod
    def read(cls, path: Path) -> Archive:
        try:
            with zipfile.ZipFile(path) as file, gc_paused():
                return cls._decoded(file)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except _DAMAGE as error:
            raise InputError(f"{path}: damaged, or not the archive of a run ({error})") from None

    @classmethod
    def _decoded(cls, file: zipfile.ZipFile) -> Archive:
        if sum(it.file_size for it in file.infolist()) > MAX_DECOMPRESSED:
            raise _too_large()
        state = json.loads(file.read(_STATE))
        check_format(state[_SIGNATURE], _FORMAT)
        progress = Progress(**{name: state[name] for name in asdict(Progress())})
        members = {name: file.read(name) for name in file.namelist() if name != _STATE}
        head = json.loads(b"".join(_lines(members, [_START])))
        found = {part: _results(head, _lines(members, _batches(members, part))) for part in Part}
        archive = cls(replace(found[Part.PROBED], cells=()), progress)
        archive.cells = {part: {it.id: it for it in found[part].cells} for part in Part}
        archive._members = members
        return archive


def require_no_archive(path: Path) -> None:
    """For a command that is about to write results: an archive holds more than its cells."""
    if path.is_file() and zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is an archive, which results cannot replace; choose another file, "
            f"such as the one that this writes: probe-matrix merge {path} -o results.json"
        )


def _batches(members: Mapping[str, bytes], part: Part) -> list[str]:
    return sorted(name for name in members if name.startswith(f"{part}/"))


def _compressed(text: str) -> bytes:
    return lzma.compress(text.encode(), preset=1)


def _lines(members: Mapping[str, bytes], names: list[str]) -> Iterator[bytes]:
    room = MAX_DECOMPRESSED
    for name in names:
        with lzma.open(io.BytesIO(members[name])) as file:
            while line := file.readline(room + 1):
                room -= len(line)
                if room < 0:
                    raise _too_large()
                yield line


def _results(head: dict[str, object], lines: Iterator[bytes]) -> Results:
    """Goes through the reader of results files, which checks every value."""
    latest = {}
    for line in lines:
        entry = json.loads(line)
        latest[tuple(entry[name] for name in CellId._fields)] = entry
    return decode_results({**head, "cells": list(latest.values())})


def _too_large() -> InputError:
    return InputError(f"it decompresses to more than the limit of {MAX_DECOMPRESSED >> 20} MiB")
