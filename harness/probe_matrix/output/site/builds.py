"""Turns each environment's cells into a letter per cell, and shards with the details."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

from probe_matrix.compare.successors import Successors
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_python_call, split_op
from probe_matrix.core.results import Environment, Results, default_engines
from probe_matrix.core.status import FAILURES, Evidence, Kernel, Status
from probe_matrix.core.transforms import TransformResult
from probe_matrix.diagnose.facts import kernel_stem
from probe_matrix.diagnose.kernels import operators_of
from probe_matrix.errors.parser import kernel_in
from probe_matrix.lookup.method import lacks_kernel
from probe_matrix.lookup.transformed import sentence, words
from probe_matrix.output.labels import environment_labels
from probe_matrix.output.site.checks import Scorecard, scorecard
from probe_matrix.output.site.numbering import SHARDS, Numbering, Store, inert_json, shard_of
from probe_matrix.output.site.scripts import ScriptBook, Scriptwriter
from probe_matrix.output.site.transforms import BuildTransforms, build_transforms

NOT_PROBED = "."
_LETTERS = {
    Status.OK: "o",
    Status.NO_KERNEL: "k",
    Status.REFUSED: "r",
    Status.CRASH: "c",
    Status.TIMEOUT: "t",
    Status.ABSENT: "a",
    Status.REGISTERED: "g",
    Status.NOT_BUILT: "b",
    Status.NOT_APPLICABLE: "n",
    Status.INCONCLUSIVE: "q",
}
_DECLARED = {Status.REGISTERED: "d", Status.NO_KERNEL: "D", Status.REFUSED: "E"}
_DRY_RUN = {Status.REFUSED: "z", Status.INCONCLUSIVE: "Q"}
_OUTCOMES = FAILURES | {Status.OK}

_FIRST_FIELD = Cell._fields.index("status")
FIELDS = tuple(name for name in Cell._fields[_FIRST_FIELD:] if name != "summaries")
_shown = itemgetter(*map(Cell._fields.index, FIELDS))
_MESSAGE, _CHECKS, _UNDER = map(FIELDS.index, ("message", "checks", "under"))

# Key, device, dtype and engine.
SiteColumn = tuple[str, str, str, str | None]
# The number of a cell's script or, if checks or transforms failed, that number followed by theirs.
_Scripts = int | list[int]


def mark_of(cell: Cell) -> str:
    """The cell's letter on the site. marks.js says what each one means."""
    if cell.fallback:
        return "f"
    if cell.is_accepted:
        return "y" if cell.kernel is Kernel.OWN else "Y"
    if cell.evidence is Evidence.DRY_RUN and cell.status is Status.NO_KERNEL:
        return "x" if lacks_kernel(cell) else "X"
    if cell.evidence is Evidence.DRY_RUN and cell.status in _DRY_RUN:
        return _DRY_RUN[cell.status]
    if cell.kernel is Kernel.TESTED:
        return "e"
    if cell.status is Status.REGISTERED and cell.kernel is Kernel.COMPOSITE:
        return "u"
    if cell.status is Status.REGISTERED and cell.kernel is Kernel.RESOLVED:
        return "v"
    if cell.evidence is Evidence.DECLARED and cell.status in _DECLARED:
        return _DECLARED[cell.status]
    if cell.evidence is Evidence.EXECUTED or cell.status not in _OUTCOMES:
        return _LETTERS[cell.status]
    inferred = cell.status is Status.NO_KERNEL and cell.evidence is Evidence.INFERRED
    return "I" if inferred else _LETTERS[cell.status].upper()


class Shard:
    def __init__(self) -> None:
        self._operators: list[tuple[str, str | None, list[_Scripts]]] = []
        self._outcomes = Numbering()

    def add(
        self,
        op: str,
        schema: str | None,
        cells: Sequence[Cell],
        targets: Sequence[int],
        scripts: Sequence[_Scripts],
    ) -> None:
        triples: list[_Scripts] = []
        for cell, target, script in zip(cells, targets, scripts, strict=True):
            triples += target, self._outcomes[_shown(cell)], script
        self._operators.append((op, schema, triples))

    def text(self) -> str:
        values = Numbering()
        outcomes = [_numbered(outcome, values) for outcome in self._outcomes]
        return inert_json({"values": list(values), "outcomes": outcomes, "ops": self._operators})


def _numbered(outcome: Any, values: Numbering) -> list[Any]:
    fields = list(outcome)
    fields[_MESSAGE] = fields[_CHECKS] = fields[_UNDER] = None
    numbers: list[Any] = [values[it] for it in fields]
    numbers[_MESSAGE] = _pieces(outcome[_MESSAGE], values)
    numbers[_CHECKS] = [
        values[
            values[it.check],
            values[it.outcome],
            _pieces(it.message, values),
            it.variant,
            values[it.reason],
            values[it.trial],
            values[it.reference],
            int(it.independent),
            it.edition,
            values[it.excuse],
            values[it.arguments],
            values[it.difference and astuple(it.difference)],
        ]
        for it in outcome[_CHECKS]
    ]
    numbers[_UNDER] = [_numbered_transform(it, values) for it in outcome[_UNDER]] or 0
    return numbers


