"""Runs a script as `python SCRIPT` would, and traces it from the moment that it imports torch.

Arguments: FOLDER failures|operators|calls script|module NAME [ARG...]. Torch is not imported
earlier, because scripts set the variables and paths that it reads on import.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import runpy
import sys
import threading
import types
import warnings
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

from probe_matrix.tracing.tracer import events
from probe_matrix.tracing.tracer.events import Finished, Gap, NoModule, Raised, Sink, Unsupported
from probe_matrix.tracing.tracer.patches import around_import
from probe_matrix.tracing.tracer.programs import noticing_programs
from probe_matrix.tracing.tracer.tracebacks import describe, is_tracer

EVENTS_FILE = "events.jsonl"
CRASH_FILE = "crash.txt"

_SPAWNERS = (
    "multiprocessing.popen_spawn_posix",
    "multiprocessing.popen_spawn_win32",
    "multiprocessing.popen_forkserver",
    "joblib.externals.loky.backend.popen_loky_posix",
)


def main() -> None:
    folder, wanted, form, *sys.argv[:] = sys.argv[1:]
    sink = _appender(os.path.join(folder, EVENTS_FILE))
    faulthandler.enable(_open(os.path.join(folder, CRASH_FILE)), all_threads=False)
    tracing = ExitStack()
    # Registered first, so it runs last: after the script's threads and its own exit handlers.
    atexit.register(_finish, tracing, sink, os.getpid())
    tracers: list[Any] = []  # One, from the moment that torch is imported.

    @contextmanager
    def trace_afterwards() -> Iterator[None]:
        yield
        tracers.append(_trace(tracing, sink, wanted))

    tracing.enter_context(noticing_programs(sink))
    tracing.enter_context(around_import("torch", trace_afterwards))

    def report(error: BaseException, heading: str = "") -> None:
        for tracer in tracers:
            tracer.note_uncaught(error)
        sink(Raised(heading + describe(error)))

    _report_thread_errors(report)
    _attribute_warnings()
    try:
        if form == "module":
            _run_module(sys.argv[0], sink)
        else:
            _run_script(sys.argv[0])
    except SystemExit as stop:
        if stop.code is not None and not isinstance(stop.code, int):
            sink(Raised(f"SystemExit: {stop.code}"))
        raise
    except BaseException as error:
        report(error)
        sys.exit(1)


def _new_main(search_first: str) -> types.ModuleType:
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, search_first)
    # Unlike `runpy.run_path`'s, it stays for threads and exit handlers that outlive the script.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    return module


def _run_module(name: str, sink: Sink) -> None:
    _new_main(os.getcwd())
    sys.argv[0] = "-m"
    try:
        runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # What `python -m` calls.
    except SystemExit as stop:
        if not isinstance(stop.__context__, runpy._Error):  # type: ignore[attr-defined]
            raise
        sink(NoModule(str(stop.__context__)))


def _run_script(script: str) -> None:
    path = os.path.abspath(script)
    module = _new_main(os.path.dirname(os.path.realpath(path)))
    module.__file__ = path
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _open(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0))


def _appender(path: str) -> Sink:
    """One unbuffered write per event, so that threads and forked children can share the file."""
    descriptor = _open(path)

    def append(event: events.Event) -> None:
        os.write(descriptor, events.encode(event))

    return append


def _trace(tracing: ExitStack, sink: Sink, wanted: str) -> Any:
    version = str(getattr(sys.modules["torch"], "__version__", "0.0"))
    if not events.is_traceable(version):
        sink(Unsupported(version))
        # An exception could be caught by the script, which would then run unwatched.
        os._exit(2)
    from probe_matrix.tracing.tracer.tracing import Tracer

    tracer = Tracer(sink, wanted != "failures", keep_calls=wanted == "calls", is_script=True)
    tracing.enter_context(tracer.tracing())
    return tracer


def _finish(tracing: ExitStack, sink: Sink, pid: int) -> None:
    if os.getpid() != pid:
        return
    tracing.close()
    if any(name in sys.modules for name in _SPAWNERS):
        sink(Gap("the script spawned processes, whose calls were not watched"))
    sink(Finished())


def _report_thread_errors(report: Callable[[BaseException, str], None]) -> None:
    """Reports a thread's exception, which leaves the exit code at 0 and later calls unchecked."""

    def report_thread(failure: Any) -> None:
        if failure.exc_type is not SystemExit:
            name = failure.thread.name if failure.thread else "unknown"
            report(failure.exc_value, f"In the thread {name}:\n")

    threading.excepthook = report_thread


def _attribute_warnings() -> None:
    """Shows a warning at the user's line. PyTorch uses the nearest frame, which is the tracer's."""
    show = warnings.showwarning

    def show_at_caller(message: Any, category: Any, filename: str, lineno: int, *rest: Any) -> None:
        frame: Any = sys._getframe(1)
        while is_tracer(filename) and frame is not None:
            if frame.f_globals.get("__name__") not in ("warnings", "_py_warnings"):
                filename, lineno = frame.f_code.co_filename, frame.f_lineno
            frame = frame.f_back
        show(message, category, filename, lineno, *rest)

    warnings.showwarning = show_at_caller  # type: ignore[assignment]
