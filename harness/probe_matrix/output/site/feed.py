"""The Atom feed: an entry for each release, with its regressions since the previous one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import quote, urlencode

from probe_matrix.compare.causes import group_by_cause
from probe_matrix.compare.comparison import NothingInCommon, compare
from probe_matrix.core.results import Results
from probe_matrix.core.text import count
from probe_matrix.output.diff import alert_lines, extent, headline
from probe_matrix.output.site.page import render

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


def entry_for(old: Results | None, new: Results) -> FeedEntry:
    """Each of the two holds one release."""
    release = new.environments[0].release
    title, size = f"torch {release}", count(len(new.cells), "cell")
    if old is None:
        return FeedEntry(release, None, title, f"The oldest release here, with {size}.")
    try:
        comparison = compare(old, new, whole=False)
    except NothingInCommon as error:
        return FeedEntry(release, None, title, f"{error}.")
    alerts = group_by_cause(comparison.regressions)
    lost = count(len(comparison.regressions), "regression") if alerts else "no regressions"
    if comparison.reservation and not alerts:
        lost += ", but some transforms were not compared"
    summary = f"Since {comparison.old_name}: {headline(comparison, len(alerts))}."
    return FeedEntry(
        release,
        old.environments[0].release,
        f"{title}: {lost}",
        " ".join([summary, *comparison.gaps, *comparison.notes]),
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
