"""Knows whether results that are joined lack one of their shards."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from probe_matrix.core.results import Results

SHARDS = "shards"  # In a fingerprint: the shards that the results hold, such as `1/3 2/3`.


def missing_shards(parts: Sequence[Results]) -> list[str]:
    held = _held(parts)
    counts = sorted({count for _, count in held})
    every = ((index, count) for count in counts for index in range(1, count + 1))
    return [f"{index}/{count}" for index, count in every if (index, count) not in held]


def with_shards_of(parts: Sequence[Results], joined: Results) -> Results:
    """`joined` is partial while a shard is missing, and a later merge can add that shard."""
    if not _held(parts) or any(map(_was_stopped, parts)):
        return joined
    names = " ".join(f"{index}/{count}" for index, count in sorted(_held(parts)))
    if missing_shards(parts):
        return replace(joined, partial=True, fingerprint={SHARDS: names})
    return replace(joined, partial=False)


def _held(parts: Sequence[Results]) -> set[tuple[int, int]]:
    text = " ".join(str(part.fingerprint.get(SHARDS, "")) for part in parts)
    pairs = re.findall(r"\b([0-9]{1,6})/([0-9]{1,6})\b", text)
    return {(int(index), int(count)) for index, count in pairs}


def _was_stopped(part: Results) -> bool:
    only_lacks_shards = part.fingerprint.keys() == {SHARDS}
    return part.partial and not only_lacks_shards
