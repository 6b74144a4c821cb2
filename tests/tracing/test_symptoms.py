"""The model decides which remedies are offered."""

import linecache

import pytest
import torch
import torchvision
from torch import nn
from torch.ao.quantization import QuantWrapper

from probe_matrix import check_model, mend
from support.checking import converted, quantized

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.rand(2, 3, 4)
BLOCKS = """
import torch
from torch import nn

class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = nn.Linear(4, 4), []

    def forward(self, x):
        self.seen.append(x)
        return x + self.layer(x)

class Branching(Residual):
    def forward(self, x):
        return super().forward(x) if x.dim() == 3 else x

class SelfAttention(Branching):
    pass

class WindowAttention(Residual):
    def forward(self, x):
        return torch.nn.functional.linear(super().forward(x), self.layer.weight)

class Conv1D(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.rand(4, 4)), nn.Parameter(torch.rand(4))

    def forward(self, x):
        return torch.addmm(self.bias, x.view(-1, 4), self.weight)
"""


def installed(library, name):
    file, names = f"site-packages/{library}/blocks.py", {}
    linecache.cache[file] = (len(BLOCKS), None, BLOCKS.splitlines(True), file)
    exec(compile(BLOCKS, file, "exec"), names)
    return names[name]()


def remedies(model, x=X):
    report = check_model(converted(QuantWrapper(model), x), x)
    return [remedy.id for remedy in report.failures[0].remedies]


@pytest.mark.parametrize(("name", "traces"), [("Residual", True), ("Branching", False)])
def test_fx_is_offered_only_where_the_model_traces(name, traces):
    assert ("fx-mode" in remedies(installed("blocks", name))) == traces


def test_trying_fx_leaves_no_proxy_in_the_model():
    model = converted(QuantWrapper(installed("blocks", "Residual")), X)
    report = check_model(lambda: model(X))
    assert "fx-mode" in [remedy.id for remedy in report.failures[0].remedies]
    assert [type(each) for each in model.module.seen] == [torch.Tensor] * 2


def test_a_transformer_is_told_to_quantize_dynamically():
    offered = remedies(installed("blocks", "SelfAttention"))
    assert offered[:2] == ["dynamic-quantization", "torchao-weights"]


def test_dynamic_quantization_is_not_offered_where_it_would_fail_or_do_nothing():
    assert remedies(installed("blocks", "WindowAttention"))[0] == "torchao-weights"
    convolutions = [nn.Conv1d(3, 3, 1), nn.Conv1d(3, 3, 1)]
    unet = nn.Sequential(*convolutions, installed("transformers", "SelfAttention"))
    assert "dynamic-quantization" not in remedies(unet)


class Subclass(nn.Linear):
    pass


def skipped():
    layer = nn.Linear(4, 4)
    layer.qconfig = None
    return layer


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (skipped, "convert-the-layer"),
        (lambda: Subclass(4, 4), "use-a-stock-layer"),
        (lambda: installed("transformers", "Conv1D"), "conv1d-to-linear"),
    ],
)
def test_a_qconfig_is_advised_only_for_a_layer_that_convert_knows(layer, expected):
    ways = {"convert-the-layer", "use-a-stock-layer", "conv1d-to-linear"}
    assert ways.intersection(remedies(layer())) == {expected}


def test_torchvisions_quantizable_version_is_offered_only_if_there_is_one():
    model = torchvision.models.VisionTransformer(8, 4, 1, 1, 4, 4)
    image = torch.rand(1, 3, 8, 8)
    report = check_model(converted(QuantWrapper(model), image), image)
    offered = {remedy.id for failure in report.failures for remedy in failure.remedies}
    assert "float-functional-add" in offered
    assert "torchvision-quantizable" not in offered
    assert str(report).count("quantize_dynamic(model") == 1
    assert "remedies of [1]." in str(report)


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)


class Flattening(nn.Module):
    """Only a quantized convolution's result is channels-last."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 1)

    def forward(self, x):
        return self.conv(x[None]).view(-1)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: QuantWrapper(installed("blocks", "Branching")), "quantized-arithmetic"),
        (lambda: QuantWrapper(nn.SiLU()), "quantized-into-float"),
        (lambda: QuantWrapper(Subclass(4, 4)), "missing-dequantstub"),
        (lambda: nn.Sequential(nn.Linear(4, 4)), "missing-quantstub"),
        (lambda: QuantWrapper(QuantWrapper(nn.Linear(4, 4))), "quantized-twice"),
        (lambda: QuantWrapper(installed("blocks", "WindowAttention")), "weight-is-method"),
        (lambda: QuantWrapper(encoder()), "fast-path-reads-weights"),
        (lambda: QuantWrapper(Flattening()), "non-contiguous-input"),
    ],
)
def test_mend_is_offered_and_its_code_makes_the_model_run(model, cause):
    names = {"model": converted(model(), X), "calibration": [X]}
    failure = next(it for it in check_model(names["model"], X).failures if it.causes[0].id == cause)
    (remedy,) = (it for it in failure.remedies if it.id.startswith("mend"))
    exec(remedy.code, names)
    assert names["quantized"](X).numel() == X.numel()
    assert check_model(lambda: (exec(remedy.code, names), names["quantized"](X))).ok
    assert names["quantized"](X).numel() == X.numel()  # Mended under the tracer, and run alone.


def test_a_path_that_a_mended_model_falls_back_on_is_no_finding():
    model = converted(QuantWrapper(installed("blocks", "Branching")), X)
    mended = mend(model, [X[0]])
    report = check_model(mended, X)
    assert report.ok
    assert "aten::dequantize.self" in {used.op for used in report.operators}


def test_mend_is_not_offered_without_a_quantized_model():
    for report in check_model(torch.exp, quantized(X)), check_model(nn.Softmax(0), X.long()):
        assert not any("mend" in remedy.id for remedy in report.failures[0].remedies)
