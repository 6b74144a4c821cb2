"""Reads and applies the file of accepted regressions. Each has a reason, and may expire."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timezone
from pathlib import Path

from probe_matrix.checks.registry import parse_check
from probe_matrix.compare.comparison import CellDifference, Comparison
from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.keys import parse_key
from probe_matrix.core.opnames import normalise_op, select_ops
from probe_matrix.core.outcomes import FAILED, Outcome
from probe_matrix.core.status import parse_status
from probe_matrix.core.text import shown_path
from probe_matrix.core.transforms import parse_transform
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.store.yamlfile import Node, read_document

_ALIASES = {
    "ops": "op",
    "operator": "op",
    "operators": "op",
    "keys": "key",
    "dtypes": "dtype",
    "engines": "engine",
    "checks": "check",
    "transform": "under",
    "transforms": "under",
    "outcomes": "outcome",
    "until": "expires",
    "expiry": "expires",
}


def _key(text: str) -> str:
    try:
        return parse_key(text).name
    except InputError:
        # A vendor's keys end in its device's name, which is lower case: `toy`, `Quantizedtoy`.
        if re.fullmatch(r"(Quantized|Sparse|SparseCsr|NestedTensor)?[a-z][a-z0-9_]*", text):
            return text
        raise


def _outcome(text: str) -> Outcome:
    outcome = text.strip().lower()
    if outcome not in FAILED:
        raise unknown("outcome of a failed check", text, sorted(it.value for it in FAILED))
    return Outcome(outcome)


_SELECTORS: dict[str, Callable[[str], str]] = {
    "op": normalise_op,
    "failed_op": normalise_op,
    "key": _key,
    "dtype": parse_dtype,
    "engine": str.lower,
    "status": parse_status,
    "check": parse_check,
    "under": parse_transform,
    "outcome": _outcome,
}
_BEYOND_THE_CALL = {"check", "under", "outcome"}


@dataclass(frozen=True)
class Acceptance:
    selectors: Mapping[str, tuple[str, ...]]  # The values allowed for each field.
    reason: str
    expires: date | None  # The last day on which the entry applies.
    where: str

    def covers(self, difference: CellDifference) -> bool:
        # `status: ok` accepts a fallback to the CPU, and must not hide a wrong result as well.
        only_the_call = "status" in self.selectors and _BEYOND_THE_CALL.isdisjoint(self.selectors)
        if (difference.check or difference.under) and only_the_call:
            return False
        return all(_matches(name, wanted, difference) for name, wanted in self.selectors.items())


def _matches(name: str, wanted: tuple[str, ...], difference: CellDifference) -> bool:
    if name in ("check", "under"):
        return getattr(difference, name) in wanted
    if name == "outcome":
        result = difference.new_result or difference.new_under
        return result is not None and result.outcome in wanted
    value = getattr(difference.cell, name)
    if name == "failed_op" and difference.new_under:
        value = difference.new_under.failed_op
    if name in ("op", "failed_op"):
        return value is not None and any(select_ops(pattern, [value]) for pattern in wanted)
    return value in wanted


@dataclass(frozen=True)
class Accepted:
    entries: Sequence[Acceptance] = ()
    today: date = date.min

    def covers(self, difference: CellDifference) -> bool:
        return any(entry.covers(difference) and self._holds(entry) for entry in self.entries)

    def apply(self, comparison: Comparison) -> Comparison:
        """Moves accepted regressions to `accepted`, and adds a note for each unused entry."""
        regressions: list[CellDifference] = []
        accepted: list[CellDifference] = []
        used: list[Acceptance] = []
        for difference in comparison.regressions:
            entries = [entry for entry in self.entries if entry.covers(difference)]
            used += (entry for entry in entries if entry not in used)
            live = next(filter(self._holds, entries), None)
            if live:
                until = f" (until {live.expires})" if live.expires else ""
                accepted.append(difference._replace(note=live.reason + until))
            elif entries:
                note = f"acceptance expired on {entries[0].expires}: {entries[0].reason}"
                regressions.append(difference._replace(note=note))
            else:
                regressions.append(difference)
        unused = (entry.where for entry in self.entries if entry not in used)
        notes = [*comparison.notes, *(f"{at}: this entry matches no regression." for at in unused)]
        return replace(comparison, regressions=regressions, accepted=accepted, notes=notes)

    def _holds(self, entry: Acceptance) -> bool:
        return entry.expires is None or self.today <= entry.expires


def read_accepted(path: Path | None, today: date | None = None) -> Accepted:
    if path is None:
        return Accepted()
    document = read_document(path)
    if isinstance(document.value, dict) and "reason" not in map(str.lower, document.value):
        document = document.fields(["accepted"], ["accepted"])["accepted"]
    # In UTC, so that a laptop and a CI runner agree on the day.
    today = today or datetime.now(timezone.utc).date()
    return Accepted([_entry(node) for node in document.items()], today)


def _entry(node: Node) -> Acceptance:
    fields = node.fields([*_SELECTORS, "reason", "expires"], ["reason"], _ALIASES)
    if "op" not in fields and "failed_op" not in fields:
        raise node.error("an entry needs `op` or `failed_op`; for every operator, write op: '*::*'")
    if "check" in fields and "under" in fields:
        raise node.error("a regression is in a check or under a transform; write two entries")
    reason = "" if fields["reason"].is_null else " ".join(fields["reason"].text().split())
    if not reason:
        raise fields["reason"].error("the reason is empty; say why this regression is accepted")
    selectors = {name: _selector(name, fields[name]) for name in _SELECTORS if name in fields}
    dated = "expires" in fields and not fields["expires"].is_null
    return Acceptance(
        selectors,
        reason,
        fields["expires"].parse(_day) if dated else None,
        f"{shown_path(node.file)}:{node.line}",
    )


def _selector(name: str, node: Node) -> tuple[str, ...]:
    if not node.words():
        raise node.error(f"{name!r} is empty; leave it out to accept any")
    return tuple(word.parse(_SELECTORS[name]) for word in node.words())


def _day(text: str) -> date:
    found = re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]00:00(?::00)?Z?)?", text.strip())
    try:
        if found:
            return date(*map(int, found.groups()))
    except ValueError:
        pass
    raise InputError(f"{text!r} is not a date; write year-month-day, as in 2030-01-31")
