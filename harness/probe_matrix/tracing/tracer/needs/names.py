"""Finds which of torch's Python names the user's code needs, and with which arguments.

A mode sees only the functions of tensors. Constructors, `torch.compile` and dtypes pass it by, so
when the run ends, `source` reads the user's files as well.
"""

from __future__ import annotations

import inspect
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Iterator

import torch

from probe_matrix.tracing.tracer.events import Certainty, Named, Sink
from probe_matrix.tracing.tracer.needs.source import SourceReader, UsersFile
from probe_matrix.tracing.tracer.reading.callers import is_called_by_torch
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.places import (
    current_place,
    inside_the_check,
    running_modules,
)
from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of
from probe_matrix.tracing.tracer.shared.stack import live_frames

# Of a function's several names, that in the last of these is reported.
_NAMESPACES = {
    "torch.Tensor": torch.Tensor,
    "torch.special": torch.special,
    "torch.fft": torch.fft,
    "torch.linalg": torch.linalg,
    "torch.nn.functional": torch.nn.functional,
    "torch": torch,
}


class NamesInUse:
    """Holds the user's files that calls came from, until the run ends."""

    def __init__(self, sink: Sink, is_script: bool) -> None:
        self._sink = sink
        self._is_script = is_script
        self._files: dict[str, UsersFile] = {}
        self._sent: set[tuple[str, tuple[str, ...]]] = set()

    def note(self, call: TracedCall) -> None:
        """`call` is a Python call that may be the first of its kind."""
        frames = list(inside_the_check(live_frames()))
        for frame in frames:
            path = frame.f_code.co_filename
            if owner_of(path) is Owner.USER:
                file = self._files.setdefault(path, UsersFile(path, frame.f_globals))
                file.lines_that_ran.add(frame.f_lineno)
        for kind in set(map(type, running_modules(frames))):
            if getattr(torch.nn, kind.__name__, None) is kind:
                self._send(f"torch.nn.{kind.__name__}", Certainty.RAN)
        if is_called_by_torch(call.function):
            return
        for value in call.values:
            if isinstance(value, torch.dtype):
                self._send(str(value), Certainty.RAN)
        name = _public_names().get(id(call.function))
        if name:
            self._send(name, Certainty.RAN)
            # The function hands all of its parameters on by name, however it was given them.
            self._send(name, Certainty.MAYBE, _changed_parameters(call))

    def finish(self) -> None:
        files = dict(self._files)
        if self._is_script:
            for file in _users_imported_files():
                files.setdefault(file.path, file)
        for file in files.values():
            # A notebook's cell may hold what only the notebook can parse.
            with suppress(SyntaxError, ValueError, RecursionError):
                for named in SourceReader(file, whole_file=self._is_script).names():
                    self._sink(named)

    def _send(self, name: str, certainty: Certainty, keywords: tuple[str, ...] = ()) -> None:
        if (name, keywords) not in self._sent:
            self._sent.add((name, keywords))
            self._sink(Named(current_place(), name, certainty, keywords))


def _users_imported_files() -> Iterator[UsersFile]:
    for module in list(sys.modules.values()):
        if not inspect.ismodule(module):
            continue
        variables = getattr(module, "__dict__", {})
        path = variables.get("__file__")
        if isinstance(path, str) and path.endswith(".py") and owner_of(path) is Owner.USER:
            yield UsersFile(path, variables)


@lru_cache(maxsize=None)
def _public_names() -> dict[int, str]:
    """The name of each function, by its `id`."""
    names = {}
    for path, namespace in _NAMESPACES.items():
        for owner in getattr(namespace, "__mro__", [namespace]):
            for name, value in list(vars(owner).items()):
                if not name.startswith("_") and inspect.isroutine(value):
                    names[id(value)] = f"{path}.{name}"
    return names


def _changed_parameters(call: TracedCall) -> tuple[str, ...]:
    """The parameters that do not have their default value."""
    if not inspect.isfunction(call.function):
        return ()  # Its operator's schema has them.
    changed = []
    for name, parameter in inspect.signature(call.function).parameters.items():
        if name not in call.kwargs or parameter.default is parameter.empty:
            continue
        value = call.kwargs[name]
        # The types come first, since comparing a tensor gives no single answer.
        if type(value) is not type(parameter.default) or value != parameter.default:
            changed.append(name)
    return tuple(changed)
