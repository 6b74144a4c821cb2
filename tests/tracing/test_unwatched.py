"""What fails when it is run plainly must fail under a check, and what runs must run the same."""

import json
import subprocess
import sys
import textwrap

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from probe_matrix import check_model
from probe_matrix.cli.main import main
from probe_matrix.tracing.tracer.events import Uncalibrated
from probe_matrix.tracing.tracer.tracing import Tracer
from support.checking import quantized

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.ones(1, 2, 4, 4)

# Each attempt prints how it ended, and the last one ends the script.
COMPILING = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

def attempt(name, call):
    try:
        print(name, call())
    except Exception as error:
        print(name, type(error).__name__)

def branches(x):
    return x + 1 if x.sum() > 0 else x

def refuse(graph, inputs):
    raise ValueError("no such backend")

class Branching(nn.Module):
    def forward(self, x):
        return branches(x)

class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.norm = 0, nn.BatchNorm1d(2)

    def forward(self, x):
        self.calls += 1
        return self.norm(x) * torch.finfo(x.dtype).eps + torch.rand(2)

log = []

@torch.compile(backend="eager")
def step(x):
    log.append(len(log))
    print("once")
    return counting(x.add_(1)).erf()

def twice_differentiated():
    leaf = torch.ones(2, requires_grad=True)
    y = torch.compile(lambda x: x.sin().sum(), backend="aot_eager")(leaf)
    torch.autograd.grad(y, leaf, create_graph=True)[0].sum().backward()

torch.manual_seed(0)
x, counting, in_place = torch.ones(2, 2), Counting(), Branching()
strict = dict(fullgraph=True, backend="eager")
in_place.compile(**strict)
attempt("module", lambda: torch.compile(Branching(), **strict)(x))
attempt("in place", lambda: in_place(x))
attempt("backend", lambda: torch.compile(lambda x: x * 3, backend=refuse)(x))
attempt("export", lambda: torch.export.export(Branching(), (x,), strict=True))
attempt("exported", lambda: type(torch.export.export(nn.Linear(2, 2), (x,), strict=True)))
attempt("second order", twice_differentiated)
whole = torch.compile(lambda x: x.cos(), **strict)
leaf = torch.ones(2, requires_grad=True)
attempt("checkpoint", lambda: checkpoint(whole, leaf, use_reentrant=True).sum().backward())
attempt("fine", lambda: torch.compile(counting, **strict)(x).tolist())
attempt("graph break", lambda: step(x).tolist())
print(log, counting.calls, counting.norm.num_batches_tracked, x.tolist(), torch.rand(1))
torch.compile(branches, **strict)(x)
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(source, *options):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        return main(["check", *options, "script.py"]), capfd.readouterr().out

    return run


@pytest.fixture(scope="module")
def plain_output():
    done = subprocess.run([sys.executable, "-c", COMPILING], capture_output=True, text=True)
    assert done.returncode == 1
    return done.stdout


@pytest.mark.parametrize("options", [[], ["--torch=latest"]])
def test_a_script_compiles_and_fails_as_it_does_alone(check, plain_output, options):
    code, out = check(COMPILING, *options)
    assert "backend BackendCompilerFailed" in plain_output
    assert out.startswith(f"{plain_output}The check is incomplete")
    assert "Data-dependent branching" in out
    assert code == 1
    assert ("aten::erf" in out) == bool(options)


def test_a_script_that_compiles_passes_with_its_calls_seen(check):
    source = """
        import torch

        @torch.compile(fullgraph=True, backend="eager")
        def attend(x):
            return torch.nn.functional.scaled_dot_product_attention(x, x, x, enable_gqa=True)

        attend(torch.ones(1, 2, 4, 4))
    """
    report = json.loads(check(source, "--json", "--torch=2.1,latest")[1])
    old, new = report["ahead"]
    assert (report["ok"], report["gaps"]) == (True, [])
    assert (old["verdict"], old["operators"][0]["line"], new["verdict"]) == ("fails", 6, "runs")


@pytest.mark.releases
def test_an_older_release_exports_as_it_does_alone(check, release_python):
    source = "import torch; torch.export.export(torch.nn.ReLU(), (torch.ones(2),), strict=True)"
    assert check(source, "--python", str(release_python("2.11.0")))[0] == 0


def test_every_failing_call_of_a_compiled_function_is_listed(check):
    source = """
        import torch
        q = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.quint8)
        compiled = torch.compile(lambda q: (q + q).exp(), backend="eager")
        for _ in range(2):
            compiled(q)
    """
    code, out = check(source, "--json")
    found = [(each["op"], each["count"]) for each in json.loads(out)["failures"]]
    assert (code, found) == (1, [("aten::add.Tensor", 2), ("aten::exp", 2)])


class Branching(nn.Module):
    def forward(self, x):
        return x.exp() if x.sum() > 0 else x


def in_place(model, **options):
    model.compile(**options)
    return model


def forward_only(model, **options):
    model.forward = torch.compile(model.forward, **options)
    return model


