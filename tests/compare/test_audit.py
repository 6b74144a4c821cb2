import pytest

from probe_matrix.compare.audit import Audit, Claim
from support.results import cell

MISSING = cell(status="no-kernel", key="CUDA", evidence="dispatcher")
INFERRED = cell(status="no-kernel", key="CUDA", evidence="inferred", failed_op="aten::inner")
OWN = cell(status="registered", key="CUDA", kernel="own")
RESOLVED = cell(status="registered", key="CUDA", kernel="resolved", evidence="inferred")
ACCEPTED = cell(status="registered", key="CUDA", kernel="own", evidence="dry-run")
REJECTED = cell(status="refused", key="CUDA", evidence="dry-run", message="not for Float")


@pytest.mark.parametrize(
    ("derived", "executed", "is_right", "objects"),
    [
        (MISSING, {"status": "no-kernel"}, True, False),
        (MISSING, {"status": "ok"}, False, True),
        (INFERRED, {"status": "refused"}, True, False),
        (INFERRED, {"status": "ok"}, False, True),
        (OWN, {"status": "no-kernel", "failed_op": "aten::inner"}, True, False),
        (OWN, {"status": "no-kernel"}, False, True),
        (RESOLVED, {"status": "ok"}, True, False),
        (RESOLVED, {"status": "ok", "fallback": "cpu"}, False, False),
        (ACCEPTED, {"status": "ok"}, True, False),
        (ACCEPTED, {"status": "refused"}, False, True),
        (ACCEPTED, {"status": "crash"}, False, True),
        (REJECTED, {"status": "no-kernel"}, True, False),
        (REJECTED, {"status": "ok"}, False, True),
    ],
)
def test_what_contradicts_a_derived_cell(derived, executed, is_right, objects):
    audit = Audit([derived], [cell(key="CUDA", **executed)])
    assert [(score.compared, score.right) for score in audit.scores.values()] == [(1, is_right)]
    assert len(audit.contradictions()) == (not is_right)
    assert bool(list(audit.objections())) is objects


def test_a_call_without_a_verdict_confirms_nothing():
    audit = Audit([INFERRED], [cell(status="inconclusive", key="CUDA")])
    assert audit.total(Claim.INFERRED).compared == 0
    assert list(audit.objections()) == ["no derived cell could be compared with an executed one"]


def test_the_dry_run_and_the_derived_cell_of_one_call_are_scored_apart():
    audit = Audit([OWN, REJECTED], [cell(key="CUDA")])
    assert {claim: it.right for (_, claim), it in audit.scores.items()} == {
        Claim.OWN: 1,
        Claim.REJECTED: 0,
    }
    assert audit.contradictions()[0].endswith("but ok: not for Float")


@pytest.mark.parametrize(
    "claim",
    [cell(status="inconclusive", key="CUDA", evidence="dry-run"), REJECTED._replace(recipe="new")],
)
def test_a_dry_run_without_a_verdict_or_with_other_arguments_claims_nothing(claim):
    assert Audit([claim], [cell(key="CUDA")]).scores == {}


def test_a_rehearsal_confirms_nothing():
    assert Audit([MISSING], [REJECTED]).scores == {}
