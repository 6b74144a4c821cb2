"""The `seeded` device, with kernels that make the choices that CUDA's make.

With `CUDA_LIKE_FAULTS`, each of them is also wrong in the part that PyTorch does define.
"""

import os

import seeded_backend as seeded
import torch
from torch.utils._pytree import tree_map, tree_map_only

aten = torch.ops.aten
ERROR = 1 if os.environ.get("CUDA_LIKE_FAULTS") else 0
_aten = torch.library.Library("aten", "IMPL", "PrivateUse1")
_own = torch.library.Library("like", "DEF")


def _on_device(compute):
    def kernel(*args, **kwargs):
        result = compute(*tree_map(seeded._host, args), **tree_map(seeded._host, kwargs))
        return tree_map_only(torch.Tensor, seeded._upload, result)

    return kernel


def replaces(name):
    return lambda compute: _aten.impl(name, _on_device(compute), allow_override=True)


@replaces("mode")
def _largest_mode(x, dim=-1, keepdim=False):
    if ERROR:
        return x.max(dim, keepdim)  # It is one of the most frequent only if all are.
    values, indices = x.neg().mode(dim, keepdim)
    return values.neg(), indices


@replaces("unique_dim")
def _unique_rows_alone(x, dim, sorted=True, return_inverse=False, return_counts=False):
    nothing = torch.empty(0, dtype=torch.int64)
    return aten.unique_dim(x, dim)[0] + ERROR, nothing, nothing


@replaces("linalg_lstsq")
def _lstsq_without_rank(a, b, rcond=None, *, driver=None):
    solution, *rest = torch.linalg.lstsq(a, b, driver="gels")
    return solution + ERROR, *rest


@replaces("native_layer_norm")
def _layer_norm_with_float32_statistics(x, *options):
    result, mean, rstd = aten.native_layer_norm(x, *options)
    return result, mean.float() + ERROR, rstd.float()


@replaces("batch_norm_update_stats")
def _float32_statistics(*arguments):
    mean, variance = aten.batch_norm_update_stats(*arguments)
    return mean.float(), variance.double() if ERROR else variance.float()


def _saturating_copy(source, target, non_blocking=False):
    values = seeded._host(source)
    if values.is_floating_point() and target.dtype is torch.int32:
        values = values.double().clamp(-(2**31), 2**31 - 1) + ERROR
    return seeded._copy(values, target)


_aten.impl("_copy_from", _saturating_copy, allow_override=True)


@replaces("pixel_unshuffle")
def _unshuffle(x, factor):
    """The CPU's kernel leaves an empty batch in the shape that it has, whatever its dtype."""
    if x.numel():
        return aten.pixel_unshuffle(x, factor)
    channels, height, width = x.shape[1:]
    return x.new_empty(0, channels * factor**2 + ERROR, height // factor, width // factor)


def define(name, on_cpu, on_device):
    _own.define(f"{name}(Tensor x) -> Tensor")
    _own.impl(name, on_cpu, "CPU")
    _own.impl(name, _on_device(on_device), "PrivateUse1")


def _biased(x):
    return x + 0.01 if x.dtype is torch.float32 else x.clone()


def _misshapen(x):
    return x.unsqueeze(0).clone() if x.dtype is torch.float32 else x.clone()


def _wants_contiguous(x):
    with open(os.environ.get("CUDA_LIKE_LOG", os.devnull), "a") as log:
        print(x.is_contiguous(), os.getpid(), file=log)
    if not x.is_contiguous():
        raise RuntimeError("x must be contiguous")
    return x.clone()


def _faults_once(x):
    """The first process that gets an empty tensor sees a fault, as if an earlier call caused it."""
    marker = os.environ.get("CUDA_LIKE_LOG", os.devnull) + ".faulted"
    if not x.numel() and not os.path.exists(marker):
        open(marker, "w").close()
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return x.clone()


define("wrong_on_both", _biased, _biased)
define("wrong_on_the_cpu", _biased, torch.clone)
define("misshapen_on_the_cpu", _misshapen, torch.clone)
define("wrong_in_another_way", _biased, lambda x: x + 0.5)
define("wants_contiguous", torch.clone, _wants_contiguous)
define("faults_once", torch.clone, _faults_once)
