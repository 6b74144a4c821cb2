"""A comparison for CI: as Markdown, as JUnit XML, and as GitHub's annotations and job summary."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from probe_matrix.compare.causes import Alert, Row, group_by_cause
from probe_matrix.compare.comparison import Comparison
from probe_matrix.core.text import count, one_line
from probe_matrix.output.diff import alert_lines, details, extent, headline, sections
from probe_matrix.output.escaping import escape

# GitHub limits an issue to 65,536 characters. This leaves room for text that a workflow adds.
MAX_LENGTH = 60_000
_TABLE_ROWS = 20
_CUT = "*Cut here for length. `probe-matrix diff --all` or `--json` lists everything.*"

# GitHub shows ten error annotations per step, and silently drops the rest.
MAX_ANNOTATIONS = 10
_ANNOTATION_ROWS = 15
_MAX_MESSAGE = 4000


def markdown(comparison: Comparison, limit: int | None = MAX_LENGTH) -> str:
    """With a limit, tables are shortened before any cause is left out."""
    grouped = [(title, group_by_cause(found)) for title, found in sections(comparison)]
    causes = len(grouped[0][1]) if comparison.regressions else 0
    head = [
        f"## {escape(comparison.old_name)} → {escape(comparison.new_name)}",
        f"**{headline(comparison, causes).capitalize()}**",
        *map(escape, [*comparison.gaps, *comparison.notes][:_TABLE_ROWS]),
    ]
    for rows in (_TABLE_ROWS, 3, 0) if limit else (None,):
        blocks = head + [block for each in grouped for block in _markdown_section(*each, rows)]
        text = "\n\n".join(blocks) + "\n"
        if not limit or len(text) <= limit:
            return text
    return text[: text.rindex("\n", 0, (limit or 0) - len(_CUT) - 3)] + f"\n\n{_CUT}\n"


def _markdown_section(title: str, alerts: Sequence[Alert], rows: int | None) -> Iterator[str]:
    yield f"### {title}"
    if rows == 0:
        yield "\n".join(f"- {escape(alert.cause)} ({extent(alert)})" for alert in alerts)
        return
    for alert in alerts:
        yield f"**{escape(alert.cause)}** ({extent(alert)})"
        yield _table(alert.rows(), rows)
        yield from (f"{label}: {escape(text)}" for label, text in details(alert))


def _table(rows: Sequence[Row], limit: int | None) -> str:
    shown = rows[:limit]
    columns = {
        "operator": [row.op for row in shown],
        "keys": [", ".join(row.keys) for row in shown],
        "dtypes": [", ".join(row.dtypes) for row in shown],
        "check": [row.check for row in shown],
        "under": [row.under for row in shown],
        "was": [row.old for row in shown],
        "is": [row.new for row in shown],
        "note": [row.remark for row in shown],
    }
    used = {title: map(escape, texts) for title, texts in columns.items() if any(texts)}
    cells = [list(used), ["---"] * len(used), *map(list, zip(*used.values(), strict=True))]
    if len(shown) < len(rows):
        cells.append([f"and {len(rows) - len(shown):,} more", *[""] * (len(used) - 1)])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def junit(comparison: Comparison) -> str:
    failed, accepted = group_by_cause(comparison.regressions), group_by_cause(comparison.accepted)
    counts = {
        # One test always passes, because CI systems treat a report without tests as broken.
        "tests": str(1 + len(failed) + len(accepted)),
        "failures": str(len(failed)),
        "errors": "0",
        "skipped": str(len(accepted)),
    }
    root = ElementTree.Element("testsuites", counts)
    name = one_line(f"probe-matrix: {comparison.old_name} -> {comparison.new_name}")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name)
    for alert in failed:
        _case(suite, alert, "regressions", "failure")
    for alert in accepted:
        _case(suite, alert, "accepted", "skipped")
    case = ElementTree.SubElement(suite, "testcase", classname="probe_matrix", name="compared")
    remarks = map(one_line, [*comparison.gaps, *comparison.notes])
    summary = [headline(comparison, len(failed)), *remarks]
    for alert in group_by_cause(comparison.newly_found):
        summary.append(one_line(f"newly found: {alert.cause} ({extent(alert)})"))
    ElementTree.SubElement(case, "system-out").text = "\n".join(summary)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, "us-ascii").decode()
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


def _case(suite: ElementTree.Element, alert: Alert, group: str, outcome: str) -> None:
    cause = one_line(alert.cause)
    case = ElementTree.SubElement(suite, "testcase", classname=f"probe_matrix.{group}", name=cause)
    result = ElementTree.SubElement(case, outcome, message=f"{cause} ({extent(alert)})")
    result.text = "\n".join(alert_lines(alert))


def in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS", "").lower() == "true"


def annotation_lines(comparison: Comparison) -> list[str]:
    """Workflow commands, one for each root cause."""
    alerts = group_by_cause(comparison.regressions)
    alone = alerts if len(alerts) <= MAX_ANNOTATIONS else alerts[: MAX_ANNOTATIONS - 1]
    lines = [
        _error(f"{alert.cause} ({extent(alert)})", alert_lines(alert, _ANNOTATION_ROWS))
        for alert in alone
    ]
    if rest := alerts[len(alone) :]:
        causes = [one_line(alert.cause) for alert in rest]
        lines.append(_error(f"{count(len(rest), 'more cause')}; see the job summary", causes))
    return lines


def append_summary(comparison: Comparison) -> list[str]:
    """Adds to the job summary, if there is one. Returns a warning if that fails."""
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if path:
        try:
            with open(path, "a", encoding="utf-8") as file:
                file.write(f"\n{markdown(comparison)}")
        except OSError as error:
            return [one_line(f"warning: cannot write the job summary {path}: {error.strerror}")]
    return []


def _error(title: str, lines: Sequence[str]) -> str:
    escaped = _data(one_line(f"PyTorch regression: {title}")[:250])
    escaped = escaped.replace(":", "%3A").replace(",", "%2C")
    message = "\n".join([one_line(title), *lines])[:_MAX_MESSAGE]
    return f"::error title={escaped}::{_data(message)}"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
