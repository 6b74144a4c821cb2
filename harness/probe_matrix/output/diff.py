"""A comparison for the terminal and as JSON, and the phrases that its other formats share."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from probe_matrix.checks.caveats import in_detail
from probe_matrix.checks.summaries.drift import Drift, DriftKind
from probe_matrix.compare.causes import Alert, Row, cause_of, group_by_cause
from probe_matrix.compare.comparison import CellDifference, Comparison
from probe_matrix.compare.ruling import Impact
from probe_matrix.core.opnames import base_name, is_private
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.status import Status
from probe_matrix.core.text import count, first_line, one_line, wrapped
from probe_matrix.core.transforms import TransformResult
from probe_matrix.lookup.transformed import sentence
from probe_matrix.output.escaping import without_commands

_ROWS = 8
_MINOR_CAUSES = 12
_REMOVALS_IN_FULL = 5
_NAMES_WIDTH = 270

DIFF_FORMAT = 1
NEWLY_FOUND = "Newly found faults, which may have been there before"


class Totals(NamedTuple):
    """What a comparison found. A cell counts once for its call, and for each check or transform."""

    compared: int
    regressions: int
    causes: int  # Of the regressions.
    gains: int
    changes: int  # Without the newly found faults.
    newly_found: int
    uncompared: int
    reservation: str | None
    accepted: int = 0
    under: Sequence[str] = ()

    def __str__(self) -> str:
        """Such as `3 regressions from 2 causes, 1 gain, 0 changes (24 cells compared)`."""
        parts = ["no regressions"]
        if self.regressions:
            parts = [f"{count(self.regressions, 'regression')} from {count(self.causes, 'cause')}"]
        if self.accepted:
            parts.append(f"{self.accepted:,} accepted")
        if self.newly_found:
            parts.append(f"{self.newly_found:,} newly found")
        parts += [count(self.gains, "gain"), count(self.changes, "change")]
        scope = f"{count(self.compared, 'cell')} compared"
        if self.under:
            scope += f" under {', '.join(self.under)}"
        if self.reservation:
            scope += f" but {self.reservation}"
        if self.uncompared:
            scope += f", {self.uncompared:,} not"
            scope += " at all" if self.reservation else ""
        return f"{', '.join(parts)} ({scope})"


def headline(comparison: Comparison, causes: int) -> str:
    found = len(comparison.newly_found)
    totals = Totals(
        comparison.compared,
        len(comparison.regressions),
        causes,
        len(comparison.gains),
        len(comparison.changes) - found,
        found,
        comparison.uncompared,
        comparison.reservation,
        len(comparison.accepted),
        comparison.under,
    )
    return str(totals)


def extent(alert: Alert) -> str:
    return f"{count(len(alert.ops), 'overload')}, {count(alert.cells, 'cell')}"


def sections(comparison: Comparison) -> list[tuple[str, Sequence[CellDifference]]]:
    named = {
        "Regressions": comparison.regressions,
        "Accepted regressions": comparison.accepted,
        NEWLY_FOUND: comparison.newly_found,
        "Gains": comparison.gains,
        "Changes": [each for each in comparison.changes if not each.is_newly_found],
    }
    return [(title, differences) for title, differences in named.items() if differences]


def row_text(row: Row) -> str:
    remark = f" ({row.remark})" if row.remark else ""
    moved = row.new if row.old == row.new else f"{row.old} -> {row.new}"
    subject = f"check {row.check}: " if row.check else ""
    if row.under:
        subject = f"under {row.under}: "
    return one_line(f"{row.op} [{row.where}] {subject}{moved}{remark}")


def repro_command(difference: CellDifference) -> str | None:
    """The command that prints the script of the check or the transform that differs."""
    subject = difference.check or difference.under
    if subject is None:
        return None
    cell = difference.cell
    words = ["probe-matrix", "repro", cell.op, "--key", cell.key, "--dtype", cell.dtype]
    words += ["--engine", cell.engine] if cell.engine else []
    words += ["--check" if difference.check else "--under", subject.value]
    if difference.drift and difference.drift.trial and not difference.has_stopped_passing:
        words += ["--trial", difference.drift.trial]
    return shlex.join(words)


def details(alert: Alert) -> list[tuple[str, str]]:
    """Labelled lines about the alert's first cell: what it said, and how to see that again."""
    first = alert.differences[0]
    if alert.message:
        return [("stderr", alert.message)]
    if first.kind is Impact.REGRESSION and first.cell.status is Status.INCONCLUSIVE:
        # Its message starts with our doubt about the input, which the earlier run has settled.
        error = first_line(first.cell.error)
        return [("error", error)] if error else []
    return check_details(first)


