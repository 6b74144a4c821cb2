"""Times `probe-matrix check` against the script alone, on three torchvision models.

    python benchmarks/check.py [--repeats N]

Exits 1 if a check miscounts the failing calls, or takes more than twice the script's own time.
With a dry run, which starts torch a second time, the limit is three times.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

FAILING_CALLS = {"resnet18": 8, "mobilenet_v2": 10, "quantizable": 0}
LIMITS = {(): 2.0, ("--device=cuda", "--no-dry-run"): 2.0, ("--device=cuda",): 3.0}
SCRIPT = """\
import sys
import torch, torchvision
from torch.ao import quantization

if sys.argv[1] == "quantizable":
    model = torchvision.models.quantization.resnet18().eval()
    model.fuse_model()
else:
    model = quantization.QuantWrapper(torchvision.models.get_model(sys.argv[1])).eval()
image = torch.rand(1, 3, 224, 224)
model.qconfig = quantization.get_default_qconfig()
quantization.prepare(model, inplace=True)(image)
quantization.convert(model, inplace=True)(image)
"""


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    stdout: str


def timed(command: list[str]) -> Timing:
    cpu, start = children_cpu(), time.perf_counter()
    run = subprocess.run(command, capture_output=True, text=True)
    return Timing(time.perf_counter() - start, children_cpu() - cpu, run.stdout)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def medians(timings: tuple[Timing, ...]) -> tuple[float, float]:
    return statistics.median(t.wall for t in timings), statistics.median(t.cpu for t in timings)


def measure(script: Path, model: str, repeats: int) -> list[dict[str, object]]:
    check = [sys.executable, "-m", "probe_matrix", "check", "--json"]
    commands = [[sys.executable], *([*check, *options] for options in LIMITS)]
    # Taking turns spreads a change in the machine's load over all the commands.
    rounds = [[timed([*each, str(script), model]) for each in commands] for _ in range(repeats)]
    alone, *checked = zip(*rounds, strict=True)
    own_wall, own_cpu = medians(alone)
    rows: list[dict[str, object]] = []
    for options, timings in zip(LIMITS, checked, strict=True):
        wall, cpu = medians(timings)
        report = json.loads(timings[-1].stdout)
        calls = sum(failure["count"] for failure in report["failures"])
        is_right = calls == FAILING_CALLS[model] and not report["error"]
        holds = is_right and wall <= LIMITS[options] * own_wall
        rows.append(
            {
                "model": model,
                "options": " ".join(options),
                "failing calls": calls,
                "script, s": own_wall,
                "check, s": wall,
                "ratio": wall / own_wall,
                "CPU ratio": cpu / own_cpu,
                "holds": holds,
            }
        )
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "model.py")
        script.write_text(SCRIPT)
        rows = [row for model in FAILING_CALLS for row in measure(script, model, repeats)]
    print(tabulate(rows, headers="keys", floatfmt=".2f"))
    print(f"Median of {repeats}. Alone, the two stock models stop at their first failing call.")
    return 0 if all(row["holds"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
