"""Starts a run's environments, defines its plan (JSON for xdist), and assembles its results."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from typing import Any

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Cell, CellId, Probed
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.opnames import select_ops
from probe_matrix.core.results import Environment, Results, gc_paused
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.run.runner import ProbeOptions, Runner
from probe_matrix.spec.build import Build
from probe_matrix.spec.expansion import require_subclasses
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.parsing import resolve_device
from probe_matrix.spec.recipes import load_recipes

_MAX_IDLE = 6  # Each idle worker keeps torch in memory. A closed one restarts when needed.


@dataclass(frozen=True)
class Interpreter:
    """Where an environment's interpreter is. With neither field, it is the one that runs pytest."""

    python: str | None = None
    request: EnvRequest | None = None

    def runner(self, imports: Sequence[str], probe_options: ProbeOptions) -> Runner:
        return Runner(
            self._interpreter(), imports, probe_options, bool(self.python and not self.request)
        )

    def _interpreter(self) -> str:
        """On another machine, a provisioned release has to be provisioned again."""
        if self.request and not (self.python and os.path.exists(self.python)):
            from probe_matrix.envs.provision import provision_all

            outcome = provision_all([self.request], progress=False)
            for version, why in outcome.failed:
                raise InputError(f"cannot provision torch {version}: {why}")
            return str(outcome.ready[0][1])
        return self.python or sys.executable


@dataclass(frozen=True)
class RunPlan:
    sources: Mapping[Environment, Interpreter]
    cell_ids: Sequence[CellId]
    recipes: Sequence[Mapping[str, Any]]
    probe_options: ProbeOptions

    def dumps(self) -> str:
        sources = [[env.to_json(), asdict(source)] for env, source in self.sources.items()]
        return json.dumps([sources, self.cell_ids, self.recipes, asdict(self.probe_options)])

    @classmethod
    def loads(cls, text: str) -> RunPlan:
        sources, cell_ids, recipes, probe_options = json.loads(text)
        return cls(
            {
                Environment.from_json(env): _interpreter_from_json(**source)
                for env, source in sources
            },
            [CellId(*cell_id) for cell_id in cell_ids],
            recipes,
            ProbeOptions(**{**probe_options, "checks": tuple(map(Check, probe_options["checks"]))}),
        )


def _interpreter_from_json(python: str | None, request: dict[str, Any] | None) -> Interpreter:
    if request is None:
        return Interpreter(python)
    return Interpreter(python, EnvRequest(**{**request, "packages": tuple(request["packages"])}))


class RunnerPool:
    def __init__(self) -> None:
        self._runners: dict[str, Runner] = {}
        self._active: Runner | None = None

    def add(self, environment: str, runner: Runner) -> None:
        if len(self._runners) >= _MAX_IDLE:
            runner.close()
        self._runners[environment] = runner

    def mirror(self, plan: RunPlan, slot: int) -> None:
        """Starts the plan's environments here. Raises if one differs from the controller's."""
        for expected, source in plan.sources.items():
            runner = source.runner(expected.imports, replace(plan.probe_options, slot=slot))
            found = runner.start(plan.recipes).environment
            self.add(expected.id, runner)
            for (what, theirs), ours in zip(
                _traits(expected).items(), _traits(found).values(), strict=True
            ):
                if ours != theirs:
                    raise InputError(
                        f"its {what} is {ours}, and the controller's is {theirs}. Probe different "
                        "machines separately, and join their results with: probe-matrix merge"
                    )

    def probe(self, cell_id: CellId, upcoming: Sequence[CellId] = ()) -> Probed:
        runner = self._runners[cell_id.environment]
        if self._active not in (None, runner) and len(self._runners) > _MAX_IDLE:
            self._active.close()
        self._active = runner
        if len(self._runners) > 1:
            upcoming = list(takewhile(lambda it: it.environment == cell_id.environment, upcoming))
        return runner.probe(cell_id, upcoming)

    def prepare_for_cuda(self, cell_ids: Sequence[CellId]) -> dict[str, str]:
        """Starts the dry runs. For each environment that will derive its CUDA cells, says why."""
        reasons = {}
        for environment in dict.fromkeys(it.environment for it in cell_ids if it.device == "cuda"):
            runner = self._runners[environment]
            if runner.why_cuda_is_derived:
                reasons[environment] = runner.why_cuda_is_derived
            if len(self._runners) > _MAX_IDLE:
                runner.close()
        return reasons

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()


