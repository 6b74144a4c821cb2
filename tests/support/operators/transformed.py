"""A library's operators that are right in eager mode, most with a fault under one transform."""

import os

import torch

library = torch.library.Library("transformed", "FRAGMENT")


def composite(function):
    """A decomposition traces the operators that it calls."""
    library.define(f"{function.__name__}(Tensor x) -> Tensor")
    library.impl(function.__name__, function, "CompositeImplicitAutograd")


def opaque(name, function, fake=torch.empty_like):
    """Transforms see only this operator."""

    def kernel(x: torch.Tensor) -> torch.Tensor:
        return function(x)

    operator = torch.library.custom_op(f"transformed::{name}", kernel, mutates_args=())
    if fake:
        operator.register_fake(lambda x: fake(x))
    return operator


def is_traced(x):
    return type(x) is not torch.Tensor


def with_backward(operator, backward):
    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    operator.register_autograd(
        lambda ctx, grad: backward(*ctx.saved_tensors, grad), setup_context=save
    )


@composite
def right(x):
    return x.sin() * x


@composite
def rounds_otherwise(x):
    """The two formulas agree, but the first loses half of float32's digits."""
    return x * 1.0 if is_traced(x) else (x + 3000) - 3000


@composite
def off_a_little(x):
    return x * (1.003 if is_traced(x) else 1.0)


@composite
def wrong_in_the_tail(x):
    is_last = torch.arange(x.numel()).reshape(x.shape) == x.numel() - 1
    return torch.where(is_last, x * (0.0 if is_traced(x) and x.numel() > 64 else 1.0), x)


@composite
def wrong_for_negatives(x):
    return x.abs() if is_traced(x) else x.clone()


@composite
def wrong_for_zeros(x):
    return (x >= 0) if is_traced(x) else (x > 0)


@composite
def other_dtype(x):
    return x.double() if is_traced(x) else x.clone()


@composite
def never_random(x):
    return x + 0.5 if is_traced(x) else x + torch.rand_like(x)


@composite
def other_distribution(x):
    return torch.rand(x.shape) * (2.0 if is_traced(x) else 1.0)


@composite
def same_distribution(x):
    """In float64 it draws still other numbers, which are no sign of rounding."""
    return torch.randn(x.shape, dtype=x.dtype) * (-1.0 if is_traced(x) else 1.0)


@composite
def never_a_number(x):
    return (x - 10).sqrt()


@composite
def branches(x):
    return x * 2 if x.sum() > 0 else x * 3


opaque("no_fake", torch.sin, fake=None)
opaque("aborts_when_traced", torch.sin, fake=lambda x: os.abort())
with_backward(opaque("plain", torch.sin), lambda x, grad: grad * x.cos())
with_backward(opaque("detaches", torch.sin), lambda x, grad: grad * x.detach().cos())
opaque("mixes_samples", lambda x: x - x.mean()).register_vmap(
    lambda info, dims, x: (x - x.mean(), dims[0])
)
