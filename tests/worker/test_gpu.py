"""What only a real device can show. `probe-matrix gpu` runs these, and names the device.

It also compares every derived cell with the executed one, so that is not done here.
"""

import os

import pytest

from probe_matrix.store.files import read_results

pytestmark = pytest.mark.gpu
DEVICE = os.environ.get("PROBE_MATRIX_TEST_DEVICE", "cuda")
IMPORTS = filter(None, os.environ.get("PROBE_MATRIX_TEST_IMPORTS", "").split(","))
ON_DEVICE = (
    f"--probe-device={DEVICE}",
    f"--probe-require-device={DEVICE}",
    *(f"--probe-import={module}" for module in IMPORTS),
)
OPS = "--probe-op=abs,add.Tensor,conv2d,linalg_inv,mm,q_scale,sigmoid,quantized::cat"
cuda_only = pytest.mark.skipif(DEVICE != "cuda", reason="it is about CUDA")


@pytest.fixture(scope="module")
def executed(shared_project):
    run = shared_project.probe(*ON_DEVICE, OPS, "--probe-isolation=batch")
    assert run.code == 0, run.output
    return run


def dense(run, op):
    (cell,) = [it for it in run.cells if it["op"] == op and it["dtype"] == "float32"]
    return cell


def test_the_device_is_recorded_and_real_tensors_are_used(executed):
    assert DEVICE in [device["type"] for device in executed.results["environments"][0]["devices"]]
    for op, status in [("aten::abs", "ok"), ("aten::q_scale", "no-kernel")]:
        cell = dense(executed, op)
        assert (cell["status"], cell["evidence"], cell["device"]) == (status, "executed", DEVICE)


def test_the_isolation_mode_changes_no_cell(executed, project):
    alone = project.probe(*ON_DEVICE, "--probe-op=abs,q_scale,sigmoid")
    assert [cell for cell in alone.cells if cell not in executed.cells] == []


def test_an_import_that_asks_for_cuda_does_not_hide_the_device(project):
    args = ("--probe-import=asks_for_cuda", "--probe-op=abs", "--probe-isolation=batch")
    assert dense(project.probe(*ON_DEVICE, *args), "aten::abs")["status"] == "ok"


@cuda_only
def test_the_card_is_described(executed):
    (device,) = executed.results["environments"][0]["devices"]
    assert all(device[field] for field in ("name", "driver", "runtime", "capability"))


@cuda_only
@pytest.mark.parametrize(
    ("op", "key", "status"),
    [
        ("aten::add.Tensor", "CUDA", "ok"),
        ("aten::mm", "CUDA", "ok"),  # cuBLAS
        ("aten::conv2d", "CUDA", "ok"),  # cuDNN
        ("aten::linalg_inv", "CUDA", "ok"),  # cuSOLVER
        ("aten::q_scale", "QuantizedCUDA", "ok"),
        ("quantized::cat", "QuantizedCUDA", "no-kernel"),
    ],
)
def test_cudas_libraries_and_quantized_tensors_work_in_a_child(executed, op, key, status):
    cell = executed.cell(op, key)
    assert (cell["status"], cell["evidence"]) == (status, "executed")


@cuda_only
def test_a_device_side_assertion_does_not_reach_the_next_cell(project):
    project.write("bad.yaml", "{ops: gather, args: {index: {fill: 99, dtype: int64}}}")
    run = project.probe(
        "--probe-op=gather,relu",
        "--probe-key=CUDA",
        "--probe-recipes=bad.yaml",
        "--probe-isolation=batch",
    )
    assert run.cell("aten::gather", "CUDA")["status"] == "inconclusive"
    assert run.cell("aten::relu", "CUDA")["status"] == "ok"


@cuda_only
@pytest.mark.parametrize(
    ("op", "key", "check", "outcome"),
    [
        ("aten::t", "QuantizedCUDA", "values", "passed"),  # Its result is not contiguous.
        ("aten::permute", "QuantizedCUDA", "non-contiguous", "passed"),
        ("aten::argsort.stable", "CUDA", "options", "passed"),
        ("aten::as_strided_scatter", "CUDA", "large", "skipped"),
    ],
)
def test_a_right_result_is_not_called_wrong(project, op, key, check, outcome):
    run = project.probe(f"--probe-op={op}", f"--probe-key={key}", "--probe-isolation=batch")
    cells = read_results(project.folder / "probe-report").cells
    assert {it.check(check).outcome for it in cells if it.op == op} == {outcome}, run.output
