"""How fast `probe-matrix explain` answers beside the last release, and how it scales to a log.

Run: python benchmarks/explain.py [--megabytes 100]. Needs a Unix, for the memory figure.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from side_by_side import Rivals, cost
from tabulate import tabulate

SHARE = 0.5  # Of the last release's time.
CASES = json.loads((Path(__file__).parents[1] / "tests/errors/cases.json").read_bytes())
TEXTS = {case["name"]: case["text"] for case in CASES}
ERROR = TEXTS["addition today"]
SINGLE = (
    "observer reads q_scale on CUDA",
    "FloatFunctional.cat on a GPU",
    "a quantized tensor is copied",
    "a residual block adds in place",
    "quantized tensors are added",
    "convert on a GPU",
    "addition today",
    "addition in an allocation",
    "half",
)
# What each log repeats. The error comes once more at its very end.
LOGS = {
    "training log": "2024-03-01 10:11:12,345 INFO step 1200 loss=0.4312 lr=0.0003 on cuda:0\n",
    "one line": "x",
    "profiler tables": "aten::conv2d   12.51%   1.204ms   3.1ms   CUDA   40\n",
    "the error, repeated": ERROR + "\n",
    "errors about shapes": "RuntimeError: Expected size 3 for tensor 1, but got size 4\n",
    "near misses": "Could not run 'aten::" + "a" * 90 + " ::: ''' \\\\\\ [1;31 ",
}


def is_too_slow(folder: Path, runs: int) -> bool:
    cases = {}
    for number, name in enumerate(SINGLE):
        path = folder / f"{number}.txt"
        path.write_text(TEXTS[name], encoding="utf-8")
        cases[name] = ["explain", str(path)]
    return Rivals(folder).is_slower_than(SHARE, cases, runs)


def large_logs(path: Path, megabytes: int) -> None:
    rows = []
    for name, unit in LOGS.items():
        for size in (megabytes // 10, megabytes):
            with path.open("w", encoding="utf-8") as file:
                file.writelines(unit * (10**6 // len(unit)) for _ in range(size))
                file.write(" " + ERROR)
            rows.append([name, size, *cost(["explain", str(path)])])
    print(tabulate(rows, ["log", "size MB", "CPU s", "peak MB"], floatfmt=".2f"))
    cpu = {name: seconds for name, size, seconds, _ in rows if size == megabytes}
    ratio = cpu["near misses"] / cpu["training log"]
    print(f"\nNear misses take {ratio:.1f} times the CPU time of the training log.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100, help="0 skips the large logs")
    parser.add_argument("--runs", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        missed = is_too_slow(Path(folder), args.runs)
        if args.megabytes:
            large_logs(Path(folder, "large.log"), args.megabytes)
    sys.exit(missed)
