"""What `show` prints: ranges of releases for an operator, or a list for one release."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby, zip_longest

from probe_matrix.checks.caveats import agreement, either, in_detail, ways_to_run
from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import dtype_order
from probe_matrix.core.keys import key_order
from probe_matrix.core.opnames import base_name, is_python_call, with_base
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Fallback, Kernel, Status, Word
from probe_matrix.core.text import count, first_line, one_line, wrapped
from probe_matrix.core.versions import release_order
from probe_matrix.lookup.checked import (
    LESS_CLOSELY,
    NOT_CHECKED,
    Doubts,
    checks_note,
    doubts_from,
    is_too_old,
)
from probe_matrix.lookup.method import BY_DTYPE, Method
from probe_matrix.lookup.names import Selection, answer_order, prominence
from probe_matrix.lookup.support import (
    Gist,
    History,
    check_results,
    histories,
    joined_ranges,
    ranges_in_words,
    verdict,
)
from probe_matrix.output.escaping import terminal_line

_ACCEPTED = Gist(Status.REGISTERED, evidence=Evidence.DRY_RUN)
_UNSUPPORTED = Gist(Status.REFUSED, evidence=Evidence.DECLARED)
_LEGEND: dict[Word | Gist | None, str] = {
    Fallback.CPU: "(CPU fallback): the backend ran the call, or part of it, on the CPU.",
    Kernel.OWN: "registered: the key has a kernel of its own, but there was no device for it.",
    Kernel.RESOLVED: "(resolved): a composite that calls only kernels which the key has, not run.",
    Kernel.COMPOSITE: "unknown (composite): the kernel calls other operators, and was not run.",
    Kernel.TESTED: "tested by PyTorch: its own tests list the call for this device and dtype.",
    _ACCEPTED: "accepted: the call returned, but computed nothing. It may still fail on a GPU.",
    _UNSUPPORTED: "refused (declared): PyTorch's own tests list the dtype as unsupported there.",
    Evidence.DRY_RUN: "(dry-run): called with CUDA tensors and no GPU, so no kernel ran.",
    Evidence.DISPATCHER: "(dispatcher): read from the build's dispatcher, not run.",
    Evidence.INFERRED: "(inferred): the call goes through an operator that this key lacks.",
    Evidence.DECLARED: "(declared): read from what the release declares for the backend, not run.",
    Status.INCONCLUSIVE: "inconclusive: no valid call could be made, so support is unknown.",
    None: "not probed: the record has a gap here.",
}

_CHECKS = "ok: the call returned. What follows it comes from its checks, which --check all lists."
_RIGHT = "A result is called right only if its reference shares no formula with the kernel."
_OLDER_CHECKS = (
    f"{LESS_CLOSELY}: by older checks, which did not look for the fault that another release "
    "shows. It may be there too."
)
_UNEVEN = (
    "Only some of these releases were tried by dtype. One that is registered or unknown may behave "
    "as they do."
)
_MESSAGES = "For each check's message, choose one release with --torch."
_REPRO = "For the script of a check: probe-matrix repro OP --key KEY --dtype DTYPE --check NAME"

_REACHES_SHOWN = 3

Rows = list[tuple[str, ...]]
RowsOf = Callable[[History], Sequence[tuple[str, ...]]]


def range_lines(histories: Sequence[History], headers: Sequence[str], rows_of: RowsOf) -> list[str]:
    """A table for each overload. Overloads, and dtypes, with the same history share one."""
    tables: dict[tuple[bool, tuple[tuple[str, ...], ...]], list[str]] = defaultdict(list)
    for op, own in groupby(histories, lambda history: history.op):
        tables[is_python_call(op), tuple(_range_rows(own, rows_of))].append(op)
    lines: list[str] = []
    for (_, rows), ops in tables.items():
        if rows:
            table = _aligned([("key", "dtype", *headers), *rows])
            lines += [*wrapped(", ".join(ops)), *(f"  {line}" for line in table), ""]
    return lines


def _range_rows(histories: Iterable[History], rows_of: RowsOf) -> Rows:
    rows: Rows = []
    for key, own in groupby(histories, lambda history: history.key):
        dtypes: dict[tuple[tuple[str, ...], ...], list[str]] = defaultdict(list)
        for history in own:
            name = "/".join(filter(None, [history.dtype, history.engine]))
            dtypes[tuple(rows_of(history))].append(name)
        first = len(rows)
        for ranges, names in dtypes.items():
            for number, row in enumerate(ranges):
                shown = ", ".join(names) if number == 0 else ""
                rows.append((key if len(rows) == first else "", shown, *row))
    return rows


def _check_ranges(history: History, selection: Selection) -> Rows:
    """Every release of each selected check, so that it is plain where a fault begins, if known."""
    chosen = {it.check for it in check_results(history) if selection.holds_check(it)}
    doubts = doubts_from(check_results(history))
    rows: Rows = []
    for check in filter(chosen.__contains__, Check):
        ranges = []
        for span in history.spans:
            texts = [(part, _outcome(part.check(check), doubts)) for part in span.checks]
            ranges += joined_ranges(texts) or [(span.label, span.verdict)]
        rows += [("" if number else check.value, *row) for number, row in enumerate(ranges)]
    return rows


def _outcome(result: CheckResult | None, doubts: Doubts) -> str:
    if result is None:
        return NOT_CHECKED
    if is_too_old(result, doubts):
        return f"{result.outcome} ({LESS_CLOSELY})"
    if result.outcome is Outcome.PASSED and result.message:
        return f"{result.outcome}: {agreement(result)}"
    return _qualified(result)


def _qualified(result: CheckResult) -> str:
    """Such as `fails with dim=0` or `skipped (documented)`."""
    arguments = f" with {either(result.arguments)}" if result.arguments else ""
    excuse = f" ({result.excuse})" if result.excuse else ""
    return f"{result.outcome}{arguments}{excuse}"


def list_lines(
    cells: Sequence[Cell],
    headers: Sequence[str],
    rows_of: Callable[[Cell], Rows],
    name_engines: bool,
) -> list[str]:
    """A line for each overload, key and verdict, so that `grep` finds whole answers."""
    found: dict[tuple[str, ...], list[Cell]] = defaultdict(list)
    op_rank, key_rank, dtype_rank = cache(answer_order), cache(key_order), cache(dtype_order)
    for cell in sorted(cells, key=lambda c: (op_rank(c.op), key_rank(c.key), dtype_rank(c.dtype))):
        for row in rows_of(cell):
            found[(cell.op, cell.key, *row)].append(cell)
    rows: Rows = []
    for (op, key, *texts), own in found.items():
        names = (f"{c.dtype}/{c.engine}" if name_engines and c.engine else c.dtype for c in own)
        rows.append((op, key, ", ".join(dict.fromkeys(names)), *texts))
    return [*_aligned([("operator", "key", "dtype", *headers), *rows]), ""] if rows else []


def _status_row(cell: Cell, with_checks: bool) -> Rows:
    note = checks_note(cell.checks) if with_checks and cell.status is Status.OK else ""
    return [(verdict(cell) + ways_to_run(cell.works_with) + _reason(cell) + note,)]


def _check_rows(cell: Cell, selection: Selection) -> Rows:
    rows: Rows = []
    for result in filter(selection.holds_check, cell.checks):
        if result.outcome is Outcome.WRONG:  # Its message has the arguments, and ends in numbers.
            parts = _qualified(result._replace(arguments=())), in_detail(result)
        else:
            parts = _qualified(result), in_detail(result, 110)
        rows.append((result.check.value, ": ".join(filter(None, parts))))
    return rows


def _reason(cell: Cell) -> str:
    if cell.signal:
        return f": {cell.signal}"
    if cell.is_accepted and cell.message:
        return f": {first_line(cell.message, 70)}"
    if cell.status is Status.REGISTERED and cell.reaches:
        rest = len(cell.reaches) - _REACHES_SHOWN
        more = f" and {rest} more" if rest > 0 else ""
        return f": calls {', '.join(cell.reaches[:_REACHES_SHOWN])}{more}"
    tells = cell.status in (Status.REFUSED, Status.INCONCLUSIVE) and cell.message
    return f": {first_line(cell.message, 70)}" if tells else ""


def _legend(shown: Iterable[Cell | None]) -> list[str]:
    gists = set(map(Gist.of, shown))
    used = {it for gist in gists for it in (gist.fallback, gist.kernel, gist.evidence) if it}
    terms = {*used, *gists, *(gist.status for gist in gists)}
    return [meaning for term, meaning in _LEGEND.items() if term in terms]


def _aligned(rows: Rows) -> Iterator[str]:
    """Avoids tabulate, whose import and layout would take most of a look-up's time."""
    # One very long name must not push every other line off the screen.
    # A row's last text needs no padding, so that of a short row runs across the other columns.
    columns = zip_longest(*(row[:-1] for row in rows), fillvalue="")
    widths = [min(44, max(map(len, column))) for column in columns]
    for row in rows:
        yield terminal_line("  ".join(map(str.ljust, row, [*widths, 0])).rstrip())


