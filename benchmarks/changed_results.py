"""Whether the results that a comparison calls changed really did change.

    python benchmarks/changed_results.py OLD_RESULTS OLD_PYTHON NEW_RESULTS NEW_PYTHON

It draws from the alerts that come from summaries. Each alert's script is run with both Pythons, and
the two outputs are printed for reading.
"""

from __future__ import annotations

import argparse
import difflib
import random
import shlex
import subprocess
import sys

from probe_matrix.compare.comparison import CellDifference, compare
from probe_matrix.output.diff import repro_command
from probe_matrix.store.files import read_results

SHOWN_LINES = 6


def output_of(alert: CellDifference, results: str, python: str) -> list[str]:
    command = shlex.split(repro_command(alert) or "")[1:]
    repro = [sys.executable, "-m", "probe_matrix", *command, f"--results={results}"]
    script = subprocess.run(repro, capture_output=True, text=True, check=True).stdout
    done = subprocess.run(
        [python, "-W", "ignore", "-"], input=script, capture_output=True, text=True
    )
    ending = [f"exit code {done.returncode}", *done.stderr.splitlines()[-1:]]
    return done.stdout.splitlines() + (ending if done.returncode else [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("old", "old_python", "new", "new_python"):
        parser.add_argument(name)
    parser.add_argument("--draw", type=int, default=30)
    args = parser.parse_args()
    regressions = compare(read_results(args.old), read_results(args.new)).regressions
    alerts = [it for it in regressions if it.drift and not it.has_stopped_passing]
    drawn = random.Random(0).sample(alerts, min(args.draw, len(alerts)))
    confirmed = 0
    for alert in drawn:
        before = output_of(alert, args.old, args.old_python)
        after = output_of(alert, args.new, args.new_python)
        confirmed += before != after
        print(f"\n{repro_command(alert)}\n  {alert.drift.detail if alert.drift else ''}")
        changed = [line for line in difflib.ndiff(before, after) if line[0] in "+-"]
        for sign in "-+":
            for line in [it for it in changed if it[0] == sign][: SHOWN_LINES // 2]:
                print(f"    {line[:160]}")
    print(f"\n{confirmed} of {len(drawn)} scripts differ, drawn from {len(alerts)} alerts")


if __name__ == "__main__":
    main()
