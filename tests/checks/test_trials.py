"""A library may have any schema, so its trials are planned for those of PyTorch's operators."""

import random

import pytest

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.experiments import plan_experiment, references_of, why_not_made
from probe_matrix.checks.registry import ALL_CHECKS, Check, applies, definition_of
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.summaries.lone_calls import lone_call, summarised_trials
from probe_matrix.core.cell import Target
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record

DRAWN = 30
TARGETS = [
    Target("CPU", "float32"),
    Target("CPU", "int64"),
    Target("QuantizedCPU", "quint8"),
    Target("SparseCPU", "float32"),
    Target("NestedTensorCPU", "float32"),
]


@pytest.fixture(scope="module")
def planner():
    return CallPlanner(load_recipes([]), SchemaIndex(Record().schemas("2.14")), "2.14.1")


@pytest.mark.parametrize("is_of_library", [False, True])
@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_every_trial_has_a_name_of_its_own_and_is_valid_python(planner, target, is_of_library):
    planned, unwritten = 0, []
    for op in random.Random(str(target)).sample(sorted(planner.schema_index.schemas), DRAWN):
        try:
            call = CellCall(planner, op, target, 0)
        except NoCall:
            continue
        call.is_of_library = is_of_library
        for check in ALL_CHECKS:
            definition = definition_of(check)
            if not applies(check, target.key, target.dtype) or why_not_made(call, definition):
                continue
            trials = call.trials(definition)
            assert len({trial.name for trial in trials}) == len(trials), (op, check)
            try:
                for trial in summarised_trials(call, check)[-1:]:
                    lone_call(call, check, trial)
                for trial in trials:
                    for basis in references_of(call, definition, trial)[-1:]:
                        experiment = plan_experiment(call, definition, trial, basis)
                        planned += bool(experiment.actual.compiled().call.statements)
            except NoCall as reason:
                unwritten += [op] if "in Python" in str(reason) else []
    assert unwritten == []
    assert planned > 5 * DRAWN


def trials_of(planner, op, check):
    call, definition = CellCall(planner, op, Target(), 0), definition_of(check)
    return [] if why_not_made(call, definition) else call.trials(definition)


def test_a_private_operator_gets_only_what_its_callers_give_it(planner):
    assert {it.name.split("-")[0] for it in trials_of(planner, "aten::_softmax", Check.SHAPES)} <= {
        "sample"
    }
    assert "dim=-1" not in {it.name for it in trials_of(planner, "aten::_softmax", Check.OPTIONS)}
    assert "dim=-1" in {it.name for it in trials_of(planner, "aten::softmax.int", Check.OPTIONS)}
    # `pdist` makes its input contiguous before it calls this one.
    assert not trials_of(planner, "aten::_pdist_forward", Check.NON_CONTIGUOUS)
    assert trials_of(planner, "aten::pdist", Check.NON_CONTIGUOUS)


def test_strides_are_tried_on_out_on_weights_and_on_indices(planner):
    def names(op):
        return {it.name for it in trials_of(planner, op, Check.NON_CONTIGUOUS)}

    assert {"out-transposed", "out-gaps", "later-transposed"} <= names("aten::add.out")
    assert "dense-transposed" in names("aten::linear")
    assert "dense-gaps" in names("aten::index_select")
