"""The functions with which a check makes its inputs, and reads and compares its results.

A check's script contains the ones that it uses, word for word. So they may use only torch, the
built-ins and each other, and they have to work in every release.
"""

from __future__ import annotations

from typing import Any, Iterator

import torch

TOLERANCES = {"float64": 1e-7, "float32": 2e-5, "float16": 5e-3, "bfloat16": 4e-2}
DENSE_FORMS: dict[type, Any] = {}


def without_tf32() -> None:
    """TF32 rounds the operands of float32 products and convolutions on CUDA to 10 bits."""
    cudnn = torch.backends.cudnn
    # Since 2.9 there are two sets of switches, and PyTorch raises if they contradict each other.
    if hasattr(torch._C, "_set_cublas_allow_tf32"):
        cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    if hasattr(cudnn, "conv"):
        for switches in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul):
            switches.fp32_precision = "ieee"


def scattered(shape: list[int], low: float, high: float, start: float = 0.0) -> Any:
    """Different values between `low` and `high`, in no order, and the same in every run."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    fractions = (start + steps * 0.6180339887 + steps**3 * 0.0001414213562) % 1
    return (low + fractions * (high - low)).float().reshape(shape)


def whole(x: Any) -> Any:
    """Rounds away from zero, so that the values stay valid divisors."""
    return x.sign() * x.abs().ceil()


def with_zeros(x: Any, start: int = 0) -> Any:
    x.view(-1)[start % 3 :: 3] = 0
    return x


def with_values(x: Any, values: list[Any]) -> Any:
    """Puts `values` at the start of `x`, as far as they fit."""
    values = values[: x.numel()]
    x.view(-1)[: len(values)] = torch.tensor(values, dtype=x.dtype)
    return x


def with_limits(x: Any) -> Any:
    if not (x.is_floating_point() or x.is_complex()):
        return with_values(x, [torch.iinfo(x.dtype).max, torch.iinfo(x.dtype).min])
    limits = torch.finfo(x.dtype)
    return with_values(x, [limits.max, limits.tiny, limits.min, 100.0, -100.0])


def with_infinities(x: Any) -> Any:
    return with_values(x, [float("-inf"), 0.5, float("inf")])


def with_nan(x: Any) -> Any:
    return with_values(x, [0.5, float("nan")])


def with_ties(x: Any) -> Any:
    """Halves, quarters and eighths, in which rounding meets a tie and a comparison its bound."""
    steps = (2.0 ** (torch.arange(x.numel()) % 3 + 1)).reshape(x.shape)
    return ((x.float() * steps).round() / steps).to(x.dtype)


def with_masked_row(x: Any) -> Any:
    x[0] = float("-inf")
    return x


def first_row(x: Any) -> Any:
    return x[0]


def first_vector(x: Any) -> Any:
    return x.reshape(-1, x.shape[-1])[0]


def first_column(x: Any) -> Any:
    return x[:, :1]


def with_shape_reversed(x: Any) -> Any:
    return x.reshape(x.shape[::-1])


def expanded(x: Any) -> Any:
    return x[:1].expand(x.shape)


def transposed(outputs: Any) -> Any:
    """The gradient that comes back through these is not contiguous."""
    return [x.transpose(0, -1) for _, x in parts(outputs) if getattr(x, "requires_grad", False)]


def doubled(x: Any) -> Any:
    """A tensor whose `select(-1, 1)` is `x`, with other values in the gaps."""
    return torch.stack([torch.ones_like(x), x], -1)


def uncoalesced(x: Any) -> Any:
    """The dense `x` as a sparse tensor that lists each element twice, out of order."""
    sparse = x.to_sparse()
    indices, values = sparse.indices(), sparse.values()
    first, second = (values, values) if x.dtype == torch.bool else (values * 2, -values)
    indices, values = torch.cat([indices.flip(1), indices], 1), torch.cat([first.flip(0), second])
    return torch.sparse_coo_tensor(indices, values, x.shape)


def spoiled(out: Any, junk: int) -> Any:
    """Overwrites an `out` argument, so that a call which writes nothing cannot pass."""
    if isinstance(out, (list, tuple)):
        return [spoiled(it, junk) for it in out]
    if out is None or out.device.type == "meta" or DENSE_FORMS.get(type(out)):
        return out
    if out.is_mkldnn:
        return out.zero_()
    data = out
    if out.layout != torch.strided or getattr(out, "is_nested", False):
        data = out._values() if out.is_sparse else out.values()
    if not out.is_quantized:
        data.copy_(torch.full(data.shape, float(junk)).to(data.dtype))
    elif out.qscheme() == torch.per_tensor_affine:
        floats = torch.full(out.shape, junk * out.q_scale() * 3)
        out.copy_(torch.quantize_per_tensor(floats, out.q_scale(), out.q_zero_point(), out.dtype))
    return out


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
        x = x.dequantize()
    elif getattr(x, "is_nested", False):
        rows = x.unbind()
        is_regular = len({row.shape for row in rows}) == 1
        x = torch.stack(rows) if is_regular else x.contiguous().to_padded_tensor(0.0)
    elif x.layout != torch.strided:
        x = (x if x.device.type == "meta" else x.cpu()).to_dense()
    return (x if x.device.type == "meta" else x.cpu()).contiguous()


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


def nudged(x: Any, by: float) -> Any:
    """Changes floats as rounding might. Equal values stay equal."""
    if isinstance(x, (list, tuple)):
        return [nudged(it, by) for it in x]
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        return x
    if not (x.is_floating_point() or x.is_complex()):
        return x
    return x * (1 + by * (x.abs().double().clamp(max=1e6) * 12345.678 + 1).sin().sign()).to(x.dtype)


def decomposed(op: Any) -> Any:
    """PyTorch's own Python version of an operator."""
    from torch._decomp import decomposition_table

    return decomposition_table[op]


