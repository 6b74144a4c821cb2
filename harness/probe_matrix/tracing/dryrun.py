"""Has a script's calls made again on the stand-in for CUDA, by the script's own interpreter."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from probe_matrix.core.locations import PACKAGE
from probe_matrix.envs.variables import variables_for
from probe_matrix.tracing.findings import KeptCalls
from probe_matrix.tracing.tracer.events import Called, ScriptPython
from probe_matrix.tracing.tracer.replaying.replies import (
    JOBS_FILE,
    REPLIES_FILE,
    UNAVAILABLE_FILE,
    Fate,
    ReplayAnswer,
    ReplayJob,
)

SECONDS_FOR_A_CALL = 30
SECONDS_FOR_ALL = 600
_OUTPUT_FILE = "output.txt"


class NoDryRun(Exception):
    """Its text says why there is none."""


class Tried(NamedTuple):
    call: Called
    reply: ReplayAnswer | None  # None if the call has an obstacle.


def dry_run(kept: KeptCalls) -> list[Tried]:
    if kept.interpreter is None or not kept.interpreter.python:
        raise NoDryRun("the script's interpreter is not known")
    jobs = {
        call.id: ReplayJob(call.op, call.payload, kept.orders.get(call.id, 0), call.ran)
        for call in kept.calls
        if call.payload
    }
    # Like calls from different lines are tried once.
    distinct = list(dict.fromkeys(jobs.values()))
    replies: dict[ReplayJob, ReplayAnswer] = {}
    if distinct:
        replies.update(zip(distinct, _ask(kept.interpreter, distinct), strict=False))
    tried = []
    for call in kept.calls:
        reply = None
        if call.payload:
            reply = replies.get(jobs[call.id], ReplayAnswer(Fate.UNREACHED))
        tried.append(Tried(call, reply))
    return tried


def _ask(interpreter: ScriptPython, jobs: list[ReplayJob]) -> list[ReplayAnswer]:
    """The replies to the first jobs: to all of them, unless the process was stopped."""
    with tempfile.TemporaryDirectory(prefix="probe-matrix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / JOBS_FILE).write_text("".join(f"{json.dumps(job)}\n" for job in jobs))
        launch = [str(PACKAGE / "launch.py"), "probe_matrix.tracing.tracer.replaying.replay"]
        arguments = [name, interpreter.packages, str(SECONDS_FOR_A_CALL)]
        _run([interpreter.python, *launch, *arguments], folder / _OUTPUT_FILE)
        if (folder / UNAVAILABLE_FILE).exists():
            raise NoDryRun((folder / UNAVAILABLE_FILE).read_text("utf-8"))
        if not (folder / REPLIES_FILE).exists():
            lines = (folder / _OUTPUT_FILE).read_text("utf-8", "replace").strip().splitlines()
            raise NoDryRun(": ".join(["torch did not start on the stand-in for CUDA", *lines[-1:]]))
        # The last piece is empty, or a reply that was cut short.
        lines_written = (folder / REPLIES_FILE).read_bytes().split(b"\n")[:-1]
        return [ReplayAnswer.decode(line) for line in lines_written]


def _run(command: list[str], output: Path) -> None:
    with output.open("wb") as file:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                env=variables_for(command[0]),
            )
        except OSError as error:
            raise NoDryRun(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_FOR_ALL)
    finally:
        if process.poll() is None:
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)  # Its child too.
            process.kill()
            process.wait()
