"""`--probe-workers`: several workers change no cell, and call none that pytest would not run."""

import re
from pathlib import Path

import pytest

from probe_matrix.checks.summaries.stored import unpack
from support.runs import wait_for

# Notes each worker that starts, and which worker each call was made under.
WITNESS = """
import os, pathlib, time, torch

def note(name, text):
    with open(pathlib.Path(os.environ["NOTES"], name), "a") as file:
        print(text, file=file)

def call(x, name):
    note("calls", f"{name} {os.environ['PROBE_MATRIX_WORKER']}")
    if name in os.environ.get("STALLING", ""):
        note("stalled", os.getpid())
        time.sleep(600)
    return x.clone()

note("workers", os.getpid())
library = torch.library.Library("witness", "DEF")
for name in "abcdef":
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, lambda x, name=name: call(x, name), "CPU")
"""
WITNESSED = "--probe-import=witness", "--probe-op=witness::*", "--probe-key=CPU"
TWO = "--probe-workers=2"

# A device that only the first worker to come can open.
EXCLUSIVE = """
import os

try:
    os.mkdir(os.path.join(os.environ["NOTES"], "device"))
except FileExistsError:
    os.environ["TOY_UNPLUGGED"] = "1"
import toy_backend
"""


@pytest.fixture(autouse=True)
def _witness(project):
    project.write("witness.py", WITNESS)
    project.env["NOTES"] = str(project.folder)


def notes(project, name):
    path = project.folder / name
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def called(project):
    return {name for name, _ in notes(project, "calls")}


def test_two_workers_give_the_cells_and_the_order_of_one(project):
    cells = (
        "--probe-import=witness",
        "--probe-op=witness::*,add.Tensor,addmm,cumsum,q_scale,quantized::cat,softmax.int,topk",
        "--probe-key=CPU,QuantizedCPU,SparseCPU",
        "--probe-dtype=float32,int64,quint8",
        "--probe-isolation=batch",
        "-v",
    )
    one = project.probe(*cells, "--probe-workers=1")
    (project.folder / "calls").unlink()
    two = project.probe(*cells, TWO)
    assert (one.code, two.code) == (0, 0), two.output
    assert one.results == two.results
    assert "passed" in str(two.cell("aten::addmm", dtype="float32")["checks"])
    order = [re.findall(r"(?m)^probes::(\S+) ", run.output) for run in (one, two)]
    assert (order[0], len(order[0])) == (order[1], len(two.cells))

    places = {tuple(call) for call in notes(project, "calls")}
    assert len({worker for _, worker in places}) == 2
    assert sorted(name for name, _ in places) == list("abcdef")  # Each had one worker.


def test_a_summary_of_a_jagged_call_does_not_depend_on_the_calls_before_it(project):
    options = "--probe-key=Jagged", "--probe-isolation=batch"
    alone, later = (
        project.probe(f"--probe-op={ops}", *options).cell("aten::prod", "Jagged")
        for ops in ("aten::prod", "aten::abs,aten::prod")
    )
    assert any("(2, j1, 2)" in (it.error or "") for it in unpack(alone["summaries"]))
    assert later == alone


def test_a_small_run_has_one_worker_and_other_plugins_see_every_phase(project):
    hooks = """
    import pytest

    @pytest.fixture(scope="session", autouse=True)
    def shared():
        yield
        print("\\ntorn down")

    def pytest_runtest_logreport(report):
        print(f"\\n{report.when} of {report.head_line}")
    """
    project.write("conftest.py", hooks)
    project.write("test_own.py", "def test_own(): pass")
    run = project.probe(*WITNESSED, "--probe-checks=none", "-s", "test_own.py")
    assert (run.code, len(notes(project, "workers"))) == (0, 1), run.output
    said = re.findall(r"(?m)^(\w+) of witness::(\w)|^(torn) down", run.output)
    phases = [(when, name, "") for name in "abcdef" for when in ("setup", "call", "teardown")]
    assert said == [*phases[:-1], ("", "", "torn"), phases[-1]]


def test_no_worker_calls_a_cell_that_is_deselected_or_skipped_and_a_hook_sees_each_call(project):
    hooks = """
    import pytest

    def pytest_collection_modifyitems(items):
        for item in items:
            if "witness::b" in item.name:
                item.add_marker(pytest.mark.skip)
            if "witness::c" in item.name:
                item.add_marker(pytest.mark.skipif(False, reason="it runs"))

    def pytest_runtest_call(item):
        print(f"\\ncalling {item.name}")
    """
    project.write("conftest.py", hooks)
    project.write("pytest.ini", "[pytest]\nprobe_workers = 2")
    run = project.probe(*WITNESSED, "--probe-checks=none", "-s", "-k", "not witness::e")
    assert (run.code, len(notes(project, "workers"))) == (0, 2), run.output
    assert sorted(called(project)) == re.findall(r"calling witness::(\w)", run.output) == [*"acdf"]


def test_with_x_no_worker_runs_on_past_the_failure(project):
    project.write("m.yaml", "{operators: abs, expect: {operators: 'witness::b', status: refused}}")
    run = project.probe(*WITNESSED, "--probe-spec=m.yaml", "--probe-checks=none", "-x", TWO)
    assert (run.code, len(run.cells)) == (1, 2), run.output
    assert called(project) <= set("abc")
    assert "--probe-workers=2 had no effect: the run may stop at any failure" in run.output


def test_a_worker_that_cannot_open_the_device_gets_no_cell(project):
    project.write("exclusive.py", EXCLUSIVE)
    cells = "--probe-import=exclusive", "--probe-op=abs,absolute,neg,relu", "--probe-key=toy"
    run = project.probe(*cells, "--probe-checks=none", TWO)
    assert run.code == 0, run.output
    assert [cell["evidence"] for cell in run.cells] == ["executed"] * 4
    assert "a further worker was not used: its device is the CPU alone" in run.output


def test_one_worker_goes_on_while_another_hangs_and_none_outlives_a_killed_run(project):
    process = project.start(*WITNESSED, "--probe-checks=none", TWO, STALLING="af")
    try:
        wait_for(lambda: len(notes(project, "stalled")) == 2)
    finally:
        process.kill()
        process.communicate(timeout=60)
    pids = [pid for [pid] in notes(project, "workers") + notes(project, "stalled")]
    wait_for(lambda: not any(map(is_running, pids)), seconds=20)


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("text", ["0", "many"])
def test_anything_but_a_number_or_auto_is_refused(project, text):
    run = project.probe(f"--probe-workers={text}")
    assert run.code == 4
    assert f"--probe-workers: expected auto or a number of workers, 1 or more, found '{text}'" in (
        run.output
    )
