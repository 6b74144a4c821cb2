import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
import torch

from probe_matrix.cli.main import main

QUANTIZED = "import torch\nq = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.quint8)\n"
RESIDUAL = """\
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 1)

    def forward(self, identity):
        out = self.conv(identity)
        out += identity
        return out

x = torch.rand(1, 2, 4, 4)
model = torch.quantization.QuantWrapper(nn.Sequential(Block(), Block())).eval()
model.qconfig = torch.quantization.default_qconfig
expected = torch.quantization.prepare(model, inplace=True)(x)
torch.quantization.convert(model, inplace=True)
print("close:", bool((model(x) - expected).abs().max() < 0.2))
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capfd):
    """Runs `check` on a source text, and returns the exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(source, *options, arguments=()):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        code = main(["check", *map(str, options), "script.py", *arguments])
        return code, *capfd.readouterr()

    return run


def test_the_printed_remedy_mends_a_residual_model(check):
    code, out, _ = check(RESIDUAL)
    assert code == 1
    assert "2 calls cannot run" in out
    assert "[1] script.py:11: out += identity" in out
    assert "module.0, module.1" in out
    assert "[2]" not in out
    lines = [line.strip() for line in out.splitlines()]
    (in_init,) = (line for line in lines if "# in __init__" in line)
    (in_forward,) = (line for line in lines if "# in forward" in line)
    mended = RESIDUAL.replace("out += identity", in_forward)
    mended = mended.replace("super().__init__()", f"super().__init__()\n        {in_init}")
    code, out, _ = check(mended, "--emit-matrix=model.yaml")
    assert code == 0
    assert "close: True\nEvery call ran" in out
    with open("model.yaml") as matrix:
        assert "quantized::add.default" in matrix.read()
    code, out, _ = check(mended, "--device=cuda")
    assert code == 1
    assert "fails     quantized::conv2d.new on QuantizedCUDA (quint8): refused" in out
    assert "packed for a CPU engine" in out


def test_findings_of_threads_and_forks_outlive_a_crash(check, tmp_path):
    source = f"""\
import os, signal, threading
os.environ["OMP_NUM_THREADS"] = "1"
{QUANTIZED}
print("threads:", torch.get_num_threads(), flush=True)
os.write(1, b"below Python")
for _ in range(3):
    q + q
thread = threading.Thread(target=lambda: q.exp())
thread.start(), thread.join()
if not os.fork():
    q.sin(), os._exit(0)
os.wait()
os.kill(os.getpid(), signal.SIGSEGV)
"""
    code, out, err = check(source, "--json", "--emit-matrix=model.yaml")
    report = json.loads(out)
    found = [(each["op"], each["line"], each["count"]) for each in report["failures"]]
    assert found == [("aten::add.Tensor", 9, 3), ("aten::exp", 10, 1), ("aten::sin", 13, 1)]
    first = report["failures"][0]
    assert (first["failed_op"], first["key"]) == ("aten::add.out", "QuantizedCPU")
    assert (first["module"], first["file"]) == (None, str(tmp_path / "script.py"))
    assert "FloatFunctional" in first["remedies"][0]["code"]
    assert (code, report["ok"]) == (1, False)
    assert "SIGSEGV" in report["error"]
    assert 'script.py", line 15' in report["error"]
    assert "mean nothing" in report["warnings"][0]
    assert "threads: 1\nbelow Python" in err
    assert "probe_matrix/tracer" not in err
    assert not (tmp_path / "model.yaml").exists()


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("raise KeyError('weights')", "KeyError: 'weights'"),
        ("def broken(:", "SyntaxError"),
        ("import sys; sys.exit(3)", "exited with code 3"),
        ("import sys; sys.exit('no data')", "no data"),
        ("import os; os._exit(0)", "os._exit"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
        ("import threading; threading.Thread(target=lambda: 1 / 0).start()", "ZeroDivisionError"),
        ("raise ValueError('\\x1b[2J')", "ValueError: \\x1b[2J"),
    ],
)
def test_a_script_that_fails_never_looks_clean(check, source, said):
    code, out, _ = check(source)
    assert code == 1
    assert out.startswith("The check is incomplete")
    assert said in out
    assert "probe_matrix" not in out


def test_the_script_runs_as_python_would_run_it(check, tmp_path):
    (tmp_path / "sibling.py").write_text("NAME = 'sibling'")
    source = """
        import sys, sibling, __main__
        print(__name__, sys.argv, sibling.NAME, __main__.__file__ == __file__)
        sys.exit(0)
    """
    code, out, err = check(source, arguments=["--json", "--", "a b", "-h"])
    assert code == 0
    assert out.startswith("__main__ ['script.py', '--json', '--', 'a b', '-h'] sibling True\n")
    assert "nothing to check" in out
    assert "--json comes after script.py" in err


