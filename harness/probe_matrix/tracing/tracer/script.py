"""Runs a script as `python SCRIPT` would, and traces it from the moment that it imports torch.

Arguments: FOLDER DETAIL TRANSFORMS FORM NAME [ARG...]. Torch is not imported earlier, because
scripts set the variables and paths that it reads on import.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import runpy
import sys
import threading
import warnings
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Callable, Iterator, Sequence

from probe_matrix.core.status import Word
from probe_matrix.core.transforms import Transform
from probe_matrix.tracing.tracer.events import (
    Event,
    Finished,
    Gap,
    NoModule,
    Raised,
    Sink,
    Unsupported,
    encode,
    is_traceable,
)
from probe_matrix.tracing.tracer.shared.stack import live_frames
from probe_matrix.tracing.tracer.watching.imports import around_import
from probe_matrix.tracing.tracer.watching.patches import Real
from probe_matrix.tracing.tracer.watching.programs import noticing_programs
from probe_matrix.tracing.tracer.watching.tracebacks import is_tracers, traceback_of

EVENTS_FILE = "events.jsonl"
CRASH_FILE = "crash.txt"

# If one of these was imported, processes were started that have no tracer. A forked one has ours.
_SPAWNERS = (
    "multiprocessing.popen_spawn_posix",
    "multiprocessing.popen_spawn_win32",
    "multiprocessing.popen_forkserver",
    "joblib.externals.loky.backend.popen_loky_posix",
)


class TraceDetail(Word):
    """What is reported of a script. Each includes the one before it, and takes more time."""

    FAILURES = "failures"
    OPERATORS = "operators"
    CALLS = "calls"  # With their arguments, and with where their tensors would be.


class ScriptForm(Word):
    FILE = "file"
    MODULE = "module"  # As after `python -m`.


def main() -> None:
    folder, detail, names, form = sys.argv[1:5]
    del sys.argv[:5]
    transforms = [Transform(name) for name in names.split(",") if name]
    sink = _appender(os.path.join(folder, EVENTS_FILE))
    faulthandler.enable(_open(os.path.join(folder, CRASH_FILE)), all_threads=False)
    trace = _ScriptTrace(sink, TraceDetail(detail), transforms)
    trace.start()
    _attribute_warnings()
    try:
        if ScriptForm(form) is ScriptForm.MODULE:
            _run_module(sys.argv[0], sink)
        else:
            _run_file(sys.argv[0])
    except SystemExit as stop:
        if stop.code is not None and not isinstance(stop.code, int):
            sink(Raised(f"SystemExit: {stop.code}"))
        raise
    except BaseException as error:
        trace.report_error(error)
        if isinstance(error, KeyboardInterrupt):
            transforms.clear()
        sys.exit(1)
    finally:
        # Not at exit, when Python may refuse to fork or to start a thread.
        trace.try_models()


class _ScriptTrace:
    """Holds the patches until the interpreter exits, and the tracer once torch is imported."""

    def __init__(self, sink: Sink, detail: TraceDetail, transforms: Sequence[Transform]) -> None:
        self._sink = sink
        self._detail = detail
        self._transforms = transforms
        self._try_models: Callable[[Sequence[Transform], Callable[[], None]], None] | None = None
        self._is_muted = False
        self._pid = os.getpid()
        self._patches = ExitStack()
        self._note_uncaught: Callable[[BaseException], None] | None = None

    def start(self) -> None:
        # Registered first, so it runs last: after the script's threads and its own exit handlers.
        atexit.register(self._finish)
        self._patches.enter_context(noticing_programs(self._sink))
        self._patches.enter_context(around_import("torch", self._tracing_afterwards))
        threading.excepthook = self._report_thread_error

    def report_error(self, error: BaseException, heading: str = "") -> None:
        if self._note_uncaught:
            self._note_uncaught(error)
        self._sink(Raised(heading + traceback_of(error)))

    def try_models(self) -> None:
        if self._try_models and self._transforms and os.getpid() == self._pid:
            self._try_models(self._transforms, self._unwatch)

    def _unwatch(self) -> None:
        # In a child, what the tracer says as it ends would be said a second time by the parent.
        self._is_muted = os.getpid() != self._pid
        self._patches.close()

    def _report(self, event: Event) -> None:
        if not self._is_muted:
            self._sink(event)

    def _report_thread_error(self, failure: threading.ExceptHookArgs) -> None:
        """A thread's exception leaves the exit code at 0, and its later calls unchecked."""
        if failure.exc_type is SystemExit or failure.exc_value is None:
            return
        name = failure.thread.name if failure.thread else "unknown"
        self.report_error(failure.exc_value, f"In the thread {name}:\n")

    @contextmanager
    def _tracing_afterwards(self) -> Iterator[None]:
        yield
        version = str(getattr(sys.modules["torch"], "__version__", "0.0"))
        if not is_traceable(version):
            self._sink(Unsupported(version))
            # An exception could be caught by the script, which would then run unwatched.
            os._exit(2)
        from probe_matrix.tracing.tracer.tracing import Tracer

        tracer = Tracer(
            self._report,
            list_operators=self._detail is not TraceDetail.FAILURES,
            keep_calls=self._detail is TraceDetail.CALLS,
            is_script=True,
            keep_models=bool(self._transforms),
        )
        self._try_models = tracer.try_models
        self._patches.enter_context(tracer.tracing())
        self._note_uncaught = tracer.note_uncaught

    def _finish(self) -> None:
        if os.getpid() != self._pid:
            return  # A forked child's exit is not the script's.
        self._patches.close()
        if any(name in sys.modules for name in _SPAWNERS):
            self._sink(Gap("the script spawned processes, whose calls were not watched"))
        self._sink(Finished())


def _run_module(name: str, sink: Sink) -> None:
    _new_main(os.getcwd())
    sys.argv[0] = "-m"
    try:
        runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # What `python -m` calls.
    except SystemExit as stop:
        if not isinstance(stop.__context__, runpy._Error):  # type: ignore[attr-defined]
            raise
        sink(NoModule(str(stop.__context__)))


def _run_file(script: str) -> None:
    path = os.path.abspath(script)
    module = _new_main(os.path.dirname(os.path.realpath(path)))
    module.__file__ = path
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _new_main(search_first: str) -> ModuleType:
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, search_first)
    # Unlike `runpy.run_path`'s, it stays for threads and exit handlers that outlive the script.
    module = sys.modules["__main__"] = ModuleType("__main__")
    return module


def _open(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0))


def _appender(path: str) -> Sink:
    """One unbuffered write per event, so that threads and forked children can share the file."""
    descriptor = _open(path)

    def append(event: Event) -> None:
        os.write(descriptor, encode(event))

    return append


def _attribute_warnings() -> None:
    """Shows a warning at the user's line. PyTorch uses the nearest frame, which is the tracer's."""
    show: Real = warnings.showwarning

    def show_at_caller(
        message: object, category: type, filename: str, lineno: int, *rest: object
    ) -> None:
        for frame in live_frames():
            if not is_tracers(filename):
                break
            if frame.f_globals.get("__name__") not in ("warnings", "_py_warnings"):
                filename, lineno = frame.f_code.co_filename, frame.f_lineno
        show(message, category, filename, lineno, *rest)

    warnings.showwarning = show_at_caller  # type: ignore[assignment]
