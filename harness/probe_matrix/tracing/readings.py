"""Reads from the record what our test call of an operator did, in one release.

This says nothing yet of the script's own call, which `recorded` then holds against it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.caveats import PLAIN_BACKWARD
from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.status import FAILURES, Evidence, Kernel, Status
from probe_matrix.store.record import Record
from probe_matrix.tracing.answers import Verdict
from probe_matrix.tracing.tracer.events import Chooser, Used

_MAX_MESSAGE = 160
_NO_VERDICT = {
    Status.NOT_BUILT: "the recorded build has no such backend",
    Status.NOT_APPLICABLE: "it takes no tensor and no device, so it was not probed",
    Status.INCONCLUSIVE: "no valid call of it could be made, so it was not tested",
}


@dataclass(frozen=True)
class CellReading:
    """A verdict with its reason, and what in the record it rests on."""

    verdict: Verdict
    reason: str
    cell: Cell | None = None
    result: CheckResult | None = None  # The failed check that the verdict rests on.

    def result_of(self, check: Check) -> CheckResult | None:
        if self.cell is None:
            return None
        result = self.cell.check(check)
        if result and result.reason is CheckReason.DOCUMENTED:
            # That is no fault of PyTorch's, but it stops the script all the same.
            return result._replace(outcome=Outcome.FAILS)
        return result

    def failed_checks(self, need: Used) -> list[CheckResult]:
        """Those that are about the kind of input that the script gave, whatever its arguments."""
        return [result for result in self._failed_on(need) if not _is_narrow(result)]

    def narrow_failures(self, need: Used) -> list[CheckResult]:
        """Those that fail on such input only in a case that may not be the script's."""
        return [result for result in self._failed_on(need) if _is_narrow(result)]

    def _failed_on(self, need: Used) -> list[CheckResult]:
        results = (self.result_of(check) for check in Check if check in need.inputs)
        return [result for result in results if result and result.failed]

    def doubted(self, reason: str) -> CellReading:
        return replace(self, verdict=Verdict.UNKNOWN, reason=reason)


def _is_narrow(result: CheckResult) -> bool:
    is_special_backward = result.check is Check.BACKWARD and result.trial not in PLAIN_BACKWARD
    return bool(result.arguments) or is_special_backward


class RecordedRelease:
    """The recorded cells of some operators in one release. `name` is None if it is not recorded."""

    def __init__(self, record: Record, name: str | None, needs: Sequence[Used]) -> None:
        self.name = name
        self.schemas = SchemaIndex({})  # Of every overload of these operators.
        self._operators: set[str] = set()  # All that the release has.
        self._engines: set[str] = set()
        self._cells: dict[tuple[str, str], list[Cell]] = defaultdict(list)  # By operator and key.
        if name and needs:
            self._load(record, name, {need.op for need in needs})

    def _load(self, record: Record, name: str, ops: set[str]) -> None:
        self._operators = set(record.operators(name))
        bases = set(map(base_name, ops))
        overloads = [op for op in self._operators if base_name(op) in bases]
        schemas: dict[str, str] = {}
        for of_environment in record.file(name).read(overloads, keys=()).schemas.values():
            schemas.update(of_environment)
        self.schemas = SchemaIndex(schemas)

        found = record.lookup(ops, [name])
        for environment in found.environments:
            self._engines.update(environment.engines)
        for cell in found.cells:
            self._cells[cell.op, cell.key].append(cell)

    def read(self, need: Used, key: str, any_engine: bool = False) -> CellReading:
        on_key = self._cells[need.op, key]
        if not on_key:
            return CellReading(Verdict.UNKNOWN, f"not recorded on {key}")
        absent = [cell for cell in on_key if cell.status is Status.ABSENT]
        if absent and need.op not in self._operators:
            return self._read_absence(need, absent[0])

        of_dtype = [cell for cell in on_key if cell.dtype == need.dtype]
        # If the release lacks the engine, assume that it was a newer default, and accept any.
        if any_engine or need.engine not in self._engines:
            cells = of_dtype
        else:
            cells = [cell for cell in of_dtype if cell.engine in (None, need.engine)]
        if not cells:
            # A missing kernel is missing for every dtype and engine.
            cells = [cell for cell in on_key if _lacks_own_kernel(cell)]
        if cells:
            return _read_cells(cells)
        if of_dtype:
            engines = ", ".join(sorted({str(cell.engine) for cell in of_dtype}))
            return CellReading(Verdict.UNKNOWN, f"recorded under {engines} only, not {need.engine}")
        return CellReading(Verdict.UNKNOWN, f"not recorded for {need.dtype}")

    def _read_absence(self, need: Used, cell: Cell) -> CellReading:
        if any(base_name(op) == base_name(need.op) for op in self._operators):
            return CellReading(Verdict.UNKNOWN, "that release has only other overloads of it", cell)
        if need.chosen_by is not Chooser.SCRIPT:
            why = "that release lacks it, but PyTorch chose it for you and may use another there"
            return CellReading(Verdict.UNKNOWN, why, cell)
        return CellReading(Verdict.FAILS, "that release has no such operator", cell)


