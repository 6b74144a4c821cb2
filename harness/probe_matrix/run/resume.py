"""Finds the cells of an earlier run that `--probe-resume` can keep."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from probe_matrix.calls.recipe import Recipe, digest
from probe_matrix.calls.subclasses import Subclass
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.status import Status
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.verdict import Trouble
from probe_matrix.errors.devices import trouble_in
from probe_matrix.run.parsing import checks_text
from probe_matrix.run.plan import RunPlan
from probe_matrix.run.recipes import device_notes
from probe_matrix.store import journal
from probe_matrix.store.files import holds_complete_run, read_results
from probe_matrix.store.results import Environment, Results

# Newest first: when a run writes one of these files, it removes those listed before it.
_SOURCES = (journal.NAME, "results.partial.json", "results.json")


def fingerprint(plan: RunPlan) -> dict[str, str]:
    """All that a cell depends on but its build. Order, workers and isolation do not affect it."""
    recipes = [it for entry in plan.recipes for it in _digests(entry)]
    return {
        "matrix": digest(json.dumps([plan.probe_options.derive, plan.cell_ids])),
        "recipes": digest(json.dumps([recipes, device_notes()])),
        "checks": ",".join(plan.probe_options.checks),
    }


def _digests(entry: Mapping[str, Any]) -> list[str]:
    if "tensor" not in entry:
        return [Recipe.from_json(entry).digest]
    own = (Recipe.from_json(recipe).digest for recipe in entry.get("recipes", ()))
    return [digest(Subclass.from_json(entry).source), *own]


def finished_cells(folder: Path, run: Results, plan: RunPlan) -> list[Cell]:
    """`run` is this run, still empty. Raises `InputError` if the folder holds a different run."""
    path = _newest(folder)
    earlier = read_results(path) if path else None
    if earlier is None or not earlier.cells:
        return []
    uses_cpu = any(cell_id.device in NEED_NO_HARDWARE for cell_id in plan.cell_ids)
    for reason in _differences(earlier, run, uses_cpu):
        raise InputError(
            f"cannot resume {path}: {reason}. To start again, remove that file or choose another "
            "folder"
        )
    kept = [cell for cell in earlier.cells if not machine_failed(cell)]
    if "checks" not in earlier.fingerprint and plan.probe_options.checks:
        # That run could not choose its checks. Only its calls that ran lack something.
        return [cell for cell in kept if cell.status is not Status.OK]
    return kept


def is_finished(folder: Path) -> bool:
    """Whether the last run in the folder came to its end and wrote its report."""
    path = _newest(folder)
    return path is not None and path.name == _SOURCES[-1] and holds_complete_run(path)


def _newest(folder: Path) -> Path | None:
    return next((folder / name for name in _SOURCES if (folder / name).exists()), None)


def _differences(earlier: Results, run: Results, uses_cpu: bool) -> Iterator[str]:
    if not earlier.fingerprint:
        yield "it does not say which matrix and recipes it was probed with"
    yield from build_differences(earlier, run, uses_cpu)
    if earlier.fingerprint.get("recipes") != run.fingerprint["recipes"]:
        yield "it was probed with other recipes"
    if earlier.fingerprint.get("matrix") != run.fingerprint["matrix"]:
        yield (
            "it is of another matrix: the operators, keys, dtypes, engines, shard and "
            "--probe-derive have to be the same"
        )
    checks = earlier.fingerprint.get("checks", run.fingerprint["checks"])
    if checks != run.fingerprint["checks"]:
        was, wanted = (
            checks_text(str(it).split(",")) for it in (checks, run.fingerprint["checks"])
        )
        yield f"it was probed with --probe-checks={was}, and this run has --probe-checks={wanted}"
    if earlier.schemas != run.schemas:
        yield "it is of another build, whose operators have other schemas"


def build_differences(earlier: Results, run: Results, uses_cpu: bool) -> Iterator[str]:
    then, now = _builds(earlier.environments, uses_cpu), _builds(run.environments, uses_cpu)
    for what in then:
        if then[what] != now[what]:
            yield f"it is of another build: its {what} was {then[what]}, and is {now[what]} here"


def _builds(environments: Sequence[Environment], uses_cpu: bool) -> dict[str, str]:
    """What must match to resume. A new CI machine may have another driver, or an unprobed CPU."""
    values = {
        "torch": [it.torch for it in environments],
        "Python": [it.python.rpartition(".")[0] for it in environments],
        "platform": [it.platform for it in environments],
        "list of imports": [name for it in environments for name in it.imports],
        "device": [device.name for it in environments for device in it.devices],
        "processor": [it.cpu_capability or "unknown" for it in environments if uses_cpu],
    }
    return {what: ", ".join(names) or "none" for what, names in values.items()}


def machine_failed(cell: Cell) -> bool:
    """Whether the cell is inconclusive because of the machine, and so should be probed again."""
    if cell.status is not Status.INCONCLUSIVE:
        return False
    return trouble_in(cell.message or "", cell.exception, on_device=False) is Trouble.MACHINE
