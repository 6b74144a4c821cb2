"""Every field of a check survives each form of storage, and older results get what they lack."""

import json
from dataclasses import replace

import pytest

from probe_matrix.core.outcomes import CheckReason, Difference
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.archive import Archive, Part, Progress
from probe_matrix.store.corrections import Corrections
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.indexing import write_index
from probe_matrix.store.journal import NAME, Journal
from probe_matrix.store.merge import merge
from probe_matrix.store.record import Record
from probe_matrix.store.storeroom import Storeroom
from support.editions import EDITION_1
from support.results import cell, checks, command, plain, result, results, right

OFF = Difference(2, 81, 0.5, 1.0, 1.5)
WRONG = result("options", "wrong", "got 1", "other-values", difference=OFF, arguments=("dim=0",))
CHECKS = (
    right(),
    result("backward", "fails", "none", "for-inference", edition=1, trial="all", reference="none"),
    WRONG,
    result("shapes", "wrong", "[]", "other-form", difference=Difference(1, 1, None, "[]", "[1]")),
    result("large", "wrong", "nan", "other-values", difference=Difference(1, 9, "nan", "nan", 2)),
    result("signed", "passed", "agrees with the float64 call", reference="wider"),
    result("extremes", "skipped", "only there", "at-limits", trial="limits"),
    result("schema", "wrong", "it writes", "other-metadata"),
)


def run(torch="2.6.0"):
    refused = cell("aten::split.Tensor", "refused", works_with=("dim=-1", "a dense other"))
    return results(torch, cell(checks=CHECKS), refused)


@pytest.mark.parametrize("name", ["results.json", "results.json.xz", "2.6.0.jsonl.xz"])
def test_a_file_keeps_every_field(tmp_path, name):
    write_results(run(), tmp_path / name)
    assert read_results(tmp_path / name).cells == run().cells
    with Storeroom() as storeroom:
        assert list(read_results(tmp_path / name, storeroom).cells) == run().cells


def test_a_journal_and_an_archive_keep_every_field(tmp_path):
    start = replace(run(), cells=())
    journal, archive = Journal(tmp_path, start), Archive(start, Progress())
    for each in run().cells:
        journal.add(each)
        archive.add(Part.PROBED, each)
    journal.close()
    archive.save(tmp_path / "run.zip")
    for name in (NAME, "run.zip"):
        assert read_results(tmp_path / name).cells == run().cells


def test_the_index_and_show_keep_every_field(tmp_path, monkeypatch, capsys):
    record, runs = Record(tmp_path), [run(f"2.{minor}.0") for minor in range(5)]
    for each in runs:
        record.store(each)
    write_index(record)
    found = Record(tmp_path).lookup([it.op for it in run().cells])
    assert found.cells == [it for each in runs for it in each.cells]
    assert Record(tmp_path).load("2.4", ["CPU"]).cells == runs[-1].cells
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    shown = json.loads(command(capsys, "show", "--json")[1])["cells"]
    assert shown == [it.to_json() for it in runs[-1].cells]


def read_with(tmp_path, **fields):
    data = plain("2.6.0", cell())
    data["cells"][0]["checks"] = {"values": {"outcome": "wrong", **fields}}
    (tmp_path / "results.json").write_text(json.dumps(data))
    return read_results(tmp_path / "results.json").cells[0].checks[0]


NUMBERS = {"count": 1, "of": 4, "largest": 1.0, "got": 0, "expected": 1}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"independent": "yes"}, '"independent" must be true or false'),
        ({"independent": True}, 'only a pass can be "independent"'),
        ({"edition": 0}, '"edition" must be at least 1'),
        ({"edition": "2"}, '"edition" must be a whole number'),
        ({"arguments": "dim=0"}, '"arguments" must be a list of strings'),
        ({"difference": [1]}, 'in "difference", expected a JSON object'),
        ({"difference": {"count": 1}}, 'in "difference", the field "of" is missing'),
        ({"difference": NUMBERS | {"count": -1}}, '"count" must be at least 0'),
        ({"difference": NUMBERS | {"got": [1]}}, '"got" must be a number or a string'),
    ],
)
def test_a_bad_value_is_named(tmp_path, fields, said):
    with pytest.raises(InputError, match=f"cell 1: the check values: .*{said}"):
        read_with(tmp_path, **fields)


def test_a_difference_may_have_pythons_nan_and_fields_of_a_later_version(tmp_path):
    found = read_with(tmp_path, difference=NUMBERS | {"got": float("nan"), "where": [0]})
    assert found.difference == Difference(1, 4, 1.0, "nan", 1)


