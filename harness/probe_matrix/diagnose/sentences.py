"""Says what the record knows of an error: its history, where it runs, and whether to upgrade."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from probe_matrix.checks.caveats import either
from probe_matrix.checks.registry import INPUTS
from probe_matrix.core.dtypes import DTYPES
from probe_matrix.core.keys import DEVICES, key_named
from probe_matrix.core.opnames import split_op
from probe_matrix.diagnose.facts import Symptom
from probe_matrix.diagnose.history import FailureHistory, last_verdict
from probe_matrix.diagnose.recorded import RecordedFacts, with_defaults
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.lookup.availability import (
    PROMISING,
    TURNED_DOWN,
    Availability,
    AvailabilityRange,
    PromisingDtypes,
)

_VERBS = {
    Availability.RUNS: "runs",
    Availability.ACCEPTED: "is accepted in a dry run",
    Availability.TESTED: "is tested by PyTorch",
    Availability.REGISTERED: "has a kernel (not run)",
    Availability.FAILS: "fails",
    Availability.REJECTED: "is rejected in a dry run",
    Availability.UNSUPPORTED: "is declared unsupported",
    Availability.UNKNOWN: "unknown",
    Availability.ABSENT: "absent",
}
_OPENINGS = {Availability.RUNS: "Runs on", Availability.REGISTERED: "Has a kernel, not run, on"}
_PROMISES = {
    Availability.ACCEPTED: "a dry run, in which no kernel runs, accepts it",
    Availability.TESTED: "PyTorch's own tests list it",
}
_SPANS_SHOWN = 5
ASSUMED_KEY = " The error names no device, so this answer is for {key}."


def history_text(symptom: Symptom, recorded: RecordedFacts) -> str | None:
    """Describes how the failing key and dtype behave in each release."""
    spans = [span for span in recorded.history.spans if span.state is not Availability.UNKNOWN]
    if not spans or symptom.kind == ErrorKind.NO_OPERATOR or not recorded.key:
        return None
    parts = [f"{_VERBS[span.state]} {_when(span)}" for span in spans[-_SPANS_SHOWN:]]
    return f"{recorded.op} on {_target(symptom, recorded)}: {'; '.join(parts)}."


def runs_on_text(symptom: Symptom, recorded: RecordedFacts) -> str | None:
    """Says with which other arguments it runs, if any are known, and where else it does."""
    elsewhere = _elsewhere_text(symptom, recorded)
    if recorded.works_with is None:
        return elsewhere
    release, arguments = recorded.works_with
    way = f"On {release} our test call does run on {recorded.key} with {either(arguments)}."
    return " ".join(filter(None, (way, elsewhere)))


def _elsewhere_text(symptom: Symptom, recorded: RecordedFacts) -> str | None:
    """Lists the dtypes that run if the dtype was at fault, and otherwise the keys that do."""
    if symptom.check:
        return None
    if symptom.is_about_dtype and recorded.dtypes:
        release = recorded.history.last_release or recorded.history.newest
        where = "there" if history_text(symptom, recorded) else f"on {recorded.key}"
        return f"On {release} it runs {where} with {', '.join(recorded.dtypes)}."
    promises = [it for it in recorded.promising if it.key == recorded.key]
    if symptom.is_about_dtype and promises:
        return _promise_text(promises[0])
    sentences, is_removed = [], bool(recorded.history.last_release)
    for state, opening in _OPENINGS.items():
        keys: dict[str, list[str]] = defaultdict(list)
        for key, span in recorded.elsewhere.items():
            if span.state is state and key != recorded.key:
                keys[_when(span) if is_removed else f"since {span.first}"].append(key)
        if keys:
            groups = (f"{', '.join(names)} {when}" for when, names in keys.items())
            sentences.append(f"{opening} {'; '.join(groups)}.")
    sentences += map(_promise_text, recorded.promising)
    return " ".join(sentences) or "The record shows it running on no other key."


def _promise_text(promise: PromisingDtypes) -> str:
    dtypes = ", ".join(promise.dtypes)
    return f"On {promise.release} {_PROMISES[promise.state]} on {promise.key} with {dtypes}."


def upgrade_advice(symptom: Symptom, history: FailureHistory | None) -> tuple[bool | None, str]:
    """Whether a later release helps (None if unknown), and a sentence that says why."""
    if not symptom.is_recorded:
        return None, "Unknown: the record does not test this."
    if history is None:
        named = symptom.op or symptom.function
        why = "the record has nothing on it" if named else "the text names no operator"
        return None, f"Unknown: {why}."
    last, newest = history.spans[-1], history.newest
    if history.is_removed_later(symptom):
        return None, f"Not to the newest release. It is absent from {last.first} on."
    if symptom.kind == ErrorKind.NO_OPERATOR and history.last_release:
        return False, f"No. It is absent from {last.first} on."
    if fix := history.fix_for(symptom):
        if fix.state is Availability.ACCEPTED:
            return None, f"Probably. A dry run accepts it from {fix.first}; no kernel ran."
        if fix.state is Availability.RUNS:
            return True, f"Yes. It runs from {fix.first} to {newest}."
        return None, f"Probably. It has a kernel from {fix.first}, which was not run."
    if last.state is Availability.FAILS:
        return False, f"No. It still fails on {newest}, the newest recorded release."
    if last.state is Availability.REJECTED:
        return False, f"No. A dry run still rejects it on {newest}, the newest recorded release."
    tried = last_verdict(history.spans)
    if tried.state in TURNED_DOWN:
        later = "" if tried is last else ", and later releases were not tried"
        return None, f"Probably not. It {_VERBS[tried.state]} on {tried.last}{later}."
    if last.state is Availability.ABSENT:
        return None, f"Unknown: the operator is absent from {last.first} on."
    if tried.state in PROMISING:
        return None, (
            f"Unknown: it {_VERBS[tried.state]} on {tried.last}, so an older release, "
            "your build or your arguments may be at fault."
        )
    if last.state is Availability.UNKNOWN:
        return None, f"Unknown: the record has no verdict on this for {newest}."
    return None, (
        f"Unknown: in the record it {_VERBS[last.state]} from {last.first}, so an older release, "
        "your build or your arguments may be at fault."
    )


def probe_command(symptom: Symptom, is_extension: bool) -> str | None:
    if not symptom.op or symptom.feature == "subclass":
        return None
    words = ["pytest", "--probe-matrix", f"--probe-op={symptom.op}"]
    if symptom.key and key_named(symptom.key).device in DEVICES:
        words.append(f"--probe-key={symptom.key}")
    if symptom.is_about_dtype and symptom.dtype in DTYPES:
        words.append(f"--probe-dtype={symptom.dtype}")
    if is_extension:
        namespace = split_op(symptom.op)[0]
        module = namespace if namespace in ("torchvision", "torchaudio") else "MODULE"
        words.append(f"--probe-import={module}")
    return shlex.join(words)


def upgrade_by_callers(
    callers: Sequence[str], key: str, now: Mapping[str, Availability], newest: str
) -> tuple[bool | None, str]:
    """The same for an error in an inner operator. `now` has how its callers fare in `newest`."""
    states = [now.get(op) for op in callers]
    running, accepted = states.count(Availability.RUNS), states.count(Availability.ACCEPTED)
    if accepted and not running:
        return None, (
            f"It depends on your call: a dry run on {newest} accepts {accepted} of the "
            f"{len(callers)} that lead here. Look yours up with "
            f"`probe-matrix show NAME --key {key}`."
        )
    if not running:
        return False, f"No. None of the calls that lead here runs on {newest}."
    if running == len(callers):
        return True, f"Yes. Every call that leads here runs on {newest}."
    return None, (
        f"It depends on your call: {running} of the {len(callers)} that lead here run on {newest}. "
        f"Look yours up with `probe-matrix show NAME --key {key}`."
    )


def _target(symptom: Symptom, recorded: RecordedFacts) -> str:
    key, symptom = recorded.key or "this key", with_defaults(symptom)
    if symptom.check:
        return f"{key} with {INPUTS.get(symptom.check, 'a backward pass')}"
    return f"{key} with {symptom.dtype_words}" if symptom.is_about_dtype else key


def _when(span: AvailabilityRange) -> str:
    return f"on {span.first}" if span.first == span.last else f"from {span.first} to {span.last}"
