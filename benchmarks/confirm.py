"""Checks verdicts by running their standalone scripts, each in its own interpreter.

sample: executed cells drawn at random from a fresh run of the record matrix on the current torch.
calls: the same for Python calls and subclasses, and then the calls of benchmarks/documented.py.
Their scripts run in forks of a process that has only imported torch.

findings.py runs the scripts of the failed checks, and regressions.py those of the regressions.
"""

import argparse
import importlib
import os
import random
import re
import runpy
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

from documented import DOCUMENTED, HEADER, MAKERS

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.compare.comparison import compare
from probe_matrix.core.cell import Target
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.results import Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.recording import sweep
from probe_matrix.run.runner import Runner
from probe_matrix.spec.expansion import expand
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record

RECIPES = load_recipes()


def run_script(script, python):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "repro.py").write_text(script)
        if python is None:
            return run_forked(folder)
        return subprocess.run([python, "repro.py"], cwd=folder, capture_output=True, text=True)


def run_forked(folder):
    import torch

    torch.set_num_threads(1)
    sys.stdout.flush()
    pid = os.fork()
    if not pid:
        os.chdir(folder)
        for number in (1, 2):
            os.dup2(os.open(str(number), os.O_WRONLY | os.O_CREAT), number)
        code = 1
        try:
            runpy.run_path("repro.py")
            code = 0
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return subprocess.CompletedProcess((), code, *(Path(folder, it).read_text() for it in "12"))


def agrees(cell, results, python):
    """Whether the script has the cell's outcome, and any failure is in the probed call itself."""
    (environment,) = results.environments
    planner = CallPlanner(RECIPES, SchemaIndex(results.schemas[environment.id]), environment.torch)
    script = repro_script(planner, cell.op, Target(cell.key, cell.dtype, cell.engine), cell.variant)
    run = run_script(script, python)
    if cell.status is Status.OK:
        fell_back = "ran on the CPU: ['" in run.stdout
        return run.returncode == 0 and fell_back == bool(cell.fallback)
    if cell.signal:
        return run.returncode < 0
    missing = f"Could not run '{cell.failed_op}' with arguments from the '{cell.failed_key}'"
    by_dispatcher = (cell.message or "").startswith("Could not run") and cell.failed_key
    # Ragged sizes are numbered in another order.
    said = missing if by_dispatcher else re.split(r"\bj\d", cell.message or "")[0][:30]
    lines = script.splitlines()
    # The call and the wait for the device are the script's last paragraph.
    call_starts = len(lines) - lines[::-1].index("")
    raised_on = re.search(r'repro.py", line (\d+),', run.stderr)
    at_call = raised_on and int(raised_on[1]) > call_starts
    return at_call and cell.exception in run.stderr and said in run.stderr


def disagreeing(jobs):
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(lambda job: agrees(*job), jobs)
        found = [job for job, agreed in zip(jobs, outcomes, strict=True) if not agreed]
    for cell, _, _ in found:
        print("not confirmed:", cell.op, cell.id.target, cell.environment)
    return [job[0] for job in found]


def sample(args):
    results = sweep(load_matrix("record"), Path(sys.executable))
    record = Record()
    release = record.find(results.environments[0].release)
    regressed = False
    if release:
        held = compare(record.load(release), results)
        # Another kind of processor gives a few gains and changes.
        regressed = bool(held.regressions)
        for lost in held.regressions:
            print(f"regression: {lost.cell.op} on {lost.cell.id.target}: {lost.cell.message}")
        counts = map(len, (held.regressions, held.gains, held.changes))
        print(
            "against the record: {} regressions, {} gains, {} changes".format(*counts), flush=True
        )
    executed = list(filter(was_executed, results.cells))
    drawn = random.Random(args.seed).sample(executed, args.count or 200)
    wrong = disagreeing([(cell, results, sys.executable) for cell in drawn])
    print(f"{len(drawn) - len(wrong)} of {len(drawn)} cells, drawn from {len(executed):,}, agree")
    return bool(wrong) or regressed


def calls(args):
    """Draws first and probes only those cells, until enough of them were executed."""
    matrix, found, wrong = load_matrix("record"), [], 0
    with closing(Runner(sys.executable, (), ProbeOptions("batch", checks=()))) as runner:
        build = runner.start(RECIPES.json)
        results = Results([build.environment], [], schemas={build.environment.id: build.schemas})
        cell_ids = [it for it in expand(matrix, [build], RECIPES.names) if it.device == "cpu"]
        groups = {
            "Python calls": [it for it in cell_ids if is_python_call(it.op)],
            "subclasses": [it for it in cell_ids if it.target.key.subclass],
        }
        groups["Python calls"] = [it for it in groups["Python calls"] if not it.target.key.subclass]
        for name, group in groups.items():
            cells = (
                runner.probe(it).cell for it in random.Random(args.seed).sample(group, len(group))
            )
            found.append((name, list(islice(filter(was_executed, cells), args.count or 200))))
        cells = [
            runner.probe(it).cell
            for it in groups["Python calls"]
            if it.op in DOCUMENTED and (it.key, it.dtype) in MAKERS
        ]
    differing = [it for it in cells if runs_as_documented(it) != (it.status is Status.OK)]
    for cell in differing:
        print(f"differs from the documented call: {cell.op} {cell.key} is {cell.status}")
    print(f"{len(cells) - len(differing)} of {len(cells)} cells of {len(DOCUMENTED)} calls agree")
    for name, drawn in found:
        for module in {
            it
            for cell in drawn
            if cell.key in RECIPES.subclasses
            for it in RECIPES.subclasses[cell.key].imports
        }:
            importlib.import_module(module)  # Once, and not in each fork.
        failed = [cell for cell in drawn if not agrees(cell, results, None)]
        for cell in failed:
            print(f"not confirmed: {cell.op} {cell.key} {cell.dtype}")
        print(f"{name}: {len(drawn) - len(failed)} of {len(drawn)} drawn cells agree")
        wrong += len(failed)
    return bool(wrong or differing)


def was_executed(cell):
    return cell.evidence is Evidence.EXECUTED and cell.status is not Status.INCONCLUSIVE


def runs_as_documented(cell):
    lines = HEADER, f"t = {MAKERS[cell.key, cell.dtype]}", DOCUMENTED[cell.op]
    return run_script("\n".join(lines), None).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["sample", "calls"])
    parser.add_argument("--count", type=int, help="how many to draw")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    commands = {"sample": sample, "calls": calls}
    sys.exit(commands[args.what](args))


if __name__ == "__main__":
    main()
