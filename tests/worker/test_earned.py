"""Faults of torch 2.14 that the same operator in a wider dtype shares, or small inputs miss."""

import sys

import pytest

MATRIX = """
isolation: batch
operators: [F.grid_sample, F.pixel_unshuffle, nn.PixelUnshuffle, mul.Tensor, div.Tensor_mode,
            torch.div(floor),
            torch.add(scalar), nn.MaxPool2d, torch.cat, torch.split, _is_any_true, _sparse_mm,
            view, gelu.out, add.Tensor, mm, sort, avg_pool2d, upsample_bilinear2d_backward]
keys: [CPU, QuantizedCPU, SparseCPU, Jagged, Meta]
dtypes: [float32, float16, complex64, int64, quint8]
exclude:
  - {keys: [SparseCPU, Jagged, Meta], dtypes: [float16, complex64, int64]}
  - {operators: [F.pixel_unshuffle, "torch.add*", nn.MaxPool2d, torch.cat, torch.split, _sparse_mm,
                 view, gelu.out, avg_pool2d, mul.Tensor, "upsample*"],
     dtypes: [float16, complex64, int64]}
"""
# One of PyTorch's own kernels, with a fault in every dtype.
IGNORING = """
import torch

library = torch.library.Library("aten", "IMPL")
aten = torch.ops.aten
library.impl(aten.mul.Scalar, lambda x, other: x.clone(), "CPU")
library.impl(aten.le.Scalar, lambda x, other: torch.ones_like(x, dtype=torch.bool), "CPU")
library.impl(aten.div.Scalar, lambda x, other: x + 0.0, "CPU")
"""


@pytest.fixture(scope="module")
def cells(shared_project):
    run = shared_project.probe(f"--probe-spec={shared_project.write('m.yaml', MATRIX)}")
    return {(it["op"], it["key"], it["dtype"]): it for it in run.cells}


def check_of(cells, op, key, check, dtype=None):
    dtype = dtype or ("quint8" if key == "QuantizedCPU" else "float32")
    return cells[op, key, dtype]["checks"][check]


def test_a_large_image_in_half_precision_is_sampled_wrongly(cells):
    op = "torch.nn.functional.grid_sample"
    assert check_of(cells, op, "CPU", "values", "float16")["outcome"] == "passed"
    assert check_of(cells, op, "CPU", "large", "float16")["outcome"] == "wrong"
    assert check_of(cells, op, "CPU", "large")["outcome"] == "passed"


def test_a_sparse_column_is_not_broadcast_and_the_result_says_by_how_much(cells):
    found = check_of(cells, "aten::mul.Tensor", "SparseCPU", "shapes")
    difference = found["difference"]
    assert (found["outcome"], difference["got"], difference["of"]) == ("wrong", 0, 15)
    assert 0 < difference["count"] < 15
    assert difference["largest"] == difference["expected"] > 0.1


@pytest.mark.parametrize("op", ["torch.nn.functional.pixel_unshuffle", "torch.nn.PixelUnshuffle"])
def test_a_third_reference_blames_the_cpu_and_not_those_that_differ_from_it(cells, op):
    outcomes = {key: check_of(cells, op, key, "empty") for key in ("CPU", "QuantizedCPU", "Meta")}
    assert [it["outcome"] for it in outcomes.values()] == ["wrong", "passed", "passed"]
    assert outcomes["CPU"]["difference"]["expected"] == "the shape [0, 16, 2, 2]"


@pytest.mark.parametrize(
    ("op", "key", "dtype", "argument"),
    [
        ("aten::div.Tensor_mode", "CPU", "complex64", "rounding_mode='floor'"),
        ("torch.nn.MaxPool2d", "QuantizedCPU", "quint8", "return_indices=True"),
        ("torch.cat", "Jagged", "float32", "dim=0"),
    ],
)
def test_a_call_that_runs_names_the_arguments_with_which_it_does_not(
    cells, op, key, dtype, argument
):
    found = check_of(cells, op, key, "options", dtype)
    assert (found["outcome"], found["arguments"][0]) == ("fails", argument)


def test_a_mode_is_called_with_its_own_arguments(cells):
    assert cells["torch.div(floor)", "CPU", "complex64"]["status"] == "refused"
    assert cells["torch.add(scalar)", "SparseCPU", "float32"]["status"] == "refused"
    assert cells["torch.add(scalar)", "CPU", "float32"]["status"] == "ok"


