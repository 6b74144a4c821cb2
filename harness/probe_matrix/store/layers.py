"""The runs in one report folder, and what they say together.

A whole run is `results.json`. A run that probed less is kept as a layer on top of it, so that no
cell is lost. Each file holds one run, with its own fingerprint, and a reader of the folder gets
the newest result of every cell.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.checks.summaries.stored import with_earlier
from probe_matrix.core.cell import Cell
from probe_matrix.core.knowledge import knowledge
from probe_matrix.core.results import Environment, Results, lacking, probed_by
from probe_matrix.core.status import Status
from probe_matrix.store.journal import NAME as JOURNAL
from probe_matrix.store.transformed import overlaid, with_onnx_of

BASE, TOP = "results.json", "results.partial.json"
# The layers between those two, and the unfinished runs that another matrix has displaced.
BETWEEN, SET_ASIDE = "partial", "stopped"
_NAMES = re.compile(rf"results(\.{BETWEEN}|\.({BETWEEN}|{SET_ASIDE})\.[0-9]+)?\.json")


def is_run_file(name: str) -> bool:
    return name == JOURNAL or bool(_NAMES.fullmatch(name))


def layers_in(folder: Path) -> list[Path]:
    """Oldest first."""
    paths = [folder / BASE, *numbered(folder, BETWEEN), folder / TOP, folder / JOURNAL]
    return [path for path in paths if path.exists()]


def numbered(folder: Path, kind: str) -> list[Path]:
    """The files `results.KIND.1.json` and so on, oldest first."""
    paths = (path for path in folder.glob(f"results.{kind}.*.json") if is_run_file(path.name))
    return sorted(paths, key=_number)


def next_numbered(folder: Path, kind: str) -> Path:
    last = max(map(_number, numbered(folder, kind)), default=0)
    return folder / f"results.{kind}.{last + 1}.json"


def _number(path: Path) -> int:
    return int(path.name.split(".")[2])


def overlay(runs: Sequence[Results]) -> Results:
    """`runs` are oldest first."""
    runs = [run for run in runs if run.cells] or runs[:1]
    together = runs[0]
    for run in runs[1:]:
        together = _on_top(together, run)
    return together


def supersedes(new: Results, old: Results) -> bool:
    """Whether a reader loses nothing if `old` is removed from under `new`."""
    return set(_on_top(old, new).cells) == set(new.cells)


def _on_top(old: Results, new: Results) -> Results:
    gone = _removed_operators(old, new)
    cells = {
        cell.id: cell
        for cell in old.cells
        if cell.status is Status.ABSENT or (cell.environment, cell.op) not in gone
    }
    for cell in new.cells:
        cells[cell.id] = _newer(cells[cell.id], cell) if cell.id in cells else cell
    environments = {each.id: each for each in old.environments}
    for each in new.environments:
        environments[each.id] = _joined(environments.get(each.id, each), each)
    schemas: dict[str, dict[str, str]] = {}
    for run in old, new:
        for name, ops in run.schemas.items():
            present = {op: text for op, text in ops.items() if (name, op) not in gone}
            schemas.setdefault(name, {}).update(present)
    return Results(
        list(environments.values()),
        sorted(cells.values(), key=lambda cell: cell.order),
        partial=old.partial or new.partial,
        patterns=_shared_patterns(old, new),
        schemas=schemas,
        fingerprint=dict(
            item for item in old.fingerprint.items() if item in new.fingerprint.items()
        ),
    )


def _removed_operators(old: Results, new: Results) -> set[tuple[str, str]]:
    """The operators, each with its environment, that `new` looked for and no longer found."""
    imports = {each.id: set(each.imports) for each in old.environments}
    gone: set[tuple[str, str]] = set()
    for each in new.environments:
        present = new.schemas.get(each.id)
        if present and each.id in imports and imports[each.id] <= set(each.imports):
            ops = lacking(old.schemas.get(each.id, ()), new.patterns, present)
            gone.update((each.id, op) for op in ops)
    return gone


def _newer(old: Cell, new: Cell) -> Cell:
    """A run that left out a call, a check or a transform has nothing newer to say about it."""
    was_not_called = new.status in (Status.REGISTERED, Status.NOT_BUILT)
    if was_not_called and knowledge(new) < knowledge(old):
        return old
    if new.status is not Status.OK:
        return new
    if old.under:
        new = new._replace(under=overlaid(old.under, new.under))
    made = {result.check for result in new.checks}
    if made.issuperset(result.check for result in old.checks):
        return new
    results = (new.check(name) or old.check(name) for name in ALL_CHECKS)
    earlier = old.summaries if old.recipe == new.recipe else None
    summaries = with_earlier(new.summaries, earlier, made)
    return new._replace(checks=tuple(filter(None, results)), summaries=summaries)


def _joined(old: Environment, new: Environment) -> Environment:
    return replace(
        with_onnx_of(new, [new, old]),
        devices=new.devices or old.devices,
        imports=tuple(dict.fromkeys((*old.imports, *new.imports))),
        probe_matrix=probed_by([old, new]),
    )


def _shared_patterns(old: Results, new: Results) -> tuple[str, ...]:
    """Those that every environment was probed with, since a gap in its schemas means `absent`."""
    before, after = ({each.id for each in run.environments} for run in (old, new))
    return tuple(
        pattern
        for pattern in dict.fromkeys((*old.patterns, *new.patterns))
        if (pattern in old.patterns or before <= after)
        and (pattern in new.patterns or after <= before)
    )
