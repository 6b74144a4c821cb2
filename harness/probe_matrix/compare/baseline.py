"""Updates a baseline with the cells of a new run.

A cell replaces only the cell of the same call, in the same build and on the same hardware. All
others stay, so one baseline can serve several releases, machines and shards.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from probe_matrix.compare.pairing import IndexedResults, paired
from probe_matrix.compare.superseding import superseding
from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.core.results import Environment, Results, asked_for, probed_by
from probe_matrix.store.transformed import onnx_versions, with_onnx_of

# In a baseline's fingerprint: the matrices of the runs that were stopped, and not finished since.
_UNFINISHED = "unfinished"
_EARLIER = "-earlier"


def updated(baseline: Results, run: Results, is_selection: bool = False) -> Results:
    """`is_selection` says that the run left out a part of its matrix, as with `-k`."""
    run = _with_stored_packages(run, baseline)
    baseline = _with_ids_for(run, baseline)
    old, new = IndexedResults(baseline), IndexedResults(run)
    pairs = [pair for found in paired(old, new) for pair in found.pairs]
    compared_with = {after.id: before for before, after in pairs}
    probed = {cell.id for cell in run.cells}
    vanished = [after for _, after in pairs if after.id not in probed]

    kept = {cell.id: cell for cell in baseline.cells}
    fresh: dict[CellId, Cell] = {}
    adds_cells = False
    for cell in (*run.cells, *vanished):
        environment = new.environments[cell.environment]
        outdated = _probed_again_by(cell, new, old)
        before = outdated[0] if outdated else compared_with.get(cell.id)
        stored: Cell | None = cell
        if before:
            stored = superseding(before, cell, old.environments[before.environment], environment)
        if stored:
            fresh[cell.id] = stored
            adds_cells |= not outdated
            for each in outdated:
                kept.pop(each.id, None)

    # A removed operator needs an `absent` cell only to stand in front of another build's cell.
    remaining = {(cell.op, cell.key, cell.dtype) for cell in kept.values()}
    for cell in vanished:
        if (cell.op, cell.key, cell.dtype) not in remaining:
            fresh.pop(cell.id, None)

    if not kept and not is_selection:
        return replace(run, cells=list(fresh.values()))
    environments = _environments(old, new, list(kept.values()), list(fresh.values()))
    patterns, schemas = _listings(old, new, environments)
    unfinished = _unfinished(baseline, run, is_selection, adds_cells)
    return Results(
        environments,
        list((kept | fresh).values()),
        partial=bool(unfinished),
        patterns=patterns,
        schemas=schemas,
        fingerprint={_UNFINISHED: " ".join(sorted(unfinished))} if unfinished else {},
    )


def _with_stored_packages(run: Results, baseline: Results) -> Results:
    """A run that could not try `onnx` keeps the stored results, and so their packages' versions."""
    environments = []
    for each in run.environments:
        same = [it for it in baseline.environments if it.interpreter == each.interpreter]
        same.sort(key=lambda it: it.id != each.id)
        environments.append(with_onnx_of(each, [each, *same]))
    return replace(run, environments=environments)


def _probed_again_by(cell: Cell, run: IndexedResults, baseline: IndexedResults) -> list[Cell]:
    """The baseline's cells for the same call in the same build, on the same hardware."""
    environment = run.environments[cell.environment]
    engines = {cell.engine}
    if cell.engine == run.default_engines[environment.id]:
        engines.add(None)  # Another tool's file may name no engine.
    found = []
    for earlier in baseline.environments.values():
        cells = baseline.places(earlier.id, cell.op).get((cell.key, cell.dtype))
        if cells and _is_same_place(earlier, environment, cell.device):
            found += [each for each in cells if each.engine in engines or cell.engine is None]
    return sorted(found, key=lambda each: each.id != cell.id)


def _is_same_place(earlier: Environment, environment: Environment, device: str) -> bool:
    if earlier.interpreter != environment.interpreter:
        return False
    had, has = earlier.hardware(device), environment.hardware(device)
    if device in NEED_NO_HARDWARE and not (had and has):
        return True  # Not every file names its processor.
    return had == has


