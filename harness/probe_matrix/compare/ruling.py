"""What a difference between two cells amounts to."""

from __future__ import annotations

from typing import NamedTuple

from probe_matrix.checks.registry import Check
from probe_matrix.checks.summaries.drift import Drift
from probe_matrix.core.status import Word
from probe_matrix.core.transforms import Transform


class Impact(Word):
    REGRESSION = "regression"
    GAIN = "gain"
    CHANGE = "change"


class Ruling(NamedTuple):
    kind: Impact
    why: str
    warning: str | None = None  # The new deprecation warning, if that is what changed.
    check: Check | None = None  # None where the ruling is about the call itself.
    drift: Drift | None = None  # How one of the check's calls departs from the earlier run.
    blames_machine: bool = False  # The machine failed during the check, which has no answer.
    under: Transform | None = None  # The transform that the ruling is about, if any.
