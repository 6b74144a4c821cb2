"""A chain of xz streams, each one line of JSON, as in the files of the record and in its index.

The first line is a header with the length of every other stream, so one is read without the rest.
"""

from __future__ import annotations

import json
import lzma
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

from probe_matrix.core.usage_error import InputError

MAX_LINE = 64 << 20
# A block is smaller than this dictionary, and a larger one costs time to set up for each.
_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": 1 << 21, "pb": 0}]
_MAX_XZ_MEMORY = 256 << 20
_PIECE = 1 << 15
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


def stream_of(value: object) -> bytes:
    line = json.dumps(value, separators=(",", ":")) + "\n"
    return lzma.compress(line.encode(), check=lzma.CHECK_CRC32, filters=_FILTERS)


def chained(header: Mapping[str, Any], streams: Sequence[bytes]) -> bytes:
    lengths = [len(stream) for stream in streams]
    return b"".join([stream_of({**header, "lengths": lengths}), *streams])


class Streams:
    """Opening it decodes only the header, and checks the file's length."""

    def __init__(self, path: Path, check_header: Callable[[Any], None]) -> None:
        self.path = path
        with self.reading():
            with path.open("rb") as file:
                self._version, size = _version_of(file), os.fstat(file.fileno()).st_size
                line, end = _inflate(file)
            self.header = json.loads(line)
            check_header(self.header)
            self._bounds = list(accumulate(self.header["lengths"], initial=end))
            if self._bounds[-1] > size:
                raise EOFError
            if self._bounds[-1] < size:
                raise ValueError("other data follows its end")

    def line(self, number: int) -> bytes:
        with self.path.open("rb") as file:
            if _version_of(file) != self._version:
                raise InputError("the file was replaced while it was being read; try again")
            file.seek(self._bounds[number])
            return _inflate(file)[0]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns whatever a damaged file raises into one error that names it."""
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
        line += decompressor.decompress(piece, MAX_LINE + 1 - len(line))
        if len(line) > MAX_LINE:
            raise too_large(MAX_LINE)
    return bytes(line), file.tell() - len(decompressor.unused_data)


def too_large(limit: int) -> InputError:
    return InputError(f"it decompresses to more than the limit of {limit >> 20} MiB")