def tracked(x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return [tracked(it) for it in x]
    is_float = isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())
    return x.detach().requires_grad_() if is_float else x


def copied(x: Any) -> Any:
    """Autograd does not let a call overwrite the tensor whose gradient is asked for."""
    return [copied(it) for it in x] if isinstance(x, (list, tuple)) else x.clone()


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


def weighted_sum(outputs: Any) -> Any:
    """One number that depends on each element of `outputs`, or None if none has a gradient."""
    terms: list[Any] = []
    for _, output in parts(outputs):
        if getattr(output, "requires_grad", False):
            x = plain(output)
            for part in (x.real, x.imag) if x.is_complex() else (x,):
                weights = scattered(list(x.shape), 0.5, 1.5, len(terms) * 0.3).to(x.device)
                terms.append((part.double() * weights.double()).sum())
    return sum(terms) if terms else None


def gradients(outputs: Any, **inputs: Any) -> dict[str, Any]:
    """The gradients of a weighted sum of `outputs`. Empty if none reaches an input."""
    leaves = {name: x for name, x in parts(inputs) if x.requires_grad}
    total = weighted_sum(outputs)
    if total is None or not leaves:
        return {}
    found = torch.autograd.grad(total, list(leaves.values()), allow_unused=True)
    if all(it is None for it in found):
        return {}
    return {
        f"the gradient of {name}": torch.zeros_like(plain(x)) if gradient is None else gradient
        for (name, x), gradient in zip(leaves.items(), found)
    }


def second_gradients(outputs: Any, **inputs: Any) -> dict[str, Any]:
    """The gradients of the gradients. Where there is none, as for a linear call, they are 0."""
    leaves = {name: x for name, x in parts(inputs) if x.requires_grad}
    total = weighted_sum(outputs)
    first = torch.autograd.grad(total, list(leaves.values()), create_graph=True, allow_unused=True)
    zeros = {f"the gradient of {name}": torch.zeros_like(plain(x)) for name, x in leaves.items()}
    return gradients(first, **inputs) or zeros


def repeated_gradients(outputs: Any, **inputs: Any) -> dict[str, Any]:
    """A second backward pass, which shows one that overwrites what it is given or has saved."""
    leaves = {name: x for name, x in parts(inputs) if x.requires_grad}
    results = [x for _, x in parts(outputs) if getattr(x, "requires_grad", False)]
    incoming = [scattered(list(x.shape), -1.5, 1.5).to(x.device, x.dtype) for x in results]
    for _ in range(2):
        found = torch.autograd.grad(
            results, list(leaves.values()), incoming, retain_graph=True, allow_unused=True
        )
    named = {
        f"the gradient of {name}": torch.zeros_like(plain(x)) if gradient is None else gradient
        for (name, x), gradient in zip(leaves.items(), found)
    }
    return {**named, "the incoming gradient": incoming}


def eigenvalues(values: Any, x: Any, dim: Any) -> Any:
    """Their order is free, and their power sums do not depend on it."""
    return [(plain(values) ** (power + 1)).sum(-1) for power in range(2)]


def eigenvectors(result: Any, x: Any, dim: Any) -> Any:
    """An eigenvector may have any sign, so this gives the matrix that they make up."""
    values, vectors = plain(result)
    matrix = (vectors * values.unsqueeze(-2)) @ torch.inverse(vectors)
    return [eigenvalues(values, x, dim) if values.is_complex() else values, matrix]


def singular_vectors(result: Any, x: Any, dim: Any) -> Any:
    """A singular vector may have any sign, so this gives the matrix that they make up."""
    u, s, vh = plain(result)
    rank = s.shape[-1]
    return [s, (u[..., :rank] * s.unsqueeze(-2)) @ vh[..., :rank, :]]


def singular_columns(result: Any, x: Any, dim: Any) -> Any:
    u, s, v = plain(result)
    return singular_vectors([u, s, v.transpose(-1, -2).conj()], x, dim)


def qr_factors(result: Any, x: Any, dim: Any) -> Any:
    """A row of R may have any sign, so this gives its size and the product."""
    q, r = plain(result)
    return [r.abs(), q @ r]


