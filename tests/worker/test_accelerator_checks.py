"""The checks on an accelerator: what may differ from the CPU, and who decides if it is wrong."""

import json

import pytest

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Target
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.output.script import check_script
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results
from probe_matrix.store.record import Record
from support.results import cell

# Each with the check that shows its difference from the CPU, and the one that finds its fault.
CHOICES = [
    ("aten::mode", "int64", "signed", "signed"),
    ("aten::unique_dim", "float32", "values", "values"),
    ("aten::linalg_lstsq", "float32", "values", "values"),
    ("aten::native_layer_norm", "bfloat16", "values", "values"),
    ("aten::batch_norm_update_stats", "bfloat16", "values", "values"),
    ("torch.Tensor.int", "float32", "extremes", "values"),
    ("aten::pixel_unshuffle", "float32", "empty", "empty"),
]


def probed(project, out, *ops, **env):
    run = project.probe(
        "--probe-import=cuda_like_backend",
        "--probe-key=seeded",
        "--probe-dtype=float32,bfloat16,int64",
        "--probe-isolation=batch",
        f"--probe-op={','.join([*ops, *(op for op, *_ in CHOICES)])}",
        f"--probe-out={out}",
        **env,
    )
    assert run.code == 0, run.output
    return {(it.op, it.dtype): it for it in read_results(project.folder / out).cells}


@pytest.fixture(scope="module")
def cells(shared_project):
    log = str(shared_project.folder / "calls")
    return probed(shared_project, "right", "like::*", "torch.Tensor.cpu", CUDA_LIKE_LOG=log)


@pytest.fixture(scope="module")
def faulty_cells(shared_project):
    return probed(shared_project, "faulty", CUDA_LIKE_FAULTS="1")


@pytest.mark.parametrize(("op", "dtype", "check", "_"), CHOICES)
def test_a_choice_that_pytorch_leaves_open_is_not_wrong(cells, op, dtype, check, _):
    found = cells[op, dtype]
    assert [it for it in found.checks if it.outcome is Outcome.WRONG] == []
    assert found.check(check).outcome == ("skipped" if check == "extremes" else "passed")


@pytest.mark.parametrize(("op", "dtype", "_", "check"), CHOICES)
def test_a_fault_beside_that_choice_is_found(faulty_cells, op, dtype, _, check):
    assert faulty_cells[op, dtype].check(check).outcome == "wrong"


def test_the_gradient_of_a_mode_may_go_to_any_of_the_most_frequent(cells):
    assert cells["aten::mode", "float32"].check("backward").outcome == "passed"


def test_a_copy_to_the_cpu_may_be_on_the_cpu(cells):
    assert cells["torch.Tensor.cpu", "float32"].check("values").outcome == "passed"
    assert cells["torch.Tensor.cpu", "float32"].failed_checks == []


@pytest.mark.parametrize(
    ("op", "outcome", "ending"),
    [
        ("wrong_on_both", "wrong", "got 0.11, expected 0.1, as on the CPU"),
        ("wrong_in_another_way", "wrong", "got 0.8666667, expected 0.3666666"),
        ("wrong_on_the_cpu", "passed", "agrees with the float64 call"),
        ("misshapen_on_the_cpu", "passed", "agrees with the float64 call"),
        ("wants_contiguous", "passed", "agrees with the CPU"),
    ],
)
def test_where_the_cpu_is_wrong_the_independent_reference_decides(cells, op, outcome, ending):
    found = cells[f"like::{op}", "float32"].check("values")
    assert (found.outcome, found.message[-len(ending) :]) == (outcome, ending)


def test_the_script_of_a_fault_that_the_cpu_shares_shows_it(shared_project, cells):
    options = "--key=seeded", "--dtype=float32", "--check=values", "--results=right"
    printed = shared_project.command("repro", "like::wrong_on_both", *options)
    run = shared_project.python(shared_project.write("bug.py", printed.stdout))
    assert "are not close" in run.stderr, printed.stderr


def test_an_argument_error_is_not_repeated_in_a_fresh_process(shared_project, cells):
    for dtype in "float32", "bfloat16":
        assert cells["like::wants_contiguous", dtype].check("non-contiguous").outcome == "fails"
    calls = [line.split() for line in (shared_project.folder / "calls").read_text().splitlines()]
    rejecting = {process for is_contiguous, process in calls if is_contiguous == "False"}
    assert len(rejecting) == 1


