"""Finds what a machine without the device says of the calls that another machine executed."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.provision import provision
from probe_matrix.run.runner import Runner
from probe_matrix.run.steps import Shift, Steps
from probe_matrix.spec.build import Build
from probe_matrix.store.merge import accelerator_cells


def why_no_dry_run(runner: Runner, build: Build) -> str | None:
    if any(device.type == "cuda" for device in build.environment.devices):
        return "this machine has a GPU; CUDA_VISIBLE_DEVICES= hides it"
    if runner.why_cuda_is_derived:
        return runner.why_cuda_is_derived
    # Nothing stands in the way in a build without CUDA either, so one cell has to tell.
    cell_id = CellId(build.environment.id, "aten::abs", "CUDA", "cuda", "float32", None)
    cell = runner.probe(cell_id).cell
    if cell.evidence is Evidence.DRY_RUN:
        return None
    return cell.message or build.missing["cuda"]


def executed_on_device(results: Results, source: str) -> tuple[Environment, list[Cell]]:
    found = [
        (it, cells) for it in results.environments if (cells := accelerator_cells(results, it))
    ]
    if not found:
        raise InputError(f"{source} has no verdict that was executed on a GPU or another device")
    if len(found) > 1:
        raise InputError(f"{source} holds the runs of several builds; audit one at a time")
    return found[0]


def claims_about(
    executed: Sequence[Cell], theirs: Environment, shift: Shift, steps: Steps
) -> list[Cell]:
    """The derived cell of each call and, for CUDA, its dry run, both in the same release."""
    # A results file is data, so the modules that it names are imported only if the user does too.
    for module in theirs.imports:
        if module not in shift.briefing.imports:
            raise InputError(f"these cells were probed with a module; add --import={module}")
    shift = _with_release(shift, theirs.release, steps)
    calls = [cell.id for cell in sorted(executed, key=lambda cell: cell.order)]
    on_cuda = [it for it in calls if it.device == "cuda"]
    with closing(shift.briefing.runner()) as runner:
        build = runner.start(shift.recipes)
        obstacle = why_no_dry_run(runner, build) if on_cuda else None
    steps.say(f"torch {theirs.torch} on the device, against {build.environment.torch} without it")
    if obstacle:
        steps.say(f"dry run: left out: {obstacle}")
    with steps.stopping_on_signals():
        dry_run = _probed("dry run", shift, [] if obstacle else on_cuda, steps)
        derived = _probed("derived", shift.with_options(derive=True), calls, steps)
    # Where the stand-in cannot carry a call, the dry run gives the derived cell.
    return [*derived, *(cell for cell in dry_run if cell.evidence is Evidence.DRY_RUN)]


def _with_release(shift: Shift, release: str, steps: Steps) -> Shift:
    with closing(shift.briefing.runner()) as runner:
        if runner.start([]).environment.release == release:
            return shift
    steps.say(f"this interpreter has another torch, so the audit uses an environment of {release}")
    return replace(shift, briefing=replace(shift.briefing, python=str(provision(release))))


def _probed(name: str, shift: Shift, cell_ids: Sequence[CellId], steps: Steps) -> list[Cell]:
    cells: list[Cell] = []
    steps.sweep(name, shift, cell_ids, lambda probed: cells.append(probed.cell))
    return cells
