"""Operators whose arguments are the results of others, as in docs/recipes.md."""

import torch

_PACKED = "__torch__.torch.classes.quantized.LinearPackedParamsBase"
_library = torch.library.Library("mylib", "DEF")


def packed_linear(x, packed):
    return torch.ops.quantized.linear(x, packed, 0.1, 0)


def pool(x):
    return tuple(x.max(0))


def pool_backward(grad_output, x, indices):
    return torch.zeros_like(x).scatter(0, indices[None], grad_output[None])


_library.define(f"packed_linear(Tensor x, {_PACKED} packed) -> Tensor")
_library.impl("packed_linear", packed_linear, "QuantizedCPU")
_library.define("pool(Tensor x) -> (Tensor, Tensor)")
_library.impl("pool", pool, "CPU")
_library.define("pool_backward(Tensor grad_output, Tensor x, Tensor indices) -> Tensor")
_library.impl("pool_backward", pool_backward, "CPU")
