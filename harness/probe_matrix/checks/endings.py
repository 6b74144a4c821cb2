"""What an experiment reports. It says how far it got, and nothing of whose fault that is."""

from __future__ import annotations

from typing import NamedTuple

from probe_matrix.core.status import Word
from probe_matrix.core.verdict import Observation


class Stage(Word):
    """Where an experiment ended."""

    UNPLANNED = "unplanned"  # Nothing ran, because the call has no such input.
    # Something raised, or the process died.
    INPUTS = "inputs"
    REFERENCE = "reference"
    CALL = "call"
    READING = "reading"
    # There was nothing to compare.
    SAME_KERNEL = "same-kernel"  # The decomposition ends in the operator itself.
    NOTHING = "nothing"
    NO_GRADIENT = "no-gradient"
    # The results were compared.
    OTHER_FORM = "other-form"
    RANDOM = "random"
    SAME_FORM = "same-form"
    OTHER_VALUES = "other-values"
    SAME_VALUES = "same-values"


class Ending(NamedTuple):
    stage: Stage
    seen: Observation = Observation()  # The error or the crash, if there was one.
    difference: str | None = None
