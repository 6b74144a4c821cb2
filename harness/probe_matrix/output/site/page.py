"""Renders index.html with its style, code and catalog inline, and optionally every shard too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.compare.causes import group_by_cause
from probe_matrix.compare.comparison import Comparison
from probe_matrix.core.dtypes import QUANTIZED, normalise_dtype
from probe_matrix.core.keys import DEVICES, TensorKind, keys_on
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.results import Results, gc_paused
from probe_matrix.core.text import count, one_line
from probe_matrix.diagnose.facts import CHECKED_KINDS, DTYPE_FAMILIES, IN_PLACE, UNRECORDED_KINDS
from probe_matrix.diagnose.recorded import KERNEL_KINDS
from probe_matrix.diagnose.rulebook import rulebook
from probe_matrix.errors import refusals
from probe_matrix.errors.wordings import grammar
from probe_matrix.output.diff import extent
from probe_matrix.output.site.ahead import write_ahead
from probe_matrix.output.site.builds import SiteBuild, builds_of
from probe_matrix.output.site.catalog import catalog
from probe_matrix.output.site.numbering import Store, inert_json
from probe_matrix.output.site.scripts import ScriptBook
from probe_matrix.output.site.sources import releases_in
from probe_matrix.spec.recipes import load_recipes

ASSETS = Path(__file__).with_name("assets")
_STYLES = ("theme", "layout", "marks", "matrix", "cell", "reports")
# The scripts share one scope, and each is listed after those that it needs while loading.
_SCRIPTS = (
    *("dom", "marks", "method", "catalog", "checks", "transforms", "shards", "earlier", "route"),
    *("search", "machines", "rules", "check-rules", "causes", "transform-rules", "differences"),
    *("downloads", "controls", "selection", "grid", "transform-notes", "matrix", "advice"),
    *("pasted", "strip", "checklist", "transformlist", "cell", "compare", "chart", "overview"),
    "main",
)

# Written near the top of index.html and feed.xml, so that a later build may overwrite them.
GENERATOR = "pytest-probe-matrix"

# It defines `createExplainer(data)`, where `data` is `browser_data()`.
EXPLAIN_SCRIPT = ASSETS / "explain.js"
_DTYPE_ALIASES = """float double half long int short char byte complexhalf complexfloat
complexdouble fp16 fp32 fp64 bf16 chalf cfloat cdouble"""


def single_page(
    results: Results, recipe_index: RecipeIndex | None = None, alert: Comparison | None = None
) -> str:
    """The whole site in one file. `recipe_index` has the run's recipes, if not the shipped ones."""
    shards: dict[str, str] = {}

    def store(text: str) -> str:
        name = f"shard-{len(shards)}"
        shards[name] = text
        return name

    book = ScriptBook(recipe_index or load_recipes())
    with gc_paused():
        releases = [it.load() for it in releases_in(results)]
        write_ahead(book, releases)
        builds: list[SiteBuild] = []
        before = None
        for release in releases:
            builds += builds_of(release, before, book, store)
            before = release
    scripts = book.save(store)
    return page([replace(build, scripts=scripts) for build in builds], shards, alert=alert)


def page(
    builds: Sequence[SiteBuild],
    shards: Mapping[str, str],
    feed: str | None = None,
    alert: Comparison | None = None,
    store: Store | None = None,
) -> str:
    scripts = [EXPLAIN_SCRIPT, *(ASSETS / f"{name}.js" for name in _SCRIPTS)]
    data = {"catalog": catalog(builds, store), "explainer": browser_data()}
    calls = sum(is_python_call(row[0]) for row in data["catalog"]["ops"])
    return render(
        "index.html",
        builds=builds,
        cells=sum(build.cells for build in builds),
        overloads=len(data["catalog"]["ops"]) - calls,
        calls=calls,
        releases=list(dict.fromkeys(build.environment.release for build in builds)),
        partial=[build.label for build in builds if build.partial],
        checked=any(build.scorecards for build in builds),
        feed=feed,
        alert=alert,
        causes=[(it.cause, extent(it)) for it in group_by_cause(alert.regressions)]
        if alert
        else [],
        style="".join((ASSETS / f"{name}.css").read_text("utf-8") for name in _STYLES),
        script="\n".join(path.read_text("utf-8") for path in scripts),
        data={**{name: inert_json(value) for name, value in data.items()}, **shards},
    )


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


def browser_data() -> dict[str, Any]:
    keys = {key.name.lower(): key.name for device in DEVICES for key in keys_on(device)}
    return {
        # The runs of plain words only speed up long logs, and would add half to the page's size.
        "grammar": {
            **grammar(),
            "wordings": [{**wording, "runs": None} for wording in grammar()["wordings"]],
        },
        "refusals": refusals.rules(),
        "rules": rulebook().to_json(),
        "keys": {**grammar()["key_spellings"], **keys, "nestedtensor": "NestedTensorCPU"},
        "layouts": {kind.value: kind.name.lower() for kind in TensorKind},
        "dtypes": {name: normalise_dtype(name) for name in _DTYPE_ALIASES.split()},
        "quantized_dtypes": QUANTIZED,
        "dtype_families": DTYPE_FAMILIES,
        "in_place": IN_PLACE,
        "kinds": {"unrecorded": UNRECORDED_KINDS, "checked": CHECKED_KINDS, "kernel": KERNEL_KINDS},
    }
