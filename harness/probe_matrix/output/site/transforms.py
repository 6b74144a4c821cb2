"""What the page knows of transforms before it loads a shard: a mark for each result, and words.

Few cells have any, so they are kept apart from the marks that every cell has.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from probe_matrix.compare.transform_rules import UNAVAILABLE
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import (
    ONNX_PACKAGES,
    Transform,
    TransformReason,
    TransformResult,
    TransformStage,
)
from probe_matrix.lookup.transform_search import stand_ins
from probe_matrix.lookup.transformed import is_plain_pass, words
from probe_matrix.output.site.numbering import Numbering
from probe_matrix.store.transform_scope import transform_scope


class TransformMark(NamedTuple):
    words: str  # Those of `show`. No two marks have the same.
    outcome: Outcome
    symbol: str
    short: str  # What fits into a column.
    look: str  # Classes of marks.css.
    meaning: str


# By its reason if that is here, and else by its outcome: the last four fields of a result's mark.
_LOOKS: dict[Outcome | TransformReason | None, tuple[str, str, str, str]] = {
    Outcome.PASSED: (
        *("✓=", "passes", "good solid"),
        "The call ran under the transform, on the inputs that were tried, and agreed with eager "
        "mode or with a reference derivative.",
    ),
    TransformReason.VALUES_UNCHECKED: (
        *("✓?", "unchecked", "unchecked solid"),
        "It ran, but no value was compared: they are random or unspecified, or there are none.",
    ),
    TransformReason.SLOW_FALLBACK: (
        *("↻", "slow", "warn solid"),
        "It ran, but vmap has no batching rule for it, and loops over the batch.",
    ),
    Outcome.FAILS: (
        *("✕", "fails", "bad solid"),
        "The call runs in eager mode, and raises under the transform.",
    ),
    TransformReason.GRAPH_BREAK: (
        *("‖", "break", "warn solid"),
        "A graph break: it raises with fullgraph=True, and otherwise runs in eager mode.",
    ),
    TransformReason.DATA_DEPENDENT: (
        *("✕?", "data", "bad solid"),
        "It fails, because the transform would have to know the values in a tensor.",
    ),
    TransformReason.NOT_CORE: (
        *("⊘", "not core", "warn solid"),
        "After decomposition, an operator remains that is outside the Core ATen set.",
    ),
    Outcome.WRONG: (
        *("≠", "wrong", "wrong solid"),
        "It ran under the transform, and gave another result than eager mode, without an error.",
    ),
    Outcome.CRASH: (*("!", "crash", "fatal solid"), "It killed its process under the transform."),
    TransformReason.HANG: (*("∞", "hang", "fatal solid"), "It did not return in time."),
    TransformReason.NOT_DIFFERENTIABLE: (
        *("∅", "no grad", "neutral dashed"),
        "The call has no derivative to take.",
    ),
    Outcome.SKIPPED: (
        *("¿", "skipped", "neutral dashed"),
        "The transform could not be tried, so nothing is known. The cell says why.",
    ),
}


def transform_mark(result: TransformResult) -> TransformMark:
    if result.reason in _LOOKS:
        look = _LOOKS[result.reason]
    elif result.outcome is Outcome.PASSED and not is_plain_pass(result):
        look = "✓?", "runs", "unchecked solid", "It ran, but that shows less than a pass does."
    else:
        look = _LOOKS[result.outcome]
    return TransformMark(words(result), result.outcome, *look)


@dataclass(frozen=True)
class BuildTransforms:
    """The results of one build under transforms, as far as a table shows them."""

    # By call, and by the number of a target among the build's and a transform.
    marks: Mapping[str, Mapping[tuple[int, Transform], TransformMark]]
    stand_ins: Mapping[str, Sequence[str]]  # By overload, the Python calls that answer for it.

    @property
    def columns(self) -> list[tuple[int, Transform]]:
        found = {column for row in self.marks.values() for column in row}
        return sorted(found, key=lambda it: (it[0], list(Transform).index(it[1])))


def build_transforms(
    cells: Sequence[Cell], targets: Numbering, schemas: Mapping[str, str]
) -> BuildTransforms:
    marks: dict[str, dict[tuple[int, Transform], TransformMark]] = defaultdict(dict)
    for cell in cells:
        for result in cell.under:
            marks[cell.op][targets[cell[2:6]], result.transform] = transform_mark(result)
    scope = transform_scope(cells, schemas)
    overloads = sorted({*scope.binders, *scope.reachers}.difference(scope.ops))
    calls = {op: stand_ins([op], scope, wants_all=False).calls for op in overloads}
    return BuildTransforms(dict(marks), calls)


class TransformTable:
    """Numbers the marks that any build has, and writes each build's rows with those numbers."""

    def __init__(self, builds: Iterable[BuildTransforms], ops: Sequence[str]) -> None:
        used = {mark for build in builds for row in build.marks.values() for mark in row.values()}
        outcomes = list(Outcome)
        self._marks = sorted(used, key=lambda it: (outcomes.index(it.outcome), it.words))
        self._op_numbers = {op: number for number, op in enumerate(ops)}

    def catalog(self) -> dict[str, Any]:
        return {
            "labels": [(it.value, it.label) for it in Transform],
            "marks": [mark._asdict() for mark in self._marks],
            "packages": ONNX_PACKAGES,
            "stages": {stage: stage.doing for stage in TransformStage},
            "unavailable": UNAVAILABLE,
        }

    def rows(self, build: BuildTransforms) -> dict[str, Any]:
        """Each distinct row, with -1 where there is no result, and the calls that have it."""
        numbers = {mark: number for number, mark in enumerate(self._marks)}
        columns, ops = build.columns, self._op_numbers
        rows: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for op, marks in build.marks.items():
            rows[tuple(numbers[marks[it]] if it in marks else -1 for it in columns)].append(ops[op])
        leads = [
            [ops[overload], *(ops[call] for call in calls)]
            for overload, calls in build.stand_ins.items()
            if overload in ops
        ]
        return {"rows": list(rows.items()), "stand_ins": leads}
