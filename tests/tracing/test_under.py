"""`look_ahead(under=...)`, with the real transforms."""

import copy
import dataclasses
import importlib
import json
import os
import pickle
import random
import time

import pytest
import torch
from torch import nn

from probe_matrix import InputError, check_model
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import Transform, TransformResult, TransformStage
from probe_matrix.tracing.tracer.transforming import isolation
from support.checking import cell, store

pytestmark = pytest.mark.filterwarnings("ignore")
OWN = torch.__version__.partition("+")[0]
X = torch.linspace(-1, 2, 32).reshape(4, 8)


@pytest.fixture(scope="module", autouse=True)
def _exporters_imported():
    """Or else each forked child would take seconds to import them."""
    for name in ("torch._dynamo", "torch.export._trace", "torch.onnx._internal.exporter._core"):
        importlib.import_module(name)


@torch.library.custom_op("under_test::no_fake", mutates_args=())
def no_fake(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@torch.library.custom_op("under_test::aborts", mutates_args=())
def aborts(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@torch.library.custom_op("under_test::hangs", mutates_args=())
def hangs(x: torch.Tensor) -> torch.Tensor:
    return x * 2


aborts.register_fake(lambda x: os.abort())
hangs.register_fake(lambda x: time.sleep(600))


@dataclasses.dataclass
class Output:
    value: torch.Tensor


class Branching(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            x = x * 2
        return x


class Net(nn.Module):
    """Its `forward` is the function that it is given."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.linear, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)
        self.first, self.second = Branching(), Branching()
        self.calls = 0

    def forward(self, x, **keywords):
        return self.function(self, x, **keywords)


def under(name, function, x=X, **keywords):
    return check_model(Net(function).eval(), x, **keywords).look_ahead(under=name)


def listed(outlook):
    return [(answer.kind, answer.place.source) for answer in outlook.operators]


def test_one_pass_lists_operators_and_branches_as_what_they_are():
    def forward(self, x):
        x = self.second(self.first(x))
        x = torch.cummax(x, 1).values
        torch.special.bessel_j1(x)  # It has no ONNX function either, but is dead code.
        return torch.erf(x.double()), torch.erf(x)

    outlook = under("onnx", forward)
    assert (outlook.verdict, outlook.models[0].is_complete) == ("fails", True)
    assert [(it.kind, it.place.module, it.stage, it.failed_op) for it in outlook.operators] == [
        ("python-value", "first", "capture", None),
        ("python-value", "second", "capture", None),
        ("operator", "", "translation", "aten::cummax"),
        ("operator", "", "runtime", "aten::erf"),
    ]
    assert outlook.operators[-1].dtype == "float64"
    assert "it fails, at 3 places" in str(outlook)


def test_a_wrong_result_behind_a_failure_is_listed_in_the_same_pass():
    def forward(self, x):
        x = torch.cummax(x, 1).values
        return x * torch.hamming_window(8)

    outlook = under("onnx", forward)
    assert [(it.place.source, it.outcome) for it in outlook.operators] == [
        ("x = torch.cummax(x, 1).values", "fails"),
        ("return x * torch.hamming_window(8)", "wrong"),
    ]
    assert outlook.models[0].is_complete


def test_a_call_that_fails_alone_does_not_fail_a_model_that_exports():
    def forward(self, x, mask, extra):
        torch.cummax(x, 1)
        return {"out": self.linear(x) + extra["bias"]}

    outlook = under("onnx", forward, mask=None, extra={"bias": torch.ones(8)})
    assert (outlook.verdict, outlook.operators) == ("runs", ())
    assert "runs in ONNX Runtime" in str(outlook)


def test_only_the_uses_of_a_value_that_stop_the_exporter_are_listed():
    def forward(self, x):
        x = x / x.abs().max().item()
        if torch.tensor(3) > 2:
            x = x + 1
        positive = (x > 1).sum().item()
        if positive > 3:
            x = x + 1
        rows = (x > 2).nonzero()
        for _ in range(rows.shape[0]):
            x = x + 0.1
        if len(rows) > 2:
            x = x + 1
        for value in x[0].tolist():
            x = x + (1 if value > 0 else 2)
        x = x * float(x.detach().numpy().std())
        return nn.functional.one_hot(x.argmax(1))

    outlook = under("export", forward)
    assert listed(outlook) == [
        ("python-value", "if positive > 3:"),
        ("python-size", "for _ in range(rows.shape[0]):"),
        ("python-size", "if len(rows) > 2:"),
        ("python-value", "x = x + (1 if value > 0 else 2)"),
        ("python-value", "x = x * float(x.detach().numpy().std())"),
        ("call-needs-values", "return nn.functional.one_hot(x.argmax(1))"),
    ]
    branch = outlook.operators[0]
    assert branch.origin.source == "positive = (x > 1).sum().item()"
    assert (branch.failed_op, branch.cause) == (None, None)
    assert branch.remedies
    assert outlook.models[0].is_complete


def test_the_path_that_a_model_takes_for_an_exporter_is_the_one_that_is_searched():
    def forward(self, x):
        if torch.compiler.is_exporting():
            return self.first(x)
        return no_fake(x)

    assert listed(under("export", forward)) == [("python-value", "if x.sum() > 0:")]


def test_a_failure_of_no_single_call_blames_no_operator():
    outlook = under("export", lambda self, x: Output(self.linear(x)))
    (answer,) = outlook.operators
    assert (outlook.verdict, answer.kind, answer.failed_op) == ("fails", "model", None)
    assert "Output" in answer.message
    assert "kernel" not in str(outlook)


def test_an_export_with_another_result_fails():
    outlook = under("export", lambda self, x: x + torch.compiler.is_exporting())
    assert (outlook.verdict, outlook.models[0].outcome) == ("fails", "wrong")


def test_the_search_goes_on_after_a_crash():
    def forward(self, x):
        x = aborts(x)
        return no_fake(x)

    outlook = under("export", forward)
    assert [(it.call, it.outcome) for it in outlook.operators] == [
        ("under_test::aborts", "crash"),
        ("under_test::no_fake", "fails"),
    ]
    assert "SIGABRT" in outlook.operators[0].message


AFTER_TRAINING = """
import json, os, torch
from probe_matrix import check_model

@torch.library.custom_op("under_test::aborts", mutates_args=())
def aborts(x: torch.Tensor) -> torch.Tensor:
    return x * 2

aborts.register_fake(lambda x: os.abort())

class Aborting(torch.nn.Module):
    def forward(self, x):
        return aborts(x)

class Slope(torch.nn.Module):
    def forward(self, x):
        return torch.func.grad(lambda x: x.sin().sum())(x)

x, linear = torch.ones(2, 2), torch.nn.Linear(2, 2)
torch.export.export(linear, (x,))
linear(x).sum().backward()
cases = [(Aborting(), "export"), (Slope(), "vmap"), (linear, "double-backward")]
outlooks = [check_model(model, x).look_ahead(under=under) for model, under in cases]
print(json.dumps([it.models[0].outcome for it in outlooks]))
"""


def test_after_a_backward_pass_a_crash_is_still_survived_and_gradients_still_work(project):
    run = project.python("-c", AFTER_TRAINING)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == ["crash", "passed", "passed"]


def test_an_exporter_that_hangs_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(isolation, "SECONDS_FOR_AN_ATTEMPT", 2)
    outlook = under("export", lambda self, x: hangs(x))
    assert (outlook.verdict, outlook.went_through) == ("unknown", False)
    assert "stopped after 2 s" in outlook.models[0].message


def counting(self, x):
    self.calls += 1
    return x + self.calls


@pytest.mark.parametrize("forward", [counting, lambda self, x: x + random.random()])
def test_state_that_an_exporter_freezes_is_no_pass(forward):
    outlook = under("export", forward)
    assert (outlook.verdict, outlook.went_through) == ("unknown", False)


@pytest.mark.parametrize("can_fork", [True, False])
def test_the_model_and_its_inputs_are_left_as_they_were(monkeypatch, can_fork):
    monkeypatch.setattr(isolation, "_can_fork", lambda: can_fork)
    model, x = Net(lambda self, x: self.first(self.norm(x.mul_(2)))), X.clone()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    outlook = check_model(model, x).look_ahead(under="vmap")
    assert [answer.call for answer in outlook.operators] == [
        "torch.nn.functional.batch_norm",
        "torch.Tensor.__bool__",
    ]
    assert "training mode" in str(outlook)
    torch.testing.assert_close(model.state_dict(), before)
    assert torch.equal(x, X)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_slow_fallback_is_said_and_is_no_failure():
    def forward(self, x):
        return Output(torch.histc(x, 8) + torch.histc(self.linear.weight.detach(), 8))

    outlook = under("vmap", forward)
    (answer,) = outlook.operators  # The weight is not batched.
    assert (outlook.verdict, answer.kind) == ("runs", "slow-fallback")
    assert answer.failed_op == "aten::histc"
    assert "slow loop" in str(outlook).splitlines()[0]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient * context.saved_tensors[0]


def test_forward_ad_lists_only_the_calls_that_get_a_tangent():
    def forward(self, x):
        fixed = torch.cdist(x.detach(), x.detach(), p=3)
        x = Square.apply(x)
        return torch.cdist(x, x + 1, p=3) + fixed

    assert listed(under("forward-ad", forward)) == [
        ("operator", "x = Square.apply(x)"),
        ("operator", "return torch.cdist(x, x + 1, p=3) + fixed"),
    ]


def test_double_backward_needs_a_first_derivative():
    assert under("double-backward", lambda self, x: Square.apply(x).tanh()).verdict == "runs"
    outlook = under("double-backward", lambda self, x: torch.special.zeta(x.abs() + 2, 2.0))
    assert [answer.call for answer in outlook.operators] == ["torch.special.zeta"]
    assert under("double-backward", lambda self, x: x * 2.0, X.long()).verdict == "unknown"


def test_core_aten_lists_each_operator_that_remains():
    outlook = under("core-aten", lambda self, x: torch.cummin(torch.cummax(x, 1)[0].relu(), 0)[0])
    assert [answer.failed_op for answer in outlook.operators] == ["aten::cummax", "aten::cummin"]


def test_compile_lists_every_graph_break():
    def forward(self, x):
        print("here")
        return Output(self.first(x))

    outlook = under("compile", forward)
    assert set(listed(outlook)) == {
        ("graph-break", 'print("here")'),
        ("python-value", "if x.sum() > 0:"),
    }
    assert "Without it, it runs in pieces" in " ".join(str(outlook).split())


def test_the_record_speaks_only_of_the_same_failure_and_gives_no_good_news(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    run, op = TransformStage.RUN, "aten::_cdist_forward"
    fails = TransformResult(Transform.FORWARD_AD, Outcome.FAILS, "no", stage=run, failed_op=op)
    passes = TransformResult(Transform.FORWARD_AD, Outcome.PASSED, "yes")
    for release, result in [(OWN, fails), ("8.0.0", fails), ("9.0.0", passes)]:
        store(tmp_path, release, cell("torch.cdist", "CPU", "ok", under=(result,)))
    report = check_model(lambda x: torch.cdist(x, x + 1, p=3), X)
    assert report.look_ahead(under="forward-ad").operators[0].works_from == "9.0"
    for release, verdict in [("8.0", "fails"), ("9.0", "unknown")]:
        assert report.look_ahead(under="forward-ad", torch=release).operators[-1].verdict == verdict
    assert check_model(torch.exp, X).look_ahead(under="forward-ad", torch="9.0").verdict != "runs"


def test_bad_questions_are_refused():
    report = check_model(Net(lambda self, x: x), X)
    with pytest.raises(InputError, match="onnx"):
        report.look_ahead(under="onx")
    with pytest.raises(InputError, match="device"):
        report.look_ahead(under="onnx", device="cuda")
    with pytest.raises(InputError, match="without its model"):
        pickle.loads(pickle.dumps(report)).look_ahead(under="onnx")
