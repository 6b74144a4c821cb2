from dataclasses import replace

import pytest

from probe_matrix.compare.causes import group_by_cause
from probe_matrix.compare.comparison import NothingInCommon, compare
from support.results import cell, results, side_by_side

ALL = ["aten::*"]
STAYS = cell("aten::abs")


def brief(differences):
    return [(each.cell.op, each.old.status, each.new and each.new.status) for each in differences]


def linear(engine, status="ok"):
    return cell("quantized::linear", status, "QuantizedCPU", "quint8", engine)


@pytest.mark.parametrize("stated", [True, False])
def test_a_new_default_engine_hides_nothing(stated):
    old = results("1.13.1", linear("fbgemm"), default_engine="fbgemm" if stated else None)
    new = results("2.0.1", linear("x86", "refused"), default_engine="x86" if stated else None)
    assert brief(compare(old, new).regressions) == [("quantized::linear", "ok", "refused")]


def test_engines_that_were_chosen_match_by_name_alone():
    old = results("2.6.0", linear("onednn"), linear("x86", "refused"), default_engine="x86")
    cells = linear("qnnpack", "refused"), linear("x86", "refused")
    found = compare(old, results("2.7.1", *cells, default_engine="x86"))
    assert not found.regressions
    assert [(each.old.engine, each.why) for each in found.changes] == [("onednn", "not run")]


def test_an_operator_that_vanished_from_a_wildcard_regressed():
    old = results("2.13.0", STAYS, cell("aten::qr"), patterns=ALL)
    found = compare(old, results("2.14.1", STAYS, patterns=ALL))
    assert brief(found.regressions) == [("aten::qr", "ok", "absent")]
    assert not found.changes


@pytest.mark.parametrize(
    "new",
    [
        results("2.14.1", STAYS),
        results("2.14.1", STAYS, patterns=["aten::a*"]),
        results("2.14.1", STAYS, patterns=ALL, schemas={"aten::qr": "qr()"}),
        results("2.14.1", STAYS, patterns=ALL, schemas={"aten::qr": "qr()"}, partial=True),
    ],
    ids=["no patterns", "filtered", "another shard", "stopped"],
)
def test_an_operator_that_was_left_out_was_only_not_run(new):
    found = compare(results("2.13.0", STAYS, cell("aten::qr"), patterns=ALL), new)
    assert not found.regressions
    assert brief(found.changes) == [("aten::qr", "ok", None)]
    assert any("partial run" in it for it in found.gaps) == new.partial
    assert any(it.startswith("Only in torch 2.13.0") for it in found.gaps)


def test_an_operator_vanishes_only_on_keys_that_the_run_could_probe():
    def on_cuda(op, status):
        return cell(op, status, "CUDA", kernel="own")

    old = results("2.13.0", STAYS, on_cuda("aten::cudnn", "registered"), patterns=ALL)
    new = results("2.13.0+cpu", STAYS, on_cuda("aten::abs", "not-built"), patterns=ALL)
    assert not compare(old, new).regressions


def test_naming_the_default_overload_does_not_ask_for_its_siblings():
    old = results("2.13.0", STAYS, cell("aten::qr"), cell("aten::qr.Q"), patterns=ALL)
    new = results("2.14.1", STAYS, patterns=["aten::abs", "aten::qr"])
    absent = cell("aten::qr", "absent")._replace(environment=new.environments[0].id)
    for run in (new, replace(new, cells=[*new.cells, absent])):
        assert brief(compare(old, run).regressions) == [("aten::qr", "ok", "absent")]


def test_a_library_that_was_not_imported_has_not_vanished():
    old = results("2.6.0", STAYS, cell("vision::nms"), patterns=["*::*"], imports=("vision",))
    assert not compare(old, results("2.6.0", STAYS, patterns=["*::*"])).regressions
    assert compare(old, results("2.6.0", STAYS, patterns=["*::*"], imports=("vision",))).regressions


def test_a_new_operator_is_a_gain_where_it_runs_and_never_a_regression():
    outcomes = [("ok", "float32"), ("refused", "float16"), ("crash", "int64")]
    added = [cell("aten::new", status, dtype=dtype) for status, dtype in outcomes]
    old, new = results("2.6.0", STAYS, patterns=ALL), results("2.7.1", STAYS, *added, patterns=ALL)
    found = compare(old, new)
    assert brief(found.gains) == [("aten::new", "absent", "ok")]
    assert brief(found.changes) == [("aten::new", "absent", "crash")]
    assert not found.regressions
    assert not compare(replace(old, patterns=["aten::abs"]), new).gains


def test_against_the_record_only_what_the_run_asked_for_can_be_not_run():
    others = cell("aten::qr"), cell("aten::acos"), cell("aten::abs", dtype="int64")
    old, new = results("2.6.0", STAYS, *others), results("2.6.0", STAYS, patterns=["aten::a*"])
    new = replace(new, schemas={})
    assert brief(compare(old, new, whole=False).changes) == [("aten::acos", "ok", None)]
    assert len(compare(old, new).changes) == 3


