"""`record --merge`: which stored outcomes a later run on a device corrects."""

import pytest

from probe_matrix.core.results import Device
from probe_matrix.store.files import write_results
from probe_matrix.store.record import Record
from support.results import cell, checks, command, results

H100 = Device("cuda", "H100", "570")
OTHERS = [Device("cuda", "A100", "570"), Device("cuda", "H100", "580")]
OK, REFUSED = cell(key="CUDA"), cell(status="refused", key="CUDA")
WRONG = OK._replace(checks=checks(values="wrong: 1", signed="passed"))


@pytest.fixture
def merge(tmp_path, capsys):
    """Merges a file for each (device, cell) in one command, into a record that it then reads."""
    Record(tmp_path).store(results("2.6.0", cell(status="registered", key="CUDA")))

    def merge(*runs, options=()):
        for number, (device, found) in enumerate(runs):
            write_results(results("2.6.0", found, devices=(device,)), tmp_path / f"{number}.json")
        files = [f"--merge={tmp_path}/{number}.json" for number in range(len(runs))]
        code, output, _ = command(capsys, "record", "-o", tmp_path, *files, *options)
        (stored,) = Record(tmp_path).load("2.6", dtypes=[runs[0][1].dtype]).cells
        return code, output, stored

    return merge


def test_the_same_device_takes_a_failure_back(merge):
    merge((H100, REFUSED))
    code, output, stored = merge((H100, OK))
    assert (code, stored.status) == (0, "ok")
    assert "corrected aten::add.Tensor (CUDA, float32): refused is now ok" in output


@pytest.mark.parametrize("now", ["passed", "skipped"])
def test_the_same_device_takes_a_wrong_result_back_and_other_checks_stay(merge, now):
    merge((H100, WRONG))
    code, output, stored = merge((H100, OK._replace(checks=checks(values=now))))
    assert (code, stored.checks) == (0, checks(values=now, signed="passed"))
    assert f"the check values of aten::add.Tensor (CUDA, float32): wrong is now {now}" in output


def test_statuses_alone_take_no_check_back(merge):
    merge((H100, WRONG))
    assert merge((H100, OK))[2].checks == WRONG.checks


@pytest.mark.parametrize("later", [REFUSED, WRONG])
def test_a_new_failure_on_the_same_device_is_stored_and_reported(merge, later):
    merge((H100, OK._replace(checks=checks(values="passed", signed="passed"))))
    code, output, stored = merge((H100, later))
    assert (code, stored.status, stored.checks) == (1, later.status, later.checks)
    assert "disagree" in output


@pytest.mark.parametrize("other", OTHERS)
def test_another_machine_keeps_the_failure_unless_it_is_told_to_correct(merge, other):
    merge((H100, REFUSED))
    code, _, stored = merge((other, OK))
    assert (code, stored.status) == (1, "refused")
    assert merge((other, OK))[2].status == "refused"  # The record now knows both.
    assert merge((other, OK), options=["--correct"])[2].status == "ok"


def test_the_inputs_of_one_command_do_not_correct_each_other(merge):
    code, _, stored = merge((H100, REFUSED), (H100, OK))
    assert (code, stored.status) == (1, "refused")


def test_a_dtype_that_the_record_lacks_is_added(merge):
    assert merge((H100, cell(key="CUDA", dtype="float8_e4m3fn")))[2].status == "ok"


@pytest.mark.parametrize("status", ["registered", "refused"])
def test_a_dry_run_takes_nothing_back(merge, status):
    merge((H100, WRONG))
    code, _, stored = merge((H100, cell(status=status, key="CUDA", evidence="dry-run")))
    assert (code, stored.evidence, stored.checks) == (2, "executed", WRONG.checks)
