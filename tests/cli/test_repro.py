import json
import signal

import pytest


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["quantized::linear", "--key=QuantizedCPU"], 0, "ok"),
        (["aten::max.dim_max", "--key=cpu", "--dtype=half"], 0, "ok"),
        (["add_.Tensor", "--key=QuantizedCPU"], 1, "Could not run 'aten::add.out'"),
        (["_neg_view_copy", "--key=QuantizedCPU"], -signal.SIGSEGV, ""),
        (["abs", "--key=toy", "--import=toy_backend"], 0, "ok"),
        (["relu", "--key=toy", "--import=toy_backend"], 1, "illegal instruction"),
    ],
)
def test_the_script_does_what_the_probe_did(project, args, code, said):
    printed = project.command("repro", *args)
    assert printed.returncode == 0, printed.stderr
    assert "probe_matrix" not in printed.stdout
    run = project.python(project.write("bug.py", printed.stdout))
    assert run.returncode == code
    assert said in run.stdout + run.stderr


def test_a_dry_run_gives_a_script_for_a_gpu_and_says_so(project):
    printed = project.command("repro", "linalg_qr", "--key=CUDA", "--dtype=bfloat16", "--json")
    cell, script = json.loads(printed.stdout).values()
    if cell["evidence"] == "executed":
        pytest.skip("this machine has a GPU")
    assert script.splitlines()[1].startswith("# refused (dry-run): ")
    assert "This script needs a GPU" in script.splitlines()[2]
    assert "cuda" in script.partition("import torch")[2]


def test_a_cell_can_come_from_results(project):
    run = project.probe("--probe-op=sum.IntList_out", "--probe-key=SparseCPU")
    args = "repro", "sum.IntList_out", "--key=SparseCPU", "--json"
    stored = json.loads(project.command(*args, "--results=probe-report").stdout)
    assert stored == json.loads(project.command(*args).stdout)
    assert stored["cell"] == run.cells[0]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["aten::q_scael", "--key=CPU"], "did you mean"),
        (["abs", "--key=CPU", "--dtype=qint8"], "CPU cannot hold qint8"),
        (["promote_types", "--key=CPU"], "takes no tensor and no device"),
    ],
)
def test_a_cell_without_a_call_is_bad_usage(project, args, cause):
    run = project.command("repro", *args)
    assert (run.returncode, run.stdout) == (2, "")
    assert cause in run.stderr


def test_the_script_runs_on_a_backend_that_has_nothing_to_wait_for(project):
    project.write("eager_toy.py", "import toy_backend\n\ndel toy_backend.Device.synchronize")
    script = project.command("repro", "abs", "--key=toy", "--import=eager_toy").stdout
    assert project.python(project.write("bug.py", script)).stdout == "ok\n"
