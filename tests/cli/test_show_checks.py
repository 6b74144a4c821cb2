"""What `show` and `support` say of checks, in a record whose oldest releases have none."""

import json

import pytest

from probe_matrix import Check, InputError, Outcome, support
from probe_matrix.store.files import write_results
from probe_matrix.store.record import Record
from support.results import cell, checks, command, results

FLIP = {
    "2.1.2": (),
    "2.2.2": (),
    "2.3.1": checks(values="passed: agrees with PyTorch's decomposition"),
    "2.4.1": checks(values="passed", per_channel="fails: old words"),
    "2.5.1": checks(values="passed", empty="passed", per_channel="fails: no \x1b[0m strides"),
}


@pytest.fixture(autouse=True)
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path / "record"))
    for release, made in FLIP.items():
        cells = [
            cell("aten::flip", "ok", "QuantizedCPU", "quint8", checks=made),
            cell("aten::sin", checks=made and checks(values="wrong: 3 of 4 differ")),
            cell("aten::rand_like", checks=made and checks(values="skipped: it is random")),
            cell("aten::qr", "refused"),
        ]
        Record().store(results(release, *cells))


def shown(capsys, *arguments):
    code, out, err = command(capsys, "show", *arguments)
    assert (code, err) == (0, "")
    return out


def table(capsys, *arguments):
    return shown(capsys, *arguments).partition("\n\n")[0].splitlines()


def test_a_fault_does_not_seem_to_begin_in_the_first_release_that_was_checked(capsys):
    assert table(capsys, "flip")[2:] == [
        "  QuantizedCPU  quint8  2.1-2.2   ok (not checked)",
        "                        2.3       ok, right result (per-channel not checked)",
        "                        2.4-2.5   ok, but not on per-channel tensors",
    ]


def test_a_skipped_check_does_not_read_as_passed(capsys):
    assert table(capsys, "rand_like")[2:] == ["  CPU  float32  2.1-2.5   ok (not checked)"]


def test_a_list_has_the_caveats(capsys):
    assert table(capsys, "--status", "ok")[1:] == [
        "aten::flip       QuantizedCPU  quint8   ok, but not on per-channel tensors",
        "aten::rand_like  CPU           float32  ok (not checked)",
        "aten::sin        CPU           float32  ok, but wrong result",
    ]


def test_a_filter_on_checks_keeps_every_release_of_what_it_finds(capsys):
    assert table(capsys, "flip", "--outcome", "failed")[1:] == [
        "  key           dtype   check        releases  outcome",
        "  QuantizedCPU  quint8  per-channel  2.1-2.3   not checked",
        "                                     2.4-2.5   fails",
    ]


def test_one_release_gives_each_message_as_text(capsys):
    assert table(capsys, "--outcome", "Wrong,fails") == [
        "operator    key           dtype    check        outcome",
        r"aten::flip  QuantizedCPU  quint8   per-channel  fails: no \x1b[0m strides",
        "aten::sin   CPU           float32  values       wrong: 3 of 4 differ",
    ]
    assert len(table(capsys, "flip", "--torch", "2.5", "--check", "all")) == 4


def test_the_check_and_the_outcome_have_to_match_together(capsys):
    found = json.loads(shown(capsys, "--check", "values", "--outcome", "failed", "--json"))
    assert [(it["op"], it["checks"]) for it in found["cells"]] == [
        (
            "aten::sin",
            {"values": {"outcome": "wrong", "message": "3 of 4 differ", "reason": "other-form"}},
        )
    ]


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        (["--torch=2.2", "--outcome=wrong"], "That was not checked in torch 2.2.2, so nothing is"),
        (["sin", "--check=backward"], "That was not checked in 5 releases"),
        (["qr", "--check=values"], "Only a call that ran is checked"),
        (["flip", "--outcome=wrong"], "they have: passed, fails. Not checked: 2 other releases."),
    ],
)
def test_finding_nothing_is_not_called_passing(capsys, arguments, answer):
    assert answer in shown(capsys, *arguments)


def test_results_of_ones_own(capsys, tmp_path):
    own = results("2.6.0", cell("my::op", checks=checks(backward="crash")), cell())
    write_results(own, tmp_path / "r.json")
    found = table(capsys, "--results", tmp_path / "r.json", "--check", "backward")
    assert found[1:] == ["my::op    CPU  float32  backward  crash"]
    assert "they have: crash" in shown(capsys, "--results", tmp_path / "r.json", "--outcome=wrong")


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--check=valeus", "did you mean values"),
        ("--check=none", "name a check"),
        ("--outcome=worng", "did you mean wrong"),
        ("--outcome=", "name an outcome"),
    ],
)
def test_mistakes_exit_2(capsys, option, cause):
    code, _, err = command(capsys, "show", option)
    assert (code, cause in err) == (2, True)


def test_checks_divide_a_span_without_changing_the_spans():
    (history,) = support("flip")
    (span,) = history.spans
    assert (span.label, span.verdict) == ("2.1-2.5", "ok")
    assert [(it.label, it.checked, it.caveats) for it in span.checks] == [
        ("2.1-2.2", False, []),
        ("2.3", True, []),
        ("2.4", True, ["not on per-channel tensors"]),
        ("2.5", True, ["not on per-channel tensors"]),
    ]
    assert span.checks[2].check("per_channel").message == "old words"
    assert support("qr")[0].spans[0].checks == ()


def test_a_history_tells_not_checked_from_passed():
    (history,) = support("sin")
    assert str(history).endswith("2.1-2.2 ok (not checked); 2.3-2.5 ok, but wrong result")
    assert [history.caveats(it) for it in ("2.2", "2.3", "9.9")] == [None, ["wrong result"], None]
    assert [history.outcome(Check.VALUES, it) for it in ("2.2", "2.3.1")] == [None, Outcome.WRONG]
    assert support("flip")[0].caveats("2.3") == []
    assert support("rand_like")[0].caveats("2.5") is None
    with pytest.raises(InputError, match="did you mean values"):
        history.outcome("valeus", "2.2")
