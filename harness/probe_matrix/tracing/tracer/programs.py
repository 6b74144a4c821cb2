"""Notices that the checked code starts another program, whose calls no mode sees."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

from probe_matrix.tracing.tracer.events import Gap
from probe_matrix.tracing.tracer.patches import replaced
from probe_matrix.tracing.tracer.shared.installed import installed_path

_STANDARD = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep
_RELAYS = ("subprocess", "os", "asyncio", "contextlib", "probe_matrix")


@contextmanager
def noticing_programs(report: Callable[[Gap], None]) -> Iterator[None]:
    def noticed(start: Any, position: int) -> Any:
        @functools.wraps(start)
        def notice_and_start(*args: Any, **kwargs: Any) -> Any:
            command = args[position] if len(args) > position else kwargs.get("args")
            if _may_run_a_model(command):
                report(Gap("another program was started, whose calls were not watched"))
            return start(*args, **kwargs)

        return notice_and_start

    starters: list[tuple[Any, str, int]] = [(subprocess.Popen, "__init__", 1), (os, "system", 0)]
    starters += [(os, name, 0) for name in ("posix_spawn", "posix_spawnp") if hasattr(os, name)]
    with ExitStack() as stack:
        for owner, name, position in starters:
            stack.enter_context(replaced(owner, name, noticed(getattr(owner, name), position)))
        yield


def _may_run_a_model(command: Any) -> bool:
    """Any program that the user's code starts may. Libraries also start compilers and the like."""
    frame: Any = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _RELAYS:
        frame = frame.f_back
    module, filename = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
    if module.startswith("torch."):
        return module.startswith("torch.distributed.")
    if installed_path(filename):
        return "python" in str(command) or sys.executable in str(command)
    return not os.path.realpath(filename).startswith(_STANDARD)
