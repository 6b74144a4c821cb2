import getpass
import json
import socket
from pathlib import Path

import pytest

ARGS = ("--probe-import=faulty_ops", "--probe-key=CPU", "--probe-timeout=3", "--probe-memory=100")
ARGS += ("--probe-checks=none",)
FAULTS = {
    "segfault": ("crash", "signal", "SIGSEGV"),
    "abort": ("crash", "signal", "SIGABRT"),
    "exit_zero": ("crash", "exit", None),
    "hang": ("timeout", "hang", None),
    "hog": ("crash", "memory", "SIGKILL"),
    "flood": ("timeout", "hang", None),
    "always_segfault": ("inconclusive", "signal", "SIGSEGV"),
}


@pytest.fixture(scope="module")
def run(shared_project):
    return shared_project.probe(*ARGS, "--probe-op=faulty::*", "--probe-dtype=float32,float64")


def cell(run, name):
    return run.cell(f"faulty::{name}", dtype="float32")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_recorded_in_its_cell(run, name):
    found = cell(run, name)
    assert (found["status"], found["fault"], found.get("signal")) == FAULTS[name]
    assert found.get("control") == (None if name == "always_segfault" else "CPU/float64")


def test_a_fault_costs_no_other_cell(run):
    assert run.code == 0
    faulted = {(it["op"], it["dtype"]) for it in run.cells if "fault" in it}
    expected = {(f"faulty::{name}", "float32") for name in FAULTS}
    assert faulted == expected | {("faulty::always_segfault", "float64")}
    others = [it for it in run.cells if it["dtype"] == "float64" and "fault" not in it]
    assert {it["status"] for it in others} == {"ok"}


def test_the_tail_of_stderr_is_kept(run):
    assert cell(run, "segfault")["stderr"] == "about to read address 0"
    assert "flood" in cell(run, "flood")["stderr"]
    assert len(cell(run, "flood")["stderr"]) <= 2000


@pytest.mark.parametrize("name", ["fine", "chatter", "state_2_depends", "poison_2_suffers"])
def test_output_and_leftover_state_reach_no_verdict(run, name):
    assert cell(run, name)["status"] == "ok"


@pytest.mark.parametrize("name", ["bad_shape", "out_of_memory"])
def test_some_errors_are_no_verdict_even_with_a_control(run, name):
    assert cell(run, name)["status"] == "inconclusive"


def test_a_deprecation_warning_is_kept(run):
    assert cell(run, "deprecated")["warnings"] == ["this operator is deprecated"]


def test_a_file_that_an_operator_writes_lands_in_scratch(run, shared_project):
    assert cell(run, "write_file")["status"] == "ok"
    assert not list(shared_project.folder.rglob("litter.txt"))


def test_results_name_no_home_user_or_host(run):
    assert cell(run, "leak")["message"] == "~/model.py by <user> on <host>"
    text = json.dumps(run.results)
    assert not any(it in text for it in (str(Path.home()), getpass.getuser(), socket.gethostname()))


def test_an_error_text_stays_text(run, shared_project):
    markdown = (shared_project.folder / "probe-report" / "matrix.md").read_text()
    assert "a &#124; b &lt;script&gt;" in markdown
    assert "\x1b" not in run.output + markdown
    assert "\n::error::" not in run.output


def test_batch_mode_confirms_each_fault_alone_and_agrees(run, project):
    batch = project.probe(
        *ARGS, "--probe-op=faulty::*", "--probe-dtype=float32,float64", "--probe-isolation=batch"
    )
    # Where a flood is cut off depends on the clock.
    steady = [
        [{**it, "stderr": None} if it["op"] == "faulty::flood" else it for it in each.cells]
        for each in (run, batch)
    ]
    assert steady[0] == steady[1]


def test_a_spawned_child_faults_like_a_forked_one(run, project):
    ops = "--probe-op=faulty::segfault,faulty::fine"
    spawned = project.probe(*ARGS, ops, "--probe-isolation=batch", PROBE_MATRIX_START="spawn")
    assert spawned.cells == [cell(run, "fine"), cell(run, "segfault")]


def test_a_dead_worker_is_replaced(project):
    run = project.probe(*ARGS, "--probe-op=hazard::kill_worker_0,quantized::cat")
    assert run.code == 1
    assert run.cell("hazard::kill_worker_0")["message"] == "the worker was killed by SIGKILL"
    assert run.cell("quantized::cat")["status"] == "no-kernel"


SKIPPING = """
import pytest

def pytest_collection_modifyitems(items):
    for item in items:
        if "kill_worker" in item.name:
            item.add_marker(pytest.mark.skip)

def pytest_runtest_setup(item):
    if "q_scale" in item.name:
        pytest.skip()
"""


def test_a_skipped_cell_lends_its_answer_to_no_other(project):
    project.write("conftest.py", SKIPPING)
    run = project.probe(*ARGS, "--probe-op=abs,hazard::kill_worker_*,neg,q_scale,relu")
    assert run.code == 0
    found = {cell["op"]: cell["status"] for cell in run.cells}
    assert found == {"aten::abs": "ok", "aten::neg": "ok", "aten::relu": "ok"}


def test_workers_are_replaced_a_bounded_number_of_times(project):
    run = project.probe(*ARGS, "--probe-op=hazard::kill_worker_*")
    assert run.code == 1
    assert "the worker was replaced 8 times, and died again" in run.output
    assert (len(run.cells), run.results["partial"]) == (4, True)


def test_a_kernels_own_deprecation_is_kept_in_every_cell_and_that_of_the_arguments_is_not(project):
    args = (
        "--probe-key=CPU,QuantizedCPU",
        "--probe-dtype=float32,float64",
        "--probe-isolation=batch",
    )
    run = project.probe("--probe-op=chain_matmul,q_scale", *args)
    for dtype in ("float32", "float64"):
        (warning,) = run.cell("aten::chain_matmul", dtype=dtype)["warnings"]
        assert warning.startswith("torch.chain_matmul is deprecated")
        assert warning.endswith("multiple parameters.")
    assert "warnings" not in run.cell("aten::q_scale", "QuantizedCPU")


LEAVES_A_MODE = """
from torch.utils._python_dispatch import TorchDispatchMode
from probe_matrix.worker.jobs import ChildState, guarded

child = ChildState()
with guarded(child, "cpu"), TorchDispatchMode():
    pass
print(child.is_spent)
with guarded(child, "cpu"):
    TorchDispatchMode().__enter__()
print(child.is_spent)
"""


def test_a_process_with_a_dispatch_mode_left_on_gets_no_other_job(project):
    run = project.python("-c", LEAVES_A_MODE)
    assert run.stdout.split() == ["False", "True"], run.stderr
