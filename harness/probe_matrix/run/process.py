"""A worker's process and its pipes.

Only `wait_for_output` ever waits for a worker, so one thread can attend to any number of them.
"""

from __future__ import annotations

import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO, RawIOBase
from typing import Any

from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.text import signal_name
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.variables import variables_for
from probe_matrix.errors.cleanup import SCRATCH_PREFIX
from probe_matrix.worker.startup import DRY_RUN_VARIABLE, WORKER_VARIABLE

_POSIX = os.name == "posix"
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",  # What a probe printed before it died should be in its cell.
}
# These are unset in the worker, so that a cell shows PyTorch's default behaviour.
_UNSET = (
    DRY_RUN_VARIABLE,
    # These change an error's text, hide a warning, or turn one into an error.
    "PYTHONWARNINGS",
    "PYTHONDEVMODE",
    "PYTHONFAULTHANDLER",
    "TORCH_SHOW_CPP_STACKTRACES",
    "TORCH_CPP_LOG_LEVEL",
    # These send calls to the CPU.
    "PYTORCH_ENABLE_MPS_FALLBACK",
    "PYTORCH_ENABLE_XPU_FALLBACK",
    "PYTORCH_XPU_FALLBACK_OP",
    "PYTORCH_DEBUG_XPU_FALLBACK",
    "LTC_FORCE_FALLBACK",
    # These choose other kernels.
    "LTC_TS_CUDA",
    "PYTORCH_MPS_PREFER_METAL",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "TORCH_BLAS_PREFER_CUBLASLT",
    "TORCH_BLAS_PREFER_HIPBLASLT",
    "TORCH_CUDNN_V8_API_DISABLED",
    "TORCH_LINALG_PREFER_CUSOLVER",
    "TORCH_LINALG_PREFER_HIPSOLVER",
)

_CHUNK_BYTES = 1 << 16
_LAST_WORDS_BYTES = 1500
_EXIT_SECONDS = 5  # The pipe closes a moment before the process ends.
_SETTLE_SECONDS = 0.002


class WorkerLost(Exception):
    """The worker died, or stopped answering."""


@dataclass(frozen=True)
class WorkerCommand:
    """All that it takes to start a worker."""

    python: str
    imports: Sequence[str]
    borrowed: bool = False  # It is a user's Python, so no bytecode is written there.
    dry_run: bool = False

    def variables(self) -> dict[str, str]:
        inherited = variables_for(self.python)
        variables = {name: value for name, value in inherited.items() if name not in _UNSET}
        variables.update(_ENVIRONMENT)
        if self.borrowed:
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        if self.dry_run:
            variables[DRY_RUN_VARIABLE] = "1"
        return variables


class WorkerProcess:
    """Requests go to its standard input, and answers come in their order, as lines of JSON.

    It also holds the lifeline, a pipe that closes however this process ends. The worker's guardian
    then ends the worker and all that it started.
    """

    def __init__(self, command: WorkerCommand) -> None:
        """Does not wait for the import of torch."""
        self._scratch = tempfile.mkdtemp(prefix=SCRATCH_PREFIX)
        self._answers, self._output = _Inlet(), _Inlet()
        self._unfinished_line = b""
        self._last_words = b""
        watched, self._lifeline = os.pipe()
        launch = [command.python, str(PACKAGE / "launch.py"), "probe_matrix.worker.main"]
        try:
            self._process = subprocess.Popen(
                [*launch, self._scratch, str(watched) if _POSIX else "", *command.imports],
                stdin=subprocess.PIPE,
                stdout=self._answers.far_end,
                stderr=self._output.far_end,
                env={**command.variables(), WORKER_VARIABLE: self._scratch},
                pass_fds=(watched,) if _POSIX else (),
                start_new_session=True,  # Only the controller should receive Ctrl-C.
            )
        except OSError as error:
            self._release()
            raise InputError(f"cannot run {command.python}: {error.strerror}") from None
        finally:
            for end in (self._answers.far_end, self._output.far_end, watched):
                os.close(end)

    @property
    def streams(self) -> list[RawIOBase]:
        """Those that can be waited for."""
        return [it.stream for it in (self._answers, self._output) if not it.has_ended]

    def send_settings(self, settings: Mapping[str, Any]) -> None:
        """The recipes do not fit into a pipe, and the worker reads nothing until it has torch."""
        threading.Thread(target=self._write, args=(_line(settings),), daemon=True).start()

    def send(self, requests: Iterable[Any]) -> None:
        self._write(b"".join(map(_line, requests)))

    def answers(self) -> list[dict[str, Any]]:
        """Those that have arrived. Raises `WorkerLost` once there will be no more."""
        self._read_output()
        chunk = self._answers.read()
        if self._answers.has_ended:
            raise WorkerLost(self._describe_exit())
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        # A wrapper or a sitecustomize may print first.
        return [json.loads(line) for line in lines if line.startswith(b"{")]

    def kill(self) -> None:
        """Does not wait, as it takes the system a moment to free a process with torch in it."""
        with suppress(ProcessLookupError, PermissionError):
            if _POSIX:
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()
        self._release()

    def _write(self, data: bytes) -> None:
        assert self._process.stdin is not None
        # If the worker has exited, `answers` tells why. ValueError is for a pipe that we closed.
        with suppress(OSError, ValueError):
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _read_output(self) -> None:
        self._last_words = (self._last_words + self._output.read())[-_LAST_WORDS_BYTES:]

    def _release(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        os.close(self._lifeline)
        self._answers.close()
        self._output.close()

    def _describe_exit(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        time.sleep(_SETTLE_SECONDS)
        self._read_output()
        code = self._process.returncode or 0
        ending = f"was killed by {signal_name(-code)}" if code < 0 else f"exited with code {code}"
        return f"the worker {ending}\n{self._last_words.decode(errors='replace').strip()}".strip()


def wait_for_output(processes: Iterable[WorkerProcess], seconds: float) -> None:
    """Returns as soon as one of them has written something, or has ended."""
    with selectors.DefaultSelector() as selector:
        for process in processes:
            for stream in process.streams:
                selector.register(stream, selectors.EVENT_READ)
        if selector.get_map():
            selector.select(seconds)


def _line(message: Any) -> bytes:
    return json.dumps(message).encode() + b"\n"


class _Inlet:
    """A pipe from a worker, which is read without waiting."""

    def __init__(self) -> None:
        near_end, self.far_end = os.pipe()
        self.has_ended = False
        self.stream: RawIOBase
        if _POSIX:
            os.set_blocking(near_end, False)
            self.stream = FileIO(near_end)
        else:
            self.stream = _through_a_socket(near_end)

    def read(self) -> bytes:
        chunk = self.stream.read(_CHUNK_BYTES)  # None if nothing has arrived.
        self.has_ended = chunk == b""
        return chunk or b""

    def close(self) -> None:
        self.stream.close()


def _through_a_socket(pipe: int) -> RawIOBase:
    """Windows can wait for a socket, but not for a pipe."""
    ours, theirs = socket.socketpair()

    def relay() -> None:
        with theirs, FileIO(pipe) as source, suppress(OSError):
            while chunk := source.read(_CHUNK_BYTES):
                theirs.sendall(chunk)

    threading.Thread(target=relay, daemon=True).start()
    with ours:  # It stays open for as long as its stream does.
        ours.setblocking(False)
        return ours.makefile("rb", buffering=0)
