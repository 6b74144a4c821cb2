"""How a cell is shown: one of a few marks, a word, and the words that `show` has for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from probe_matrix.checks.caveats import caveats, ways_to_run
from probe_matrix.checks.registry import ALL_CHECKS, applies
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_named
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Kernel, Status, Word
from probe_matrix.core.transforms import TransformReason, TransformResult
from probe_matrix.lookup.checked import Doubts, Soundness, answered, checks_note, is_too_old
from probe_matrix.lookup.method import Method
from probe_matrix.lookup.support import verdict
from probe_matrix.lookup.transformed import is_plain_pass, sentence, words


class TableMark(Word):
    RUNS = "runs"  # The call was executed, and no fault is known.
    PARTLY = "partly"
    LIKELY = "likely"  # All that can be told without the device speaks for it.
    FAILS = "fails"
    WRONG = "wrong"  # Worse than an error: a wrong result, a crash or a hang.
    UNKNOWN = "unknown"


class Look(NamedTuple):
    mark: TableMark
    word: str
    note: str  # Which part fails, in a few words.
    says: str  # As in `show`.
    meaning: str
    status: str  # For the filter by status.
    # For the filters by outcome: a letter for each check, or else one for the transform.
    outcomes: str = ""


NOT_PROBED = Look(
    TableMark.UNKNOWN, "Not probed", "", "not probed", "No run covered this cell.", "not-probed"
)
ABSENT = Look(
    TableMark.UNKNOWN,
    "Absent",
    "",
    "absent",
    "This release has no such call, key or dtype.",
    "absent",
)
# The filters read these. A capital is a failure that has an excuse, and so is no fault.
OUTCOME_LETTERS = {outcome: outcome.value[0] for outcome in Outcome}
NOT_MADE, CANNOT_APPLY = "-", "."

STATUS_WORDS = (*Status, "cpu-fallback", "accepted", "tested", "resolved", "unknown", "not-probed")

_FAILURES = {
    Status.NO_KERNEL: "there is no kernel for this operator, or for one that it calls",
    Status.REFUSED: "a kernel rejects this key, dtype or engine",
}
_HOW_KNOWN = {
    Evidence.EXECUTED: "The call was made, and raised",
    Evidence.DRY_RUN: "The call raised in a dry run, as it does on a GPU",
    Evidence.DISPATCHER: "The call was not made, but this build's dispatcher shows that it fails",
    Evidence.INFERRED: "The call was not made. Its way on the CPU suggests that it fails",
    Evidence.DECLARED: "The call was not made, but this release declares that it fails",
}
_WITHOUT_VERDICT = {
    Status.NOT_BUILT: ("Unknown", "This build has no such backend, so nothing is known."),
    Status.NOT_APPLICABLE: ("n/a", "The operator takes no tensor and no device."),
    Status.INCONCLUSIVE: ("Unknown", "No valid call could be made, so nothing is known."),
}
_KERNELS = {
    Kernel.TESTED: "PyTorch's own tests list this call for the device and dtype.",
    Kernel.RESOLVED: "The key has a kernel for every operator that the call reaches.",
}
_DOUBTFUL = "It ran, but was not checked for a fault that another release has. It may have it too."
_UNTRIED = "It was not run here, so it may still fail, or give a wrong result."
# The modes in which a layer or a function works as it does in training, and for inference.
_TRAIN, _EVAL = "train", "eval"


def look_of(cell: Cell, doubts: Doubts) -> Look:
    """`doubts` are the checks that find a fault in this call in some release."""
    says, status = verdict(cell), status_word(cell)
    if cell.status is Status.OK:
        says += checks_note(cell.checks, doubts)
        mark, word, note = _of_call_that_ran(cell, doubts)
        meaning = _DOUBTFUL if mark is TableMark.UNKNOWN else _meaning(cell)
        return Look(mark, word, note, says, meaning, status, _letters(cell))
    if cell.status is Status.ABSENT:
        return ABSENT
    if cell.status in _WITHOUT_VERDICT:
        word, meaning = _WITHOUT_VERDICT[cell.status]
        return Look(TableMark.UNKNOWN, word, "", says, meaning, status)
    if cell.status is Status.REGISTERED:
        if cell.kernel is Kernel.COMPOSITE and not cell.is_accepted:
            meaning = "It only calls other operators, and which ones is not known for this key."
            return Look(TableMark.UNKNOWN, "Unknown", "", says, meaning, status)
        if cell.reason is CellReason.LISTED_AS_FAILING:
            meaning = "It has a kernel, but PyTorch's own tests expect it to fail or be imprecise."
            return Look(TableMark.UNKNOWN, "Unknown", "", says, meaning, status)
        return Look(TableMark.LIKELY, "Likely", "", says, f"{_promise(cell)} {_UNTRIED}", status)
    if cell.status is Status.CRASH:
        return Look(TableMark.WRONG, "Crashes", "", says, "The call killed its process.", status)
    if cell.status is Status.TIMEOUT:
        return Look(TableMark.WRONG, "Hangs", "", says, "The call did not return in time.", status)
    meaning = f"{_HOW_KNOWN[cell.evidence]}: {_FAILURES[cell.status]}."
    if Method.of(cell) is Method.LISTED:
        meaning = "The call was not made, but PyTorch's own tests list this dtype as unsupported."
    ways = ways_to_run(cell.works_with)
    return Look(TableMark.FAILS, "Fails", ways.removeprefix(", but "), says + ways, meaning, status)


def status_word(cell: Cell) -> str:
    """Its status, or a finer word for one that is `ok` or `registered`."""
    if cell.fallback:
        return "cpu-fallback"
    if cell.is_accepted:
        return "accepted"
    if cell.status is Status.REGISTERED and cell.kernel and cell.kernel is not Kernel.OWN:
        return "unknown" if cell.kernel is Kernel.COMPOSITE else cell.kernel.value
    return cell.status.value


def _of_call_that_ran(cell: Cell, doubts: Doubts) -> tuple[TableMark, str, str]:
    if Soundness.of(cell) is Soundness.WRONG:
        return TableMark.WRONG, "Wrong", ""
    if faults := caveats(cell.checks):
        return TableMark.PARTLY, "Partly", faults[0]
    if cell.fallback:
        return TableMark.PARTLY, "Partly", "on the CPU"
    if doubts.keys() - answered(cell.checks) or any(is_too_old(it, doubts) for it in cell.checks):
        return TableMark.UNKNOWN, "Runs?", "may have another release's fault"
    return TableMark.RUNS, "Runs", ""


def _meaning(cell: Cell) -> str:
    meaning = {
        Soundness.RIGHT: "The result matches a reference that shares no formula with the kernel, "
        "and no check found a fault.",
        Soundness.PASSED: "No check found a fault, but no independent reference vouches for the "
        "result.",
        Soundness.PARTIAL: "The plain call runs, but a check found a fault.",
        Soundness.WRONG: "The call returns a wrong result for ordinary inputs, without an error.",
        Soundness.UNCHECKED: "The call returned. Its result was not checked.",
    }[Soundness.of(cell)]
    return meaning + (" The backend ran it, or part of it, on the CPU." if cell.fallback else "")


def _promise(cell: Cell) -> str:
    if cell.is_accepted:
        return "The call returned in a dry run, in which no kernel runs."
    if cell.kernel in _KERNELS:
        return _KERNELS[cell.kernel]
    if cell.evidence is Evidence.DECLARED:
        return "This release declares a kernel for the backend, which says nothing of dtypes."
    return "The key has a kernel of its own, which says nothing of dtypes."


def _letters(cell: Cell) -> str:
    made, key = {it.check: it for it in cell.checks}, key_named(cell.key)
    letters = []
    for check in ALL_CHECKS:
        if check in made:
            letter = OUTCOME_LETTERS[made[check].outcome]
            letters.append(letter.upper() if made[check].excuse else letter)
        else:
            letters.append(NOT_MADE if applies(check, key, cell.dtype) else CANNOT_APPLY)
    return "".join(letters)


def mark_of_check(result: CheckResult) -> TableMark:
    if result.outcome is Outcome.PASSED:
        return TableMark.RUNS
    if not result.is_fault:
        return TableMark.UNKNOWN
    return TableMark.FAILS if result.outcome is Outcome.FAILS else TableMark.WRONG


def look_under(result: TransformResult) -> Look:
    says = words(result)
    note = says.partition(", ")[2] or ("" if says == "fails" else says)
    if result.reason in (TransformReason.SLOW_FALLBACK, TransformReason.GRAPH_BREAK):
        mark, word = TableMark.PARTLY, "Partly"
    elif result.outcome is Outcome.PASSED:
        mark, word = TableMark.RUNS, "Runs"
        note = "" if is_plain_pass(result) else note
    elif result.outcome is Outcome.FAILS:
        mark, word = TableMark.FAILS, "Fails"
    elif result.outcome is Outcome.SKIPPED:
        is_moot = result.reason is TransformReason.NOT_DIFFERENTIABLE
        mark, word, note = TableMark.UNKNOWN, "n/a" if is_moot else "Unknown", ""
    else:
        word = "Hangs" if result.reason is TransformReason.HANG else "Crashes"
        mark, word, note = TableMark.WRONG, "Wrong" if result.outcome is Outcome.WRONG else word, ""
    return Look(mark, word, note, says, sentence(result), "", OUTCOME_LETTERS[result.outcome])


def beside_modes(default: Look, modes: Sequence[tuple[str, Look]]) -> Look:
    """A layer's or function's name stands for all its modes, though its cell is only for one."""
    if default.mark in (TableMark.RUNS, TableMark.PARTLY, TableMark.LIKELY):
        failing = _modes_marked(modes, (TableMark.FAILS, TableMark.WRONG))
        if not failing:
            return default
        note = "only in eval mode" if _TRAIN in failing else f"not as {', '.join(failing)}"
        if default.mark is TableMark.RUNS:
            default = default._replace(mark=TableMark.PARTLY, word="Partly")
        meaning = f"{default.meaning} But it runs {note}."
        return default._replace(note=note, says=f"{default.says}; {note}", meaning=meaning)
    if default.mark is TableMark.FAILS and (
        running := _modes_marked(modes, (TableMark.RUNS, TableMark.PARTLY))
    ):
        note = "runs in eval mode" if _EVAL in running else f"runs as {', '.join(running)}"
        return default._replace(note=note, says=f"{default.says}; {note}")
    return default


def _modes_marked(modes: Iterable[tuple[str, Look]], marks: Sequence[TableMark]) -> list[str]:
    return [mode for mode, look in modes if look.mark in marks]
