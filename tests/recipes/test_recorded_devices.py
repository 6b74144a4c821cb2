"""What the shipped record of 2.14.1 says of the devices that it was not made on."""

from collections import defaultdict

import pytest

from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.store.record import Record

FLOATS = ("float32", "float16", "bfloat16")
# Percent of the overloads that the dry run answers for, as the record has it, rounded down.
ANSWERED = {
    ("CUDA", "float32"): 97.9,
    ("CUDA", "float64"): 98.2,
    ("CUDA", "float16"): 98.3,
    ("CUDA", "bfloat16"): 98.3,
    ("CUDA", "int64"): 97.8,
    ("CUDA", "uint8"): 97.0,
    ("CUDA", "bool"): 97.9,
    ("CUDA", "complex64"): 98.0,
    ("QuantizedCUDA", "quint8"): 99.1,
    ("QuantizedCUDA", "qint8"): 98.9,
}


@pytest.fixture(scope="module")
def cells():
    keys = ["CPU", "CUDA", "QuantizedCUDA", "MPS"]
    return {(it.op, it.key, it.dtype): it for it in Record().file("2.14.1").read(None, keys).cells}


def is_answered(cell):
    if cell.evidence is Evidence.DRY_RUN:
        return cell.status is not Status.INCONCLUSIVE
    return cell.status is Status.NOT_APPLICABLE


def test_the_dry_run_answers_for_nearly_every_overload_in_each_dtype(cells):
    answers = defaultdict(list)
    for (op, key, dtype), cell in cells.items():
        if cell.device == "cuda" and "::" in op:
            answers[key, dtype].append(is_answered(cell))
    percents = {target: 100 * sum(each) / len(each) for target, each in answers.items()}
    assert percents.keys() == ANSWERED.keys()
    assert {it: percents[it] for it in ANSWERED if percents[it] < ANSWERED[it]} == {}


def test_the_dry_run_answers_for_every_layer(cells):
    layers = [
        cell
        for (op, key, _), cell in cells.items()
        if key == "CUDA" and op.startswith("torch.nn.") and not op.startswith("torch.nn.functional")
    ]
    assert len(layers) >= 204 * len(FLOATS)
    assert [cell.op for cell in layers if not is_answered(cell)] == []


def test_no_dry_run_cell_passes_for_a_gpus(cells):
    dry = [cell for cell in cells.values() if cell.evidence is Evidence.DRY_RUN]
    assert {cell.device for cell in dry} == {"cuda"}
    assert [cell for cell in dry if cell.status is Status.OK or cell.checks] == []


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["nn.Conv2d", "nn.functional.scaled_dot_product_attention"])
def test_convolution_and_attention_are_known_on_each_device(cells, op, dtype):
    assert cells[f"torch.{op}", "CPU", dtype].status is Status.OK
    assert cells[f"torch.{op}", "CUDA", dtype].is_accepted
    assert cells[f"torch.{op}", "MPS", dtype].kernel is Kernel.TESTED


def test_dtypes_that_a_device_lacks_are_refused(cells):
    assert cells["torch.linalg.qr", "CUDA", "bfloat16"].status is Status.REFUSED
    assert cells["aten::add.Tensor", "MPS", "float64"].status is Status.REFUSED


def test_explain_knows_the_dtypes_of_a_cuda_kernel(project):
    project.write("error.log", "RuntimeError: \"addmm_cuda\" not implemented for 'Long'")
    said = " ".join(project.command("explain", "error.log").stdout.split())
    assert "dry run" in said
    assert "bfloat16" in said
