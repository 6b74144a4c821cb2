"""Says on stderr what is being done, once the work has taken long enough to wonder."""

from __future__ import annotations

import sys
import time
from typing import Iterator, Sequence, TypeVar

T = TypeVar("T")
QUIET_SECONDS = 2.0


class MendProgress:
    def __init__(self) -> None:
        self._start = self._last = time.monotonic()

    def say(self, doing: str) -> None:
        now = time.monotonic()
        if now - self._last >= QUIET_SECONDS:
            self._last = now
            print(f"mend [{now - self._start:.0f} s] {doing}", file=sys.stderr, flush=True)

    def each(self, doing: str, items: Sequence[T]) -> Iterator[T]:
        for done, item in enumerate(items):
            self.say(f"{doing}: {done + 1} of {len(items)}")
            yield item
