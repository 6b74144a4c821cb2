"""Formats the findings and forecasts of `check` for a terminal."""

from __future__ import annotations

import operator
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile

from probe_matrix.core.status import Status
from probe_matrix.core.text import count, printable
from probe_matrix.diagnose.remedies import described
from probe_matrix.output.explain import LABEL_WIDTH, WIDTH, labelled, remedy_lines
from probe_matrix.tracing.answers import Answer, Forecast, Verdict
from probe_matrix.tracing.findings import MEANINGLESS, Failure, Findings
from probe_matrix.tracing.tracer.events import CallSite
from probe_matrix.tracing.tracer.shared.installed import installed_path

Advised = tuple[tuple[str, str], ...]  # The text and the code of each remedy of a finding.

_MODULES_SHOWN = 24
_OPERATORS_SHOWN = 4
_SUMMARIES = {
    Verdict.FAILS: "it would fail",
    Verdict.UNKNOWN: "unknown",
    Verdict.RUNS: "every operator that it used runs there",
}


def report_text(report: Findings) -> str:
    blocks = [[_headline(report)], *_finding_blocks(report)]
    if report.calibration_warning:
        blocks.append(_wrapped("Warning", report.calibration_warning))
    if report.error:
        heading = "The run did not reach its end, so later calls were not checked:"
        blocks.append([heading, *(f"  {line}" for line in report.error.split("\n"))])
    closing = [f"Not checked: {gap}." for gap in report.gaps]
    closing += dict.fromkeys(note for failure in report.failures for note in failure.notes)
    if any(failure.stand_in for failure in report.failures):
        closing.append(MEANINGLESS)
    return _join([*blocks, closing])


def forecast_text(forecast: Forecast) -> str:
    where = " with ".join(
        filter(None, [forecast.device, forecast.torch and f"torch {forecast.torch}"])
    )
    lines = [f"On {where}: {_summary(forecast)}."]
    for label, sentences in (("Warning", forecast.warnings), ("Note", _notes(forecast))):
        for sentence in sentences:
            lines += _wrapped(label, f"{sentence[0].upper()}{sentence[1:].rstrip('.')}.")
    for each in forecast.deprecations:
        lines += _wrapped("Warning", f"Deprecated: {each.message}")
        lines += _wrapped("", f"for {_some(each.ops)}")
        lines += labelled("", _first_call(each.place))
    lines += _answer_lines([each for each in forecast.operators if not each.loading], forecast)
    if loading := [each for each in forecast.operators if each.loading]:
        lines += [
            "Only to construct, load or quantize the model:",
            *_answer_lines(loading, forecast),
        ]
    return _join([lines])


def _answer_lines(answers: Sequence[Answer], forecast: Forecast) -> list[str]:
    lines = []
    groups: dict[tuple[str, str, CallSite | None], list[Answer]] = defaultdict(list)
    for answer in answers:
        if answer.verdict is Verdict.FAILS:
            lines += _wrapped("fails", f"{_target(answer)}: {_grounds(answer)}")
            lines += labelled("", _call_site(answer, forecast))
        else:
            place = answer.place if _label(answer) == Verdict.UNKNOWN else None
            groups[_label(answer), _grounds(answer), place].append(answer)
    for label, grounds in dict.fromkeys(key[:2] for key in groups):
        lines += _wrapped(label, f"{grounds}:")
        for key, group in groups.items():
            if key[:2] == (label, grounds):
                lines += labelled("", [f"  {line}" for line in _operators_by_target(group)])
                places = _call_site(group[0], forecast) if key[2] else []
                lines += labelled("", [f"    {line}" for line in places])
    return lines


def _summary(forecast: Forecast) -> str:
    deprecated = ". Some of it is deprecated" if forecast.deprecations else ""
    if forecast.accepted and forecast.verdict is Verdict.UNKNOWN:
        return f"a dry run accepted every call. No kernel ran, so no result was checked{deprecated}"
    if forecast.tested:
        tested = "PyTorch's own tests list every operator in its dtype. None was run here"
        return tested + deprecated
    summary = _SUMMARIES[forecast.verdict]
    if forecast.verdict is Verdict.RUNS and forecast.loading is Verdict.UNKNOWN:
        summary = "every operator of the running model runs there, but not all of loading is known"
    tally = f"operators: {_tally(each for each in forecast.operators if not each.loading)}"
    if forecast.loading:
        tally += f"; loading: {_tally(each for each in forecast.operators if each.loading)}"
    return f"{summary} ({tally}){deprecated}"


