"""Older files number the experiment that failed. Their messages say which reference that was."""

import pytest

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.definitions import values
from probe_matrix.checks.experiments import experiment_behind
from probe_matrix.checks.references import describe
from probe_matrix.checks.registry import Check
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.trial import Trial
from probe_matrix.core.cell import Target
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record

RELEASE = "2.14.1"


@pytest.fixture(scope="module")
def planner():
    return CallPlanner(load_recipes([]), SchemaIndex(Record().schemas(RELEASE)), RELEASE)


def test_every_wrong_result_of_the_record_leads_to_the_reference_that_it_names(planner):
    named = []
    for cell in Record().load(RELEASE).cells:
        if not cell.failed_checks:
            continue
        if cell.recipe != planner.recipe_digest(cell.op, cell.id.target.key):
            continue
        call = CellCall(planner, cell.op, cell.id.target, cell.variant)
        for result in cell.failed_checks:
            _, basis = experiment_behind(call, result)
            if result.message.startswith("compared with"):
                named.append(basis)
                assert result.message.startswith(f"compared with {describe(call, basis)},"), cell
    assert len(set(named)) >= 4


@pytest.mark.parametrize(
    ("op", "target", "check", "number", "trial", "reference"),
    [
        ("aten::sin", Target(), "values", 0, "plain", "wider"),
        ("aten::sin", Target(), "values", 3, "large", "decomposition"),
        ("aten::sin", Target(), "backward", 4, "first", "none"),
        ("aten::sin", Target("CPU", "int64"), "signed", 2, "large", "decomposition"),
        ("aten::sin", Target("CUDA"), "values", 2, "large", "cpu"),
        ("aten::sin", Target("CUDA"), "values", 4, "plain", "decomposition"),
        ("aten::sin", Target("SparseCPU"), "extremes", 5, "limits", "wider-in-layout"),
        ("aten::sin", Target(), "non-contiguous", 2, "gaps", "plain"),
        ("quantized::add", Target("QuantizedCPU", "quint8"), "values", 1, "large", "counterpart"),
    ],
)
def test_a_number_keeps_its_meaning_when_a_check_gains_a_trial(
    planner, monkeypatch, op, target, check, number, trial, reference
):
    monkeypatch.setattr(values.CHECK, "trials", (Trial(name="new"), *values.CHECK.trials[::-1]))
    call = CellCall(planner, op, target, 0)
    numbered = CheckResult(Check(check), Outcome.WRONG, variant=number)
    named = CheckResult(Check(check), Outcome.WRONG, trial=trial, reference=reference)
    for result in (numbered, named):
        found, basis = experiment_behind(call, result)
        assert (found.name, basis) == (trial, reference)


@pytest.mark.parametrize("stored", [{"variant": 99}, {"variant": -1}, {"trial": "gone"}])
def test_an_experiment_that_no_longer_exists_has_no_script(planner, stored):
    with pytest.raises(NoCall, match="another recipe"):
        experiment_behind(
            CellCall(planner, "aten::sin", Target(), 0),
            CheckResult(Check.VALUES, Outcome.WRONG, **stored),
        )
