"""Keeps what was read from some of our YAML files as JSON, which loads twenty times as fast.

Each copy has a digest of its sources, and is passed over once those are edited.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probe_matrix.core.locations import PROBES
from probe_matrix.store.atomic import write_atomically

_FOLDER = PROBES / "parsed"


def stored_copy(name: str, sources: Sequence[Path]) -> Any:
    """None unless it was made from these very sources."""
    try:
        copy = json.loads((_FOLDER / f"{name}.json").read_bytes())
        return copy["value"] if copy["sources"] == _digests(sources) else None
    except OSError:
        return None


def store_copy(name: str, sources: Sequence[Path], value: object) -> None:
    text = json.dumps({"sources": _digests(sources), "value": value}, separators=(",", ":"))
    write_atomically(_FOLDER / f"{name}.json", text + "\n")


def _digests(sources: Sequence[Path]) -> dict[str, int]:
    return {path.name: zlib.crc32(path.read_bytes()) for path in sources}
