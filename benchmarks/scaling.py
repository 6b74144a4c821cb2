"""How `merge`, `diff` and `site` grow with ten times the cells, and what two million cells take.

Growth is measured on the newest recorded release: first every tenth operator, then all of them.
The two million are the newest releases that hold so many. `merge` joins two halves of them, and
`diff` compares all of them with as many others. That needs about 6 GB in the temporary folder.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from tabulate import tabulate

from probe_matrix.checks.registry import Check
from probe_matrix.checks.summaries.stored import ResultPart, TrialSummary, pack
from probe_matrix.core.results import Results, gc_paused
from probe_matrix.store.files import write_results
from probe_matrix.store.record import Record

MAX_GROWTH, MAX_MEGABYTES = 11, 1000
MANY = 2_000_000
RUNS = 3
MERGE = ["merge", "even.json", "odd.json", "-o", "old.json"]
DIFF = ["diff", "old.json", "new.json"]
SITE = ["site", "new.json", "-o", "site"]
# VmHWM, because ru_maxrss would start from the size of this process.
MEASURED = """
import os, pathlib, re, sys
from probe_matrix.cli.main import main
code = main(sys.argv[1:])
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
pathlib.Path("measured").write_text(f"{code} {peak} {sum(os.times()[:4])}")
"""


def many_cells(record):
    """The record keeps no summaries, so each checked cell gets one of the size that a run gives."""
    summaries = cycle([made_up_summary(seed) for seed in range(10_000)])
    environments, cells, schemas = [], [], {}
    for release in reversed(record.releases()):
        part = record.load(release)
        environments += part.environments
        schemas |= part.schemas
        cells += (it._replace(summaries=next(summaries)) if it.checks else it for it in part.cells)
        if len(cells) >= MANY:
            break
    return Results(environments, cells, schemas=schemas)


def made_up_summary(seed):
    """About 1,400 characters."""
    numbers = random.Random(seed)
    part = ResultPart("result", "float32", [110], [numbers.random() for _ in range(110)])
    return pack([TrialSummary(Check.VALUES, "plain", "call", [part])])


def write_later_run(folder):
    """One line in a thousand says that a call which ran is refused now."""
    with (folder / "old.json").open() as old, (folder / "new.json").open("w") as new:
        for number, line in enumerate(old):
            is_chosen = number % 1000 == 0
            new.write(line.replace('"status": "ok"', '"status": "refused"') if is_chosen else line)


def measure(results, commands):
    """CPU seconds and peak megabytes of each command."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for shard, start in ("even.json", 0), ("odd.json", 1):
            write_results(replace(results, cells=results.cells[start::2]), folder / shard)
        for command in commands:
            if command is DIFF:
                write_later_run(folder)
            run = [sys.executable, "-c", MEASURED, *command]
            subprocess.run(run, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            code, peak, seconds = map(float, (folder / "measured").read_text().split())
            if code != (command is DIFF):
                sys.exit(f"probe-matrix {' '.join(command)} exited with {code:.0f}")
            yield seconds, peak / 1024


def least(results, commands):
    """Single runs differ by more than the limit leaves above linear growth."""
    runs = [list(measure(results, commands)) for _ in range(RUNS)]
    return [min(same_command) for same_command in zip(*runs, strict=True)]


def grows_too_fast(record):
    large = record.load("latest")
    tenth = record.file("latest").read(record.operators("latest")[::10])
    small = replace(large, cells=tenth.cells)
    commands = MERGE, DIFF, SITE
    rows = [
        (command[0], before, after, after / before, peak)
        for command, (before, _), (after, peak) in zip(
            commands, least(small, commands), least(large, commands), strict=True
        )
    ]
    sizes = (f"{len(it.cells):,} cells, CPU s" for it in (small, large))
    print(tabulate(rows, ["", *sizes, "times as long", "peak MB"], floatfmt=".1f"), end="\n\n")
    return any(growth > MAX_GROWTH or peak > MAX_MEGABYTES for *_, growth, peak in rows)


def needs_too_much_memory(record):
    results, commands = many_cells(record), (MERGE, DIFF)
    rows = [
        (command[0], seconds, peak, MAX_MEGABYTES)
        for command, (seconds, peak) in zip(commands, measure(results, commands), strict=True)
    ]
    size = f"{len(results.cells):,} cells of {len(results.environments)} releases"
    print(tabulate(rows, [size, "CPU s", "peak MB", "limit"], floatfmt=".0f"))
    return any(peak > limit for *_, peak, limit in rows)


@gc_paused()
def main():
    parts = {"growth": grows_too_fast, "memory": needs_too_much_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    missed = [part(Record()) for name, part in parts.items() if only in (None, name)]
    return any(missed)


if __name__ == "__main__":
    sys.exit(main())
