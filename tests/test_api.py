import inspect
import json
import pkgutil
import subprocess
import sys
import threading

import pytest
import torch
import torchvision
from torch import nn
from torch.ao.quantization import QuantStub, QuantWrapper

import probe_matrix
from probe_matrix import InputError, check_model, explain, support
from support.checking import Joined, cell, converted, quantized, store

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGE = torch.zeros(1, 3, 32, 32)
X = torch.ones(1, 2, 4, 4)


def test_import_loads_nothing_and_the_api_loads_no_torch():
    code = (
        "import sys; before = set(sys.modules); import probe_matrix;"
        "assert set(sys.modules) - before <= {'probe_matrix', '__future__'};"
        "from probe_matrix import *; explain('fine'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_submodule_can_shadow_an_export():
    submodules = {module.name for module in pkgutil.iter_modules(probe_matrix.__path__)}
    assert submodules.isdisjoint(probe_matrix.__all__)
    assert all(callable(getattr(probe_matrix, name)) for name in probe_matrix.__all__)
    assert "check_model" in dir(probe_matrix)
    assert not hasattr(probe_matrix, "check_modle")


@pytest.mark.parametrize(
    ("name", "op", "count", "first_module", "source"),
    [
        ("resnet18", "aten::add_.Tensor", 8, "module.layer1.0", "out += identity"),
        ("mobilenet_v2", "aten::add.Tensor", 10, "module.features.3", "return x + self.conv(x)"),
    ],
)
def test_finds_every_addition_of_a_stock_model(name, op, count, first_module, source):
    model = converted(QuantWrapper(torchvision.models.get_model(name)), IMAGE)
    report, line = check_model(model, IMAGE), inspect.currentframe().f_lineno
    assert report.error is None
    assert sum(failure.count for failure in report.failures) == count
    assert len({failure.module for failure in report.failures}) == count
    assert report.failures[0].module == first_module
    for failure in report.failures:
        assert (failure.op, failure.failed_op) == (op, "aten::add.out")
        assert (failure.file, failure.line, failure.library_source) == (__file__, line, source)
        no_edit = ["torchvision-quantizable", "mend", "fx-mode"]
        assert [each.id for each in failure.remedies[:3]] == no_edit
    text = str(report)
    assert text.count("Library   torchvision/models/") == 1
    assert "outputs of this run mean nothing" in text


def test_the_quantizable_resnet_is_clean_here_and_fails_on_cuda():
    model = torchvision.models.quantization.resnet18().eval()
    model.fuse_model()
    report = check_model(converted(model, IMAGE), IMAGE)
    assert report.ok
    outlook = report.look_ahead(device=torch.device("cuda:0"))
    assert (outlook.verdict, outlook.operators[0].evidence) == ("fails", "dry-run")
    assert "packed for a CPU engine" in str(outlook)


def test_a_missing_quantstub_is_reported_once_at_the_first_layer():
    model = converted(nn.Sequential(nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 1)), X)
    (failure,) = check_model(model, X).failures
    assert (failure.module, failure.causes[0].id) == ("0", "missing-quantstub")


def test_a_missing_dequantstub_is_reported_once_at_the_first_float_layer():
    body = converted(nn.Sequential(QuantStub(), nn.Conv2d(2, 2, 1)), X)
    model = nn.Sequential(body, nn.Conv2d(2, 2, 1), nn.Linear(4, 4))
    (failure,) = check_model(model, X).failures
    assert (failure.module, failure.causes[0].id) == ("1", "missing-dequantstub")
    assert failure.library_file is None


def test_a_line_in_one_of_torchs_blocks_counts_as_a_librarys():
    report = check_model(nn.TransformerEncoderLayer(4, 2, 8).eval(), quantized(X[0]))
    addition = next(failure for failure in report.failures if failure.op == "aten::add.Tensor")
    assert addition.library_file.endswith("transformer.py")
    assert addition.module == ""


def test_module_paths_start_at_the_checked_model():
    class Trainer(nn.Module):
        def validate(self):
            return check_model(nn.Sequential(nn.ReLU(), nn.SiLU()), quantized(X))

    assert [failure.module for failure in Trainer().validate().failures] == ["1"]


class Meddling(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(2)
        self.lock = threading.Lock()
        self.derived = self.norm.weight * 2
        self.seen = []

    def forward(self, batch, *, scale):
        self.seen.append(torch.rand(1))
        batch["extra"] = self.derived.zero_()
        return quantized(self.norm(batch["x"].mul_(scale))).exp()


def test_leaves_the_model_the_inputs_and_the_random_state_as_they_were():
    model, batch = Meddling(), {"x": X.clone().requires_grad_() + 0}
    random_state = torch.get_rng_state()
    report = check_model(model, batch, scale=3)
    assert ([failure.op for failure in report.failures], report.error) == (["aten::exp"], None)
    assert (model.seen, model.training, model.norm.num_batches_tracked) == ([], True, 0)
    assert model.derived.tolist() == [2, 2]
    assert list(batch) == ["x"]
    assert torch.equal(batch["x"], X)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_report_is_true_only_when_clean():
    assert check_model(converted(Joined(), X), X)
    assert not check_model(torch.exp, quantized(X))
    broken = check_model(nn.Linear(3, 3), X)
    assert not broken
    assert "probe_matrix" not in broken.error
    assert json.loads(json.dumps(broken.to_json()))["ok"] is False


def test_check_model_refuses_a_state_dict():
    with pytest.raises(InputError, match="load this state_dict"):
        check_model(nn.Linear(1, 1).state_dict())


def test_explain_takes_an_exception_or_its_text():
    with pytest.raises(NotImplementedError) as caught:
        X.q_scale()
    for source in (caught.value, str(caught.value)):
        assert [(each.op, each.key) for each in explain(source)] == [("aten::q_scale", "CPU")]
    assert explain("all is well") == []


def test_support_reads_the_record(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    store(tmp_path, "2.1.2", cell("aten::addmm", "CPU", "refused", "float16"))
    store(tmp_path, "2.2.2", cell("aten::addmm", "CPU", "ok", "float16"))
    (history,) = support("torch.addmm", "cpu", torch.half)
    assert (history.at("2.1"), history.at("2.2"), history.at("2.3")) == ("refused", "ok", None)
    with pytest.raises(InputError, match="torch must be a string"):
        support("addmm", torch=2.10)
