"""Times a command of this tree and of the last release in turn, as whole processes."""

from __future__ import annotations

import compileall
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from last_release import ROOT, unpacked
from tabulate import tabulate


class Cost(NamedTuple):
    seconds: float  # Of CPU, which other programs disturb less than they do the clock.
    megabytes: float


def cost(arguments: list[str], tree: Path = ROOT) -> Cost:
    command = [sys.executable, "-m", "probe_matrix", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(tree / "harness")}
    environment.pop("PYTHONUNBUFFERED", None)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in ((0, 1) if arguments[0] == "diff" else (0,)):
        sys.exit(f"probe-matrix {' '.join(arguments)} exited with {process.returncode} in {tree}")
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Cost(usage.ru_utime + usage.ru_stime, peak)


class Rivals:
    """Both have their bytecode compiled, as an installed package has."""

    def __init__(self, folder: Path) -> None:
        self._release = unpacked(folder)
        compileall.compile_dir(ROOT / "harness", quiet=1)

    def is_slower_than(self, limit: float, cases: dict[str, list[str]], runs: int) -> bool:
        """Prints the least time of each case. `limit` is a share, for all the cases together."""
        rows = []
        for name, arguments in cases.items():
            pairs = [(cost(arguments, self._release), cost(arguments)) for _ in range(runs)]
            before, now = map(min, zip(*pairs, strict=True))
            rows.append((name, before.seconds, *now, now.seconds / before.seconds))
        then, seconds = (sum(row[column] for row in rows) for column in (1, 2))
        rows.append((f"together (limit {limit})", then, seconds, None, seconds / then))
        headers = [f"least of {runs}", "last release, CPU s", "now, CPU s", "peak MB", "share"]
        print(
            tabulate(rows, headers, "github", floatfmt=("", ".3f", ".3f", ".0f", ".2f")), end="\n\n"
        )
        return seconds / then > limit
