"""Forecasts from the shipped record, for what another release lacks and for loading a model."""

import json
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch import nn

from probe_matrix import InputError, check_model
from probe_matrix.cli.main import main
from probe_matrix.core.versions import major_minor, minor_of
from probe_matrix.store.record import Record
from probe_matrix.tracing.pythonapi import FILE, add_release, read_python_api

pytestmark = pytest.mark.filterwarnings("ignore")
CASES_FILE = Path(__file__).with_name("release_cases.py")
SINCE = runpy.run_path(str(CASES_FILE))["SINCE"]


@pytest.fixture
def check(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(source, *options):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        return main(["check", *map(str, options), "script.py"]), capfd.readouterr().out

    return run


@pytest.mark.parametrize("name", SINCE)
def test_a_call_fails_in_the_releases_that_lack_a_part_of_it(name):
    *since, call = SINCE[name]
    report = check_model(call)
    for release in ("1.13", "2.1"):
        outlook = report.look_ahead(torch=release)
        if major_minor(release) < tuple(since):
            assert outlook.verdict == "fails", str(outlook)
            assert outlook.operators[0].place.file == str(CASES_FILE)
        else:
            assert outlook.verdict == "runs", str(outlook)


@pytest.mark.releases
@pytest.mark.parametrize("release", ["1.13.1", "2.1.2"])
def test_the_real_releases_agree(release_python, release):
    printed = subprocess.check_output([release_python(release), CASES_FILE])
    expected = {name: major_minor(release) >= case[:2] for name, case in SINCE.items()}
    assert json.loads(printed) == expected


def test_names_the_argument_that_is_missing():
    outlook = check_model(SINCE["gqa"][2]).look_ahead(torch="2.1")
    assert outlook.operators[0].reason == "that release has no argument enable_gqa"


def test_code_that_may_not_need_a_name_is_unknown(check):
    source = """
        import torch
        from torch.nn import Buffer
        x = torch.ones(1, 2, 4, 4)
        if hasattr(torch.nn, "RMSNorm"):
            norm = torch.nn.RMSNorm(4)
        if torch.__version__ >= "2.5":
            torch.nn.functional.scaled_dot_product_attention(x, x, x, enable_gqa=True)
        def unused():
            return torch.get_default_device()
        model = torch.nn.Linear(2, 2)
        model.load_state_dict(model.state_dict(), assign=True)
        norm(x)
    """
    (ahead,) = json.loads(check(source, "--json", "--torch=2.0")[1])["ahead"]
    found = {it["op"]: (it["verdict"], it["line"]) for it in ahead["operators"]}
    assert {op: answer for op, answer in found.items() if answer[0] == "fails"} == {
        "torch.nn.Buffer": ("fails", 3),
        "torch.nn.Module.load_state_dict": ("fails", 12),
    }
    assert found["torch.nn.RMSNorm"][0] == "unknown"
    assert found["aten::scaled_dot_product_attention"] == ("unknown", 8)
    assert found["torch.get_default_device"] == ("unknown", 10)


@pytest.mark.releases
def test_finds_what_a_newer_release_has_removed(check, release_python):
    source = """
        import torch
        optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
        torch.optim.lr_scheduler.StepLR(optimizer, 1, verbose=False)
        torch.symeig(torch.eye(2))
    """
    options = "--json", "--torch=2.14", "--python", release_python("1.13.1")
    code, out = check(source, *options)
    operators = json.loads(out)["ahead"][0]["operators"]
    assert {it["op"]: it["line"] for it in operators if it["verdict"] == "fails"} == {
        "torch.optim.lr_scheduler.StepLR": 4,
        "aten::symeig": 5,
    }
    assert (code, subprocess.run([sys.executable, "script.py"]).returncode) == (1, 1)


def test_the_python_names_of_every_recorded_release_are_listed():
    record = Record()
    assert set(read_python_api(record.folder)) == set(map(minor_of, record.releases()))


def test_a_release_whose_names_are_not_listed_is_unknown(tmp_path, monkeypatch):
    for release in ("2.1", torch.__version__):
        shutil.copy(Record().file(minor_of(release)).path, tmp_path)
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    add_release(tmp_path, sys.executable)
    report = check_model(torch.exp, torch.ones(2))
    outlook = report.look_ahead(torch="2.1")
    assert outlook.verdict == "unknown"
    assert outlook.warnings == ("the record does not list the Python names of 2.1",)
    (tmp_path / FILE).write_text("damaged")
    with pytest.raises(InputError, match=FILE):
        report.look_ahead(torch="2.1")


LIBRARY = """
import torch

class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(4, 4), torch.nn.ReLU())
        self.positions = torch.arange(4)

def from_pretrained(path, prepare=None):
    with torch.device("meta"):
        model = Net()
    model.load_state_dict(torch.load(path), assign=True)
    if prepare:
        prepare(model[0].weight.detach())
    return model.eval()
"""
SERVICE = """
import sys
sys.path.insert(0, "site-packages")
import torch, hub
torch.save(hub.Net().state_dict(), "weights.pt")
model = hub.from_pretrained("weights.pt", PREPARE)
model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
model(torch.ones(2, 4))
"""


@pytest.fixture
def service(check, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "hub.py").write_text(LIBRARY)
    return lambda prepare, *options: check(SERVICE.replace("PREPARE", prepare), *options)


def test_tells_loading_from_inference_and_what_is_deprecated(service):
    code, out = service("None", "--torch=latest")
    running, loading = out.split("Only to construct, load or quantize the model:")
    assert code == 0
    assert "the running model runs there, but not all of loading is known" in running
    assert "Deprecated: torch.quantize_per_tensor" in running
    assert "quantized::linear_dynamic" in running
    assert "unknown  " not in running
    place = "Meta int64: aten::arange first called at script.py:6 by hub.py:7"
    assert place in " ".join(loading.split())


def test_a_call_that_would_fail_while_loading_is_a_failure(service):
    code, out = service(
        "lambda weight: weight.bool().any(dim=(0, 1))", "--json", "--torch=2.1,2.14"
    )
    old, own = json.loads(out)["ahead"]
    worst = old["operators"][0]
    assert (code, old["verdict"], old["loading"], old["deprecations"]) == (1, "fails", "fails", [])
    assert (worst["op"], worst["loading"]) == ("aten::any.dims", True)
    assert "aten::quantize_per_tensor" in own["deprecations"][0]["ops"]


def test_a_model_that_was_quantized_before_the_check_is_deprecated_too():
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))
    report = check_model(model, torch.ones(2, 4))
    outlook = report.look_ahead(torch="latest")
    (deprecation,) = outlook.deprecations
    assert (outlook.verdict, outlook.loading) == ("runs", None)
    assert (deprecation.ops, deprecation.place.module) == (("quantized::linear_dynamic",), "0")
    assert report.look_ahead(torch="2.8").deprecations == ()
