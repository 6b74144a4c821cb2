"""A real PrivateUse1 device called `seeded`, with the kernels in `CORRECT` and those in `FAULTY`.

Its tensors keep their data in host memory, so strides, views and in-place calls are all real.
A kernel is written for CPU tensors that share that memory. There is no fallback.
"""

import ctypes
import math
from functools import partial, reduce

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("seeded")

DEVICE = torch.device("seeded", 0)
CORRECT = []  # Overloads.
FAULTY = {}  # By overload, what is wrong with it.

aten = torch.ops.aten
_library = torch.library.Library("aten", "IMPL", "PrivateUse1")
_CPU = torch.DispatchKeySet(torch.DispatchKey.CPU)
_VECTOR = 8


def _overload(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


# Memory


def _allocate(tensor, size, stride):
    span = 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True)) if all(size) else 0
    memory = torch.UntypedStorage(span * tensor.element_size()).fill_(0)
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), DEVICE, len(memory))
    storage.memory = memory
    return aten.set_.source_Storage_storage_offset.redispatch(
        _CPU, tensor, storage, 0, size, stride
    )


def _strides(size, memory_format=None):
    return torch.empty(size, dtype=torch.uint8, memory_format=memory_format).stride()


def _empty_strided(size, stride, dtype=None, **options):
    return _allocate(torch._C._acc.create_empty_tensor((0,), dtype or torch.float32), size, stride)


def _empty(size, dtype=None, memory_format=None, **options):
    return _empty_strided(size, _strides(size, memory_format), dtype)


def _resize(tensor, size, memory_format=None):
    if tuple(size) != tensor.shape:
        old = _host(tensor).flatten()[: math.prod(size)]
        _allocate(tensor, size, _strides(size, memory_format))
        _host(tensor).as_strided(old.shape, (1,)).copy_(old)
    return tensor


def _host(value):
    """A CPU tensor that shares the memory of a tensor on the device."""
    if not isinstance(value, torch.Tensor) or value.device.type != DEVICE.type:
        return value
    memory = value.untyped_storage().memory
    alias = torch.empty(0, dtype=value.dtype)
    return alias.set_(memory, value.storage_offset(), value.shape, value.stride())


def _copy(source, target, non_blocking=False):
    _host(target).copy_(_host(source))
    return target


def _upload(tensor):
    return _copy(
        tensor, _empty_strided(tensor.shape, torch.empty_like(tensor).stride(), tensor.dtype)
    )


_library.impl("empty.memory_format", _empty)
_library.impl("empty_strided", _empty_strided)
_library.impl("resize_", _resize)
_library.impl("_copy_from", _copy)
_library.impl("_local_scalar_dense", lambda x: _host(x).item())
for _name in ("as_strided", "view", "_reshape_alias", "unfold"):
    # These CPU kernels touch no data, so they serve any device.
    _library.impl(_name, partial(_overload(_name).redispatch, _CPU))


# Registration


def _register(name, compute=None):
    """`compute` takes and returns CPU tensors. For an `out=` overload it returns the value."""
    compute = compute or _overload(name)
    is_in_place = name.partition(".")[0].endswith("_")

    def kernel(*args, out=None, **kwargs):
        result = compute(*tree_map(_host, args), **tree_map(_host, kwargs))
        if is_in_place:
            return args[0]
        if out is not None:
            return _copy(result, _resize(out, result.shape))
        return tree_map_only(torch.Tensor, _upload, result)

    _library.impl(name, kernel)


def _correct(name, compute=None):
    CORRECT.append(f"aten::{name}")
    _register(name, compute)


def _faulty(name, fault, compute=None, register=_register):
    FAULTY[f"aten::{name}"] = fault
    register(name, compute)


