"""CUDA cells on a machine with no GPU: real calls on the stand-in, which never passes for one."""

import platform
import sys

import pytest

from probe_matrix.worker.dryrun.functions import source_of

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="there is no stand-in here"
)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
BATCH = "--probe-isolation=batch"
ONE_CELL = ("--probe-op=q_scale", "--probe-key=CUDA")
LIBRARIES = (
    *("torch.nn.Conv2d", "torch.nn.ConvTranspose2d", "torch.nn.BatchNorm2d(train)"),
    *("torch.nn.LSTM", "torch.nn.GRU", "torch.nn.MultiheadAttention", "torch.nn.LayerNorm"),
    *("aten::cudnn_convolution", "aten::_cudnn_rnn", "aten::_cudnn_rnn_backward"),
    *("aten::_scaled_dot_product_efficient_attention", "aten::addmm", "aten::lgamma"),
)


def state(cell):
    return cell["status"], cell["evidence"]


@pytest.fixture(scope="module")
def pytorchs(shared_project):
    ops = [*LIBRARIES, "linalg_qr", "linalg_inv", "_scaled_dot_product_cudnn_attention"]
    cells = f"--probe-op={','.join(ops)}", "--probe-dtype=float32,bfloat16,int64"
    return shared_project.probe(*cells, "--probe-key=CUDA", BATCH, **NO_GPU)


@pytest.fixture(scope="module")
def own(shared_project):
    cells = "--probe-import=cuda_ops", "--probe-op=dry::*", "--probe-key=CPU,CUDA"
    return shared_project.probe(*cells, BATCH, **NO_GPU)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_convolution_normalisation_recurrent_layers_and_attention_get_through(pytorchs, dtype):
    states = {op: state(pytorchs.cell(op, "CUDA", dtype=dtype)) for op in LIBRARIES}
    assert states == dict.fromkeys(LIBRARIES, ("registered", "dry-run"))


def test_one_dtype_is_told_from_another(pytorchs):
    def qr(dtype):
        return pytorchs.cell("aten::linalg_qr", "CUDA", dtype=dtype)

    assert state(qr("float32")) == ("registered", "dry-run")
    assert state(qr("bfloat16")) == ("refused", "dry-run")
    assert qr("bfloat16")["message"] == "\"geqrf_cuda\" not implemented for 'BFloat16'"
    assert (qr("bfloat16")["exception"], qr("bfloat16")["failed_op"]) == (
        "NotImplementedError",
        "aten::linalg_qr",
    )
    attention = "aten::_scaled_dot_product_cudnn_attention"
    assert pytorchs.cell(attention, "CUDA", dtype="bfloat16")["status"] == "registered"
    assert pytorchs.cell(attention, "CUDA", dtype="float32")["status"] == "refused"


def test_what_only_cudnn_can_decide_is_not_called_accepted(project):
    run = project.probe("--probe-op=conv2d", "--probe-key=CUDA", "--probe-dtype=uint8", **NO_GPU)
    assert state(run.cells[0]) == ("registered", "dispatcher")
    assert "got as far as cuDNN's choice of an engine for 8-bit" in run.cells[0]["message"]


def test_arguments_that_only_cuda_is_strict_about_are_valid(project):
    ops = "--probe-op=fused_moving_avg_obs_fake_quant,_nested_tensor_softmax_with_shape"
    keys = "--probe-key=CUDA,NestedTensorCUDA", "--probe-dtype=float16"
    run = project.probe(ops, *keys, BATCH, **NO_GPU)
    assert run.cell("aten::fused_moving_avg_obs_fake_quant", "CUDA")["status"] == "registered"
    softmax = run.cell("aten::_nested_tensor_softmax_with_shape", "NestedTensorCUDA")
    assert softmax["status"] == "registered"


def test_it_does_not_pass_for_a_gpu(pytorchs, project):
    assert pytorchs.results["environments"][0]["devices"] == []
    assert [it for it in pytorchs.cells if it["status"] == "ok" or "checks" in it] == []
    assert "executed" not in {cell["evidence"] for cell in pytorchs.cells}
    run = project.probe(*ONE_CELL, "--probe-require-device=cuda", **NO_GPU)
    assert (run.code, run.results) == (1, None)


def test_a_call_that_reads_a_result_back_says_so(pytorchs):
    inverse = pytorchs.cell("aten::linalg_inv", "CUDA", dtype="float32")
    assert state(inverse) == ("registered", "dry-run")
    assert "a result that no kernel wrote" in inverse["message"]
    assert pytorchs.cell("aten::addmm", "CUDA", dtype="float32")["message"] is None


