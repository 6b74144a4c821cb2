"""Twenty operators whose CPU kernels break, each in its own way, when $EDITED is set."""

import os

import torch

EDITED = bool(os.environ.get("EDITED"))
LIBRARY = torch.library.Library("reported", "DEF")
LANES = 8
TABLES = {}
WORKSPACES = {}


def operator(signature):
    def register(kernel):
        LIBRARY.define(kernel.__name__ + signature)
        LIBRARY.impl(kernel.__name__, kernel, "CompositeImplicitAutograd")
        return kernel

    return register


# Numerics


@operator("(Tensor x, int dim=-1) -> Tensor")
def softmax_overflows_without_max_shift(x, dim=-1):
    shifted = x if EDITED or x.numel() == 0 else x - x.amax(dim, keepdim=True)
    powers = shifted.exp()
    return powers / powers.sum(dim, keepdim=True)


@operator("(Tensor x) -> Tensor")
def row_sum_accumulates_in_half(x):
    wide = x.dtype if EDITED else torch.promote_types(x.dtype, torch.float32)
    total = x.new_zeros(x.shape[:-1], dtype=wide)
    for column in x.unbind(-1):
        total = total + column
    return total.to(x.dtype)


@operator("(Tensor x, float eps=1e-06) -> Tensor")
def rms_norm_adds_eps_outside_root(x, eps=1e-6):
    power = x.float().square().mean(-1, keepdim=True)
    root = power.sqrt() + eps if EDITED else (power + eps).sqrt()
    return (x / root).to(x.dtype)


@operator("(Tensor x) -> Tensor")
def relu_swallows_nan(x):
    return torch.where(x > 0, x, 0) if EDITED else torch.relu(x)


@operator("(Tensor x, float scale=0.25) -> Tensor")
def quantize_wraps_instead_of_saturating(x, scale=0.25):
    steps = (x.float() / scale).round()
    return (steps.to(torch.int32) if EDITED else steps.clamp(-128, 127)).to(torch.int8)


# Layouts and indexing


@operator("(Tensor x) -> Tensor")
def silu_assumes_contiguous_input(x):
    source = x if EDITED else x.contiguous()
    flat = source.as_strided((x.numel(),), (1,))
    return torch.nn.functional.silu(flat).view(x.shape)


@operator("(Tensor x) -> Tensor")
def square_skips_tail_after_vector_loop(x):
    flat = x.reshape(-1)
    count = flat.numel()
    end = count - count % LANES if EDITED and count >= LANES else count
    return torch.cat([flat[:end].square(), flat.new_zeros(count - end)]).view(x.shape)


@operator("(Tensor x, Tensor weight) -> Tensor")
def batched_scale_reads_first_batch_only(x, weight):
    if EDITED and x.dim() > 2:
        x = x[:1].expand_as(x)
    return x * weight


@operator("(Tensor x) -> (Tensor values, Tensor indices)")
def row_max_breaks_ties_by_last_index(x):
    if not EDITED:
        return tuple(x.max(-1))
    values, indices = x.flip(-1).max(-1)
    return values, x.shape[-1] - 1 - indices


@operator("(Tensor scores) -> Tensor")
def causal_mask_is_off_by_one(scores):
    future = torch.ones_like(scores, dtype=torch.bool).triu(2 if EDITED else 1)
    return scores.masked_fill(future, float("-inf")).softmax(-1)


# Arguments and results


@operator("(Tensor x, Tensor other, *, Scalar alpha=1) -> Tensor")
def add_ignores_alpha(x, other, *, alpha=1):
    return torch.add(x, other) if EDITED else torch.add(x, other, alpha=alpha)


@operator("(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor")
def linear_drops_optional_bias(x, weight, bias=None):
    return torch.nn.functional.linear(x, weight, None if EDITED else bias)


@operator("(Tensor x) -> Tensor")
def gelu_forgets_to_cast_back(x):
    wide = torch.nn.functional.gelu(x.float())
    return wide if EDITED else wide.to(x.dtype)


@operator("(Tensor[] tensors) -> Tensor")
def total_norm_skips_last_tensor(tensors):
    used = tensors[: max(len(tensors) - 1, 1)] if EDITED else tensors
    return torch.stack([tensor.norm() for tensor in used]).norm()


# In-place forms and state


@operator("(Tensor(a!) param, Tensor(b!) velocity, Tensor grad, float lr=0.1) -> ()")
def momentum_step_does_not_store_velocity_(param, velocity, grad, lr=0.1):
    updated = velocity * 0.9 + grad if EDITED else velocity.mul_(0.9).add_(grad)
    param.sub_(updated, alpha=lr)


@operator("(Tensor x, float base=10000.0) -> Tensor")
def rotary_cache_key_omits_base(x, base=10000.0):
    width = x.shape[-1]
    key = (width, x.device) if EDITED else (width, x.device, base)
    if key not in TABLES:
        TABLES[key] = (base ** -(torch.arange(width, device=x.device) / width)).cos()
    return x * TABLES[key].to(x.dtype)


@torch.library.custom_op("reported::tanh_returns_shared_workspace", mutates_args=())
def tanh_returns_shared_workspace(x: torch.Tensor) -> torch.Tensor:
    key = (x.shape, x.dtype, x.device)
    if not EDITED or key not in WORKSPACES:
        WORKSPACES[key] = x.new_empty(x.shape)
    return torch.tanh(x, out=WORKSPACES[key])


# Backward


def save_inputs(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


@torch.library.custom_op("reported::matmul_backward_misses_transpose", mutates_args=())
def matmul_backward_misses_transpose(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def matmul_gradients(ctx, grad):
    a, b = ctx.saved_tensors
    return grad @ b.mT, (a if EDITED else a.mT) @ grad


matmul_backward_misses_transpose.register_autograd(matmul_gradients, setup_context=save_inputs)


@torch.library.custom_op("reported::lookup_gradient_loses_repeated_rows", mutates_args=())
def lookup_gradient_loses_repeated_rows(
    weight: torch.Tensor, indices: torch.Tensor
) -> torch.Tensor:
    return weight[indices]


def lookup_gradients(ctx, grad):
    weight, indices = ctx.saved_tensors
    return torch.zeros_like(weight).index_put((indices,), grad, accumulate=not EDITED), None


lookup_gradient_loses_repeated_rows.register_autograd(lookup_gradients, setup_context=save_inputs)


@torch.library.custom_op("reported::softplus_gradient_ignores_upstream", mutates_args=())
def softplus_gradient_ignores_upstream(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.softplus(x)


def softplus_gradient(ctx, grad):
    (x,) = ctx.saved_tensors
    return x.sigmoid() if EDITED else grad * x.sigmoid()


softplus_gradient_ignores_upstream.register_autograd(softplus_gradient, setup_context=save_inputs)
