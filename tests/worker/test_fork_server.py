"""After its first hundred children, a worker has them forked by a copy of itself."""

import sys

import pytest

from support.runs import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems spawn")

OPS = """
import os
import signal
import time
import torch

WORKER = os.getpid()
library = torch.library.Library("late", "DEF")


def define(name, act):
    def kernel(x):
        with open(os.environ["PARENTS"], "a") as file:
            print(name, os.getppid() == WORKER, os.getppid(), file=file)
        if x.dtype == torch.float32:  # Its control, in another dtype, returns.
            act()
        return x.clone()

    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, kernel, "CPU")


for number in range(110):
    define(f"early{number:03}", lambda: None)
define("x_crashes", lambda: os.kill(os.getpid(), signal.SIGSEGV))
define("x_exits", lambda: os._exit(3))
define("x_hangs", lambda: time.sleep(600))
define("x_hoards", lambda: (b"x" * (400 << 20), time.sleep(600)))
define("y_kills_server", lambda: os.getppid() == WORKER or os.kill(os.getppid(), signal.SIGKILL))
define("z_returns", lambda: None)
"""


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_its_children_end_in_every_way_that_the_workers_do_and_its_death_loses_no_cell(project):
    project.write("late.py", OPS)
    notes = project.folder / "parents"
    options = "--probe-checks=none", "--probe-timeout=4", "--probe-memory=200", "--probe-workers=1"
    run = project.probe(
        "--probe-op=late::*", "--probe-key=CPU", "--probe-import=late", *options, PARENTS=str(notes)
    )
    calls = [line.split() for line in notes.read_text().splitlines()]
    served = {name for name, is_worker, _ in calls if is_worker == "False"}
    assert {"x_crashes", "x_exits", "x_hangs", "x_hoards", "y_kills_server"} <= served
    assert "early000" not in served

    failed = {it["op"]: (it["status"], it["fault"]) for it in run.cells if it["status"] != "ok"}
    assert len(run.cells) == 116
    assert failed == {
        "late::x_crashes": ("crash", "signal"),
        "late::x_exits": ("crash", "exit"),
        "late::x_hangs": ("timeout", "hang"),
        "late::x_hoards": ("crash", "memory"),
    }
    assert run.cell("late::x_crashes")["signal"] == "SIGSEGV"
    assert "code 3" in run.cell("late::x_exits")["message"]
    wait_for(lambda: not any(is_running(parent) for _, _, parent in calls))


@pytest.mark.parametrize("release", [None, pytest.param("1.4.0", marks=pytest.mark.releases)])
def test_its_warming_up_changes_no_cell(project, release):
    """A batch of these cells needs too few children for a server."""
    options = ["--probe-op=aten::[ab]*", "--probe-key=CPU,QuantizedCPU", "--probe-workers=1"]
    options += ["--probe-checks=values", *([f"--probe-torch={release}"] if release else [])]
    apart = project.probe(*options, "--probe-isolation=process").cells
    assert len(apart) > 130
    assert apart == project.probe(*options, "--probe-isolation=batch").cells


def test_a_recursion_error_does_not_say_where_it_struck(project):
    """That depends on the depth of the stack at the fork, and so on what was probed before."""
    options = "--probe-key=MaskedTensor", "--probe-checks=none"
    run = project.probe("--probe-op=aten::ones_like.out,Tensor.where", *options)
    assert {cell["message"] for cell in run.cells} == {"maximum recursion depth exceeded"}