def _traits(environment: Environment) -> dict[str, str]:
    devices = ", ".join(f"{device.type} ({device.name})" for device in environment.devices)
    return {
        "torch": environment.torch,
        "platform": environment.platform,
        "device": devices or "the CPU alone",
        "list of quantized engines": ", ".join(environment.engines),
    }


@dataclass(frozen=True)
class Survey:
    recipe_index: RecipeIndex
    builds: list[Build] = field(default_factory=list)
    sources: dict[Environment, Interpreter] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # Why other environments failed to start.


def survey(
    matrix: Matrix, pythons: Sequence[str], probe_options: ProbeOptions, pool: RunnerPool
) -> Survey:
    """Raises `InputError` unless at least one environment can be probed."""
    sources, failures = _provision([matrix.with_packages(it) for it in matrix.releases])
    sources += map(Interpreter, pythons)
    if not sources and not failures:
        sources.append(Interpreter())
    runners = [source.runner(matrix.imports, probe_options) for source in sources]
    try:
        for runner in runners[:2]:
            runner.launch()  # So that torch is imported while the recipes are read.
        found = Survey(load_recipes(matrix.recipes), failures=failures)
        require_subclasses(matrix, found.recipe_index)
        for index, (source, runner) in enumerate(zip(sources, runners, strict=True)):
            for following in runners[index + 1 : index + 2]:
                following.launch()
            _visit(source, runner, found, pool)
    except BaseException:
        for runner in runners:
            runner.close()
        raise
    if not found.builds:
        raise InputError("\n".join(found.failures))
    return found


def required_devices(matrix: Matrix, builds: Sequence[Build]) -> list[str]:
    vendors = [build.vendor for build in builds if build.vendor]
    return [it.parse(lambda text: resolve_device(text, vendors)) for it in matrix.require_devices]


def missing_devices(required: Sequence[str], builds: Sequence[Build]) -> list[str]:
    """A line for each required device that an environment cannot use."""
    lines = []
    for device in required:
        for build in builds:
            present = [*NEED_NO_HARDWARE, *(it.type for it in build.environment.devices)]
            if device in build.missing or device not in present:
                why = build.missing.get(device, "no backend has registered it")
                lines.append(
                    f"{device} is required, but torch {build.environment.torch} lacks it: {why}"
                )
    return lines


def _provision(requests: Sequence[EnvRequest]) -> tuple[list[Interpreter], list[str]]:
    if not requests:
        return [], []
    from probe_matrix.envs.provision import provision_all

    outcome = provision_all(requests)
    sources = [
        Interpreter(str(python), request)
        for (_, python), request in zip(outcome.ready, outcome.requests, strict=True)
    ]
    return sources, [f"cannot provision torch {version}: {why}" for version, why in outcome.failed]


def _visit(source: Interpreter, runner: Runner, found: Survey, pool: RunnerPool) -> None:
    try:
        build = runner.start(found.recipe_index.json)
    except InputError as error:
        found.failures.append(str(error))
        return
    stem = build.environment.id
    twins = sum(other.environment.id.partition("#")[0] == stem for other in found.builds)
    if twins:
        build = replace(build, environment=replace(build.environment, id=f"{stem}#{twins + 1}"))
    found.builds.append(build)
    found.sources[build.environment] = source
    pool.add(build.environment.id, runner)


def assemble(
    matrix: Matrix,
    recipe_index: RecipeIndex,
    builds: Sequence[Build],
    cells: Iterable[Cell],
    partial: bool = False,
) -> Results:
    patterns = [pattern.text for pattern in matrix.operators]
    return Results(
        environments=[build.environment for build in builds],
        cells=sorted(cells, key=lambda cell: cell.order),
        partial=partial,
        patterns=patterns,
        schemas={it.environment.id: _schemas(patterns, recipe_index, it) for it in builds},
    )


def _schemas(patterns: Sequence[str], recipe_index: RecipeIndex, build: Build) -> Mapping[str, str]:
    selected = {op for pattern in patterns for op in select_ops(pattern, build.schemas)}
    planner = CallPlanner(recipe_index, SchemaIndex(build.schemas), build.environment.torch)
    with gc_paused():
        return {op: build.schemas[op] for op in sorted(planner.needed_by(selected))}
