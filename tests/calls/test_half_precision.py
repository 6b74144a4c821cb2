"""Python calls in float16 and bfloat16: the record asks for them, and their cells are fair."""

import pytest

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.cell import Target
from probe_matrix.core.results import Environment
from probe_matrix.spec.build import Build
from probe_matrix.spec.expansion import expand
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.spec.recipes import load_recipes
from support.runs import Project

HALVES = ("float16", "bfloat16")
CANCELLING = [
    "torch.nn.GroupNorm",
    "torch.nn.LayerNorm",
    "torch.nn.InstanceNorm2d",
    "torch.nn.functional.grid_sample(bicubic)",
]
ATTENTION = "torch.nn.functional.multi_head_attention_forward"
OTHERS = "nn.Linear,nn.AvgPool3d,nn.SoftMarginLoss,torch.matrix_exp,torch.special.i1,Tensor.to"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    calls = ",".join([*CANCELLING, ATTENTION, OTHERS])
    return Project(tmp_path_factory.mktemp("half")).probe(
        f"--probe-op={calls}",
        "--probe-key=CPU",
        "--probe-dtype=float16,bfloat16",
        "--probe-isolation=batch",
    )


@pytest.fixture(scope="module")
def planner(run):
    (schemas,) = run.results["schemas"].values()
    return CallPlanner(load_recipes(), SchemaIndex(schemas), "2.14.1")


def outcomes(run, op, dtype, *checks):
    found = run.cell(op, dtype=dtype)["checks"]
    return [found[check]["outcome"] for check in checks]


def test_the_record_asks_for_them_on_dense_tensors_of_each_device():
    environment = Environment("2.14.1", "2.14.1", "3.11.0", "linux", (), ("x86",), "x86")
    ops = ["aten::relu", "quantized::cat", "torch.nn.Linear", "torch.ao.nn.quantized.Linear"]
    build = Build(environment, dict.fromkeys(ops, ""), None, {})
    cells = expand(load_matrix("record"), [build], lambda op: False)
    for dtype in HALVES:
        keys = {it.key for it in cells if (it.op, it.dtype) == ("torch.nn.Linear", dtype)}
        assert keys == {"CPU", "CUDA", "MPS", "XPU"}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("op", ["torch.nn.Linear", *CANCELLING])
def test_rounding_is_not_called_wrong(run, op, dtype):
    assert outcomes(run, op, dtype, "values", "signed", "backward") == ["passed"] * 3


@pytest.mark.parametrize("dtype", HALVES)
def test_a_gradient_that_is_rounding_noise_is_not_compared(run, dtype):
    assert outcomes(run, ATTENTION, dtype, "values", "backward") == ["passed", "skipped"]


@pytest.mark.parametrize(
    ("op", "dtype", "check", "outcome"),
    [
        ("torch.matrix_exp", "float16", "values", "wrong"),
        ("torch.matrix_exp", "bfloat16", "values", "wrong"),
        ("torch.nn.SoftMarginLoss", "float16", "signed", "wrong"),
        ("torch.nn.SoftMarginLoss", "bfloat16", "signed", "passed"),
        ("torch.special.i1", "bfloat16", "backward", "fails"),
    ],
)
def test_pytorchs_own_faults_are_found(run, op, dtype, check, outcome):
    assert outcomes(run, op, dtype, check) == [outcome]


def test_a_missing_dtype_is_refused_in_pytorchs_words(run):
    cell = run.cell("torch.nn.AvgPool3d", dtype="bfloat16")
    assert cell["status"] == "refused"
    assert "not implemented for 'BFloat16'" in cell["message"]


def test_a_layers_weights_have_the_dtype_of_its_input(planner):
    script = repro_script(planner, "torch.nn.Linear", Target("CPU", "bfloat16"))
    assert "layer = torch.nn.Linear(4, 4).to(torch.bfloat16).eval()" in script.splitlines()


def test_a_cast_is_also_tried_without_float64_which_mps_lacks(planner):
    variants = planner.variants("torch.Tensor.to", Target("MPS", "float16"))
    assert [it.values["dtype"] for it in variants] == ["float64", "int32"]
