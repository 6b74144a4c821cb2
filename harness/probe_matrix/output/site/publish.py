"""Builds the site in a folder, replacing or removing only files that an earlier build wrote."""

from __future__ import annotations

import gc
import hashlib
import math
import os
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from pathlib import Path

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.core.results import gc_paused
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.findings import ReleaseFindings, findings_of
from probe_matrix.output.site.builds import SiteBuild, builds_of
from probe_matrix.output.site.feed import FeedEntry, entry_for, feed
from probe_matrix.output.site.findings import findings_page
from probe_matrix.output.site.page import GENERATOR, page
from probe_matrix.output.site.scripts import ScriptBook, era_of
from probe_matrix.output.site.sources import ReleaseResults
from probe_matrix.store.atomic import write_atomically

INDEX, FINDINGS, FEED = "index.html", "findings.html", "feed.xml"
# A page on file:// may not fetch JSON, but it may load a script.
_OPENING = b"document.currentScript.shard="
_SIGNATURES = (f'name="generator" content="{GENERATOR}"', f"<generator>{GENERATOR}</generator>")

# Each process holds two releases at a time.
_MAX_PROCESSES = 4
# Most releases are of one era, which would leave the other cores idle. But each further series
# plans every call again, which costs about as much as one release does.
_MAX_SERIES_LENGTH = 9


@dataclass(frozen=True)
class Folder:
    path: Path

    def check(self) -> None:
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a site needs a folder")
        for file in (self.path / INDEX, self.path / FINDINGS, self.path / FEED):
            if os.path.lexists(file) and not _is_signed(file):
                raise InputError(
                    f"{file} was not written by probe-matrix; move it, or choose another folder"
                )

    def store(self, text: str) -> str:
        """A shard is named after its content, so no cache can serve an outdated one."""
        content = _OPENING + text.encode()
        name = _name_of(content)
        write_atomically(self.path / name, content)
        return name

    def remove_shards(self, but: Collection[str | None]) -> None:
        """Removes old shards. A name that matches the content's hash proves that we wrote it."""
        for file in (self.path / "data").glob("*.js"):
            name = f"data/{file.name}"
            if name not in but and re.fullmatch(r"[0-9a-f]{16}", file.stem):
                with suppress(OSError):
                    content = file.read_bytes()
                    if content.startswith(_OPENING) and _name_of(content) == name:
                        file.unlink()


def _name_of(content: bytes) -> str:
    return f"data/{hashlib.sha256(content).hexdigest()[:16]}.js"


def _is_signed(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            start = stream.read(512).decode(errors="replace")
    except OSError:
        return False
    return any(signature in start for signature in _SIGNATURES)


@dataclass(frozen=True)
class _Series:
    """Releases that share their scripts."""

    before: ReleaseResults | None
    releases: Sequence[ReleaseResults]
    recipe_index: RecipeIndex
    folder: Folder


@dataclass(frozen=True)
class _SeriesOutput:
    """What the pages need of a series, once its shards are written."""

    builds: list[SiteBuild]
    entries: list[FeedEntry]
    findings: dict[str, ReleaseFindings]  # By release.


def publish(
    releases: Sequence[ReleaseResults],
    path: Path,
    recipe_index: RecipeIndex,
    url: str,
    updated: datetime,
) -> list[SiteBuild]:
    """The earlier site in `path` keeps working until the new index replaces it."""
    folder = Folder(path)
    folder.check()
    series: list[_Series] = []
    for members in _split(releases):
        before = series[-1].releases[-1] if series else None
        series.append(_Series(before, members, recipe_index, folder))
    done = _work_through(series)
    builds = [build for output in done for build in output.builds]
    entries = [entry for output in done for entry in output.entries]
    findings = {name: it for output in done for name, it in output.findings.items()}
    write_atomically(path / FEED, feed(entries, url, updated))
    names = {name for it in builds for name in (*it.shards, *it.scripts)}

    def store(text: str) -> str:
        name = folder.store(text)
        names.add(name)
        return name

    if builds:
        write_atomically(path / FINDINGS, findings_page(findings, builds, releases, recipe_index))
    else:
        (path / FINDINGS).unlink(missing_ok=True)
    write_atomically(path / INDEX, page(builds, {}, FEED, store=store))
    folder.remove_shards(but=names)
    return builds


def _split(releases: Sequence[ReleaseResults]) -> Iterator[list[ReleaseResults]]:
    """Runs of releases of one era. They do not depend on the machine, so neither does the site."""
    for _, group in groupby(releases, lambda release: era_of(release.name)):
        era = list(group)
        parts = math.ceil(len(era) / _MAX_SERIES_LENGTH)
        length = math.ceil(len(era) / parts)
        for start in range(0, len(era), length):
            yield era[start : start + length]


def _work_through(series: list[_Series]) -> list[_SeriesOutput]:
    # Sending in-memory cells to another process would cost as much time as it saves.
    on_disk = sum(each.releases[0].is_recorded for each in series)
    processes = min(on_disk, os.cpu_count() or 1, _MAX_PROCESSES)
    if processes < 2:
        return list(map(_work, series))
    with ProcessPoolExecutor(processes) as pool:
        # The newest are the largest, and should not be the last to start.
        return list(pool.map(_work, series[::-1]))[::-1]


def _work(series: _Series) -> _SeriesOutput:
    book, store = ScriptBook(series.recipe_index), series.folder.store
    builds: list[SiteBuild] = []
    entries, findings = [], {}
    with gc_paused():
        old = series.before.load() if series.before else None
        for release in series.releases:
            new = release.load()
            builds += builds_of(new, old, book, store)
            entries.append(entry_for(old, new))
            findings[release.name] = findings_of(new, release.name)
            old = new
            gc.collect(0)
    scripts = book.save(store)
    return _SeriesOutput([replace(it, scripts=scripts) for it in builds], entries, findings)
