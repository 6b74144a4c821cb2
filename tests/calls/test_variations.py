"""A library may have any schema, so the variations are planned for all of PyTorch's."""

import contextlib
import random

import pytest

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.experiments import ExperimentPlanner
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.cell import Target
from probe_matrix.core.checks import Check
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
    planned = 0
    for op in random.Random(str(target)).sample(sorted(op for op in schemas if "::" in op), DRAWN):
        try:
            plans = ExperimentPlanner(planner, op, target, 0)
        except NoCall:
            continue
        plans.is_of_library = True
        for check in (Check.VALUES, Check.BACKWARD):
            trials = plans.trials(check)
            assert len({trial.name for trial in trials}) == len(trials), op
            for trial in trials:
                with contextlib.suppress(NoCall):
                    side = plans.lone_call(check, trial).side
                    lines = [it.source() for _, it in side.steps] + [side.call.source()]
                    compile("\n".join(lines), op, "exec")
                    planned += 1
    assert planned > 20 * DRAWN