def test_a_fault_of_the_device_is_repeated_in_a_fresh_process(shared_project, cells):
    assert (shared_project.folder / "calls.faulted").exists()
    for dtype in "float32", "bfloat16":
        assert cells["like::faults_once", dtype].check("empty").outcome == "passed"


@pytest.fixture(scope="module")
def planner():
    return CallPlanner(load_recipes(), SchemaIndex(Record().schemas("2.14.1")), "2.14.1")


@pytest.mark.parametrize(
    ("key", "definition"), [("CPU", "indices"), ("Lazy", "indices"), ("MPS", "most_frequent")]
)
def test_a_rule_for_accelerators_holds_on_no_other_key(planner, key, definition):
    assert planner.check_rules("aten::mode.values", Target(key)).defined_by == definition


# No kernel runs on the stand-in, but its results have their real device, shape and dtype.
ON_THE_STAND_IN = """
import contextlib, io, json, sys
from probe_matrix.worker.dryrun.runtime import load

load()
errors = {}
for name, script in json.load(open(sys.argv[1])).items():
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            exec(script.replace("\\ncompare_values(actual", "\\n(actual"), {})
        except Exception as error:
            errors[name] = str(error)
print(json.dumps(errors))
"""


def script(planner, op, key="CUDA", dtype="float32", check="values", step=0):
    result = CheckResult(Check(check), Outcome.WRONG, variant=step)
    return check_script(planner, cell(op, key=key, dtype=dtype), result)


def errors_on_the_stand_in(project, scripts):
    run = project.python("-c", ON_THE_STAND_IN, project.write("scripts.json", json.dumps(scripts)))
    if "Unavailable" in run.stderr:
        pytest.skip(run.stderr.splitlines()[-1])
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_cudas_own_host_code_meets_the_rules(project, planner):
    calls = [
        ("aten::native_layer_norm", "CUDA", "float16"),
        ("aten::native_layer_norm.out", "CUDA", "bfloat16"),
        ("aten::batch_norm_update_stats", "CUDA", "float16"),
        ("aten::linalg_lstsq",),
        ("aten::t", "QuantizedCUDA", "quint8"),
        ("aten::clone", "QuantizedCUDA", "quint8", "per-channel"),
        ("aten::lstm.input", "CUDA", "float32", "backward"),
        ("torch.nn.GRU", "CUDA", "float32", "backward"),
        ("aten::fft_fft", "CUDA", "float16", "signed", 3),
        ("aten::_nested_tensor_size", "NestedTensorCUDA"),
        ("aten::_nested_tensor_strides", "NestedTensorCUDA"),
        ("aten::_nested_tensor_storage_offsets", "NestedTensorCUDA"),
        ("aten::_native_multi_head_attention", "NestedTensorCUDA"),
    ]
    scripts = {call[0]: script(planner, *call) for call in calls}
    assert errors_on_the_stand_in(project, scripts) == {}


def test_a_script_for_cuda_switches_tf32_off_whatever_was_set(project, planner):
    project.env["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = "1"
    after = """
assert "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE" not in os.environ
cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
assert [it.fp32_precision for it in (cudnn.conv, cudnn.rnn, matmul)] == ["ieee"] * 3
assert not cudnn.allow_tf32 and not matmul.allow_tf32
"""
    own = script(planner, "aten::mm") + after
    scripts = {"default": own, "set": f"import torch; torch.backends.fp32_precision='tf32'\n{own}"}
    assert errors_on_the_stand_in(project, scripts) == {}


EXPERIMENT = """
import torch
from probe_matrix.calls.expression import Const
from probe_matrix.checks.comparing import ExperimentCode
from probe_matrix.checks.sides import Side
from probe_matrix.worker import devices
from probe_matrix.worker.check_jobs import Comparing, Setting
from probe_matrix.worker.jobs import ChildState

devices.start = devices.synchronise = lambda *_: None
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
nothing = ExperimentCode(Side((), Const(0), Const(0)).compiled(), None)
Comparing([nothing], Setting("cuda", None, 0)).run(ChildState())
print(torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32)
"""


@pytest.mark.parametrize("release", [None, pytest.param("1.8.1", marks=pytest.mark.releases)])
def test_an_experiment_on_cuda_switches_tf32_off(project, release_python, release):
    chosen = {"interpreter": release_python(release)} if release else {}
    run = project.python("-c", EXPERIMENT, **chosen)
    assert run.stdout.splitlines()[-1:] == ["False False"], run.stdout + run.stderr
