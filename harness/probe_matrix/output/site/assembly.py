"""Goes through a site's operators, on every core, and stores the files that are about a few."""

from __future__ import annotations

import gc
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import base_name
from probe_matrix.core.status import Evidence
from probe_matrix.output.site.answers import Answerer
from probe_matrix.output.site.coverage import LedgerTotals
from probe_matrix.output.site.files import DataFiles
from probe_matrix.output.site.ledger import Ledger
from probe_matrix.output.site.looks import status_word
from probe_matrix.output.site.numbering import members
from probe_matrix.output.site.overview import KeyTotals
from probe_matrix.output.site.parallel import in_parallel
from probe_matrix.output.site.references import CrossReferences
from probe_matrix.output.site.rows import OperatorRows, read_operators
from probe_matrix.output.site.scripts import Scriptwriter
from probe_matrix.output.site.shards import Shard
from probe_matrix.output.site.sheets import Histories, LookHistory, histories_of
from probe_matrix.output.site.survey import SiteColumn, SiteSurvey

# A cell's panel loads one shard. A task reads its operators from the file of every release.
_CELLS_PER_SHARD, _MOST_OPERATORS_PER_SHARD, _SHARDS_PER_TASK = 20_000, 200, 16

# The overloads of an operator, or the modes of a Python call. They share most of their text.
_Family = list[str]
_Task = list[list[_Family]]  # The families of each shard.


@dataclass
class Extent:
    """What the builds were probed for. A set of builds is a number, with a bit for each."""

    cells: Counter[int] = field(default_factory=Counter)  # By build.
    statuses: set[str] = field(default_factory=set)
    checked: int = 0
    dry_run: int = 0
    transforms: dict[SiteColumn, int] = field(default_factory=dict)
    transformed: dict[int, list[Cell]] = field(default_factory=dict)  # By build.

    def add(self, operator: OperatorRows) -> None:
        self.cells.update(dict(enumerate(map(len, operator.cells))))
        for row in operator.rows:
            for cell, builds, _ in row.stretches:
                self.statuses.add(status_word(cell))
                self.checked |= builds if cell.checks else 0
                self.dry_run |= builds if cell.evidence is Evidence.DRY_RUN else 0
                for result in cell.under:
                    column = row.column._replace(transform=result.transform.value)
                    self.transforms[column] = self.transforms.get(column, 0) | builds
                for place in members(builds) if cell.under else ():
                    self.transformed.setdefault(place, []).append(cell._replace(checks=()))

    def update(self, other: Extent) -> None:
        self.cells.update(other.cells)
        self.statuses |= other.statuses
        self.checked |= other.checked
        self.dry_run |= other.dry_run
        for column, builds in other.transforms.items():
            self.transforms[column] = self.transforms.get(column, 0) | builds
        for place, cells in other.transformed.items():
            self.transformed.setdefault(place, []).extend(cells)


@dataclass
class Harvest:
    """What the operators give for the files that are about them all."""

    files: DataFiles
    shards: dict[str, str] = field(default_factory=dict)  # By operator, the name of its file.
    histories: dict[str, Histories] = field(default_factory=dict)
    regressions: list[str] = field(default_factory=list)  # The names of the ledger's files.
    other_differences: list[str] = field(default_factory=list)
    extent: Extent = field(default_factory=Extent)
    ledger: LedgerTotals = field(default_factory=LedgerTotals)
    keys: KeyTotals = field(default_factory=KeyTotals)
    references: CrossReferences = field(default_factory=CrossReferences)

    def update(self, other: Harvest) -> None:
        self.files.texts |= other.files.texts
        self.shards |= other.shards
        self.histories |= other.histories
        self.regressions += other.regressions
        self.other_differences += other.other_differences
        self.extent.update(other.extent)
        self.ledger.update(other.ledger)
        self.keys.update(other.keys)
        self.references.update(other.references)


def harvest(survey: SiteSurvey, recipe_index: RecipeIndex, files: DataFiles) -> Harvest:
    whole = Harvest(files)
    writers = [Scriptwriter(recipe_index, it.environment, it.schemas) for it in survey.builds]
    work = partial(_harvest, survey, writers, Answerer(survey), files)
    for part in in_parallel(work, list(_tasks(survey))):
        whole.update(part)
    return whole


def _tasks(survey: SiteSurvey) -> Iterator[_Task]:
    """They do not depend on the machine, so neither does the site."""
    cells_per_operator = sum(len(build.targets) for build in survey.builds) or 1
    size = min(max(_CELLS_PER_SHARD // cells_per_operator, 1), _MOST_OPERATORS_PER_SHARD)
    by_name: dict[str, _Family] = defaultdict(list)
    for op in sorted(survey.ops):
        by_name[base_name(op)].append(op)
    shards: list[list[_Family]] = []
    for family in by_name.values():
        if not shards or sum(map(len, shards[-1])) >= size:
            shards.append([])
        shards[-1].append(family)
    # A run's report has few shards, and those are still worth sharing among the cores.
    step = min(_SHARDS_PER_TASK, len(shards) // _SHARDS_PER_TASK + 1)
    return (shards[start : start + step] for start in range(0, len(shards), step))


def _harvest(
    survey: SiteSurvey,
    writers: Sequence[Scriptwriter],
    answerer: Answerer,
    files: DataFiles,
    task: _Task,
) -> Harvest:
    found = Harvest(DataFiles(files.folder))
    ops = [op for shard in task for family in shard for op in family]
    operators = read_operators(survey, ops)
    families = (list(own) for _, own in groupby(operators, lambda it: base_name(it.op)))
    ledger = Ledger(survey)
    shared: dict[LookHistory, LookHistory] = {}
    for names in task:
        shard = Shard(survey.builds, writers)
        for _, family in zip(names, families, strict=False):
            histories = histories_of(family)
            for operator in family:
                answers, own = answerer.answers(operator), histories[operator.op]
                shard.add(operator, own, answers)
                ledger.add(operator)
                found.histories[operator.op] = {
                    column: shared.setdefault(history, history) for column, history in own.items()
                }
                found.extent.add(operator)
                found.keys.add(survey, operator)
                found.references.add(survey, operator, answers)
        name = found.files.store(shard.to_json())
        found.shards |= {op: name for family in names for op in family}
    _store_ledger(ledger, found)
    gc.collect(0)
    return found


def _store_ledger(ledger: Ledger, found: Harvest) -> None:
    found.ledger = ledger.totals()
    kinds: Sequence[tuple[bool, list[str]]] = (
        (True, found.regressions),
        (False, found.other_differences),
    )
    for has_regressions, names in kinds:
        if entries := ledger.to_json(has_regressions):
            names.append(found.files.store(entries))
