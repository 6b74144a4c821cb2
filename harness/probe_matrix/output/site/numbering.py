"""Numbers distinct values so that each is stored once, in shards that the page loads on demand."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Hashable

from probe_matrix.core.opnames import base_name

SHARDS = 16
# Saves the JSON of a shard, and returns the name under which the page finds it.
Store = Callable[[str], str]


class Numbering(dict[Hashable, int]):
    """Gives a value the next number when it is first looked up."""

    def __missing__(self, value: Hashable) -> int:
        number = self[value] = len(self)
        return number


def shard_of(op: str) -> int:
    """The overloads of an operator stay together, as they share most of their text."""
    return zlib.crc32(base_name(op).encode(errors="replace")) % SHARDS


def inert_json(value: object) -> str:
    """JSON that can neither end a script element nor open a comment in one."""
    return json.dumps(value, separators=(",", ":"), check_circular=False).replace("<", "\\u003c")