# What composites and the backward formulas of the other kernels call.
for _name in (
    *("fill_.Scalar", "fill_.Tensor", "zero_", "masked_fill_.Scalar", "mul_.Tensor", "div_.Tensor"),
    *("eq.Scalar", "ne.Scalar", "ne.Tensor", "ge.Scalar", "ge.Tensor", "gt.Scalar", "gt.Tensor"),
    *("le.Scalar", "le.Tensor", "lt.Scalar", "lt.Tensor", "isnan", "any", "equal"),
    *("logical_and", "logical_and_", "logical_or", "logical_or_", "logical_not", "bitwise_not"),
    *("bitwise_and.Tensor", "bitwise_or.Tensor", "sgn", "sin", "sinh", "cosh", "rsqrt", "log2"),
    *("reciprocal", "pow.Tensor_Scalar", "flip", "mean", "scatter.src", "scatter_.src"),
    *("scatter_add", "scatter_add_", "index_add", "index_add_", "index_fill_.int_Scalar"),
    *("_index_put_impl_", "threshold_backward", "sigmoid_backward", "tanh_backward"),
    *("gelu_backward", "hardswish_backward", "_softmax_backward_data", "avg_pool2d_backward"),
    *("_log_softmax_backward_data", "max_pool2d_with_indices_backward"),
    *("_adaptive_avg_pool2d_backward", "native_layer_norm_backward", "embedding_dense_backward"),
):
    _register(_name)
_library.impl(
    "arange.start_out",
    lambda *bounds, out: _copy(steps := torch.arange(*bounds), _resize(out, steps.shape)),
)


# Correct kernels. Those that are written out round or order differently from the CPU's.


def _in_double(function):
    return lambda x: function(x.double()).to(x.dtype if x.is_floating_point() else torch.float32)


def _sum_backwards(x, dim=None, keepdim=False, dtype=None):
    return x.flip(list(range(x.dim()))).sum(dim, keepdim, dtype=dtype).flip(_kept(x, dim, keepdim))


def _kept(x, dim, keepdim):
    return list(range(x.dim() if keepdim else max(x.dim() - len(dim), 0) if dim else 0))


