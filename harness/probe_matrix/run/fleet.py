"""The interpreters that a run of the plugin probes, with a crew for each of them."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.core.cell import CellId
from probe_matrix.core.results import Environment
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.run.crew import Briefing, Crew, difference
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.sweep import MAX_IDLE_CREWS
from probe_matrix.spec.build import Build
from probe_matrix.spec.expansion import require_subclasses
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.recipes import RecipeData, load_recipes


@dataclass(frozen=True)
class Interpreter:
    """Where an environment's interpreter is. With neither field, it is the one that runs pytest."""

    python: str | None = None
    request: EnvRequest | None = None

    def crew(self, imports: Sequence[str], options: ProbeOptions) -> Crew:
        is_borrowed = self.python is not None and self.request is None
        return Crew(Briefing(self._path(), imports, options, is_borrowed))

    def _path(self) -> str:
        if self.request is None:
            return self.python or sys.executable
        if self.python and os.path.exists(self.python):
            return self.python
        # This is another machine, where the release has to be provisioned again.
        ready, failures = _provision([self.request], progress=False)
        if failures:
            raise InputError(failures[0])
        return str(ready[0].python)


@dataclass(frozen=True)
class Survey:
    """What the interpreters turned out to hold."""

    recipe_index: RecipeIndex
    builds: list[Build] = field(default_factory=list)
    sources: dict[Environment, Interpreter] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # Why other environments failed to start.


class Fleet:
    """Owns every worker of this process. `crews` has those that started, by environment."""

    def __init__(self) -> None:
        self.crews: dict[str, Crew] = {}
        self._by_source: dict[Interpreter, Crew] = {}

    def launch(
        self, matrix: Matrix, pythons: Sequence[str], options: ProbeOptions, workers: int
    ) -> None:
        """Starts to import torch before anything else, unless it has to be installed first."""
        if not matrix.releases:
            first = Interpreter(pythons[0] if pythons else None)
            self._crew(first, matrix.imports, options).launch(workers)

    def survey(self, matrix: Matrix, pythons: Sequence[str], options: ProbeOptions) -> Survey:
        """Raises `InputError` unless at least one environment can be probed."""
        sources, failures = _provision([matrix.with_packages(it) for it in matrix.releases])
        sources += map(Interpreter, pythons)
        if not sources and not failures:
            sources.append(Interpreter())
        crews = [self._crew(source, matrix.imports, options) for source in sources]
        for crew in crews[:2]:
            crew.first.launch()  # So that torch is imported while the recipes are read.
        found = Survey(load_recipes(matrix.recipes), failures=failures)
        require_subclasses(matrix, found.recipe_index)
        for place, source in enumerate(sources):
            if place + 1 < len(crews):
                crews[place + 1].first.launch()
            self._visit(source, crews[place], found)
        if not found.builds:
            raise InputError("\n".join(found.failures))
        return found

    def mirror(
        self,
        sources: Mapping[Environment, Interpreter],
        recipes: Sequence[RecipeData],
        options: ProbeOptions,
    ) -> None:
        """Starts the controller's environments here. Raises `InputError` if one differs."""
        for expected, source in sources.items():
            crew = self._crew(source, expected.imports, options)
            found = crew.start(recipes).environment
            self._enlist(expected.id, crew)
            if how := difference(found, expected, "the controller"):
                raise InputError(
                    f"{how}. Probe different machines separately, and join their results with: "
                    "probe-matrix merge"
                )

    def prepare_for_cuda(self, cell_ids: Sequence[CellId]) -> dict[str, str]:
        """Starts the dry runs. For each environment that will derive its CUDA cells, says why."""
        reasons = {}
        for environment in dict.fromkeys(it.environment for it in cell_ids if it.device == "cuda"):
            crew = self.crews[environment]
            if reason := crew.first.why_cuda_is_derived:
                reasons[environment] = reason
            if len(self.crews) > MAX_IDLE_CREWS:
                crew.close()
        return reasons

    def close(self) -> None:
        for crew in self._by_source.values():
            crew.close()

    def _crew(self, source: Interpreter, imports: Sequence[str], options: ProbeOptions) -> Crew:
        if source not in self._by_source:
            self._by_source[source] = source.crew(imports, options)
        return self._by_source[source]

    def _visit(self, source: Interpreter, crew: Crew, found: Survey) -> None:
        try:
            build = crew.start(found.recipe_index.json)
        except InputError as error:
            found.failures.append(str(error))
            crew.close()
            return
        stem = build.environment.id
        twins = sum(other.environment.id.partition("#")[0] == stem for other in found.builds)
        if twins:
            build = replace(build, environment=replace(build.environment, id=f"{stem}#{twins + 1}"))
        found.builds.append(build)
        found.sources[build.environment] = source
        self._enlist(build.environment.id, crew)

    def _enlist(self, environment: str, crew: Crew) -> None:
        if len(self.crews) >= MAX_IDLE_CREWS:
            crew.close()
        self.crews[environment] = crew


def _provision(
    requests: Sequence[EnvRequest], progress: bool = True
) -> tuple[list[Interpreter], list[str]]:
    """The interpreters that are ready, and why the others are not."""
    if not requests:
        return [], []
    # It needs packages that a machine with its own torch may lack.
    from probe_matrix.envs.provision import provision_all

    outcome = provision_all(requests, progress=progress)
    sources = [
        Interpreter(str(python), request)
        for (_, python), request in zip(outcome.ready, outcome.requests, strict=True)
    ]
    return sources, [f"cannot provision torch {version}: {why}" for version, why in outcome.failed]
