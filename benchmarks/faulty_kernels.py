"""Wraps real CPU kernels in faults, for seeded_faults.py. A worker imports it.

Each wrapper passes the call on, until the file that PROBE_FAULTS names says that its turn has come.
The fault is then in every dtype and in every call of that kernel, those of references too. The
wrapper notes in that file whether a call has met the fault's condition, and changed its result.
"""

import json
import mmap
import os

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

TURN, WAS_MET, HAS_CHANGED = slice(0, 256), 256, 257


def tensors_of(value):
    found = (it for it in tree_leaves(value) if torch.is_tensor(it))
    return [it for it in found if it.layout == torch.strided and not it.is_quantized]


def spoil_last(result):
    for y in tensors_of(result)[:1]:
        if y.numel():
            last = y[tuple(size - 1 for size in y.shape)]
            last.copy_(~last if y.dtype == torch.bool else last + 1)


def scale(result):
    for y in tensors_of(result)[:1]:
        if y.is_floating_point():
            y.copy_(y * 1.02)


def broadcasts(inputs):
    shapes = [it.shape for it in tensors_of(inputs) if it.dim()]
    try:
        return len(set(shapes)) > 1 and bool(torch.broadcast_shapes(*shapes))
    except RuntimeError:
        return False


def as_contiguous(x):
    """What a kernel reads that takes the memory as it comes."""
    if x.layout != torch.strided or x.is_quantized or x.is_contiguous():
        return x
    memory = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    if memory < x.numel():  # An expanded tensor. A real kernel would read past its end.
        return x.new_zeros(x.shape)
    return x.as_strided(x.shape, torch.empty(x.shape, device="meta").stride())


def faulty(fault, ignored, schema, call, args, kwargs):
    """The result, and whether the fault's condition was met."""
    names = [it.name for it in schema.arguments]
    written = {it.name for it in schema.arguments if it.alias_info and it.alias_info.is_write}
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    inputs = [it for name, it in given.items() if name not in kwargs or name not in written]
    if fault in ("argument", "strides"):
        if fault == "argument":
            name, value = ignored
            is_met = (
                given.get(name, value) != value
                if value is not None
                else given.get(name) is not None
            )
            changed = {**given, name: value} if is_met else given
        else:
            changed = tree_map_only(torch.Tensor, as_contiguous, given)
            is_met = any(not it.is_contiguous() for it in tensors_of(given))
        positional = [changed[name] for name in names[: len(args)]]
        result = call(*positional, **{name: changed[name] for name in kwargs})
        if fault == "strides" and written:  # It returns the tensors that it was given.
            own = [it for name, it in given.items() if name in written]
            result = own[0] if torch.is_tensor(result) else result and tuple(own)
        return result, is_met
    result = call(*args, **kwargs)
    if not written:
        result = tree_map_only(torch.Tensor, torch.clone, result)
    target = result if tensors_of(result) else [given[name] for name in names if name in written]
    is_met = {
        "long": any(it.numel() > 1000 for it in tensors_of([inputs, target])),
        "broadcast": broadcasts(inputs),
    }.get(fault, True)
    if is_met:
        (scale if fault == "2%" else spoil_last)(target)
    return result, is_met


def are_equal(one, other):
    pairs = list(zip(tree_leaves(one), tree_leaves(other), strict=False))
    for x, y in pairs:
        if not torch.is_tensor(x) or not torch.is_tensor(y):
            if x is not y and x != y:
                return False
        elif x.shape != y.shape or not bool(((x == y) | (x != x)).all()):
            return False
    return True


def as_tensor(value, argument):
    if not isinstance(value, int | float) or "Tensor" not in str(argument.type):
        return value
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def wrap(op, ignored):
    name, _, overload = op.removeprefix("aten::").partition(".")
    function = getattr(getattr(torch.ops.aten, name), overload or "default")
    kernel = torch.library.get_kernel(function, "CPU")
    inside = []

    def wrapper(keys, *args, **kwargs):
        def call(*args, **kwargs):
            # A kernel in Python is handed a plain number where C++ had wrapped it in a tensor.
            args = [as_tensor(*it) for it in zip(args, function._schema.arguments, strict=False)]
            return kernel.call_boxed(keys, *args, **kwargs)

        turn, _, fault = state[TURN].rstrip(b"\0").decode().partition(" ")
        if turn != op or inside:
            return call(*args, **kwargs)
        inside.append(True)
        try:
            copies = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
            seed = torch.get_rng_state()
            result, is_met = faulty(fault, ignored, function._schema, call, args, kwargs)
            state[WAS_MET] |= bool(is_met)
            if is_met and not state[HAS_CHANGED]:
                torch.set_rng_state(seed)
                true = call(*copies[0], **copies[1])
                state[HAS_CHANGED] = not are_equal((result, args, kwargs), (true, *copies))
            return result
        finally:
            inside.clear()

    library.impl(function, wrapper, "CPU", with_keyset=True, allow_override=True)


with open(os.environ["PROBE_FAULTS"], "r+b") as file:
    state = mmap.mmap(file.fileno(), 0)
library = torch.library.Library("aten", "IMPL")
for op, ignored in json.loads(state[HAS_CHANGED + 1 :]).items():
    wrap(op, ignored)
