"""The checks find every fault that is seeded in a test backend, and raise no false alarm."""

import json

import pytest

from probe_matrix.checks.registry import Check
from probe_matrix.core.outcomes import Outcome
from probe_matrix.store.files import read_results

# Importing the backend would claim the only PrivateUse1 device of this process.
LISTS = "import json, seeded_backend as it; print(json.dumps([it.CORRECT, it.FAULTY]))"


@pytest.fixture(scope="module")
def kernels(shared_project):
    listed = shared_project.python("-c", LISTS)
    assert listed.returncode == 0, listed.stderr
    return json.loads(listed.stdout)


@pytest.fixture(scope="module")
def cells(shared_project, kernels):
    correct, faulty = kernels
    run = shared_project.probe(
        "--probe-import=seeded_backend",
        "--probe-key=seeded",
        "--probe-dtype=float32",
        "--probe-isolation=batch",
        f"--probe-op={','.join([*correct, *faulty])}",
    )
    assert run.results is not None, run.output
    results = read_results(shared_project.folder / "probe-report" / "results.json")
    return {cell.op: cell for cell in results.cells}


def test_every_plain_call_is_ok(kernels, cells):
    correct, faulty = kernels
    assert len(correct) >= 30
    assert len(set(faulty.values())) == 20
    assert {op: cells[op].message for op in [*correct, *faulty] if cells[op].status != "ok"} == {}


def test_every_fault_fails_a_check(kernels, cells):
    _, faulty = kernels
    assert {op: fault for op, fault in faulty.items() if not cells[op].failed_checks} == {}


def test_no_correct_kernel_fails_a_check(kernels, cells):
    correct, _ = kernels
    assert {op: cells[op].failed_checks for op in correct if cells[op].failed_checks} == {}


def test_the_values_of_every_correct_kernel_are_compared(kernels, cells):
    correct, _ = kernels
    outcomes = {
        op: it.outcome for op in correct for it in cells[op].checks if it.check is Check.VALUES
    }
    assert outcomes == dict.fromkeys(correct, Outcome.PASSED)
