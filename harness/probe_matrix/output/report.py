"""The report of a run: the terminal table, and matrix.md."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tabulate import tabulate

from probe_matrix.checks.caveats import in_detail
from probe_matrix.checks.registry import Check
from probe_matrix.compare.comparison import Comparison
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.results import Results
from probe_matrix.core.status import Status
from probe_matrix.core.text import count, one_line
from probe_matrix.output.ci import markdown
from probe_matrix.output.escaping import escape, without_commands
from probe_matrix.output.labels import (
    describe,
    legend,
)
from probe_matrix.output.tables import CaveatGroup, FailureGroup, Table, Tables
from probe_matrix.output.transforms import DOES_NOT_APPLY, TransformTables

DIFFERS = ("!", "the releases differ, in status, in where the call fails or in a check")

WIDTH = 100
_MAX_ROWS = 60
_MAX_CELLS = 400
_MAX_LISTED_CALLS = 1000
_MAX_FAILURES = 12
_MAX_CALLERS = 3
_MAX_CHECKS = 3  # The failed checks of one cell whose messages the terminal shows.
_REPRO = "probe-matrix repro OP --key KEY --dtype DTYPE --check NAME"
_REPRO_UNDER = "probe-matrix repro OP --key KEY --dtype DTYPE --under NAME"
_UNDER = "Under each transform, the calls that run in eager mode"
_NOT_APPLICABLE = f"{DOES_NOT_APPLY}: the transform is not tried on such tensors."
_MAX_TEXT = 44  # Of one table cell, so that a row's name and any one column always fit.
_HEADING = "\N{SECTION SIGN}"  # A placeholder for a row with only a name, which spans all columns.
_INDENT = "\N{MIDDLE DOT}"  # A placeholder for a leading space, which tabulate would strip.

_EXCUSES = {
    CheckReason.DOCUMENTED: "rejected as documented",
    CheckReason.AT_LIMITS: "different only at a dtype's limits",
    CheckReason.FOR_INFERENCE: "for inference only",
}

_SUMMARY_FROM = 400  # With more cells than this, matrix.md starts with a summary table.


def _check_detail(result: CheckResult) -> str:
    parts = (f"{result.check} ({result.outcome})", in_detail(result))
    return ": ".join(filter(None, parts))


def _check_totals(cells: Sequence[Cell]) -> str | None:
    results = [it for cell in cells for it in cell.checks]
    if not results:
        return None
    tally: Counter[str] = Counter(it.excuse or it.outcome for it in results)
    words = [*((it, it.value) for it in Outcome), *_EXCUSES.items()]
    totals = ", ".join(f"{tally[it]:,} {word}" for it, word in words if tally[it])
    ran = count(sum(cell.status is Status.OK for cell in cells), "call")
    return f"Checks of the {ran} that ran: {totals}.{_references_note(results)}"


def _references_note(results: Sequence[CheckResult]) -> str:
    """How much the passes on ordinary values are worth."""
    passed = [it for it in results if it.check is Check.VALUES and it.outcome is Outcome.PASSED]
    independent = sum(it.independent for it in passed)
    note = ""
    if independent:
        calls = count(independent, "call")
        note += f" On ordinary values, an independent reference confirms the result of {calls}."
    if independent < len(passed):
        calls = count(len(passed) - independent, "call")
        note += f" For {calls}, the reference may share the kernel's faults, or gives only shapes."
    return note


def terminal_report(results: Results) -> list[str]:
    tables = Tables(results)
    lines = [line for it in results.environments for line in _wrapped(describe(it))]
    # A list of the calls that work on one key is the answer itself, however long it is.
    is_list = len(results.cells) == len(tables.ops) <= _MAX_LISTED_CALLS
    is_list = is_list and all(map(is_python_call, tables.ops))
    matrix = tables.matrix() if is_list or len(results.cells) <= _MAX_CELLS else None
    if matrix and (is_list or len(matrix.rows) <= _MAX_ROWS):
        lines += _printed(matrix, "left")
        entries = legend(results.cells) + ([DIFFERS] if matrix.releases_differ else [])
    else:
        subjects = "calls" if any(map(is_python_call, tables.ops)) else "operators"
        lines += [
            "",
            f"{len(results.cells):,} cells of {len(tables.ops):,} {subjects}; matrix.md has each.",
        ]
        for table in filter(None, (tables.summary(), tables.checks_summary())):
            lines += _printed(table, "right")
        entries = legend(results.cells, with_marks=False)
    lines += ["", *tabulate(entries, tablefmt="plain").splitlines()]
    failures = tables.failures()
    if failures:
        lines += [
            "",
            "Where it fails:",
            *(it for one in failures[:_MAX_FAILURES] for it in _failure(one)),
        ]
    if len(failures) > _MAX_FAILURES:
        lines.append(f"  and {len(failures) - _MAX_FAILURES:,} more places, listed in matrix.md")
    if totals := _check_totals(results.cells):
        lines += ["", *_wrapped(totals), *_caveat_lines(tables.caveats())]
    under = TransformTables(results, tables.ops)
    if under.transforms:
        lines += _transform_lines(under, _MAX_LISTED_CALLS if is_list else _MAX_ROWS)
    return lines


def _transform_lines(under: TransformTables, most_rows: int) -> Iterator[str]:
    yield from ("", f"{_UNDER}:")
    if len(under.cells) <= most_rows:
        matrix = under.matrix()
        yield from _printed(matrix, "left", names=2)
        if any(DOES_NOT_APPLY in row for row in matrix.rows):
            yield from ("", _NOT_APPLICABLE)
    else:
        yield from _printed(under.summary(), "right")
    groups = under.groups()
    if groups:
        yield ""
    for group in groups[:_MAX_FAILURES]:
        calls = ", ".join(group.calls[:_MAX_CALLERS])
        if rest := len(group.calls[_MAX_CALLERS:]):
            calls += f" and {rest:,} more"
        yield from _wrapped(f"{calls}: {group.headline}", "  ")
        yield from _wrapped(group.detail, "      ")
    if len(groups) > _MAX_FAILURES:
        yield f"  and {len(groups) - _MAX_FAILURES:,} more, listed in matrix.md"
    if any(group.has_failed for group in groups):
        yield f"For the script of a failure: {_REPRO_UNDER}"


def _caveat_lines(groups: list[CaveatGroup]) -> Iterator[str]:
    for group in groups[:_MAX_FAILURES]:
        yield from _wrapped(group.headline, "  ")
        for result in group.failed[:_MAX_CHECKS]:
            yield from _wrapped(_check_detail(result), "      ")
    if len(groups) > _MAX_FAILURES:
        yield f"  and {len(groups) - _MAX_FAILURES:,} more, listed in matrix.md"
    if groups:
        yield f"For the script of a failed check: {_REPRO}"


def _printed(table: Table, align: str, names: int = 1) -> Iterator[str]:
    """As many columns side by side as fit, and the rest in further tables.

    The first `names` columns name the row, so each table repeats them.
    """
    headings = [textwrap.wrap(row[0], WIDTH) for row in table.rows if not any(row[1:])]
    rows = [list(map(_fitted, row)) if any(row[1:]) else [_HEADING, *row[1:]] for row in table.rows]
    if sum(_widths([table.headers, *rows])) > WIDTH + 2:
        rows = [[text.replace(" in ", " in\n") for text in row] for row in rows]
    widths = _widths([table.headers, *rows])
    start, named = names, sum(widths[:names])
    while start < len(widths):
        end = start + 1
        while end < len(widths) and named + sum(widths[start : end + 1]) <= WIDTH + 2:
            end += 1
        headers, *body = ([*row[:names], *row[start:end]] for row in (table.headers, *rows))
        alignment = [*["left"] * names, *[align] * (end - start)]
        text = tabulate(body, headers, disable_numparse=True, colalign=alignment)
        yield ""
        pending = iter(headings)
        for line in map(str.rstrip, text.splitlines()):
            yield from next(pending) if line == _HEADING else [line.replace(_INDENT, " ")]
        start = end


def _widths(rows: list[list[str]]) -> list[int]:
    """Column widths, including the gap and the two spaces that tabulate adds to a header."""
    widest = [[max(map(len, text.split("\n"))) for text in row] for row in rows]
    widest[0] = [width + 2 for width in widest[0]]
    return [max(column) + 2 for column in zip(*widest, strict=True)]


def _fitted(text: str) -> str:
    text = _INDENT + text[1:] if text.startswith(" ") else text
    return text if len(text) <= _MAX_TEXT else textwrap.fill(text, _MAX_TEXT)


def _failure(failure: FailureGroup) -> list[str]:
    text = failure.headline
    if failure.releases:
        text += f" in {', '.join(failure.releases)}"
    if failure.ops:
        rest = len(failure.ops) - _MAX_CALLERS
        text += f", which stops {', '.join(failure.ops[:_MAX_CALLERS])}"
        text += f" and {rest:,} more" if rest > 0 else ""
    lines = _wrapped(text, "  ") + _wrapped(failure.detail[:280], "      ")
    for way in failure.ways[:_MAX_CALLERS]:
        lines += _wrapped(f"but {way}", "      ")
    if rest := len(failure.ways[_MAX_CALLERS:]):
        lines.append(f"      and {rest:,} more run with other arguments, listed in matrix.md")
    return lines


def _wrapped(text: str, indent: str = "") -> list[str]:
    safe = without_commands(one_line(text))
    lines = textwrap.wrap(safe, WIDTH, initial_indent=indent, subsequent_indent="      ")
    return [without_commands(line) if line.lstrip().startswith("::") else line for line in lines]


def markdown_report(results: Results, alert: Comparison | None = None) -> str:
    return "\n".join(_markdown_lines(results, alert)) + "\n"


def _markdown_lines(results: Results, alert: Comparison | None) -> Iterator[str]:
    tables = Tables(results)
    yield from ("# Operator support", "")
    if alert:
        yield from (markdown(alert), "## This run", "")
    if results.partial:
        yield from ("**Partial run:** it was stopped before every cell was probed.", "")
    yield from (f"- {escape(describe(environment))}" for environment in results.environments)
    if len(results.cells) > _SUMMARY_FROM:
        for table in filter(None, (tables.summary(), tables.checks_summary())):
            yield from _markdown_table(table)
    yield from _markdown_table(tables.matrix(with_caveats=True))
    entries = legend(results.cells, with_flaws=False) + (
        [DIFFERS] if len(results.environments) > 1 else []
    )
    yield from _markdown_table(Table(["legend", ""], [list(entry) for entry in entries]))
    failures = tables.failures()
    if failures:
        yield from ("", "## Where it fails", "")
    for failure in failures:
        releases = f" in {', '.join(failure.releases)}" if failure.releases else ""
        yield f"- {escape(failure.headline + releases)}. {escape(failure.detail)}".rstrip()
        if failure.ops:
            yield f"  - Stops {', '.join(map(_markdown_text, failure.ops))}"
        yield from (f"  - But {escape(way)}" for way in failure.ways)
    if totals := _check_totals(results.cells):
        yield from ("", "## Checks", "", totals)
        yield from _markdown_caveats(tables.caveats())
    under = TransformTables(results, tables.ops)
    if under.transforms:
        yield from _markdown_transforms(under)


def _markdown_transforms(under: TransformTables) -> Iterator[str]:
    yield from ("", "## Transforms", "", f"{_UNDER}, with the stage and the operator of a failure.")
    if len(under.cells) > _MAX_ROWS:
        yield from _markdown_table(under.summary())
    matrix = under.matrix(with_causes=True)
    yield from _markdown_table(matrix)
    if any(DOES_NOT_APPLY in row for row in matrix.rows):
        yield from ("", _NOT_APPLICABLE)
    groups = under.groups()
    if any(group.has_failed for group in groups):
        yield from ("", f"`{_REPRO_UNDER}` prints the script of a failure.")
    if groups:
        yield ""
    for group in groups:
        yield f"- {', '.join(map(escape, group.calls))}: {escape(group.headline)}"
        if group.detail:
            yield f"  - {escape(group.detail)}"


def _markdown_caveats(groups: list[CaveatGroup]) -> Iterator[str]:
    if groups:
        yield from ("", f"`{_REPRO}` prints the script of a failed check.", "")
    for group in groups:
        yield f"- {escape(group.headline)}"
        yield from (f"  - {escape(_check_detail(result))}" for result in group.failed)


def _markdown_table(table: Table) -> Iterator[str]:
    # Not through tabulate, which takes seconds to pad the columns of a full matrix.
    yield ""
    for row in (table.headers, None, *table.rows):
        yield f"| {' | '.join(map(_markdown_text, row) if row else ['---'] * len(table.headers))} |"


@lru_cache(maxsize=4096)
def _markdown_text(text: str) -> str:
    """An operator's name goes in a code span, where it needs no backslashes and can be searched."""
    marks = "_.()-" if is_python_call(text) else "_:." if "::" in text else ""
    is_name = marks and all(mark.isalnum() or mark in marks for mark in text)
    return f"`{text}`" if is_name else escape(text.replace("\n", " "))
