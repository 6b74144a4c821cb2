"""What every worker of a run is told, and how a user asks for a number of workers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.core.usage_error import InputError


@dataclass(frozen=True)
class ProbeOptions:
    isolation: str = "process"
    timeout: float = 30
    memory: int = 4096  # In MB, on top of what the worker itself uses.
    slot: int = 0  # Which of several devices to use.
    derive: bool = False  # Execute only on the dense CPU key, and derive all other cells.
    checks: Sequence[str] = ALL_CHECKS  # What more is asked of each call that ran.
    under: Sequence[str] = ()  # The transforms under which each such call is tried.
    keeps_summaries: bool = True  # Of the checks' results. The record has no room for them.
    required: str | None = None  # A device without which a worker refuses to start.
    python_calls: bool = True  # Whether to discover them, which takes a moment.


def parse_workers(text: str) -> int | None:
    """None stands for `auto`, here and wherever a number of workers is passed on."""
    word = text.strip().lower()
    if word == "auto":
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,3}", word):
        raise InputError(f"expected auto or a number of workers, 1 or more, found {text!r}")
    return int(word)
