"""What a sweep costs, against pytest-forked and against this project's last release.

Every method gets the same cells, every operator on CPU and QuantizedCPU, and is timed as a whole
command, one after the other. pytest-forked makes only the call that gave each cell its verdict,
with no controls, so it is held against runs without checks. `record` gets every sixteenth operator
of its matrix, without the keys of GPUs. It needs Linux, and a machine that is doing nothing else.

It exits with 1 if a cell depends on the isolation, or if a ratio is below its floor.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import yaml
from last_release import ROOT, unpacked
from tabulate import tabulate
from uv import find_uv_bin

from probe_matrix.store.files import read_results
from probe_matrix.store.record import Record

PEERS = Path(__file__).with_name("isolation_peers.py").resolve()
PRODUCT = [sys.executable, "-m", "pytest", "-q", "--probe-matrix"]
CELLS = ["--probe-op=aten::*,quantized::*", "--probe-key=CPU,QuantizedCPU"]
RELEASE = version("torch").partition("+")[0]
# What `probe-matrix record` does once it has installed the release.
RECORDING = """
import pathlib, sys
from probe_matrix.cli.record import Record, load_matrix
from probe_matrix.run.recording import sweep
out = pathlib.Path(sys.argv[1])
Record(out).store(sweep(load_matrix("sample.yaml"), sys.executable, folder=out / "journal"))
"""
# What is compared, with what, and how many times as fast it is on two cores: the goal, and the
# floor, below which it has become slower. docs/performance.md says where the time goes.
RATIOS = (
    ("process, no checks", "pytest-forked", 3.5, 2.5),
    ("batch, no checks", "pytest-forked", 18, 12),
    ("batch, all checks", "batch, all checks, last release", 0.5, 0.5),
    ("the defaults", "the defaults, last release", 3, 1),
    ("record", "record, last release", 2.5, 0.4),
)


def timed(command, folder, env=None, codes=(0,)):
    start = time.perf_counter()
    run = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if run.returncode not in codes:
        sys.exit(f"{command} failed:\n{run.stdout[-3000:]}{run.stderr[-3000:]}")
    return seconds


def running(tree):
    return {**os.environ, "PYTHONPATH": str(tree / "harness")}


def sweep(folder, *options, tree=ROOT):
    """The seconds, and the folder of the results. An earlier run's would be merged into them."""
    out = Path(tempfile.mkdtemp(dir=folder))
    return timed([*PRODUCT, *CELLS, *options, f"--probe-out={out}"], folder, running(tree)), out


def differing(one, other):
    """The cells that differ, other than in numbers that a kernel may have left unset."""

    def steady(cell):
        checks = [it.without_numbers() for it in cell.checks]
        return cell._replace(summaries=None, checks=checks)

    cells = (read_results(out / "results.json").cells for out in (one, other))
    pairs = zip(*cells, strict=True)
    return [
        f"{first.op} on {first.key}" for first, second in pairs if steady(first) != steady(second)
    ]


def pytest_forked(folder, results):
    """pytest-forked 1.7.5 fails every test on pytest 9.2, so it gets a pytest 8 of its own."""
    timed([sys.executable, PEERS, results], folder)
    tools = folder / "tools"
    install = [find_uv_bin(), "pip", "install", "-q", f"--python={sys.executable}"]
    subprocess.run([*install, f"--target={tools}", "pytest<9", "pytest-forked"], check=True)
    (folder / "test_peer.py").write_text(PEERS.read_text())
    path = os.pathsep.join([str(tools), sysconfig.get_path("purelib")])
    env = {**os.environ, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "pytest_forked", "--forked", "--tb=no"]
    for name, options in (("pytest-forked", []), ("pytest-forked -n 2", ["-p", "xdist", "-n2"])):
        # A call that crashes is a failure there.
        yield name, timed([*command, *options, "test_peer.py"], folder, env, codes=(0, 1))


def record(folder, last_release, every):
    matrix = yaml.safe_load((ROOT / "matrices" / "record.yaml").read_text())
    # The last release has no dry run and reads none of PyTorch's tests, so these would differ.
    matrix["keys"] = [key for key in matrix["keys"] if not key.endswith(("CUDA", "MPS", "XPU"))]
    operators = sorted({cell.op for cell in Record().load(RELEASE).cells})[::every]
    (folder / "sample.yaml").write_text(yaml.safe_dump({**matrix, "operators": operators}))
    for name, tree in (("record", ROOT), ("record, last release", last_release)):
        command = [sys.executable, "-c", RECORDING, tempfile.mkdtemp(dir=folder)]
        yield name, timed(command, folder, running(tree))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=16, help="1 records the whole release")
    args = parser.parse_args()
    times = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        last_release = unpacked(folder)
        batch, no_checks = "--probe-isolation=batch", "--probe-checks=none"
        times["batch, no checks"], batch_bare = sweep(folder, batch, no_checks)
        times["process, no checks"], process_bare = sweep(folder, no_checks)
        # This ratio is near its floor, so each side has the better of two turns.
        turns = [sweep(folder, batch, tree=tree) for tree in (ROOT, last_release) * 2]
        times["batch, all checks"], batch_checked = min(turns[::2])
        times["batch, all checks, last release"], _ = min(turns[1::2])
        times["the defaults"], process_checked = sweep(folder)
        times["the defaults, last release"], _ = sweep(folder, tree=last_release)
        times.update(pytest_forked(folder, batch_bare))
        times.update(record(folder, last_release, args.every))
        unlike = differing(batch_bare, process_bare) + differing(batch_checked, process_checked)

    print(tabulate(times.items(), ["command", "s"], floatfmt=".1f"), end="\n\n")
    rows = [(ours, other, times[other] / times[ours], *marks) for ours, other, *marks in RATIOS]
    headers = ["", "against", "times as fast", "goal", "floor"]
    print(tabulate(rows, headers, floatfmt=".1f"), end="\n\n")
    print(f"cells that differ between process and batch: {', '.join(unlike) or 'none'}")
    sys.exit(bool(unlike) or any(ratio < floor for _, _, ratio, _, floor in rows))


if __name__ == "__main__":
    main()
