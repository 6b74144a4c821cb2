"""Operators whose kernels change once $EDITED is set. Before that, most double their input.

Those of `broken::` then have a fault, in every dtype.
Those of `harmless::` round differently, or are mended.
"""

import ctypes
import os
import random

import torch

IS_EDITED = bool(os.environ.get("EDITED"))
_libraries = {name: torch.library.Library(name, "DEF") for name in ("broken", "harmless")}


def double(x):
    return x * 2


def operator(namespace, before=double, schema="(Tensor x) -> Tensor"):
    def register(edited):
        _libraries[namespace].define(f"{edited.__name__}{schema}")
        kernel = edited if IS_EDITED else before
        _libraries[namespace].impl(edited.__name__, kernel, "CompositeImplicitAutograd")

    return register


def spread(x):
    """Far more elements than a summary keeps one by one."""
    return x.flatten()[:1] + torch.arange(10_000.0).reshape(100, 100).sin().mul(4).to(x.dtype)


def unreadable():
    return torch.zeros(2, dtype=torch.uint8).view(torch.bits8)


def only_single(x):
    if x.dtype != torch.float32:
        raise TypeError("it takes float32 only")
    return x


@operator("broken")
def raises(x):
    raise RuntimeError("the kernel is broken")


@operator("broken")
def blames_the_shape(x):
    raise ValueError("expected a tensor with 3 dimensions")


@operator("broken")
def exits(x):
    os._exit(0)


@operator("broken")
def runs_out_of_memory(x):
    return torch.empty(1 << 50, dtype=torch.uint8)


@operator("broken")
def raises_memory_error(x):
    return bytearray(1 << 50)


@operator("broken")
def raises_when_empty(x):
    return x * 2 + 0 * x.max()


@operator("broken")
def raises_when_negative(x):
    if (x < 0).any():
        raise ValueError("x must be between 0 and infinity")
    return x * 2


@operator("broken")
def crashes_when_negative(x):
    if (x < 0).any():
        ctypes.string_at(0)
    return x * 2


@operator("broken")
def turns_random(x):
    return x * 2 + torch.randint(100, x.shape).to(x.dtype)


@operator("broken")
def turns_random_without_torch(x):
    return x * 2 + random.SystemRandom().randrange(1000)


@operator("broken", before=torch.zeros_like)
def leaves_its_result_unset(x):
    return torch.empty_like(x)


@operator("broken")
def triples(x):
    return x * 3


@operator("broken", before=lambda x: only_single(x) * 2)
def triples_without_a_reference(x):
    return only_single(x) * 3


@operator("broken", before=lambda x: x * 2e-9)
def triples_a_tiny_result(x):
    return x * 3e-9


@operator("broken")
def returns_nan(x):
    return x * float("nan")


@operator("broken")
def has_another_gradient(x):
    return x * 3 - x.detach()


@operator("broken")
def loses_its_gradient(x):
    return x.detach() * 2


@operator("broken")
def overwrites_its_input(x):
    result = x * 2
    x.data.zero_()
    return result


@operator("broken", before=torch.clone)
def returns_its_input(x):
    return x.view(x.shape)


@operator("broken")
def flattens(x):
    return x.flatten() * 2


@operator("broken")
def reverses(x):
    return x.flip(-1) * 2


@operator("broken", before=lambda x: x.softmax(-1))
def overflows(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


@operator("broken", before=spread)
def changes_one_of_many(x):
    result = spread(x)
    result[77:78, 33:34] += 8
    return result


@operator("broken", before=spread)
def swaps_two_of_many(x):
    order = torch.arange(10_000)
    order[[5_000, 9_999]] = order[[9_999, 5_000]]
    return spread(x).flatten()[order].reshape(100, 100)


@operator("broken", lambda x, alpha=1: x * alpha, "(Tensor x, Scalar alpha=1) -> Tensor")
def ignores_its_scalar(x, alpha=1):
    return x * 1


@operator(
    "broken", lambda x, b=None: x + (0 if b is None else b), "(Tensor x, Tensor? b) -> Tensor"
)
def ignores_its_optional_tensor(x, b=None):
    return x + 0


@operator("broken", lambda x, dim: x.cumsum(dim), "(Tensor x, int dim) -> Tensor")
def ignores_its_dimension(x, dim):
    return x.cumsum(0) if dim < 0 else x.cumsum(dim)


@operator("broken", before=torch.relu)
def forgets_the_mask_in_backward(x):
    return x + (x.relu() - x).detach()


@operator("broken")
def drops_nan(x):
    return torch.where(x == x, x * 2, 0)


@operator("broken")
def needs_a_gpu(x):
    return x * torch.tensor(2, device="cuda:99")


@operator("broken", before=lambda x: x * torch.rand(x.shape).add(1).to(x.dtype))
def draws_larger_numbers(x):
    return x * torch.rand(x.shape).add(5).to(x.dtype)


@operator("broken", before=lambda x: (x * 100).floor().int())
def rounds_a_tie_away(x):
    """The float32 call was wrong by a tie, and the new one agrees with its new reference."""
    return (x * 64).round().int()


@operator("broken", before=lambda x: torch.quantize_per_tensor(x.float(), 0.01, 0, torch.quint8))
def truncates(x):
    return torch.quantize_per_tensor(x.float() - 0.005, 0.01, 0, torch.quint8)


@operator("broken", lambda x: list(range(200)), "(Tensor x) -> int[]")
def changes_a_long_list(x):
    return [*range(199), 0]


@operator("broken", lambda x: (x * 2, unreadable()), "(Tensor x) -> (Tensor, Tensor)")
def triples_beside_an_unreadable_result(x):
    return x * 3, unreadable()


@operator("harmless", before=lambda x: x * (3 if x.dtype == torch.float32 else 2))
def is_mended(x):
    return x * 2


@operator("harmless", before=lambda x: x.sum(-1))
def adds_backwards(x):
    return x.flip(-1).sum(-1)


@operator("harmless", before=lambda x: x / 3)
def multiplies_by_the_inverse(x):
    return x * (1 / 3)


@operator("harmless", before=lambda x: torch.linalg.inv(x))
def inverts_the_transpose(x):
    return torch.linalg.inv(x.mT.contiguous()).mT


@operator("harmless", before=lambda x: x.softmax(-1).flip(-1).sum(-1) - 1)
def returns_other_noise(x):
    return x.softmax(-1).sum(-1) - 1


@operator("harmless", before=lambda x: spread(x).cumsum(0))
def adds_many_in_another_way(x):
    wide = torch.float64 if x.is_floating_point() else torch.int64
    return spread(x).to(wide).cumsum(0).to(x.dtype)


@operator("harmless", before=lambda x: torch.randint(100, x.shape).to(x.dtype))
def draws_other_numbers(x):
    torch.rand(7)
    return torch.randint(100, x.shape).to(x.dtype)


@operator("harmless")
def has_other_strides(x):
    return (x * 2).transpose(0, -1).contiguous().transpose(0, -1)
