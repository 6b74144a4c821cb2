import pytest
import torch

from probe_matrix import check_model
from probe_matrix.tracing.tracer.events import decode, encode
from support.checking import quantized

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.ones(2, 2, 4, 4)
EYE = torch.eye(4)


def inputs_of(op, function, *arguments):
    report = check_model(function, *arguments)
    assert report.error is None
    return [need.inputs for need in report.operators if need.op == op]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: X, ()),
        (lambda: X[:, :, ::2], ("non-contiguous",)),
        (lambda: X.contiguous(memory_format=torch.channels_last), ("channels-last",)),
        (lambda: X[:0], ("empty",)),
        (lambda: quantized(X), ()),
        (
            lambda: torch.quantize_per_channel(
                X, torch.ones(2), torch.zeros(2).long(), 0, torch.qint8
            ),
            ("per-channel",),
        ),
        (lambda: EYE.to_sparse(), ()),
        (lambda: torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], (2,)), ("uncoalesced",)),
        (lambda: EYE.to_sparse(1), ("hybrid",)),
        (lambda: EYE.to_sparse_csr(), ()),
        (lambda: X.to_sparse_csr(), ("batched",)),
        (lambda: X[0].to_sparse_csr(dense_dim=1), ("hybrid",)),
        (lambda: EYE.to_sparse_csc(), ("csc",)),
        (lambda: EYE.to_sparse_bsr((2, 2)), ("bsr",)),
        (lambda: EYE.to_mkldnn(), ()),
        (lambda: torch.nested.nested_tensor([EYE, EYE[:2]]), ()),
    ],
)
def test_each_kind_of_input_is_noted(make, expected):
    tensor = make()
    assert inputs_of("aten::clone", lambda: tensor.clone()) == [expected]


def test_a_later_call_from_the_same_line_is_noted_if_its_input_is_of_another_kind():
    a, b = quantized(X), torch.quantize_per_tensor(X, 0.5, 0, torch.quint8)

    def join():
        return [torch.cat([a, other]) for other in (a, b, b)]

    assert inputs_of("aten::cat", join) == [(), ("mixed-scales",)]
    assert inputs_of("aten::exp", lambda: [it.exp() for it in (EYE, EYE.t())]) == [
        (),
        ("non-contiguous",),
    ]


def test_neither_an_out_tensor_nor_what_a_call_leaves_behind_is_input():
    assert inputs_of("aten::exp.out", lambda: torch.exp(X, out=torch.empty(0))) == [()]
    assert inputs_of("aten::t_", lambda: torch.ones(2, 3).t_()) == [()]


def test_only_a_call_that_a_backward_pass_went_through_took_part_in_it():
    def train(x):
        for step in range(2):
            loss, _ = x.exp().sum(), x.sin()
            if step:
                loss.backward()

    x = X.clone().requires_grad_()
    assert inputs_of("aten::exp", train, x) == [(), ("backward",)]
    assert inputs_of("aten::sin", train, x) == [()]
    assert inputs_of("aten::exp", torch.exp, x) == [()]


def test_a_call_without_gradients_does_not_hide_a_later_one_with_them():
    def train(x):
        for enabled in (False, True):
            with torch.set_grad_enabled(enabled):
                y = x.exp()
        torch.autograd.grad(y.sum(), x)

    assert ("backward",) in inputs_of("aten::exp", train, X.clone().requires_grad_())


def test_the_kinds_survive_the_way_from_the_scripts_process():
    [need] = check_model(torch.exp, X[:0]).operators
    assert decode(encode(need)) == need
