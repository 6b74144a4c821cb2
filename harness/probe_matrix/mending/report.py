"""What `mend` did and measured, as data and as text. docs/mend.md describes the fields."""

from __future__ import annotations

import html
import json
import re
import textwrap
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from typing import Any, Iterable, Sequence

from probe_matrix.core.status import Word
from probe_matrix.core.text import count, one_line, shown_path

_WIDTH, _LABEL_WIDTH = 100, 10
_NAMES_SHOWN = 8


class MendWarning(UserWarning):
    """`mend` gained nothing, or its result took a path that calibration never took."""


class Route(Word):
    REPAIR = "repair"
    FX = "fx"
    EAGER = "eager"
    DYNAMIC = "dynamic"
    TORCHAO = "torchao"


class RouteEnd(Word):
    CHOSEN = "chosen"
    SLOWER = "slower"
    TIED = "tied"
    NO_GAIN = "no-gain"
    INACCURATE = "inaccurate"
    FAILED = "failed"
    UNFIT = "unfit"
    MISSING = "missing"


class Repair(Word):
    EQUIVALENT = "equivalent"
    FLOAT = "float"
    QUANTIZE = "quantize"
    NARROW = "narrow"
    WRONG = "wrong"
    OBSERVE = "observe"
    SKIP = "skip"
    CONTIGUOUS = "contiguous"
    WEIGHT = "weight"
    QPARAMS = "qparams"


class FloatReason(Word):
    SENSITIVE = "sensitive"
    NOT_RUN = "not-run"
    OPTED_OUT = "opted-out"
    NOT_CONVERTED = "not-converted"


_ENDS = {
    RouteEnd.CHOSEN: "chosen",
    RouteEnd.SLOWER: "slower than the chosen route",
    RouteEnd.TIED: "as fast as the chosen route, but less accurate",
    RouteEnd.NO_GAIN: "not faster than float",
    RouteEnd.INACCURATE: "below min_sqnr",
    RouteEnd.FAILED: "failed",
    RouteEnd.UNFIT: "does not fit",
    RouteEnd.MISSING: "missing",
}
_REPAIRS = {
    Repair.EQUIVALENT: "{call} is now {op}",
    Repair.FLOAT: "{call} runs in float",
    Repair.QUANTIZE: "the input of {call} is quantized first",
    Repair.NARROW: "the input of {call} is cut to seven bits, as eight overflow on this CPU",
    Repair.WRONG: (
        "{call} gives wrong results in this torch, so it runs in float (if convert also damaged its"
        " weight, only mending the float model helps)"
    ),
    Repair.OBSERVE: "{call} had no output scale, so one was observed",
    Repair.SKIP: "a QuantStub that has no scale, or gets integers, passes its input on",
    Repair.CONTIGUOUS: "{call} gets a contiguous copy of its input",
    Repair.WEIGHT: "a converted layer's weight is read as a float tensor",
    Repair.QPARAMS: "{call} of a float tensor is answered from the tensor's own range",
}
_FLOAT_REASONS = {
    FloatReason.SENSITIVE: "most sensitive to quantization",
    FloatReason.NOT_RUN: "never called in calibration",
    FloatReason.OPTED_OUT: "qconfig is None",
    FloatReason.NOT_CONVERTED: "not converted on this route",
}


@dataclass(frozen=True)
class ChangedCall:
    call: str
    repair: Repair
    op: str | None  # The quantized operator that now makes the call.
    module: str
    module_type: str
    file: str
    line: int
    source: str

    def __str__(self) -> str:
        text = _REPAIRS[Repair.EQUIVALENT if self.op else self.repair]
        return text.format(call=self.call, op=self.op)


@dataclass(frozen=True)
class FloatLayer:
    module: str
    module_type: str
    reason: FloatReason


@dataclass(frozen=True)
class RouteResult:
    route: Route
    end: RouteEnd
    detail: str = ""
    sqnr: float | None = None
    time_ms: float | None = None
    time_ratio: float | None = None
    size_bytes: int | None = None
    float_layers: int = 0  # How many sensitive layers were left in float.


