"""The library of the stored baselines in tests/store/baselines. Its kernels must stay as they are.

`OUTLET_BROKEN` makes `scale` raise, gives `square` a wrong gradient in float32, and makes `bump_`
add another number in every dtype.
"""

import os

import torch

_BROKEN = "OUTLET_BROKEN" in os.environ
_library = torch.library.Library("outlet", "DEF")


def define(schema, kernel, key="CPU"):
    _library.define(schema)
    _library.impl(schema.partition("(")[0], kernel, key)


def scale(x):
    if _BROKEN:
        raise RuntimeError("the kernel is broken")
    return x * 2


def picky(x):
    if not x.is_floating_point():
        raise RuntimeError(f"\"picky\" not implemented for '{x.dtype}'")
    return x + 1


def square_backward(context, gradient):
    is_wrong = _BROKEN and gradient.dtype == torch.float32
    return gradient * context.saved_tensors[0] * (3 if is_wrong else 2)


define("scale(Tensor x) -> Tensor", scale)
define("picky(Tensor x) -> Tensor", picky)
define("square(Tensor x) -> Tensor", lambda x: x * x)
define("noise(Tensor x) -> Tensor", lambda x: x + torch.rand(x.shape))
define("bump_(Tensor(a!) x) -> Tensor(a!)", lambda x: x.add_(2 if _BROKEN else 1))
define("twice(Tensor x) -> Tensor", lambda x: torch.cat([x, x]), "CompositeImplicitAutograd")
torch.library.register_autograd(
    "outlet::square",
    square_backward,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    lib=_library,
)
