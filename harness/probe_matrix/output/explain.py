"""Diagnoses as text for a terminal."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from probe_matrix.diagnose.explain import Diagnosis
from probe_matrix.diagnose.facts import Symptom
from probe_matrix.diagnose.remedies import Remedy, described
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.output.escaping import terminal_line

WIDTH = 100
LABEL_WIDTH = 10
_GLUE = "\N{NO-BREAK SPACE}"
_CALLERS_SHOWN = 5
_IN_FULL = 5


def render(diagnoses: Sequence[Diagnosis], width: int = WIDTH, in_full: bool = False) -> str:
    """After the first few, an error gets one line, unless `in_full`."""
    shown = len(diagnoses) if in_full else _IN_FULL
    blocks = []
    for number, diagnosis in enumerate(diagnoses[:shown], 1):
        place = f"[{number}/{len(diagnoses)}] " if len(diagnoses) > 1 else ""
        blocks.append([place + headline(diagnosis), *_body(diagnosis, width)])
    if diagnoses[shown:]:
        rest = [f"  {headline(each)}: {each.causes[0].summary}" for each in diagnoses[shown:]]
        blocks.append([f"{len(rest)} more, which --all explains in full:", *rest])
    notes = dict.fromkeys(note for diagnosis in diagnoses for note in diagnosis.notes)
    if notes:
        blocks[-1] += notes
    return "\n\n".join("\n".join(map(terminal_line, block)) for block in blocks)


def headline(diagnosis: Diagnosis) -> str:
    what = diagnosis.causes[0].headline or _headline_of_kind(diagnosis)
    return what + (f" ({diagnosis.count:,} times)" if diagnosis.count > 1 else "")


def _headline_of_kind(diagnosis: Diagnosis) -> str:
    op, key = diagnosis.op, diagnosis.key
    if key and diagnosis.device_assumed:
        key += " (the error names no device, so the CPU is assumed)"
    operator = op or diagnosis.function or "An operator"
    on_key = f" on {key}" if key else ""
    kernel = f"The kernel {diagnosis.kernel}" if diagnosis.kernel else operator
    dtype = Symptom(diagnosis.kind, dtype=diagnosis.dtype, feature=diagnosis.feature).dtype_words
    headlines = {
        ErrorKind.NO_KERNEL: f"{operator} has no kernel{f' for {key}' if key else ''}",
        ErrorKind.NO_ENGINE: f"{op or 'A quantized operator'} found no engine",
        ErrorKind.DTYPE: f"{kernel} rejects {dtype}{on_key}",
        ErrorKind.BACKEND: f"{operator} is not supported{on_key}",
        ErrorKind.QUANTIZED_INPUT: "A float operator rejects a quantized tensor",
        ErrorKind.META_VALUE: "A Meta tensor has no value to read",
        ErrorKind.NO_OPERATOR: f"{operator} does not exist",
        ErrorKind.INPUT: f"{operator} rejects this kind of input{on_key}",
        ErrorKind.NO_DERIVATIVE: f"{operator} has no derivative",
        ErrorKind.DATA_DEPENDENT: f"{operator} needs the values of a tensor that has none",
        ErrorKind.CONVERTED_LAYER: "Code for a float layer was given a quantized layer",
        ErrorKind.WRONG_RESULT: "A call gave a wrong result",
        ErrorKind.FALLBACK: f"{operator} ran on the CPU" + (f" instead of {key}" if key else ""),
    }
    return headlines.get(diagnosis.kind, diagnosis.causes[0].summary)


def remedy_lines(remedy: Remedy, width: int = WIDTH) -> list[str]:
    """The remedy's text, wrapped, then its code, which is never wrapped."""
    mark = f" (Untested: {remedy.untested}.)" if remedy.untested else ""
    return [*_wrap(remedy.text + mark, width), *(f"  {line}" for line in remedy.code.splitlines())]


def _body(diagnosis: Diagnosis, width: int) -> Iterator[str]:
    width -= LABEL_WIDTH
    for label, text in _statements(diagnosis):
        if text:
            yield from labelled(label, _wrap(text, width))
    if diagnosis.command:
        lines = ["Not in the record. To probe it:", f"  {diagnosis.command}"]
        yield from labelled("Record", lines)
    for remedy in diagnosis.remedies:
        yield from labelled("Remedy", remedy_lines(remedy, width))


def _statements(diagnosis: Diagnosis) -> Iterator[tuple[str, str | None]]:
    if frame := diagnosis.frame:
        yield "Where", f"{frame.file}:{frame.line}" + (f": {frame.source}" if frame.source else "")
    if len(diagnosis.causes) == 1:
        yield "Cause", diagnosis.cause
    else:
        for number, cause in enumerate(diagnosis.causes):
            yield "Or" if number else "Cause", described(cause)
    yield "Via", _via(diagnosis)
    if diagnosis.recorded_op or diagnosis.transformed:
        recorded = diagnosis.history, diagnosis.runs_on, diagnosis.transformed
        yield "Record", " ".join(filter(None, recorded))
    elif diagnosis.kernel_keys:
        yield "Kernels", f"The error lists {', '.join(diagnosis.kernel_keys)}."
    yield "Upgrade?", diagnosis.upgrade


def _via(diagnosis: Diagnosis) -> str:
    parts = [", ".join(f"`{call}`" for call in diagnosis.reached_by)]
    if diagnosis.callers:
        hidden = len(diagnosis.callers) - _CALLERS_SHOWN
        more = f" and {hidden:,} more" if hidden > 0 else ""
        names = ", ".join(diagnosis.callers[:_CALLERS_SHOWN])
        parts.append(f"on {diagnosis.callers_release}, {names}{more}")
    calls = "; ".join(filter(None, parts))
    return f"Calls that lead to it: {calls}." if calls else ""


def labelled(label: str, lines: Iterable[str]) -> list[str]:
    return [
        (("" if index else label).ljust(LABEL_WIDTH) + line).rstrip()
        for index, line in enumerate(lines)
    ]


def _wrap(text: str, width: int) -> list[str]:
    """Code in backticks stays on one line."""
    joined = re.sub("`[^`]*`", lambda code: code[0].replace(" ", _GLUE), text)
    lines = textwrap.wrap(joined, max(width, 20), break_long_words=False, break_on_hyphens=False)
    return [line.replace(_GLUE, " ") for line in lines]
