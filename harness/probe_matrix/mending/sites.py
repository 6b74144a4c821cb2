"""Tells the places where a model makes a call apart, and keeps what calibration learned of each.

A site's name has no file name, absolute line number or bytecode offset in it, so that a saved model
still finds its sites on another machine.
"""

from __future__ import annotations

import dis
import functools
import linecache
import sys
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Iterator, Mapping, Tuple

import torch
from torch.ao.nn import quantized

from probe_matrix.mending.edits import Expression
from probe_matrix.mending.report import Repair
from probe_matrix.tracing.tracer.places import Owner, owner_of

QParams = Tuple[float, int]

_OPERATORS = {"ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "POWER": "**"}
_OPERATORS["MATRIX_MULTIPLY"] = "@"


@dataclass
class Site:
    """How one call is repaired. A repair of None means that the call works as it is."""

    repair: Repair | None
    op: str | None = None
    relu: bool = False  # Only a ReLU ever used the result, so the two are one operator.
    # By the quantized layer that ran last, which tells apart the turns of a loop over layers.
    qparams: dict[str, QParams] = field(default_factory=dict)

    def qparams_after(self, layer: str) -> QParams:
        if layer in self.qparams or not self.qparams:
            return self.qparams.get(layer, (1.0, 0))
        return max(self.qparams.values())


@dataclass(frozen=True)
class Location:
    """Where a site is, for people. `expression` is set if the user's own code makes the call."""

    module: str
    module_type: str
    file: str
    line: int
    source: str
    is_layer: bool  # The call is all that one of the float model's layers does.
    expression: Expression | None
    tensor_names: frozenset[str]


class Stack:
    """Reads the Python stack of a running model, down to the frame that started it."""

    def __init__(self, paths: Mapping[int, str], bottom: FrameType) -> None:
        self._paths = paths
        self._bottom = bottom

    def module(self) -> str:
        for frame in self._frames():
            path = self._path(frame)
            if path is not None:
                return path
        return ""

    def owner_of_packed(self, packed: Any) -> str:
        """`module()` for the layer that has this packed weight, which is quicker to look up."""
        return self._paths.get(id(packed)) or self.module()

    def site_name(self) -> str:
        """The innermost module, and the way from its method to the call."""
        steps = []
        for frame in self._frames():
            if frame.f_globals.get("__package__") == __package__:
                continue
            path = self._path(frame)
            if _is_models_code(frame):
                steps.append(_step(frame.f_code, frame.f_lasti, frame.f_lineno))
            if path is not None:
                return " ".join([path, *dict.fromkeys(reversed(steps))])
        return " ".join(["", *dict.fromkeys(reversed(steps))])

    def location(self) -> Location:
        frames = list(self._frames())
        inner = next((each for each in frames if self._path(each) is not None), frames[-1])
        shown = next((each for each in frames if _is_models_code(each)), inner)
        file, line = shown.f_code.co_filename, shown.f_lineno
        is_layer = not any(map(_is_models_code, frames[: frames.index(inner) + 1]))
        owned = owner_of(file) is Owner.USER
        editable = owned and not is_layer and _self(shown) is not None
        # The layers inside an attention or an LSTM exist only after `prepare`.
        is_layer &= not any("quantizable" in each.f_code.co_filename for each in frames)
        return Location(
            module=self._path(inner) or "",
            module_type=type(_self(inner)).__name__,
            file=file,
            line=line,
            source=linecache.getline(file, line).strip(),
            is_layer=is_layer,
            expression=_expression(shown.f_code, shown.f_lasti) if editable else None,
            tensor_names=frozenset(
                name for name, it in shown.f_locals.items() if torch.is_tensor(it)
            ),
        )

    def is_models_call(self) -> bool:
        """Whether the model's code made the call itself, and not a layer of torch's."""
        frames = (each for each in self._frames() if not _is_machinery(each))
        return any(map(_is_models_code, [next(frames, self._bottom)]))

    def is_input_check(self) -> bool:
        """Whether one of torch's quantized functions, such as `elu`, is checking its input."""
        frames = (each for each in self._frames() if not _is_machinery(each))
        return next(frames, self._bottom).f_globals is vars(quantized.functional)

    def _frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame is not self._bottom:
            yield frame
            frame = frame.f_back

    def _path(self, frame: FrameType) -> str | None:
        return self._paths.get(id(_self(frame)))


def _self(frame: FrameType) -> Any:
    if frame.f_code.co_varnames[:1] != ("self",):
        return None
    found = frame.f_locals.get("self")
    return found if isinstance(found, torch.nn.Module) else None


def _is_machinery(frame: FrameType) -> bool:
    return owner_of(frame.f_code.co_filename) is Owner.MACHINERY


def _is_models_code(frame: FrameType) -> bool:
    """True for all code but torch's and ours, and for torch's blocks, such as a transformer's."""
    file = frame.f_code.co_filename
    owner = owner_of(file)
    if owner is Owner.TORCH:
        return file.endswith("transformer.py") or "quantizable" in file
    return owner is not Owner.MACHINERY or file.startswith("<eval_with_key")


@functools.lru_cache(maxsize=4096)
def _step(code: CodeType, offset: int, line: int) -> str:
    kind, index = _expression(code, offset)
    return f"{code.co_name}:{line - code.co_firstlineno}{kind}{index}"


def _expression(code: CodeType, offset: int) -> Expression:
    """Which `+`, or which call, of its line the instruction at `offset` is."""
    starts = dict(dis.findlinestarts(code))
    line, seen = None, []
    instructions = dis.get_instructions(code)
    for instruction in instructions:
        if instruction.offset > offset:
            break
        line = starts.get(instruction.offset) or line
        last = instruction
        seen.append((line, _kind(instruction)))
    if last.opname == "PRECALL":  # Python 3.11 makes some calls one instruction early.
        seen.append((line, "()"))
    return Expression(seen[-1][1], seen.count(seen[-1]) - 1)


def _kind(instruction: dis.Instruction) -> str:
    family, _, rest = instruction.opname.partition("_")
    if instruction.opname == "BINARY_OP":
        return instruction.argrepr
    if family in ("BINARY", "INPLACE") and rest in _OPERATORS:
        return _OPERATORS[rest] + ("=" if family == "INPLACE" else "")
    return "()" if family == "CALL" and "INTRINSIC" not in rest else "."
