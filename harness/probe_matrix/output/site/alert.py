"""What a run's page leads with after a regression: each cause, and the cells that it has hit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from probe_matrix.compare.causes import Alert, group_by_cause, was_and_is
from probe_matrix.compare.comparison import CellDifference, Comparison
from probe_matrix.output.diff import extent
from probe_matrix.output.site.survey import SiteColumn, SiteSurvey

_CAUSES, _LINES = 10, 8


class AlertLine(NamedTuple):
    op: str
    where: str
    was: str
    now: str
    link: str | None  # None for an operator that is gone, and so has no row.


class AlertCause(NamedTuple):
    cause: str
    extent: str
    lines: Sequence[AlertLine]
    more: int


class PageAlert(NamedTuple):
    regressions: int
    old_name: str
    causes: Sequence[AlertCause]
    more: int
    # Those to mark in the table: an operator's number, a column, a build, and what it was.
    cells: Sequence[tuple[int, str, int, str]]


def page_alert(comparison: Comparison, survey: SiteSurvey) -> PageAlert:
    alerts = group_by_cause(comparison.regressions)
    cells = []
    for difference in comparison.regressions:
        if place := _place(difference, survey):
            was = f"{_subject(difference)}was {was_and_is(difference)[0]}"
            cells.append((survey.op_numbers[difference.cell.op], place[0].name, place[1], was))
    causes = [_cause(alert, survey) for alert in alerts[:_CAUSES]]
    regressions = len(comparison.regressions)
    return PageAlert(regressions, comparison.old_name, causes, len(alerts[_CAUSES:]), cells)


def _cause(alert: Alert, survey: SiteSurvey) -> AlertCause:
    lines = [_line(difference, survey) for difference in alert.differences[:_LINES]]
    return AlertCause(alert.cause, extent(alert), lines, len(alert.differences[_LINES:]))


def _line(difference: CellDifference, survey: SiteSurvey) -> AlertLine:
    cell, link = difference.cell, None
    if place := _place(difference, survey):
        column, build = place
        on = column._replace(transform="").name
        state = {"op": cell.op, "on": on, "in": survey.builds[build].label}
        state |= {"transform": column.transform} if column.transform else {}
        link = f"#{urlencode(state, safe=':/', errors='replace')}"
    where = " ".join(filter(None, (cell.key, cell.dtype, cell.engine)))
    if len(survey.releases) > 1:
        where += f" in {difference.new_release}"
    was, now = was_and_is(difference)
    return AlertLine(cell.op, where, _subject(difference) + was, now, link)


def _subject(difference: CellDifference) -> str:
    if difference.under:
        return f"under {difference.under}: "
    return f"check {difference.check}: " if difference.check else ""


def _place(difference: CellDifference, survey: SiteSurvey) -> tuple[SiteColumn, int] | None:
    cell = difference.cell
    for place, build in enumerate(survey.builds):
        if build.environment.id == cell.environment and cell.op in survey.op_numbers:
            column = build.column(cell.key, cell.dtype, cell.engine)
            return column._replace(transform=str(difference.under or "")), place
    return None
