"""The calls of a sweep as tests for pytest-forked. isolation.py runs this file.

As a script, it plans the calls of the results that it is given, outside the measured time.
"""

import contextlib
import pickle
import sys
import warnings
from pathlib import Path

import torch

PLANNED = Path("calls.pickle")
torch.set_num_threads(1)
CALLS = pickle.loads(PLANNED.read_bytes()) if PLANNED.exists() else []


def plan(path):
    from probe_matrix.calls.binding import NoCall
    from probe_matrix.calls.planner import CallPlanner
    from probe_matrix.calls.schema import SchemaIndex
    from probe_matrix.core.cell import Target
    from probe_matrix.spec.recipes import load_recipes
    from probe_matrix.store.files import read_results

    results = read_results(path)
    (schemas,) = results.schemas.values()
    planner = CallPlanner(load_recipes(), SchemaIndex(schemas), torch.__version__)
    for cell in results.cells:
        target, program = Target(cell.key, cell.dtype, cell.engine), None
        if cell.evidence == "executed":
            with contextlib.suppress(NoCall):
                variant = planner.variants(cell.op, target)[cell.variant]
                program = planner.program(cell.op, target, variant).compiled()
        yield program


def call(program):
    if program is None:
        return
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program.call.run(program.arguments.run({"torch": torch}))


def pytest_generate_tests(metafunc):
    metafunc.parametrize("number", range(len(CALLS)))


def test_cell(number):
    call(CALLS[number])


if __name__ == "__main__":
    PLANNED.write_bytes(pickle.dumps(list(plan(sys.argv[1]))))
