import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from probe_matrix import InputError, check_model
from probe_matrix.spec.matrix import load_matrix
from support.checking import Joined, cell, converted, quantized, store
from support.results import checks, environment

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.ones(1, 2, 4, 4)


def test_probing_the_matrix_gives_exactly_the_models_cells(tmp_path):
    model = converted(Joined(), X)
    report = check_model(lambda x: quantized(model(x).half().relu().float()).exp(), X)
    report.emit_matrix(tmp_path / "model.yaml")
    command = [sys.executable, "-m", "pytest", "--probe-matrix", "--probe-spec=model.yaml"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    cells = json.loads((tmp_path / "probe-report" / "results.json").read_text())["cells"]
    probed = {(each["op"], each["key"], each["dtype"]) for each in cells}
    assert probed == {(each.op, each.key, each.dtype) for each in report.operators}
    assert {("quantized::cat", "QuantizedCPU", "quint8"), ("aten::relu", "CPU", "float16")} < probed


def test_expects_only_what_works_today(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    store(tmp_path, torch.__version__, cell("aten::sin", "CPU", "refused"))
    report = check_model(lambda x, q: (x.sin(), x.cos(), q.exp()), X, quantized(X))
    report.emit_matrix(tmp_path / "model.yaml")
    matrix = load_matrix(tmp_path / "model.yaml")
    (rule,) = matrix.expect
    assert len(matrix.operators) == 3
    assert [typed.text for typed in rule.selector.operators] == ["aten::cos.default"]
    assert "no-kernel" not in rule.statuses
    for check, fails in (("options", False), ("values", True)):
        wrong = cell("aten::cos", "CPU", "ok", checks=checks(**{check: "wrong"}))
        assert bool(matrix.check_breaches(wrong, environment())) is fails
    replace(matrix, checks=()).require_expected_checks()


def test_names_what_a_matrix_cannot_hold(tmp_path):
    check_model(lambda x: x.view(torch.bits16).clone(), X).emit_matrix(tmp_path / "model.yaml")
    assert "# Left out: aten::clone, with the dtype" in (tmp_path / "model.yaml").read_text()
    assert len(load_matrix(tmp_path / "model.yaml").operators) == 1


@pytest.mark.parametrize(
    ("model", "name", "complaint"),
    [
        (torch.exp, "train.py", "is no matrix"),
        (lambda x: x.exp().view(7), "model.yaml", "did not finish"),
        (lambda x: x, "model.yaml", "no operator"),
    ],
)
def test_keeps_the_old_file(tmp_path, model, name, complaint):
    (tmp_path / name).write_text("precious")
    with pytest.raises(InputError, match=complaint):
        check_model(model, X).emit_matrix(tmp_path / name)
    assert (tmp_path / name).read_text() == "precious"
