"""Prints the findings as Markdown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from probe_matrix.core.text import one_line
from probe_matrix.output.escaping import escape
from probe_matrix.output.findings.listing import Finding, FindingList

_COLUMNS = ("call", "key and dtypes", "what happens", "size", "releases", "script")


def markdown(findings: FindingList, source: Sequence[str]) -> str:
    """`source` are the options with which `repro` finds the same cells."""
    of_release = findings.of_release
    lines = [f"# Wrong results and crashes in torch {escape(of_release.release)}", ""]
    for gap in of_release.gaps:
        lines += [escape(gap), ""]
    lines += [
        findings.summary,
        "Its command prints a short script that shows the fault.",
        "Run it as `COMMAND > bug.py; python bug.py`.",
        "",
        f"`probe-matrix findings` wrote this page from a run on {escape(of_release.machines)}.",
    ]
    for title, rows in findings.tables().items():
        lines += ["", f"## {title}", "", *_table(rows, source)]
    return "\n".join(lines) + "\n"


def _table(rows: Sequence[Finding], source: Sequence[str]) -> Iterator[str]:
    if not rows:
        yield "None."
        return
    yield f"| {' | '.join(_COLUMNS)} |"
    yield "| --- " * len(_COLUMNS) + "|"
    for row in rows:
        lead = row.lead
        others = f", with {', '.join(map(_code, row.other_calls))}" if row.other_calls else ""
        words = f"{row.keys}: {row.dtypes}", lead.what_happens, lead.size, row.timeline.sentences
        call = f"{_code(lead.cell.op)} ({row.extent}{others})"
        yield f"| {' | '.join([call, *map(escape, words), _code(lead.command(source))])} |"


def _code(text: str) -> str:
    return escape(text) if set("`|\\") & set(text) else f"`{one_line(text)}`"
