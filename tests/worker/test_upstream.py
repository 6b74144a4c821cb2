"""MPS and XPU cells get their dtypes from the lists of PyTorch's own tests."""

import json

import pytest

OPS = (
    "add.Tensor,add.out,add_.Tensor,sin,sin_,abs_,bmm,mm,matmul,conv2d,convolution,conv_transpose2d,"
    "native_layer_norm,embedding,gelu,adaptive_avg_pool2d,scatter_reduce.two,take,linalg_qr,"
    "linalg_eig,gelu_backward,nn.Conv2d,nn.LayerNorm,nn.Embedding,nn.LSTM,nn.GRU,F.linear,"
    "F.scaled_dot_product_attention,Tensor.double,Tensor.to,Tensor.numpy"
)
DTYPES = "--probe-dtype=float32,float64,float16,bfloat16,int64"
TESTED = ("registered", "declared", "tested")
REFUSED = ("refused", "declared", None)
ATTENTION = "torch.nn.functional.scaled_dot_product_attention"


@pytest.fixture(scope="module")
def run(shared_project):
    options = f"--probe-op={OPS}", "--probe-key=MPS,XPU", DTYPES, "--probe-isolation=batch"
    return shared_project.probe(*options)


def said(cell):
    return cell["status"], cell["evidence"], cell.get("kernel")


@pytest.mark.parametrize("key", ["MPS", "XPU"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_layers_of_a_transformer_and_convolution_are_tested(run, key, dtype):
    ops = ("add.Tensor", "bmm", "matmul", "conv2d", "convolution", "native_layer_norm", "embedding")
    calls = ("Conv2d", "LayerNorm", "Embedding", "functional.linear")
    for op in (*(f"aten::{it}" for it in ops), *(f"torch.nn.{it}" for it in calls), ATTENTION):
        assert said(run.cell(op, key, dtype=dtype)) == TESTED, op


def test_mps_refuses_every_float64_call_and_xpu_does_not(run):
    cells = [it for it in run.cells if (it["key"], it["dtype"]) == ("MPS", "float64")]
    assert {said(cell) for cell in cells} == {REFUSED}
    assert "PyTorch's own tests" in cells[0]["message"]
    assert said(run.cell("aten::add.Tensor", "XPU", dtype="float64")) == TESTED


def test_a_call_that_can_only_make_float64_is_refused_on_mps(run):
    assert said(run.cell("torch.Tensor.double", "MPS", dtype="float32")) == REFUSED
    assert said(run.cell("torch.Tensor.double", "XPU", dtype="float32")) == TESTED
    # Its recipe converts to float64 first, and then to another dtype.
    assert said(run.cell("torch.Tensor.to", "MPS", dtype="float32")) == TESTED


@pytest.mark.parametrize(
    ("op", "key", "dtype", "entry"),
    [
        ("aten::linalg_qr", "MPS", "bfloat16", "linalg.qr"),  # As on the CPU.
        ("aten::native_layer_norm", "MPS", "int64", "layer_norm"),
        ("aten::mm", "XPU", "int64", "mm"),  # The CPU has it.
        ("aten::conv2d", "MPS", "int64", "conv2d"),  # Listed, but expected to fail.
        ("torch.nn.functional.linear", "MPS", "int64", "linear"),
    ],
)
def test_an_unsupported_dtype_is_refused_and_names_its_source(run, op, key, dtype, entry):
    cell = run.cell(op, key, dtype=dtype)
    assert said(cell) == REFUSED
    assert f"PyTorch's own tests list {dtype} as unsupported" in cell["message"]
    assert entry in cell["message"]
    assert cell["exception"] is None


def test_other_forms_are_tested_if_they_end_in_the_same_kernel_and_run_on_the_cpu(run):
    for op in ("add.out", "add_.Tensor", "abs_", "sin"):
        assert said(run.cell(f"aten::{op}", "MPS", dtype="int64")) == TESTED
    # It shares the kernel of `sin`, but cannot write a float into an integer.
    assert run.cell("aten::sin_", "MPS", dtype="int64")["kernel"] == "own"


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("adaptive_avg_pool2d", "float32"),  # It fails only for sizes that do not divide.
        ("conv_transpose2d.input", "bfloat16"),  # Its result may only be imprecise.
        ("scatter_reduce.two", "int64"),  # `sum` is tested and `prod` is unsupported.
    ],
)
def test_a_test_that_fails_only_in_part_is_neither_tested_nor_refused(run, op, dtype):
    cell = run.cell(f"aten::{op}", "MPS", dtype=dtype)
    assert cell["status"] == "registered"
    assert cell["kernel"] != "tested"
    assert "expect it to fail" in cell["message"]


def test_a_layer_counts_only_where_its_test_is_not_skipped(run):
    assert said(run.cell("torch.nn.GRU", "MPS", dtype="float32")) == TESTED
    assert said(run.cell("torch.nn.LSTM", "XPU", dtype="float32")) == TESTED
    assert run.cell("torch.nn.LSTM", "MPS", dtype="float32")["kernel"] == "composite"


def test_a_call_that_no_test_makes_is_not_tested(run):
    assert run.cell("aten::gelu_backward", "MPS", dtype="float32")["kernel"] == "own"
    assert run.cell("torch.Tensor.numpy", "MPS", dtype="float32")["kernel"] == "composite"


def test_an_inherited_list_does_not_hide_a_missing_kernel_or_a_fallback(run):
    assert run.cell("aten::take", "MPS", dtype="float32")["status"] == "no-kernel"
    cell = run.cell("aten::linalg_eig", "XPU", dtype="float32")
    assert said(cell) == TESTED
    assert "may run on the CPU" in cell["message"]


def test_every_way_to_skip_a_test_is_seen_and_expecttest_is_not_needed(project):
    project.write("broken/expecttest.py", "raise ImportError('no expecttest here')")
    script = """
        import json, sys
        sys.path.insert(0, "broken")
        import torch
        from probe_matrix.worker.upstream.standing import Tests

        tests = Tests()
        print(json.dumps({
            layer.name: tests.of_layer(layer, "mps", torch.float32) for layer in tests.layers
        }))
    """
    layers = json.loads(project.python(project.write("layers.py", script)).stdout)
    assert layers["nn.Linear"] == "tested"
    assert layers["nn.LSTM"] is None  # `skipMPS`
    assert layers["nn.MultiMarginLoss"] is None  # `skipIfMPS`, which looks at the test's signature.


def test_without_numpy_cells_come_from_the_declarations_and_say_so(project):
    project.write("broken/numpy.py", "raise ModuleNotFoundError('no NumPy here', name='numpy')")
    path = f"{project.folder / 'broken'}:{project.env['PYTHONPATH']}"
    options = "--probe-op=add.Tensor", "--probe-key=MPS", "--probe-dtype=float32,float64"
    run = project.probe(*options, PYTHONPATH=path)
    assert [said(cell) for cell in run.cells] == [("registered", "declared", "own")] * 2
    assert "were not read (ModuleNotFoundError: no NumPy here)" in run.cells[0]["message"]


def test_the_lists_are_read_only_for_a_cell_that_needs_them(project):
    cache = project.folder / "cache"
    options = "--probe-op=abs", "--probe-key=CPU,CUDA", "--probe-derive"
    run = project.probe(*options, PROBE_MATRIX_CACHE=str(cache))
    assert run.cell("aten::abs", "CUDA")["kernel"] == "resolved"
    assert not (cache / "upstream").exists()
