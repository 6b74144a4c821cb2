"""Answers for an operator from the record: from our test call of it, on that device and release.

A test call stands in for the script's own, so each answer is held against what the same test call
did on the script's own device and release.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import Check
from probe_matrix.compare.causes import what_happens
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_named
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.status import FAILURES, Evidence, Kernel, Status
from probe_matrix.core.text import first_line
from probe_matrix.store.record import Record
from probe_matrix.tracing.answers import Answer, Verdict
from probe_matrix.tracing.lacking import lacking_argument
from probe_matrix.tracing.tracer.events import Chooser, Used

_FOR_THE_CPU = re.compile(r"_for_cpu|mkldnn|onednn|nnpack|slow_conv|thnn_conv")
_NO_VERDICT = {
    Status.NOT_BUILT: "the recorded build has no such backend",
    Status.NOT_APPLICABLE: "it takes no tensor and no device, so it was not probed",
    Status.INCONCLUSIVE: "no valid call of it could be made, so it was not tested",
}


def moves(need: Used, device: str | None) -> bool:
    return device is not None and key_named(need.key).device != device


def _key_on(need: Used, device: str | None) -> str:
    return key_named(need.key).on(device).name if device else need.key


def value_warnings(needs: Sequence[Used], device: str | None, there: RecordedRelease) -> list[str]:
    """An operator that goes wrong on ordinary values may do so on any input."""
    warnings = []
    for need in needs:
        key = _key_on(need, device)
        values = there.read(need, key).result_of(Check.VALUES)
        if values and values.outcome in (Outcome.WRONG, Outcome.CRASH):
            call = f"our test call of {need.op} on {key} ({need.dtype})"
            warnings.append(f"{call} {what_happens(values)}{_said(values)}".rstrip("."))
    return list(dict.fromkeys(warnings))


def _said(result: CheckResult) -> str:
    return f": {first_line(result.message)}" if result.message else ""


@dataclass(frozen=True)
class _Judgement:
    verdict: Verdict
    reason: str
    cell: Cell | None = None
    result: CheckResult | None = None  # The failed check that the verdict rests on.

    def result_of(self, check: Check) -> CheckResult | None:
        return self.cell.check(check) if self.cell else None

    def failed_checks(self, need: Used) -> list[CheckResult]:
        """Those that are about the kind of input that the script gave."""
        failed = self.cell.failed_checks if self.cell else []
        return [result for result in failed if result.check in need.inputs]


class RecordedRelease:
    """The recorded cells of some operators in one release. `name` is None if it is not recorded."""

    def __init__(self, record: Record, name: str | None, needs: Sequence[Used]) -> None:
        self.name = name
        self._cells: dict[tuple[str, str], list[Cell]] = defaultdict(list)
        self._engines: set[str] = set()
        self._operators = set(record.operators(name)) if name else set()
        self.schemas = SchemaIndex({})  # Of every overload of these operators.
        if name and needs:
            bases = {base_name(need.op) for need in needs}
            overloads = [op for op in self._operators if base_name(op) in bases]
            listed = record.file(name).read(overloads, keys=()).schemas.values()
            self.schemas = SchemaIndex({op: text for ops in listed for op, text in ops.items()})
            found = record.lookup({need.op for need in needs}, [name])
            self._engines.update(*(environment.engines for environment in found.environments))
            for cell in found.cells:
                self._cells[cell.op, cell.key].append(cell)

    def read(self, need: Used, key: str, any_engine: bool = False) -> _Judgement:
        on_key = self._cells[need.op, key]
        # A missing kernel is missing for every dtype and engine.
        missing = [c for c in on_key if c.status is Status.NO_KERNEL and c.failed_op == need.op]
        of_dtype = [cell for cell in on_key if cell.dtype == need.dtype]
        # If the release lacks the engine, assume that it was a newer default, and accept any.
        any_engine = any_engine or need.engine not in self._engines
        cells = [c for c in of_dtype if any_engine or c.engine in (None, need.engine)]
        absent = [cell for cell in on_key if cell.status is Status.ABSENT]
        if absent and need.op not in self._operators:
            return self._read_absence(need, absent[0])
        if cells or missing:
            return _read_cells(cells or missing)
        if of_dtype:
            engines = ", ".join(sorted({str(cell.engine) for cell in of_dtype}))
            return _Judgement(Verdict.UNKNOWN, f"recorded under {engines} only, not {need.engine}")
        what = f"for {need.dtype}" if on_key else f"on {key}"
        return _Judgement(Verdict.UNKNOWN, f"not recorded {what}")

    def _read_absence(self, need: Used, cell: Cell) -> _Judgement:
        if any(base_name(op) == base_name(need.op) for op in self._operators):
            return _Judgement(Verdict.UNKNOWN, "that release has only other overloads of it", cell)
        if need.chosen_by is not Chooser.SCRIPT:
            why = "that release lacks it, but PyTorch chose it for you and may use another there"
            return _Judgement(Verdict.UNKNOWN, why, cell)
        return _Judgement(Verdict.FAILS, "that release has no such operator", cell)


def _read_cells(cells: Sequence[Cell]) -> _Judgement:
    """Combines the cells of several machines for one release. The best evidence decides."""
    ranked = sorted(cells, key=lambda cell: list(Evidence).index(cell.evidence))
    judgements = [_read_cell(cell) for cell in ranked]
    decided = [judgement for judgement in judgements if judgement.verdict is not Verdict.UNKNOWN]
    best = [r for r in decided if r.cell and r.cell.evidence is Evidence.EXECUTED] or decided
    if len({judgement.verdict for judgement in best}) > 1:
        return _Judgement(
            Verdict.UNKNOWN, "it ran in one recorded environment and failed in another"
        )
    return (best or judgements)[0]


def _read_cell(cell: Cell) -> _Judgement:
    if cell.fallback:
        return _Judgement(Verdict.RUNS, "it ran, but the backend fell back to the CPU for it", cell)
    if cell.status is Status.OK:
        return _Judgement(Verdict.RUNS, "it ran", cell)
    if cell.status is Status.NO_KERNEL:
        inner = f" for {cell.failed_op}" if cell.failed_op not in (None, cell.op) else ""
        return _Judgement(Verdict.FAILS, f"no kernel{inner}", cell)
    if cell.status in FAILURES or cell.status is Status.ABSENT:
        said = (cell.message or "").strip().partition("\n")[0][:160]
        return _Judgement(
            Verdict.FAILS, f"{cell.status}: {said}" if said else str(cell.status), cell
        )
    if cell.status is Status.INCONCLUSIVE and cell.evidence is Evidence.DRY_RUN:
        return _Judgement(Verdict.UNKNOWN, "the dry run of our test call gave no verdict", cell)
    if cell.is_accepted:
        why = "a dry run accepted our test call, with other arguments than yours, and no kernel ran"
        return _Judgement(Verdict.UNKNOWN, why, cell)
    if cell.kernel is Kernel.TESTED:
        why = "PyTorch's own tests list it for this device and dtype, but we never ran it"
        return _Judgement(Verdict.UNKNOWN, why, cell)
    if cell.status is not Status.REGISTERED:
        return _Judgement(Verdict.UNKNOWN, _NO_VERDICT[cell.status], cell)
    if cell.kernel is Kernel.COMPOSITE:
        return _Judgement(Verdict.UNKNOWN, "it has only a composite kernel, never run", cell)
    if cell.kernel is Kernel.RESOLVED:
        why = "every operator that its composite kernel calls has a kernel, but it was never run"
        return _Judgement(Verdict.UNKNOWN, why, cell)
    return _Judgement(Verdict.UNKNOWN, "a kernel is registered, but it was never run", cell)


def recorded_answer(
    need: Used,
    device: str | None,
    here: RecordedRelease,
    there: RecordedRelease,
    same_release: bool,
) -> Answer:
    key = _key_on(need, device)
    answer = Answer(need.op, key, need.dtype, need.engine, Verdict.UNKNOWN, "", need.place)
    answer = replace(answer, phase=need.phase)
    home = here.read(need, need.key)
    is_here = same_release and key == need.key
    # That the script's call returned does not show that its result was right.
    wrong_here = [it for it in home.failed_checks(need) if it.outcome is Outcome.WRONG]
    if is_here and not (need.ran and wrong_here):
        verdict, did = (Verdict.RUNS, "ran") if need.ran else (Verdict.FAILS, "failed")
        reason = f"it {did} in this very run"
        return replace(answer, verdict=verdict, reason=reason, evidence=Evidence.EXECUTED)
    schema = there.schemas.schemas.get(need.op)
    is_changed = not same_release and schema != here.schemas.schemas.get(need.op, "")
    lack = lacking_argument(need, there.schemas) if is_changed else None
    if lack and lack.verdict is Verdict.FAILS:
        return replace(answer, verdict=lack.verdict, reason=lack.reason, status=Status.ABSENT)
    if is_here:
        judgement = _read_check(wrong_here[0], need, home, home)
    else:
        judgement = _doubted(_on_inputs(there.read(need, key), need, home), need, device, home)
    if lack and judgement.verdict is Verdict.RUNS:
        judgement = _Judgement(lack.verdict, lack.reason)
    cell, result = judgement.cell, judgement.result
    cpu_only = moves(need, device) and _is_cpu_path(need)
    if cpu_only:
        why = "PyTorch chose it for the CPU, and takes another path there"
        judgement = replace(judgement, verdict=Verdict.UNKNOWN, reason=why)
    return replace(
        answer,
        verdict=judgement.verdict,
        reason=judgement.reason,
        status=cell and cell.status,
        evidence=cell and cell.evidence,
        failed_op=cell and cell.failed_op,
        fallback=cell and cell.fallback,
        reaches=cell.reaches if cell else (),
        check=result.check if result else None,
        outcome=result.outcome if result else None,
        kernel=cell and cell.kernel,
        exception=cell and cell.exception,
        message=cell and cell.message,
        cpu_only=cpu_only,
    )


def _is_cpu_path(need: Used) -> bool:
    """Whether a backward pass needs it only because the forward call took the CPU's path."""
    chosen = need.chosen_by is Chooser.AUTOGRAD and need.ran
    return chosen and _FOR_THE_CPU.search(need.op) is not None


