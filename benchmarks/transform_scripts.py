"""Confirms the record's results under transforms by their scripts, each in a fresh interpreter.

It takes every wrong result and crash, and a seeded draw of the failures. A script confirms one if
it ends in the same way: in its own comparison, with the same error, or by a signal. The table says
how many of the Python calls that run on the CPU have an outcome under each transform.
"""

import argparse
import os
import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from findings import Ending, run_scripts
from tabulate import tabulate

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import Transform, TransformReason
from probe_matrix.output.script.transformed import transform_script
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results

LEAST_SHARE = 0.95  # Of the float32 calls that have an outcome.
SECONDS = 120


def ends_as_recorded(result, ending):
    if result.outcome is Outcome.PASSED:
        return ending == Ending()
    if result.outcome is Outcome.CRASH:
        return ending.hung or bool(ending.signal)
    is_comparison = ending.line.startswith(("assert", "torch.testing.", "for number,"))
    if result.outcome is Outcome.WRONG or result.reason is TransformReason.NOT_CORE:
        return ending.exception == "AssertionError" and is_comparison
    # The record has the innermost error, which an exporter quotes in its own.
    error = result.message.rpartition("fullgraph=True: ")[2].partition(": ")[2]
    words = re.findall(r"[A-Za-z]{3,}", error)[:5]
    return bool(ending.exception) and all(word in ending.message for word in words)


def coverage(cells):
    """Prints the outcomes by transform and dtype, and says whether float32 has enough of them."""
    rows, is_enough = [], True
    for transform in Transform:
        for dtype in sorted({cell.dtype for cell in cells}, key=lambda it: it != "float32"):
            results = [cell.result_under(transform) for cell in cells if cell.dtype == dtype]
            if not any(results):
                continue
            results = [
                it
                for it in results
                if not it or it.reason is not TransformReason.NOT_DIFFERENTIABLE
            ]
            counts = Counter(it.outcome for it in results if it)
            answered = sum(counts.values()) - counts[Outcome.SKIPPED]
            outcomes = [counts[it] for it in Outcome if it is not Outcome.SKIPPED]
            share = answered / len(results)
            rows.append([transform, dtype, len(results), f"{share:.1%}", *outcomes])
            is_enough &= dtype != "float32" or share >= LEAST_SHARE
    names = [it for it in Outcome if it is not Outcome.SKIPPED]
    print(tabulate(rows, ["transform", "dtype", "calls", "with an outcome", *names]))
    return is_enough and sum(row[1] == "float32" for row in rows) == len(Transform)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("results", nargs="?", help="a results file or a release (default: the installed torch)")
    add("--failures", type=int, default=100, help="how many to draw (default: 100)")
    add("--controls", type=int, default=10, help="how many passes to draw (default: 10)")
    add("--list", action="store_true", help="print each result that is confirmed, too")
    args = parser.parse_args()
    results = read_results(args.results or version("torch").partition("+")[0])
    calls = [it for it in results.cells if is_python_call(it.op) and it.key == "CPU"]
    is_enough = coverage([it for it in calls if it.status == "ok"])

    def having(*outcomes, count=None):
        pairs = [(c, it) for c in results.cells for it in c.under if it.outcome in outcomes]
        return pairs if count is None else random.Random(0).sample(pairs, min(count, len(pairs)))

    groups = {
        "wrong results and crashes": having(Outcome.WRONG, Outcome.CRASH),
        "drawn failures": having(Outcome.FAILS, count=args.failures),
        "drawn passes": having(Outcome.PASSED, count=args.controls),
    }
    [environment] = results.environments
    schemas = SchemaIndex(results.schemas[environment.id])
    planner = CallPlanner(load_recipes([]), schemas, environment.torch)
    # Inductor writes other code for each instruction set.
    env = {**os.environ, "ATEN_CPU_CAPABILITY": (environment.cpu_capability or "default").lower()}
    missed, started = 0, time.monotonic()
    for what, pairs in groups.items():
        scripts = [transform_script(planner, *pair, environment.imports) for pair in pairs]
        with ThreadPoolExecutor(2) as pool:
            endings = pool.map(lambda it: run_scripts([it], seconds=[SECONDS], env=env)[0], scripts)
        confirmed = 0
        for (cell, result), ending in zip(pairs, endings, strict=True):
            name = f"{cell.op} {cell.dtype} {result.transform}"
            if ends_as_recorded(result, ending):
                confirmed += 1
                if args.list:
                    print(f"{name}: {result.stage}, {result.failed_op}: {result.message}")
            else:
                print(f"miss: {name}: {result.message}; but {ending}")
        missed += len(pairs) - confirmed
        print(f"{confirmed:,} of {len(pairs):,} {what} are confirmed.", flush=True)
    print(f"That took {time.monotonic() - started:.0f} s.")
    sys.exit(bool(missed) or not is_enough)


if __name__ == "__main__":
    main()
