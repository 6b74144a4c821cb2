"""`checks:` in a matrix: which checks to make, and what its rules expect of them."""

import re

import pytest

from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.matrix import load_matrix
from support.results import cell, checks, environment

FLIP = cell(
    "aten::flip",
    key="QuantizedCPU",
    dtype="quint8",
    checks=checks(values="passed", empty="skipped: no size", per_channel="fails: no strides\nat"),
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text):
        (tmp_path / "m.yaml").write_text(f"operators: flip\n{text}")
        matrix = load_matrix("m.yaml")
        matrix.require_expected_checks()
        return matrix

    return load


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("", ALL_CHECKS),
        ("checks:", ALL_CHECKS),
        ("checks: All", ALL_CHECKS),
        ("checks: true", ALL_CHECKS),
        ("checks: None", ()),
        ("checks: off", ()),
        ("checks: []", ()),
        ("check: values", ("values",)),
        ("checks: Per_Channel, values, values", ("values", "per-channel")),
        ("checks:\n- non contiguous\n- backward", ("backward", "non-contiguous")),
    ],
)
def test_checks_as_people_type_them(load, text, chosen):
    assert load(text).checks == chosen


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            "checks:\n- values\n- bakward",
            "m.yaml:4: unknown check 'bakward'; did you mean backward",
        ),
        ("checks: [none, values]", "m.yaml:2: 'none' cannot be combined"),
        ("checks: {values: passed}", "put their outcomes under `expect`"),
        ("expect: {checks: {valeus: passed}}", "m.yaml:2: unknown check 'valeus'; did you mean"),
        ("expect: {checks: {values: ok}}", "unknown outcome 'ok'; choose from passed, wrong"),
        ("expect: {checks: {values: []}}", "name the outcome that is expected"),
        ("expect: {checks: {}}", "name a check and its outcome"),
        ("expect: {checks: {csc: passed, CSC: wrong}}", "'CSC' is given twice"),
        ("expect: {status: refused, checks: values}", "only a call that ran is checked"),
        ("expect: {failed_op: add, checks: values}", "the field 'status' is missing"),
        ("exclude: {checks: values}", "unknown field 'checks'"),
        (
            "checks: values\nexpect: {checks: backward}",
            "m.yaml:3: this rule names the check backward, which the run does not make "
            "(its checks: values)",
        ),
        ("checks: none\nexpect: {checks: {all: passed}}", "(its checks: none)"),
    ],
)
def test_a_mistake_names_its_line_and_cause(load, text, complaint):
    with pytest.raises(InputError) as caught:
        load(text)
    assert complaint in str(caught.value)


def test_a_breach_gives_the_cell_the_rule_and_what_happened(load):
    matrix = load("expect: {checks: {values: passed, per-channel: [passed, skipped]}}")
    assert matrix.check_breaches(FLIP, environment()) == [
        "aten::flip on QuantizedCPU with quint8: expected per-channel to be passed or skipped "
        "(m.yaml:2), found fails: no strides at"
    ]


@pytest.mark.parametrize(
    ("rules", "found", "breaches"),
    [
        ("ok", FLIP, 0),
        ("{checks: [values, per-channel]}", FLIP, 1),
        ("{checks: {per-channel: failed}}", FLIP, 0),
        ("{checks: {per-channel: wrong}}", FLIP, 1),
        ("{keys: CPU, checks: per-channel}", FLIP, 0),
        # Neither a skipped check nor one that was not made has passed.
        ("{checks: [empty, signed]}", FLIP, 2),
        ("{checks: {empty: skip, signed: skipped}}", FLIP, 0),
        # Quantized tensors have no gradient and no CSC form.
        ("{checks: [backward, csc]}", FLIP, 0),
        ("{checks: {all: [passed, skipped]}}", FLIP, 1),
        ("{checks: {per-channel: fails, all: [passed, skipped]}}", FLIP, 0),
        # An exception replaces only what it names.
        ("[{checks: [empty, per-channel]}, {op: flip, checks: {per-channel: fails}}]", FLIP, 1),
        ("[{checks: per-channel}, {op: flip, status: ok}]", FLIP, 1),
        # A call that stops running must not slip through a rule on its checks.
        ("{checks: [values, empty]}", cell(status="refused"), 1),
        ("{checks: {values: [passed, skipped]}}", cell(status="refused"), 0),
        ("[{checks: values}, {op: add, status: refused}]", cell(status="refused"), 0),
        ("{checks: values}", cell(status="registered", key="CUDA"), 0),
    ],
)
def test_rules_on_checks(load, rules, found, breaches):
    assert len(load(f"expect: {rules}").check_breaches(found, environment())) == breaches


def test_a_rule_on_checks_leaves_an_earlier_status_in_force(load):
    matrix = load("expect: [ok, {checks: {values: [passed, skipped]}}]")
    refused = cell(status="refused")
    assert "expected ok" in matrix.expectation(refused, environment()).breach(refused)


WRONG = cell("aten::flip", checks=checks(values="passed", empty="wrong: off", fake="wrong"))


@pytest.mark.parametrize(
    ("rules", "unaccepted"),
    [
        ("ok", ["empty", "fake"]),
        ("{status: [ok, refused]}", ["empty", "fake"]),
        ("{status: ok, checks: values}", ["empty", "fake"]),
        ("[ok, {op: flip, checks: {empty: wrong}}]", ["fake"]),
        ("[{checks: {all: [passed, skipped, failed]}}, ok]", []),
        ("{keys: Meta, status: ok}", []),
        ("{checks: values}", []),
    ],
)
def test_ok_rules_out_a_wrong_result_that_no_rule_names(load, rules, unaccepted):
    breaches = load(f"expect: {rules}").check_breaches(WRONG, environment())
    assert re.findall(r"in the check (\w+)", " ".join(breaches)) == unaccepted


@pytest.mark.parametrize("op", ["aten::flip", "aten::add.Tensor", "torch.nn.Dropout(train)"])
def test_the_rule_that_a_breach_suggests_accepts_it_and_nothing_else(load, op):
    wrong = WRONG._replace(op=op)
    *said, advice = load("expect: ok").check_breaches(wrong, environment())
    assert said[0].endswith(
        "expected ok (m.yaml:2), but wrong result on empty tensors, in the check empty: off"
    )
    matrix = load(f"expect:\n- ok\n{advice.partition('`expect`: ')[2]}")
    assert matrix.check_breaches(wrong, environment()) == []
    assert matrix.check_breaches(wrong._replace(dtype="float64"), environment())
    assert matrix.check_breaches(wrong._replace(checks=checks(values="wrong")), environment())


def test_a_rule_that_only_accepts_a_failure_needs_no_check_to_be_made(load):
    load("checks: none\nexpect: {checks: {all: [passed, skipped, failed]}}")
    with pytest.raises(InputError, match="which the run does not make"):
        load("checks: none\nexpect: {checks: {all: [passed, skipped]}}")
