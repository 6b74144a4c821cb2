"""The scripts of cells, failed checks and transforms. A call is planned once for all releases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.dialect import release_of
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import CheckRules, RecipeIndex
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import Schema, SchemaIndex
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_named
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import CheckResult
from probe_matrix.core.results import Environment
from probe_matrix.core.status import Status
from probe_matrix.output.script import check_script
from probe_matrix.output.script.transformed import transform_script
from probe_matrix.output.site.numbering import Numbering

NO_CALL, OTHER_RECIPE, NO_SCHEMA = -1, -2, -3
# The releases in which `Dialect` starts to write some call differently.
RESPELLINGS = ((1, 5), (1, 10), (1, 12), (1, 13), (2, 0))
_UNCALLED = frozenset({Status.ABSENT, Status.NOT_BUILT, Status.NOT_APPLICABLE})
# A results file may contain a malformed schema. Only that operator's script is then left out.
_UNREADABLE = (LookupError, ValueError, TypeError, AttributeError)

_Call = tuple[str, str, str | None, int]  # Key, dtype, engine and variant.


def era_of(torch: str) -> int:
    """Numbers the ranges of releases (eras) within which every call is written the same way."""
    return sum(release_of(torch) >= first for first in RESPELLINGS)


class _WatchedSchemas(SchemaIndex):
    """Tracks which schemas the planner reads. A plan can be reused while those stay the same."""

    def __init__(self, schemas: Mapping[str, str]) -> None:
        super().__init__(schemas)
        self.asked: set[str] = set()
        self.families: dict[str, dict[str, str]] = defaultdict(dict)
        for op, schema in schemas.items():
            self.families[base_name(op)][op] = schema

    def __contains__(self, op: str) -> bool:
        self.asked.add(op)
        return super().__contains__(op)

    def __getitem__(self, op: str) -> Schema:
        self.asked.add(op)
        return super().__getitem__(op)

    def overloads(self, name: str) -> list[Schema]:
        self.asked.add(name)
        return super().overloads(name)

    def functional(self, schema: Schema) -> Schema | None:
        if schema.outs:  # The answer may be a remembered one, for which nothing is read.
            self.asked.update((schema.op, base_name(schema.op) + "_functional"))
        return super().functional(schema)


@dataclass(frozen=True)
class _Plans:
    """The scripts of one overload, by target and variant, and those of its failed checks."""

    recipe: str
    rests_on: dict[str, dict[str, str]] = field(default_factory=dict)
    numbers: dict[_Call, int] = field(default_factory=dict)
    # A recipe may give a check other rules from some release on.
    checks: dict[tuple[_Call, CheckResult], tuple[CheckRules, int]] = field(default_factory=dict)


class ScriptBook:
    """The scripts of one shard, as numbered parts, and those as numbered lines.

    Two blank lines end a part, so a helper function that many scripts define is stored once.
    """

    def __init__(self) -> None:
        self.plans: dict[tuple[int, tuple[str, ...]], dict[str, _Plans]] = defaultdict(dict)
        self.parts, self.scripts = Numbering(), Numbering()

    def add(self, script: str) -> int:
        return self.scripts[tuple([self.parts[part] for part in script.split("\n\n\n")])]

    def to_json(self) -> dict[str, Any]:
        lines = Numbering()
        parts = [[lines[line] for line in str(part).split("\n")] for part in self.parts]
        return {"lines": list(lines), "parts": parts, "scripts": list(self.scripts)}


class Scriptwriter:
    """Writes the scripts of one environment into the book that is open."""

    def __init__(
        self, recipe_index: RecipeIndex, environment: Environment, schemas: Mapping[str, str]
    ) -> None:
        self._era, self._imports = era_of(environment.torch), environment.imports
        self._schema_index = _WatchedSchemas(schemas)
        self._planner = CallPlanner(recipe_index, self._schema_index, environment.torch)
        self.open(ScriptBook())

    def open(self, book: ScriptBook) -> None:
        self._book, self._plans = book, book.plans[self._era, self._imports]

    def numbers(self, op: str, cells: Sequence[Cell]) -> list[int]:
        """For each cell of `op`, its script's number, or a negative code for why it has none."""
        self._schema_index.asked.clear()
        plans = self._plans_of(op)
        numbers = [NO_CALL if it.status in _UNCALLED else self._number(plans, it) for it in cells]
        if plans:
            self._note_schemas(plans)
        return numbers

    def failure_numbers(self, cell: Cell, call: int) -> list[int]:
        """The same for a cell's failed checks and then its failed transforms, given its call's."""
        if not (cell.checks or cell.under):
            return []
        checks, transforms = cell.failed_checks, [it for it in cell.under if it.failed]
        if call < 0 or not (checks or transforms):
            return [call] * (len(checks) + len(transforms))
        numbers = self._check_numbers(cell) if checks else []
        for result in transforms:
            script = partial(transform_script, self._planner, cell, result, self._imports)
            numbers.append(self._add(script))
        return numbers

    def _check_numbers(self, cell: Cell) -> list[int]:
        plans, rules = self._plans[cell.op], self._planner.check_rules(cell.op, cell.id.target)
        numbers = []
        for result in cell.failed_checks:
            check = _call_of(cell), result
            if check not in plans.checks or plans.checks[check][0] != rules:
                script = partial(check_script, self._planner, cell, result, self._imports)
                plans.checks[check] = rules, self._add(script)
                self._note_schemas(plans)
            numbers.append(plans.checks[check][1])
        return numbers

    def _note_schemas(self, plans: _Plans) -> None:
        names = map(base_name, self._schema_index.asked)
        plans.rests_on.update((name, self._schema_index.families[name]) for name in names)

    def _plans_of(self, op: str) -> _Plans | None:
        plans, families = self._plans.get(op), self._schema_index.families
        if not plans or any(families[name] != then for name, then in plans.rests_on.items()):
            try:
                plans = self._plans[op] = _Plans(self._planner.recipe_digest(op))
            except _UNREADABLE:
                return None
        return plans

    def _number(self, plans: _Plans | None, cell: Cell) -> int:
        if plans is None:
            return NO_SCHEMA
        key = key_named(cell.key)
        digest = self._planner.recipe_digest(cell.op, key) if key.subclass else plans.recipe
        if cell.recipe not in (None, digest):
            return OTHER_RECIPE
        call = _call_of(cell)
        if call not in plans.numbers:
            plans.numbers[call] = self._plan(cell)
        return plans.numbers[call]

    def _plan(self, cell: Cell) -> int:
        call = cell.op, cell.id.target, cell.variant
        return self._add(partial(repro_script, self._planner, *call, self._imports))

    def _add(self, write: Callable[[], str]) -> int:
        try:
            script = write()
        except NoCall:
            return NO_CALL
        except _UNREADABLE:
            return NO_SCHEMA
        return self._book.add(script)


def _call_of(cell: Cell) -> _Call:
    return cell.key, cell.dtype, cell.engine, cell.variant
