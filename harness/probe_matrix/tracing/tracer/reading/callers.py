"""Finds who really made a call, past the frames of ours and of torch's that only pass it on."""

from __future__ import annotations

import dis
import os
from functools import lru_cache
from types import CodeType, FrameType
from typing import Hashable

from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of
from probe_matrix.tracing.tracer.shared.stack import live_frames
from probe_matrix.tracing.tracer.shared.trees import leaves

_RELAYS = ("overrides.py", "_ops.py", "_python_dispatch.py", "_compile.py", "eval_frame.py")
_ENGINE = tuple(os.path.join("torch", "autograd", name) for name in ("graph.py", "__init__.py"))
_MAX_LINES = 6  # Enough to get from a mode, through torch.nn.functional, to the layer.


def calling_frame() -> FrameType:
    """The nearest frame that does more than pass a call on, or else the outermost."""
    for frame in live_frames():
        if not _passes_on(frame.f_code.co_filename):
            break
    return frame


def calling_owner() -> Owner:
    return owner_of(calling_frame().f_code.co_filename)


def _passes_on(filename: str) -> bool:
    owner = owner_of(filename)
    if owner is Owner.TORCH:
        return filename.endswith(_RELAYS)
    return owner is Owner.MACHINERY


def is_called_by_torch(function: object) -> bool:
    """Whether PyTorch's own code called the function."""
    own_code = getattr(function, "__code__", None)
    for frame in live_frames():
        filename = frame.f_code.co_filename
        if _passes_on(filename):
            continue
        if owner_of(filename) is not Owner.TORCH:
            return False
        # A Python function of torch's is on the stack itself, as it hands its call to the mode.
        if frame.f_code is not own_code:
            return True
    return False


def is_called_by_autograd() -> bool:
    """Whether a derivative's formula calls an operator, and not a hook or a custom `backward`."""
    return calling_frame().f_code.co_filename.endswith(_ENGINE)


def calling_lines() -> Hashable:
    """Stands for the nearest lines on the stack, which tell an observer's call from the model's."""
    lines = []
    for frame in live_frames():
        owner = owner_of(frame.f_code.co_filename)
        if owner is Owner.MACHINERY:
            continue
        lines.append((id(frame.f_code), frame.f_lasti))
        if owner is not Owner.TORCH or len(lines) == _MAX_LINES:
            break
    return tuple(lines)


def words_on_calling_line() -> frozenset[str]:
    """The names, keywords and strings that are spelled out in the line that makes the call."""
    frame = calling_frame()
    return _words(frame.f_code, frame.f_lineno)


@lru_cache(maxsize=4096)
def _words(code: CodeType, line: int) -> frozenset[str]:
    """From the bytecode, since the source may not be at hand."""
    starts = dict(dis.findlinestarts(code))
    words: set[str] = set()
    current = None
    for instruction in dis.get_instructions(code):
        current = starts.get(instruction.offset, current)
        is_variable = "FAST" in instruction.opname or "STORE" in instruction.opname
        if current != line or is_variable:
            continue
        value = instruction.argval
        if instruction.opname == "KW_NAMES":
            value = code.co_consts[instruction.arg or 0]  # A tuple of the keywords' names.
        words.update(word for word in leaves(value) if isinstance(word, str))
    return frozenset(words)
