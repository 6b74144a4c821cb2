"""Checks that overlap, in threads or inside one another, and what they leave behind."""

import itertools
import multiprocessing.process
import os
import queue
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from probe_matrix import check_model
from support.checking import quantized

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.ones(2, 4)
WAIT = 120  # Only a broken check waits this long.


def process_state():
    owners = [
        *(threading.Thread, ThreadPoolExecutor, queue.Queue, subprocess.Popen, os, warnings),
        *(multiprocessing.process.BaseProcess, torch._C.ScriptMethod, torch._C.ScriptFunction),
        *(nn.Module, nn.RNNBase, nn.MultiheadAttention, nn.TransformerEncoder, torch.autocast),
        *(nn.quantized.Linear, nn.quantized.MultiheadAttention),
    ]
    members = {(owner, name): it for owner in owners for name, it in vars(owner).items()}
    return (
        {key: value for key, value in members.items() if callable(value) or key[1] == "weight"},
        (torch.finfo, torch.utils.swap_tensors, sys.stdout, sys.stderr, sys.getprofile()),
        (list(sys.meta_path), list(warnings.filters), torch.backends.quantized.engine),
        {name: value for name, value in os.environ.items() if name.startswith("TORCH")},
        (torch.get_rng_state().tolist(), torch._C._len_torch_function_stack()),
    )


def in_a_thread(call):
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_overlapping_checks_get_their_own_answers_and_leave_nothing(order):
    q, layer = quantized(X), nn.quantized.Linear(4, 4)
    endings = [
        lambda: in_a_thread(lambda: q.exp()),
        lambda: (layer.weight.shape, X.view(7)),
        lambda: in_a_thread(lambda: X.sin()),
    ]
    inside, leave = threading.Semaphore(0), [threading.Event() for _ in endings]

    def model(number):
        torch.rand(1)
        inside.release()
        assert leave[number].wait(WAIT)
        endings[number]()

    before = process_state()
    with ThreadPoolExecutor(3) as pool:
        checks = []
        for number in range(3):
            checks.append(pool.submit(check_model, model, number))
            assert inside.acquire(timeout=WAIT)
        # What belongs to no check is not got past.
        assert not isinstance(getattr(layer.weight, "shape", None), torch.Size)
        with pytest.raises(NotImplementedError):
            q.exp()
        for number in order:
            leave[number].set()
            checks[number].result()
    reports = [each.result() for each in checks]
    assert process_state() == before
    failed = [[each.op for each in report.failures] for report in reports]
    assert failed == [["aten::exp"], ["QuantizedLinear.weight"], []]
    assert [report.error is None for report in reports] == [True, False, True]
    assert {need.op for need in reports[2].operators} == {"aten::rand", "aten::sin"}
    ran = []
    in_a_thread(lambda: ran.append(torch._C._len_torch_function_stack()))
    assert ran == [0]


def test_an_interrupted_check_leaves_nothing():
    def model():
        raise KeyboardInterrupt

    before = process_state()
    with pytest.raises(KeyboardInterrupt):
        check_model(model)
    assert process_state() == before


def test_a_check_inside_another_gets_its_own_answer():
    inner = []

    def model(q):
        inner.append(check_model(torch.exp, q))
        return q.sin()

    assert [each.op for each in check_model(model, quantized(X)).failures] == ["aten::sin"]
    assert [each.op for each in inner[0].failures] == ["aten::exp"]


def test_a_thread_that_outlives_the_check_is_let_go():
    ended, seen, threads = threading.Event(), [], []

    def work():
        ended.wait(WAIT)
        try:
            quantized(X).exp()
        except NotImplementedError:
            seen.append((torch._C._len_torch_function_stack(), sys.getprofile()))

    def model():
        threads.append(threading.Thread(target=work))
        threads[0].start()

    report = check_model(model)
    ended.set()
    threads[0].join()
    assert seen == [(0, None)]
    assert "a thread went on" in report.gaps[0]


def test_a_shared_pool_works_for_whoever_gives_it_a_task():
    q = quantized(X)
    with ThreadPoolExecutor(1) as pool:
        for name in ("exp", "sin"):
            report = check_model(lambda call: pool.submit(call, q).result(), getattr(torch, name))
            assert ([each.op for each in report.failures], report.gaps) == ([f"aten::{name}"], ())
        assert pool.submit(torch._C._len_torch_function_stack).result() == 0


def test_an_error_in_the_models_thread_is_its_error():
    assert "ZeroDivisionError" in check_model(in_a_thread, lambda: 1 / 0).error


def test_says_that_a_running_thread_got_tensors():
    tasks, started = queue.Queue(), threading.Event()
    thread = threading.Thread(target=lambda: (started.set(), tasks.get().exp()))
    thread.start()
    started.wait(WAIT)
    report = check_model(lambda x: (tasks.put(x), thread.join()), X)
    assert "already ran were not watched" in report.gaps[0]


def test_asking_fx_about_a_model_disturbs_no_other_thread(capsys):
    results = []

    class Asked(nn.TransformerEncoderLayer):
        def forward(self, x):
            if isinstance(x, torch.fx.Proxy):
                in_a_thread(lambda: (results.append(other(X)), print("mine")))
            return self._ff_block(x)

    other = nn.Linear(4, 4)
    assert not check_model(Asked(4, 2, 8), quantized(X)).ok
    assert torch.equal(results[0], other(X))
    assert capsys.readouterr().out == "mine\n"
