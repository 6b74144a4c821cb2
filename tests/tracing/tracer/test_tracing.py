import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from probe_matrix import check_model
from probe_matrix.tracing.tracer.events import Failed, Used
from probe_matrix.tracing.tracer.tracing import Tracer
from support.checking import quantized

pytestmark = pytest.mark.filterwarnings("ignore")


def training():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.rand(2, 2, 4, 4)).square().sum().backward()
        optimizer.step()
    return copy.deepcopy(model.state_dict())


def checkpointing():
    layer, x = nn.TransformerEncoderLayer(4, 2, 8), torch.rand(2, 3, 4, requires_grad=True)
    for reentrant in (True, False):
        checkpoint(layer, x, use_reentrant=reentrant).pow(3).sum().backward()
    return x.grad


def views_and_second_derivatives():
    x = torch.rand(4, requires_grad=True)
    y = x * 2
    y[1:3].mul_(3)
    y.reshape(2, 2).T[0] = 1
    torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)[0].sum().backward()
    return x.grad, y._version


def conjugates():
    x = torch.rand(3, 3, dtype=torch.complex64)
    return x.conj() @ x, torch.linalg.pinv(x.mH), x.conj().is_conj()


def autocast():
    with torch.autocast("cpu"):
        return torch.einsum("ij,jk", torch.rand(2, 2), torch.rand(2, 2))


def lazy_layers_and_subclasses():
    tagged = type("Tagged", (torch.Tensor,), {})
    return nn.LazyLinear(2)(torch.rand(2)), type(torch.rand(2).as_subclass(tagged) + 1) is tagged


def transforms():
    return torch.vmap(torch.func.grad(lambda x: x.sin().sum()))(torch.rand(2, 3))


def torchscript():
    return torch.jit.trace(nn.Linear(2, 2), torch.rand(2))(torch.rand(2))


@pytest.mark.parametrize("list_operators", [False, True])
@pytest.mark.parametrize(
    "work",
    [
        training,
        checkpointing,
        views_and_second_derivatives,
        conjugates,
        autocast,
        lazy_layers_and_subclasses,
        transforms,
        torchscript,
    ],
)
def test_a_healthy_script_computes_the_same_bits(work, list_operators):
    torch.manual_seed(0)
    plain = work()
    torch.manual_seed(0)
    events = []
    with Tracer(events.append, list_operators).tracing():
        traced = work()
    torch.testing.assert_close(traced, plain, rtol=0, atol=0)
    assert not any(isinstance(event, Failed) for event in events)
    assert any(isinstance(event, Used) for event in events) == list_operators


def test_counts_calls_in_other_threads():
    def model(q):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: q + q, range(6)))

    (failure,) = check_model(model, quantized(torch.rand(2))).failures
    assert (failure.count, failure.file) == (6, __file__)


def test_gets_past_failures_inside_torchscript():
    scripted = torch.jit.trace(lambda x: (x + x).exp(), torch.rand(2))
    report = check_model(lambda q: scripted(q), quantized(torch.rand(2)))
    assert [failure.op for failure in report.failures] == ["aten::add.Tensor", "aten::exp"]
    assert report.error is None


def test_finds_a_failure_of_the_backward_pass():
    report = check_model(lambda x: x.to_sparse_csr().sin().sum().backward(), nn.Linear(2, 2).weight)
    assert ("aten::cos", "SparseCsrCPU") in [(each.op, each.key) for each in report.failures]


def test_lists_operators_as_they_were_called():
    def model(x):
        for mode in ("nearest", "bilinear"):
            x = nn.functional.interpolate(x, scale_factor=2, mode=mode)
        return nn.functional.scaled_dot_product_attention(x, x, nn.Linear(8, 8)(x))

    used = {
        each.op: each.chosen_by for each in check_model(model, torch.rand(1, 1, 2, 2)).operators
    }
    assert used == {
        "aten::upsample_nearest2d.vec": "torch",
        "aten::upsample_bilinear2d.vec": "torch",
        "aten::linear": "torch",
        "aten::scaled_dot_product_attention": "script",
    }


def test_says_what_it_could_not_list():
    report = check_model(transforms)
    assert "torch.func" in report.gaps[0]
    assert report.look_ahead().verdict == "unknown"


def test_leaves_nothing_behind():
    start = threading.Thread.start
    assert check_model(lambda q: (q + q).view(7), quantized(torch.rand(2))).error
    assert threading.Thread.start is start
    assert (torch.ones(1, requires_grad=True) * 2).requires_grad
    with pytest.raises(NotImplementedError):
        quantized(torch.rand(2)).exp()
