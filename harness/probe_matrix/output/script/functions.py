"""Short stand-ins for the toolkit's longest functions, as the source that a script defines.

The toolkit has to find out whether a law holds, and takes a result of any form. A script knows.
"""

# ruff: noqa: E501

from __future__ import annotations

# `READ` stands for the expression that makes `it` dense.
FUNCTIONS = {
    "unnested": """\
def unnested(x):
    rows = x.unbind()
    is_regular = len({row.shape for row in rows}) == 1
    return torch.stack(rows) if is_regular else x.contiguous().to_padded_tensor(0.0)""",
    "loss": '''\
def loss(results):
    """One number that depends on each element."""
    tensors = [READ for it in results if getattr(it, 'requires_grad', False)]
    terms = [part.double() for it in tensors for part in ((it.real, it.imag) if it.is_complex() else (it,))]
    return sum((it * scattered(it.shape, 0.5, 1.5, 0.3 * n).to(it)).sum() for n, it in enumerate(terms))''',
    "estimated": '''\
def estimated(function, x, step):
    """The gradient by finite differences. It is NaN where the function has a kink or a jump."""
    places = torch.arange(x.numel()).reshape(x.shape)
    right, left = (torch.tensor([(function(x + n * step * (places == it)) - function(x.clone())).item() for it in range(x.numel())]) / (n * abs(step)) for n in (1, -1))
    is_smooth = (right - left).abs() <= 20 * abs(step) * torch.max(right.abs(), left.abs()).clamp(min=0.1)
    return ((right + left) / 2).masked_fill(~is_smooth, float('nan')).reshape(x.shape)''',
    "element_by_element": """\
def element_by_element(function, *inputs):
    spread = torch.broadcast_tensors(*inputs)
    elements = zip(*(x.reshape(-1, *[1] * x.dim()) for x in spread))
    return torch.stack([function(*(x.clone() for x in it)) for it in elements]).reshape(spread[0].shape)""",
    "sample_by_sample": '''\
def sample_by_sample(function, *inputs):
    """A tensor with another shape than the first is a weight."""
    is_batch = [getattr(x, 'shape', None) == inputs[0].shape for x in inputs]
    samples = ([x[n:n + 1].clone() if cut else x for x, cut in zip(inputs, is_batch)] for n in range(len(inputs[0])))
    return torch.cat([function(*it) for it in samples])''',
    "known": '''\
def known(sizes, real):
    """A size that depends on the values is left open."""
    hints = [it if isinstance(it, int) else it.node.hint for it in sizes]
    return [real[n] if it is None and n < len(real) else it for n, it in enumerate(hints)]''',
}
