"""Builds the site in a folder, replacing or removing only files that an earlier build wrote."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.core.results import gc_paused
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.site.assembly import harvest
from probe_matrix.output.site.feed import feed, feed_entries
from probe_matrix.output.site.files import DataFiles, remove_data
from probe_matrix.output.site.page import GENERATOR, page
from probe_matrix.output.site.sources import ReleaseResults
from probe_matrix.output.site.survey import SiteSurvey
from probe_matrix.store.atomic import write_atomically

INDEX, FEED = "index.html", "feed.xml"
_SIGNATURES = (f'name="generator" content="{GENERATOR}"', f"<generator>{GENERATOR}</generator>")


@gc_paused()
def publish(
    releases: Sequence[ReleaseResults],
    folder: Path,
    recipe_index: RecipeIndex,
    url: str,
    updated: datetime,
) -> tuple[int, int]:
    """Returns the numbers of releases and cells. An earlier site works until this one is whole."""
    _require_own(folder)
    survey, files = SiteSurvey(releases), DataFiles(folder)
    found = harvest(survey, recipe_index, files)
    index = page(survey, found, recipe_index, FEED)
    write_atomically(folder / FEED, feed(feed_entries(survey, found), url, updated))
    write_atomically(folder / INDEX, index)
    remove_data(folder, but=files.texts)
    return len(survey.releases), sum(found.extent.cells.values())


def _require_own(folder: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a site needs a folder")
    for file in (folder / INDEX, folder / FEED):
        if os.path.lexists(file) and not _is_signed(file):
            raise InputError(
                f"{file} was not written by probe-matrix; move it, or choose another folder"
            )


def _is_signed(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            start = stream.read(512).decode(errors="replace")
    except OSError:
        return False
    return any(signature in start for signature in _SIGNATURES)