def _with_ids_for(run: Results, baseline: Results) -> Results:
    """Gives an old environment the id of the run's that it equals, and else one of its own."""
    ids: dict[str, str] = {}
    for environment in run.environments:
        equal = (each for each in baseline.environments if _is_equal(each, environment))
        if same := next((each for each in equal if each.id not in ids), None):
            ids[same.id] = environment.id
    in_run = {each.id for each in run.environments}
    taken = in_run | {each.id for each in baseline.environments if each.id not in ids}
    for each in baseline.environments:
        if each.id in ids:
            continue
        name = each.id
        while each.id in in_run and name in taken:
            name += _EARLIER
        taken.add(name)
        ids[each.id] = name
    return replace(
        baseline,
        environments=[replace(each, id=ids[each.id]) for each in baseline.environments],
        cells=[cell._replace(environment=ids[cell.environment]) for cell in baseline.cells],
        schemas={ids[name]: ops for name, ops in baseline.schemas.items() if name in ids},
    )


def _is_equal(earlier: Environment, environment: Environment) -> bool:
    renamed = replace(earlier, id=environment.id, probe_matrix=environment.probe_matrix)
    if not onnx_versions(earlier):
        renamed = with_onnx_of(renamed, [environment])
    return renamed == environment and earlier.interpreter == environment.interpreter


def _environments(
    old: IndexedResults, new: IndexedResults, kept: Sequence[Cell], fresh: Sequence[Cell]
) -> list[Environment]:
    """Those that have cells. One with both old and new cells names the versions of both."""
    sources: dict[str, list[Environment]] = {}
    for side, cells in ((old, kept), (new, fresh)):
        for name in {cell.environment for cell in cells}:
            sources.setdefault(name, []).append(side.environments[name])
    return [
        replace(
            with_onnx_of(sources[name][0], sources[name]), probe_matrix=probed_by(sources[name])
        )
        for name in old.environments | new.environments
        if name in sources
    ]


def _listings(
    old: IndexedResults, new: IndexedResults, environments: Sequence[Environment]
) -> tuple[Sequence[str], dict[str, Mapping[str, str]]]:
    """The patterns, and the schemas of the environments that were searched for all of them.

    An operator that matches a pattern and has no schema counts as `absent`. So an environment that
    was not searched for each of the baseline's patterns gets no schemas, which claims nothing.
    """
    baseline, run = old.results, new.results
    schemas: dict[str, Mapping[str, str]] = {}
    searched: dict[str, set[str]] = {}
    required = set[str]()
    for each in environments:
        before, now = baseline.schemas.get(each.id, {}), run.schemas.get(each.id, {})
        if before:
            schemas[each.id], searched[each.id] = before, set(baseline.patterns)
            required = set(baseline.patterns)
        if now and not _lacks_a_library(each, new, old):
            gone = new.lacking(each, before)
            remaining = {op: schema for op, schema in before.items() if op not in gone}
            schemas[each.id] = remaining | dict(now)
            searched[each.id] = searched.get(each.id, set()) | set(run.patterns)
    listed = [name for name in schemas if required <= searched[name]]
    # The filter of a run that looked at a few of the baseline's operators again adds nothing.
    found = {cell.op for cell in run.cells}
    is_filter = asked_for(found, required, set[str]().union(*schemas.values())) == found
    asked = dict.fromkeys((*baseline.patterns, *(() if is_filter else run.patterns)))
    patterns = tuple(it for it in asked if all(it in searched[name] for name in listed))
    return patterns, {name: schemas[name] for name in listed}


def _lacks_a_library(environment: Environment, new: IndexedResults, old: IndexedResults) -> bool:
    """Whether the run misses operators of the baseline only because it did not import them."""
    missing = new.lacking(environment, old.all_ops)
    return any(missing & ops for ops in new.not_imported(environment, old).values())


def _unfinished(baseline: Results, run: Results, is_selection: bool, adds_cells: bool) -> set[str]:
    """The stopped runs whose other cells the baseline may lack. Each shard has its own matrix."""
    stopped = set[str]()
    if baseline.partial:
        stopped = set(str(baseline.fingerprint.get(_UNFINISHED) or _name(baseline)).split())
    matrix = run.fingerprint.get("matrix")
    if run.partial:
        return stopped | {_name(run)} if adds_cells else stopped
    if not is_selection:
        return {name for name in stopped if name.partition("/")[0] != matrix}
    return stopped - {_name(run)} if "selection" in run.fingerprint else stopped


def _name(run: Results) -> str:
    matrix, selection = run.fingerprint.get("matrix", "unknown"), run.fingerprint.get("selection")
    return f"{matrix}/{selection}" if selection else matrix
