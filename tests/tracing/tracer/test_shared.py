"""The parts that the tracer shares with mend."""

import subprocess
import sys
from collections import defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch

from probe_matrix import check_model
from probe_matrix.tracing.tracer.shared.roles import StackRole, is_inside, plays
from probe_matrix.tracing.tracer.shared.trees import (
    leaves,
    map_leaves,
    model_items,
    named_leaves,
    update_tensors,
)
from support.checking import quantized

Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class Output:
    scores: object


@plays(StackRole.REPAIRS)
def repairing(call):
    return call()


def test_a_role_holds_only_in_its_own_thread_and_until_its_function_ends():
    def here_and_in_another_thread():
        with ThreadPoolExecutor(1) as pool:
            return is_inside(StackRole.REPAIRS), pool.submit(is_inside, StackRole.REPAIRS).result()

    assert repairing(here_and_in_another_thread) == (True, False)
    assert not repairing(lambda: is_inside(StackRole.MENDS))
    with pytest.raises(ZeroDivisionError):
        repairing(lambda: 1 / 0)
    assert not is_inside(StackRole.REPAIRS)


def test_a_failure_is_left_to_whoever_repairs_it():
    def exp_or_in_float(q):
        try:
            return q.exp()
        except NotImplementedError:
            return q.dequantize().exp()

    q = quantized(torch.rand(2))
    assert [failure.op for failure in check_model(exp_or_in_float, q).failures] == ["aten::exp"]
    assert check_model(lambda q: repairing(lambda: exp_or_in_float(q)), q).ok


def test_only_a_walk_over_a_models_values_opens_a_dataclass():
    output = Output([3])
    tree = (1, {"a": [2]}, output)
    assert leaves(tree) == [1, 2, output]
    assert leaves(tree, model_items) == [1, 2, 3]
    assert dict(named_leaves(tree)) == {"[0]": 1, "[1]['a'][0]": 2, "[2]['scores'][0]": 3}


def test_mapping_keeps_each_containers_class_and_changes_none():
    counts = defaultdict(int, a=1)
    changed = map_leaves(str, [Pair(counts, 2)])
    assert changed == [({"a": "1"}, "2")]
    assert (type(changed[0]), changed[0].first.default_factory) == (Pair, int)
    assert counts == {"a": 1}


def test_updating_reaches_into_a_frozen_dataclass():
    output = Output(Pair(torch.ones(()), "label"))
    assert update_tensors(float, output) is output
    assert [type(value) for value in output.scores] == [float, str]


def test_what_a_script_needs_before_it_imports_torch_imports_none():
    code = "import sys, probe_matrix.tracing.tracer.script; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
