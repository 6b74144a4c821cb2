"""Measures the method behind the `tested` and `refused` cells of MPS and XPU, on the CPU.

PyTorch's tests have a list for the CPU too. It is read and matched to our calls as a device's is,
and held against the executed CPU cells of the record of the installed release. The comparison is
made before the CPU is used as a control, since that step would remove every disagreement.
Exits with 1 if too few claims are right.
"""

import sys
import tempfile
from collections import Counter

import torch
from tabulate import tabulate

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.status import Evidence, Status
from probe_matrix.spec.recipes import device_notes, load_recipes
from probe_matrix.store.record import Record
from probe_matrix.worker import compat
from probe_matrix.worker.child_process import Limits
from probe_matrix.worker.derivation import view_of
from probe_matrix.worker.discovery import python_schemas
from probe_matrix.worker.executor import Executor
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.upstream.cells import Upstream
from probe_matrix.worker.upstream.lists import Standing

LEAST_RIGHT = 0.95
CLAIMS = {Standing.TESTED: "tested", Standing.UNSUPPORTED: "refused"}
KINDS = ("overloads", "Python calls")


def upstream_for_the_cpu(scratch):
    """What a worker has for a device, with the CPU in the device's place."""
    torch.set_num_threads(1)
    compat.configure()
    recipes, schemas = load_recipes(()), compat.discover()
    schemas.update(python_schemas(recipes, SchemaIndex(schemas)))
    planner = CallPlanner(recipes, SchemaIndex(schemas), torch.__version__)
    isolator = Isolator(scratch, (), ())
    isolator.batch, isolator.limits = True, Limits(seconds=10, megabytes=4096)
    executor = Executor(planner, isolator, torch.backends.quantized.engine, 0)
    return Upstream(planner, executor, isolator, {"cpu": view_of("cpu", device_notes())})


def executed_verdicts():
    release = torch.__version__.partition("+")[0]
    return [
        cell
        for cell in Record().load(release, keys=["CPU"]).cells
        if cell.evidence is Evidence.EXECUTED and cell.engine is None
        if cell.status in (Status.OK, Status.REFUSED)
    ]


def share(right, made):
    return f"{right:,} of {made:,} ({right / max(made, 1):.1%})"


def main():
    cells = executed_verdicts()
    made, right = Counter(), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        upstream = upstream_for_the_cpu(scratch)
        for cell in cells:
            listing, _ = upstream.listing(cell.id)
            if listing is None or listing.standing not in CLAIMS:
                continue
            claim, kind = CLAIMS[listing.standing], KINDS[is_python_call(cell.op)]
            made[claim, kind] += 1
            if (listing.standing is Standing.TESTED) == (cell.status is Status.OK):
                right[claim, kind] += 1
            else:
                happened = (cell.message or "it runs").splitlines()[0][:90]
                print(f"wrongly {claim}: {cell.op} in {cell.dtype} ({listing.entry}): {happened}")

    rows = [
        [claim, *(share(right[claim, kind], made[claim, kind]) for kind in KINDS)]
        for claim in CLAIMS.values()
    ]
    print(tabulate(rows, ["the lists say", *KINDS], tablefmt="github"))
    print(f"\nexecuted cells with a claim: {share(made.total(), len(cells))}")
    print(f"claims that are right: {share(right.total(), made.total())}")
    return 0 if made and right.total() >= LEAST_RIGHT * made.total() else 1


if __name__ == "__main__":
    sys.exit(main())
