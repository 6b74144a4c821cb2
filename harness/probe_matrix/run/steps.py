"""Runs sweeps and tests within one deadline, and chooses how many workers fit the machine."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from probe_matrix.core.cell import CellId, Loss, Probed
from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.text import count, shown_path
from probe_matrix.run.parallel import Crew, ParallelSweep

_POLL_SECONDS, _PROGRESS_SECONDS = 0.1, 30
_SAVE_SECONDS = 1  # The most work that is lost when the process is killed.
_TOO_SHORT_SECONDS = 5  # With less time left, a step would end before torch is imported.
_GRACE_SECONDS = 5  # How long a stopped step gets to end.
_LINES_SHOWN = 20
# A step must not depend on other installed plugins or on the folder's pytest settings.
_PYTEST = ("-m", "pytest", "-p", "xdist.plugin", "-p", "no:cacheprovider", "-q")

# Per worker: a CUDA context with cuBLAS, cuDNN and cuSOLVER, and one that is being replaced.
_DEVICE_BYTES = 2 << 30
_HOST_BYTES = 4 << 30
_MAX_WORKERS = 16  # More workers would only wait for the controller to receive their cells.


class Steps:
    """Holds the deadline, and whether a step was cut short or failed.

    Later steps run even if one fails, since time on a GPU may be scarce.
    """

    def __init__(self, deadline: float | None, say: Callable[[str], None]) -> None:
        self.problems: list[str] = []
        self.was_stopped = False
        self.say = say
        self._end = time.monotonic() + deadline if deadline is not None else None
        self._signalled = False

    def may_start(self) -> bool:
        self.was_stopped = self.was_stopped or self._must_stop(_TOO_SHORT_SECONDS)
        return not self.was_stopped

    def _must_stop(self, margin: float = 0) -> bool:
        return self._signalled or (self._end is not None and time.monotonic() + margin > self._end)

    @contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """A signal ends the current step, which keeps its cells, and no other is started."""

        def note(*_: object) -> None:
            self._signalled = True

        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
        heard = [it for it in numbers if signal.getsignal(it) is not signal.SIG_IGN]
        previous = {number: signal.signal(number, note) for number in heard}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def sweep(
        self,
        name: str,
        crew: Crew,
        cell_ids: Sequence[CellId],
        keep: Callable[[Probed], None],
        save: Callable[[], None] = lambda: None,
    ) -> bool:
        """Hands each cell to `keep`, and calls `save` every second. True if none is left."""
        if not cell_ids or not self.may_start():
            return not cell_ids
        self.say(f"{name}: {count(len(cell_ids), 'cell')} to probe")
        sweep, done = ParallelSweep(crew, cell_ids), 0
        started = saved = reported = time.monotonic()
        with sweep.running():
            while not sweep.has_ended and not self._must_stop():
                probed = sweep.next_cell()
                if probed and probed.loss is Loss.DEVICE:
                    cell = probed.cell
                    sweep.errors.append(f"{cell.device} has stopped working: {cell.message}")
                    break
                if probed:
                    keep(probed)
                    done += 1
                if time.monotonic() > saved + _SAVE_SECONDS:
                    save()
                    saved = time.monotonic()
                if time.monotonic() > reported + _PROGRESS_SECONDS:
                    self.say(f"  {count(done, 'cell')} so far")
                    reported = time.monotonic()
            save()
        while (probed := sweep.next_cell()) and probed.loss is not Loss.DEVICE:
            keep(probed)  # It was under way when the sweep was stopped.
            done += 1
        is_complete = done == len(cell_ids)
        self.was_stopped = not is_complete and self._must_stop()
        errors = list(dict.fromkeys(sweep.errors))
        if not (is_complete or errors or self.was_stopped):
            errors.append("a worker ended before its last cell")
        self.problems += [f"{name}: {error}" for error in errors]
        self._report(name, started, bool(errors), f", with {count(done, 'cell')}")
        return is_complete

    def pytest(
        self, name: str, arguments: Sequence[str], log: Path, variables: Mapping[str, str]
    ) -> bool:
        """True if the tests passed."""
        self.say(f"{name}: running, with its output in {shown_path(log)}")
        started = time.monotonic()
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, *_PYTEST, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**_environment(), **variables},
            )
        while process.poll() is None and not self._must_stop():
            time.sleep(_POLL_SECONDS)
        self.was_stopped = process.returncode != 0 and self._must_stop()
        _stop(process)
        has_failed = process.returncode != 0 and not self.was_stopped
        self._report(name, started, has_failed)
        if has_failed:
            lines = log.read_text(errors="replace").strip().splitlines()
            self.say("\n".join(lines[-_LINES_SHOWN:]))
            self.problems.append(f"the step {name} ended with exit code {process.returncode}")
        return not has_failed and not self.was_stopped

    def _report(self, name: str, started: float, has_failed: bool, detail: str = "") -> None:
        outcome = "failed" if has_failed else "done"
        if self.was_stopped:
            outcome = "stopped"
        self.say(f"{name}: {outcome} after {time.monotonic() - started:.0f} s{detail}")


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTEST_ADDOPTS"}
    # In a source tree, the package is not installed.
    source = [str(PACKAGE.parent)] if PACKAGE.parent.name == "harness" else []
    path = os.pathsep.join(filter(None, [*source, os.environ.get("PYTHONPATH")]))
    return {**inherited, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def workers_for(free_device_bytes: int | None) -> int:
    limits = [_MAX_WORKERS, _cores(), _host_bytes() // _HOST_BYTES]
    if free_device_bytes is not None:
        limits.append(free_device_bytes // _DEVICE_BYTES)
    return max(1, min(limits))


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # A container may have a quota, or "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, quota // period)
    return cores or 1


def _host_bytes() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