def in_a_closure(model, **options):
    compiled = torch.compile(model, **options)
    return lambda x: compiled(x)


@pytest.mark.parametrize("compile_it", [torch.compile, in_place, forward_only, in_a_closure])
def test_a_compiled_model_is_compiled(compile_it):
    torch.compiler.reset()
    report = check_model(compile_it(Branching(), fullgraph=True, backend="eager"), X)
    assert (report.ok, report.failures) == (False, ())
    assert "Data-dependent branching" in report.error
    lenient = compile_it(Branching(), backend="eager")
    report = check_model(lenient, X)
    assert (report.ok, report.gaps) == (True, ())
    assert "aten::exp" in {need.op for need in report.operators}
    assert "aten::exp" in {each.op for each in check_model(lenient, quantized(X)).failures}


class Pooling(nn.TransformerEncoderLayer):
    def forward(self, x, **masks):
        return x.flip(1)


def test_the_fused_path_of_an_encoder_is_taken():
    def encode(encoder):
        with torch.no_grad():
            return encoder(X[0], src_key_padding_mask=torch.tensor([[0, 0, 0, 1]] * 2).bool())

    def encoder(kind):
        return nn.TransformerEncoder(kind(4, 2, 8, batch_first=True), 1).eval()

    with pytest.raises(NotImplementedError):
        encode(encoder(Pooling))
    assert "NestedTensor" in check_model(encode, encoder(Pooling)).error
    results = []
    report = check_model(lambda it: results.append(encode(it)), encoder(nn.TransformerEncoderLayer))
    assert report.ok
    assert not results[0][:, 3].any()
    assert "aten::layer_norm" in {need.op for need in report.operators}


def test_a_trace_records_the_fused_path():
    graphs = []

    def trace(layer):
        with torch.no_grad():
            graphs.append(torch.jit.trace(nn.Sequential(layer), X[0]).inlined_graph)
            torch.jit.script(layer)(X[0])

    assert check_model(trace, nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()).ok
    assert "_transformer_encoder_layer_fwd" in str(graphs[0])


def test_a_call_that_fails_only_once_has_failed():
    errors = [NotImplementedError("\"once_cpu\" not implemented for 'Float'")]

    @torch.library.custom_op("check_tests::once", mutates_args=())
    def once(x: torch.Tensor, fails: bool) -> torch.Tensor:
        if calls and errors:
            raise errors.pop()
        return x.clone()

    def model(x):
        for _ in range(2):
            once(x, True)
            calls.append(1)

    calls = []
    assert not check_model(model, X).ok


def test_a_failure_in_a_models_data_loader_is_not_hidden():
    def model(collate):
        list(DataLoader([1], num_workers=1, collate_fn=collate, multiprocessing_context="fork"))

    assert "aten::exp" in check_model(model, lambda _: quantized(X).exp().dequantize()).error
    assert "part of the run was not watched" in str(check_model(model, len)).splitlines()[0]


@pytest.mark.parametrize(
    "source",
    [
        "import subprocess, sys; subprocess.run([sys.executable, '-c', ''])",
        "import os; os.system('true')",
        """
        import threading
        imported = threading.Event()
        threading.Thread(target=lambda: imported.wait() and torch.ones(1)).start()
        import torch
        imported.set()
        """,
    ],
)
def test_the_first_line_says_that_a_part_was_not_watched(check, source):
    assert "but part of the run was not watched" in check(source)[1].splitlines()[0]


def test_a_scripts_error_stays_text_beside_the_json(tmp_path, capfd):
    (tmp_path / "script.py").write_text("raise ValueError('\\x1b[2J\\r')")
    assert main(["check", "--json", str(tmp_path / "script.py")]) == 1
    assert "ValueError: \\x1b[2J" in capfd.readouterr().err


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_missing_calibration_is_noticed_inside_torchscript(is_calibrated):
    model = torch.quantization.QuantWrapper(nn.Conv2d(2, 2, 1)).eval()
    model.qconfig = torch.quantization.default_qconfig
    torch.quantization.prepare(model, inplace=True)
    if is_calibrated:
        model(X)
    scripted = torch.jit.trace(torch.quantization.convert(model), X)
    events = []
    with Tracer(events.append, list_operators=False).tracing():
        scripted(X)
    assert any(isinstance(event, Uncalibrated) for event in events) != is_calibrated


def test_an_extension_that_takes_tensors_from_python_is_a_gap(check, tmp_path):
    (tmp_path / "kernels.so").write_bytes(b"libtorch_python.so")
    source = """
        import sys, types, torch
        sys.modules["kernels"] = types.ModuleType("kernels")
        sys.modules["kernels"].__file__ = "kernels.so"
        torch.ones(2).exp()
    """
    report = json.loads(check(source, "--json", "--torch=latest")[1])
    assert report["gaps"] == ["what the C++ extension kernels calls was not watched"]
    assert report["ahead"][0]["verdict"] == "unknown"
