"""The formulas of probes/references. tests/worker/test_earned.py runs them against real kernels."""

import pytest
import torch

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.experiments import plan_experiment
from probe_matrix.checks.formulas import Uncovered
from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.trial import Basis, Trial
from probe_matrix.core.cell import Target
from probe_matrix.core.opnames import base_name, select_ops
from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.worker import compat
from probe_matrix.worker.discovery import python_schemas


@pytest.fixture(scope="module")
def planner():
    recipes, schemas = load_recipes([]), compat.discover()
    schemas.update(python_schemas(recipes, SchemaIndex(schemas)))
    return CallPlanner(recipes, SchemaIndex(schemas), torch.__version__)


def reference_of(planner, op, **arguments):
    call = CellCall(planner, op, Target(), 0)
    trial = Trial(arguments=tuple(arguments.items()))
    return plan_experiment(call, definition_of(Check.VALUES), trial, Basis.NUMPY).reference


def test_every_name_is_a_call_that_one_of_its_formulas_fits(planner):
    schemas = planner.schema_index.schemas
    by_base = {}
    for op in schemas:
        by_base.setdefault(base_name(op), []).append(op)
    entries = [it for it in planner.indexes[0].json if "formulas" in it.get("checks", {})]

    def has_formula(op):
        try:
            return bool(reference_of(planner, op).compiled())
        except NoCall:
            return False

    names = [name for entry in entries for name in entry["ops"]]
    idle = [
        it for it in names if not any(map(has_formula, by_base.get(it) or select_ops(it, schemas)))
    ]
    assert len(names) > 600
    assert idle == []


def test_a_formula_that_would_ignore_an_argument_is_not_used(planner):
    assert "np.histogram" in reference_of(planner, "aten::histogram.bin_ct").call.source()
    with pytest.raises(Uncovered):
        reference_of(planner, "aten::histogram.bin_ct", range=(0.0, 0.5))


def test_each_overload_gets_the_formula_for_its_arguments(planner):
    assert "np.max(x)" in reference_of(planner, "aten::max").call.source()
    assert "np.argmax" in reference_of(planner, "aten::max.dim").call.source()
    assert "np.maximum" in reference_of(planner, "aten::max.other").call.source()


def test_a_users_recipe_cannot_hold_a_formula(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("- {ops: sin, checks: {formulas: 'print(1)'}}")
    with pytest.raises(InputError, match="formulas"):
        load_recipes([path])
