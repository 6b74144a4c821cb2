"""What an experiment reports. It says how far it got, and nothing of whose fault that is."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from probe_matrix.core.outcomes import Difference
from probe_matrix.core.status import Word
from probe_matrix.core.verdict import Observation


class Stage(Word):
    """Where an experiment ended."""

    UNPLANNED = "unplanned"  # Nothing ran, because the call has no such input.
    # Something raised, or the process died.
    INPUTS = "inputs"
    REFERENCE = "reference"
    CALL = "call"
    BACKWARD = "backward"
    READING = "reading"
    # There was nothing to compare.
    UNCOVERED = "uncovered"  # The reference does not cover the call, or ends in its own kernel.
    NOTHING = "nothing"
    NO_GRADIENT = "no-gradient"
    # The results were compared.
    OTHER_METADATA = "other-metadata"
    OTHER_FORM = "other-form"
    RANDOM = "random"
    SAME_FORM = "same-form"
    OTHER_VALUES = "other-values"
    SAME_VALUES = "same-values"


class Glimpse(NamedTuple):
    """Enough of a result to tell it from that of a call with another argument."""

    form: str
    values: Sequence[complex]


class Ending(NamedTuple):
    stage: Stage
    seen: Observation = Observation()  # The error or the crash, if there was one.
    message: str | None = None  # What differs, in words.
    difference: Difference | None = None
    has_other_dtype: bool = False  # That is all that differs in its form.
    elements: int = 0  # How many the call's results have.
    glimpse: tuple[Glimpse, ...] = ()  # Of each result, if the experiment asks for that.
