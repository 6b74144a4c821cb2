import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from probe_matrix.store.files import write_results
from probe_matrix.store.record import Record
from support.results import cell, checks, command, plain, results


@pytest.fixture(autouse=True)
def two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path / "record"))
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    old = cell("aten::lost"), cell("aten::won", "refused"), cell("aten::unrun")
    new = cell("aten::lost", "no-kernel"), cell("aten::won")
    Path("old.json").write_text(json.dumps(plain("2.6.0", *old)))
    Path("new.json").write_text(json.dumps(plain("2.7.1", *new)))


def test_json_lists_each_kind_and_a_regression_exits_1(capsys):
    code, out, _ = command(capsys, "diff", "old.json", "new.json", "--json")
    found = json.loads(out)
    assert code == 1
    assert [
        [entry[name] for name in ("op", "key", "dtype", "old", "new")]
        for kind in ("regressions", "gains", "changes")
        for entry in found[kind]
    ] == [
        ["aten::lost", "CPU", "float32", "ok", "no-kernel"],
        ["aten::won", "CPU", "float32", "refused", "ok"],
        ["aten::unrun", "CPU", "float32", "ok", None],
    ]


def test_the_worst_regressions_come_first_however_few_they_are(capsys):
    passed, many = checks(values="passed"), [f"aten::refused{n}" for n in range(3)]
    names = ["aten::removed", *many, "aten::wrong", "aten::crashed"]
    new = [
        cell("aten::removed", "absent"),
        *(cell(op, "refused", message="not for this dtype") for op in many),
        cell("aten::wrong", checks=checks(values="wrong: 1 of 4 elements differ")),
        cell("aten::crashed", "crash", signal="SIGSEGV"),
    ]
    write_results(results("2.6.0", *(cell(op, checks=passed) for op in names)), Path("old.json"))
    write_results(results("2.7.1", *new), Path("new.json"))
    _, out, _ = command(capsys, "diff", "old.json", "new.json")
    assert sorted(names, key=out.index) == ["aten::crashed", "aten::wrong", *many, "aten::removed"]


def test_no_regression_exits_0(capsys):
    code, out, _ = command(capsys, "diff", "old.json", "old.json")
    assert code == 0
    gap, _, verdict = out.splitlines()
    assert gap.startswith("Neither side made checks, so a wrong result raises no alert")
    assert verdict == "old.json -> old.json: no regressions, 0 gains, 0 changes (3 cells compared)"


def test_accepted_regressions_are_listed_and_exit_0(capsys):
    Path("ok.yaml").write_text("- {op: lost, reason: nobody calls it}")
    code, out, _ = command(capsys, "diff", "old.json", "new.json", "--accepted", "ok.yaml")
    assert code == 0
    assert "ok -> no-kernel (nobody calls it)" in out


def test_files_are_written_beside_the_terminal(capsys):
    files = "--markdown", "a/d.md", "--junit", "a/d.xml", "--json-file", "a/d.json"
    _, out, _ = command(capsys, "diff", "old.json", "new.json", *files)
    assert "no kernel for aten::lost" in out
    assert "| aten::lost | CPU | float32 | ok | no-kernel |" in Path("a/d.md").read_text("utf-8")
    assert ElementTree.parse("a/d.xml").getroot().get("failures") == "1"
    assert json.loads(Path("a/d.json").read_text())["alerts"][0]["ops"] == ["aten::lost"]


def test_in_actions_it_annotates_and_adds_to_the_summary_without_spoiling_json(capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("summary.md").write_text("earlier\n")
    _, out, err = command(capsys, "diff", "old.json", "new.json", "--json")
    assert json.loads(out)["regressions"]
    assert err.startswith("::error title=")
    summary = Path("summary.md").read_text("utf-8")
    assert summary.startswith("earlier\n\n## old.json")
    assert "::error" not in command(capsys, "diff", "old.json", "new.json", "--no-github")[1]
    assert Path("summary.md").read_text("utf-8") == summary


def test_recorded_releases_and_filters(capsys):
    on_cuda = cell("aten::abs", "registered", "CUDA")
    Record().store(results("2.13.0", cell("aten::qr"), cell(), on_cuda, patterns=["aten::*"]))
    Record().store(results("2.14.1", cell(), on_cuda, patterns=["aten::*"]))
    code, out, _ = command(capsys, "diff", "2.13", "latest", "--op", "torch.qr")
    assert code == 1
    assert "torch 2.13.0 -> torch 2.14.1: 1 regression" in out
    assert command(capsys, "diff", "2.13", "2.14", "--key", "cuda")[0] == 0
    assert command(capsys, "diff", "2.13", "2.14", "--dtype", "int64")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.json", "new.json"], "cannot read missing.json"),
        (["old.json", "cut.json"], "cut.json: the file is truncated"),
        (["old.json", "apart.json"], "no cell in common"),
        (["old.json", "9.9"], "torch 9.9 is not recorded"),
        (["old.json", "new.json", "--accepted", "no.yaml"], "cannot read no.yaml"),
        (["old.json", "new.json", "--json-file", "new.json"], "new.json is already read"),
    ],
)
def test_bad_input_exits_2_and_never_reads_as_no_regressions(capsys, arguments, cause):
    Path("cut.json").write_text(Path("new.json").read_text()[:-9])
    Path("apart.json").write_text(json.dumps(plain("2.7.1", cell("aten::other"))))
    code, out, err = command(capsys, "diff", *arguments)
    assert (code, out) == (2, "")
    assert cause in err


def with_checks(name, **outcomes):
    flip = cell("aten::flip", "ok", "QuantizedCPU", "quint8", "x86", checks=checks(**outcomes))
    write_results(results("2.6.0", flip), Path(name))


def test_a_check_that_stops_passing_is_in_every_output(capsys):
    with_checks("old.json", per_channel="passed: dequantized")
    with_checks("new.json", per_channel="wrong: 3 of 4 | <b>differ</b>")
    files = "--markdown=d.md", "--junit=d.xml", "--json-file=d.json"
    code, out, _ = command(capsys, "diff", "old.json", "new.json", "--github", *files)
    cause = "aten::flip gives a wrong result on per-channel tensors"
    repro = "probe-matrix repro aten::flip --key QuantizedCPU --dtype quint8 --engine x86"
    repro += " --check per-channel"
    assert code == 1
    assert out.splitlines()[:5] == [
        "Regressions",
        f"  {cause}",
        "    aten::flip [QuantizedCPU: quint8/x86] check per-channel: passed -> wrong",
        "    wrong: 3 of 4 | <b>differ</b>",
        f"    repro: {repro}",
    ]
    assert out.splitlines()[-1].startswith("::error title=")
    assert out.splitlines()[-1].endswith(repro)
    markdown = Path("d.md").read_text()
    assert "| aten::flip | QuantizedCPU | quint8/x86 | per-channel | passed | wrong |" in markdown
    assert repro in markdown
    assert "<b>" not in markdown
    assert repro in ElementTree.parse("d.xml").find(".//failure").text
    [entry] = json.loads(Path("d.json").read_text())["regressions"]
    fields = "old", "new", "check", "old_outcome", "outcome", "cause", "repro"
    expected = ["ok", "ok", "per-channel", "passed", "wrong", cause, repro]
    assert [entry[name] for name in fields] == expected
    assert entry["message"] == entry["check_message"] == "3 of 4 | <b>differ</b>"

    code, out, _ = command(capsys, "diff", "new.json", "old.json")
    assert code == 0
    assert "check per-channel: wrong -> passed" in out
    assert "repro" not in out
