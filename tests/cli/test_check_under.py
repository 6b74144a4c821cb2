"""`check --under`: which models of a script are tried, and the exit code."""

import json
import textwrap

import pytest

from probe_matrix.cli.main import main

MODEL = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(this, x, gated=False):
        x = this.linear(x)
        if gated and x.sum() > 0:
            x = x + 1
        return x

model, x = Net(), torch.ones(3, 4)
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capfd):
    """Returns the exit code and the JSON, for `MODEL` followed by more source."""
    monkeypatch.chdir(tmp_path)

    def run(source, *options):
        (tmp_path / "script.py").write_text(MODEL + textwrap.dedent(source))
        code = main(["check", "--json", *options, "script.py"])
        return code, json.loads(capfd.readouterr().out)

    return run


def test_a_training_script_is_exported_as_it_was_evaluated(check, tmp_path):
    source = """
        nn.MSELoss()(model(x), x).backward()
        model.eval()(x)
        model.train()
        raise SystemExit(0)
    """
    code, report = check(source, "--under", "export,double-backward")
    export, derivative = report["ahead"]
    assert (code, export["under"], export["verdict"]) == (0, "export", "runs")
    assert [(it["name"], it["training"]) for it in export["models"]] == [("Net", False)]
    assert "MSELoss" in export["notes"][0]
    assert [it["training"] for it in derivative["models"]] == [True, False]
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_each_way_to_call_a_compiled_model_is_tried(check):
    source = """
        compiled = torch.compile(model, backend="eager")
        compiled(x)
        compiled(x, gated=True)
    """
    code, report = check(source, "--under", "vmap")
    (outlook,) = report["ahead"]
    (answer,) = outlook["operators"]
    assert (code, [it["outcome"] for it in outlook["models"]]) == (1, ["passed", "fails"])
    assert (answer["kind"], answer["line"], answer["model"]) == ("python-value", 11, "Net")


def test_a_script_that_dies_in_its_own_export_is_explained(check):
    code, report = check('torch.export.export(model, (x,), {"gated": True})', "--under", "export")
    (outlook,) = report["ahead"]
    assert (code, report["failures"], outlook["verdict"]) == (1, [], "fails")
    assert [answer["line"] for answer in outlook["operators"]] == [11]


def test_a_script_that_dies_in_its_own_vmap_is_explained(check):
    code, report = check("torch.vmap(model)(x, gated=True)", "--under", "vmap")
    assert (code, [answer["line"] for answer in report["ahead"][0]["operators"]]) == (1, [11])


@pytest.mark.parametrize(
    ("source", "transform", "why"),
    [
        ("x + 1", "vmap", "no call of an nn.Module"),
        ("model.forward(x, gated=True)", "vmap", "calls Net.forward itself"),
        ("model(x); 1 / 0", "vmap", "did not reach its end"),
        ("model(x); import os; os._exit(0)", "vmap", "before its models could be tried"),
        ("import sys; sys.modules['onnxruntime'] = None; model(x)", "onnx", "missing-tool"),
    ],
)
def test_what_was_not_tried_is_never_a_pass(check, source, transform, why):
    code, report = check(source, "--under", transform)
    (outlook,) = report["ahead"]
    assert (code, outlook["verdict"]) == (1, "unknown")
    assert why in json.dumps([outlook["warnings"], outlook["models"]])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (["--under", "onx"], "onnx"),
        (["--under", "none"], "needs a transform"),
        (["--under", "onnx", "--device", "cuda"], "cannot be combined with --device"),
    ],
)
def test_bad_options_are_refused_before_the_script_runs(capfd, options, why):
    assert main(["check", *options, "missing.py"]) == 2
    assert why in capfd.readouterr().err