def _on_inputs(there: _Judgement, need: Used, home: _Judgement) -> _Judgement:
    """Refines the verdict on a test call by its checks on the script's kind of input."""
    judgements = [_read_check(it, need, there, home) for it in there.failed_checks(need)]
    results = {check: there.result_of(check) for check in need.inputs}
    untried = [check for check, it in results.items() if not it or it.outcome is Outcome.SKIPPED]
    if untried and there.verdict is Verdict.RUNS:
        reason = f"{there.reason}, but these checks were not made: {', '.join(untried)}"
        there = replace(there, reason=reason)
    return min(judgements, key=lambda it: it.verdict is not Verdict.FAILS, default=there)


def _read_check(result: CheckResult, need: Used, there: _Judgement, home: _Judgement) -> _Judgement:
    """`result` is a failed check of `there`. `home` is the script's own release and device."""
    own = home.result_of(result.check)
    at_home = own.outcome if own and need.ran else None
    test = f"our test call {what_happens(result)}"
    verdict = Verdict.UNKNOWN
    if at_home in (Outcome.FAILS, Outcome.CRASH):
        reason = (
            f"{test}, but it does not run on your release and device either, unlike your call, "
            "so its result does not apply to yours"
        )
    elif at_home is Outcome.WRONG and result.outcome is Outcome.WRONG:
        reason = f"{test}, also on your release and device, so verify yours{_said(result)}"
    else:
        verdict, reason = Verdict.FAILS, f"it {what_happens(result)}{_said(result)}"
    return _Judgement(verdict, reason, there.cell, result)