def check_details(difference: CellDifference) -> list[tuple[str, str]]:
    """Labelled lines about a check or a transform that regressed, or a newly found fault."""
    result, command = difference.new_result, repro_command(difference)
    if difference.new_under and command and difference.kind is Impact.REGRESSION:
        return [*_transform_details(difference.new_under), ("repro", command)]
    if result is None or command is None:
        return []
    if difference.kind is not Impact.REGRESSION and not difference.is_newly_found:
        return []
    has_failed = difference.has_stopped_passing or difference.is_newly_found
    lines, drift = [], difference.drift
    # The cause already quotes the error of a call that raised.
    if has_failed and result.outcome is not Outcome.FAILS and result.message:
        lines.append((result.outcome.value, in_detail(result)))
    if drift and drift.kind is not DriftKind.RAISES:
        lines.append(("changed", one_line(drift.detail)))
    if drift and drift.trial is None and result.outcome is Outcome.SKIPPED:
        return lines  # There is no script for a skipped check, unless its trial is known.
    return [*lines, ("repro", command)]


def _transform_details(result: TransformResult) -> list[tuple[str, str]]:
    lines = [("where", sentence(result))] if result.stage or result.failed_op else []
    if said := in_detail(result):
        lines.append(("wrong" if result.outcome is Outcome.WRONG else "error", said))
    return lines


def alert_lines(alert: Alert, limit: int | None = None) -> list[str]:
    rows = alert.rows()
    lines = [row_text(row) for row in rows[:limit]]
    if len(rows) > len(lines):
        lines.append(f"... and {len(rows) - len(lines):,} more")
    return lines + [one_line(f"{label}: {text}") for label, text in details(alert)]


def terminal_lines(comparison: Comparison, everything: bool = False) -> list[str]:
    lines = [*map(one_line, comparison.gaps), ""] if comparison.gaps else []
    causes = 0
    for title, differences in sections(comparison):
        alerts = group_by_cause(differences)
        if differences is comparison.regressions:
            causes = len(alerts)
        major = differences is comparison.regressions or differences is comparison.accepted
        lines += [title, *_section(alerts, major, everything), ""]
    lines += map(one_line, comparison.notes)
    sides = f"{comparison.old_name} -> {comparison.new_name}"
    lines.append(one_line(f"{sides}: {headline(comparison, causes)}"))
    return list(map(without_commands, lines))


def _section(alerts: Sequence[Alert], major: bool, everything: bool) -> Iterator[str]:
    shown = alerts if major or everything else alerts[:_MINOR_CAUSES]
    many_removals = sum(alert.is_removal for alert in alerts) > _REMOVALS_IN_FULL
    for alert in shown:
        many = alert.cells > 1
        yield f"  {one_line(alert.cause)}" + (f" ({extent(alert)})" if many else "")
        if major and many_removals and alert.is_removal and not everything:
            yield from _removed(alert)
        elif major or everything or (len(alert.ops) <= _ROWS and len(alert.rows()) <= _ROWS):
            yield from (f"    {line}" for line in alert_lines(alert, None if everything else _ROWS))
        else:
            yield from _names(alert)
    if len(shown) < len(alerts):
        yield f"  ... and {len(alerts) - len(shown):,} more kinds"


def _removed(alert: Alert) -> list[str]:
    """Lists what the cause does not say: the overloads, their successors, and any note."""
    remarks = {each.cell.op: _removal_remark(each) for each in alert.differences}
    lines = [one_line(f"    {op} ({remark})") for op, remark in remarks.items() if remark]
    if len(remarks) > _ROWS:
        return _names(alert) + lines[:_ROWS]
    plain = [op for op, remark in remarks.items() if not remark]
    return lines + (
        wrapped(", ".join(plain), "    ") if alert.differences[0].operator_remains else []
    )


