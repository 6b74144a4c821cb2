"""Notices that the checked code starts another program, whose calls no mode sees. No torch."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from typing import Callable, Iterator, NamedTuple

from probe_matrix.tracing.tracer.events import Gap
from probe_matrix.tracing.tracer.shared.installed import installed_path, is_ours, is_standard
from probe_matrix.tracing.tracer.shared.stack import live_frames
from probe_matrix.tracing.tracer.watching.patches import Real, replaced

_RELAYS = ("subprocess", "os", "asyncio", "contextlib")  # They start one on their caller's behalf.


class _Starter(NamedTuple):
    owner: object
    name: str
    position: int  # Of the command among its arguments.


_STARTERS = (
    _Starter(subprocess.Popen, "__init__", 1),
    _Starter(os, "system", 0),
    _Starter(os, "posix_spawn", 0),
    _Starter(os, "posix_spawnp", 0),
)


@contextmanager
def noticing_programs(report: Callable[[Gap], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, position in _STARTERS:
            if hasattr(owner, name):
                noticing = _noticing(getattr(owner, name), position, report)
                stack.enter_context(replaced(owner, name, noticing))
        yield


def _noticing(start: Real, position: int, report: Callable[[Gap], None]) -> Real:
    @functools.wraps(start)
    def notice_and_start(*args: object, **kwargs: object) -> object:
        command = args[position] if len(args) > position else kwargs.get("args")
        if _may_run_a_model(command):
            report(Gap("another program was started, whose calls were not watched"))
        return start(*args, **kwargs)

    return notice_and_start


def _may_run_a_model(command: object) -> bool:
    """Any program that the user's code starts may. Libraries also start compilers and the like."""
    for frame in live_frames():
        module = str(frame.f_globals.get("__name__"))
        filename = frame.f_code.co_filename
        if module.partition(".")[0] not in _RELAYS and not is_ours(filename):
            break
    if module.startswith("torch."):
        return module.startswith("torch.distributed.")
    if installed_path(filename):
        return "python" in str(command) or sys.executable in str(command)
    return not is_standard(filename)
