"""Finds where an operator does something else than its schema or its fake kernel says.

Each finding is the name of a part, what is so of it, and what should be.
"""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.toolkit.autograd import copied, gradients, tracked
from probe_matrix.checks.toolkit.dense import parts


def dense_parts(value: Any, name: str = "") -> dict[str, Any]:
    found = ((key, x) for key, x in parts(value, name) if type(x) is torch.Tensor)
    dense = ((key, x) for key, x in found if x.layout == torch.strided and not x.is_quantized)
    return {key: x for key, x in dense if not getattr(x, "is_nested", False)}


def snapshot(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: (x.clone(), x.stride(), memory_of(x)) for name, x in dense_parts(inputs).items()}


def memory_of(x: Any) -> int:
    """Where its storage starts, or 0 if it has none."""
    return int(x.data_ptr() - x.storage_offset() * x.element_size()) if x.numel() else 0


def undeclared_effects(
    op: str, before: dict[str, Any], inputs: dict[str, Any], returned: Any, views: list[bool]
) -> list[tuple[str, str, str]]:
    """`views` says of each result whether its schema lets it have an argument's memory."""
    found, tensors = [], dense_parts(inputs)
    for name, (values, strides, memory) in before.items():
        x = tensors[name]
        if (x.shape, x.stride(), memory_of(x)) != (values.shape, strides, memory):
            found.append((f"the argument {name}", "is reshaped", "is only read"))
        elif not bool(((x == values) | ((x != x) & (values != values))).all()):
            found.append((f"the argument {name}", "is overwritten", "is only read"))
    has_kernel = getattr(torch._C, "_dispatch_has_kernel_for_dispatch_key", None)
    if not has_kernel or has_kernel(op, "CompositeImplicitAutograd"):
        return found  # Autograd sees the operators that it is made of, and their schemas.
    owners = {f"the argument {name}": memory_of(x) for name, x in tensors.items()}
    results = returned if len(views) > 1 else [returned]
    for place, (result, is_view) in enumerate(zip(results, views)):
        own = dense_parts(result, f"result[{place}]" if len(views) > 1 else "result")
        for name, x in own.items() if not is_view else ():
            sharing = [owner for owner, memory in owners.items() if memory == memory_of(x) != 0]
            found += [(name, f"has the memory of {it}", "has memory of its own") for it in sharing]
        owners.update({name: memory_of(x) for name, x in own.items()})
    return found


def faked(inputs: Any, is_symbolic: bool) -> tuple[Any, Any]:
    """A mode, and its copies of the tensors, which have no values."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mode = FakeTensorMode(
        allow_fallback_kernels=False, shape_env=ShapeEnv() if is_symbolic else None
    )

    def fake(x: Any) -> Any:
        if isinstance(x, (list, tuple)):
            return [fake(it) for it in x]
        return x if x is None else mode.from_tensor(x, static_shapes=not is_symbolic)

    return mode, fake(inputs)


def fake_differences(returned: Any, function: Any, fakes: Any) -> list[tuple[str, str, str]]:
    """A size that depends on the values is left open, and so is the stride of a side of 1."""
    mode, inputs = fakes
    with mode:
        claimed = dict(parts(function(*inputs), "the fake result"))

    def known(sizes: Any, real: Any, matters: Any) -> list[Any]:
        hints = [it if isinstance(it, int) else it.node.hint for it in sizes]
        if len(hints) != len(real):
            return hints
        return [y if x is None or not it else x for x, y, it in zip(hints, real, matters)]

    real = {name: y for name, y in parts(returned, "the fake result") if torch.is_tensor(y)}
    extra = [name for name, x in claimed.items() if torch.is_tensor(x) and name not in real]
    found = [(name, "exists", "does not") for name in extra]
    for name, y in real.items():
        x: Any = claimed.get(name)
        if not torch.is_tensor(x):
            found.append((name, "is missing", "is a tensor"))
            continue
        facts = {
            "the shape": (known(x.shape, y.shape, [True] * y.dim()), list(y.shape)),
            "the dtype": (x.dtype, y.dtype),
            "the device": (x.device.type, y.device.type),
        }
        if y.layout == torch.strided and y.numel():
            matters = [size > 1 for size in y.shape]
            facts["the strides"] = known(x.stride(), y.stride(), matters), list(y.stride())
            facts["the offset"] = known([x.storage_offset()], [0], [True])[0], y.storage_offset()
        differing = ((fact, *pair) for fact, pair in facts.items() if pair[0] != pair[1])
        found += [(name, f"has {fact} {got}", f"has {fact} {own}") for fact, got, own in differing]
    return found


def traced_differences(function: Any, inputs: Any) -> list[tuple[str, str, str]]:
    """Traces the call and its backward pass as `torch.compile` does, and runs that graph."""
    import torch._dynamo

    def results(call: Any, with_gradients: bool) -> dict[str, Any]:
        torch.manual_seed(0)
        leaves = tracked(copied(inputs)) if with_gradients else inputs
        arguments = copied(leaves)
        returned = call(*arguments)
        found = gradients(returned, inputs=leaves) if with_gradients else {}
        return {**dict(parts({"result": returned, "inputs": arguments})), **found}

    try:
        with_gradients, eager = True, results(function, True)
    except RuntimeError:  # The operator is meant for inference.
        with_gradients, eager = False, results(function, False)
    is_random = not torch.equal(torch.get_rng_state(), torch.manual_seed(0).get_state())
    torch._dynamo.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(function, backend="aot_eager", dynamic=True, fullgraph=True)
        traced = results(compiled, with_gradients)

    def is_same(x: Any, y: Any) -> bool:
        if not (torch.is_tensor(x) and torch.is_tensor(y)):
            return is_random or bool(x == y)
        if is_random:  # A graph need not draw its numbers in the same order.
            return bool(x.shape == y.shape)
        tolerance = torch.finfo(y.dtype).eps * 64 if y.is_floating_point() else 0
        return x.shape == y.shape and bool(torch.allclose(x, y, tolerance, tolerance, True))

    differing = (name for name, y in eager.items() if not is_same(traced.get(name), y))
    return [(f"{it} of the traced call", "has other values", "has the same") for it in differing]