def indices(result: Any, x: Any, dim: Any) -> Any:
    """Equal elements may come in any order, so this gives the elements that the indices pick."""
    *values, index = result if isinstance(result, (list, tuple)) else [result]
    dim = x.names.index(dim) if isinstance(dim, str) else dim
    x, index = unnamed(plain(x)), unnamed(plain(index))
    if dim is None or x.dim() == 0:
        return [*values, x.flatten()[index]]
    picked = x.gather(dim, index if index.dim() == x.dim() else index.unsqueeze(dim))
    return [*values, picked.reshape(index.shape)]


def most_frequent(result: Any, x: Any, dim: Any) -> Any:
    """Any of the most frequent values is a mode, so this gives how often the result occurs."""
    values, picked = (unnamed(plain(it)) for it in indices(result, x, dim))
    if values.requires_grad:
        return values - picked  # Its gradient is zero if that of the mode reaches the index.
    dim = x.names.index(dim) if isinstance(dim, str) else dim
    x = unnamed(plain(x))
    counts = (x == (values if values.dim() == x.dim() else values.unsqueeze(dim))).sum(dim)
    return [torch.zeros_like(values), counts, values == picked]


def window_indices(result: Any, x: Any, dim: Any) -> Any:
    """As `indices`, for pooling, where an index counts within one channel of an image."""
    values, index = result[0], plain(result[1])
    channels = index.shape[0] * index.shape[1]
    if channels == 0:
        return result
    picked = plain(x).reshape(channels, -1).gather(1, index.reshape(channels, -1))
    return [values, picked.reshape(index.shape)]


def compare_forms(actual: Any, reference: Any, device: Any, was_cast: bool = False) -> None:
    """Compares the number of results, their shapes and dtypes, and the device of the first."""
    found, expected = dict(parts(actual)), dict(parts(reference))
    for name in [*expected, *found]:
        assert name in found, f"{name} is missing"
        assert name in expected, f"the reference has no {name}"
    for name, x in found.items():
        if not isinstance(x, torch.Tensor) or not isinstance(expected[name], torch.Tensor):
            continue
        assert device in (None, x.device.type), f"{name} is on {x.device.type}, not on {device}"
        x, y, device = plain(x), plain(expected[name]), None
        assert x.shape == y.shape, f"{name} has the shape {list(x.shape)}, not {list(y.shape)}"
        kinds = [(it.is_floating_point(), it.is_complex()) for it in (x, y)]
        fits = kinds[0] == kinds[1] if was_cast else x.dtype == y.dtype
        assert fits, f"{name} has the dtype {x.dtype}, where the reference has {y.dtype}"


def compare_values(actual: Any, reference: Any, tolerance: float, slack: Any = None) -> None:
    """Compares at `tolerance`, or at that of a result's dtype if that is coarser."""
    expected = dict(parts(reference))
    close = getattr(torch.testing, "assert_close", None)
    options = {"check_stride": False} if close else {}  # By default, torch 1.9 compares strides.
    close = close or torch.testing.assert_allclose
    for name, x in parts(actual):
        x, y, rtol, atol = comparable(x, expected[name], tolerance)
        if slack and name in slack:
            is_free = slack[name] != slack[name]
            x = torch.where((x - y).abs().le(slack[name]) | is_free, y, x)
        try:
            close(x, y, rtol=rtol, atol=atol, equal_nan=True, **options)
        except AssertionError as error:
            raise AssertionError(f"{name} has other values") from error


def comparable(x: Any, y: Any, tolerance: float) -> tuple[Any, Any, float, float]:
    """A result and its reference as dense tensors of one dtype, with their `rtol` and `atol`."""
    x, y = (it if torch.is_tensor(it) else torch.tensor(it + 0.0) for it in (x, y))
    step = 0.0
    if x.is_quantized:
        x = x.cpu()
        y, step = requantized(plain(y).float(), x)
    x, y = unnamed(plain(x)).detach(), unnamed(plain(y)).detach()
    if not (x.is_floating_point() or x.is_complex()):
        # The reference has a wider dtype, and what does not fit into the result's is undefined.
        fits = y.to(x.dtype).to(y.dtype) == y
        return x.long(), torch.where(fits, y.long(), x.long()), 0, 0
    for it in (x, y):
        real = it.real if it.is_complex() else it
        tolerance = max(tolerance, TOLERANCES.get(str(real.dtype)[len("torch.") :], 0.25))
    wide = torch.complex128 if x.is_complex() else torch.float64
    x, y = x.to(wide), y.to(x.dtype).to(wide)
    sizes = y.abs()[y.abs() < float("inf")]
    typical = max(float(sizes.median()), 1.0) if sizes.numel() else 1.0
    return x, y, tolerance, tolerance * typical + step


def requantized(y: Any, like: Any) -> tuple[Any, float]:
    """`y` with the scale and zero point of `like`, and the size of one step."""
    y = torch.where(y == y, y, like.dequantize()).clamp(-1e6, 1e6)
    if like.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        scale = like.q_scale()
        return torch.quantize_per_tensor(y, scale, like.q_zero_point(), like.dtype), scale
    scales, zero_points = like.q_per_channel_scales(), like.q_per_channel_zero_points()
    y = torch.quantize_per_channel(y, scales, zero_points, like.q_per_channel_axis(), like.dtype)
    return y, float(scales.max())
