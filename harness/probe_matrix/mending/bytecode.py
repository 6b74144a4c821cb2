"""Finds which `+`, or which call, of its line a frame is executing.

A line such as `a + b + c` makes several calls that need different scales. They are told apart by
counting, since the offset of an instruction differs between versions of Python.
"""

from __future__ import annotations

import dis
from types import CodeType
from typing import NamedTuple

CALL = "()"
_OTHER = "."

# Before Python 3.11 each operator has instructions of its own, such as `INPLACE_ADD`.
_SIGNS = {
    "ADD": "+",
    "SUBTRACT": "-",
    "MULTIPLY": "*",
    "TRUE_DIVIDE": "/",
    "POWER": "**",
    "MATRIX_MULTIPLY": "@",
}


class Expression(NamedTuple):
    """The second `+` of a line is `("+", 1)`. A call is "()", and anything else is "."."""

    kind: str
    position: int


def expression_at(code: CodeType, offset: int) -> Expression:
    line_starts = dict(dis.findlinestarts(code))
    instructions = [each for each in dis.get_instructions(code) if each.offset <= offset]
    line = None
    passed = []  # The line and the kind of each instruction.
    for instruction in instructions:
        line = line_starts.get(instruction.offset) or line
        passed.append((line, _kind(instruction)))
    if instructions[-1].opname == "PRECALL":  # Python 3.11 makes some calls one instruction early.
        passed.append((line, CALL))
    _, kind = passed[-1]
    return Expression(kind, passed.count((line, kind)) - 1)


def _kind(instruction: dis.Instruction) -> str:
    if instruction.opname == "BINARY_OP":
        return instruction.argrepr
    family, _, rest = instruction.opname.partition("_")
    if family == "BINARY" and rest in _SIGNS:
        return _SIGNS[rest]
    if family == "INPLACE" and rest in _SIGNS:
        return f"{_SIGNS[rest]}="
    if family == "CALL" and "INTRINSIC" not in rest:
        return CALL
    return _OTHER
