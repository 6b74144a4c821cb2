"""The data of the Findings view: the rows of `probe-matrix findings`, each with its cell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.core.results import Results
from probe_matrix.output.findings.defects import findings_of, not_listed
from probe_matrix.output.findings.listing import Finding, listed
from probe_matrix.output.site.sources import ReleaseResults
from probe_matrix.output.site.survey import SiteSurvey
from probe_matrix.store.record import Record


def findings_data(survey: SiteSurvey, release: str, recipe_index: RecipeIndex) -> dict[str, Any]:
    source = next(it for it in survey.sources if it.name == release)
    findings = findings_of(source.load(), release)
    newer = survey.releases[survey.releases.index(release) + 1 :]
    listing = listed(findings, recipe_index, partial(_look_up, survey.sources))
    builds = {
        build.environment.id: place
        for place, build in enumerate(survey.builds)
        if build.release == release
    }
    tables = [
        (title, [_row(survey, it, builds[it.lead.cell.environment]) for it in rows])
        for title, rows in listing.tables().items()
    ]
    return {
        "release": release,
        "gaps": [*findings.gaps, *([not_listed(newer)] if newer else [])],
        "summary": listing.summary,
        "machines": findings.machines,
        "tables": tables,
    }


def _row(survey: SiteSurvey, finding: Finding, build: int) -> dict[str, Any]:
    lead, cell = finding.lead, finding.lead.cell
    return {
        "op": cell.op,
        "on": survey.builds[build].column(cell.key, cell.dtype, cell.engine).name,
        "build": build,
        "check": lead.result and lead.result.check,
        "transform": lead.under and lead.under.transform,
        "is_crash": lead.is_crash,
        "extent": finding.extent,
        "others": finding.other_calls,
        "calls": sorted({survey.op_numbers[it.cell.op] for it in finding.cause.defects}),
        "keys": finding.keys,
        "dtypes": finding.dtypes,
        "what": lead.what_happens,
        "size": lead.size,
        "releases": finding.timeline.sentences,
    }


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
