"""Runs sweeps and tests within one deadline, for `probe-matrix gpu`."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probe_matrix.core.cell import CellId, Loss, Probed
from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.text import count, shown_path
from probe_matrix.run.crew import Briefing, Crew
from probe_matrix.run.sweep import Sweep
from probe_matrix.spec.recipes import RecipeData

_POLL_SECONDS, _PROGRESS_SECONDS = 0.1, 30
_SAVE_SECONDS = 1  # The most work that is lost when the process is killed.
_TOO_SHORT_SECONDS = 5  # With less time left, a step would end before torch is imported.
_GRACE_SECONDS = 5  # How long a stopped step gets to end.
_LINES_SHOWN = 20
# A step must not depend on other installed plugins or on the folder's pytest settings.
_PYTEST = ("-m", "pytest", "-p", "xdist.plugin", "-p", "no:cacheprovider", "-q")


@dataclass(frozen=True)
class Shift:
    """The workers of one step. Each step starts its own, as they are told other options."""

    briefing: Briefing
    recipes: Sequence[RecipeData]
    workers: int

    def with_options(self, **changes: Any) -> Shift:
        options = replace(self.briefing.options, **changes)
        return replace(self, briefing=replace(self.briefing, options=options))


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
        if self._signalled:
            return True
        return self._end is not None and time.monotonic() + margin > self._end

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
        shift: Shift,
        cell_ids: Sequence[CellId],
        keep: Callable[[Probed], None],
        save: Callable[[], None] = lambda: None,
    ) -> None:
        """Hands each cell to `keep`, and calls `save` every second."""
        if not cell_ids or not self.may_start():
            return
        self.say(f"{name}: {count(len(cell_ids), 'cell')} to probe")
        started = time.monotonic()
        with closing(Crew(shift.briefing, shift.recipes)) as crew:
            sweep = Sweep({cell_ids[0].environment: crew}, cell_ids, shift.workers)
            sweep.allow(cell_ids)
            done, losses = self._receive(sweep, keep, save)
        save()
        for note in sweep.notes:
            self.say(f"{name}: {note}")
        self.was_stopped = done < len(cell_ids) and self._must_stop()
        errors = list(dict.fromkeys([*map(str, sweep.failures), *losses]))
        self.problems += [f"{name}: {error}" for error in errors]
        self._report(name, started, bool(errors), f", with {count(done, 'cell')}")

    def _receive(
        self, sweep: Sweep, keep: Callable[[Probed], None], save: Callable[[], None]
    ) -> tuple[int, list[str]]:
        """Gives the number of cells that were kept, and the loss of a device if that ended it."""
        done = 0
        saved = reported = time.monotonic()
        for arrived in sweep.rounds():
            for probed in arrived:
                if probed.loss is Loss.DEVICE:
                    cell = probed.cell
                    return done, [f"{cell.device} has stopped working: {cell.message}"]
                keep(probed)
                done += 1
            if self._must_stop():
                break
            if time.monotonic() > saved + _SAVE_SECONDS:
                save()
                saved = time.monotonic()
            if time.monotonic() > reported + _PROGRESS_SECONDS:
                self.say(f"  {count(done, 'cell')} so far")
                reported = time.monotonic()
        return done, []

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
