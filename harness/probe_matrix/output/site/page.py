"""Renders index.html with its style, code and catalog inside, and for a run all its data too."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.compare.comparison import Comparison
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.results import Results, gc_paused
from probe_matrix.core.text import count, one_line
from probe_matrix.output.site.alert import page_alert
from probe_matrix.output.site.assembly import Harvest, harvest
from probe_matrix.output.site.catalog import catalog
from probe_matrix.output.site.files import DataFiles
from probe_matrix.output.site.numbering import inert_json
from probe_matrix.output.site.sources import releases_in
from probe_matrix.output.site.survey import SiteSurvey
from probe_matrix.spec.recipes import load_recipes

ASSETS = Path(__file__).with_name("assets")
_STYLES = ("theme", "layout", "marks", "matrix", "cell", "call", "reports")
# These two define `createParser` and `createAdviser`, and need nothing of the page.
EXPLAINING_SCRIPTS = ("errors", "rulebook")
# The scripts share one scope, and each is listed after those that it needs while loading.
_SCRIPTS = (
    *EXPLAINING_SCRIPTS,
    *("dom", "loading", "catalog", "columns", "sheets", "shards", "route", "marks", "names"),
    *("query", "downloads", "controls", "filters", "selection", "grid", "notices", "matrix"),
    *("advice", "pasted", "strip", "scripts", "checklist", "transformlist", "cell", "call"),
    *("ledger", "compare", "chart", "overview", "findings", "main"),
)

# Written near the top of index.html and feed.xml, so that a later build may overwrite them.
GENERATOR = "pytest-probe-matrix"


@gc_paused()
def single_page(
    results: Results, recipe_index: RecipeIndex | None = None, alert: Comparison | None = None
) -> str:
    """The whole site in one file. `recipe_index` has the run's recipes, if not the shipped ones."""
    survey, recipes = SiteSurvey(releases_in(results)), recipe_index or load_recipes()
    return page(survey, harvest(survey, recipes, DataFiles(None)), recipes, alert=alert)


def page(
    survey: SiteSurvey,
    found: Harvest,
    recipe_index: RecipeIndex,
    feed: str | None = None,
    alert: Comparison | None = None,
) -> str:
    shown = page_alert(alert, survey) if alert else None
    data = {}
    if survey.builds:
        listed = catalog(survey, found, recipe_index) | {"regressed": shown.cells if shown else []}
        data = {"catalog": inert_json(listed), **found.files.texts}
    calls = sum(map(is_python_call, survey.ops))
    return render(
        "index.html",
        builds=survey.builds,
        cells=sum(found.extent.cells.values()),
        overloads=len(survey.ops) - calls,
        calls=calls,
        releases=survey.releases,
        partial=[build.label for build in survey.builds if build.partial],
        feed=feed,
        alert=shown,
        style="".join((ASSETS / f"{name}.css").read_text("utf-8") for name in _STYLES),
        script=script_of(*_SCRIPTS),
        data={name: text for name, text in data.items() if text},
    )


def script_of(*names: str) -> str:
    return "\n".join((ASSETS / f"{name}.js").read_text("utf-8") for name in names)


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    return environment.get_template(template).render(generator=GENERATOR, count=count, **values)
