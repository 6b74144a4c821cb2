"""Predicts whether a model runs on another device or release.

On CUDA, in the script's own release, a dry run tries the model's own calls. Anywhere else its
operators are looked up in the record.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from probe_matrix.core.keys import DEVICES, key_named
from probe_matrix.core.status import Evidence
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.core.versions import minor_of, pick_release
from probe_matrix.store.record import Record
from probe_matrix.tracing import tried
from probe_matrix.tracing.answers import Answer, Forecast, Verdict
from probe_matrix.tracing.deprecations import deprecations
from probe_matrix.tracing.dryrun import NoDryRun, Tried, dry_run
from probe_matrix.tracing.findings import Findings
from probe_matrix.tracing.lacking import lacking_names, unless_guarded
from probe_matrix.tracing.pythonapi import read_python_api
from probe_matrix.tracing.recorded import RecordedRelease, moves, recorded_answer, value_warnings
from probe_matrix.tracing.tracer.events import Branch, CallSite, Phase, Used

_BRANCHES = {
    Branch.IS_CUDA: "asks whether a tensor is on CUDA, so it may make other calls there",
    Branch.AUTOCAST: (
        "asks for CUDA's autocast, which is off without a GPU, so its calls would have other dtypes"
        ' there. To have those tried, check it with torch.autocast("cpu", dtype=...)'
    ),
}


def parse_device(text: str) -> str:
    name = text.strip().lower().partition(":")[0]
    if name not in DEVICES:
        raise unknown("device", text, DEVICES)
    return name


def look_ahead_by_name(
    report: Findings, device: object, release: str | None, try_calls: bool
) -> Forecast:
    if release is not None and not isinstance(release, str):
        raise InputError(f"name the release as a string, not {release!r}: 2.10 would be 2.1")
    record = Record()
    full_number = pick_release(release, record.releases()) if release is not None else None
    # `str` also takes a `torch.device`.
    device_type = parse_device(str(device)) if device is not None else None
    return look_ahead(report, device_type, full_number, record, try_calls)


def look_ahead(
    report: Findings, device: str | None, release: str | None, record: Record, try_calls: bool
) -> Forecast:
    """`release` is the full number of a recorded release, or None for the script's own."""
    own, home = _own_release(report, record)
    target = release or home or record.find("latest")
    same_release = (release or own) == own
    needs = [need for need in report.operators if _counts(need, device)]
    needs += [need for need in report.set_up if not moves(need, device)]
    here, there = RecordedRelease(record, home, needs), RecordedRelease(record, target, needs)
    answers = [recorded_answer(need, device, here, there, same_release) for need in needs]
    unlisted = _unlisted_failures(report, device)
    warnings = [*_packing_warnings(report, device), *report.gaps]
    warnings += value_warnings(needs, device, there)
    warnings += _script_warnings(report, needs, device, same_release)
    deprecated = tuple(deprecations(needs, record, there))

    notes = []
    if device == "cuda" and try_calls and report.kept.calls:
        try:
            if not same_release:
                raise NoDryRun(f"it needs that release, and the script ran on torch {own}")
            if any(key_named(need.key).device == "cuda" for need in needs):
                raise NoDryRun("the script uses a real GPU")
            calls = dry_run(report.kept)
        except NoDryRun as why:
            notes.append(f"the answers are from the record, since there was no dry run: {why}")
        else:
            # Another release's record says too little to hold against the model's own calls.
            forecast = _from_dry_run(own, calls, answers if home else [], unlisted, warnings)
            return replace(forecast, deprecations=deprecated)

    if device not in (None, "cpu"):
        warnings += tried.left_behind_warnings(report.kept.calls)
    if own and not release and not home:
        instead = f", so this is the answer for {target}" if target else ""
        warnings.append(f"the record has no torch {own}{instead}")
    if release and own and minor_of(own) != minor_of(release):
        api = read_python_api(record.folder)
        unlisted_releases = [each for each in map(minor_of, (own, release)) if each not in api]
        if not api:
            notes.append("this record lists no Python names, so only operators were looked up")
        elif unlisted_releases:
            warnings.append(f"the record does not list the Python names of {unlisted_releases[0]}")
        else:
            answers += lacking_names(report.names, api[minor_of(own)], api[minor_of(release)])
    answers = [unless_guarded(answer, report.names) for answer in answers]
    operators = _distinct([*answers, *unlisted])
    return Forecast(device, target, operators, tuple(warnings), None, tuple(notes), deprecated)


