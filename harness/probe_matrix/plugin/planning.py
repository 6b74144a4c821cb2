"""From a run's settings to its cells: what the interpreters hold, and what is left to probe."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import partial

import pytest

from probe_matrix.calls.recipe import RecipeIndex, digest
from probe_matrix.core.results import Results
from probe_matrix.core.unlisted import unlisted_operators
from probe_matrix.core.usage_error import InputError
from probe_matrix.plugin.baseline import Baseline
from probe_matrix.plugin.items import named_cells
from probe_matrix.plugin.selection import selecting_arguments, typed_ids
from probe_matrix.plugin.settings import Settings
from probe_matrix.plugin.summary import Summary, end_run
from probe_matrix.run.fleet import Fleet, Survey
from probe_matrix.run.plan import RunPlan, empty_results
from probe_matrix.run.resume import fingerprint, finished_cells
from probe_matrix.spec.devices import missing_devices, required_devices
from probe_matrix.spec.expansion import expand, most_asked_first, shard
from probe_matrix.spec.unmatched import unmatched_rules
from probe_matrix.spec.unused import unused_names
from probe_matrix.store.shards import SHARDS

_MUST_SPAWN = (
    "an imported module has started a device's driver, as torch.cuda.is_available() does, so each "
    "child process has to import torch anew; --probe-isolation=batch starts the fewest processes"
)


@dataclass(frozen=True)
class PlannedRun:
    plan: RunPlan  # Without the cells that `--probe-resume` keeps.
    start: Results  # With only those.
    recipe_index: RecipeIndex
    required_devices: list[str]


def plan_run(
    config: pytest.Config,
    settings: Settings,
    fleet: Fleet,
    baseline: Baseline | None,
    summary: Summary,
) -> PlannedRun:
    survey = fleet.survey(settings.matrix, settings.pythons, settings.probe_options)
    summary.errors += survey.failures
    summary.warnings += unused_names(survey.recipe_index, [it.schemas for it in survey.builds])
    if any(build.must_spawn for build in survey.builds):
        summary.warn(_MUST_SPAWN)

    plan = _whole_plan(settings, survey, baseline, summary)
    for nodeid in typed_ids(config):
        if not any(named_cells(plan, [nodeid])):
            raise InputError(f"{nodeid} is not a cell of this matrix")
    required = _require_devices(settings, survey)

    start = empty_results(settings.matrix, survey.recipe_index, survey.builds)
    parts = fingerprint(plan, survey.builds) | _selection(config, settings)
    start = replace(start, fingerprint=parts)
    if settings.resume:
        start = replace(start, cells=finished_cells(settings.out, start, plan, summary.gaps.append))
    kept = {cell.id for cell in start.cells}
    left = [cell_id for cell_id in plan.cell_ids if cell_id not in kept]
    if settings.deadline or settings.resume:
        left = most_asked_first(left)

    versions = {environment.id: environment.torch for environment in start.environments}
    for environment, why in fleet.prepare_for_cuda(left).items():
        torch = versions[environment]
        summary.warnings.append(f"the CUDA cells of torch {torch} are derived, not called: {why}")
    return PlannedRun(replace(plan, cell_ids=left), start, survey.recipe_index, required)


def _whole_plan(
    settings: Settings, survey: Survey, baseline: Baseline | None, summary: Summary
) -> RunPlan:
    cell_ids = expand(settings.matrix, survey.builds, partial(_may_be_absent, survey, baseline))
    summary.gaps += unmatched_rules(settings.matrix, survey.builds, cell_ids)
    if settings.shard:
        cell_ids = shard(cell_ids, *settings.shard)
    return RunPlan(survey.sources, cell_ids, survey.recipe_index.json, settings.probe_options)


def _may_be_absent(survey: Survey, baseline: Baseline | None, op: str) -> bool:
    """Whether a name that no probed release has is known elsewhere, and so is not a typo."""
    if any(op in unlisted_operators(it.environment.release) for it in survey.builds):
        return True
    if survey.recipe_index.names(op):
        return True
    return baseline is not None and baseline.knows(op)


def _require_devices(settings: Settings, survey: Survey) -> list[str]:
    if settings.probe_options.derive:
        return []
    required = required_devices(settings.matrix, survey.builds)
    if missing := missing_devices(required, survey.builds):
        end_run("\n".join(missing))
    return required


def _selection(config: pytest.Config, settings: Settings) -> dict[str, str]:
    """With these in the fingerprint, a later run can finish this one, and a merge miss a shard."""
    parts = {}
    arguments = selecting_arguments(config)
    if any(arguments):
        parts["selection"] = digest(json.dumps(arguments))
    if settings.shard:
        parts[SHARDS] = "/".join(map(str, settings.shard))
    return parts
