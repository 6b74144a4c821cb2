"""Which tensors of a CUDA call stay on the CPU. The calls are planned, and need no GPU."""

import pytest

from probe_matrix.calls.binding import specs_in
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import Role
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.cell import Target
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record

RELEASE = "2.14.1"


@pytest.fixture(scope="module")
def planner():
    return CallPlanner(load_recipes(), SchemaIndex(Record().schemas(RELEASE)), RELEASE)


@pytest.mark.parametrize(
    ("op", "names"),
    [
        ("_pack_padded_sequence", {"lengths"}),
        ("_pack_padded_sequence_backward", {"batch_sizes"}),
        ("_pad_packed_sequence", {"batch_sizes"}),
        ("gru.data", {"batch_sizes"}),
        ("lstm.data", {"batch_sizes"}),
        ("rnn_relu.data", {"batch_sizes"}),
        ("rnn_tanh.data", {"batch_sizes"}),
        ("tensor_split.tensor_indices_or_sections", {"tensor_indices_or_sections"}),
        ("_reshape_from_tensor", {"shape"}),
        ("_nested_from_padded", {"cpu_nested_shape_example"}),
        ("_nested_view_from_buffer", {"nested_size", "nested_strides", "offsets"}),
        ("_nested_view_from_buffer_copy", {"nested_size", "nested_strides", "offsets"}),
        ("_foreach_addcdiv.Tensor", {"scalars"}),
        ("_foreach_addcmul_.Tensor", {"scalars"}),
        ("randint_like.Tensor", {"high"}),
        ("_cudnn_ctc_loss", {"targets"}),
        ("ctc_loss.Tensor", {"input_lengths", "target_lengths"}),
        ("_ctc_loss.Tensor", set()),
        ("_ctc_loss.Tensor_out", set()),
        ("_ctc_loss_backward.Tensor", set()),
    ],
)
def test_exactly_these_arguments_stay_on_the_host(planner, op, names):
    values = planner.variants(f"aten::{op}", Target("CUDA"))[0].values
    on_host = {
        name
        for name, value in values.items()
        for made in specs_in(value)
        if made.device == "cpu" and made.role is not Role.CARRIER
    }
    assert on_host == names