def _numbered_transform(result: TransformResult, values: Numbering) -> int:
    """Its fields in their order, and then what is said of it. shards.js reads them."""
    difference = result.difference and astuple(result.difference)
    plain = result.reason, result.stage, result.failed_op, difference, result.trial
    rest = [values[it] for it in (*plain, result.arguments, words(result), sentence(result))]
    first = values[result.transform], values[result.outcome], _pieces(result.message, values)
    return values[(*first, *rest)]


def _pieces(message: str | None, values: Numbering) -> tuple[int, ...]:
    """PyTorch's long errors differ only in what they quote, so the rest is stored once."""
    return () if message is None else tuple(values[piece] for piece in message.split("'"))


@dataclass(frozen=True)
class SiteBuild:
    """The site's data for one environment, which is one step on the axis of releases."""

    environment: Environment
    label: str
    partial: bool
    default_engine: str | None
    patterns: Sequence[str]
    listed: frozenset[str]  # The overloads that have a schema.
    targets: Sequence[SiteColumn]
    marks: dict[str, str]  # By overload, a letter for each target.
    scorecards: dict[str, dict[int, Scorecard]]  # By overload and target, where there are checks.
    transforms: BuildTransforms
    kernels: frozenset[tuple[str, str, str]]  # Each is a C++ kernel, its overload and its key.
    shards: Sequence[str | None]
    scripts: Sequence[str | None] = ()
    successors: Sequence[tuple[str, str]] = ()  # Of the overloads that this release removed.

    @property
    def cells(self) -> int:
        return sum(len(row) - row.count(NOT_PROBED) for row in self.marks.values())


def builds_of(
    results: Results, before: Results | None, book: ScriptBook, store: Store
) -> Iterator[SiteBuild]:
    """Each of the two holds one release. An environment without a cell is left out."""
    earlier = (
        {op: it for ops in before.schemas.values() for op, it in ops.items()} if before else {}
    )
    cells: dict[str, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in results.cells:
        cells[cell.environment][cell.op].append(cell)
    environments = [each for each in results.environments if each.id in cells]
    labels, engines = environment_labels(environments), default_engines(results)
    for environment in environments:
        own, schemas = cells[environment.id], results.schemas.get(environment.id, {})
        writer = Scriptwriter(book, environment, schemas)
        targets = Numbering()
        shards: dict[int, Shard] = defaultdict(Shard)
        places = {}
        for op in sorted(own):
            places[op] = [targets[cell[2:6]] for cell in own[op]]
            scripts = _scripts(writer, op, own[op])
            shards[shard_of(op)].add(op, schemas.get(op), own[op], places[op], scripts)
        yield SiteBuild(
            environment,
            labels[environment.id],
            results.partial,
            engines[environment.id],
            results.patterns,
            frozenset(schemas),
            list(targets),  # type: ignore[arg-type]
            {op: _marks(own[op], places[op], len(targets)) for op in own},
            {op: cards for op in own if (cards := _scorecards(own[op], places[op]))},
            build_transforms([it for op in places for it in own[op] if it.under], targets, schemas),
            frozenset(found for op in own for found in _kernels(own[op])),
            [store(shards[it].text()) if it in shards else None for it in range(SHARDS)],
            successors=_successors(earlier, schemas),
        )


def _successors(before: Mapping[str, str], after: Mapping[str, str]) -> list[tuple[str, str]]:
    successors = Successors(before, after)
    found = ((op, successors.of(op)) for op in sorted(before.keys() - after.keys()))
    return [(op, successor) for op, successor in found if successor]


def _scripts(writer: Scriptwriter, op: str, cells: Sequence[Cell]) -> list[_Scripts]:
    scripts: list[_Scripts] = []
    for cell, call in zip(cells, writer.numbers(op, cells), strict=True):
        failures = writer.failure_numbers(cell, call)
        scripts.append([call, *failures] if failures else call)
    return scripts


def _marks(cells: Sequence[Cell], places: Sequence[int], width: int) -> str:
    row = [NOT_PROBED] * width
    for cell, place in zip(cells, places, strict=True):
        row[place] = mark_of(cell)
    return "".join(row)


def _scorecards(cells: Sequence[Cell], places: Sequence[int]) -> dict[int, Scorecard]:
    return {at: scorecard(it.checks) for it, at in zip(cells, places, strict=True) if it.checks}


def _kernels(cells: Sequence[Cell]) -> Iterator[tuple[str, str, str]]:
    """Attributes a kernel in a dtype error to an operator that raises it and has a similar name."""
    for cell in cells:
        if cell.status is Status.REFUSED and cell.message and not is_python_call(cell.op):
            kernel, stem = _kernel_in(cell.message)
            is_named = kernel and f"{stem}_".startswith(f"{split_op(cell.op)[1]}_")
            if is_named or cell.op in operators_of(kernel)[:1]:
                yield kernel, cell.op, cell.key


@lru_cache(maxsize=4096)
def _kernel_in(message: str) -> tuple[str, str]:
    kernel = kernel_in(message) or ""
    return kernel, kernel_stem(kernel).removeprefix("slow_")