def _tally(answers: Iterable[Answer]) -> str:
    counts = Counter(map(_label, answers))
    return ", ".join(f"{label} {number}" for label, number in counts.items()) or "none"


def _some(ops: Sequence[str]) -> str:
    more = f" and {len(ops) - _OPERATORS_SHOWN} more" if len(ops) > _OPERATORS_SHOWN else ""
    return ", ".join(ops[:_OPERATORS_SHOWN]) + more


def _notes(forecast: Forecast) -> list[str]:
    run = forecast.dry_run
    if run is None or forecast.accepted:
        return list(forecast.notes)
    counts = [f"accepted {run.accepted:,}"]
    if run.rejected:
        counts.append(f"rejected {run.rejected:,}")
    if undecided := run.calls - run.accepted - run.rejected:
        counts.append(f"has no verdict on {undecided:,}")
    outcome = " and ".join(filter(None, [", ".join(counts[:-1]), counts[-1]]))
    return [*forecast.notes, f"of {count(run.calls, 'distinct call')}, a dry run {outcome}"]


def _label(answer: Answer) -> str:
    """The verdict, or the word for what is known of an operator whose verdict is unknown."""
    if answer.cpu_only:
        return "CPU only"
    if answer.is_accepted:
        return "accepted"
    return "tested" if answer.is_tested else str(answer.verdict)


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
    doubts = ["part of the run was not watched"] if report.gaps else []
    if report.uncalibrated:
        doubts.append("the model is not calibrated")
    elif report.warned:
        doubts.append("PyTorch warned of missing support")
    ran = f"Every call that was watched ran{on}" if report.gaps else f"Every call ran{on}"
    return f"{ran}, but {', and '.join(doubts)}." if doubts else f"{ran}."


def _finding_blocks(report: Findings) -> Iterator[list[str]]:
    by_line: dict[tuple[bool, object], list[Failure]] = defaultdict(list)
    for ran, calls in ((False, report.failures), (True, report.warned)):
        for each in calls:
            by_line[ran, (each.file, each.line, each.library_file, each.library_line)].append(each)
    advised: dict[Advised, int] = {}
    for number, ((ran, _), group) in enumerate(by_line.items(), 1):
        place = group[0]
        lines = [
            f"[{number}] {_at(place.file, place.line, place.source) or 'Outside your own files'}"
        ]
        if place.library_file:
            inner = _at(_in_library(place.library_file), place.library_line, place.library_source)
            lines += labelled("Library", [inner])
        by_call: dict[object, list[Failure]] = defaultdict(list)
        for each in group:
            by_call[each.op, each.failed_op, each.key, each.dtype].append(each)
        for same in by_call.values():
            lines += [*_call_lines(same, ran), *_advice_lines(same[0], number, advised)]
        yield lines


def _call_lines(same: Sequence[Failure], ran: bool) -> Iterator[str]:
    first = same[0]
    inner = f", fails in {first.failed_op}" if first.failed_op != first.op else ""
    key, dtype = first.key and f" on {first.key}", first.dtype and f" ({first.dtype})"
    times = sum(failure.count for failure in same)
    outcome = f"ran with {count(times, 'warning')}" if ran else count(times, "call")
    yield from _wrapped("Call", f"{first.op}{key}{dtype}{inner}: {outcome}")
    modules = [_module(failure, len(same) > 1) for failure in same if failure.module is not None]
    if modules:
        hidden = len(modules) - _MODULES_SHOWN
        more = f" and {hidden:,} more, which --json lists" if hidden > 0 else ""
        yield from _wrapped("Module", ", ".join(modules[:_MODULES_SHOWN]) + more)
    if first.stand_in is None and not ran:
        yield from _wrapped("Note", "No stand-in got past this call.")


