"""Numbers distinct values so that each is stored once, in files that the page loads on demand."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Numbering(dict[Hashable, int]):
    """Gives a value the next number when it is first looked up."""

    def __missing__(self, value: Hashable) -> int:
        number = self[value] = len(self)
        return number


def runs_of(values: Iterable[T]) -> tuple[tuple[int, T], ...]:
    """Each value that is not the one before it, with its place."""
    runs: list[tuple[int, T]] = []
    for place, value in enumerate(values):
        if not runs or runs[-1][1] != value:
            runs.append((place, value))
    return tuple(runs)


def members(builds: int) -> Iterator[int]:
    """A set of builds is a number, with a bit for each. This gives their places, oldest first."""
    return (place for place in range(builds.bit_length()) if builds >> place & 1)


def inert_json(value: object) -> str:
    """JSON that can neither end a script element nor open a comment in one."""
    return json.dumps(value, separators=(",", ":"), check_circular=False).replace("<", "\\u003c")
