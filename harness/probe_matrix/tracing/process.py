"""Runs a script under the tracer, in a process of its own."""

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

from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.text import signal_name
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.variables import variables_for
from probe_matrix.tracing.findings import EventCollector, Findings
from probe_matrix.tracing.tracer import events
from probe_matrix.tracing.tracer.script import CRASH_FILE, EVENTS_FILE

_GRACE_SECONDS = 5
_MAX_CRASH_FRAMES = 12


@dataclass(frozen=True)
class ScriptRun:
    script: str
    arguments: Sequence[str] = ()
    python: str | None = None
    list_operators: bool = False
    output_to_stderr: bool = False
    timeout: float | None = None
    is_module: bool = False  # `script` is a module's name, as after `python -m`.
    keep_calls: bool = False  # With their arguments, and with where their tensors would be.


def check_script(run: ScriptRun) -> Findings:
    if not run.is_module:
        _require_script(Path(run.script))
    python = _find_python(run.python)
    with tempfile.TemporaryDirectory(prefix="probe-matrix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        wanted = "operators" if run.list_operators else "failures"
        if run.keep_calls:
            wanted = "calls"
        tracer = [str(PACKAGE / "launch.py"), "probe_matrix.tracing.tracer.script", name, wanted]
        command = [python, *tracer, "module" if run.is_module else "script", run.script]
        code, stopped = _wait(_start([*command, *run.arguments], run), run)
        if not (folder / EVENTS_FILE).exists() and not stopped:
            raise InputError(f"{python} could not start the tracer; it must be Python 3.8 or later")
        collector = EventCollector()
        for event in _read_events(folder / EVENTS_FILE):
            collector.add(event)
        if collector.no_module:
            raise InputError(f"-m {run.script}: {collector.no_module}")
        if collector.unsupported:
            raise InputError(
                f"{events.too_old(collector.unsupported)}. Run check on a newer one with --python"
                " and look back with --torch, or pass the script's error to probe-matrix explain"
            )
        return collector.report(stopped or _bad_ending(code, collector, folder / CRASH_FILE))


def _require_script(script: Path) -> None:
    if script.is_dir():
        raise InputError(
            f"{script} is a folder; name the Python script in it, or a package with -m"
        )
    if script.suffix.lower() in (".ipynb", ".pt", ".pth"):
        raise InputError(
            f"{script} is not a Python script; use probe_matrix.check_model(model, *inputs)"
        )
    if not script.exists():
        command = script.name.startswith("python") and shutil.which(script)
        hint = "; leave it out, or name an interpreter with --python" if command else ""
        raise InputError(f"cannot read {script}: No such file{hint}")
    if not os.access(script, os.R_OK):
        raise InputError(f"cannot read {script}: Permission denied")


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


def _start(command: list[str], run: ScriptRun) -> subprocess.Popen[bytes]:
    sys.stdout.flush()
    try:
        stdout = 2 if run.output_to_stderr else None
        return subprocess.Popen(command, stdout=stdout, env=variables_for(command[0]))
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None


def _wait(process: subprocess.Popen[bytes], run: ScriptRun) -> tuple[int, str | None]:
    """The exit code, and why the script was stopped if it was."""
    try:
        with termination_as_interrupt():
            return process.wait(run.timeout), None
    except subprocess.TimeoutExpired:
        why = f"The script was stopped after {run.timeout:g} s."
    except KeyboardInterrupt:
        why = "The script was interrupted."
    process.terminate()
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        process.wait(_GRACE_SECONDS)
    process.kill()
    return process.wait(), why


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


def _read_events(path: Path) -> Iterator[events.Event]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                yield events.decode(line)
            except ValueError:
                yield events.Gap("a finding was cut short as it was written, and is missing")


def _bad_ending(code: int, collector: EventCollector, crash_file: Path) -> str | None:
    if code < 0:
        return "\n".join([f"The script was killed by {signal_name(-code)}.", *_stack(crash_file)])
    if not collector.finished:
        text = f"The script exited abruptly with code {code}, as os._exit does."
        return "\n".join([text, *_stack(crash_file)])
    return f"The script exited with code {code}." if code and not collector.errors else None


def _stack(crash_file: Path) -> list[str]:
    text = crash_file.read_text("utf-8", "replace") if crash_file.exists() else ""
    frames = [
        line for line in text.splitlines() if line.startswith("  File") and str(PACKAGE) not in line
    ]
    return ["It was here, innermost call first:", *frames[:_MAX_CRASH_FRAMES]] if frames else []