def _module(failure: Failure, among_others: bool) -> str:
    name = failure.module or "the model itself"
    if not among_others:
        return f"{name} ({failure.module_type})"
    return f"{name} (x{failure.count:,})" if failure.count > 1 else name


def _advice_lines(failure: Failure, number: int, advised: dict[Advised, int]) -> Iterator[str]:
    if len(failure.causes) == 1:
        yield from _wrapped("Cause", failure.cause)
    else:
        for index, cause in enumerate(failure.causes):
            yield from _wrapped("Or" if index else "Cause", described(cause))
    # The remedies for the whole model come first, and are printed only once.
    own = tuple((remedy.text, remedy.code) for remedy in failure.remedies)
    earlier = own if own in advised else max(advised, key=partial(_in_common, own), default=())
    shared = _in_common(own, earlier)
    if own and own == earlier:
        yield from _wrapped("Remedy", f"As for [{advised[earlier]}].")
    elif shared:
        first = "remedy" if shared == 1 else f"{shared} remedies"
        yield from _wrapped("Remedy", f"The first {first} of [{advised[earlier]}].")
    for remedy in failure.remedies[shared:]:
        yield from labelled("Remedy", remedy_lines(remedy, WIDTH - LABEL_WIDTH))
    advised.setdefault(own, number)


def _in_common(one: Advised, other: Advised) -> int:
    """How many remedies both lists start with."""
    return len(list(takewhile(bool, map(operator.eq, one, other))))


def _target(answer: Answer) -> str:
    return f"{answer.op} on {answer.key} ({answer.dtype})" if answer.key else answer.op


def _grounds(answer: Answer) -> str:
    if answer.evidence is None or answer.status in (Status.INCONCLUSIVE, Status.NOT_APPLICABLE):
        return answer.reason
    return f"{answer.reason} (evidence: {answer.evidence})"


def _operators_by_target(answers: Iterable[Answer]) -> Iterator[str]:
    by_target: dict[str, list[str]] = defaultdict(list)
    for answer in answers:
        by_target[f"{answer.key} {answer.dtype}" if answer.key else "Python"].append(answer.op)
    for target, ops in by_target.items():
        yield from _wrap(f"{target}: {', '.join(ops)}", WIDTH - LABEL_WIDTH - 2, "  ")


def _call_site(answer: Answer, forecast: Forecast) -> list[str]:
    """A dry run judges one call, so its source is shown. The record judges all of an operator's."""
    place = answer.place
    if forecast.dry_run is None:
        return _first_call(place)
    lines = [_at(place.file, place.line, place.source)]
    if place.library_file:
        lines.append(_at(_in_library(place.library_file), place.library_line, place.library_source))
    if place.module:
        lines.append(f"in {place.module} ({place.module_type})")
    return list(filter(None, lines))


def _first_call(place: CallSite) -> list[str]:
    at = _at(place.file, place.line, None)
    parts = [at and f"at {at}", place.module and f"in {place.module}"]
    lines = [f"first called {' '.join(filter(None, parts))}"] if any(parts) else []
    if place.library_file:
        inner = _at(_in_library(place.library_file), place.library_line, None)
        lines.append(f"by {inner}" if lines else f"first called by {inner}")
    return lines


def _at(file: str | None, line: int | None, source: str | None) -> str:
    if file is None:
        return ""
    return f"{file.removeprefix(os.getcwd() + os.sep)}:{line}" + (f": {source}" if source else "")


def _in_library(file: str) -> str:
    """`torchvision/models/resnet.py`, without the folders of the installation."""
    return str(installed_path(file) or file)


def _wrapped(label: str, text: str) -> list[str]:
    return labelled(label, _wrap(text, WIDTH - LABEL_WIDTH))


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    # Or else the wrapping would turn some control characters into spaces.
    return textwrap.wrap(
        printable(text),
        width,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _join(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(map(_without_controls, block)) for block in blocks if block)


def _without_controls(line: str) -> str:
    """Escapes control characters, since names, source lines and messages come from the script."""
    return printable(line.expandtabs(4)).replace("\n", "\\n")
