"""The Atom feed: an entry for each release, with its regressions since the previous one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import quote, urlencode

from probe_matrix.compare.causes import Harm, group_by_cause
from probe_matrix.compare.ruling import Impact
from probe_matrix.core.text import count
from probe_matrix.output.diff import Totals, alert_lines, extent
from probe_matrix.output.site.assembly import Harvest
from probe_matrix.output.site.coverage import Coverage, name_of, neighbours
from probe_matrix.output.site.differences import NEWLY_FOUND
from probe_matrix.output.site.page import render
from probe_matrix.output.site.survey import SiteSurvey

_MAX_CAUSES = 40
_MAX_LINES = 5


@dataclass(frozen=True)
class FeedEntry:
    release: str
    previous: str | None  # The release that it was compared with.
    title: str
    summary: str
    causes: Sequence[tuple[str, str, list[str]]] = ()  # Each with its extent and some overloads.
    more: int = 0  # How many further causes only the site lists.


def feed_entries(survey: SiteSurvey, found: Harvest) -> list[FeedEntry]:
    """One for each build, oldest first."""
    earlier = {new: old for old, new in neighbours(survey)}
    return [_entry(survey, found, earlier.get(new), new) for new in range(len(survey.builds))]


def _entry(survey: SiteSurvey, found: Harvest, old: int | None, new: int) -> FeedEntry:
    title = name_of(survey.builds[new])
    release = title.removeprefix("torch ")
    if old is None:
        size = count(found.extent.cells[new], "cell")
        return FeedEntry(release, None, title, f"The oldest release here, with {size}.")
    old_name, coverage = (
        name_of(survey.builds[old]),
        found.ledger.by_pair.get((old, new), Coverage()),
    )
    if not coverage.compared:
        return FeedEntry(release, None, title, f"It has no cell in common with {old_name}.")
    regressions = sorted(found.ledger.regressions.get((old, new), ()), key=lambda it: it.order)
    # Only some causes fit, and an operator that is gone must not be among those that do not.
    alerts = group_by_cause(regressions)
    alerts.sort(key=lambda it: Harm.of(it.differences[0]) is Harm.ERROR)
    totals = Totals(
        coverage.compared,
        len(regressions),
        len(alerts),
        coverage.groups[Impact.GAIN],
        coverage.groups[Impact.CHANGE],
        coverage.groups[NEWLY_FOUND],
        coverage.uncompared,
        coverage.transform_gaps.reservation(),
    )
    lost = count(len(regressions), "regression") if alerts else "no regressions"
    if totals.reservation and not alerts:
        lost += ", but some transforms were not compared"
    gaps = coverage.sentences(survey.builds[old], survey.builds[new])
    return FeedEntry(
        release,
        old_name.removeprefix("torch "),
        f"{title}: {lost}",
        " ".join([f"Since {old_name}: {totals}.", *gaps]),
        [(it.cause, extent(it), alert_lines(it, _MAX_LINES)) for it in alerts[:_MAX_CAUSES]],
        len(alerts[_MAX_CAUSES:]),
    )


def feed(entries: Sequence[FeedEntry], url: str, updated: datetime) -> str:
    """`entries` are oldest first. Without a `url`, links are relative to the feed."""
    identity = f"{url}feed.xml" if url else "urn:probe-matrix:feed"
    return render(
        "feed.xml",
        url=url,
        identity=identity,
        updated=_stamp(updated),
        # Results have no date, and feed readers sort by date, so space the entries a second apart.
        entries=[
            (it, f"{identity}#{_quoted(it)}", _link(it, url), _stamp(updated - timedelta(0, age)))
            for age, it in enumerate(reversed(entries))
        ],
    )


def _quoted(entry: FeedEntry) -> str:
    return quote(entry.release, safe="", errors="replace")


def _link(entry: FeedEntry, url: str) -> str:
    compared = {"view": "compare", "old": entry.previous, "new": entry.release}
    state = compared if entry.previous else {"release": entry.release}
    return f"{url}index.html#{urlencode(state, errors='replace')}"


def _stamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")
