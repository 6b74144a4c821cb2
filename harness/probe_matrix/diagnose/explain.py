"""Diagnoses each PyTorch error in a text, a log or an exception."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

from probe_matrix.core.opnames import base_name
from probe_matrix.core.results import gc_paused
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import release_named
from probe_matrix.diagnose.facts import Symptom, facts_of
from probe_matrix.diagnose.kernels import operators_of
from probe_matrix.diagnose.recorded import RecordedFacts, best_known, callers, look_up
from probe_matrix.diagnose.remedies import Advice, Cause, Remedy, advice_for
from probe_matrix.diagnose.rulebook import rulebook
from probe_matrix.diagnose.sentences import (
    ASSUMED_KEY,
    history_text,
    probe_command,
    runs_on_text,
    upgrade_advice,
    upgrade_by_callers,
)
from probe_matrix.diagnose.transformed import look_up_transformed
from probe_matrix.errors.logs import decode, find_errors
from probe_matrix.errors.wordings import ErrorKind, Frame, LoggedError
from probe_matrix.lookup.availability import availability_now
from probe_matrix.lookup.names import recorded_spelling
from probe_matrix.store.record import Record

# Each look-up reads from every recorded release, and a log of a test suite can name hundreds.
MAX_LOOK_UPS = 25
_NOT_LOOKED_UP = f"Unknown: only the first {MAX_LOOK_UPS} errors are looked up. Explain it alone."
_INSTALLED = re.compile(r"(?:site|dist)-packages[\\/]+(\w+)")


@dataclass(frozen=True)
class Diagnosis:
    """docs/explain.md describes each field."""

    kind: ErrorKind
    op: str | None
    key: str | None
    dtype: str | None
    kernel: str | None
    count: int
    frame: Frame | None
    cause: str
    causes: tuple[Cause, ...]
    remedies: tuple[Remedy, ...]
    notes: tuple[str, ...]
    kernel_keys: tuple[str, ...]
    reached_by: tuple[str, ...] = ()
    callers: tuple[str, ...] = ()
    callers_release: str | None = None
    recorded_op: str | None = None
    history: str | None = None
    runs_on: str | None = None
    upgrade_helps: bool | None = None
    upgrade: str | None = None
    command: str | None = None
    feature: str | None = None
    function: str | None = None
    device_assumed: bool = False
    under: str | None = None
    transformed: str | None = None

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        for cause in data["causes"]:
            del cause["upgrade"], cause["upgrade_helps"]
        plain = {name: list(v) if isinstance(v, tuple) else v for name, v in data.items()}
        return {**plain, "kind": str(self.kind)}


def explain(
    text_or_exception: str | bytes | BaseException,
    *,
    release: str | None = None,
    record: Record | None = None,
) -> list[Diagnosis]:
    """One diagnosis for each distinct error, in order, and none for a text without one.

    `release` is the torch version that raised them, if you know it.
    """
    source = text_or_exception
    if isinstance(source, BaseException):
        import traceback

        chunks: Iterable[str] = traceback.format_exception(source)
    elif isinstance(source, bytes):
        chunks = decode([source])
    elif isinstance(source, str):
        chunks = [source]
    else:
        raise InputError(f"explain takes a text or an exception, not {type(source).__name__}")
    return explain_log(chunks, release=release_named(release), record=record)


def explain_log(
    chunks: Iterable[str], *, release: str | None = None, record: Record | None = None
) -> list[Diagnosis]:
    known = record or Record()

    @cache
    def names() -> set[str]:
        return {*known.operators(), *map(base_name, known.operators())}

    sightings = find_errors(chunks, lambda name: name in names())
    return [
        _diagnose(sighting, _symptom(sighting, release), known if number < MAX_LOOK_UPS else None)
        for number, sighting in enumerate(sightings)
    ]


def _symptom(sighting: LoggedError, release: str | None) -> Symptom:
    error, frame = sighting.error, sighting.frame
    installed = _INSTALLED.search(frame.file) if frame else None
    return Symptom(
        error.kind,
        error.op,
        error.op,
        error.key,
        error.dtype,
        error.wording,
        error.kernel,
        error.kernel_keys,
        sighting.clues,
        frame.source if frame else None,
        installed[1] if installed else None,
        release or sighting.release,
        error.feature,
        error.function,
        error.wants,
        error.under,
    )


@gc_paused()
def _diagnose(sighting: LoggedError, symptom: Symptom, record: Record | None) -> Diagnosis:
    # Do not correct the name of a missing operator: the misspelling may be the cause.
    exists = symptom.kind != ErrorKind.NO_OPERATOR and facts_of(symptom)["origin"] == "torch"
    if record and symptom.op and exists:
        op = recorded_spelling(symptom.op, record)
        symptom = replace(symptom, op=op, failed_op=op)
    recorded = look_up(symptom, record) if record else None
    transformed = look_up_transformed(symptom, record) if record else None
    advice = advice_for(symptom, recorded, transformed)
    diagnosis = Diagnosis(
        sighting.error.kind,
        base_name(recorded.op) if recorded and symptom.function and not symptom.op else symptom.op,
        symptom.key,
        symptom.dtype,
        symptom.kernel,
        sighting.count,
        sighting.frame,
        advice.cause,
        advice.causes,
        advice.remedies,
        advice.notes,
        symptom.kernel_keys,
        _reached_by(symptom, advice),
        feature=symptom.feature,
        function=symptom.function,
        device_assumed=sighting.error.device_is_assumed,
        under=symptom.under,
        transformed=transformed.text() if transformed else None,
    )
    if record is None:
        return replace(diagnosis, upgrade=_NOT_LOOKED_UP)
    diagnosis = _with_record(diagnosis, symptom, recorded, record)
    # The checks cover more releases than the transforms do, so their answer comes first.
    has_fix = bool(recorded and recorded.history.fix_for(symptom))
    is_answered = diagnosis.upgrade_helps is not None or has_fix
    if transformed and not is_answered and not advice.causes[0].upgrade:
        helps, upgrade = transformed.upgrade(symptom)
        return replace(diagnosis, upgrade_helps=helps, upgrade=upgrade)
    return diagnosis


def _reached_by(symptom: Symptom, advice: Advice) -> tuple[str, ...]:
    if symptom.under:
        return ()  # A transform reaches an operator in other ways than eager mode does.
    allocation_alone = symptom.name == "empty_strided" and symptom.key != "QuantizedCPU"
    copying = ["q.to(device)"] if advice.causes[0].id == "quantized-copy" else []
    return () if allocation_alone else (*copying, *rulebook().reached_by.get(symptom.op or "", ()))


def _with_record(
    diagnosis: Diagnosis, symptom: Symptom, recorded: RecordedFacts | None, record: Record
) -> Diagnosis:
    is_inner = symptom.op and not symptom.check
    release, leading = callers(symptom, recorded, record) if recorded and is_inner else ("", [])
    if recorded and symptom.kernel and recorded.op in operators_of(symptom.kernel):
        sharing = tuple(map(base_name, operators_of(symptom.kernel)))
        diagnosis = replace(diagnosis, reached_by=sharing)
    is_assumed = diagnosis.device_assumed or bool(recorded and recorded.key and not symptom.key)
    if upgrade := diagnosis.causes[0].upgrade:
        helps = diagnosis.causes[0].upgrade_helps
    else:
        helps, upgrade = _upgrade(symptom, recorded, leading, record)
        if recorded and is_assumed:
            upgrade += ASSUMED_KEY.format(key=recorded.key)
    if recorded is None:
        is_extension = facts_of(symptom)["origin"] == "extension"
        command = probe_command(symptom, is_extension) if symptom.is_recorded else None
        return replace(diagnosis, upgrade_helps=helps, upgrade=upgrade, command=command)
    return replace(
        diagnosis,
        callers=tuple(best_known(leading, recorded.op)),
        callers_release=release if leading else None,
        recorded_op=recorded.op,
        history=history_text(symptom, recorded),
        runs_on=runs_on_text(symptom, recorded),
        upgrade_helps=helps,
        upgrade=upgrade,
        device_assumed=is_assumed,
    )


def _upgrade(
    symptom: Symptom, recorded: RecordedFacts | None, leading: list[str], record: Record
) -> tuple[bool | None, str]:
    history = recorded.history if recorded else None
    if history and leading and symptom.key and history.depends_on_caller(symptom):
        now = availability_now(leading, symptom.key, record)
        return upgrade_by_callers(leading, symptom.key, now, history.newest)
    return upgrade_advice(symptom, history)