def test_each_release_is_held_against_itself_or_else_the_one_before():
    first = results("2.9.1", STAYS, cell(), cell("aten::qr"), patterns=ALL)
    second = results("2.10.0", STAYS, cell(status="refused"), patterns=ALL)
    third = results("2.11.0", cell("aten::abs", "crash"), cell(status="refused"), patterns=ALL)
    old = side_by_side(first, second)
    same = compare(old, old)
    assert (same.regressions, same.gains, same.changes) == ([], [], [])
    found = compare(old, side_by_side(first, second, third))
    assert brief(found.regressions) == [("aten::abs", "ok", "crash")]
    assert (found.regressions[0].old_release, found.changes) == ("2.10.0", [])


def test_two_machines_of_one_release_are_each_held_against_their_own():
    both = side_by_side(
        results("2.6.0", cell(), id="intel"),
        results("2.6.0", cell(status="refused"), STAYS, id="arm"),
    )
    found = compare(both, both)
    assert (found.regressions, found.gains, found.changes) == ([], [], [])


@pytest.mark.parametrize("new", [results("2.7.1"), results("2.7.1", cell(key="CUDA"))])
def test_no_cell_in_common_is_an_error(new):
    with pytest.raises(NothingInCommon, match=r"a\.json .* b\.json .* no cell in common"):
        compare(results("2.6.0", cell(), patterns=ALL), new, ("a.json", "b.json"))


def test_fifty_operators_that_fail_in_one_are_one_alert():
    ops = [f"aten::op{number}" for number in range(50)]
    broken = [cell(op, "no-kernel", failed_op="aten::empty") for op in ops]
    refusals = [cell(op, "refused", message="no Half") for op in ("aten::mm", "aten::addmm")]
    new = [*broken, cell("aten::empty", "no-kernel"), *refusals, cell("aten::neg", "timeout")]
    old = results("2.6.0", *(cell(each.op) for each in new))
    alerts = group_by_cause(compare(old, results("2.7.1", *new)).regressions)
    assert [(alert.cause, len(alert.ops)) for alert in alerts] == [
        ("aten::neg hangs", 1),
        ("no kernel for aten::empty", 51),
        ("refused: no Half", 2),
    ]


def test_an_operator_is_called_removed_only_when_no_overload_is_left():
    gone = ["qr", "qr.Q", "abs.old", "abs.dimname", "sum.dim_DimnameList"]
    left = STAYS, cell("aten::sum")
    old = results("2.13.0", *left, *(cell(f"aten::{name}") for name in gone), patterns=ALL)
    alerts = group_by_cause(compare(old, results("2.14.1", *left, patterns=ALL)).regressions)
    assert [(alert.cause, len(alert.ops)) for alert in alerts] == [
        ("aten::qr was removed", 2),
        ("overloads for named tensors were removed", 2),
        ("aten::abs lost overloads", 1),
    ]


def test_one_overload_that_was_asked_for_says_nothing_of_its_operator():
    old = results("2.6.0", cell("aten::add.old"), patterns=["aten::add.old"])
    new = replace(results("2.7.1", cell("aten::add.old", "absent")), patterns=old.patterns)
    (alert,) = group_by_cause(compare(old, new).regressions)
    assert alert.cause == "aten::add.old was removed"


def test_an_overload_that_was_widened_succeeds_the_one_that_it_absorbed():
    before = {"aten::sum": "sum(Tensor self) -> T", "aten::sum.d": "sum.d(Tensor self, int d) -> T"}
    after = {"aten::sum": "sum(Tensor self, int? d=None) -> T"}
    old = results("2.6.0", *map(cell, before), patterns=ALL, schemas=before)
    new = results("2.7.1", *map(cell, after), patterns=ALL, schemas=after)
    assert [each.successor for each in compare(old, new).regressions] == ["aten::sum"]


@pytest.mark.parametrize("message", ["cannot make a quint8 tensor", "has no qnnpack engine"])
def test_a_dtype_or_engine_that_is_gone_is_one_alert(message):
    target = "QuantizedCPU", "quint8", "qnnpack"
    old = results("2.6.0", *(cell(op, "ok", *target) for op in ("aten::a", "aten::b")))
    new = results(
        "3.0.0", *(cell(each.op, "absent", *target, message=message) for each in old.cells)
    )
    (alert,) = group_by_cause(compare(old, new).regressions)
    assert alert.cause == message


@pytest.mark.parametrize(
    ("removed", "added", "expected"),
    [
        ("pad(Tensor self, int[] n=[0, 1])", ["pad.n(Tensor self, SymInt[] n)"], "pad.n"),
        (
            "sum.dim(Tensor self, int dim)",
            ["sum.out(Tensor self, int dim, *, Tensor(a!) out)", "sum.d(Tensor self, int? dim)"],
            "sum.d",
        ),
        ("sum.dim(Tensor self, int dim)", ["sum.out(Tensor self, int dim, Tensor(a!) o)"], None),
        ("_add_relu(Tensor self)", ["add_relu(Tensor self)"], "add_relu"),
        ("sin(Tensor self)", ["sinc(Tensor self)"], None),
        ("qr(Tensor self, bool some)", ["linalg_qr(Tensor A, str mode)"], "linalg_qr"),
    ],
)
def test_a_renamed_successor_is_named(removed, added, expected):
    def side(release, *schemas):
        named = {f"aten::{text.partition('(')[0]}": f"aten::{text} -> Tensor" for text in schemas}
        return results(release, STAYS, *map(cell, named), patterns=ALL, schemas=named)

    (regression,) = compare(side("2.6.0", removed), side("2.7.1", *added)).regressions
    assert regression.successor == (expected and f"aten::{expected}")