@dataclass(frozen=True)
class SourceEdit:
    """Put `new` in place of `old`, and the `setup` lines in the `__init__` of the same class.

    With no `old`, `new` is a line to run on the float model before `prepare`.
    """

    file: str
    line: int
    old: str
    new: str
    setup: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class MendReport:
    """Says what `mend` changed, and what that costs. Print it to read it."""

    ok: bool
    route: Route | None
    torch: str
    engine: str
    time_ms: float
    size_bytes: int
    calibration_inputs: int
    held_out_inputs: int = 0
    sqnr: float | None = None
    min_sqnr: float | None = None
    float_time_ms: float | None = None
    float_size_bytes: int | None = None
    device: str = "cpu"
    moved_from: str | None = None
    routes: tuple[RouteResult, ...] = ()
    changes: tuple[ChangedCall, ...] = ()
    float_layers: tuple[FloatLayer, ...] = ()
    edits: tuple[SourceEdit, ...] = ()
    unedited_calls: int = 0
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        if fields["min_sqnr"] in (float("inf"), float("-inf")):
            fields["min_sqnr"] = None
        return dict(json.loads(json.dumps(fields)))

    @property
    def headline(self) -> str:
        if self.route is None:
            return (
                f"Not quantized: no route is both faster than float and accurate to"
                f" {self.min_sqnr:g} dB. The result is a copy of the float model."
            )
        if self.sqnr is None or self.float_time_ms is None or self.min_sqnr is None:
            changed = count(len(self.changes), "call")
            return (
                f"The model runs: {changed} changed."
                if self.changes
                else "The model runs, with no call changed."
            )
        figures = f"{self.time_ms / self.float_time_ms:.2f} of float's time at {self.sqnr:.1f} dB"
        if self.ok:
            return f"Quantized on the {self.route} route: {figures}."
        fault = "with no gain" if self.sqnr >= self.min_sqnr else f"below {self.min_sqnr:g} dB"
        return f"Quantized on the {self.route} route, but {fault}: {figures}."

    def __repr__(self) -> str:
        blocks = [
            [*textwrap.wrap(self.headline, _WIDTH), *self._figures()],
            _titled("Routes", _route_lines(self.routes)),
            _titled("Changed calls", _change_lines(self.changes)),
            _titled("Layers in float", _float_lines(self.float_layers) if self.route else []),
            _titled(
                "To make the fix permanent, make these edits and quantize the model again",
                _edit_lines(self.edits, self.unedited_calls),
            ),
        ]
        return "\n\n".join("\n".join(map(one_line, block)) for block in blocks if block)

    def _repr_html_(self) -> str:
        headline, rest = html.escape(self.headline), repr(self).splitlines()
        body = html.escape("\n".join(rest[len(textwrap.wrap(self.headline, _WIDTH)) :]))
        return f'<p><strong>{headline}</strong></p><pre style="overflow-x: auto">{body}</pre>'

    def _figures(self) -> list[str]:
        time, size = f"{self.time_ms:.4g} ms for the first input", _megabytes(self.size_bytes)
        if self.float_time_ms is None or self.float_size_bytes is None:
            accuracy = (
                "not measured, because there is no float original to compare with. Give mend the"
                " float model to have it measured."
            )
        elif self.sqnr is None:
            accuracy = "that of the float model"
        else:
            time += f", against {self.float_time_ms:.4g} ms in float"
            size += f", against {_megabytes(self.float_size_bytes)} in float"
            accuracy = f"SQNR {self.sqnr:.1f} dB against float, on " + (
                f"{count(self.held_out_inputs, 'input')} not used to calibrate"
                if self.held_out_inputs
                else "the calibration data itself, so it may be too high. Give more inputs."
            )
        runs = f"on the CPU, with torch {self.torch} and the {self.engine} engine"
        rows = [("Accuracy", accuracy), ("Time", time), ("Size", size), ("Runs", runs)]
        rows += [("Note", note) for note in self.notes]
        return [line for label, text in rows for line in _hanging(label.ljust(_LABEL_WIDTH), text)]


def _titled(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}".rstrip() for line in lines)] if lines else []


def _hanging(start: str, text: str) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH - 2,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _route_lines(results: Sequence[RouteResult]) -> list[str]:
    lines = [f"{'':8}{'SQNR':>9}{'time':>7}{'size':>10}"] if results else []
    for each in results:
        figures = " " * 26
        if each.sqnr is not None and each.size_bytes is not None:
            figures = f"{each.sqnr:6.1f} dB{each.time_ratio:7.2f}{_megabytes(each.size_bytes):>10}"
        text = _ENDS[each.end]
        text += f", with {count(each.float_layers, 'layer')} in float" if each.float_layers else ""
        text += f": {each.detail}" if each.detail else ""
        lines += _hanging(f"{each.route!s:8}{figures}  ", text)
    return lines


def _change_lines(changes: Iterable[ChangedCall]) -> list[str]:
    places: dict[tuple[str, int, str], dict[str, list[str]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for each in changes:
        places[each.file, each.line, each.source][str(each)].append(each.module)
    lines = []
    for (file, line, source), texts in places.items():
        lines.append(f"{_short(file)}:{line}: {source}")
        for text, modules in texts.items():
            lines += _hanging("    ", f"{text}, in {_names(modules)}")
    return lines


def _float_lines(layers: Iterable[FloatLayer]) -> list[str]:
    lines = []
    for reason in FloatReason:
        found = [each for each in layers if each.reason is reason]
        if found:
            types = Counter(each.module_type for each in found)
            kinds = ", ".join(f"{number} {name}" for name, number in types.items())
            names = _names([each.module for each in found])
            lines += _hanging("", f"{kinds} ({_FLOAT_REASONS[reason]})") + _hanging("    ", names)
    return lines


def _edit_lines(edits: Sequence[SourceEdit], unedited: int) -> list[str]:
    lines = []
    for edit in edits:
        if edit.old:
            lines.append(f"{_short(edit.file)}:{edit.line}")
            lines += [f"    + {line}  # in __init__" for line in edit.setup]
            lines += [f"    - {line}" for line in edit.old.splitlines()]
            lines += [f"    + {line}" for line in edit.new.splitlines()]
    before = [f"    + {edit.new}" for edit in edits if not edit.old]
    lines += ["before prepare", *before] if before else []
    if lines and unedited:
        calls = count(unedited, "changed call")
        lines.append(f"That leaves {calls}, in a library or with no simple edit.")
    return lines


def _names(modules: Sequence[str]) -> str:
    """Long lists fold the numbers in paths: `blocks.*.act (12)`."""
    names = [name or "the model itself" for name in dict.fromkeys(modules)]
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"(?<![^.])\d+(?![^.])", "*", name)].append(name)
    return ", ".join(
        same[0] if len(same) == 1 else f"{pattern} ({len(same)})"
        for pattern, same in groups.items()
    )


def _short(file: str) -> str:
    parts = re.split(r"[/\\](?:site|dist)-packages[/\\]", file)
    return parts[-1] if len(parts) > 1 else shown_path(file)
