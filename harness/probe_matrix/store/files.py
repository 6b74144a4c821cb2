"""Reading and writing results, wherever they are: a file, a folder or the record."""

from __future__ import annotations

import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from probe_matrix.core.results import Results
from probe_matrix.core.text import one_line
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import names_a_release
from probe_matrix.store import archive, journal, layers
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.merge import merge
from probe_matrix.store.record import Record
from probe_matrix.store.recordfile import (
    MAX_DECOMPRESSED,
    SIGNATURE,
    SUFFIX,
    RecordFile,
    encode_record,
)
from probe_matrix.store.resultsfile import read_text, results_text
from probe_matrix.store.shelf import Shelf
from probe_matrix.store.storeroom import Storeroom

_SUFFIXES = (".json", ".json.gz", ".json.xz", SUFFIX)
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BITS = 16 + zlib.MAX_WBITS  # Makes zlib write gzip's header.
_XZ_MAGIC = b"\xfd7zXZ\x00"
_MAX_LINKS = 40  # As many as Linux follows, so that a circle of them ends.


def read_results(source: str | Path, storeroom: Storeroom | None = None) -> Results:
    """Reads a results file, a record file, an archive, a folder of those, or a recorded release.

    With a `storeroom`, the cells are a `Shelf`, which can be read until that is closed.
    """
    parts = []
    for path in locate(source):
        part = _read_layers(path) if path.is_dir() else _read_file(path, storeroom)
        if storeroom:
            part = replace(part, cells=Shelf.of(part.cells, storeroom))
        parts.append(part)
    if len(parts) == 1:
        return parts[0]
    merged = merge(parts, storeroom)
    if merged.disagreements:
        cell = merged.disagreements[0].kept
        raise InputError(
            f"{source}: its files disagree about {cell.op} on {cell.key}; "
            "name one of them, or join them with: probe-matrix merge"
        )
    return merged.results


def locate(source: str | Path) -> list[Path]:
    """The files that `source` stands for. A file or folder wins over a release of its name.

    A report folder with several runs stands for itself, because they are only read together.
    """
    if not str(source).strip():
        raise InputError("the name of the results is empty")
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        return _files_in(path)
    if not os.path.lexists(path) and names_a_release(str(source)):
        return [Record().file(str(source)).path]
    return [path]


def is_recorded(source: str | Path) -> bool:
    """Whether `source` is a recorded release, by its number or its file."""
    return all(path.name.endswith(SUFFIX) for path in locate(source))


def holds_complete_run(path: Path) -> bool:
    """Whether `path` is the results.json of a run that finished."""
    try:
        with path.open("rb") as file:
            return not re.search(rb'"partial":\s*true', file.read(4096))
    except OSError:
        return False


def changes_with(source: str | Path, written: Path) -> bool:
    """Whether writing or removing the file `written` changes what `source` reads."""
    path = Path(os.path.expanduser(source))
    try:
        found = locate(source)
    except InputError:  # It holds nothing yet.
        found = []
    files = [file for it in found for file in (layers.layers_in(it) if it.is_dir() else [it])]
    if any(leads_through(file, written) for file in files):
        return True
    usual_names = archive.NAME, *(f"results{suffix}" for suffix in _SUFFIXES)
    if not path.is_dir() or not (written.name in usual_names or layers.is_run_file(written.name)):
        return False
    if _is_same_folder(path, written.parent):
        return True
    reads_subfolders = not any(file.parent == path for file in files)
    folders = [file.parent for file in files]
    return reads_subfolders and (
        _is_same_folder(path, written.parent.parent)
        or any(_is_same_folder(folder, written.parent) for folder in folders)
    )


def leads_through(path: Path, written: Path) -> bool:
    """Whether `written` is `path`, or a symlink or the file on its way.

    A hard link is not: a file is written by replacing its name, so the other name keeps the old.
    """
    for _ in range(_MAX_LINKS):
        is_namesake = path.name.casefold() == written.name.casefold()
        if is_namesake and _is_same_folder(path.parent, written.parent):
            return True
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return False


