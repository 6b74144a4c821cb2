"""Measures how often derived cells are right, on keys where the calls can also be executed.

Each key is probed twice: for real, and with `--probe-derive`, which follows the dense CPU call and
looks up what it reaches in the key's table. Exits with 1 if too few inferred failures are right.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from probe_matrix.compare.audit import Audit, Claim
from probe_matrix.core.status import Kernel
from probe_matrix.output.summaries import audit_table
from probe_matrix.store.files import read_results
from probe_matrix.store.merge import is_executed_verdict

SWEEP = (
    "--probe-op=aten::*,quantized::*",
    "--probe-key=QuantizedCPU,SparseCPU,Lazy",
    "--probe-isolation=batch",
    "--probe-checks=none",
    "--probe-timeout=10",
)


def probe(folder, *options):
    command = [sys.executable, "-m", "pytest", "--probe-matrix", f"--probe-out={folder}"]
    subprocess.run([*command, *SWEEP, *options], check=True, stdout=subprocess.DEVNULL)
    return read_results(folder).cells


def predicted_fallbacks(derived, executed):
    """The lazy backend never reports a missing kernel: such calls fall back to the CPU."""
    truth = {cell.op: cell for cell in executed if cell.key == "Lazy" and is_executed_verdict(cell)}
    said = [
        truth[cell.op]
        for cell in derived
        if cell.key == "Lazy" and cell.kernel is Kernel.COMPOSITE and cell.reaches
        if cell.op in truth
    ]
    right = sum(bool(cell.fallback) or cell.status != "ok" for cell in said)
    return f"on Lazy, {right} of the {len(said)} composites that reach its fallback are not native"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        executed, derived = probe(folder / "executed"), probe(folder / "derived", "--probe-derive")
    audit = Audit(derived, executed)
    inferred = audit.total(Claim.INFERRED)
    print(audit_table(audit))
    print(f"\ninferred failures: {inferred.right} of {inferred.compared} are right")
    print(predicted_fallbacks(derived, executed))
    print(*(f"wrong: {cell.op} on {cell.key}" for cell, _ in inferred.wrong), sep="\n")
    objections = list(audit.objections())
    print(*objections, sep="\n")
    return 1 if objections else 0


if __name__ == "__main__":
    sys.exit(main())
