import json

import pytest

from probe_matrix.cli.main import main
from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.record import Record
from support import results as made


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, op, status in [("a", "abs", "ok"), ("b", "neg", "ok"), ("c", "abs", "refused")]:
        cell = Cell(
            "e", f"aten::{op}", "CPU", "cpu", "float32", None, Status(status), Evidence.EXECUTED
        )
        results = Results([Environment("e", "2.6.0", "3.9.18", "linux-x86_64")], [cell])
        write_results(results, tmp_path / "shards" / name / "results.json")


def test_shards_are_joined(tmp_path, capsys):
    assert main(["merge", "shards/b", "shards/a/results.json", "-o", "all/"]) == 0
    assert [cell.op for cell in read_results(tmp_path / "all").cells] == ["aten::abs", "aten::neg"]
    assert capsys.readouterr().out == (
        "wrote all/results.json: inputs 2, environments 1, cells 2, disagreements 0\n"
    )


def test_a_disagreement_inside_a_folder_names_its_files_and_exits_1(capsys):
    assert main(["merge", "shards", "-o", "all.json"]) == 1
    assert capsys.readouterr().out.splitlines()[:3] == [
        "executed verdicts disagree: aten::abs (CPU, float32, e); kept refused",
        "  ok in shards/a/results.json",
        "  refused in shards/c/results.json",
    ]
    assert main(["merge", "shards", "-o", "all.json", "--json"]) == 1
    [found] = json.loads(capsys.readouterr().out)["disagreements"]
    assert [verdict["status"] for verdict in found["verdicts"]] == ["ok", "refused"]


def test_a_bad_input_is_named_and_the_output_is_left_alone(tmp_path, capsys):
    (tmp_path / "cut.json").write_text((tmp_path / "shards/a/results.json").read_text()[:150])
    (tmp_path / "all.json").write_text("earlier")
    assert main(["merge", "shards/a", "cut.json", "-o", "all.json"]) == 2
    assert "cut.json" in capsys.readouterr().err
    assert (tmp_path / "all.json").read_text() == "earlier"


def write_checked(path, **outcomes):
    write_results(made.results("2.6.0", made.cell(checks=made.checks(**outcomes))), path)


def test_the_checks_of_several_inputs_are_joined_in_any_order(tmp_path):
    write_checked(tmp_path / "a.json", values="passed: float64", empty="skipped: why")
    write_checked(tmp_path / "b.json", values="passed: the CPU", backward="fails", empty="passed")
    write_checked(tmp_path / "c.json")
    for inputs in (["a.json", "b.json", "c.json"], ["c.json", "b.json", "a.json"]):
        assert main(["merge", *inputs, "-o", "all.json"]) == 0
        [merged] = read_results(tmp_path / "all.json").cells
        expected = made.checks(values="passed: the CPU", backward="fails", empty="passed")
        assert merged.checks == expected


def test_a_check_with_two_outcomes_is_reported_and_the_failure_is_kept(tmp_path, capsys):
    write_checked(tmp_path / "a.json", values="passed")
    write_checked(tmp_path / "b.json", values="wrong: off by 2")
    assert main(["merge", "a.json", "b.json", "-o", "all.json"]) == 1
    assert capsys.readouterr().out.splitlines() == [
        "outcomes of the check values disagree: aten::add.Tensor (CPU, float32, torch-2.6.0); "
        "kept wrong",
        "  passed in a.json",
        "  wrong in b.json: off by 2",
        "wrote all.json: inputs 2, environments 1, cells 1, disagreements 1",
    ]
    assert read_results(tmp_path / "all.json").cells[0].check("values").outcome == "wrong"
    assert main(["merge", "a.json", "b.json", "-o", "all.json", "--json"]) == 1
    [found] = json.loads(capsys.readouterr().out)["check_disagreements"]
    assert (found["check"], found["kept"]) == ("values", "wrong")
    assert [each["outcome"] for each in found["outcomes"]] == ["passed", "wrong"]


def test_a_call_that_failed_somewhere_has_no_checks(tmp_path):
    write_checked(tmp_path / "a.json", values="passed")
    write_results(made.results("2.6.0", made.cell(status="refused")), tmp_path / "b.json")
    assert main(["merge", "a.json", "b.json", "-o", "all.json"]) == 1
    [merged] = read_results(tmp_path / "all.json").cells
    assert (merged.status, merged.checks) == ("refused", ())


def test_a_gpus_checks_are_merged_into_the_record(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path / "record"))
    Record().store(made.results("2.6.0", made.cell(key="CUDA")))
    for name, outcome in (("a.json", "passed"), ("b.json", "crash")):
        on_gpu = made.cell(key="CUDA", checks=made.checks(empty=outcome))
        write_results(made.results("2.6.0", on_gpu), tmp_path / name)
    assert main(["record", "--merge", "a.json"]) == 0
    assert main(["record", "--merge", "b.json"]) == 1
    assert "  passed in the record\n  crash in b.json" in capsys.readouterr().out
    assert Record().load("2.6").cells[0].checks == made.checks(empty="crash")
