"""One script makes every case, since each dry run starts torch. A case is a module of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from probe_matrix import check_model
from probe_matrix.core.status import Evidence
from probe_matrix.tracing import dryrun
from probe_matrix.tracing.tracer.keeping import describing
from probe_matrix.tracing.tracer.replaying.replay import answer_all
from probe_matrix.tracing.tracer.replaying.replies import Fate, ReplayAnswer, ReplayJob
from support.checking import cell, store

pytestmark = pytest.mark.filterwarnings("ignore")
OWN = torch.__version__.partition("+")[0]
CASES = Path(__file__).with_name("dryrun_cases.py")
X = torch.ones(2, 2)


def marked_lines():
    """Each line of the script that ends in `# VERDICT: WORDS`."""
    for number, line in enumerate(CASES.read_text().splitlines(), 1):
        verdict, _, words = line.partition("  # ")[2].partition(": ")
        if verdict in ("fails", "unknown"):
            yield pytest.param(number, verdict, words, id=f"{number}-{words}")


@pytest.fixture(scope="module")
def ahead():
    command = [sys.executable, "-m", "probe_matrix", "check", "--json", "--device=cuda", CASES]
    run = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(run.stdout)
    assert (run.returncode, report["ok"]) == (1, True), run.stderr
    (forecast,) = report["ahead"]
    assert forecast["dry_run"], forecast["notes"]
    return forecast


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    return lambda *cells: store(tmp_path, OWN, *cells)


def is_accepted(answer):
    return (answer["status"], answer["evidence"]) == ("registered", "dry-run")


@pytest.mark.parametrize(("line", "verdict", "words"), list(marked_lines()))
def test_finds_the_call(ahead, line, verdict, words):
    found = [each for each in ahead["operators"] if each["line"] == line and not is_accepted(each)]
    assert [each["verdict"] for each in found] == [verdict]
    assert words in found[0]["reason"]


def test_accepts_every_other_call(ahead):
    marked = {case.values[0] for case in marked_lines()}
    others = [each for each in ahead["operators"] if each["line"] not in marked]
    assert [(each["line"], each["reason"]) for each in others if not is_accepted(each)] == []
    assert {each["verdict"] for each in others} == {"unknown"}
    ops = {each["op"] for each in ahead["operators"]}
    assert {"aten::conv2d", "aten::lstm.data", "nn.TransformerEncoder"} <= ops
    assert not [op for op in ops if "for_cpu" in op or "mkldnn_rnn" in op]


def test_a_failure_has_pytorchs_own_error(ahead):
    (answer,) = (each for each in ahead["operators"] if each["op"] == "quantized::cat")
    assert (answer["status"], answer["evidence"]) == ("no-kernel", "dry-run")
    assert (answer["failed_op"], answer["key"]) == ("quantized::cat", "QuantizedCUDA")
    assert answer["exception"] == "NotImplementedError"
    assert answer["message"].startswith("Could not run 'quantized::cat' with arguments from the")


@pytest.mark.parametrize(
    "words", ["whether a tensor is on CUDA", "off without a GPU", "other dtypes than were tried"]
)
def test_warns_where_the_script_would_make_other_calls(ahead, words):
    assert len([each for each in ahead["warnings"] if words in each]) == 1


def test_says_plainly_that_every_call_was_accepted():
    model = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.LSTM(3, 2)).bfloat16()
    report = check_model(
        lambda m, x: m(x)[0].sum().backward(), model, torch.ones(2, 2, 3).bfloat16()
    )
    outlook = report.look_ahead(device="cuda")
    assert (outlook.accepted, outlook.verdict) == (True, "unknown")
    assert outlook.dry_run.accepted == outlook.dry_run.calls > 3
    assert str(outlook).splitlines()[0] == (
        f"On cuda with torch {OWN}: a dry run accepted every call."
        " No kernel ran, so no result was checked."
    )
    assert not torch.cuda.is_initialized()
    assert "stand_in" not in Path("/proc/self/maps").read_text()


def test_a_run_that_did_not_finish_is_not_accepted():
    outlook = check_model(lambda x: x.exp().no_such_method(), X).look_ahead(device="cuda")
    assert outlook.dry_run.accepted == outlook.dry_run.calls == 1
    assert not outlook.accepted
    assert "every call" not in str(outlook)


def test_calls_beyond_the_limit_are_not_accepted(monkeypatch):
    monkeypatch.setattr(describing, "MAX_CALLS_OF_A_LINE", 3)
    report = check_model(lambda x: ([x.repeat(n, 1) for n in range(1, 9)], x.exp()), X)
    outlook = report.look_ahead(device="cuda")
    assert (outlook.accepted, outlook.dry_run.calls, outlook.dry_run.accepted) == (False, 5, 4)
    assert [each.op for each in outlook.operators if "too many" in each.reason] == ["aten::repeat"]


def test_a_call_that_cannot_be_kept_still_runs_and_is_a_gap(monkeypatch):
    monkeypatch.setattr(describing, "_key_and_dtype", lambda *_: 1 / 0)
    report = check_model(torch.exp, X)
    assert report.ok
    assert "could not be kept" in report.look_ahead(device="cuda").warnings[0]


def test_the_scripts_results_do_not_change():
    def move(x):
        leaf = torch.ones(2, 2, requires_grad=True)
        (leaf.to(x.device) * x).cpu().sum().backward()
        assert torch.equal(leaf.grad, x)
        torch.utils.swap_tensors(x + 1, x + 2)

    assert check_model(move, X).error is None


def test_converting_on_the_device_is_not_vouched_for():
    model = nn.Sequential(nn.Linear(2, 2))
    model.qconfig = torch.ao.quantization.get_default_qat_qconfig()
    torch.ao.quantization.prepare_qat(model, inplace=True)
    report = check_model(lambda m, x: (m(x), torch.ao.quantization.convert(m)), model, X)
    outlook = report.look_ahead(device="cuda")
    assert outlook.dry_run.accepted == outlook.dry_run.calls
    assert not outlook.accepted
    assert "Move the model to the CPU before convert" in outlook.warnings[0]


def test_a_training_loop_makes_few_distinct_calls():
    def train(model, steps):
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(steps):
            model(torch.rand(4, 2, device=X.device)).sum().backward()
            optimizer.step()

    assert len(check_model(train, nn.Linear(2, 2), 100).kept.calls) < 100


def test_weights_are_neither_kept_nor_allocated():
    model = nn.Linear(1 << 15, 1 << 15, device="meta")
    huge = torch.empty(1 << 32, device="meta")
    report = check_model(lambda m, x, y: (m(x), y.exp()), model, huge[: 1 << 15], huge)
    assert sum(len(call.payload) for call in report.kept.calls) < 5000
    too_large, accepted = report.look_ahead(device="cuda").operators
    assert (too_large.op, accepted.op, accepted.is_accepted) == ("aten::exp", "aten::linear", True)
    assert "too large" in too_large.reason


@pytest.mark.parametrize(
    ("status", "evidence", "verdict"),
    [
        ("ok", Evidence.EXECUTED, "runs"),
        ("refused", Evidence.EXECUTED, "fails"),
        ("refused", Evidence.DRY_RUN, "unknown"),
    ],
)
def test_only_a_real_gpu_outranks_the_models_own_call(
    record, monkeypatch, status, evidence, verdict
):
    monkeypatch.setattr(dryrun, "_ask", lambda _, jobs: [ReplayAnswer(Fate.ACCEPTED)] * len(jobs))
    record(cell("aten::exp", "CUDA", status, evidence=evidence))
    assert check_model(torch.exp, X).look_ahead(device="cuda").verdict == verdict


def test_calls_that_a_stopped_dry_run_did_not_reach_have_no_verdict(monkeypatch):
    monkeypatch.setattr(dryrun, "_ask", lambda _, jobs: [ReplayAnswer(Fate.ACCEPTED)])
    outlook = check_model(lambda x: x.exp().sin(), X).look_ahead(device="cuda")
    assert not outlook.accepted
    assert "Of 2 distinct calls, a dry run accepted 1 and has no verdict on 1." in str(outlook)


def test_without_a_compiler_the_record_answers_and_says_why(record, tmp_path, monkeypatch):
    record(cell("aten::exp", "CUDA", "refused", evidence=Evidence.DRY_RUN, message="not today"))
    for name in ("PATH", "PROBE_MATRIX_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    outlook = check_model(torch.exp, X).look_ahead(device="cuda")
    assert (outlook.dry_run, outlook.verdict) == (None, "fails")
    assert "compiler" in outlook.notes[0]


def test_another_release_is_answered_from_the_record():
    outlook = check_model(torch.exp, X).look_ahead(device="cuda", torch="1.9")
    assert (outlook.dry_run, outlook.accepted) == (None, False)
    assert "no dry run" in outlook.notes[0]


def test_a_script_that_used_a_gpu_gets_no_dry_run():
    report = check_model(lambda x: x.exp().sin(), X)
    first, second = report.operators
    report = replace(report, operators=(first, replace(second, key="CUDA")))
    assert "real GPU" in report.look_ahead(device="cuda").notes[0]


def test_goes_on_after_a_crash_and_a_hang(tmp_path):
    def answer(job):
        if job.payload == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if job.payload == "hang":
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            time.sleep(600)
        return ReplayAnswer(Fate.ACCEPTED)

    jobs = [ReplayJob(name, name, 0, True) for name in ("fine", "crash", "hang", "fine", "crash")]
    answer_all(jobs, answer, tmp_path / "replies", 600)
    trials = [
        ReplayAnswer.decode(line).fate for line in (tmp_path / "replies").read_bytes().splitlines()
    ]
    assert trials == ["accepted", "crashed", "hung", "accepted", "crashed"]


def test_a_failure_after_reading_an_unwritten_count_is_no_rejection():
    q = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.quint8)
    report = check_model(lambda x, mask: x[mask], q, torch.tensor([True, False]))
    tried = report.look_ahead(device="cuda").dry_run
    assert (tried.calls, tried.accepted, tried.rejected) == (1, 0, 0)
