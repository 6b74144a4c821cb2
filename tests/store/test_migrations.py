"""Files from before reason codes get them on reading, and then agree with new ones."""

import json
from pathlib import Path

import pytest

from probe_matrix.compare.causes import cause_of
from probe_matrix.compare.comparison import compare
from probe_matrix.core.outcomes import EXCUSES, CheckReason, Outcome
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.results import Results
from probe_matrix.core.status import Status
from probe_matrix.store.archive import Archive, Part, Progress
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.journal import NAME, Journal
from probe_matrix.store.merge import merge
from probe_matrix.store.record import Record
from support.results import cell, checks, results

FOLDER = Path(__file__).parent
OLD_FILES = [
    "format1/results.json",
    "format1/2.14.1.jsonl.xz",
    "format2/results.json.xz",
    "format2/2.14.1.jsonl.xz",
    "baselines/with-checks.json.xz",
    "baselines/without-checks.json.xz",
]


def assert_has_codes(cells):
    """Each sentence of ours has one, and no error of PyTorch's does."""
    for each in cells:
        is_pytorchs = each.exception and each.status is not Status.INCONCLUSIVE
        assert bool(each.reason) == bool(each.message and not is_pytorchs), each
    for result in {result for each in cells for result in each.checks}:
        assert (result.reason is None) == (result.outcome is Outcome.PASSED), result


def without_code(result):
    """No file has the sentences of these reasons without their codes."""
    later = (*EXCUSES, CheckReason.OTHER_METADATA, CheckReason.NO_EFFECT, CheckReason.NO_REFERENCE)
    return result if result.reason in later else result._replace(reason=None)


def without_codes(found):
    cells = [
        each._replace(reason=None, checks=tuple(map(without_code, each.checks)))
        for each in found.cells
    ]
    return Results(found.environments, cells)


@pytest.mark.parametrize("name", OLD_FILES)
def test_every_sentence_of_an_old_file_gets_its_code(name):
    cells = read_results(FOLDER / name).cells
    assert any(each.reason for each in cells) or "baselines" in name
    assert_has_codes(cells)


@pytest.mark.parametrize("release", ["1.4", "1.9", "2.14"])
def test_every_sentence_of_the_shipped_record_has_its_code(release):
    cells = Record().load(release).cells
    assert_has_codes(cells)
    assert CellReason.WORKER_LOST not in {each.reason for each in cells}  # The last resort.


@pytest.fixture(scope="module")
def probed(shared_project):
    run = shared_project.probe(
        "--probe-op=add.Tensor,_neg_view_copy,_assert_scalar,_fw_primal_copy,_pin_memory,_backward",
        "--probe-op=__ilshift__.Scalar,_batch_norm_impl_index,empty_like,bernoulli",
        "--probe-op=torch.vsplit,torch.vander,torch.Tensor.apply_",
        "--probe-key=CPU,QuantizedCPU,QuantizedCUDA",
        "--probe-derive",
        "--probe-checks=all",
        "--probe-isolation=batch",
        CUDA_VISIBLE_DEVICES="",
    )
    (shared_project.folder / "new.json").write_text(json.dumps(run.results))
    written = [each.get("reason") for each in run.cells]
    found = read_results(shared_project.folder / "new.json")
    assert written == [each.reason for each in found.cells]
    return found


def test_the_codes_of_a_run_are_those_that_its_sentences_give(probed, tmp_path):
    assert len({each.reason for each in probed.cells}) >= 8
    assert len({it.reason for each in probed.cells for it in each.checks}) >= 5
    assert_has_codes(probed.cells)
    old = without_codes(probed)
    write_results(old, tmp_path / "old.json")
    journal = Journal(tmp_path, Results(old.environments, ()))
    archive = Archive(Results(old.environments, ()), Progress())
    for each in old.cells:
        journal.add(each)
        archive.add(Part.PROBED, each)
    journal.close()
    archive.save(tmp_path / "old.zip")
    for name in ("old.json", NAME, "old.zip"):
        assert read_results(tmp_path / name).cells == probed.cells


def test_a_check_that_numbers_its_trial_agrees_with_one_that_names_it():
    old = read_results(FOLDER / "format2/results.json.xz")

    def named(result):
        if not result.failed:
            return result
        return result._replace(variant=0, trial="plain", reference="wider")

    cells = [each._replace(checks=tuple(map(named, each.checks))) for each in old.cells]
    new = Results(old.environments, cells)
    assert any(it.variant for each in old.cells for it in each.checks)
    for one, other in (old, new), (new, old):
        found = compare(one, other)
        assert [*found.regressions, *found.gains, *found.changes] == []
        merged = merge([one, other])
        assert merged.agreed
        assert merged.results.cells == cells


def test_a_comparison_goes_by_the_code_and_not_by_the_sentence():
    passed = results("2.6.0", cell(checks=checks(values="passed")))
    [skipped] = checks(values="skipped: the result is random")

    def regressions(**fields):
        later = results("2.6.0", cell(checks=(skipped._replace(**fields),)))
        return compare(passed, later).regressions

    assert regressions(message="in other words")
    assert not regressions(reason=CheckReason.NOT_TRIED)

    gone = cell(status="absent", message="it is not there")
    for reason, cause in (
        (CellReason.NO_OPERATOR, "aten::add.Tensor was removed"),
        (CellReason.NO_DTYPE, "it is not there"),
    ):
        [lost] = compare(passed, results("2.6.0", gone._replace(reason=reason))).regressions
        assert cause_of(lost) == cause
