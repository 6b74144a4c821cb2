"""Formats a forecast: its verdict and warnings, each failing operator, and the rest in groups."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from probe_matrix.core.status import Status, Word
from probe_matrix.core.text import count
from probe_matrix.output.check.lines import join_blocks, library_line, paragraph, users_line, wrap
from probe_matrix.output.check.under import under_text
from probe_matrix.output.explain import LABEL_WIDTH, WIDTH, labelled
from probe_matrix.tracing.answers import Answer, Forecast, Verdict
from probe_matrix.tracing.tracer.events import CallSite

_OPERATORS_SHOWN = 4
_SUMMARIES = {
    Verdict.FAILS: "it would fail",
    Verdict.UNKNOWN: "unknown",
    Verdict.RUNS: "every operator that it used runs there",
}


class _Label(Word):
    """The verdict, or the word for what is known of an operator whose verdict is unknown."""

    FAILS = "fails"
    UNKNOWN = "unknown"
    RUNS = "runs"
    CPU_ONLY = "CPU only"
    ACCEPTED = "accepted"
    TESTED = "tested"


def forecast_text(forecast: Forecast) -> str:
    if forecast.under:
        return under_text(forecast, forecast.under)
    lines = [f"On {_where(forecast)}: {_summary(forecast)}."]
    for warning in forecast.warnings:
        lines += paragraph("Warning", _sentence(warning))
    for note in _notes(forecast):
        lines += paragraph("Note", _sentence(note))
    for deprecation in forecast.deprecations:
        lines += paragraph("Warning", f"Deprecated: {deprecation.message}")
        lines += paragraph("", f"for {_some(deprecation.ops)}")
        lines += labelled("", _first_call(deprecation.place))
    running, loading = _running_and_loading(forecast)
    lines += _answer_lines(running, forecast)
    if loading:
        lines.append("Only to construct, load or quantize the model:")
        lines += _answer_lines(loading, forecast)
    return join_blocks([lines])


def _running_and_loading(forecast: Forecast) -> tuple[list[Answer], list[Answer]]:
    running = [answer for answer in forecast.operators if not answer.loading]
    loading = [answer for answer in forecast.operators if answer.loading]
    return running, loading


def _where(forecast: Forecast) -> str:
    parts = []
    if forecast.device:
        parts.append(forecast.device)
    if forecast.torch:
        parts.append(f"torch {forecast.torch}")
    return " with ".join(parts)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."


def _summary(forecast: Forecast) -> str:
    if forecast.accepted and forecast.verdict is Verdict.UNKNOWN:
        summary = "a dry run accepted every call. No kernel ran, so no result was checked"
    elif forecast.tested:
        summary = "PyTorch's own tests list every operator in its dtype. None was run here"
    else:
        summary = _verdict_with_tally(forecast)
    if forecast.deprecations:
        summary += ". Some of it is deprecated"
    return summary


def _verdict_with_tally(forecast: Forecast) -> str:
    verdict = _SUMMARIES[forecast.verdict]
    if forecast.verdict is Verdict.RUNS and forecast.loading is Verdict.UNKNOWN:
        verdict = "every operator of the running model runs there, but not all of loading is known"
    running, loading = _running_and_loading(forecast)
    tally = f"operators: {_tally(running)}"
    if loading:
        tally += f"; loading: {_tally(loading)}"
    return f"{verdict} ({tally})"


def _tally(answers: Iterable[Answer]) -> str:
    counts = Counter(map(_label, answers))
    return ", ".join(f"{label} {number}" for label, number in counts.items()) or "none"


def _some(ops: Sequence[str]) -> str:
    shown = ", ".join(ops[:_OPERATORS_SHOWN])
    if len(ops) > _OPERATORS_SHOWN:
        return f"{shown} and {len(ops) - _OPERATORS_SHOWN} more"
    return shown


def _notes(forecast: Forecast) -> list[str]:
    run = forecast.dry_run
    if run is None or forecast.accepted:
        return list(forecast.notes)
    counts = [f"accepted {run.accepted:,}"]
    if run.rejected:
        counts.append(f"rejected {run.rejected:,}")
    if undecided := run.calls - run.accepted - run.rejected:
        counts.append(f"has no verdict on {undecided:,}")
    outcome = counts.pop()
    if counts:
        outcome = f"{', '.join(counts)} and {outcome}"
    return [*forecast.notes, f"of {count(run.calls, 'distinct call')}, a dry run {outcome}"]


def _label(answer: Answer) -> _Label:
    if answer.cpu_only:
        return _Label.CPU_ONLY
    if answer.is_accepted:
        return _Label.ACCEPTED
    if answer.is_tested:
        return _Label.TESTED
    return _Label(answer.verdict.value)


def _answer_lines(answers: Sequence[Answer], forecast: Forecast) -> list[str]:
    lines = []
    groups: dict[tuple[_Label, str], list[Answer]] = defaultdict(list)
    for answer in answers:
        if answer.verdict is Verdict.FAILS:
            lines += paragraph("fails", f"{_target(answer)}: {_grounds(answer)}")
            lines += labelled("", _call_site(answer.place, forecast))
        else:
            groups[_label(answer), _grounds(answer)].append(answer)
    for (label, grounds), group in groups.items():
        lines += paragraph(label.value, f"{grounds}:")
        if label is _Label.UNKNOWN:
            lines += _operators_by_place(group, forecast)
        else:
            lines += _operator_lines(group)
    return lines


def _operators_by_place(answers: Iterable[Answer], forecast: Forecast) -> Iterator[str]:
    """The reader has to look into an unknown operator, and so is told where it is called."""
    by_place: dict[CallSite, list[Answer]] = defaultdict(list)
    for answer in answers:
        by_place[answer.place].append(answer)
    for place, group in by_place.items():
        yield from _operator_lines(group)
        yield from labelled("", [f"    {line}" for line in _call_site(place, forecast)])


def _operator_lines(answers: Iterable[Answer]) -> list[str]:
    by_target: dict[str, list[str]] = defaultdict(list)
    for answer in answers:
        target = f"{answer.key} {answer.dtype}" if answer.key else "Python"
        by_target[target].append(answer.op)
    lines = []
    for target, ops in by_target.items():
        lines += wrap(f"{target}: {', '.join(ops)}", WIDTH - LABEL_WIDTH - 2, indent="  ")
    return labelled("", [f"  {line}" for line in lines])


def _target(answer: Answer) -> str:
    if answer.key:
        return f"{answer.op} on {answer.key} ({answer.dtype})"
    return answer.op  # A Python name.


def _grounds(answer: Answer) -> str:
    if answer.evidence is None or answer.status in (Status.INCONCLUSIVE, Status.NOT_APPLICABLE):
        return answer.reason
    return f"{answer.reason} (evidence: {answer.evidence})"


def _call_site(place: CallSite, forecast: Forecast) -> list[str]:
    """A dry run judges one call, so its source is shown. The record judges all of an operator's."""
    if forecast.dry_run is None:
        return _first_call(place)
    lines = [users_line(place, with_source=True), library_line(place, with_source=True)]
    if place.module:
        lines.append(f"in {place.module} ({place.module_type})")
    return [line for line in lines if line]


def _first_call(place: CallSite) -> list[str]:
    where = []
    if outer := users_line(place, with_source=False):
        where.append(f"at {outer}")
    if place.module:
        where.append(f"in {place.module}")
    lines = []
    if where:
        lines.append(" ".join(where))
    if inner := library_line(place, with_source=False):
        lines.append(f"by {inner}")
    if lines:
        lines[0] = f"first called {lines[0]}"
    return lines
