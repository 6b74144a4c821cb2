"""Dry runs and PyTorch's own lists, against each other and against cells found in other ways."""

from itertools import product

import pytest

from probe_matrix.compare.baseline import updated
from probe_matrix.compare.causes import cause_of
from probe_matrix.compare.comparison import compare
from probe_matrix.compare.rules import judge
from probe_matrix.output.ci import annotation_lines, junit, markdown
from probe_matrix.output.diff import document, terminal_lines
from probe_matrix.store.files import read_results, write_results
from support.methods import WAYS, known
from support.results import environment, results

DRY = [way for way in WAYS if way.startswith("dry")]
ACCEPTED = ["dry-own", "dry-resolved"]
DERIVED = ["own", "resolved", "composite", "missing", "inferred"]
LISTED, DECLARED = ["listed", "listed-not"], ["declared", "undeclared"]


def kind(old, new):
    ruling = judge(known(old), known(new), environment())
    return ruling and ruling.kind


def judged(wanted, olds, news):
    return {(old, new) for old, new in product(olds, news) if kind(old, new) == wanted}


def comparison(old, new):
    return compare(results("2.13.0", known(old)), results("2.14.1", known(new)))


def test_the_first_dry_run_alerts_only_for_a_kernel_that_is_gone():
    assert judged("regression", DERIVED, DRY) == {
        ("own", "dry-missing"),
        ("resolved", "dry-missing"),
    }
    assert judged("gain", DERIVED, DRY) == set()
    assert judged(None, DERIVED, DRY) == {("missing", "dry-missing")}


def test_deriving_after_a_dry_run_alerts_only_for_a_kernel_that_is_gone():
    assert judged("regression", DRY, DERIVED) == {
        ("dry-own", "missing"),
        ("dry-own", "inferred"),
        ("dry-read-back", "missing"),
    }
    assert judged("gain", DRY, DERIVED) == set()


def test_between_two_dry_runs_a_call_has_to_stay_accepted():
    failures = ["dry-missing", "dry-inner", "dry-refused", "dry-crash", "dry-raised", "dry-died"]
    failures.append("absent")
    every = [*DRY, "absent"]
    assert judged("regression", ACCEPTED, every) == set(product(ACCEPTED, failures))
    assert judged("gain", every, every) == set(product(failures, ACCEPTED))


def test_a_dry_run_does_not_overrule_a_gpu():
    executed = ["ok", "refused", "lost-worker"]
    assert judged("regression", executed, DRY) == {("ok", "dry-missing")}
    assert judged("gain", executed, DRY) == set()
    assert judged("regression", DRY, executed) == set()


def test_a_build_without_cuda_is_no_regression_from_a_dry_run():
    assert {kind(old, new) for old in DRY for new in ("not-built", *DECLARED)} <= {"change", None}


def test_gaining_or_losing_the_lists_alerts_only_for_a_kernel_that_is_gone():
    others = [*DECLARED, "not-built", "ok", "refused"]
    pairs = [*product(others, LISTED), *product(LISTED, others), LISTED, LISTED[::-1]]
    alerts = {
        pair: kind(*pair) for pair in map(tuple, pairs) if kind(*pair) not in ("change", None)
    }
    assert alerts == {("listed", "undeclared"): "regression"}
    assert (kind("listed", "absent"), kind("absent", "listed")) == ("regression", "gain")


def test_a_warning_that_only_a_call_can_give_is_not_new():
    warned = known("dry-missing", warnings=("qr is deprecated",))
    assert judge(known("missing"), warned, environment()) is None
    assert judge(known("dry-missing"), warned, environment()).warning


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ("dry-refused", "refused: \"qr_cuda\" not implemented for 'BFloat16'"),
        ("dry-raised", "aten::qr raises RuntimeError"),
        ("dry-died", "aten::qr crashes with SIGSEGV"),
    ],
)
def test_every_output_says_that_it_was_a_dry_run(new, cause):
    found = comparison("dry-own", new)
    assert cause_of(found.regressions[0]) == cause
    for text in (terminal_lines(found), annotation_lines(found), [markdown(found)], [junit(found)]):
        assert "accepted (dry-run)" in "\n".join(text)
    [entry] = document(found)["regressions"]
    assert (entry["old_evidence"], entry["evidence"]) == ("dry-run", "dry-run")


def test_a_gate_that_cannot_see_a_rejected_call_says_so():
    for new in ("own", "not-built"):
        [note] = comparison("dry-own", new).gaps
        assert "dry run in torch 2.13.0, but only derived in torch 2.14.1: 1 cell" in note
    [note] = comparison("own", "dry-own").gaps
    assert "dry run in torch 2.14.1, but only derived in torch 2.13.0" in note
    for pair in (("dry-own", "dry-own"), ("dry-own", "absent"), ("dry-own", "ok"), ("own", "own")):
        assert comparison(*pair).gaps == []


def after_update(old, new):
    [cell] = updated(results("2.14.1", known(old)), results("2.14.1", known(new))).cells
    return cell._replace(environment="")


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        *product(
            ["ok", "refused"], ["dry-own", "dry-refused", "dry-inner", "dry-raised", "listed"]
        ),
        *product(["dry-own", "dry-refused"], ["own", "composite", "not-built", "lost-worker"]),
        ("dry-resolved", "missing"),
        ("dry-missing", "missing"),
        ("dry-read-back", "own"),
        ("own", "dry-raised"),
        *product(LISTED, ["declared", "not-built"]),
    ],
)
def test_an_update_keeps_the_better_evidence(better, worse):
    assert after_update(better, worse) == after_update(worse, better) == known(better)


def test_an_update_settles_every_regression():
    for old, new in judged("regression", WAYS, WAYS):
        assert after_update(old, new) == known(new), (old, new)


@pytest.mark.parametrize("name", ["results.json", "2.14.1.jsonl.xz"])
def test_every_kind_of_cell_survives_a_file(name, tmp_path):
    cells = [known(way, f"aten::op{number}") for number, way in enumerate(WAYS)]
    written = results("2.14.1", *cells)
    write_results(written, tmp_path / name)
    assert set(read_results(tmp_path / name).cells) == set(written.cells)
