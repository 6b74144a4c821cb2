"""Finds the cells of an earlier run that `--probe-resume` can keep.

A run of another build or matrix is refused, as the user has probably named the wrong folder. If
only the code has changed, this is the same question with a new answer, and it is asked again.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

from probe_matrix.calls.recipe import Recipe, digest
from probe_matrix.calls.subclasses import Subclass
from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Fault, Status
from probe_matrix.core.text import shown_path
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.verdict import Trouble
from probe_matrix.errors.devices import trouble_in
from probe_matrix.run.digests import digest_of, own_digest
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.plan import RunPlan
from probe_matrix.spec.build import Build
from probe_matrix.spec.parsing import checks_text, under_text
from probe_matrix.spec.recipes import device_notes
from probe_matrix.store import layers
from probe_matrix.store.files import read_results
from probe_matrix.store.transformed import onnx_versions, was_prevented

_CODE = {
    "torch": "torch has been rebuilt or edited",
    "packages": "NumPy, SciPy, torchao or the package of a tensor subclass has changed",
    "imports": "an imported module, or a file that it loads, has changed",
}
_LIMITS = {"timeout": "a longer timeout", "memory": "more memory"}


def fingerprint(plan: RunPlan, builds: Sequence[Build] = ()) -> dict[str, str]:
    """What a cell depends on, beside its environment. Order, workers and isolation play no part."""
    recipes = [it for entry in plan.recipes for it in _digests(entry)]
    under = ",".join(plan.probe_options.under)
    return {
        "matrix": digest(json.dumps([plan.probe_options.derive, plan.cell_ids])),
        "recipes": digest(json.dumps([recipes, device_notes()])),
        "checks": ",".join(plan.probe_options.checks),
        **({"under": under} if under else {}),
        **conditions(plan.probe_options, plan.recipes, builds),
    }


def conditions(
    options: ProbeOptions, recipes: Sequence[Mapping[str, Any]], builds: Sequence[Build]
) -> dict[str, str]:
    """The part of a fingerprint that is about the code, the rules of the checks and the limits."""
    entries = [it for entry in recipes for it in (entry, *entry.get("recipes", ()))]
    rules = [[entry["ops"], entry["checks"]] for entry in entries if "checks" in entry]
    return {
        "rules": digest(json.dumps([rules, device_notes()], sort_keys=True)),
        "timeout": str(float(options.timeout)),
        "memory": str(options.memory),
        "prober": own_digest(),
        **{part: digest(" ".join(_code_digest(it, part) for it in builds)) for part in _CODE},
    }


def _code_digest(build: Build, part: str) -> str:
    return digest_of(build.sources.get(part, ()))


def _digests(entry: Mapping[str, Any]) -> list[str]:
    if "tensor" not in entry:
        return [Recipe.from_json(entry).digest]
    own = (Recipe.from_json(recipe).digest for recipe in entry.get("recipes", ()))
    return [digest(Subclass.from_json(entry).source), *own]


def finished_cells(
    folder: Path, run: Results, plan: RunPlan, say: Callable[[str], None] = lambda _: None
) -> list[Cell]:
    """`run` is this run, still empty. Raises `InputError` if the folder holds only other runs."""
    paths = [*layers.numbered(folder, layers.SET_ASIDE), *layers.layers_in(folder)]
    uses_cpu = any(cell_id.device in NEED_NO_HARDWARE for cell_id in plan.cell_ids)
    usable: list[Results] = []
    refusal = notice = None
    for path in paths:
        earlier = read_results(path)
        if not earlier.cells:
            continue
        if reason := next(_differences(earlier, run, uses_cpu), None):
            refusal = f"cannot resume {path}: {reason}"
        elif reason := why_outdated(earlier, run):
            notice = f"the cells of {shown_path(path)} are probed again: {reason}"
        else:
            usable.append(earlier)
    if not usable and notice:
        say(notice)
    elif not usable and refusal:
        raise InputError(f"{refusal}. To start again, remove that file or choose another folder")
    # A run that was stopped had set out to renew the cells of any finished run before it.
    if any(earlier.partial for earlier in usable):
        usable = list(dropwhile(lambda earlier: not earlier.partial, usable))
    kept: dict[CellId, Cell] = {}
    for earlier in usable:
        cells = within_limits(earlier, run)
        if not has_same_rules(earlier, run):
            cells = [cell for cell in cells if not cell.checks and not cell.under]
        kept.update((cell.id, cell) for cell in cells)
    return [kept[it] for it in plan.cell_ids if it in kept and not machine_failed(kept[it])]


def why_outdated(earlier: Results, run: Results) -> str | None:
    """Why no cell of the same matrix and build can be trusted any more, if that is so."""
    then, now = earlier.fingerprint, run.fingerprint
    if "prober" not in then:
        return "that run does not say which code it probed"
    if not _has_same_prober(earlier, run):
        return "it was made by another version of probe-matrix"
    if [it.torchao for it in earlier.environments] != [it.torchao for it in run.environments]:
        return "it was made with another version of torchao"
    if list(map(onnx_versions, earlier.environments)) != list(map(onnx_versions, run.environments)):
        return "it was made with other versions of the ONNX packages"
    for part, reason in _CODE.items():
        if then.get(part) != now[part]:
            return reason
    for limit, allowance in _LIMITS.items():
        if _limit(earlier, limit) > _limit(run, limit):
            return f"its calls had {allowance}"
    return None


def has_same_rules(earlier: Results, run: Results) -> bool:
    """Whether the checks of the earlier run were judged as they would be now."""
    return earlier.fingerprint.get("rules") == run.fingerprint["rules"]


def within_limits(earlier: Results, run: Results) -> list[Cell]:
    """The cells, but for those that may end otherwise now that they get more time or memory."""
    if all(_limit(earlier, limit) == _limit(run, limit) for limit in _LIMITS):
        return list(earlier.cells)
    return [cell for cell in earlier.cells if not _may_have_met_a_limit(cell)]


def _limit(run: Results, name: str) -> float:
    try:
        return float(str(run.fingerprint.get(name)))
    except ValueError:
        return float("inf")


def _may_have_met_a_limit(cell: Cell) -> bool:
    if cell.status in (Status.TIMEOUT, Status.INCONCLUSIVE):
        return True
    if any(it.outcome is Outcome.CRASH or was_prevented(it) for it in cell.under):
        return True
    has_crashed_check = any(it.outcome is Outcome.CRASH for it in cell.checks)
    return has_crashed_check or cell.fault in (Fault.HANG, Fault.MEMORY)


def _has_same_prober(earlier: Results, run: Results) -> bool:
    if earlier.fingerprint.get("prober") != run.fingerprint.get("prober"):
        return False
    versions = {it.probe_matrix for it in earlier.environments}
    return versions == {it.probe_matrix for it in run.environments}


def _differences(earlier: Results, run: Results, uses_cpu: bool) -> Iterator[str]:
    if not earlier.fingerprint:
        if not earlier.partial:  # Otherwise it may be a journal that has lost its first line.
            yield "it does not say which matrix and recipes it was probed with"
        return
    yield from build_differences(earlier, run, uses_cpu)
    if not _has_same_prober(earlier, run):
        return  # Another version has other matrices, recipes and checks under the same names.
    if earlier.fingerprint.get("recipes") != run.fingerprint["recipes"]:
        yield "it was probed with other recipes"
    if earlier.fingerprint.get("matrix") != run.fingerprint["matrix"]:
        yield (
            "it is of another matrix: the operators, keys, dtypes, engines, shard and "
            "--probe-derive have to be the same"
        )
    checks = earlier.fingerprint.get("checks", "")
    if checks != run.fingerprint["checks"]:
        was = checks_text(str(checks).split(","))
        wanted = checks_text(run.fingerprint["checks"].split(","))
        yield f"it was probed with --probe-checks={was}, and this run has --probe-checks={wanted}"
    was, wanted = (_under_option(it) for it in (earlier, run))
    if was != wanted:
        yield f"it was probed with {was}, and this run has {wanted}"
    if earlier.schemas != run.schemas:
        yield "it is of another build, whose operators have other schemas"


def _under_option(run: Results) -> str:
    names = str(run.fingerprint.get("under", "")).split(",")
    return f"--probe-under={under_text(names)}"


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