def merged(*made):
    """The result that a merge keeps in either order, and whether its inputs agree."""
    runs = [results("2.6.0", cell("aten::view", checks=(it,))) for it in made]
    forth, back = merge(runs), merge(runs[::-1])
    assert (forth.results.cells, forth.agreed) == (back.results.cells, back.agreed)
    return forth.results.cells[0].checks[0], forth.agreed


def test_other_numbers_are_no_conflict():
    assert merged(WRONG, WRONG._replace(message="got 7", difference=replace(OFF, got=7.0)))[1]


def test_only_a_pass_that_looked_for_the_fault_conflicts_with_it():
    passed = result("options", "passed")
    assert merged(WRONG, passed) == (WRONG, False)
    assert merged(WRONG, passed._replace(edition=1)) == (WRONG, True)
    assert not merged(WRONG._replace(edition=1), passed._replace(edition=1))[1]


def test_a_merge_keeps_the_result_that_says_more():
    [old] = checks(values="passed: agrees with the float64 call")
    assert merged(old, right()) == (right(), True)
    assert merged(result("values", "passed", "agrees with z"), right()) == (right(), True)
    documented = result("non-contiguous", "skipped", "so it is", "documented", trial="gaps")
    assert merged(right("non-contiguous"), documented) == (documented, True)
    [old] = checks(non_contiguous="fails: RuntimeError: view size is not compatible")
    assert merged(old, documented) == (documented, True)
    refused = [results("2.6.0", cell(status="refused", works_with=it)) for it in ((), ("dim=-1",))]
    assert merge(refused).results.cells[0].works_with == ("dim=-1",)


def test_an_earlier_edition_does_not_take_back_what_it_did_not_look_for():
    def on_gpu(made):
        return results("2.6.0", cell(key="CUDA", checks=(made,)))

    for edition, corrections in (1, 0), (2, 1):
        later = on_gpu(result("options", "passed", edition=edition))
        assert len(Corrections(any_device=True).make_room(on_gpu(WRONG), later)[1]) == corrections


@pytest.mark.parametrize(
    ("op", "reference", "independent"),
    [
        ("aten::silu", "PyTorch's decomposition", True),
        ("quantized::add", "aten::add.Tensor on dequantized inputs", True),
        ("quantized::conv2d_dynamic", "aten::conv2d on dense inputs", True),
        ("aten::mkldnn_convolution", "aten::conv2d on dense inputs", False),
        ("aten::binary_cross_entropy.out", "aten::binary_cross_entropy on dense inputs", False),
        ("aten::relu", "the float64 call", False),
        ("aten::relu", "the call on dequantized inputs", False),
        ("aten::relu", "the CPU", False),
    ],
)
def test_an_old_pass_is_independent_by_its_reference(tmp_path, op, reference, independent):
    found = results("2.6.0", cell(op, checks=checks(values=f"passed: agrees with {reference}")))
    for name in ("results.json", "2.6.0.jsonl.xz"):  # It stays so, however often it is stored.
        write_results(found, tmp_path / name)
        found = read_results(tmp_path / name)
        assert found.cells[0].checks[0].independent is independent


def test_a_new_pass_says_for_itself_whether_it_is_independent():
    assert not result("values", "passed", "agrees with PyTorch's decomposition").independent


@pytest.mark.parametrize(
    ("op", "key", "check", "outcome", "excuse"),
    [
        ("aten::view", "CPU", "non-contiguous", "fails", CheckReason.DOCUMENTED),
        ("aten::matrix_exp", "CPU", "channels-last", "fails", None),
        ("aten::fmod.Tensor", "CPU", "extremes", "wrong", CheckReason.AT_LIMITS),
        ("aten::_add_relu.Scalar", "CPU", "extremes", "wrong", None),
        ("quantized::linear_dynamic", "CPU", "backward", "fails", CheckReason.FOR_INFERENCE),
        ("aten::_add_relu.Scalar", "CPU", "backward", "fails", None),
    ],
)
def test_a_failure_in_a_released_record_gets_its_excuse(tmp_path, op, key, check, outcome, excuse):
    Record(tmp_path).store(Record(EDITION_1).lookup([op]))
    write_index(Record(tmp_path))
    assert Record(tmp_path).is_indexed()
    for record in (Record(EDITION_1), Record(tmp_path)):
        [found] = record.lookup([op], None, [key], ["float32"]).cells
        made = found.check(check)
        assert (made.outcome, made.excuse, made.is_fault) == (outcome, excuse, not excuse)