def _is_same_folder(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # One of them is yet to be made.
        return os.path.realpath(one) == os.path.realpath(other)


def _files_in(folder: Path) -> list[Path]:
    def own(place: Path) -> list[Path]:
        runs = layers.layers_in(place) if os.access(place, os.X_OK) else []
        paths = [
            place / archive.NAME,  # The results beside it are written only at the end.
            *([place] if len(runs) > 1 else runs),
            *(place / f"results{suffix}" for suffix in _SUFFIXES),
        ]
        return [path for path in paths if os.path.exists(path)][:1]

    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    found = (
        own(folder)
        or [path for path in entries if path.name.endswith(_SUFFIXES) and path.is_file()]
        or [path for entry in entries for path in own(entry)]
    )
    if not found:
        raise InputError(f"{folder}: the folder holds no results file, such as results.json")
    return found


def _read_layers(folder: Path) -> Results:
    runs = []
    for path in layers.layers_in(folder):
        try:
            runs.append(_read_file(path))
        except InputError as error:
            if path.name != journal.NAME:
                raise
            journal.LOG.warning(one_line(f"left out {error}"))
    return layers.overlay(runs)


def _read_file(path: Path, storeroom: Storeroom | None = None) -> Results:
    try:
        return _read_by_content(path, storeroom)
    except InputError:
        if path.suffix == ".jsonl" and os.path.isfile(path):  # A journal, with its start damaged?
            with suppress(EOFError, OSError), path.open("rb") as file:
                return journal.read_journal(file, path)
        raise


def _read_by_content(path: Path, storeroom: Storeroom | None) -> Results:
    if _is_archive(path):
        return archive.Archive.read(path).results()
    try:
        with path.open("rb") as raw:
            content = _decompressed(raw)
            is_compressed = content is not raw
            start = content.peek(len(journal.SIGNATURE) + 3)
            if not is_compressed and start.startswith(f'{{"{journal.SIGNATURE}"'.encode()):
                return journal.read_journal(content, path)
            if not (is_compressed and start.startswith(f'{{"{SIGNATURE}"'.encode())):
                with io.TextIOWrapper(content, json.detect_encoding(start)) as text:
                    return read_text(text, storeroom)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except EOFError:
        raise InputError(f"{path}: the file is truncated") from None
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path}: the compressed data is damaged ({error})") from None
    except UnicodeError:
        raise InputError(f"{path}: not a results file: it is not UTF-8 text") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return RecordFile(path).read()


def _is_archive(path: Path) -> bool:
    """A pipe is none, and must not lose its first bytes to this question."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(archive.MAGIC)) == archive.MAGIC


def _decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    """The content, decompressed according to its first bytes."""
    magic = raw.peek(len(_XZ_MAGIC))
    if magic.startswith(_GZIP_MAGIC):
        return io.BufferedReader(_Limited(gzip.open(raw)))
    if magic.startswith(_XZ_MAGIC):
        return io.BufferedReader(_Limited(lzma.open(raw)))
    return raw


class _Limited(io.RawIOBase):
    """Keeps a small file from decompressing without end."""

    def __init__(self, content: io.BufferedIOBase) -> None:
        self._content, self._size = content, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._content.readinto(buffer)
        self._size += size
        if self._size > MAX_DECOMPRESSED:
            limit = MAX_DECOMPRESSED >> 20
            raise InputError(f"it decompresses to more than the limit of {limit} MiB")
        return size


def write_results(results: Results, path: Path) -> None:
    """Writes atomically. The name chooses the form: `.gz`, `.xz`, `.jsonl.xz`, or plain JSON."""
    if path.name.endswith(SUFFIX):
        write_atomically(path, encode_record(results))
    elif path.suffix in (".gz", ".xz"):
        write_atomically(path, _compressed(results_text(results), path.suffix))
    else:
        write_atomically(path, results_text(results))


def _compressed(pieces: Iterable[str], suffix: str) -> Iterator[bytes]:
    compressor = (
        zlib.compressobj(wbits=_GZIP_BITS) if suffix == ".gz" else lzma.LZMACompressor(preset=2)
    )
    for piece in pieces:
        yield compressor.compress(piece.encode())
    yield compressor.flush()
