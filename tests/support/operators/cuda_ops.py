"""Operators that work on the CPU, and whose CUDA kernels each meet a limit of the dry run."""

import ctypes
import os
import subprocess
import sys

import torch

_library = torch.library.Library("dry", "DEF")


def _operator(kernel):
    _library.define(f"{kernel.__name__}(Tensor x) -> Tensor")
    _library.impl(kernel.__name__, lambda x: x.clone(), "CPU")
    _library.impl(kernel.__name__, kernel, "CUDA")


@_operator
def refuses(x):
    raise RuntimeError("no, thank you")


@_operator
def reads_its_input(x):
    raise RuntimeError(f"it begins with {x.flatten()[0].item():.1f}")


@_operator
def checks_its_result(x):
    if x.mul(10).sum().item() < 5:
        raise NotImplementedError("\"small\" not implemented for 'Float'")
    return x.clone()


@_operator
def wants_a_true_flag(x):
    if not x.gt(0).all():
        raise RuntimeError("the input must be positive")
    return x.clone()


@_operator
def returns_early_if_empty(x):
    if len(x.nonzero()) == 0:
        return x.clone()
    return x.bitwise_not()


@_operator
def reads_from_the_host(x):
    ctypes.string_at(x.data_ptr(), 4)
    return x.clone()


@_operator
def needs_a_driver(x):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        return x + 1


@_operator
def starts_a_process(x):
    code = "print(any('dry-run' in line for line in open('/proc/self/maps')))"
    answer = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    raise RuntimeError(f"it has the stand-in: {answer.strip()}")


@_operator
def breaks_on_request(x):
    if os.environ.get("BREAK"):
        os.abort()
    return x.clone()


_library.define("sends_to_cuda(Tensor x) -> Tensor")
_library.impl("sends_to_cuda", lambda x: x.cuda(), "CompositeExplicitAutograd")
