"""Formats what `check` found: one numbered block for each line of code whose calls cannot run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter

from probe_matrix.core.text import count
from probe_matrix.diagnose.remedies import described
from probe_matrix.output.check.lines import join_blocks, library_line, paragraph, users_line
from probe_matrix.output.explain import LABEL_WIDTH, WIDTH, labelled, remedy_lines
from probe_matrix.tracing.findings import MEANINGLESS, Failure, Findings

_Advised = tuple[tuple[str, str], ...]  # The text and the code of each remedy of a finding.

_MODULES_SHOWN = 24


def report_text(report: Findings) -> str:
    blocks = [[_headline(report)], *_finding_blocks(report)]
    if report.calibration_warning:
        blocks.append(paragraph("Warning", report.calibration_warning))
    if report.error:
        heading = "The run did not reach its end, so later calls were not checked:"
        blocks.append([heading, *(f"  {line}" for line in report.error.split("\n"))])
    closing = [f"Not checked: {gap}." for gap in report.gaps]
    closing += dict.fromkeys(note for failure in report.failures for note in failure.notes)
    if any(failure.stand_in for failure in report.failures):
        closing.append(MEANINGLESS)
    return join_blocks([*blocks, closing])


def _headline(report: Findings) -> str:
    on = f" on torch {report.torch}" if report.torch else ""
    calls = sum(failure.count for failure in report.failures)
    if calls:
        return f"{count(calls, 'call')} cannot run{on}."
    if report.error:
        return f"The check is incomplete{on}."
    if report.torch is None and report.gaps:
        return "No call of PyTorch was seen, but part of the run was not watched."
    if report.torch is None:
        return "PyTorch was never called, so there was nothing to check."

    # Good news comes with its limits in the same line.
    if report.transformed.chosen:
        on = f" in eager mode{on}"
    ran = f"Every call ran{on}"
    doubts = []
    if report.gaps:
        ran = f"Every call that was watched ran{on}"
        doubts.append("part of the run was not watched")
    if report.uncalibrated:
        doubts.append("the model is not calibrated")
    elif report.warned:
        doubts.append("PyTorch warned of missing support")
    if doubts:
        return f"{ran}, but {', and '.join(doubts)}."
    return f"{ran}."


def _finding_blocks(report: Findings) -> Iterator[list[str]]:
    failed = [(calls, False) for calls in _by_line(report.failures)]
    warned = [(calls, True) for calls in _by_line(report.warned)]
    advised: dict[_Advised, int] = {}  # Each list of remedies, with the block that first gave it.
    for number, (calls, ran) in enumerate(failed + warned, 1):
        place = calls[0]
        lines = [f"[{number}] {users_line(place, with_source=True) or 'Outside your own files'}"]
        if inner := library_line(place, with_source=True):
            lines += labelled("Library", [inner])
        for same in _by_call(calls):
            lines += _call_lines(same, ran)
            lines += _cause_lines(same[0])
            lines += _remedy_lines(same[0], number, advised)
        yield lines


def _by_line(calls: Iterable[Failure]) -> list[list[Failure]]:
    return _grouped(calls, attrgetter("file", "line", "library_file", "library_line"))


def _by_call(calls: Iterable[Failure]) -> list[list[Failure]]:
    return _grouped(calls, attrgetter("op", "failed_op", "key", "dtype"))


def _grouped(calls: Iterable[Failure], key: Callable[[Failure], object]) -> list[list[Failure]]:
    groups: dict[object, list[Failure]] = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return list(groups.values())


def _call_lines(same: Sequence[Failure], ran: bool) -> Iterator[str]:
    """`same` is one call, as each of several modules made it."""
    first = same[0]
    call = first.op
    if first.key:
        call += f" on {first.key}"
    if first.dtype:
        call += f" ({first.dtype})"
    if first.failed_op != first.op:
        call += f", fails in {first.failed_op}"
    times = sum(failure.count for failure in same)
    if ran:
        yield from paragraph("Call", f"{call}: ran with {count(times, 'warning')}")
    else:
        yield from paragraph("Call", f"{call}: {count(times, 'call')}")

    among_others = len(same) > 1
    modules = [_module(failure, among_others) for failure in same if failure.module is not None]
    if modules:
        shown = ", ".join(modules[:_MODULES_SHOWN])
        if len(modules) > _MODULES_SHOWN:
            shown += f" and {len(modules) - _MODULES_SHOWN:,} more, which --json lists"
        yield from paragraph("Module", shown)
    if first.stand_in is None and not ran:
        yield from paragraph("Note", "No stand-in got past this call.")


def _module(failure: Failure, among_others: bool) -> str:
    name = failure.module or "the model itself"
    if not among_others:
        return f"{name} ({failure.module_type})"
    if failure.count > 1:
        return f"{name} (x{failure.count:,})"
    return name


def _cause_lines(failure: Failure) -> Iterator[str]:
    if len(failure.causes) == 1:
        yield from paragraph("Cause", failure.cause)
        return
    label = "Cause"
    for cause in failure.causes:
        yield from paragraph(label, described(cause))
        label = "Or"


def _remedy_lines(failure: Failure, number: int, advised: dict[_Advised, int]) -> Iterator[str]:
    """The remedies for the whole model come first, and are printed only once."""
    own = tuple((remedy.text, remedy.code) for remedy in failure.remedies)
    if own and own in advised:
        yield from paragraph("Remedy", f"As for [{advised[own]}].")
        return
    nearest = max(advised, key=partial(_in_common, own), default=())
    shared = _in_common(own, nearest)
    if shared == 1:
        yield from paragraph("Remedy", f"The first remedy of [{advised[nearest]}].")
    elif shared:
        yield from paragraph("Remedy", f"The first {shared} remedies of [{advised[nearest]}].")
    for remedy in failure.remedies[shared:]:
        yield from labelled("Remedy", remedy_lines(remedy, WIDTH - LABEL_WIDTH))
    advised.setdefault(own, number)


def _in_common(one: _Advised, other: _Advised) -> int:
    """How many remedies both lists start with."""
    shared = 0
    for ours, theirs in zip(one, other, strict=False):
        if ours != theirs:
            break
        shared += 1
    return shared
