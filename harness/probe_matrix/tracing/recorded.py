"""Answers for an operator from the record: from our test call of it, on that device and release.

A test call stands in for the script's own, so each answer is held against what the same test call
did `at_home`, on the script's own device and release. Where the two calls differ there, the test
call says nothing of the script's elsewhere either.
"""

from __future__ import annotations

import re
from dataclasses import replace

from probe_matrix.compare.causes import what_happens
from probe_matrix.core.keys import key_named
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.text import first_line
from probe_matrix.tracing.answers import Answer, Verdict
from probe_matrix.tracing.lacking import lacking_argument
from probe_matrix.tracing.readings import CellReading, RecordedRelease
from probe_matrix.tracing.tracer.events import Chooser, Used

_FOR_THE_CPU = re.compile(r"_for_cpu|mkldnn|onednn|nnpack|slow_conv|thnn_conv")


def moves(need: Used, device: str | None) -> bool:
    """Whether `device` is another than the one that the script called the operator on."""
    return device is not None and key_named(need.key).device != device


def key_after_move(need: Used, device: str | None) -> str:
    if device is None:
        return need.key
    return key_named(need.key).on(device).name


def with_message(text: str, result: CheckResult) -> str:
    if result.message:
        return f"{text}: {first_line(result.message)}"
    return text


def recorded_answer(
    need: Used,
    device: str | None,
    here: RecordedRelease,
    there: RecordedRelease,
    same_release: bool,
) -> Answer:
    key = key_after_move(need, device)
    at_home = here.read(need, need.key)
    if same_release and key == need.key:
        return _answer_for_this_run(need, at_home)

    lack = None
    is_unchanged = there.schemas.schemas.get(need.op) == here.schemas.schemas.get(need.op, "")
    if not same_release and not is_unchanged:
        lack = lacking_argument(need, there.schemas)
    if lack and lack.verdict is Verdict.FAILS:
        answer = _answer(need, key, CellReading(lack.verdict, lack.reason))
        return replace(answer, status=Status.ABSENT)

    reading = _on_scripts_inputs(there.read(need, key), need, at_home)
    reading = _unless_unlike_the_script(reading, need, device, at_home)
    if lack and reading.verdict is Verdict.RUNS:
        reading = CellReading(lack.verdict, lack.reason)
    if moves(need, device) and _is_cpu_path(need):
        reading = reading.doubted("PyTorch chose it for the CPU, and takes another path there")
        return replace(_answer(need, key, reading), cpu_only=True)
    return _answer(need, key, reading)


def _answer_for_this_run(need: Used, at_home: CellReading) -> Answer:
    if need.ran:
        # That the script's call returned does not show that its result was right.
        for result in at_home.failed_checks(need):
            if result.outcome is Outcome.WRONG:
                return _answer(need, need.key, _read_check(result, need, at_home, at_home))
        reading = CellReading(Verdict.RUNS, "it ran in this very run")
    else:
        reading = CellReading(Verdict.FAILS, "it failed in this very run")
    return replace(_answer(need, need.key, reading), evidence=Evidence.EXECUTED)


def _answer(need: Used, key: str, reading: CellReading) -> Answer:
    answer = Answer(
        op=need.op,
        key=key,
        dtype=need.dtype,
        engine=need.engine,
        verdict=reading.verdict,
        reason=reading.reason,
        place=need.place,
        phase=need.phase,
    )
    cell = reading.cell
    if cell:
        answer = replace(
            answer,
            status=cell.status,
            evidence=cell.evidence,
            failed_op=cell.failed_op,
            fallback=cell.fallback,
            reaches=cell.reaches,
            kernel=cell.kernel,
            exception=cell.exception,
            message=cell.message,
        )
    if reading.result:
        answer = replace(answer, check=reading.result.check, outcome=reading.result.outcome)
    return answer


def _is_cpu_path(need: Used) -> bool:
    """Whether a backward pass needs it only because the forward call took the CPU's path."""
    if need.chosen_by is not Chooser.AUTOGRAD or not need.ran:
        return False
    return _FOR_THE_CPU.search(need.op) is not None


