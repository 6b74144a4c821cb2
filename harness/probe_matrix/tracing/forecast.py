"""Predicts whether a model runs on another device or release.

On CUDA, in the script's own release, a dry run tries the model's own calls. Anywhere else its
operators are looked up in the record.

Throughout, `here` is the script's own device and release, and `there` the one that is asked about.
A `device` or a `release` of None is the script's own.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from probe_matrix.core.keys import DEVICES, key_named
from probe_matrix.core.status import Evidence
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.core.versions import minor_of, pick_release
from probe_matrix.store.record import Record
from probe_matrix.tracing import caveats, tried
from probe_matrix.tracing.answers import Answer, Forecast, Verdict
from probe_matrix.tracing.deprecations import deprecations
from probe_matrix.tracing.dryrun import NoDryRun, Tried, dry_run
from probe_matrix.tracing.findings import Findings, release_in
from probe_matrix.tracing.lacking_names import lacking_names, unless_guarded
from probe_matrix.tracing.pythonapi import read_python_api
from probe_matrix.tracing.readings import RecordedRelease
from probe_matrix.tracing.recorded import moves, recorded_answer
from probe_matrix.tracing.tracer.events import CallSite, Phase, Used, packs_weights


def parse_device(text: str) -> str:
    name = text.strip().lower().partition(":")[0]
    if name not in DEVICES:
        raise unknown("device", text, DEVICES)
    return name


def look_ahead_by_name(
    report: Findings, device: object, release: str | None, try_calls: bool
) -> Forecast:
    """`look_ahead` for a device and a release as a user of the API gives them."""
    record = Record()
    if release is not None:
        if not isinstance(release, str):
            raise InputError(f"name the release as a string, not {release!r}: 2.10 would be 2.1")
        release = pick_release(release, record.releases())
    device_type = None
    if device is not None:
        device_type = parse_device(str(device))  # `str` also takes a `torch.device`.
    return look_ahead(report, device_type, release, record, try_calls)


def look_ahead(
    report: Findings, device: str | None, release: str | None, record: Record, try_calls: bool
) -> Forecast:
    """`release` is the full number of a recorded release."""
    own = release_in(report.torch) or ""
    home = _recorded_as(own, record)
    target = release or home or record.find("latest")
    same_release = (release or own) == own
    needs = _needs_on(device, report)
    here = RecordedRelease(record, home, needs)
    there = RecordedRelease(record, target, needs)

    answers = [recorded_answer(need, device, here, there, same_release) for need in needs]
    unlisted = _unlisted_failures(report, device)
    deprecated = tuple(deprecations(needs, record, there))
    warnings = [
        *caveats.of_packed_weights(report, device),
        *report.gaps,
        *caveats.of_wrong_values(needs, device, there),
        *caveats.of_unseen_calls(report, needs, device, same_release),
    ]
    notes = []

    if device == "cuda" and try_calls and report.kept.calls:
        try:
            calls = _dry_run(report, needs, same_release)
        except NoDryRun as why:
            notes.append(f"the answers are from the record, since there was no dry run: {why}")
        else:
            if home is None:
                answers = []  # Another release's record says too little to hold against them.
            return Forecast(
                device="cuda",
                torch=own,
                operators=_answers_of_dry_run(calls, answers, unlisted),
                warnings=(*warnings, *caveats.of_autocast(calls)),
                dry_run=tried.summary_of(calls),
                deprecations=deprecated,
            )

    if device not in (None, "cpu"):
        warnings += caveats.of_tensors_left_behind(report.kept.calls)
    if own and not release and not home:
        warning = f"the record has no torch {own}"
        if target:
            warning += f", so this is the answer for {target}"
        warnings.append(warning)
    if release and own and minor_of(own) != minor_of(release):
        api = read_python_api(record.folder)
        missing = [minor for minor in map(minor_of, (own, release)) if minor not in api]
        if not api:
            notes.append("this record lists no Python names, so only operators were looked up")
        elif missing:
            warnings.append(f"the record does not list the Python names of {missing[0]}")
        else:
            answers += lacking_names(report.names, api[minor_of(own)], api[minor_of(release)])
    answers = [unless_guarded(answer, report.names) for answer in answers]
    return Forecast(
        device=device,
        torch=target,
        operators=_distinct([*answers, *unlisted]),
        warnings=tuple(warnings),
        notes=tuple(notes),
        deprecations=deprecated,
    )


def failing_only_in_the_record(report: Findings, record: Record) -> list[Used]:
    """The calls that ran, although the probe of their operator fails in the same release."""
    home = _recorded_as(release_in(report.torch) or "", record)
    here = RecordedRelease(record, home, report.operators)
    return [
        need
        for need in report.operators
        if need.ran and here.read(need, need.key, any_engine=True).verdict is Verdict.FAILS
    ]


def _recorded_as(release: str, record: Record) -> str | None:
    """The recorded release that represents this one: itself, or another of its minor release."""
    return record.find(release) or record.find(minor_of(release))


def _needs_on(device: str | None, report: Findings) -> list[Used]:
    """The operators to look up. Those that the move leaves on the CPU are left out."""
    needs = []
    for need in report.operators:
        # `convert` packs weights on the CPU, wherever the model runs later.
        stays = need.stays or packs_weights(need.op)
        if not (stays and moves(need, device)):
            needs.append(need)
    return needs + [need for need in report.set_up if not moves(need, device)]


def _dry_run(report: Findings, needs: Sequence[Used], same_release: bool) -> list[Tried]:
    if not same_release:
        own = release_in(report.torch) or ""
        raise NoDryRun(f"it needs that release, and the script ran on torch {own}")
    if any(key_named(need.key).device == "cuda" for need in needs):
        raise NoDryRun("the script uses a real GPU")
    return dry_run(report.kept)


def _answers_of_dry_run(
    calls: Sequence[Tried], recorded: Sequence[Answer], unlisted: Sequence[Answer]
) -> tuple[Answer, ...]:
    from_record = _distinct(recorded)
    summary = tried.summary_of(calls)
    ran_on_a_gpu = {answer.verdict for answer in from_record} == {Verdict.RUNS}
    if ran_on_a_gpu and summary.accepted == summary.calls:
        answers = list(from_record)  # It says more than that the calls were accepted.
    else:
        answers = tried.answers_for(calls, from_record)
    # Such as `numpy` on bfloat16, which the dry run may have an answer for.
    failed = {answer.op for answer in answers if answer.verdict is Verdict.FAILS}
    answers += [answer for answer in unlisted if answer.op not in failed]
    return _distinct(answers)


def _unlisted_failures(report: Findings, device: str | None) -> list[Answer]:
    """Failures with no operator to look up: outside the dispatcher, or without a stand-in."""
    listed = {need.op for need in report.operators if not need.ran}
    return [
        Answer(
            op=failure.op,
            key=_key_of_failure(failure.key, device),
            dtype=failure.dtype,
            engine=None,
            verdict=Verdict.UNKNOWN,
            reason="it fails here, and was not looked up",
            place=failure.place,
        )
        for failure in report.failures
        if failure.op not in listed
    ]


def _key_of_failure(key: str, device: str | None) -> str:
    if device and key_named(key).device in DEVICES:
        return key_named(key).on(device).name
    return key  # That of a tensor subclass is the same on every device.


class _Subject(NamedTuple):
    """What a forecast has one answer for."""

    op: str
    key: str
    dtype: str
    loading: bool
    line: CallSite | None = None  # Set for each further line at which a dry run rejects it.


def _distinct(answers: Iterable[Answer]) -> tuple[Answer, ...]:
    """The worst answer for each operator, key and dtype, worst first.

    A dry run judges each call by itself, so each line at which it rejects one has an answer. An
    operator's answer for loading is left out if the running model has the same.
    """
    distinct: dict[_Subject, Answer] = {}
    for answer in sorted(answers, key=_rank):
        subject = _Subject(answer.op, answer.key, answer.dtype, answer.loading)
        running = distinct.get(subject._replace(loading=False))
        if answer.loading and running and running.verdict is answer.verdict:
            continue
        first = distinct.setdefault(subject, answer)
        is_rejected = answer.verdict is Verdict.FAILS and answer.evidence is Evidence.DRY_RUN
        if is_rejected and _line(answer.place) != _line(first.place):
            distinct.setdefault(subject._replace(line=_line(answer.place)), answer)
    return tuple(distinct.values())


def _rank(answer: Answer) -> tuple[int, bool, str, str, int]:
    worst_first = list(Verdict).index(answer.verdict)
    is_promising = answer.is_accepted or answer.is_tested
    running_first = list(Phase).index(answer.phase)
    return worst_first, is_promising, answer.op, answer.key, running_first


def _line(place: CallSite) -> CallSite:
    return replace(place, module=None, module_type=None)
