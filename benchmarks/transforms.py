"""Times all seven transforms of the float32 Python calls against a plain loop of the same ones.

The loop is one process that has imported torch once. It runs each call's script for each transform,
one by one, and compares nothing. Both sides start with an empty Inductor cache of their own.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.outcomes import Outcome
from probe_matrix.output.script.transformed import transform_script
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results

LIMIT = 0.6
# It resets Dynamo, or the ninth model would hit the limit of recompilations.
LOOP = """
import json, logging, sys, warnings
import torch, torch._dynamo
logging.disable(logging.CRITICAL)
warnings.simplefilter("ignore")
def state():
    return str(torch._C._dispatch_tls_local_exclude_set()), torch._C._len_torch_dispatch_stack()
scripts, start, clean = json.load(open(sys.argv[1])), int(sys.argv[2]), state()
for number in range(start, len(scripts)):
    with open(sys.argv[3], "w") as file:
        file.write(str(number + 1))
    if "torch.compile(" in scripts[number]:
        torch._dynamo.reset()
    try:
        exec(scripts[number], {"__name__": "script"})
    except Exception:
        if state() != clean:
            break  # Every later call would fail at once, so the loop has to be started again.
"""


def timed(command, folder):
    """The temporary folder holds Inductor's precompiled header, too."""
    env = {**os.environ, "TMPDIR": str(folder), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    folder.mkdir(exist_ok=True)
    started = time.monotonic()
    subprocess.run(command, env=env, cwd=folder, capture_output=True)
    return time.monotonic() - started


def with_plugin(calls, folder):
    matrix = folder / "matrix.yaml"
    fields = {"operators": calls, "keys": ["CPU"], "dtypes": ["float32"], "isolation": "batch"}
    matrix.write_text(json.dumps({**fields, "checks": "none", "under": "all"}))
    options = ["--probe-matrix", f"--probe-spec={matrix}", f"--probe-out={folder / 'report'}"]
    seconds = timed([sys.executable, "-m", "pytest", *options], folder / "plugin")
    return seconds, read_results(str(folder / "report"))


def with_loop(results, folder):
    [environment] = results.environments
    schemas = SchemaIndex(results.schemas[environment.id])
    planner = CallPlanner(load_recipes([]), schemas, environment.torch)
    scripts = [
        # As one that passed, it goes as far as it can, and is compared with nothing.
        transform_script(
            planner, cell, it._replace(outcome=Outcome.PASSED, reason=None, stage=None)
        )
        for cell in results.cells
        for it in cell.under
        if it.outcome is not Outcome.SKIPPED
    ]
    (folder / "scripts.json").write_text(json.dumps(scripts))
    seconds, done, progress = 0.0, 0, folder / "progress"
    while done < len(scripts):
        command = [sys.executable, "-c", LOOP, folder / "scripts.json", str(done), progress]
        seconds += timed(command, folder / "loop")
        done = int(progress.read_text())
    return seconds, len(scripts)


def differing(cells, recorded):
    """How many results have another outcome, reason, stage or operator."""

    def answers(cells):
        return {
            (cell.op, it.transform, it.outcome, it.reason, it.stage, it.failed_op)
            for cell in cells
            if (cell.key, cell.dtype) == ("CPU", "float32")
            for it in cell.under
        }

    return len(answers(cells) - answers(recorded))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, help="draw so many of the calls (default: all)")
    args = parser.parse_args()
    recorded = read_results(version("torch").partition("+")[0]).cells
    running = (it for it in recorded if (it.key, it.dtype, it.status) == ("CPU", "float32", "ok"))
    calls = sorted({it.op for it in running if is_python_call(it.op)})
    calls = sorted(random.Random(0).sample(calls, args.calls or len(calls)))
    with tempfile.TemporaryDirectory() as name:
        ours, results = with_plugin(calls, Path(name))
        print(f"--probe-under=all on {len(calls):,} calls: {ours:.0f} s", flush=True)
        print(f"{differing(results.cells, recorded)} of their results differ from the record's.")
        plain, count = with_loop(results, Path(name))
    print(f"A plain loop over the same {count:,} transforms: {plain:.0f} s")
    print(
        f"That is {ours / plain:.2f} of its time, on {os.cpu_count()} cores. The limit is {LIMIT}."
    )
    sys.exit(ours / plain > LIMIT)


if __name__ == "__main__":
    main()