def cell_lines(found: Results, selection: Selection) -> list[str]:
    """The table, and below it what its less obvious words mean."""
    if len(found.environments) == 1:
        return _one_release(found, selection)
    return _over_releases(found, selection)


def _one_release(found: Results, selection: Selection) -> list[str]:
    name_engines = len({cell.engine for cell in found.cells} - {None}) > 1
    cells = list(filter(selection.holds, found.cells))
    if selection.asks_for_checks:
        rows_of = partial(_check_rows, selection=selection)
        return [*list_lines(cells, ("check", "outcome"), rows_of, name_engines), _REPRO]
    checked = any(cell.checks for cell in cells)
    table = list_lines(cells, ["status"], partial(_status_row, with_checks=checked), name_engines)
    return table + _legend(cells) + ([_CHECKS, _RIGHT] if checked else [])


def _over_releases(found: Results, selection: Selection) -> list[str]:
    # Filter by status only after building the ranges, or a hidden status would look like a gap.
    cells = list(filter(selection.whatever_happened().holds, found.cells))
    statuses = selection.statuses
    rows = [
        replace(
            it, spans=tuple(span for span in it.spans if not statuses or span.status in statuses)
        )
        for it in histories(replace(found, cells=cells))
    ]
    if selection.asks_for_checks:
        rows = [row for row in rows if any(map(selection.holds_check, check_results(row)))]
        headers = ("check", "releases", "outcome")
        table = range_lines(rows, headers, partial(_check_ranges, selection=selection))
        hints = [_MESSAGES]
    else:
        checked = any(map(check_results, rows))
        table = range_lines(rows, ("releases", "status"), lambda it: ranges_in_words(it, checked))
        hints = [_CHECKS, _RIGHT] if checked else []
    legend = _legend(span.cell for row in rows for span in row.spans)
    if any(map(_is_uneven, rows)):
        legend += wrapped(_UNEVEN)
    if any(map(_has_older_checks, rows)):
        hints += wrapped(_OLDER_CHECKS)
    return table + legend + hints