def _removal_remark(difference: CellDifference) -> str:
    successor = difference.successor and f"successor: {difference.successor}"
    return "; ".join(filter(None, [successor, difference.note]))


def _names(alert: Alert) -> list[str]:
    # Public operators first: they are the ones that a reader knows.
    names = sorted(
        alert.ops if alert.is_removal else set(map(base_name, alert.ops)),
        key=lambda op: (is_private(op), op),
    )
    shown: list[str] = []
    width = 0
    for name in names:
        width += len(name) + 2
        if width > _NAMES_WIDTH and shown:
            break
        shown.append(name)
    rest = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    return wrapped(", ".join(shown) + rest, "    ")


def document(comparison: Comparison) -> dict[str, Any]:
    return {
        "diff_format": DIFF_FORMAT,
        "old": comparison.old_name,
        "new": comparison.new_name,
        "compared": comparison.compared,
        "notes": [*comparison.gaps, *comparison.notes],
        "alerts": [
            {"cause": alert.cause, "ops": alert.ops, "cells": alert.cells}
            for alert in group_by_cause(comparison.regressions)
        ],
        "regressions": [_loss(difference) for difference in comparison.regressions],
        "accepted": [_loss(difference) for difference in comparison.accepted],
        "gains": [_entry(difference) for difference in comparison.gains],
        "changes": [_entry(difference) for difference in comparison.changes],
    }


def json_text(comparison: Comparison) -> str:
    """The comparison as JSON, with one difference per line."""

    def value_text(value: Any) -> str:
        if not value or not isinstance(value, list):
            return json.dumps(value)
        return "[\n " + ",\n ".join(map(json.dumps, value)) + "\n]"

    fields = (f'"{name}": {value_text(value)}' for name, value in document(comparison).items())
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _entry(difference: CellDifference) -> dict[str, Any]:
    old, new, cell = difference.old, difference.new, difference.cell
    before, after = difference.old_result, difference.new_result
    entry = {
        "op": cell.op,
        "key": cell.key,
        "dtype": cell.dtype,
        "engine": cell.engine,
        "old": old.status,
        "new": new.status if new else None,
        "old_release": difference.old_release,
        "new_release": difference.new_release,
        "why": difference.why,
        "cause": cause_of(difference),
        "old_evidence": old.evidence,
        "evidence": new.evidence if new else None,
        "old_failed_op": old.failed_op,
        "failed_op": new.failed_op if new else None,
        "old_fallback": old.fallback,
        "fallback": new.fallback if new else None,
        "successor": difference.successor,
        "check": difference.check,
        "old_outcome": before.outcome if before else None,
        "outcome": after.outcome if after else None,
        "check_message": after.message if after else None,
        "arguments": list(after.arguments) if after else [],
        "difference": asdict(after.difference) if after and after.difference else None,
        "newly_found": difference.is_newly_found,
        "drift": _drift(difference.drift) if difference.drift else None,
        "repro": repro_command(difference),
    }
    if difference.old_under and difference.new_under:
        entry |= _transform_entry(difference.old_under, difference.new_under)
        entry["packages"] = difference.packages
    return entry


def _transform_entry(before: TransformResult, after: TransformResult) -> dict[str, Any]:
    return {
        "under": after.transform,
        "old_outcome": before.outcome,
        "outcome": after.outcome,
        "old_reason": before.reason,
        "reason": after.reason,
        "stage": after.stage,
        "old_failed_op": before.failed_op,
        "failed_op": after.failed_op,
        "difference": asdict(after.difference) if after.difference else None,
    }


def _drift(drift: Drift) -> dict[str, Any]:
    return {"kind": drift.kind, "trial": drift.trial, "detail": drift.detail}


def _loss(difference: CellDifference) -> dict[str, Any]:
    cell = difference.cell
    message = (difference.new_result or difference.new_under or cell).message
    if difference.drift and not difference.has_stopped_passing:
        message = difference.drift.detail
    extra = {"message": message, "signal": cell.signal, "note": difference.note}
    return _entry(difference) | extra
