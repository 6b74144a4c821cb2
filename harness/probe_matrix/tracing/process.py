"""Runs a script under the tracer, in a process of its own, so that a crash is a finding too."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.text import signal_name
from probe_matrix.core.transforms import Transform
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.variables import variables_for
from probe_matrix.tracing.findings import EventCollector, Findings
from probe_matrix.tracing.tracer import script
from probe_matrix.tracing.tracer.events import Event, Gap, decode, too_old
from probe_matrix.tracing.tracer.script import CRASH_FILE, EVENTS_FILE, ScriptForm, TraceDetail

_GRACE_SECONDS = 5
_MAX_CRASH_FRAMES = 12


@dataclass(frozen=True)
class ScriptRun:
    script: str  # A path, or a module's name.
    arguments: Sequence[str] = ()
    form: ScriptForm = ScriptForm.FILE
    detail: TraceDetail = TraceDetail.FAILURES
    python: str | None = None
    output_to_stderr: bool = False
    timeout: float | None = None
    transforms: Sequence[Transform] = ()  # Those to try its models under, once it has ended.


class _Exit(NamedTuple):
    code: int
    why_stopped: str | None = None  # None if the script ended by itself.


def check_script(run: ScriptRun) -> Findings:
    if run.form is ScriptForm.FILE:
        _require_script(Path(run.script))
    python = _find_python(run.python)
    with tempfile.TemporaryDirectory(prefix="probe-matrix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        tracer = [str(PACKAGE / "launch.py"), script.__name__, name, run.detail.value]
        transforms = ",".join(run.transforms)
        command = [python, *tracer, transforms, run.form.value, run.script, *run.arguments]
        ended = _wait(_start(command, run.output_to_stderr), run.timeout)
        if not (folder / EVENTS_FILE).exists() and not ended.why_stopped:
            raise InputError(f"{python} could not start the tracer; it must be Python 3.8 or later")

        collector = EventCollector()
        for event in _read_events(folder / EVENTS_FILE):
            collector.add(event)
        if collector.no_module:
            raise InputError(f"-m {run.script}: {collector.no_module}")
        if collector.unsupported:
            raise InputError(
                f"{too_old(collector.unsupported)}. Run check on a newer one with --python"
                " and look back with --torch, or pass the script's error to probe-matrix explain"
            )
        return collector.report(_bad_ending(ended, collector, folder / CRASH_FILE))


def _require_script(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the Python script in it, or a package with -m")
    if path.suffix.lower() in (".ipynb", ".pt", ".pth"):
        raise InputError(
            f"{path} is not a Python script; use probe_matrix.check_model(model, *inputs)"
        )
    if not path.exists():
        hint = ""
        if path.name.startswith("python") and shutil.which(path):
            hint = "; leave it out, or name an interpreter with --python"
        raise InputError(f"cannot read {path}: No such file{hint}")
    if not os.access(path, os.R_OK):
        raise InputError(f"cannot read {path}: Permission denied")


def _find_python(named: str | None) -> str:
    """An interpreter, a command on the PATH, or the folder of a virtual environment."""
    if named is None:
        return sys.executable
    path = os.path.expanduser(named)
    inside = [os.path.join(path, "bin", "python"), os.path.join(path, "Scripts", "python.exe")]
    for candidate in (path, *inside):
        if found := shutil.which(candidate):
            return found
    raise InputError(f"--python: {named} is neither an interpreter nor a virtual environment")


def _start(command: list[str], output_to_stderr: bool) -> subprocess.Popen[bytes]:
    sys.stdout.flush()
    stdout = 2 if output_to_stderr else None
    try:
        return subprocess.Popen(command, stdout=stdout, env=variables_for(command[0]))
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None


def _wait(process: subprocess.Popen[bytes], timeout: float | None) -> _Exit:
    try:
        with termination_as_interrupt():
            return _Exit(process.wait(timeout))
    except subprocess.TimeoutExpired:
        why = f"The script was stopped after {timeout:g} s."
    except KeyboardInterrupt:
        why = "The script was interrupted."
    process.terminate()
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        process.wait(_GRACE_SECONDS)
    process.kill()
    return _Exit(process.wait(), why)


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Treats SIGTERM as Ctrl-C, so that a cancelled CI job stops the script and still reports."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _read_events(path: Path) -> Iterator[Event]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                yield decode(line)
            except ValueError:
                yield Gap("a finding was cut short as it was written, and is missing")


def _bad_ending(ended: _Exit, collector: EventCollector, crash_file: Path) -> str | None:
    """What went wrong with the process, beyond the errors that its events tell."""
    if ended.why_stopped:
        return ended.why_stopped
    if ended.code < 0:
        text = f"The script was killed by {signal_name(-ended.code)}."
        return "\n".join([text, *_stack_at_crash(crash_file)])
    if not collector.finished:
        text = f"The script exited abruptly with code {ended.code}, as os._exit does."
        return "\n".join([text, *_stack_at_crash(crash_file)])
    if ended.code and not collector.errors:
        return f"The script exited with code {ended.code}."
    return None


def _stack_at_crash(crash_file: Path) -> list[str]:
    """The frames that `faulthandler` wrote, without the tracer's."""
    if not crash_file.exists():
        return []
    lines = crash_file.read_text("utf-8", "replace").splitlines()
    frames = [line for line in lines if line.startswith("  File") and str(PACKAGE) not in line]
    if not frames:
        return []
    return ["It was here, innermost call first:", *frames[:_MAX_CRASH_FRAMES]]
