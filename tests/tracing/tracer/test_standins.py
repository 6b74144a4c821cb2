# ruff: noqa: E501 (the table of calls reads best with one a line)
import pytest
import torch
from torch import nn
from torch.ao.nn import quantized as nnq

from probe_matrix import check_model
from support.checking import quantized

pytestmark = pytest.mark.filterwarnings("ignore")


def evaluate(expression):
    """The report on an expression, and the value that the script would have gone on with."""
    x, m = torch.rand(1, 2, 4, 4), torch.rand(3, 3) + torch.eye(3)
    names = {"torch": torch, "nn": nn, "nnq": nnq, "quantized": quantized}
    names |= {"x": x, "q": quantized(x), "m": m, "s": m.to_sparse()}
    values = []
    return check_model(lambda: values.append(eval(expression, names))), values


@pytest.mark.parametrize(
    ("expression", "op", "key", "stand_in", "cause", "dtype"),
    [
        ("q + q", "aten::add.Tensor", "QuantizedCPU", "dequantize", "quantized-arithmetic", "quint8"),
        ("q * 2", "aten::mul.Tensor", "QuantizedCPU", "dequantize", "quantized-arithmetic", "quint8"),
        ("q.exp()", "aten::exp", "QuantizedCPU", "dequantize", "quantized-into-float", "quint8"),
        ("q.argmax()", "aten::argmax", "QuantizedCPU", "dequantize", "quantized-into-float", "int64"),
        ("q.float()", "aten::to.dtype", "QuantizedCPU", "dequantize", "missing-dequantstub", "float32"),
        ("nn.Conv2d(2, 2, 1)(q)", "aten::conv2d", "QuantizedCPU", "dequantize", "missing-dequantstub", "float32"),
        ("nn.Linear(4, 2)(q)", "aten::linear", "QuantizedCPU", "dequantize", "missing-dequantstub", "float32"),
        ("q.numpy()", "Tensor.numpy", "QuantizedCPU", "dequantize", "missing-dequantstub", "float32"),
        ("quantized(q)", "aten::quantize_per_tensor", "QuantizedCPU", "dequantize", "quantized-twice", "quint8"),
        ("nnq.Conv2d(2, 2, 1)(x)", "quantized::conv2d.new", "CPU", "quantize", "missing-quantstub", "quint8"),
        ("nnq.BatchNorm2d(2)(x)", "quantized::batch_norm2d", "CPU", "quantize", "missing-quantstub", "quint8"),
        ("nnq.QFunctional().cat([x, x])", "quantized::cat", "CPU", "quantize", "missing-quantstub", "quint8"),
        ("nnq.QFunctional().add(q, x)", "quantized::add", "CPU", "quantize", "missing-quantstub", "quint8"),
        ("nnq.Linear(4, 2)(quantized(x, torch.qint8))", "quantized::linear", "QuantizedCPU", "requantize", "wrong-quantized-dtype", "quint8"),
        ("x.q_per_channel_scales()", "aten::q_per_channel_scales", "CPU", "quantize", "qparams-of-float", "float64"),
        ("s.cumsum(0)", "aten::cumsum", "SparseCPU", "densify", "no-kernel-for-layout", "float32"),
        ("torch.linalg.inv(s.half())", "aten::linalg_inv", "SparseCPU", "densify", "no-kernel-for-layout", "float16"),
        ("m.to_sparse_csr().cumsum(0)", "aten::cumsum", "SparseCsrCPU", "densify", "no-kernel-for-layout", "float32"),
        ("m.to_mkldnn().exp()", "aten::exp", "MkldnnCPU", "densify", "no-kernel-for-layout", "float32"),
        ("m.indices()", "aten::indices", "CPU", "sparsify", "needs-sparse", "int64"),
        ("torch.linalg.inv(m.half())", "aten::linalg_inv", "CPU", "cast", "unsupported-dtype", "float16"),
        ("m.long().softmax(0)", "aten::softmax.int", "CPU", "cast", "unsupported-dtype", "float32"),
        ("m.long().mean()", "aten::mean", "CPU", "cast", "unsupported-dtype", "float32"),
        ("m.half().quantile(0.5)", "aten::quantile.scalar", "CPU", "cast", "unsupported-dtype", "float16"),
        ("m & m", "aten::__and__.Tensor", "CPU", "cast", "unsupported-dtype", "float32"),
        ("m.to('meta').nonzero()", "aten::nonzero", "Meta", "cpu", "data-dependent", "int64"),
        ("torch.tensor(m.to('meta')[0, 0].item())", "aten::item", "Meta", "cpu", "meta-value", "float32"),
        ("torch.cat([torch.tensor([], dtype=q.dtype), q])", "aten::cat", "QuantizedCPU", "dequantize", "quantized-arithmetic", "quint8"),
    ],
)  # fmt: skip
def test_gets_past(expression, op, key, stand_in, cause, dtype):
    report, (value,) = evaluate(expression)
    (failure,) = report.failures
    assert (failure.op, failure.key, failure.stand_in) == (op, key, stand_in)
    assert failure.causes[0].id == cause
    assert failure.remedies
    assert str(value.dtype).removeprefix("torch.") == dtype


@pytest.mark.parametrize(
    "expression",
    [
        "m @ m.double()",
        "m.half() @ m",
        "m @ x",
        "m.long().add_(0.5)",
        "m.long().requires_grad_()",
        "m.half().masked_fill(m > 0, -1e9)",
        "m.half().view(torch.int32)",
        "q.view(7)",
        "m.half().view(7)",
        "m.requires_grad_().numpy()",
    ],
)
def test_the_scripts_own_mistake_is_no_finding(expression):
    report, values = evaluate(expression)
    assert (report.failures, values) == ((), [])
    assert "RuntimeError" in report.error
    assert not report.ok


def test_names_the_inner_operator():
    (failure,) = evaluate("q * 2")[0].failures
    assert failure.failed_op == "aten::empty_strided"


def test_in_place_call_returns_its_own_tensor():
    report, values = evaluate("q.add_(q) is q, torch.add(q, q, out=q) is q, s.cumsum_(0) is s")
    assert len(report.failures) == 3
    assert values == [(True, True, True)]


def test_a_huge_sparse_tensor_is_not_made_dense():
    report, _ = evaluate("torch.sparse_coo_tensor([[0], [0]], [1.0], (10**5, 10**5)).cumsum(0)")
    (failure,) = report.failures
    assert failure.stand_in is None
    assert "aten::cumsum" in report.error
    assert "No stand-in got past" in str(report)
    assert "mean nothing" not in str(report)