def _on_scripts_inputs(reading: CellReading, need: Used, at_home: CellReading) -> CellReading:
    """Refines the verdict on a test call by its checks on the script's kind of input."""
    by_check = [
        _read_check(result, need, reading, at_home) for result in reading.failed_checks(need)
    ]
    if by_check:
        failing = [each for each in by_check if each.verdict is Verdict.FAILS]
        return (failing or by_check)[0]
    limits = _limits_of_checks(reading, need, at_home)
    if limits and reading.verdict is Verdict.RUNS:
        return replace(reading, reason=f"{reading.reason}, but {'; '.join(limits)}")
    return reading


def _limits_of_checks(reading: CellReading, need: Used, at_home: CellReading) -> list[str]:
    """What keeps a call that runs from being shown to run on the script's kind of input."""
    untried, limits = [], []
    for check in dict.fromkeys(need.inputs):
        result = reading.result_of(check)
        if not result or result.outcome is Outcome.SKIPPED:
            untried.append(check)
    if untried:
        limits.append(f"these checks were not made: {', '.join(untried)}")
    for result in reading.narrow_failures(need):
        case = "" if result.arguments else f" in the trial {result.trial}"
        limits.append(f"our test call {what_happens(result)}{case}")
    for failure in at_home.failed_checks(need):
        result = reading.result_of(failure.check)
        if result and result.outcome is Outcome.PASSED and not result.could_have_found(failure):
            happens = what_happens(failure)
            limits.append(f"our test call {happens} here, which was not looked for there")
    return limits


def _read_check(
    result: CheckResult, need: Used, reading: CellReading, at_home: CellReading
) -> CellReading:
    """`result` is a failed check of the cell of `reading`."""
    own = at_home.result_of(result.check)
    outcome_at_home = own.outcome if own and need.ran else None
    test = f"our test call {what_happens(result)}"
    if outcome_at_home in (Outcome.FAILS, Outcome.CRASH):
        verdict = Verdict.UNKNOWN
        reason = (
            f"{test}, but it does not run on your release and device either, unlike your call, "
            "so its result does not apply to yours"
        )
    elif outcome_at_home is Outcome.WRONG and result.outcome is Outcome.WRONG:
        verdict = Verdict.UNKNOWN
        reason = with_message(f"{test}, also on your release and device, so verify yours", result)
    elif own and need.ran and not own.failed and not own.could_have_found(result):
        verdict = Verdict.UNKNOWN
        reason = with_message(f"{test}, which your release was not checked for", result)
    else:
        verdict = Verdict.FAILS
        reason = with_message(f"it {what_happens(result)}", result)
    return CellReading(verdict, reason, reading.cell, result)


def _unless_unlike_the_script(
    reading: CellReading, need: Used, device: str | None, at_home: CellReading
) -> CellReading:
    """Turns the verdict into unknown where the recorded call may not represent the script's."""
    if reading.verdict is Verdict.RUNS and need.packed and moves(need, device):
        return reading.doubted("it ran there, but not with weights packed for another device")
    if reading.verdict is Verdict.FAILS and need.chosen_by is Chooser.AUTOGRAD and need.ran:
        why = f"{reading.reason}, but the backward pass may take another path there"
        return reading.doubted(why)
    if reading.result:
        return reading  # `_read_check` has held it against the same check at home.
    if not need.ran and _is_fixed_there(reading, need, at_home):
        return reading
    if reading.cell and reading.cell.status is Status.ABSENT:
        return reading  # An operator that is missing is missing for any call.
    contrary = Verdict.FAILS if need.ran else Verdict.RUNS
    if reading.verdict is contrary and at_home.verdict is contrary:
        return reading.doubted(
            f"our test call {contrary} on your release and device, unlike your call, "
            "so its result does not apply to yours"
        )
    return reading


def _is_fixed_there(reading: CellReading, need: Used, at_home: CellReading) -> bool:
    """Whether checks fail at home as the script's call did, and all of them pass there."""
    raised = [each for each in at_home.failed_checks(need) if each.outcome is not Outcome.WRONG]
    for failure in raised:
        there = reading.result_of(failure.check)
        if not there or there.outcome is not Outcome.PASSED or not there.could_have_found(failure):
            return False
    return bool(raised)