def _mean(x, dim=None, keepdim=False, dtype=None):
    total = _sum_backwards(x, dim, keepdim, dtype)
    return total / (x.numel() // max(total.numel(), 1))


def _mm_by_outer_products(a, b):
    pairs = zip(a.unbind(1), b.unbind(0), strict=True)
    terms = [torch.outer(column, row) for column, row in pairs]
    return reduce(torch.add, reversed(terms), a.new_zeros(a.shape[0], b.shape[1]))


def _softmax(x, dim, half_to_float):
    return x.log_softmax(dim).exp()


def _convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
    """It adds the bias last, and accumulates in float64."""
    options = stride, padding, dilation, transposed, output_padding, groups
    result = aten.convolution(x.double(), weight.double(), None, *options).to(x.dtype)
    return result if bias is None else result + bias.view(-1, *[1] * (x.dim() - 2))


def _convolution_backward(grad, x, weight, *options):
    return aten.convolution_backward(grad, x, weight, [grad.shape[1]], *options)


def _sort_with_ties_reversed(x, dim=-1, descending=False):
    values, indices = x.flip(dim).sort(stable=True, dim=dim, descending=descending)
    return values, (x.size(dim) - 1 if x.dim() else 0) - indices


for _name in (
    *("abs", "neg", "sqrt", "cos", "relu", "relu_", "clamp", "maximum", "where.self"),
    *("add.Tensor", "add_.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor", "eq.Tensor"),
    *("amax", "max.dim", "var.correction", "addmm", "_log_softmax", "native_layer_norm"),
    *("max_pool2d_with_indices", "_adaptive_avg_pool2d", "topk", "sort.stable"),
    *("index_select", "index.Tensor", "gather", "cat"),
):
    _correct(_name)
_correct("add.out", torch.add)
_correct("mul.out", torch.mul)
_correct("exp", _in_double(torch.exp))
_correct("log", _in_double(torch.log))
_correct("tanh", _in_double(torch.tanh))
# With AVX-512, the CPU's own float32 kernel gives NaN at infinity.
_correct("gelu", lambda x, **options: functional.gelu(x.double(), **options).to(x.dtype))
_correct("sigmoid", lambda x: 1 / (1 + (-x).exp()))
_correct("sum", _sum_backwards)
_correct("sum.dim_IntList", _sum_backwards)
_correct("mean.dim", _mean)
_correct("cumsum")
_correct("mm", _mm_by_outer_products)
_correct("_softmax", _softmax)
_correct("sort", _sort_with_ties_reversed)
_register("convolution_overrideable", _convolution)
_register("convolution_backward_overrideable", _convolution_backward)
CORRECT += ["aten::convolution", "aten::embedding", "aten::clone", "aten::transpose.int"]


# Faulty kernels. No correct kernel calls one of them, in its forward or its backward pass.


def _as_if_contiguous(x):
    fits = x.storage_offset() + x.numel() <= len(x.untyped_storage()) // x.element_size()
    return x.as_strided(x.shape, _strides(x.shape)) if fits else x


def _atan(x):
    """The last of its three ranges has only the first term of its series."""
    return torch.where(x.abs() > 1 + math.sqrt(2), x.sign() * math.pi / 2 - 1 / x, x.atan())


def _avg_pool2d(x, *options):
    is_channels_last = x.is_contiguous(memory_format=torch.channels_last)
    return aten.avg_pool2d(_as_if_contiguous(x) if is_channels_last else x, *options)


def _hardswish(x):
    """Input that is shorter than a vector takes a scalar loop, which is right."""
    result = functional.hardswish(x).contiguous()
    if x.numel() > _VECTOR:
        result.view(-1)[x.numel() // _VECTOR * _VECTOR :] = 0
    return result


def _to_tf32(x):
    if x.dtype is not torch.float32:
        return x
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def _log10(x):
    if not x.is_contiguous():
        ctypes.string_at(0)
    return x.log10()


def _min(x, dim, keepdim=False):
    return x.flip(dim).min(dim, keepdim)


_faulty("erf", "a small bias", lambda x: x.erf() + 5e-4)
_faulty("tan", "ignores the strides", lambda x: _as_if_contiguous(x).tan())
_faulty("argmax", "a wrong dtype", lambda *args: aten.argmax(*args).int())
_faulty("amin", "a wrong shape", lambda x, dim=(), keepdim=False: x.amin(dim, keepdim=True))
_faulty("trace", "a result on the CPU", lambda x: _host(x).trace(), _library.impl)
_faulty("atan", "wrong on part of the range", _atan)
_faulty("floor", "wrong on negatives", torch.trunc)
_faulty("asinh", "wrong at infinity", lambda x: x.asinh().masked_fill(x.isinf(), math.nan))
_faulty("all", "wrong on empty input", lambda x: x.all() & (x.numel() > 0))
_faulty("avg_pool2d", "wrong on channels-last input", _avg_pool2d)
_faulty("cosh.out", "does not write out", lambda x, out: _resize(out, x.shape), _library.impl)
_faulty("log2_", "does not write in place", torch.log2)
_faulty("exp2", "overwrites its input", lambda x: x.mul_(math.log(2)).exp())
_faulty("atan2", "swapped operands", lambda y, x: torch.atan2(x, y))
_faulty("hardswish", "a wrong tail after the last whole vector", _hardswish)
_faulty("bmm", "too little precision", lambda a, b: _to_tf32(a) @ _to_tf32(b))
_faulty("silu", "a wrong gradient")
_register("silu_backward", lambda grad, x: grad * x.sigmoid())
_faulty("hardsigmoid", "no backward kernel")
_faulty("log10", "crashes on non-contiguous input", _log10)
_faulty("min.dim", "right values with wrong indices", _min)
