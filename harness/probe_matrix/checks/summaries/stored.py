"""What the calls of a cell returned, in little space, so that a later run can be held against it.

A check needs a reference, and a kernel that changes in every dtype changes its reference too. The
earlier run is the control that does not change. docs/results.md describes the stored form.
"""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any, Iterable, NamedTuple, Sequence

from probe_matrix.checks.registry import Check
from probe_matrix.core.usage_error import InputError

KEPT_WHOLE = 96  # A tensor of up to so many numbers is kept, since sums would save little.
KEPT_FIRST = 16  # Of a larger one, so many are kept, and the rest go into sums.
SUMS = 31  # A prime, so that neither a row nor a column of a tensor falls into one sum.
_MAX_BYTES = 1 << 27
_LISTS_OF_PARTS = {"parts", "reference"}


class ResultPart(NamedTuple):
    """One tensor, number or text that a call returned or wrote, or one gradient."""

    name: str  # Such as `result[1]`, `the argument out` or `the gradient of self`.
    kind: str  # Its dtype, with its layout and device if they are special, or its Python type.
    shape: Sequence[int] = ()
    # The first elements, in order. A complex one takes two places. None where they are not
    # defined, or differ from call to call.
    values: Sequence[Any] | None = None
    relative: float = 0.0  # How far each may move, as a share of its size.
    absolute: float = 0.0  # How far each may move, whatever its size.
    step: float = 0.0  # Between two quantized values. A few elements may move that far.
    slack: Sequence[float] = ()  # How far each may move because rounding the inputs moves it.
    sums: Sequence[float] = ()  # Weighted sums of the other elements. NaN if rounding decides one.
    sums_slack: float = 0.0
    is_random: bool = False
    spread: Sequence[float] = ()  # If a seed decides it: its least and greatest mean size.
    aliases: str | None = None  # What it shares its memory with.
    is_undeclared: bool = False  # It is an argument that the schema does not let the call write.


class TrialSummary(NamedTuple):
    """How the call of one of a check's trials ended."""

    check: Check
    trial: str
    call: str  # A digest of the call's source. Only equal calls are compared.
    parts: Sequence[ResultPart] = ()
    error: str | None = None  # What it raised, or how its process died.
    crashed: bool = False
    reference: Sequence[ResultPart] = ()  # The check's reference, if the result differs from it.
    is_variation: bool = False  # See variations.py.
    returns_view: bool = False  # Its schema says that a result shares an argument's memory.
    met_illegal_instruction: bool = False  # That is how it crashed.


def pack(summaries: Iterable[TrialSummary]) -> str | None:
    """One short text. Most trials of a cell share most of their numbers, so it compresses well."""
    rows = [_given(summary) for summary in summaries]
    for row in rows:
        for name in _LISTS_OF_PARTS & row.keys():
            row[name] = [_given(part) for part in row[name]]
    if not rows:
        return None
    text = json.dumps(rows, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


def unpack(packed: str | None) -> list[TrialSummary]:
    """Raises `InputError` if the text is damaged."""
    if not packed:
        return []
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(packed, validate=True), _MAX_BYTES)
        return [_summary(row) for row in json.loads(text)]
    except (ValueError, TypeError, KeyError, AttributeError, zlib.error):
        raise InputError('its "summaries" are damaged') from None


def with_earlier(packed: str | None, earlier: str | None, made: Iterable[Check]) -> str | None:
    """The summaries of a run that made the checks `made`, and the earlier ones of the others."""
    remade = set(made)
    kept = [summary for summary in unpack(earlier) if summary.check not in remade]
    return pack([*unpack(packed), *kept]) if kept else packed


def _given(record: ResultPart | TrialSummary) -> dict[str, Any]:
    defaults = record._field_defaults
    return {
        name: value
        for name, value in record._asdict().items()
        if name not in defaults or (value != defaults[name] and (value or name == "values"))
    }


def _summary(row: dict[str, Any]) -> TrialSummary:
    fields = {**_known(TrialSummary._fields, row), "check": Check(row["check"])}
    for name in _LISTS_OF_PARTS & row.keys():
        fields[name] = [ResultPart(**_known(ResultPart._fields, it)) for it in row[name]]
    return TrialSummary(**fields)


def _known(names: Sequence[str], row: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name in names}
