"""Runs the script of every finding, and reports those that do not show their fault.

Each script runs in a process of its own, forked from one that has only imported its modules. A
script shows its fault if it ends as the check did: in its own assertion about the aspect that
differed, with the same error, by a signal, or not at all. With --controls, the scripts of so many
checks that passed have to run through.

The results have to be those of the torch that is installed, or of the one that --python has.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.cell import Cell
from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.status import Status
from probe_matrix.output.script import check_script
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results

RUNNER = Path(__file__).with_name("forked_scripts.py")
_COMPARING = ("assert ", "torch.testing.", "compare_forms(", "compare_values(")


class Job(NamedTuple):
    cell: Cell
    result: CheckResult | None  # None where the cell's own call crashed or never returned.
    script: str

    def __str__(self):
        check = f" {self.result.check}" if self.result else ""
        return f"{self.cell.op} {self.cell.id.target}{check}"

    @property
    def hangs(self):
        if self.result:
            return self.result.reason is CheckReason.HANG
        return self.cell.status is Status.TIMEOUT


class Ending(NamedTuple):
    """How a script ended. With every field empty, it ran through."""

    signal: int = 0
    hung: bool = False
    exception: str = ""
    message: str = ""
    line: str = ""  # The statement at the script's top level in which it raised or died.

    @property
    def start(self):
        """Of the message, before it may quote an address or the number of a ragged size."""
        return re.split(r"\d", " ".join(self.message.split()))[0][:30]

    def __str__(self):
        if self.hung or self.signal:
            return "it never ended" if self.hung else f"it died of signal {self.signal}"
        if self.exception:
            return f"{self.exception}: {self.message[:200]!r} in `{self.line[:80]}`"
        return "it ran through"


def run_scripts(scripts, python=sys.executable, seconds=None, env=None, in_dry_run=False):
    """`seconds` has the processor time that each may take, if that is not the usual 20."""
    jobs = list(zip(scripts, seconds or [20] * len(scripts), strict=True))
    done = subprocess.run(
        [python, RUNNER, *([PACKAGE.parent] if in_dry_run else [])],
        input=json.dumps(jobs),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        env=env,
    )
    return [Ending(**it) for it in json.loads(done.stdout)]


def ends_as_the_check(result, ending, hangs=False):
    """`result` is None for a cell whose own call crashes or hangs."""
    if ending.line.startswith(("expected =", "references =", "reference =")):
        return False
    if result is None or result.outcome is Outcome.CRASH:
        return ending.hung if hangs else bool(ending.signal)
    if result.outcome is Outcome.PASSED:
        return ending == Ending()
    is_assertion = ending.exception == "AssertionError" and ending.line.startswith(_COMPARING)
    if result.reason in (CheckReason.OTHER_VALUES, CheckReason.AT_LIMITS):
        # A kernel that writes beyond its result gives other values, or dies of it.
        return bool(ending.signal) or (
            is_assertion and "values for attribute" not in ending.message
        )
    if result.reason in (CheckReason.OTHER_FORM, CheckReason.OTHER_METADATA):
        return is_assertion
    if result.reason in (CheckReason.NO_GRADIENT, CheckReason.FOR_INFERENCE) and is_assertion:
        return True
    if result.reason is CheckReason.UNREADABLE:
        return bool(ending.exception) and ending.line.startswith(("print(", "plain("))
    return bool(ending.exception) and not is_assertion and ending.start in result.message


def line_count(script):
    """Without blank lines, comments and docstrings."""
    code = re.sub(r'(?s)""".*?"""', "", script)
    return sum(bool(it.strip()) and not it.strip().startswith("#") for it in code.splitlines())


def faults_of(cells):
    for cell in cells:
        if cell.status in (Status.CRASH, Status.TIMEOUT) and cell.evidence == "executed":
            yield cell, None
        yield from ((cell, it) for it in cell.faults if it.outcome is not Outcome.FAILS)


def written(results, recipe_index, pairs):
    """The jobs, and a sentence for each pair that has no script."""
    planners = {
        it.id: (
            CallPlanner(recipe_index, SchemaIndex(results.schemas[it.id]), it.torch),
            it.imports,
        )
        for it in results.environments
    }
    jobs, unwritten = [], []
    for cell, result in pairs:
        planner, imports = planners[cell.environment]
        try:
            if cell.recipe not in (None, planner.recipe_digest(cell.op, cell.id.target.key)):
                raise NoCall("it was probed with another recipe")
            if result:
                script = check_script(planner, cell, result, imports)
            else:
                script = repro_script(planner, cell.op, cell.id.target, cell.variant, imports)
            jobs.append(Job(cell, result, script))
        except NoCall as reason:
            unwritten.append(f"{Job(cell, result, '')}: it has no script: {reason}")
    return jobs, unwritten


def misses_of(jobs, python):
    """A result that is left unset may be right by chance, so glibc fills new memory for a retry."""
    missed = []
    for env in (None, {**os.environ, "MALLOC_PERTURB_": "17"}):
        seconds = [2 if job.hangs else 20 for job in jobs]
        endings = run_scripts([job.script for job in jobs], python, seconds, env) if jobs else []
        pairs = zip(jobs, endings, strict=True)
        missed = [
            (job, it) for job, it in pairs if not ends_as_the_check(job.result, it, job.hangs)
        ]
        jobs = [job for job, _ in missed if job.result is None or job.result.failed]
        if len(jobs) < len(missed):
            break  # The script of a passed check gets no second chance.
    return [f"{job}: {ending}" for job, ending in missed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("results", nargs="?", help="a results file or a release (default: the installed torch)")
    add("--python", default=sys.executable, help="the interpreter that runs the scripts")
    add("--recipes", action="append", default=[], type=Path, help="those of the run")
    add("--controls", type=int, default=0, help="how many passed checks to draw")
    add("--raising", type=int, default=0, help="how many checks to draw in which the call raises")
    args = parser.parse_args()
    results = read_results(args.results or version("torch").partition("+")[0])
    recipe_index, started = load_recipes(args.recipes), time.monotonic()

    def drawn(outcome, count):
        pairs = [(c, it) for c in results.cells for it in c.checks if it.outcome is outcome]
        return random.Random(0).sample(pairs, min(count, len(pairs)))

    groups = {
        "findings' scripts show their fault": list(faults_of(results.cells)),
        "scripts of calls that raise show their error": drawn(Outcome.FAILS, args.raising),
        "scripts of passed checks run through": drawn(Outcome.PASSED, args.controls),
    }
    missed = 0
    for claim, pairs in groups.items():
        if not pairs:
            continue
        jobs, misses = written(results, recipe_index, pairs)
        misses += misses_of(jobs, args.python)
        missed += len(misses)
        for miss in misses:
            print("miss:", miss)
        print(f"{len(pairs) - len(misses):,} of {len(pairs):,} {claim}.")
        if lines := sorted(line_count(job.script) for job in jobs):
            median, tenth = statistics.median(lines), lines[len(lines) * 9 // 10]
            print(f"Lines: median {median:g}, 90th percentile {tenth}, longest {lines[-1]}.")
    print(f"That took {time.monotonic() - started:.0f} s.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