@pytest.mark.parametrize(
    ("op", "status", "evidence", "words"),
    [
        ("refuses", "refused", "dry-run", "no, thank you"),
        ("reads_its_input", "refused", "dry-run", "it begins with 0.1"),
        ("checks_its_result", "inconclusive", "dry-run", "a result that no kernel wrote"),
        ("wants_a_true_flag", "registered", "dry-run", "may take another path on a GPU"),
        ("returns_early_if_empty", "inconclusive", "dry-run", "not implemented for 'Float'"),
        ("reads_from_the_host", "inconclusive", "dry-run", "SIGSEGV"),
        ("needs_a_driver", "registered", "dispatcher", "got as far as cuda"),
        ("starts_a_process", "refused", "dry-run", "it has the stand-in: False"),
    ],
)
def test_only_what_a_gpu_would_do_too_is_a_verdict(own, op, status, evidence, words):
    cell = own.cell(f"dry::{op}", "CUDA")
    assert state(cell) == (status, evidence)
    assert words in cell["message"]


def test_a_cpu_cell_never_meets_the_stand_in(own):
    assert own.cell("dry::sends_to_cuda", "CUDA")["status"] == "registered"
    assert own.cell("dry::sends_to_cuda", "CPU")["status"] == "inconclusive"


def test_sparse_nested_and_quantized_tensors_have_their_elements(project):
    keys = "--probe-key=SparseCUDA,SparseCsrCUDA,NestedTensorCUDA,QuantizedCUDA"
    run = project.probe("--probe-op=clone", keys, BATCH, **NO_GPU)
    assert [(*state(it), it["message"]) for it in run.cells] == [
        ("registered", "dry-run", None)
    ] * 4


def test_a_call_that_starts_to_crash_is_a_regression(project):
    args = "--probe-import=cuda_ops", "--probe-op=dry::breaks_on_request", "--probe-key=CUDA"
    args += ("--probe-baseline=baseline.json",)
    assert project.probe(*args, "--probe-update", **NO_GPU).code == 0
    run = project.probe(*args, BREAK="1", **NO_GPU)
    assert run.code == 1
    assert "1 regression" in run.output


@pytest.mark.parametrize(
    ("option", "compiler", "why"),
    [
        ("--probe-derive", "cc", "--probe-derive asks for that"),
        (BATCH, "no-such-compiler", "there is no C compiler 'no-such-compiler'"),
        (BATCH, "false", "could not be built with false"),
    ],
)
def test_without_a_dry_run_cells_are_derived_and_the_run_says_why(project, option, compiler, why):
    cache = str(project.folder / "cache")
    run = project.probe(*ONE_CELL, option, CC=compiler, PROBE_MATRIX_CACHE=cache, **NO_GPU)
    assert run.code == 0, run.output
    assert state(run.cell("aten::q_scale", "CUDA")) == ("no-kernel", "dispatcher")
    assert "are derived, not called" in run.output
    assert why in run.output


def test_the_stand_in_is_built_once_and_only_for_cuda_cells(project):
    cache = project.folder / "cache"
    variables = {"PROBE_MATRIX_CACHE": str(cache), **NO_GPU}
    project.probe("--probe-op=q_scale", "--probe-key=CPU", **variables)
    assert not cache.exists()
    first = project.probe(*ONE_CELL, **variables)
    assert state(first.cells[0]) == ("no-kernel", "dry-run")
    assert project.probe(*ONE_CELL, CC="false", **variables).cells == first.cells


def test_a_preloaded_stand_in_is_not_taken_for_a_gpu(project):
    cache = project.folder / "cache"
    project.probe(*ONE_CELL, PROBE_MATRIX_CACHE=str(cache), **NO_GPU)
    (library,) = cache.rglob("libcuda.so.1")
    run = project.probe("--probe-op=abs", "--probe-key=CUDA", LD_PRELOAD=str(library))
    assert run.results["environments"][0]["devices"] == []
    assert run.cells[0]["status"] == "registered"
    assert "the cuda device runs no kernel" in run.output


def test_a_question_that_the_stand_in_does_not_know_gets_no_made_up_answer():
    assert "return cannot_answer" in source_of(["cudnnGetFutureWorkspaceSize"])
    assert "stand_in_launched = 1" in source_of(["cudnnFutureForward"])