def _from_dry_run(
    release: str,
    calls: Sequence[Tried],
    recorded: Sequence[Answer],
    unlisted: Sequence[Answer],
    warnings: Sequence[str],
) -> Forecast:
    from_record = _distinct(recorded)
    answers = tried.answers_for(calls, from_record)
    summary = tried.summary_of(calls)
    ran_on_a_gpu = {answer.verdict for answer in from_record} == {Verdict.RUNS}
    if ran_on_a_gpu and summary.accepted == summary.calls:
        answers = list(from_record)
    # Such as `numpy` on bfloat16, which the dry run may have an answer for.
    failed = {answer.op for answer in answers if answer.verdict is Verdict.FAILS}
    answers += [answer for answer in unlisted if answer.op not in failed]
    all_warnings = (*warnings, *tried.autocast_warnings(calls))
    return Forecast("cuda", release, _distinct(answers), all_warnings, summary)


def failing_only_in_the_record(report: Findings, record: Record) -> list[Used]:
    """The calls that ran, although the probe of their operator fails in the same release."""
    here = RecordedRelease(record, _own_release(report, record)[1], report.operators)
    ran = (need for need in report.operators if need.ran)
    return [need for need in ran if here.read(need, need.key, True).verdict is Verdict.FAILS]


def _own_release(report: Findings, record: Record) -> tuple[str, str | None]:
    """The release that ran the script, and the recorded release that represents it."""
    own = report.torch.partition("+")[0] if report.torch else ""
    return own, record.find(own) or record.find(minor_of(own))


def _counts(need: Used, device: str | None) -> bool:
    """Whether to look it up. `convert` packs weights on the CPU, wherever the model runs later."""
    return not (moves(need, device) and (need.stays or "prepack" in need.op))


def _packing_warnings(report: Findings, device: str | None) -> list[str]:
    on_cpu = [need for need in report.operators if key_named(need.key).device == "cpu"]
    packed = [need for need in on_cpu if need.packed and moves(need, device)]
    if not packed:
        return []
    if all("prepack" in need.op for need in packed):
        return [
            "the script packs quantized weights, as convert does, which was not looked into for"
            f" {device}. Move the model to the CPU before convert"
        ]
    engines = ", ".join(sorted({need.engine for need in packed if need.engine}))
    return [
        f"the model's weights are packed for a CPU engine{f' ({engines})' if engines else ''}."
        f" Moving the model to {device} does not move them, whatever kernels exist there"
    ]


def _script_warnings(
    report: Findings, needs: Sequence[Used], device: str | None, same_release: bool
) -> list[str]:
    """Why the script may need more there than the operators that were seen."""
    warnings = []
    elsewhere = [need for need in needs if moves(need, device) or not same_release]
    if subclasses := sorted({need.subclass for need in elsewhere if need.subclass}):
        warnings.append(
            f"the model uses a tensor subclass ({', '.join(subclasses)}) that implements operators"
            " itself, and the answers below are for plain tensors"
        )
    if device == "cuda":
        for each in report.kept.branches:
            warnings.append(f"{tried.line_of(each.place)} {_BRANCHES[each.branch]}")
    if report.error:
        warnings.append("the script did not finish, so it may need more operators")
    return list(dict.fromkeys(warnings))


def _unlisted_failures(report: Findings, device: str | None) -> list[Answer]:
    """Failures with no operator to look up: outside the dispatcher, or without a stand-in."""
    listed = {need.op for need in report.operators if not need.ran}
    return [
        Answer(
            failure.op,
            _moved(failure.key, device),
            failure.dtype,
            None,
            Verdict.UNKNOWN,
            "it fails here, and was not looked up",
            failure.place,
        )
        for failure in report.failures
        if failure.op not in listed
    ]


def _moved(key: str, device: str | None) -> str:
    """The key of a tensor subclass is the same on every device."""
    return key_named(key).on(device).name if device and key_named(key).device in DEVICES else key


def _distinct(answers: Iterable[Answer]) -> tuple[Answer, ...]:
    """The worst answer for each operator, key and dtype, worst first.

    A dry run judges each call by itself, so each line at which it rejects one has an answer. An
    operator's answer for loading is left out if the running model has the same.
    """
    distinct: dict[object, Answer] = {}
    for answer in sorted(answers, key=_rank):
        running = distinct.get((answer.op, answer.key, answer.dtype, False))
        if answer.loading and running and running.verdict is answer.verdict:
            continue
        target = answer.op, answer.key, answer.dtype, answer.loading
        first = distinct.setdefault(target, answer)
        is_rejected = answer.verdict is Verdict.FAILS and answer.evidence is Evidence.DRY_RUN
        if is_rejected and _line(answer.place) != _line(first.place):
            distinct.setdefault((target, _line(answer.place)), answer)
    return tuple(distinct.values())


def _rank(answer: Answer) -> tuple[int, bool, str, str, int]:
    is_promising = answer.is_accepted or answer.is_tested
    worst_first, phase = list(Verdict).index(answer.verdict), list(Phase).index(answer.phase)
    return worst_first, is_promising, answer.op, answer.key, phase


def _line(place: CallSite) -> CallSite:
    return replace(place, module=None, module_type=None)
