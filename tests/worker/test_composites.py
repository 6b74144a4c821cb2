"""Composite kernels are followed, and declarations are read, for devices that are not here."""

import json

import pytest

OPS = (
    "abs,add.Tensor,add.Scalar,bitwise_and.Scalar,conv2d,detach,_slow_conv2d_forward,relu_,"
    "gelu_backward,_foreach_abs,adaptive_avg_pool2d,histogramdd,ones,q_scale,quantized::cat"
)
KEYS = "--probe-key=CUDA,QuantizedCUDA,MPS,XPU"


@pytest.fixture(scope="module")
def run(shared_project):
    return shared_project.probe(f"--probe-op={OPS}", KEYS, "--probe-derive")


def said(cell):
    return cell["status"], cell["evidence"], cell.get("kernel") or cell["failed_op"]


@pytest.mark.parametrize(
    ("op", "reaches"),
    [
        ("abs", ["aten::abs.out", "aten::empty.memory_format"]),
        ("add.Scalar", ["aten::add.Tensor"]),  # Its scalar is wrapped in a tensor on the way.
        ("bitwise_and.Scalar", ["aten::bitwise_and.Tensor"]),  # It runs on integers only.
        ("ones", ["aten::empty.memory_format", "aten::fill_.Scalar"]),
        ("detach", None),
    ],
)
def test_a_composite_is_resolved_to_the_kernels_that_it_ends_in(run, op, reaches):
    cell = run.cell(f"aten::{op}", "CUDA")
    assert said(cell) == ("registered", "inferred", "resolved")
    assert cell.get("reaches") == reaches


def test_a_composite_that_runs_on_the_cpu_can_still_lack_a_kernel_on_the_device(run):
    cell = run.cell("aten::histogramdd", "CUDA")
    assert said(cell) == ("no-kernel", "inferred", "aten::_histogramdd_bin_edges")
    assert "aten::_histogramdd_bin_edges" in cell["reaches"]


def test_a_composite_that_branches_on_the_device_stays_unknown(run):
    cell = run.cell("aten::conv2d", "CUDA")
    assert (cell["status"], cell["kernel"]) == ("registered", "composite")
    assert "chooses other operators" in cell["message"]
    assert run.cell("aten::adaptive_avg_pool2d", "XPU").get("reaches") is None
    assert run.cell("aten::adaptive_avg_pool2d", "CUDA")["kernel"] == "resolved"


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("relu_", ("registered", "declared", "own")),
        ("gelu_backward", ("registered", "declared", "own")),  # Through `structured_delegate`.
        ("_foreach_abs", ("registered", "declared", "resolved")),
        ("q_scale", ("no-kernel", "declared", "aten::q_scale")),
    ],
)
def test_mps_cells_that_pytorch_does_not_test_come_from_the_declarations(run, op, expected):
    assert said(run.cell(f"aten::{op}", "MPS")) == expected


def test_what_is_registered_outside_the_declarations_gets_no_claim(run):
    assert run.cell("aten::_slow_conv2d_forward", "MPS")["status"] == "not-built"
    assert run.cell("quantized::cat", "MPS")["status"] == "not-built"
    assert run.cell("aten::add.Tensor", "XPU")["status"] != "no-kernel"


def test_the_isolation_mode_changes_no_derived_cell(run, project):
    ops = f"--probe-op={OPS}"
    batch = project.probe(ops, KEYS, "--probe-isolation=batch", "--probe-derive")
    assert batch.cells == run.cells


def test_the_declarations_of_cuda_are_the_kernels_that_the_wheel_has(project):
    """CUDA is both declared and built, so its table shows whether the file is read correctly."""
    script = """
        import json
        from probe_matrix.worker.table import declared_keys, dumped_table

        print(json.dumps([
            [op, key, key in keys, dumped_table(op).get(key) == "own"]
            for op, keys in declared_keys().items()
            for key in ("CUDA", "SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA")
        ]))
    """
    rows = json.loads(project.python(project.write("declared.py", script)).stdout)
    assert sum(declared for _, _, declared, _ in rows) > 1500
    # This one's kernel is written in Python, and registered when torch is imported.
    assert {op for op, _, declared, built in rows if declared != built} <= {"aten::_foreach_mm"}


def test_derive_gives_what_a_machine_without_the_device_says(project):
    toy = ("--probe-import=toy_backend", "--probe-key=toy", "--probe-op=abs,absolute,neg,neg.out")
    derived = project.probe(*toy, "--probe-derive", "--probe-require-device=toy")
    assert derived.cells == project.probe(*toy, TOY_UNPLUGGED="1").cells
    assert derived.cell("aten::absolute", "toy")["reaches"] == ["aten::abs"]
    assert said(derived.cell("aten::neg", "toy")) == ("no-kernel", "inferred", "aten::neg.out")


@pytest.mark.releases
def test_an_older_release_is_followed_and_claims_nothing_for_a_backend_it_does_not_declare(
    project, release_python
):
    python = f"--probe-python={release_python('2.1.2')}"
    run = project.probe(python, "--probe-op=abs,relu,q_scale", "--probe-key=MPS,XPU,Lazy")
    assert run.cell("aten::abs", "MPS")["kernel"] == "resolved"
    assert said(run.cell("aten::relu", "MPS")) == ("registered", "declared", "own")
    assert run.cell("aten::relu", "MPS")["message"] is None  # Its tests have no list for MPS.
    assert run.cell("aten::abs", "Lazy")["status"] == "ok"
    assert {cell["status"] for cell in run.cells if cell["key"] == "XPU"} == {"not-built"}
