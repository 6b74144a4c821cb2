"""What an old release does not tell is not held against it."""

import pytest

from probe_matrix.compare.comparison import compare
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.status import Status
from probe_matrix.core.unlisted import unlisted_operators
from probe_matrix.store.record import Record


def statuses(op, releases):
    cells = Record().lookup([op], releases, ["CPU"], ["float32"]).cells
    return [cell.status for cell in cells]


def differences(old, new):
    found = compare(old, new)
    return [*found.regressions, *found.gains, *found.changes]


def test_the_record_does_not_call_an_unlisted_operator_absent():
    unknown = Status.INCONCLUSIVE
    assert statuses("aten::rename", ["1.4", "1.5", "1.6"]) == [unknown, unknown, Status.OK]
    assert statuses("aten::cummax.out", ["1.4", "1.5"]) == [Status.ABSENT, unknown]


@pytest.mark.parametrize("releases", [("1.5", "1.6"), ("1.6", "1.5")])
def test_an_unlisted_operator_neither_arrives_nor_goes(releases):
    sides = [Record().load(release, ["CPU"], ["float32"]) for release in releases]
    differing = {item.old.op for item in differences(*sides) if item.new}
    assert "aten::hardswish" in differing
    assert not differing & unlisted_operators("1.5.1")


def test_a_warning_is_not_new_because_an_older_release_did_not_keep_it():
    old, new = (Record().file(it).read(["aten::linspace"], ["CPU"]) for it in ("1.8", "1.9"))
    assert any(cell.warnings for cell in new.cells)
    assert not any(item.warning for item in differences(old, new))


@pytest.mark.releases
def test_an_unlisted_operator_is_not_probed_as_absent(project):
    ops = "--probe-op=topk.values,rms_norm"
    run = project.probe("--probe-torch=1.4.0", ops, "--probe-key=CPU")
    assert run.cell("aten::topk.values", "CPU")["status"] == "inconclusive"
    assert run.cell("aten::rms_norm", "CPU")["status"] == "absent"


@pytest.mark.parametrize(
    "op",
    [
        "aten::angle",
        "aten::clamp",
        "aten::eig",
        "aten::grid_sampler_3d",
        "aten::l1_loss",
        "aten::pairwise_distance",
        "aten::slow_conv3d_forward",
    ],
)
def test_a_call_is_not_wrong_for_meaning_what_it_meant_then(op):
    results = [it for cell in Record().lookup([op], ["1.4"]).cells for it in cell.checks]
    assert any(it.outcome is Outcome.PASSED for it in results)
    assert not [it.message for it in results if it.outcome is Outcome.WRONG]
