"""Custom operators as a library ships them. Each but the first few has one fault."""

import torch
from torch import Tensor
from torch.library import custom_op

library = torch.library.Library("shipped", "FRAGMENT")


def save_inputs(ctx, inputs, output):
    ctx.save_for_backward(*(it for it in inputs if isinstance(it, Tensor)))


def square(name, forward=None, backward=None, fake=None, mutates=()):
    """An operator that squares its input, unless one of its parts is replaced."""

    def kernel(x: Tensor) -> Tensor:
        return (forward or (lambda x: (x * x).contiguous()))(x)

    op = custom_op(f"shipped::{name}", kernel, mutates_args=mutates)
    if fake is not False:
        op.register_fake(fake or (lambda x: x.new_empty(x.shape)))
    if backward is not False:
        right = lambda ctx, grad: 2 * ctx.saved_tensors[0] * grad  # noqa: E731
        op.register_autograd(backward or right, setup_context=save_inputs)
    return op


square("right")
square("for_inference", backward=False)
square("rounds_inside", forward=lambda x: (x.bfloat16() ** 2).to(x.dtype).contiguous())
square("computes_in_float32", forward=lambda x: (x.float() ** 2).to(x.dtype).contiguous())

square("gradient_42", backward=lambda ctx, grad: torch.full_like(grad, 42))
square("gradient_off_a_little", backward=lambda ctx, grad: 2.01 * ctx.saved_tensors[0] * grad)
square("gradient_ignores_incoming", backward=lambda ctx, grad: 2 * ctx.saved_tensors[0])
square("gradient_loses_sign", backward=lambda ctx, grad: 2 * ctx.saved_tensors[0].abs() * grad)
square("gradient_only_once", backward=lambda ctx, grad: ctx.saved_tensors[0].data.mul_(2) * grad)
square(
    "gradient_not_traceable",
    backward=lambda ctx, grad: torch.tensor((2 * ctx.saved_tensors[0] * grad).numpy()),
)
square("overwrites", forward=lambda x: x.abs_().square().contiguous())
square("no_fake", fake=False)
square("fake_of_other_shape", fake=lambda x: x.new_empty(x.shape[::-1]))
square("fake_of_other_dtype", fake=lambda x: x.new_empty(x.shape, dtype=torch.float16))
square("fake_of_other_strides", fake=torch.empty_like)
square("fake_reads_values", fake=lambda x: x.new_empty(x.shape) * x.numpy().size)


def tail_unwritten(x):
    y = (x * x).contiguous()
    y.view(-1)[1024:] = 0
    return y


square("wrong_when_long", forward=tail_unwritten)
square("cubes", forward=lambda x: (x**3).contiguous(), backward=False)
square("squares", backward=False)
square("attends", forward=lambda x: (x @ x.mT).softmax(-1) @ x, backward=False)
square("sums_channels", forward=lambda x: x.cumsum(1).contiguous(), backward=False)

library.define("aliases(Tensor x) -> Tensor")
library.impl("aliases", lambda x: x.view(x.shape), "CPU")
library.define("silently_detaches(Tensor x) -> Tensor")
library.impl("silently_detaches", lambda x: x.detach() * 2, "CPU")
torch.library.register_fake("shipped::silently_detaches", lambda x: x * 2)


@custom_op("shipped::scale", mutates_args=())
def scale(x: Tensor, factor: float = 1.0, flip: bool = False) -> Tensor:
    return x * factor  # It forgets `flip`.


def scale_reference(x, factor=1.0, flip=False):
    return x * (-factor if flip else factor)


def square_reference(x):
    return x * x


def broken_reference(x):
    raise ValueError("not written yet")


@custom_op("shipped::lookup", mutates_args=())
def lookup(table: Tensor, rows: Tensor, scale: float = 1.0) -> Tensor:
    if table.shape[1] != 3:
        raise ValueError("the table needs three columns")
    return table[rows.clamp(max=5)] * scale  # It is wrong past the sixth row.


def lookup_reference(table, rows, scale=1.0):
    return table[rows] * scale


def lookup_samples():
    yield torch.randn(4, 3), torch.tensor([0, 2])
    yield {"table": torch.randn(9, 3), "rows": torch.tensor([8, 1, 1]), "scale": 2.0}


def too_few_arguments():
    return [(torch.randn(4, 3),)]


def referenced(name, kernel, reference):
    """An operator of two tensors, whose reference is this module's attribute of the same name."""

    def forward(a: Tensor, b: Tensor) -> Tensor:
        return kernel(a, b).contiguous()

    custom_op(f"shipped::{name}", forward, mutates_args=())
    return reference


def cosine(a, b, eps=1e-20):
    return a * b / (a.abs() * b.abs() + eps)


clamps_infinities = referenced(
    "clamps_infinities", lambda a, b: (a + b).nan_to_num(torch.nan), torch.add
)
wrong_at_rank_5 = referenced("wrong_at_rank_5", lambda a, b: a + b + (a.dim() == 5), torch.add)
wrong_for_one_tensor = referenced(
    "wrong_for_one_tensor", lambda a, b: a + b + (a.data_ptr() == b.data_ptr()), torch.add
)
flushes = referenced("flushes", lambda a, b: cosine(a * (a.abs() > 1e-6), b), cosine)
clamps_masked = referenced(
    "clamps_masked",
    lambda a, b: (a + b).log_softmax(-1).clamp(min=-1e4),
    lambda a, b: (a + b).log_softmax(-1),
)
adds = referenced("adds", lambda a, b: b + a, torch.add)
# The reference overflows where the kernel does not.
is_stable = referenced("is_stable", torch.logaddexp, lambda a, b: (a.exp() + b.exp()).log())
# At an infinity, the kernel has NaN and the reference has not.
interpolates = referenced("interpolates", lambda a, b: a + (b - a) / 2, lambda a, b: (a + b) / 2)
