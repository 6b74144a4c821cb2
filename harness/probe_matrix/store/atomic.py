"""Writing a file so that a reader sees the old one or the new one, never half of either."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from probe_matrix.core.usage_error import InputError


def write_atomically(path: Path, content: str | bytes | Iterable[str | bytes]) -> None:
    chunks = [content] if isinstance(content, str | bytes) else content
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                for chunk in chunks:
                    file.write(chunk.encode(errors="replace") if isinstance(chunk, str) else chunk)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