def _has_older_checks(history: History) -> bool:
    results = check_results(history)
    doubts = doubts_from(results)
    return bool(doubts) and any(is_too_old(it, doubts) for it in results)


def _is_uneven(history: History) -> bool:
    """Whether a row changes where only more is known. See Note [More knowledge is not a change]."""
    cells = [span.cell for span in history.spans if span.cell]
    return any(map(_is_untried, cells)) and any(Method.of(cell) in BY_DTYPE for cell in cells)


def _is_untried(cell: Cell) -> bool:
    return cell.status is Status.REGISTERED and Method.of(cell) is Method.DERIVED


def other_overloads(shown: Collection[str], known: Collection[str]) -> list[str]:
    bases = {base_name(op) for op in shown if not is_python_call(op)}
    others = sorted((op for base in bases for op in with_base(base, known)), key=prominence)
    rest = [op for op in others if op not in shown]
    return wrapped(f"Other overloads: {', '.join(rest)}") if rest else []


def scope_line(found: Results, shown: Collection[str]) -> str:
    stopped = " The run was partial." if found.partial else ""
    calls = sum(map(is_python_call, shown))
    counts = (calls, "Python call"), (len(shown) - calls, "overload")
    what = " and ".join(count(*it) for it in counts if it[0])
    return f"{what} in {releases_text(found.environments)}.{stopped}"


def releases_text(environments: Iterable[Environment]) -> str:
    releases = sorted({each.release for each in environments}, key=release_order)
    if len(releases) < 3:
        return one_line(f"torch {' and '.join(releases)}") if releases else "these results"
    return one_line(f"{len(releases)} releases, torch {releases[0]} to {releases[-1]}")


def why_nothing(found: Results, selection: Selection) -> str:
    where = releases_text(found.environments)
    if selection.asks_for_checks:
        cells = list(filter(replace(selection, checks=None, outcomes=None).holds, found.cells))
        if cells:
            return _why_no_check(replace(found, cells=cells), selection)
    if found.cells:
        statuses = " or ".join(sorted(selection.statuses or ()))
        others = ", ".join(sorted({cell.status for cell in found.cells}))
        untried = Status.REFUSED in (selection.statuses or ()) and any(
            map(_is_untried, found.cells)
        )
        doubt = " A registered kernel that was not tried may still refuse." if untried else ""
        return f"No such cell is {statuses} in {where}; they are: {others}.{doubt}"
    asked = [" or ".join(sorted(names)) for names in (selection.keys, selection.dtypes) if names]
    what = one_line(f"{' with '.join(asked)} was") if asked else "That was"
    return f"{what} not probed in {where}, so nothing is known either way."


def _why_no_check(found: Results, selection: Selection) -> str:
    where = releases_text(found.environments)
    if all(cell.status is not Status.OK for cell in found.cells):
        statuses = ", ".join(sorted({cell.status for cell in found.cells}))
        return f"Only a call that ran is checked, and in {where} these are: {statuses}."
    is_asked = replace(selection, outcomes=None).holds_check
    made = [(cell, it) for cell in found.cells for it in filter(is_asked, cell.checks)]
    if not made:
        return f"That was {NOT_CHECKED} in {where}, so nothing is known either way."
    checked = {cell.environment for cell, _ in made}
    outcomes = {it.outcome for _, it in made}
    wanted = " or ".join(it for it in Outcome if it in (selection.outcomes or ()))
    others = ", ".join(it for it in Outcome if it in outcomes)
    where = releases_text(it for it in found.environments if it.id in checked)
    rest = len(found.environments) - len(checked)
    unknown = f" Not checked: {count(rest, 'other release')}." if rest else ""
    return f"No such check has the outcome {wanted} in {where}; they have: {others}.{unknown}"
