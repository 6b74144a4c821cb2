"""Tells apart the places where a model makes a call, by reading the Python stack.

A site's name, such as `layer1.0 forward:11+=0`, has no file name, absolute line number or bytecode
offset in it, so that a saved model still finds its sites on another machine. For the same reason,
the way in which a name is spelled is part of the stored format. See `saved`.
"""

from __future__ import annotations

import functools
import linecache
import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Iterator, Mapping

import torch
from torch.ao.nn import quantized

from probe_matrix.mending.bytecode import Expression, expression_at
from probe_matrix.tracing.tracer.shared.installed import is_ours
from probe_matrix.tracing.tracer.shared.owners import Owner, module_of, owner_of
from probe_matrix.tracing.tracer.shared.stack import frames_from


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
    tensor_names: frozenset[str]  # The variables that hold tensors at that line.


class ModelStack:
    """Reads the stack of a running model, down to the frame that started it.

    `paths` has the path of each of the model's layers, by the id of the layer and by that of its
    packed weight.
    """

    def __init__(self, paths: Mapping[int, str], bottom: FrameType) -> None:
        self._paths = paths
        self._bottom = bottom

    def module(self) -> str:
        """The path of the innermost module that is running."""
        for frame in self._frames():
            path = self._path(frame)
            if path is not None:
                return path
        return ""

    def owner_of_packed(self, packed: torch.ScriptObject) -> str:
        """`module()` for the layer that has this packed weight, which is quicker to look up."""
        return self._paths.get(id(packed)) or self.module()

    def site_name(self) -> str:
        """The innermost module, and the way from its method to the call."""
        module = ""
        steps = []
        for frame in self._frames():
            if is_ours(frame.f_code.co_filename):
                continue
            if _is_models_code(frame):
                steps.append(_step(frame.f_code, frame.f_lasti, frame.f_lineno))
            path = self._path(frame)
            if path is not None:
                module = path
                break
        # Each step counts once, so that the depth of a recursion makes no new site.
        return " ".join([module, *dict.fromkeys(reversed(steps))])

    def location(self) -> Location:
        frames = list(self._frames())
        in_modules = (frame for frame in frames if self._path(frame) is not None)
        module_frame = next(in_modules, frames[-1])
        # For one of torch's plain layers, the line that matters is the one that calls it.
        shown = next(filter(_is_models_code, frames), module_frame)
        file, line = shown.f_code.co_filename, shown.f_lineno

        within_module = frames[: frames.index(module_frame) + 1]
        made_by_models_code = any(map(_is_models_code, within_module))
        # The layers inside an attention or an LSTM exist only after `prepare`.
        in_quantizable = any("quantizable" in frame.f_code.co_filename for frame in frames)
        expression = None
        # An edit needs a `self`, to which it can add a stub.
        if made_by_models_code and owner_of(file) is Owner.USER and module_of(shown) is not None:
            expression = expression_at(shown.f_code, shown.f_lasti)
        variables = shown.f_locals.items()
        return Location(
            module=self._path(module_frame) or "",
            module_type=type(module_of(module_frame)).__name__,
            file=file,
            line=line,
            source=linecache.getline(file, line).strip(),
            is_layer=not made_by_models_code and not in_quantizable,
            expression=expression,
            tensor_names=frozenset(name for name, value in variables if torch.is_tensor(value)),
        )

    def is_models_call(self) -> bool:
        """Whether the model's code made the call itself, and not a layer of torch's."""
        return _is_models_code(self._caller())

    def is_input_check(self) -> bool:
        """Whether one of torch's quantized functions, such as `elu`, is checking its input."""
        return self._caller().f_globals is vars(quantized.functional)

    def _caller(self) -> FrameType:
        for frame in self._frames():
            if owner_of(frame.f_code.co_filename) is not Owner.MACHINERY:
                return frame
        return self._bottom

    def _frames(self) -> Iterator[FrameType]:
        """Without the frame of the method that asks.

        That frame would come to refer to itself, and so keep the model's frames and their tensors
        alive until the garbage collector runs.
        """
        return frames_from(sys._getframe(2), self._bottom)

    def _path(self, frame: FrameType) -> str | None:
        return self._paths.get(id(module_of(frame)))


def _is_models_code(frame: FrameType) -> bool:
    """True for all code but torch's and ours, and for torch's blocks, such as a transformer's."""
    file = frame.f_code.co_filename
    owner = owner_of(file)
    if owner is Owner.TORCH:
        return file.endswith("transformer.py") or "quantizable" in file
    if owner is Owner.MACHINERY:
        return file.startswith("<eval_with_key")  # The `forward` that FX wrote for the model.
    return True


@functools.lru_cache(maxsize=4096)
def _step(code: CodeType, offset: int, line: int) -> str:
    kind, position = expression_at(code, offset)
    return f"{code.co_name}:{line - code.co_firstlineno}{kind}{position}"
