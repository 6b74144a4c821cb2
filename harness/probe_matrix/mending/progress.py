"""Says on stderr what is being done, once the work has taken long enough to wonder."""

from __future__ import annotations

import sys
import time
from typing import Iterator, Sequence, TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 2.0  # Before the first line, and between two lines.


class MendProgress:
    def __init__(self) -> None:
        self._start = self._last_said = time.monotonic()

    def say(self, doing: str) -> None:
        now = time.monotonic()
        if now - self._last_said >= QUIET_SECONDS:
            self._last_said = now
            print(f"mend [{now - self._start:.0f} s] {doing}", file=sys.stderr, flush=True)

    def each(self, doing: str, items: Sequence[Item]) -> Iterator[Item]:
        """Yields the items, and says how far the work on them has come."""
        for done, item in enumerate(items):
            self.say(f"{doing}: {done + 1} of {len(items)}")
            yield item
