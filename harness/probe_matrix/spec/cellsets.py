"""Sets of cells, held so that a rule is applied once per operator and once per kind of tensor.

A matrix is a product of its axes. Applying each rule to each of its cells would take seconds.
"""

from __future__ import annotations

import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product

from probe_matrix.core.cell import CellId, uses_engine
from probe_matrix.core.opnames import is_glob, select_ops
from probe_matrix.core.results import Environment
from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.build import Build
from probe_matrix.spec.expansion import resolve_axes, resolve_engines
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.selectors import Selector, names_of

# For each column, its operators. A column is a cell's id with no operator, and is never empty.
CellSet = dict[CellId, set[str]]


def gathered(cell_ids: Iterable[CellId]) -> CellSet:
    columns = defaultdict(set)
    for environment, op, key, device, dtype, engine in cell_ids:
        columns[environment, "", key, device, dtype, engine].add(op)
    return {CellId(*column): ops for column, ops in columns.items()}


def before_exclusions(matrix: Matrix, builds: Sequence[Build]) -> CellSet:
    """Unlike `expand`, this accepts any matrix: a field that an option replaced was not checked."""
    vendors = sorted({build.vendor for build in builds if build.vendor})
    axes = {}
    with suppress(InputError):
        axes = resolve_axes(matrix, vendors)
    everywhere = {op for build in builds for op in build.schemas}
    globbed: set[str] = set()
    named: set[str] = set()
    for typed in matrix.operators:
        found = select_ops(typed.text, everywhere)
        if is_glob(typed.text):
            globbed.update(found)
        else:
            named.update(found or [typed.text.removesuffix(".default")])

    cells: CellSet = {}
    for build in builds:
        ops = named | globbed.intersection(build.schemas)
        for key, dtypes in axes.items():
            with_engine = {op for op in ops if uses_engine(op, key)}
            by_engine = dict.fromkeys(resolve_engines(matrix.engines, build), with_engine)
            by_engine[None] = by_engine.get(None, set()) | (ops - with_engine)
            for (engine, group), dtype in product(by_engine.items(), dtypes):
                if group:
                    column = CellId(build.environment.id, "", key.name, key.device, dtype, engine)
                    cells[column] = group
    return cells


def union(one: CellSet, other: CellSet) -> CellSet:
    return {it: one.get(it, set()) | other.get(it, set()) for it in {**one, **other}}


def without(cells: CellSet, dropped: CellSet) -> CellSet:
    return {it: rest for it, ops in cells.items() if (rest := ops - dropped.get(it, set()))}


def operators_of(cells: CellSet) -> set[str]:
    return set().union(*cells.values())


class Matcher:
    """Applies selectors to sets of cells whose operators are among `ops`."""

    def __init__(self, ops: Iterable[str], environments: Mapping[str, Environment]) -> None:
        self.environments = environments
        self.by_name: dict[str, set[str]] = {}
        for op in ops:
            for name in names_of(op):
                self.by_name.setdefault(name, set()).add(op)

    def named(self, pattern: str) -> set[str]:
        if not is_glob(pattern):
            return self.by_name.get(pattern, set())
        return {op for name in fnmatch.filter(self.by_name, pattern) for op in self.by_name[name]}

    def select(self, selector: Selector, cells: CellSet) -> CellSet:
        wanted = {op for it in selector.operators for op in self.named(it.text)}
        spared = {op for it in selector.spared for op in self.named(it.text)}
        selected = {}
        for column, ops in cells.items():
            if not selector.matches_tensors(column, self.environments[column.environment]):
                continue
            found = ops - spared
            if selector.operators:
                found &= wanted
            if found:
                selected[column] = found
        return selected