def test_a_call_that_fails_names_what_it_runs_with(cells):
    assert "dim=-1" in cells["torch.split", "Jagged", "float32"]["works_with"]
    assert cells["aten::_is_any_true", "Jagged", "float32"]["works_with"] == ["bool tensors"]
    assert "works_with" not in cells["aten::_is_any_true", "QuantizedCPU", "quint8"]


def test_strides_of_out_are_tried(cells):
    found = check_of(cells, "aten::gelu.out", "CPU", "non-contiguous")
    assert (found["outcome"], found["trial"]) == ("wrong", "out-transposed")


def test_what_is_documented_is_no_fault(cells):
    found = check_of(cells, "aten::view", "CPU", "non-contiguous")
    assert (found["outcome"], found["reason"]) == ("skipped", "documented")


@pytest.mark.parametrize("op", ["aten::add.Tensor", "aten::mm", "aten::sort"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_common_operators_pass_every_check_against_numpy(cells, op, dtype):
    checks = cells[op, "CPU", dtype]["checks"]
    assert {it["outcome"] for it in checks.values()} <= {"passed", "skipped"}
    for name in ("values", "large", "signed"):
        assert (checks[name]["message"], checks[name]["independent"]) == ("agrees with NumPy", True)


def test_an_argument_that_matters_only_beside_another_is_shown_to(cells):
    assert "changed nothing" not in check_of(cells, "aten::avg_pool2d", "CPU", "options")["message"]


def test_a_backward_operator_is_held_against_its_forward_one(cells):
    found = check_of(cells, "aten::upsample_bilinear2d_backward", "CPU", "values")
    assert (found["reference"], found["independent"]) == ("forward", True)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("aten::_efficientzerotensor", "float32"),  # Its result has no memory.
        ("aten::_foreach_cosh", "bfloat16"),  # It overflows a little early.
        ("aten::_foreach_norm.Scalar", "complex64"),
        ("aten::batch_norm", "bfloat16"),
        ("aten::logspace", "int64"),
        ("aten::prod", "complex64"),
        ("aten::upsample_bilinear2d", "uint8"),
        ("torch.div(trunc)", "float16,bfloat16"),  # It rounds the quotient before it cuts it off.
    ],
)
def test_a_sound_kernel_is_not_called_wrong(project, op, dtype):
    run = project.probe(f"--probe-op={op}", "--probe-key=CPU", f"--probe-dtype={dtype}")
    outcomes = {check["outcome"] for cell in run.cells for check in cell["checks"].values()}
    assert "passed" in outcomes
    assert "wrong" not in outcomes


def test_a_random_operator_has_its_shapes_checked_on_meta(project):
    [cell] = project.probe("--probe-op=aten::randn_like", "--probe-key=Meta").cells[:1]
    assert cell["checks"]["values"]["message"] == "the shapes and dtypes are those of the CPU"


def test_right_numbers_in_the_wrong_dtype_pass_no_check_of_a_subclass(project):
    [cell] = project.probe("--probe-op=aten::argmax", "--probe-key=MaskedTensor").cells[:1]
    assert {cell["checks"][it]["outcome"] for it in ("values", "signed", "extremes")} == {"wrong"}


def test_a_kernel_that_ignores_its_scalar_is_wrong_in_every_dtype(project):
    project.write("ignoring.py", IGNORING)
    ops = "--probe-op=mul.Scalar,div.Scalar,le.Scalar"
    options = (
        "--probe-import=ignoring",
        "--probe-dtype=float32,float64,int64",
        "--probe-checks=values",
    )
    run = project.probe(ops, "--probe-key=CPU", *options)
    assert [it["checks"]["values"]["outcome"] for it in run.cells] == ["wrong"] * 9


def test_a_cast_is_to_another_dtype_and_a_sparse_product_has_a_dense_factor(project):
    assert "torch.float64" in project.command("repro", "to.dtype", "--key", "CPU").stdout
    script = project.command("repro", "_sparse_mm", "--key", "SparseCPU").stdout
    assert script.count("to_sparse()") == 1


def test_without_scipy_a_pass_says_so_and_is_not_independent(project):
    project.write("no_scipy.py", "import sys\nsys.modules['scipy'] = None")
    options = "--probe-key=CPU", "--probe-checks=values", f"--probe-python={sys.executable}"
    run = project.probe("--probe-op=erf,sin", "--probe-import=no_scipy", *options)
    erf, sin = (run.cell(op)["checks"]["values"] for op in ("aten::erf", "aten::sin"))
    assert erf["message"] == "agrees with the float64 call; SciPy is not installed"
    assert (erf.get("independent"), sin["independent"]) == (None, True)
