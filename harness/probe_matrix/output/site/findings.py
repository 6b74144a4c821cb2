"""Renders findings.html: the tables of `probe-matrix findings`, with links to their cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results, gc_paused
from probe_matrix.output.findings.defects import ReleaseFindings, not_listed
from probe_matrix.output.findings.listing import listed
from probe_matrix.output.site.builds import SiteBuild
from probe_matrix.output.site.catalog import labels_of
from probe_matrix.output.site.page import ASSETS, render
from probe_matrix.output.site.sources import ReleaseResults
from probe_matrix.store.record import Record

_STYLES = ("theme", "layout", "findings")


def findings_page(
    by_release: Mapping[str, ReleaseFindings],
    builds: Sequence[SiteBuild],
    releases: Sequence[ReleaseResults],
    recipe_index: RecipeIndex,
) -> str:
    """Lists the newest release with checks, or else the newest. `builds` are oldest first."""
    checked = [build for build in builds if build.scorecards]
    release = (checked or builds)[-1].environment.release
    findings = by_release[release]
    names = list(dict.fromkeys(build.environment.release for build in builds))
    if newer := names[names.index(release) + 1 :]:
        findings = replace(findings, gaps=[*findings.gaps, not_listed(newer)])

    labels = {
        build.environment.id: label
        for build, label in zip(builds, labels_of(builds), strict=True)
        if build.environment.release == release
    }
    is_recorded = any(it.name == release and it.is_recorded for it in releases)
    with gc_paused():
        listing = listed(findings, recipe_index, partial(_look_up, releases))
    return render(
        "findings.html",
        findings=findings,
        listing=listing,
        is_recorded=is_recorded,
        # The page is public, and the path of a results file is its maker's own business.
        source=["--torch", release] if is_recorded else ["--results", "RESULTS"],
        link=lambda cell: _link(cell, labels[cell.environment]),
        style="".join((ASSETS / f"{name}.css").read_text("utf-8") for name in _STYLES),
    )


def _look_up(
    releases: Sequence[ReleaseResults],
    ops: Collection[str],
    keys: Collection[str],
    dtypes: Collection[str],
) -> Iterator[Results]:
    """The releases of one record are read together, which its index makes quick."""
    by_folder: dict[Path, list[str]] = defaultdict(list)
    for release in releases:
        path = release.content
        if isinstance(path, Path) and path == Record(path.parent).path(release.name):
            by_folder[path.parent].append(release.name)
        else:
            results = release.load()
            yield replace(results, cells=[it for it in results.cells if it.op in ops])
    for folder, names in by_folder.items():
        yield Record(folder).lookup(ops, names, keys, dtypes)


def _link(cell: Cell, build: str) -> str:
    """The address of an open cell, as route.js writes it."""
    column = "/".join(filter(None, (cell.key, cell.dtype, cell.engine)))
    state = {"q": cell.op, "release": build, "op": cell.op, "on": column, "in": build}
    return f"index.html#{urlencode(state, safe=':/', errors='replace')}"
