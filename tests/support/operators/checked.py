"""Operators that return on a cell's own call, and behave in some way when they are checked."""

import ctypes
import time

import torch

_library = torch.library.Library("checked", "DEF")
_state = {"poisoned": False, "called": False, "stale": False}


def operator(kernel):
    _library.define(f"{kernel.__name__}(Tensor x) -> Tensor")
    _library.impl(kernel.__name__, kernel, "CompositeImplicitAutograd")


def is_single(x):
    """The reference is the float64 call, which stays right."""
    return x.dtype == torch.float32


@operator
def a_crashes_when_empty(x):
    if is_single(x) and not x.numel():
        ctypes.string_at(0)
    return x * 2


@operator
def b_poisons_when_negative(x):
    _state["poisoned"] |= bool((x < 0).any())
    return x * 2


@operator
def c_is_right(x):
    if _state["poisoned"] and is_single(x):
        ctypes.string_at(0)
    return x.sin()


@operator
def d_spoils_a_cache(x):
    _state["stale"] |= not x.numel()
    return x * 2


@operator
def e_reads_the_cache(x):
    if _state["stale"] and is_single(x) and x.requires_grad:
        raise RuntimeError("the cached entry is for another tensor")
    return x.sin()


@operator
def hangs_when_empty(x):
    while is_single(x) and not x.numel():
        time.sleep(1)
    return x * 2


@operator
def is_biased(x):
    return x + 0.001 if is_single(x) else x.clone()


@operator
def is_nan_at_infinity(x):
    return x.atan() + (x * 0 if is_single(x) else 0)


@operator
def leaves_its_result_unset(x):
    """As with reused memory, it is right only after an earlier call, and on the same values."""
    if not is_single(x):
        return x * 2
    was_called, _state["called"] = _state["called"], True
    return x * 2 if was_called and not (x < 0).any() else x * 0


@operator
def overwrites_its_input(x):
    result = x * 2
    if is_single(x):
        x.detach().zero_()
    return result


@operator
def draws(x):
    return x + torch.rand_like(x)


@operator
def rejects_negatives(x):
    if (x < 0).any():
        raise ValueError("no negatives")
    return x * 2


@operator
def takes_only_float32(x):
    if not is_single(x):
        raise TypeError("only float32")
    return x * 2
