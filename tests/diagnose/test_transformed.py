"""What the record adds to an error of a compiler, an exporter or another transform."""

import pytest

from probe_matrix.diagnose.explain import explain
from probe_matrix.diagnose.kernels import operators_of
from probe_matrix.store.record import Record
from support.explain import TEXTS, transformed_releases

FFT, LGAMMA = (
    TEXTS["fft2 in the TorchScript exporter"],
    TEXTS["a prims operator in the ONNX exporter"],
)


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    record = Record(tmp_path_factory.mktemp("record"))
    for release in transformed_releases():
        record.store(release)
    return record


def answer(text, record=None, **options):
    [diagnosis] = explain(text, record=record, **options)
    return diagnosis


def test_the_other_exporter_is_offered_unless_the_record_shows_it_failing(record):
    diagnosis = answer(FFT, record)
    assert diagnosis.transformed.startswith("torch.fft.fft2 was tried on 2.14.1")
    assert diagnosis.remedies[0].id == "other-exporter"
    failing = answer(FFT.replace("fft_fft2", "lgamma"), record)
    assert "other-exporter" not in [remedy.id for remedy in failing.remedies]


def test_a_failure_in_the_record_says_nothing_of_later_releases(record):
    diagnosis = answer(LGAMMA, record)
    assert "it fails while it is translated to ONNX, at prims::lgamma" in diagnosis.transformed
    assert diagnosis.upgrade == "Not to 2.14.1, and later releases were not tried."


@pytest.mark.parametrize(
    ("release", "opening", "first"),
    [
        ("2.6", "Probably. ", "upgrade-onnxscript"),
        (None, "Probably, if your release is older", "upgrade-onnxscript"),
        ("2.14", "Unknown: our test call works", "own-translation"),
    ],
)
def test_a_pass_suggests_an_upgrade_only_from_an_older_release(release, opening, first, record):
    diagnosis = answer(LGAMMA.replace("prims.lgamma", "aten.roll"), record, release=release)
    assert diagnosis.upgrade.startswith(opening)
    assert (diagnosis.upgrade_helps, diagnosis.remedies[0].id) == (None, first)


@pytest.mark.parametrize(
    "text",
    [
        LGAMMA.replace("lgamma", "digamma"),
        LGAMMA.replace("prims.lgamma", "aten.roll").replace("real-valued", "complex-valued"),
        TEXTS["a traced operator for Core ML"],
    ],
    ids=["another operator", "another dtype", "another converter"],
)
def test_nothing_is_said_that_the_record_did_not_try(text, record):
    assert answer(text, record).transformed is None


@pytest.mark.parametrize(
    ("kernel", "dtype", "op"),
    [
        ("addmm_cuda", "Long", "aten::addmm"),
        ("host_softmax", "Long", "aten::softmax.int"),
        ("mse_cuda", "Long", "aten::mse_loss"),
        ("cholesky_cusolver", "Half", "aten::linalg_cholesky"),
    ],
)
def test_a_cuda_kernel_leads_to_its_operator_in_the_shipped_record(kernel, dtype, op):
    diagnosis = answer(f"RuntimeError: \"{kernel}\" not implemented for '{dtype}'")
    assert diagnosis.recorded_op == op
    assert " on CUDA with " in diagnosis.history


def test_a_kernel_of_several_operators_names_them():
    diagnosis = answer("\"compare_cuda\" not implemented for 'ComplexFloat'")
    assert len(diagnosis.reached_by) == len(operators_of("compare_cuda")) > 1
    assert "aten::gt" in diagnosis.reached_by


def test_the_shipped_record_shows_that_the_default_exporter_takes_fft2_and_not_lgamma():
    assert "it runs, and its result agrees" in answer(FFT).transformed
    assert "it fails while it is translated to ONNX" in answer(LGAMMA).transformed


def test_a_check_of_a_later_release_outweighs_a_transform():
    diagnosis = answer("RuntimeError: derivative for aten::hardsigmoid_backward is not implemented")
    assert diagnosis.transformed
    assert diagnosis.upgrade.startswith("No. It still fails on")
