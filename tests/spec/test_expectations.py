"""`expect` rules, against cells that were not run on their device."""

import pytest

from probe_matrix.spec.matrix import load_matrix
from support.methods import WAYS, known
from support.results import environment

TRIED = [way for way in WAYS if way.startswith(("dry", "listed"))]
FAILING = {"dry-missing", "dry-inner", "dry-refused", "dry-crash", "listed-not"}


@pytest.fixture
def breaches(tmp_path):
    def breaches(rule):
        (tmp_path / "m.yaml").write_text(f"operators: qr\nexpect: [{rule}]")
        matrix, found = load_matrix(tmp_path / "m.yaml"), {}
        for way in TRIED:
            expectation = matrix.expectation(known(way), environment())
            lines = matrix.check_breaches(known(way), environment())
            found[way] = (expectation and expectation.breach(known(way))) or "".join(lines)
        return {way: text for way, text in found.items() if text}

    return breaches


@pytest.mark.parametrize("rule", ["ok", "registered", "{checks: {values: passed}}"])
def test_a_rejected_call_breaks_a_rule_and_one_without_a_verdict_does_not(breaches, rule):
    assert set(breaches(rule)) == FAILING


def test_a_breach_says_how_it_is_known(breaches):
    assert breaches("ok")["dry-refused"].endswith("found refused in aten::qr (dry-run)")
    assert breaches("ok")["listed-not"].endswith("(declared)")


def test_an_accepted_call_has_found_its_kernels_but_a_gpu_may_still_refuse_it(breaches):
    assert {"dry-own", "dry-resolved"} <= set(breaches("no-kernel"))
    assert {"dry-own", "dry-resolved", "dry-read-back", "listed"}.isdisjoint(breaches("refused"))
