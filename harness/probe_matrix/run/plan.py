"""What a run sets out to do: its plan, which xdist's workers get as JSON, and its empty results."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import CellId
from probe_matrix.core.opnames import select_ops
from probe_matrix.core.results import Environment, Results, gc_paused
from probe_matrix.core.transforms import Transform
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.run.fleet import Interpreter
from probe_matrix.run.options import ProbeOptions
from probe_matrix.spec.build import Build
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.recipes import RecipeData


@dataclass(frozen=True)
class RunPlan:
    sources: Mapping[Environment, Interpreter]
    cell_ids: Sequence[CellId]
    recipes: Sequence[RecipeData]
    probe_options: ProbeOptions

    def dumps(self) -> str:
        sources = [[env.to_json(), asdict(source)] for env, source in self.sources.items()]
        return json.dumps([sources, self.cell_ids, self.recipes, asdict(self.probe_options)])

    @classmethod
    def loads(cls, text: str) -> RunPlan:
        pairs, cell_ids, recipes, options = json.loads(text)
        sources = {Environment.from_json(env): _interpreter(**source) for env, source in pairs}
        options["checks"] = tuple(map(Check, options["checks"]))
        options["under"] = tuple(map(Transform, options["under"]))
        return cls(sources, [CellId(*it) for it in cell_ids], recipes, ProbeOptions(**options))


def _interpreter(python: str | None, request: dict[str, Any] | None) -> Interpreter:
    if request is None:
        return Interpreter(python)
    return Interpreter(python, EnvRequest(**{**request, "packages": tuple(request["packages"])}))


def empty_results(matrix: Matrix, recipe_index: RecipeIndex, builds: Sequence[Build]) -> Results:
    """The run before its first cell."""
    patterns = [pattern.text for pattern in matrix.operators]
    return Results(
        environments=[build.environment for build in builds],
        cells=[],
        patterns=patterns,
        schemas={it.environment.id: _schemas(patterns, recipe_index, it) for it in builds},
    )


def _schemas(patterns: Sequence[str], recipe_index: RecipeIndex, build: Build) -> Mapping[str, str]:
    selected = {op for pattern in patterns for op in select_ops(pattern, build.schemas)}
    planner = CallPlanner(recipe_index, SchemaIndex(build.schemas), build.environment.torch)
    with gc_paused():
        return {op: build.schemas[op] for op in sorted(planner.needed_by(selected))}
