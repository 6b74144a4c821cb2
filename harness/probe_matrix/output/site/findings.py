"""Renders findings.html: the tables of `probe-matrix findings`, with links to their cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlencode

from probe_matrix.core.cell import Cell
from probe_matrix.output.findings import ReleaseFindings, not_listed
from probe_matrix.output.site.builds import SiteBuild
from probe_matrix.output.site.catalog import labels_of
from probe_matrix.output.site.page import ASSETS, render
from probe_matrix.output.site.sources import ReleaseResults

_STYLES = ("theme", "layout", "findings")


def findings_page(
    by_release: Mapping[str, ReleaseFindings],
    builds: Sequence[SiteBuild],
    releases: Sequence[ReleaseResults],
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
    return render(
        "findings.html",
        findings=findings,
        is_recorded=is_recorded,
        # The page is public, and the path of a results file is its maker's own business.
        source=["--torch", release] if is_recorded else ["--results", "RESULTS"],
        link=lambda cell: _link(cell, labels[cell.environment]),
        style="".join((ASSETS / f"{name}.css").read_text("utf-8") for name in _STYLES),
    )


def _link(cell: Cell, build: str) -> str:
    """The address of an open cell, as route.js writes it."""
    column = "/".join(filter(None, (cell.key, cell.dtype, cell.engine)))
    state = {"q": cell.op, "release": build, "op": cell.op, "on": column, "in": build}
    return f"index.html#{urlencode(state, safe=':/', errors='replace')}"
