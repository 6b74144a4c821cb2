from dataclasses import replace
from itertools import permutations

import pytest

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Device, Environment, Results
from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.store.merge import absorb, merge

# Made up for the logic of merging: no cell here comes from a device.
HOST = Environment("host", "2.6.0+cu124", "3.9.18", "linux-x86_64")
CARD = replace(HOST, id="card", python="3.12.1", devices=(Device("cuda", "card A"),))
OTHER_CARD = replace(CARD, devices=(Device("cuda", "card B"),))


def cell(environment, verdict, op="aten::add.Tensor", key="CUDA"):
    status, evidence = verdict.split()
    found = Cell(
        environment.id, op, key, key.lower(), "float32", None, Status(status), Evidence(evidence)
    )
    return found._replace(kernel=Kernel.OWN) if status == "registered" else found


def run(environment, verdict, op="aten::add.Tensor", **fields):
    return Results([environment], [cell(environment, verdict, op)], **fields)


def verdicts(merged):
    return [f"{each.status} {each.evidence}" for each in merged.results.cells]


def test_shards_give_the_cells_and_schemas_of_one_run():
    ops = ["aten::a", "aten::b", "aten::c"]
    shards = [
        run(HOST, "ok executed", op, patterns=["aten::*"], schemas={"host": {op: f"{op}()"}})
        for op in reversed(ops)
    ]
    merged = merge(shards)
    assert merged.disagreements == ()
    assert merged.results == Results(
        [HOST],
        [cell(HOST, "ok executed", op) for op in ops],
        patterns=["aten::*"],
        schemas={"host": {op: f"{op}()" for op in ops}},
    )


@pytest.mark.parametrize(
    ("weaker", "stronger"),
    [
        ("registered dispatcher", "ok executed"),
        ("registered dispatcher", "refused executed"),
        ("no-kernel dispatcher", "ok executed"),
        ("no-kernel inferred", "ok executed"),
        ("no-kernel inferred", "no-kernel dispatcher"),
        ("no-kernel dispatcher", "no-kernel executed"),
        ("inconclusive executed", "registered dispatcher"),
        ("inconclusive executed", "no-kernel dispatcher"),
        ("inconclusive executed", "ok executed"),
    ],
)
def test_stronger_evidence_wins_in_either_order(weaker, stronger):
    for inputs in permutations([run(HOST, weaker), run(CARD, stronger)]):
        merged = merge(inputs)
        assert (verdicts(merged), merged.disagreements) == ([stronger], ())
        [environment] = merged.results.environments
        assert environment.devices == CARD.devices
        assert merged.results.cells[0].environment == environment.id


def test_executed_verdicts_that_disagree_are_reported_and_the_failure_is_kept():
    inputs = [
        run(HOST, "registered dispatcher"),
        run(CARD, "ok executed"),
        run(OTHER_CARD, "refused executed"),
    ]
    for order in permutations(inputs):
        merged = merge(order)
        [disagreement] = merged.disagreements
        assert verdicts(merged) == ["refused executed"]
        assert {(at, each.status) for at, each in disagreement.verdicts} == {
            (order.index(inputs[1]), Status.OK),
            (order.index(inputs[2]), Status.REFUSED),
        }


@pytest.mark.parametrize("change", [{"torch": "2.6.0+cpu"}, {"platform": "linux-aarch64"}])
def test_unlike_builds_stay_apart_even_under_one_id(change):
    merged = merge([run(HOST, "ok executed"), run(replace(HOST, **change), "refused executed")])
    assert [each.id for each in merged.results.environments] == ["host", "host-2"]
    assert [each.environment for each in merged.results.cells] == ["host", "host-2"]
    assert merged.disagreements == ()


def test_environments_that_one_run_compared_stay_side_by_side():
    both = Results([CARD, HOST], [cell(CARD, "ok executed"), cell(HOST, "refused executed")])
    merged = merge([run(HOST, "refused executed"), both, both])
    assert merged.results.environments == [HOST, CARD]
    assert (verdicts(merged), merged.disagreements) == (["ok executed", "refused executed"], ())


def test_a_wildcard_is_not_claimed_for_a_build_that_it_was_not_put_to():
    wide = run(HOST, "ok executed", patterns=["aten::*"])
    narrow = run(CARD, "ok executed", patterns=["aten::add"], partial=True)
    newer = replace(narrow, environments=[replace(CARD, torch="2.7.1")])
    assert merge([wide, narrow]).results.patterns == ["aten::*", "aten::add"]
    assert merge([wide, newer]).results.patterns == []
    assert merge([wide, narrow]).results.partial


def test_a_recorded_release_takes_only_what_a_device_executed_under_it():
    recorded = Results(
        [HOST],
        [cell(HOST, "ok executed", key="CPU"), cell(HOST, "registered dispatcher")],
        patterns=["aten::*"],
    )
    rebuilt, newer = replace(CARD, torch="2.6.0+cu118"), replace(CARD, id="new", torch="2.7.1")
    cells = [
        cell(rebuilt, "refused executed", key="CPU"),
        cell(rebuilt, "ok executed"),
        cell(rebuilt, "ok executed", op="vendor::thing"),
        cell(newer, "crash executed"),
    ]
    merged = absorb(recorded, Results([rebuilt, newer], cells, partial=True))
    assert merged.results == Results(
        [replace(HOST, devices=CARD.devices)],
        [cell(HOST, "ok executed", key="CPU"), cell(HOST, "ok executed")],
        patterns=["aten::*"],
    )