@pytest.mark.parametrize("option", [["-m", "app"], ["-mapp"], ["-m", "app.__main__"]])
def test_a_module_runs_as_python_would_run_it(tmp_path, monkeypatch, capfd, option):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").write_text("import sys; NAME = sys.argv[0]")
    (tmp_path / "app" / "__main__.py").write_text(
        "import sys\nfrom . import NAME\n"
        "print(__name__, __spec__.name, NAME, sys.argv, sys.path[0])"
    )
    command = [*option, "a b", "--", "-m"]
    plain = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert main(["check", *command]) == 0
    assert capfd.readouterr().out.startswith(plain.stdout)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (["-m"], "-m needs a module's name"),
        (["-m", "--json", "json"], "-m needs a module's name"),
        (["-m", "nowhere"], "-m nowhere: No module named nowhere"),
        (["-m", "nowhere.py"], "Try using 'nowhere' instead"),
        (["-m", "email"], "is a package and cannot be directly executed"),
    ],
)
def test_a_module_that_cannot_run_is_bad_usage(capfd, command, complaint):
    assert main(["check", *command]) == 2
    assert complaint in capfd.readouterr().err


def test_a_package_that_pip_put_beside_the_script_is_a_library(tmp_path, monkeypatch, capfd):
    """As `pip install --target .` leaves it."""
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "blocks/ops.py": "def twice(x):\n    return x + x",
        "blocks-1.0.dist-info/RECORD": "blocks/ops.py,,\nblocks-1.0.dist-info/RECORD,,\n",
        "mine/net.py": "from blocks.ops import twice\ndef forward(x):\n    return twice(x)",
        "mine/__main__.py": f"from .net import forward\n{QUANTIZED}forward(q)",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert main(["check", "-m", "mine"]) == 1
    shown = "[1] mine/net.py:3: return twice(x)\nLibrary   blocks/ops.py:2: return x + x\n"
    assert shown in capfd.readouterr().out


def test_says_that_spawned_processes_were_not_watched(check):
    source = """
        import multiprocessing
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=print).start()
    """
    assert "Not checked: the script spawned processes" in check(source)[1]


def test_timeout_stops_the_script(check):
    code, out, _ = check("import time; time.sleep(600)", "--timeout=0.2")
    assert code == 1
    assert "stopped after 0.2 s" in out


def test_a_terminated_check_reports_and_leaves_no_script_running(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import os, time; print(os.getpid(), flush=True); time.sleep(600)")
    command = [sys.executable, "-m", "probe_matrix", "check", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        pid = int(process.stdout.readline())
        process.send_signal(signal.SIGTERM)
        assert "interrupted" in process.stdout.read()
    assert process.returncode == 1
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_an_accepted_dry_run_is_not_known_to_run(check):
    source = "import torch; torch.ones(2).exp(); print('GPU:', torch.cuda.is_available())"
    code, out, _ = check(source, "--device=cuda", "--fail-on-unknown")
    assert code == 1
    assert "a dry run accepted every call" in out
    assert f"GPU: {torch.cuda.is_available()}" in out
    assert "accepted every call" not in check(source, "--device=cuda", "--no-dry-run")[1]


def test_an_interrupted_dry_run_keeps_the_scripts_findings(check, monkeypatch):
    monkeypatch.setattr(
        "probe_matrix.tracing.dryrun._ask", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    code, out, _ = check(f"{QUANTIZED}q + q", "--device=cuda")
    assert code != 0
    assert "1 call cannot run" in out
    assert "On cuda" not in out


def test_fail_on_unknown(check):
    assert check("", "--device=cuda")[0] == 0
    assert check("", "--device=cuda", "--fail-on-unknown")[0] == 1


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--device=cuba"], "did you mean cuda"),
        (["--torch=0.1"], "0.1 is not recorded"),
        (["--torch="], "needs a release"),
        (["--fail-on-unknown"], "needs --device or --torch"),
        (["--python=nowhere"], "neither an interpreter"),
        (["--python=true"], "could not start the tracer"),
        (["--emit-matrix=script.py"], "is no matrix"),
        (["--emit-matrix=."], "is a folder"),
        (["--emit-matrix=script.py/model.yaml"], "not a writable folder"),
        (["missing.py"], "cannot read missing.py"),
        (["."], "is a folder"),
        (["notes.ipynb"], "check_model"),
    ],
)
def test_misuse_is_refused_before_the_script_runs(check, options, complaint):
    code, out, err = check("print('ran')", *options)
    assert (code, out) == (2, "")
    assert complaint in err


@pytest.mark.releases
@pytest.mark.parametrize("release", ["1.4.0", "1.12.1"])
def test_a_torch_too_old_is_told_the_first_that_works(check, release_python, release):
    code, out, err = check(QUANTIZED, "--python", release_python(release))
    assert (code, out) == (2, "")
    assert f"needs torch 1.13.0 or later, and this is torch {release}" in err


@pytest.mark.releases
def test_checks_with_an_old_python_and_torch(check, release_python):
    environment = release_python("2.1.2").parent.parent
    source = RESIDUAL + (
        "torch.ones(2, 2).half() @ torch.ones(2, 2).half()\n"
        "z = torch.tensor([[1 + 2j, 3], [4j, 5]])\n"
        "assert torch.allclose(torch.linalg.pinv(z.mH), torch.linalg.inv(z).mH, atol=1e-4)\n"
        "z.as_subclass(type('Tagged', (torch.Tensor,), {}))\n"
    )
    _, out, _ = check(source, "--json", "--device=cuda", "--python", environment)
    report = json.loads(out)
    assert (report["torch"][:5], report["error"]) == ("2.1.2", None)
    assert [(each["op"], each["module"], each["dtype"]) for each in report["failures"]] == [
        ("aten::add_.Tensor", "module.0", "quint8"),
        ("aten::add_.Tensor", "module.1", "quint8"),
        ("aten::matmul", None, "float16"),
    ]
