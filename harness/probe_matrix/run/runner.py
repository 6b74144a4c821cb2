"""Starts a worker in one interpreter, asks it for cells, and replaces it when it dies."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.core.cell import CellId, Loss, Probed
from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.own_version import VERSION
from probe_matrix.core.results import Environment
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.text import signal_name
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.variables import variables_for
from probe_matrix.errors.cleanup import SCRATCH_PREFIX, scrub
from probe_matrix.spec.build import Build
from probe_matrix.spec.recipes import device_notes
from probe_matrix.worker.pipes import Listener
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

MAX_REPLACEMENTS = 8
LOOK_AHEAD = 64  # Enough cells to keep a worker busy, and few enough to fit into its pipe.
_STARTUP_SECONDS = 600
# A cell may take several calls, each with its controls and its confirmation.
_CALLS_PER_CELL = 30


class WorkerLost(Exception):
    """The worker died, or stopped answering."""


class WorkerProcess:
    def __init__(self, python: str, imports: Sequence[str], borrowed: bool, dry_run: bool) -> None:
        """Does not wait for the import. `borrowed` is a user's Python: write no bytecode there."""
        self.imports = imports
        self._scratch = tempfile.mkdtemp(prefix=SCRATCH_PREFIX)
        (answers, answers_end), (output, output_end), (watched, self._lifeline) = (
            os.pipe() for _ in range(3)
        )
        self._listener = Listener(answers, output)
        inherited = variables_for(python)
        environment = {name: value for name, value in inherited.items() if name not in _UNSET}
        environment.update(_ENVIRONMENT, **({"PYTHONDONTWRITEBYTECODE": "1"} if borrowed else {}))
        environment[WORKER_VARIABLE] = self._scratch
        if dry_run:
            environment[DRY_RUN_VARIABLE] = "1"
        launch = [python, str(PACKAGE / "launch.py"), "probe_matrix.worker.main"]
        try:
            self._process = subprocess.Popen(
                [*launch, self._scratch, str(watched) if _POSIX else "", *imports],
                stdin=subprocess.PIPE,
                stdout=answers_end,
                stderr=output_end,
                env=environment,
                pass_fds=(watched,) if _POSIX else (),
                start_new_session=True,  # Only the controller should receive Ctrl-C.
            )
        except OSError as error:
            self._release()
            raise InputError(f"cannot run {python}: {error.strerror}") from None
        finally:
            for end in (answers_end, output_end, watched):
                os.close(end)

    def send(self, *requests: Any) -> None:
        assert self._process.stdin is not None
        # If the worker has exited already, `receive` reports why.
        with contextlib.suppress(OSError):
            self._process.stdin.writelines(json.dumps(it).encode() + b"\n" for it in requests)
            self._process.stdin.flush()

    def receive(self, timeout: float) -> Mapping[str, Any]:
        """Answers come in the order of their requests."""
        try:
            line = b""
            while not line.startswith(b"{"):  # A wrapper or a sitecustomize may print first.
                answer = self._listener.line(timeout)
                if answer is None:
                    raise WorkerLost(f"the worker gave no answer within {timeout:g} s")
                line = answer
        except EOFError:
            raise WorkerLost(self._describe_exit()) from None
        return dict(json.loads(line))

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if _POSIX:
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            if self._process.stdin:
                self._process.stdin.close()
        self._release()

    def _release(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        os.close(self._lifeline)
        self._listener.close()

    def _describe_exit(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        ending = f"was killed by {signal_name(-code)}" if code < 0 else f"exited with code {code}"
        return f"the worker {ending}\n{self._listener.last_words()[-1500:]}".strip()


class WorkerKeepsDying(Exception):
    """The worker has been replaced too many times, so the run should stop."""


@dataclass(frozen=True)
class ProbeOptions:
    isolation: str = "process"
    timeout: float = 30
    memory: int = 4096  # In MB, on top of what the worker itself uses.
    slot: int = 0  # Which of several devices to use.
    derive: bool = False  # Execute only on the dense CPU key, and derive all other cells.
    checks: Sequence[str] = ALL_CHECKS  # What more is asked of each call that ran.
    required: str | None = None  # A device without which a worker refuses to start.
    python_calls: bool = True  # Whether to discover them, which takes a moment.


class Runner:
    """Probes cells in one interpreter.

    Where its torch has CUDA and the machine has no GPU, CUDA cells go to a second worker, which has
    the stand-in loaded. No other cell may meet it: `x.cuda()` on a CPU tensor would seem to run.
    """

    def __init__(
        self,
        python: str,
        imports: Sequence[str],
        probe_options: ProbeOptions,
        borrowed: bool = False,
    ) -> None:
        self.python, self._imports, self._options = python, tuple(imports), probe_options
        self._main, self._dry = (
            _Worker(partial(WorkerProcess, python, self._imports, borrowed, dry_run), probe_options)
            for dry_run in (False, True)
        )
        self._hello: Mapping[str, Any] = {}
        self._recipes: Sequence[Mapping[str, Any]] = ()

    def launch(self) -> None:
        """Starts the import of torch, so that it overlaps with whatever comes before `start`."""
        self._main.launch()

    def start(self, recipes: Sequence[Mapping[str, Any]]) -> Build:
        hello = self._main.start(recipes)
        if "error" in hello:
            raise InputError(f"cannot probe {self.python}: {hello['error']}")
        self._hello, self._recipes = hello, recipes
        python = hello["python"].rpartition(".")[0]
        name = f"torch-{hello['torch']}-py{python}-{hello['platform']}"
        known_here = {"id": name, "imports": self._imports, "probe_matrix": VERSION}
        environment = Environment.from_json({**hello, **known_here})
        free = {it["type"]: it["free_bytes"] for it in hello["devices"] if "free_bytes" in it}
        schemas, vendor, missing = hello["schemas"], hello["vendor"], hello["missing"]
        must_spawn, sources = hello["must_spawn"], hello["sources"]
        return Build(environment, schemas, vendor, missing, must_spawn, free, sources)

    @cached_property
    def why_cuda_is_derived(self) -> str | None:
        """Why the CUDA of this build is neither run nor dry-run. It starts the dry run, if any."""
        if not self._hello["has_cuda"]:
            return None
        if self._options.derive:
            return "--probe-derive asks for that"
        if "cuda" not in self._hello["absent"]:
            problem: str | None = self._hello["missing"].get("cuda")
            return problem
        hello = self._dry.start(self._recipes)
        if "error" in hello:
            return f"there is no GPU, and no dry run: {hello['error']}"
        if "cuda" in hello["missing"]:
            self._dry.close()
            return "there is no GPU, and this build of torch does not start on the stand-in for one"
        return None

    def probe(self, cell_id: CellId, upcoming: Sequence[CellId] = ()) -> Probed:
        """The workers go on to the `upcoming` cells while the caller handles this answer."""
        worker = self._worker_for(cell_id)
        return worker.probe(cell_id, [it for it in upcoming if self._worker_for(it) is worker])

    def close(self) -> None:
        self._main.close()
        self._dry.close()

    def _worker_for(self, cell_id: CellId) -> _Worker:
        lacks_gpu = cell_id.device == "cuda" and "cuda" in self._hello["absent"]
        return self._dry if lacks_gpu and not self.why_cuda_is_derived else self._main


class _Worker:
    """A worker's process, the cells that it has been asked for, and how often it was replaced."""

    def __init__(self, launch: Callable[[], WorkerProcess], probe_options: ProbeOptions) -> None:
        self._launch, self._options = launch, probe_options
        self._recipes: Sequence[Mapping[str, Any]] = ()
        self._worker: WorkerProcess | None = None
        self._greeted = False
        self._replacements = 0
        self._asked: deque[CellId] = deque()

    def launch(self) -> WorkerProcess:
        if self._worker is None:
            self._worker, self._greeted = self._launch(), False
        return self._worker

    def start(self, recipes: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
        """The worker's description of its build, or else an `error`."""
        self._recipes = recipes
        worker = self.launch()
        worker.send({**asdict(self._options), "recipes": recipes, "device_notes": device_notes()})
        try:
            hello = worker.receive(_STARTUP_SECONDS)
        except WorkerLost as loss:
            hello = {"error": f"while importing {', '.join(('torch', *worker.imports))}, {loss}"}
        else:
            lost = hello.get("missing", {}).get(self._options.required)
            if lost:  # It would go on without the device, and its cells would be kept as answers.
                hello = {"error": f"{self._options.required} is required, but {lost}"}
        self._greeted = "error" not in hello
        if not self._greeted:
            self.close()
        return hello

    def probe(self, cell_id: CellId, upcoming: Sequence[CellId]) -> Probed:
        """Gives up with `Loss.WORKER` if two workers in a row die on this cell."""
        cause = ""
        for _ in range(2):  # The first worker may have died of something else.
            if self._replacements > MAX_REPLACEMENTS:
                raise WorkerKeepsDying(
                    f"the worker was replaced {MAX_REPLACEMENTS} times, and died again"
                )
            if self._worker is None or not self._greeted:
                hello = self.start(self._recipes)
                if "error" in hello:
                    raise InputError(f"cannot start a worker again: {hello['error']}")
            try:
                return self._ask(cell_id, upcoming)
            except WorkerLost as loss:
                self.close()
                self._replacements += 1
                cause = scrub(str(loss))
        return Probed(
            cell_id.cell(Status.INCONCLUSIVE, Evidence.EXECUTED, message=cause), Loss.WORKER
        )

    def _ask(self, cell_id: CellId, upcoming: Sequence[CellId]) -> Probed:
        worker = self.launch()
        # Each write costs a switch between processes, so the queue is topped up many at a time.
        if cell_id not in self._asked or len(self._asked) <= (len(upcoming) + 1) // 2:
            asked = set(self._asked)
            wanted = [it for it in dict.fromkeys((cell_id, *upcoming)) if it not in asked]
            worker.send(*wanted)
            self._asked += wanted
        while True:  # Discard the answers for `upcoming` cells that were then skipped.
            answer = worker.receive(60 + _CALLS_PER_CELL * self._options.timeout)
            if self._asked.popleft() == cell_id:
                return Probed.from_json(answer, ALL_CHECKS)

    def close(self) -> None:
        self._asked.clear()
        worker, self._worker = self._worker, None
        if worker:
            worker.close()
