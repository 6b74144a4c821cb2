"""A library may have any schema, so the variations are planned for all of PyTorch's."""

import random

import pytest

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.summaries.lone_calls import lone_call
from probe_matrix.checks.summaries.variations import variations
from probe_matrix.core.cell import Target
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record

DRAWN = 60


@pytest.mark.parametrize(
    "target",
    [
        Target("CPU", "float32"),
        Target("CPU", "int64"),
        Target("QuantizedCPU", "quint8"),
        Target("SparseCPU", "float32"),
        Target("NestedTensorCPU", "float32"),
    ],
    ids=str,
)
def test_every_variation_has_a_name_of_its_own_and_is_valid_python(target):
    schemas = Record().schemas("2.14")
    planner = CallPlanner(load_recipes([]), SchemaIndex(schemas), "2.14.1")
    planned, unwritten = 0, []
    for op in random.Random(str(target)).sample(sorted(op for op in schemas if "::" in op), DRAWN):
        try:
            call = CellCall(planner, op, target, 0)
        except NoCall:
            continue
        for check in (Check.VALUES, Check.BACKWARD):
            others = variations(check, call.schema, call.variant.values, target.dtype)
            trials = [*definition_of(check).trials, *others]
            assert len({trial.name for trial in trials}) == len(trials), op
            for trial in trials:
                try:
                    planned += bool(lone_call(call, check, trial).code.call.statements)
                except NoCall as reason:
                    unwritten += [op] if "Python" in str(reason) else []
    assert unwritten == []
    assert planned > 20 * DRAWN
