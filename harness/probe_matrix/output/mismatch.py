"""Says which part of a wrong result differs, and in what.

Results files keep that only in a check's message, so this is the one place of `output/` that reads
one. Nothing is decided by it. Without an answer, a script compares every part and is longer, and a
finding stands by itself.
"""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple

from probe_matrix.core.outcomes import CheckResult


class Aspect(Enum):
    """The values are the words with which checks/ says so."""

    VALUES = "has other values"
    SHAPE = "has the shape"
    DTYPE = "has the dtype"
    DEVICE = "is on"
    PRESENCE = "is missing"  # One side has the part, and the other has not.
    # Of a fake result.
    FAKE_DEVICE = "has the device"
    STRIDES = "has the strides"
    OFFSET = "has the offset"
    # Against a schema.
    OVERWRITTEN = "is overwritten"
    RESHAPED = "is reshaped"
    MEMORY = "has the memory of"


class ComparedPart(NamedTuple):
    """One tensor or number of those that a check compares, such as `result[1]`."""

    name: str  # `result`, `the argument out`, `the gradient of self` or `the fake result`.
    path: tuple[int, ...] = ()

    def of(self, source: str) -> str:
        """`source` gives all that has this name."""
        return source + "".join(f"[{place}]" for place in self.path)


class Mismatch(NamedTuple):
    part: ComparedPart
    aspect: Aspect
    owner: ComparedPart | None = None  # Whose memory it has.
    is_shared: bool = False  # The call on dense CPU tensors has the same wrong result.


_PART = r"(result|the fake result|the argument \w+|the gradient of \w+)((?:\[\d+\])*)"
_ASPECTS = "|".join(it.value for it in Aspect)
_SENTENCE = re.compile(rf"(?:^|[,:] ){_PART} ({_ASPECTS})\b(?: {_PART})?")
_EXTRA = re.compile(rf"the reference has no {_PART}")
_SHARED = (", as on the CPU", ", as on plain tensors")


def mismatch_of(result: CheckResult) -> Mismatch | None:
    """For a check that compared results. Another one's message may quote any error."""
    message = result.message or ""
    found = _SENTENCE.search(_EXTRA.sub(rf"\1\2 {Aspect.PRESENCE.value}", message))
    if not found:
        return None
    name, path, aspect, owner_name, owner_path = found.groups()
    owner = _part(owner_name, owner_path) if owner_name else None
    return Mismatch(_part(name, path), Aspect(aspect), owner, message.endswith(_SHARED))


def _part(name: str, path: str) -> ComparedPart:
    return ComparedPart(name, tuple(map(int, re.findall(r"\d+", path))))