def _is_mended(there: _Judgement, need: Used, home: _Judgement) -> bool:
    """Whether checks fail at home as the script's call did, and all of them pass there."""
    raised = [it for it in home.failed_checks(need) if it.outcome is not Outcome.WRONG]
    results = [there.result_of(it.check) for it in raised]
    return bool(raised) and all(it and it.outcome is Outcome.PASSED for it in results)


def _doubted(judgement: _Judgement, need: Used, device: str | None, home: _Judgement) -> _Judgement:
    """Turns the verdict into unknown where the recorded call may not represent the script's."""
    if judgement.verdict is Verdict.RUNS and need.packed and moves(need, device):
        why = "it ran there, but not with weights packed for another device"
        return replace(judgement, verdict=Verdict.UNKNOWN, reason=why)
    if judgement.verdict is Verdict.FAILS and need.chosen_by is Chooser.AUTOGRAD and need.ran:
        why = f"{judgement.reason}, but the backward pass may take another path there"
        return replace(judgement, verdict=Verdict.UNKNOWN, reason=why)
    if judgement.result or (not need.ran and _is_mended(judgement, need, home)):
        return judgement
    contrary = Verdict.FAILS if need.ran else Verdict.RUNS
    gone = judgement.cell is not None and judgement.cell.status is Status.ABSENT
    if judgement.verdict is contrary and not gone and home.verdict is contrary:
        why = (
            f"our test call {contrary} on your release and device, unlike your call, "
            "so its result does not apply to yours"
        )
        return replace(judgement, verdict=Verdict.UNKNOWN, reason=why)
    return judgement
