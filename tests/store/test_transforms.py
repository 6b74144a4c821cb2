"""A transform's result survives each form of storage, and each way of joining results."""

import json
from dataclasses import replace

import pytest

from probe_matrix.core.outcomes import Difference
from probe_matrix.core.results import Device
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.archive import Archive, Part, Progress
from probe_matrix.store.corrections import Corrections
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.journal import NAME, Journal
from probe_matrix.store.layers import overlay, supersedes
from probe_matrix.store.merge import absorb, merge
from support.results import cell, command, results
from support.under import ONNX, failing, slow, tried, without_tool

UNDER = (
    tried("compile", "wrong", "other-values", difference=Difference(2, 81, "nan", "nan", 1.5)),
    tried("export"),
    tried("core-aten", "crash", "died", "decomposition", message="SIGSEGV"),
    failing(),
    slow()._replace(trial="long", arguments=("self", "other")),
    tried("forward-ad", "skipped", "not-differentiable", message="it returns integers"),
)


def run(*under, **more):
    return results("2.6.0", cell(under=under), **more)


@pytest.mark.parametrize("name", ["results.json", "results.json.xz", "2.6.0.jsonl.xz"])
def test_a_file_keeps_every_field(tmp_path, name):
    # So many operators that the record's blocks share their rows.
    cells = [cell(f"aten::f{number:03}", under=UNDER[number % 3 :]) for number in range(600)]
    written = results("2.6.0", *cells, **ONNX)
    write_results(written, tmp_path / name)
    assert repr(read_results(tmp_path / name).cells) == repr(written.cells)
    assert read_results(tmp_path / name).environments == written.environments


def test_a_journal_and_an_archive_keep_every_field(tmp_path):
    whole = run(*UNDER, **ONNX)
    start = replace(whole, cells=())
    journal, archive = Journal(tmp_path, start), Archive(start, Progress())
    journal.add(whole.cells[0])
    journal.close()
    archive.add(Part.PROBED, whole.cells[0])
    archive.save(tmp_path / "run.zip")
    for name in NAME, "run.zip":
        read = read_results(tmp_path / name)
        assert (read.cells, read.environments) == (whole.cells, whole.environments)


@pytest.mark.parametrize(
    ("under", "cause"),
    [
        (["onnx"], '"under" must map each transform to its outcome'),
        ({"onx": {"outcome": "passed"}}, "unknown transform 'onx'; did you mean onnx?"),
        ({"onnx": {}}, 'under onnx: the field "outcome" is missing'),
        ({"onnx": "passed"}, "under onnx: expected a JSON object"),
        ({"onnx": {"outcome": "fails", "stage": "late"}}, "under onnx: unknown stage 'late'"),
        ({"vmap": {"outcome": "fails", "failed_op": 3}}, '"failed_op" must be a string'),
        ({"values": {"outcome": "passed"}}, "unknown transform 'values'"),
    ],
)
def test_a_damaged_result_is_named(tmp_path, under, cause):
    data = run().to_json()
    data["cells"][0] |= {"checks": {"values": {"outcome": "passed"}}, "under": under}
    (tmp_path / "r.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=r"r\.json: cell 1: ") as error:
        read_results(tmp_path / "r.json")
    assert cause in str(error.value)


def test_a_later_run_replaces_only_the_transforms_that_it_tried():
    old, new = run(tried("export"), failing(), **ONNX), run(failing("export"), slow())
    together = overlay([old, new])
    assert together.cells[0].under == (failing("export"), failing(), slow())
    assert together.environments[0].onnxruntime == ONNX["onnxruntime"]
    assert not supersedes(new, old)
    assert supersedes(together, old)


def test_a_call_that_no_longer_runs_has_no_transforms():
    together = overlay([run(tried("onnx")), results("2.6.0", cell(status="refused"))])
    assert together.cells[0].under == ()


@pytest.mark.parametrize("order", [1, -1])
def test_a_merge_keeps_what_any_input_found(order):
    one = run(tried("export"), without_tool(), tried("vmap"), onnx="1.0")
    other = run(tried("onnx"), slow(), **ONNX)
    merged = merge([one, other, run()][::order])
    assert merged.agreed
    assert merged.results.cells[0].under == (tried("export"), tried("onnx"), slow())
    assert merged.results.environments == other.environments


def test_a_merge_reports_outcomes_that_differ(tmp_path, capsys):
    paths = tmp_path / "a.json", tmp_path / "b.json"
    write_results(run(tried("onnx")), paths[0])
    write_results(run(failing()), paths[1])
    code, out, _ = command(capsys, "merge", *paths, "-o", tmp_path / "m.json")
    assert code == 1
    assert "outcomes under onnx disagree: aten::add.Tensor" in out
    assert read_results(tmp_path / "m.json").cells[0].under == (failing(),)
    _, out, _ = command(capsys, "merge", *paths, "-o", tmp_path / "m.json", "--json")
    assert json.loads(out)["check_disagreements"] == []
    assert json.loads(out)["under_disagreements"][0]["under"] == "onnx"


@pytest.mark.parametrize(
    ("later", "kept", "corrected"),
    [
        ((tried("compile"),), tried("compile"), 1),
        ((without_tool("compile"),), failing("compile"), 0),
        ((), failing("compile"), 0),
    ],
)
def test_only_an_answer_from_the_same_device_takes_a_failure_back(later, kept, corrected):
    def on_card(*under):
        return results("2.6.0", cell(key="CUDA", under=under), devices=(Device("cuda", "H100"),))

    recorded, found = Corrections().make_room(on_card(failing("compile")), on_card(*later))
    assert len(found) == corrected
    assert absorb(recorded, on_card(*later)).results.cells[0].under == (kept,)
