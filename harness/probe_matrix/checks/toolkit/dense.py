"""Reads any result as named, dense CPU tensors, and gives a reference such inputs."""

from __future__ import annotations

from typing import Any, Iterator

import torch

DENSE_FORMS: dict[type, Any] = {}


def read_as_dense(subclass: type, to_dense: Any) -> None:
    """Tells `plain` how to read a tensor subclass."""
    DENSE_FORMS.update({subclass: to_dense})


def with_plain_weights(layer: Any) -> Any:
    for module in layer.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(plain(weight).detach(), weight.requires_grad))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, plain(buffer))
    return layer


def plain(x: Any) -> Any:
    """The same values in contiguous, dense CPU tensors that are not quantized."""
    if isinstance(x, (list, tuple)):
        return [plain(it) for it in x]
    if not isinstance(x, torch.Tensor):
        return x
    if DENSE_FORMS.get(type(x)):
        x = DENSE_FORMS[type(x)](x)
    elif x.is_quantized:
        x = quantized_on_host(x).dequantize()
    elif getattr(x, "is_nested", False):
        rows = x.unbind()
        is_regular = len({row.shape for row in rows}) == 1
        x = torch.stack(rows) if is_regular else x.contiguous().to_padded_tensor(0.0)
    elif x.layout != torch.strided:
        require_promised_order(x)
        x = (x if x.device.type == "meta" else x.cpu()).to_dense()
    return (x if x.device.type == "meta" else x.cpu()).contiguous()


def quantized_on_host(x: Any) -> Any:
    """A GPU gives only the integers, so that a fault of its other kernels is not the call's."""
    if x.device.type in ("cpu", "meta"):
        return x
    whole = x.int_repr().cpu().contiguous()
    if x.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return torch._make_per_tensor_quantized_tensor(whole, x.q_scale(), x.q_zero_point())
    scales, zeros = x.q_per_channel_scales().cpu(), x.q_per_channel_zero_points().cpu()
    return torch._make_per_channel_quantized_tensor(whole, scales, zeros, x.q_per_channel_axis())


def require_promised_order(x: Any) -> None:
    """Later calls trust a sparse tensor that says it is coalesced, and `to_dense` does not."""
    if x.is_sparse and x.device.type != "meta" and x.is_coalesced() and x.sparse_dim():
        places = [tuple(it) for it in x._indices().t().tolist()]
        is_ordered = all(one < other for one, other in zip(places, places[1:]))
        assert is_ordered, "it is marked as coalesced, but its indices are repeated or out of order"


def cast(x: Any, old: list[Any], new: list[Any]) -> Any:
    """Gives each tensor that has one of the `old` dtypes the matching `new` one."""
    if isinstance(x, (list, tuple)):
        return [cast(it, old, new) for it in x]
    is_old = isinstance(x, torch.Tensor) and x.dtype in old
    return x.to(new[old.index(x.dtype)]) if is_old else x


def widened(x: Any) -> Any:
    """A kernel may return the statistics of 16-bit floats in that dtype, or in float32."""
    return x.float() if torch.is_tensor(x) and x.dtype in (torch.float16, torch.bfloat16) else x


def unnamed(x: Any) -> Any:
    """Few operators take a tensor whose dimensions have names."""
    return x.rename(None) if any(getattr(x, "names", ())) else x


def decomposed(op: Any) -> Any:
    """PyTorch's own Python version of an operator."""
    from torch._decomp import decomposition_table

    return decomposition_table[op]


def in_refs(*names: str) -> Any:
    """The first function of `torch._refs` that has one of these names, such as `linalg.norm`."""
    import torch._refs.fft
    import torch._refs.linalg
    import torch._refs.nn.functional
    import torch._refs.special

    for name in names:
        found = torch._refs
        for part in name.split("."):
            found = getattr(found, part, None)
        if getattr(found, "__module__", "").startswith(("torch._refs", "torch._prims_common")):
            return found
    raise NotImplementedError(f"torch._refs has no {' or '.join(names)}")


def parts(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each tensor and number in `value`, with a name such as `result[1]`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from parts(item, key)
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from parts(item, f"{name}[{index}]")
    elif isinstance(value, (torch.Tensor, int, float, complex)):
        yield name, value


def sharing_memory(name: str, found: dict[str, Any]) -> list[str]:
    """A remark for each other tensor that starts at the same address."""
    addresses = {
        key: x.data_ptr()
        for key, x in found.items()
        if type(x) is torch.Tensor and x.layout == torch.strided and x.numel()
    }
    own = addresses.pop(name, None)
    return [f"(the memory of {key})" for key, it in addresses.items() if own and it == own]
