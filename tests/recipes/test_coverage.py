"""The shipped recipes, held against every operator of real releases.

A fresh run has to reach what the record has, overload by overload. The floors are the record's own
shares, so that a loss is still seen after the record has been made again.
"""

import pytest

from probe_matrix.core.keys import key_named
from probe_matrix.core.results import Environment
from probe_matrix.store.record import Record

ALL = ("--probe-op=aten::*,quantized::*", "--probe-isolation=batch", "--probe-checks=none")
CONCLUSIVE = ("ok", "no-kernel", "refused", "crash")
# Percent of the overloads that have a verdict: that of 2.14.1, less about five overloads.
FLOORS = {
    "CPU": 97.3,
    "QuantizedCPU": 97.7,
    "SparseCPU": 97.5,
    "SparseCsrCPU": 95.8,
    "MkldnnCPU": 96.7,
    "NestedTensorCPU": 95.9,
    "Meta": 96.8,
}
# Quantized and oneDNN kernels take other inputs on another kind of processor.
LOSSES_ON_ANOTHER_MACHINE = 5


def percent(run, key, statuses=CONCLUSIVE):
    cells = [cell for cell in run.cells if cell["key"] == key]
    return 100 * sum(cell["status"] in statuses for cell in cells) / len(cells)


def assert_as_good_as_the_record(run, key):
    """What has a verdict in the record has one in the run, and what ran there runs here."""
    here = Environment.from_json(run.results["environments"][0])
    if here.release not in Record().releases():
        pytest.skip(f"torch {here.release} is not recorded")
    record = Record().load(here.release, [key], [key_named(key).default_dtype])
    before = {
        it.op: it.status for it in record.cells if it.op.startswith(("aten::", "quantized::"))
    }
    now = {cell["op"]: cell["status"] for cell in run.cells if cell["key"] == key}
    assert now.keys() == before.keys()
    lost = [op for op in before if before[op] in CONCLUSIVE and now[op] not in CONCLUSIVE]
    lost += [op for op in before if before[op] == "ok" and now[op] != "ok" and op not in lost]
    there = record.environments[0]
    if (here.platform, here.cpu_capability) == (there.platform, there.cpu_capability):
        assert lost == []
    else:
        assert len(lost) <= LOSSES_ON_ANOTHER_MACHINE, lost


@pytest.fixture(scope="module")
def everything(shared_project):
    return shared_project.probe(*ALL, f"--probe-key={','.join(FLOORS)}")


@pytest.mark.parametrize("key", FLOORS)
def test_nearly_every_operator_gets_a_verdict(everything, key):
    assert percent(everything, key) >= FLOORS[key]


@pytest.mark.parametrize("key", FLOORS)
def test_no_operator_has_lost_what_the_record_has(everything, key):
    assert_as_good_as_the_record(everything, key)


def test_most_operators_run_on_the_cpu(everything):
    assert percent(everything, "CPU", ["ok"]) >= 79.5


def test_a_crash_on_valid_input_is_a_finding_and_our_input_causes_none(everything):
    crash = everything.cell("aten::_neg_view_copy", "QuantizedCPU")
    assert (crash["status"], crash["signal"], crash["control"]) == (
        "crash",
        "SIGSEGV",
        "CPU/float32",
    )
    assert everything.cell("aten::native_batch_norm")["status"] == "ok"


def test_torchscript_builtins_are_not_operators(everything):
    ops = {cell["op"] for cell in everything.cells}
    assert "aten::add_.Tensor" in ops
    assert not ops & {"aten::add_.t", "aten::add.int", "aten::append.t"}


def test_a_process_per_probe_agrees_with_batches(everything, project):
    cells = ALL[0], ALL[2], "--probe-key=CPU,QuantizedCPU"
    run = project.probe(*cells, "--probe-shard=1/12", "-n", "2")
    assert len(run.cells) > 400
    assert run.cells == [everything.cell(it["op"], it["key"]) for it in run.cells]


def test_the_engine_matters(project):
    run = project.probe(
        "--probe-op=quantized::linear",
        "--probe-key=QuantizedCPU",
        "--probe-dtype=qint8",
        "--probe-engine=all",
    )
    assert {cell["engine"] for cell in run.cells if cell["status"] == "ok"} == {"onednn"}
    assert {cell["status"] for cell in run.cells} == {"ok", "refused"}


def test_torchvision_through_an_import(project):
    run = project.probe(
        "--probe-import=torchvision", "--probe-op=torchvision::*", "--probe-key=CPU,QuantizedCPU"
    )
    assert run.cell("torchvision::nms")["status"] == "ok"
    assert run.cell("torchvision::roi_align")["status"] == "ok"
    assert "inconclusive" not in {cell["status"] for cell in run.cells}


@pytest.mark.releases
@pytest.mark.parametrize(("release", "floor"), [("2.1.2", 96.3), ("1.8.1", 93.9)])
def test_old_releases_get_verdicts_too(project, release, floor):
    run = project.probe(*ALL, f"--probe-torch={release}", "--probe-key=CPU,QuantizedCPU")
    for key in ("CPU", "QuantizedCPU"):
        assert percent(run, key) >= floor
        assert_as_good_as_the_record(run, key)
