"""What the answer to a pasted error needs of other operators than its own.

That is the operator of a C++ kernel, how the callers of an inner operator fare today, and the
`quantized::` namesake that runs. advice.js looks them up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_python_call, split_op
from probe_matrix.core.status import Evidence, Status
from probe_matrix.diagnose.recorded import QUANTIZED_CPU, equivalent_call, may_raise
from probe_matrix.diagnose.sentences import upgrade_by_callers
from probe_matrix.errors.parser import parse_error
from probe_matrix.lookup.availability import (
    Availability,
    best_availability,
)
from probe_matrix.output.site.answers import ErrorAnswer, by_release
from probe_matrix.output.site.numbering import members
from probe_matrix.output.site.rows import OperatorRows, Stretch
from probe_matrix.output.site.survey import SiteSurvey
from probe_matrix.store.index import callers_by_callee


@dataclass
class CrossReferences:
    # By key and by what they fail in, the callers, each with its builds.
    callers: dict[tuple[str, str], dict[str, int]] = field(default_factory=dict)
    now: dict[tuple[str, str], Availability] = field(default_factory=dict)  # By key and caller.
    inner: set[str] = field(default_factory=set)  # Those whose upgrade depends on their caller.
    # By C++ kernel and dtype, the overloads that name it in an error, each with its first key.
    kernels: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    equivalents: dict[str, list[tuple[str, str] | None]] = field(default_factory=dict)

    def add(
        self, survey: SiteSurvey, operator: OperatorRows, answers: Mapping[str, ErrorAnswer]
    ) -> None:
        op, newest = operator.op, survey.builds_by_release[survey.releases[-1]]
        if any(answer.callers_in is not None for answer in answers.values()):
            self.inner.add(op)
        on_key: dict[str, list[Stretch]] = defaultdict(list)
        for row in operator.rows:
            on_key[row.column.key] += row.stretches
        for key, stretches in on_key.items():
            for cell, builds, _ in stretches:
                for callee in callers_by_callee([cell]):
                    callers = self.callers.setdefault((key, callee), {})
                    callers[op] = callers.get(op, 0) | builds
                    if (key, op) not in self.now:
                        latest = (it.cell for it in stretches if it.builds & newest)
                        self.now[key, op] = best_availability(latest)
                if kernel := _kernel_of(cell):
                    self.kernels.setdefault((kernel, cell.dtype), {}).setdefault(op, key)
        if op.startswith("quantized::") and not split_op(op)[2]:
            self.equivalents[op] = list(_equivalents(survey, op, on_key[QUANTIZED_CPU]))

    def update(self, other: CrossReferences) -> None:
        for callee, callers in other.callers.items():
            self.callers.setdefault(callee, {}).update(callers)
        for kernel, ops in other.kernels.items():
            self.kernels.setdefault(kernel, {}).update(ops)
        self.now |= other.now
        self.inner |= other.inner
        self.equivalents |= other.equivalents

    def to_json(self, survey: SiteSurvey) -> dict[str, Any]:
        """Each list has an entry for each release."""
        newest = sorted(survey.builds[-1].ops)
        kernels = []
        candidates = cache(lambda kernel: may_raise(kernel, newest))
        for (kernel, dtype), raising in sorted(self.kernels.items()):
            op = next((it for it in candidates(kernel) if it in raising), None)
            if op:
                kernels.append((f"{kernel} {dtype}", (op, raising[op])))
        by_callers = [
            (f"{op} {key}", sentences)
            for op in sorted(self.inner)
            for key in survey.usual_columns
            if any(sentences := self._by_callers(survey, op, key))
        ]
        equivalents = sorted(it for it in self.equivalents.items() if any(it[1]))
        return {
            "kernels": kernels,
            "by_callers": by_callers,
            "equivalents": equivalents,
            "removed": [(op, True) for op in survey.ops if op not in survey.builds[-1].ops],
        }

    def _by_callers(self, survey: SiteSurvey, op: str, key: str) -> list[str | None]:
        found = [self.callers.get((key, name), {}) for name in (op, split_op(op)[1])]
        now = {caller: self.now[key, caller] for own in found for caller in own}
        sentences: list[str | None] = []
        for builds in survey.builds_by_release.values():
            callers = {caller for own in found for caller, it in own.items() if it & builds} - {op}
            advice = upgrade_by_callers(list(callers), key, now, survey.releases[-1])
            sentences.append(advice[1] if callers else None)
        return sentences


def _kernel_of(cell: Cell) -> str | None:
    is_own_error = cell.status in (Status.REFUSED, Status.INCONCLUSIVE)
    if not is_own_error or cell.evidence is Evidence.DECLARED or is_python_call(cell.op):
        return None
    return _kernel_in(cell.message or "")


@cache
def _kernel_in(message: str) -> str | None:
    error = parse_error(message)
    return error.kernel if error else None


def _equivalents(
    survey: SiteSurvey, op: str, stretches: Sequence[Stretch]
) -> Iterator[tuple[str, str] | None]:
    cells = list(by_release(survey, stretches).items())
    for place, builds in enumerate(survey.builds_by_release.values()):
        schemas = (survey.builds[it].schemas.get(op) for it in members(builds))
        schema = next(filter(None, schemas), None)
        try:
            yield equivalent_call(schema, dict(cells[: place + 1])) if schema else None
        except ValueError:  # A results file may contain a malformed schema.
            yield None
