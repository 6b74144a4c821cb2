import io
import json
import os
import subprocess
import sys

import pytest

from probe_matrix.cli.main import main
from support.explain import TEXTS, small_record


@pytest.fixture(autouse=True)
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(small_record(tmp_path / "record").folder))


@pytest.fixture
def explain(monkeypatch, capsys):
    def run(text, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return main(["explain", *options]), *capsys.readouterr()

    return run


def test_one_screen_has_every_answer(explain):
    code, out, _ = explain(TEXTS["addition today"])
    lines = out.splitlines()
    labels = [line.split()[0] for line in lines[1:] if line[:1].strip()]
    assert (code, lines[0]) == (0, "aten::add.out has no kernel for QuantizedCPU")
    assert labels[:5] == ["Cause", "Via", "Record", "Upgrade?", "Remedy"]
    assert len(lines) <= 24
    assert out.count("torchao") == 1


def test_json_is_normalised(explain):
    code, out, err = explain(TEXTS["quantized tensors are added"], "--json")
    [error] = json.loads(out)["errors"]
    assert (code, err) == (0, "")
    assert (error["op"], error["key"], error["dtype"]) == ("aten::add.Tensor", "QuantizedCPU", None)
    assert "output scale" in error["cause"]
    assert "FloatFunctional" in error["remedies"][0]["code"]


def test_an_untested_remedy_is_marked(explain):
    assert "(Untested: needs a GPU.)" in " ".join(explain(TEXTS["convert on a GPU"])[1].split())


@pytest.mark.parametrize("text", ["", TEXTS["no error: a shape error"]])
def test_text_with_no_such_error_says_so(explain, text):
    code, out, _ = explain(text)
    assert (code, out.startswith("No PyTorch dispatch error found")) == (1, True)
    code, out, err = explain(text, "--json")
    assert (code, json.loads(out)) == (1, {"errors": []})
    assert err.startswith("No PyTorch dispatch error found")


def test_a_file_from_powershell(explain, tmp_path):
    (tmp_path / "log.txt").write_text(TEXTS["several errors"], "utf-16", newline="\r\n")
    code, out, _ = explain("", str(tmp_path / "log.txt"))
    assert code == 0
    assert "[1/3] aten::add.Tensor has no kernel for QuantizedCPU (2 times)" in out


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["missing.log"], "cannot read missing.log: No such file"),
        (["."], "cannot read .: Is a directory"),
        ([TEXTS["the first sentence alone"]], "give the error's text on standard input"),
        (["--torch", "new"], "'new' is not a torch release"),
    ],
)
def test_misuse(explain, options, complaint):
    code, _, err = explain("", *options)
    assert code == 2
    assert complaint in err


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_paste_at_a_terminal_ends_with_one_ctrl_d_and_imports_no_torch():
    ours, theirs = os.openpty()
    os.write(ours, f"first line\n{TEXTS['MPS']}\n\x04".encode())
    command = [sys.executable, "-X", "importtime", "-m", "probe_matrix", "explain"]
    done = subprocess.run(command, stdin=theirs, capture_output=True, text=True, timeout=60)
    os.close(ours)
    os.close(theirs)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Paste the error" in done.stderr
    assert "PYTORCH_ENABLE_MPS_FALLBACK=1" in done.stdout
    assert "argparse" in imported
    assert "yaml" not in imported  # The rules come from their parsed copy.
    assert "torch" not in imported
