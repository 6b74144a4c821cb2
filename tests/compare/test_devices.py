"""Fallbacks, declared cells and processors, in comparisons and merges."""

import pytest

from probe_matrix.compare.baseline import updated
from probe_matrix.compare.comparison import NothingInCommon, compare
from probe_matrix.core.results import Device
from probe_matrix.store.merge import absorb, merge
from support.results import cell, results

NATIVE, ON_CPU = cell(key="MPS"), cell(key="MPS", fallback="cpu")
DECLARED = cell(key="MPS", status="registered", kernel="own", evidence="declared")
UNDECLARED = cell(key="MPS", status="no-kernel", evidence="declared")
COMPOSITE = cell(key="CUDA", status="registered", kernel="composite")
RESOLVED = cell(key="CUDA", status="registered", kernel="resolved", evidence="inferred")


def kinds(old, new, had=None, has=None):
    found = compare(
        results("2.6.0", old, cpu_capability=had), results("2.7.0", new, cpu_capability=has)
    )
    return [it.kind for it in (*found.regressions, *found.gains, *found.changes)], found


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (NATIVE, ON_CPU, ["regression"]),
        (ON_CPU, NATIVE, ["gain"]),
        (ON_CPU, ON_CPU, []),
        (DECLARED, UNDECLARED, ["regression"]),
        (UNDECLARED, DECLARED, ["gain"]),
        (NATIVE, UNDECLARED, ["change"]),  # A declaration cannot overrule a call.
        (COMPOSITE, RESOLVED, []),
        (RESOLVED, COMPOSITE, []),
    ],
)
def test_what_a_difference_amounts_to(old, new, expected):
    assert kinds(old, new)[0] == expected


@pytest.mark.parametrize(
    ("where", "outcome", "had", "has", "expected"),
    [
        ({"dtype": "bfloat16"}, {"status": "refused"}, "AVX512", "AVX2", "change"),
        (
            {"key": "QuantizedCPU", "engine": "x86"},
            {"status": "refused"},
            "AVX512",
            "AVX2",
            "change",
        ),
        ({}, {"status": "crash", "signal": "SIGILL"}, "AVX512", "AVX2", "change"),
        ({"dtype": "bfloat16"}, {"status": "refused"}, "AVX2", "AVX512", "regression"),
        ({"dtype": "bfloat16"}, {"status": "refused"}, "AVX2", "AVX2", "regression"),
        ({"dtype": "bfloat16"}, {"status": "refused"}, None, "AVX2", "regression"),
        ({"dtype": "bfloat16"}, {"status": "no-kernel"}, "AVX512", "AVX2", "regression"),
        (
            {"dtype": "bfloat16", "key": "CUDA"},
            {"status": "refused"},
            "AVX512",
            "AVX2",
            "regression",
        ),
        ({}, {"status": "refused"}, "AVX512", "AVX2", "regression"),
    ],
)
def test_a_narrower_processor_excuses_only_what_it_can_cause(where, outcome, had, has, expected):
    found, comparison = kinds(cell(**where), cell(**where, **outcome), had, has)
    assert found == [expected]
    notes = " ".join(comparison.notes)
    assert ("may be the processor's" in notes) is ({had, has} == {"AVX512", "AVX2"})
    assert ("listed as a change" in notes) is ((had, has) == ("AVX512", "AVX2"))
    if expected == "change":
        assert comparison.changes[0].why == "ran on a processor with AVX512, and this one has AVX2"


@pytest.mark.parametrize("join", [lambda *parts: merge(parts), absorb])
def test_a_cell_from_a_mac_replaces_the_declared_one(join):
    other = DECLARED._replace(op="aten::relu")
    linux = results("2.14.1+cu130", UNDECLARED, other)
    mac = results("2.14.1", ON_CPU, devices=(Device("mps", "Apple M2"),))
    merged = join(linux, mac)
    assert {(it.op, it.evidence, it.fallback) for it in merged.results.cells} == {
        ("aten::add.Tensor", "executed", "cpu"),
        ("aten::relu", "declared", None),
    }
    assert not merged.disagreements


@pytest.mark.parametrize(
    ("weaker", "stronger"),
    [
        (UNDECLARED, cell(key="MPS", status="registered", kernel="own")),
        (cell(key="MPS", status="not-built"), DECLARED),
        (COMPOSITE, RESOLVED),
        (NATIVE, ON_CPU),
    ],
)
def test_which_of_two_cells_a_merge_keeps(weaker, stronger):
    sides = [results("2.14.1", weaker), results("2.14.1", stronger)]
    for inputs in (sides, sides[::-1]):
        assert merge(inputs).results.cells == sides[1].cells


def test_a_baseline_from_a_mac_is_not_rewritten_from_declarations():
    baseline = results("2.14.1", NATIVE)
    assert updated(baseline, results("2.14.1", UNDECLARED)).cells == baseline.cells


@pytest.mark.parametrize("new", [NATIVE, DECLARED, UNDECLARED, cell(key="MPS", status="absent")])
def test_a_backend_that_was_never_built_is_neither_compared_nor_a_change(new):
    unbuilt = cell(key="MPS", status="not-built")
    found = compare(results("2.6.0", cell(), unbuilt), results("2.7.0", cell(), new))
    assert (found.compared, [*found.gains, *found.changes]) == (1, [])
    said = any("was not built in torch 2.6.0, so not compared: 1 cell" in it for it in found.gaps)
    assert said == (new.status != "absent")
    with pytest.raises(NothingInCommon, match=r"was not built in torch 2\.6\.0"):
        compare(results("2.6.0", unbuilt), results("2.7.0", new))


def test_a_crash_is_listed_even_if_its_backend_was_never_built():
    unbuilt, crashed = cell(key="MPS", status="not-built"), cell(key="MPS", status="crash")
    assert kinds(unbuilt, crashed)[0] == ["change"]
