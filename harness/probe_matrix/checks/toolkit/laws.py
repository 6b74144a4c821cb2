"""What has to hold of a call whatever it computes, for calls that have no other reference.

Nothing says whether an operator works element by element or sample by sample. So each law is first
tried on a small part of the input, and raises `NotImplementedError` unless it holds there. It then
gives the call's own result, in which a few parts are replaced by what the call makes of them alone.
"""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.toolkit.dense import parts


def by_elements(function: Any, *inputs: Any) -> Any:
    """An element of a long tensor is the same as that element alone."""
    if not all(torch.is_tensor(x) for x in inputs):
        raise NotImplementedError("the call takes a list of tensors")
    whole, spread = function(*inputs), torch.broadcast_tensors(*inputs)
    if any(not torch.is_tensor(y) or y.shape != spread[0].shape for _, y in parts([whole])):
        raise NotImplementedError("the result has another shape than the inputs")
    rows = [x.reshape(-1, *[1] * (x.dim() - 1)) for x in spread]

    def some(start: int, count: int) -> Any:
        shape = [*[1] * (spread[0].dim() - 1), -1]
        cut = [x[start : start + count].reshape(shape).clone() for x in rows]
        results = function(*cut)
        if any(y.shape != cut[0].shape for _, y in parts([results])):
            raise NotImplementedError("the call moves the elements")
        return results

    def by_rows(results: Any) -> list[Any]:
        return [y.reshape(-1) for _, y in parts([results])]

    # Along the last dimension, the first, and any other that has several elements.
    sides = spread[0].shape
    dims = [dim for dim in range(len(sides) - 1) if dim == 0 or sides[dim] > 1]
    along = (
        function(*(x[:3].reshape(*[1] * dim, -1, *x.shape[dim + 1 :]).clone() for x in rows))
        for dim in dims
    )
    groups = some(0, 3), *along
    alone = [by_rows(some(it, 1)) for it in range(3)]
    for together in groups:
        require_law(by_rows(together), alone)
    return with_parts_alone(whole, len(rows[0]), lambda place: some(place, 1))


def by_samples(function: Any, *inputs: Any) -> Any:
    """A sample of a batch is the same as that sample alone. Other tensors may be its weights."""
    whole, count = function(*inputs), len(inputs[0])
    if any(not torch.is_tensor(y) or y.shape[:1] != (count,) for _, y in parts([whole])):
        raise NotImplementedError("the result is no batch")
    is_batch = [torch.is_tensor(x) and x.shape == inputs[0].shape for x in inputs]

    def some(start: int, length: int) -> Any:
        cut = (x[start : start + length].clone() if it else x for x, it in zip(inputs, is_batch))
        return function(*cut)

    def by_rows(results: Any) -> list[Any]:
        return [y for _, y in parts([results])]

    require_law(by_rows(some(0, 3)), [by_rows(some(it, 1)) for it in range(3)])
    return with_parts_alone(whole, count, lambda place: some(place, 1))


def require_law(together: list[Any], alone: list[list[Any]]) -> None:
    for number, y in enumerate(together):
        joined = torch.cat([results[number] for results in alone])
        tolerance = torch.finfo(y.dtype).eps * 4 if y.is_floating_point() else 0
        if len(y) < 3 or y.shape != joined.shape or bool((y == y[:1]).all()):
            raise NotImplementedError("too little differs to tell whether the law holds")
        if not torch.allclose(y.double(), joined.double(), tolerance, tolerance):
            raise NotImplementedError("the parts of the result depend on each other")


def with_parts_alone(whole: Any, count: int, alone: Any) -> Any:
    """Replaces the first, the last and a few other of the `count` parts of each result."""
    copies = [y.clone().contiguous() for _, y in parts([whole])]
    for place in {0, 1, count // 3, count // 2, count - 2, count - 1}:
        for copy, (_, y) in zip(copies, parts([alone(place)])):
            copy.view(count, -1)[place] = y.reshape(-1)
    return copies if isinstance(whole, (list, tuple)) else copies[0]
