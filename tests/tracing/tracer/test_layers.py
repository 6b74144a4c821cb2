import copy
import inspect
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized as nnq
from torch.ao.quantization import QuantWrapper

from probe_matrix import check_model
from probe_matrix.tracing.tracer.events import Failed
from probe_matrix.tracing.tracer.tracing import Tracer
from support.checking import Joined, converted, quantized

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.rand(2, 3, 4)
IMAGE = torch.rand(1, 2, 4, 4)


def causes(report):
    return [failure.causes[0].id for failure in report.failures]


def encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, **options), 2).eval()


@pytest.mark.parametrize(
    ("use", "shape"),
    [
        (lambda: F.linear(X, LINEAR.weight, LINEAR.bias), (2, 3, 5)),
        (lambda: F.linear(X, weight=DYNAMIC.weight, bias=DYNAMIC.bias), (2, 3, 5)),
        (lambda: F.conv2d(IMAGE, CONV.weight, CONV.bias), (1, 3, 4, 4)),
        (lambda: F.embedding(torch.tensor([0]), EMBEDDING.weight), (1, 4)),
        (lambda: X @ LINEAR.weight.T, (2, 3, 5)),
        (lambda: X.to(LINEAR.weight.dtype), (2, 3, 4)),
        (lambda: LINEAR.weight.t(), (4, 5)),
        (lambda: EMBEDDING.weight[:2], (2, 4)),
        (lambda: 2 * LINEAR.weight, (5, 4)),
        (lambda: X[0, 0] + LINEAR.weight, (5, 4)),
        (lambda: torch.cat([LINEAR.weight, LINEAR.weight]), (10, 4)),
    ],
)
def test_gets_past_a_weight_that_became_a_method(use, shape):
    with pytest.raises((TypeError, AttributeError)) as alone:
        use()
    values = []
    report = check_model(lambda: values.append(use()))
    (failure,) = report.failures
    assert (causes(report), failure.stand_in) == (["weight-is-method"], "unpack")
    assert (failure.exception, failure.file) == (alone.typename, __file__)
    assert (values[0].shape, values[0].dtype) == (shape, torch.float32)


LINEAR, DYNAMIC = nnq.Linear(4, 5), nnq.dynamic.Linear(4, 5, bias_=False)
CONV, EMBEDDING = nnq.Conv2d(2, 3, 1), nnq.Embedding(3, 4)


class KnowsTheMethod(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nnq.dynamic.Linear(4, 4)

    def forward(self, x):
        return self.layer(x) @ self.layer.weight().dequantize()


def test_code_that_expects_a_method_gets_one():
    def careful():
        weight = LINEAR.weight
        assert inspect.ismethod(weight)
        assert not isinstance(weight, torch.Tensor)
        assert getattr(weight, "dtype", None) is None
        assert weight.__self__ is LINEAR
        assert pickle.loads(pickle.dumps(weight))().equal(copy.deepcopy(weight)())
        assert torch.jit.script(KnowsTheMethod())(X).shape == KnowsTheMethod()(X).shape
        assert torch.jit.script(encoder(batch_first=True))(X).shape == X.shape
        assert isinstance(torch.finfo(torch.half), torch.finfo)

    events = []
    with Tracer(events.append, list_operators=False).tracing():
        careful()
    assert not any(isinstance(event, Failed) for event in events)


def test_puts_the_classes_back():
    def state():
        return torch.finfo, *map(dict, map(vars, (nnq.Linear, nnq.MultiheadAttention, nn.RNNBase)))

    before = state()
    check_model(lambda: LINEAR.weight.T)
    assert state() == before


@pytest.mark.parametrize("padding", [None, torch.zeros(2, 3, dtype=torch.bool)])
@pytest.mark.parametrize("batch_first", [True, False])
def test_a_dynamic_encoder_fails_exactly_where_it_would_alone(batch_first, padding):
    model = quantization.quantize_dynamic(encoder(batch_first=batch_first), {nn.Linear})
    x = X if batch_first else X.transpose(0, 1)
    report = check_model(model, x, src_key_padding_mask=padding)
    assert report.error is None
    if not batch_first:
        assert model(x, src_key_padding_mask=padding).shape == x.shape
        assert report.ok
        return
    with pytest.raises(AttributeError) as alone:
        model(x, src_key_padding_mask=padding)
    modules = ["layers.0", "layers.1"] if padding is None else ["", "layers.0", "layers.1"]
    assert [(each.module, each.count) for each in report.failures] == [(m, 1) for m in modules]
    assert report.failures[0].message == str(alone.value)
    assert report.failures[0].remedies[0].id == "fast-path-flags"


def test_goes_on_after_the_fast_path_of_a_static_encoder():
    report = check_model(converted(QuantWrapper(encoder(batch_first=True)), X), X)
    assert report.error is None
    assert causes(report) == ["fast-path-reads-weights", *["quantized-arithmetic"] * 2] * 2
    assert {failure.remedies[0].id for failure in report.failures} == {"dynamic-encoder"}


@pytest.mark.parametrize(
    ("use", "op"),
    [
        (lambda q: nn.GRU(4, 4)(q)[0], "nn.GRU"),
        (lambda q: nn.LSTM(4, 4)(input=q)[0], "nn.LSTM"),
        (lambda q: torch.full((1,), torch.finfo(q.dtype).min), "torch.finfo"),
    ],
)
def test_gets_past_python_code_that_wants_floats(use, op):
    report = check_model(lambda q: use(q).exp(), quantized(X))
    assert ([each.op for each in report.failures], report.error) == ([op], None)
    assert causes(report) == ["missing-dequantstub"]


class Strict(nn.Module):
    def forward(self, x):
        if not x.is_floating_point():
            raise ValueError(f"expected floats, got {x.dtype}")


def test_names_the_cause_of_an_error_that_it_cannot_get_past():
    report = check_model(nn.Sequential(Strict()), quantized(X))
    (failure,) = report.failures
    assert (failure.module, failure.stand_in, causes(report)) == (
        "0",
        None,
        ["missing-dequantstub"],
    )
    assert failure.source.startswith("raise ValueError")
    assert "expected floats" in report.error
    assert check_model(Strict(), X.long()).failures == ()


def uncalibrated():
    model = Joined().eval()
    model.qconfig = quantization.default_qconfig
    return quantization.convert(quantization.prepare(model))


def test_warns_of_a_model_that_was_not_calibrated():
    report = check_model(uncalibrated(), IMAGE)
    assert report.ok
    assert report.to_json()["uncalibrated"] == ["quant", "conv", "join"]
    assert "without calibration" in report.to_json()["warnings"][0]
    assert str(report).splitlines()[0].endswith(", but the model is not calibrated.")
    assert "output is noise" in str(report)


def test_a_scale_that_was_loaded_or_observed_is_no_cause_for_a_warning():
    loaded = uncalibrated()
    loaded.load_state_dict(converted(Joined(), IMAGE).state_dict())
    assert check_model(loaded, IMAGE).uncalibrated == ()
    pixels = torch.linspace(0, 127, 32).view(1, 2, 4, 4)
    model = converted(QuantWrapper(nn.Conv2d(2, 2, 1)), pixels)
    assert (model.quant.scale, model.quant.zero_point) == (1, 0)
    assert check_model(model, pixels).uncalibrated == ()
    assert check_model(quantization.quantize_dynamic(encoder()), X).uncalibrated == ()