def _lacks_own_kernel(cell: Cell) -> bool:
    return cell.status is Status.NO_KERNEL and cell.failed_op == cell.op


def _read_cells(cells: Sequence[Cell]) -> CellReading:
    """Combines the cells of several machines for one release. The best evidence decides."""
    ranked = sorted(cells, key=lambda cell: list(Evidence).index(cell.evidence))
    readings = [_read_cell(cell) for cell in ranked]
    decided = [reading for reading in readings if reading.verdict is not Verdict.UNKNOWN]
    if not decided:
        return readings[0]
    executed = [each for each in decided if each.cell and each.cell.evidence is Evidence.EXECUTED]
    best = executed or decided
    if len({reading.verdict for reading in best}) > 1:
        why = "it ran in one recorded environment and failed in another"
        return CellReading(Verdict.UNKNOWN, why)
    return best[0]


def _read_cell(cell: Cell) -> CellReading:
    if cell.fallback:
        why = "it ran, but the backend fell back to the CPU for it"
        return CellReading(Verdict.RUNS, why, cell)
    if cell.status is Status.OK:
        return CellReading(Verdict.RUNS, "it ran", cell)
    if cell.status in FAILURES or cell.status is Status.ABSENT:
        return CellReading(Verdict.FAILS, _why_it_fails(cell), cell)
    return CellReading(Verdict.UNKNOWN, _why_it_is_unknown(cell), cell)


def _why_it_fails(cell: Cell) -> str:
    if cell.status is Status.NO_KERNEL:
        if cell.failed_op in (None, cell.op):
            return "no kernel"
        return f"no kernel for {cell.failed_op}"
    said = (cell.message or "").strip().partition("\n")[0][:_MAX_MESSAGE]
    if said:
        return f"{cell.status}: {said}"
    return str(cell.status)


def _why_it_is_unknown(cell: Cell) -> str:
    if cell.status is Status.INCONCLUSIVE and cell.evidence is Evidence.DRY_RUN:
        return "the dry run of our test call gave no verdict"
    if cell.is_accepted:
        return (
            "a dry run accepted our test call, with other arguments than yours, and no kernel ran"
        )
    if cell.kernel is Kernel.TESTED:
        return "PyTorch's own tests list it for this device and dtype, but we never ran it"
    if cell.status is not Status.REGISTERED:
        return _NO_VERDICT[cell.status]
    if cell.kernel is Kernel.COMPOSITE:
        return "it has only a composite kernel, never run"
    if cell.kernel is Kernel.RESOLVED:
        return "every operator that its composite kernel calls has a kernel, but it was never run"
    return "a kernel is registered, but it was never run"
