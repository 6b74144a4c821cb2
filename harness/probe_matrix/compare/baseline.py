"""Updates a baseline with the cells of a new run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from probe_matrix.compare.pairing import IndexedResults, Pairing
from probe_matrix.compare.rules import loss_across_methods
from probe_matrix.core.cell import Cell
from probe_matrix.core.checks import ALL_CHECKS
from probe_matrix.core.status import NO_VERDICT, Evidence, Status
from probe_matrix.lookup.method import Method, differ_in_knowledge, has_kernel
from probe_matrix.store.results import Environment, Results

_BEST_FIRST = (Method.EXECUTED, Method.DRY_RUN, Method.DERIVED)


def updated(baseline: Results, run: Results) -> Results:
    """Each cell of `run` replaces the one that it is compared with. The others are kept.

    The old cell is also kept if the new one rests on weaker evidence, as when a device is missing.
    A cell that is still `ok` keeps the old results of the checks that the run did not make.
    """
    baseline = _apart_from(baseline, run)
    pairs = Pairing(IndexedResults(baseline), IndexedResults(run)).pairs
    replaced = {old.id for old, new in pairs if not _knows_less(old, new)}
    skipped = {new.id for old, new in pairs if old.id not in replaced}
    kept = {cell.id: cell for cell in baseline.cells if cell.id not in replaced}
    fresh = {cell.id: cell for cell in run.cells if cell.id not in skipped}
    fresh |= {new.id: _with_checks_of(old, new) for old, new in pairs if new.id in fresh}
    if not kept:
        return replace(run, cells=list(fresh.values()))
    in_use = {cell.environment for cell in kept.values()}
    environments = {each.id: each for each in baseline.environments if each.id in in_use}
    environments |= {each.id: each for each in run.environments if each.id not in environments}
    return Results(
        list(environments.values()),
        list((kept | fresh).values()),
        partial=baseline.partial and run.partial,
        patterns=baseline.patterns,
        schemas=_schemas(baseline, run, list(environments.values())),
    )


def _with_checks_of(old: Cell, new: Cell) -> Cell:
    if new.status is not Status.OK or not old.checks:
        return new
    results = (new.check(name) or old.check(name) for name in ALL_CHECKS)
    return new._replace(checks=tuple(filter(None, results)))


def _knows_less(old: Cell, new: Cell) -> bool:
    if new.status is Status.NOT_BUILT:
        return old.status is not Status.NOT_BUILT
    if differ_in_knowledge(old, new):
        return _is_weaker(old, new)
    ran = old.evidence is Evidence.EXECUTED and old.status not in NO_VERDICT
    guessed = new.evidence in (Evidence.INFERRED, Evidence.DECLARED)
    return ran and (new.status is Status.REGISTERED or guessed)


def _is_weaker(old: Cell, new: Cell) -> bool:
    """For two cells that were found in different ways."""
    if Status.ABSENT in (old.status, new.status) or loss_across_methods(old, new):
        return False  # Any method can tell this, and an update has to settle the alert.
    if old.status is Status.INCONCLUSIVE and not has_kernel(old):
        return False
    if new.status is Status.INCONCLUSIVE and not has_kernel(new):
        # Without the old cell, the loss of its kernel would go unnoticed.
        return has_kernel(old) or Method.of(old) is not Method.DERIVED
    # A build that has the backend knows more about it than the lists in its tests do.
    if Method.of(old) is Method.LISTED:
        return new.evidence is Evidence.DECLARED
    if Method.of(new) is Method.LISTED:
        return old.evidence is not Evidence.DECLARED and old.status is not Status.NOT_BUILT
    return _BEST_FIRST.index(Method.of(new)) > _BEST_FIRST.index(Method.of(old))


def _apart_from(baseline: Results, run: Results) -> Results:
    """Renames an old environment if the run has a different one with the same id."""
    theirs = {each.id: each for each in run.environments}
    taken = {*theirs, *(each.id for each in baseline.environments)}
    ids = {}
    for each in baseline.environments:
        name = each.id
        while theirs.get(each.id, each) != each and name in taken:
            name += "-earlier"
        taken.add(name)
        ids[each.id] = name
    return replace(
        baseline,
        environments=[replace(each, id=ids[each.id]) for each in baseline.environments],
        cells=[cell._replace(environment=ids[cell.environment]) for cell in baseline.cells],
        schemas={ids.get(name, name): ops for name, ops in baseline.schemas.items()},
    )


def _schemas(
    baseline: Results, run: Results, environments: Sequence[Environment]
) -> dict[str, Mapping[str, str]]:
    """Keeps only schema lists that cover the baseline's patterns, since a gap means `absent`."""
    covers = set(baseline.patterns) <= set(run.patterns)
    side = IndexedResults(run)
    schemas: dict[str, Mapping[str, str]] = {}
    for each in environments:
        old, new = baseline.schemas.get(each.id), run.schemas.get(each.id)
        if old is not None:
            gone = side.lacking(each, old) if new is not None else set()
            schemas[each.id] = {op: old[op] for op in old if op not in gone} | dict(new or {})
        elif new is not None and covers:
            schemas[each.id] = new
    return schemas
