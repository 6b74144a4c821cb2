"""Names and globs of what is called: `namespace::name[.overload]`, or `torch.name[(mode)]`."""

from __future__ import annotations

import fnmatch
import re
from functools import lru_cache
from typing import Collection, Iterable

_PYTHON_PREFIX = re.compile(r"(?:torch\.)?nn\.quantized\.|nnq\.|F\.|nn\.|Tensor\.|torch\.(?!ops\.)")
_PYTHON_MODULES = {
    "F.": "torch.nn.functional.",
    "nn.": "torch.nn.",
    "Tensor.": "torch.Tensor.",
    "torch.": "torch.",
}
PYTORCH_NAMESPACES = ("aten", "quantized", "_quantized", "sparse", "mkldnn", "onednn", "mkl")


def is_of_pytorch(op: str) -> bool:
    """Whether it is one of PyTorch's own operators or Python calls, and not a library's."""
    return is_python_call(op) or op.partition("::")[0] in PYTORCH_NAMESPACES


def is_python_call(op: str) -> bool:
    """Whether a canonical name or glob is a Python call's, such as `torch.nn.Dropout(train)`."""
    return op.startswith("torch.") and "::" not in op


def is_private(op: str) -> bool:
    """Whether its name or namespace says so, as in `aten::_cdist_forward` but not `__and__`."""
    namespace, name, _ = split_op(op)
    return namespace.startswith("_") or (name.startswith("_") and not name.endswith("__"))


def normalise_op(text: str) -> str:
    """`torch.ops.aten.add_.Tensor` and `add_.Tensor` are both `aten::add_.Tensor`.

    `F.silu` is `torch.nn.functional.silu`.
    A trailing `.default` is kept, because it says that no other overload is meant.
    """
    name = text.strip()
    if "::" in name:
        return name
    prefix = _PYTHON_PREFIX.match(name)
    if prefix:
        module = _PYTHON_MODULES.get(prefix[0], "torch.ao.nn.quantized.")
        return module + re.sub(r"\(\)$", "", name[prefix.end() :])
    dotted = re.fullmatch(r"(?:torch\.)?ops\.([^.]+)\.(.+)", name) or re.fullmatch(
        r"(aten|quantized|_quantized|torchvision|prims?)\.(.+)", name
    )
    return f"{dotted[1]}::{dotted[2]}" if dotted else f"aten::{name}"


@lru_cache(maxsize=256)
def split_op(op: str) -> tuple[str, str, str]:
    """Namespace, name and overload; the default overload is the empty string.

    For a Python call they are its module or class, its name and its mode.
    """
    if is_python_call(op):
        call, _, mode = op.partition("(")
        module, _, name = call.rpartition(".")
        return module, name, mode.rstrip(")")
    namespace, _, rest = op.partition("::")
    name, _, overload = rest.partition(".")
    return namespace, name, overload


def base_name(op: str) -> str:
    """`aten::add` for `aten::add.Tensor`, and `torch.nn.Dropout` for `torch.nn.Dropout(train)`."""
    return op.partition("(" if is_python_call(op) else ".")[0]


def with_base(base: str, known: Iterable[str]) -> list[str]:
    """The overloads of an operator, or the modes of a Python call, that are in `known`."""
    return [op for op in known if op.startswith(base) and base_name(op) == base]


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def select_ops(pattern: str, known: Collection[str]) -> list[str]:
    """The overloads in `known` that a normalised name or glob means, sorted.

    A name without an overload is the default overload, or all overloads where there is no default.
    """
    if is_glob(pattern):
        match = re.compile(fnmatch.translate(pattern)).match
        known = [op for op in known if is_python_call(op) == is_python_call(pattern)]
        # `aten::add.*` means every overload, the nameless one too.
        return sorted(op for op in known if match(op) or ("." not in op and match(op + ".default")))
    if is_python_call(pattern):
        return [pattern] if pattern in known else []
    if pattern.endswith(".default"):
        return [base_name(pattern)] if base_name(pattern) in known else []
    if pattern in known:
        return [pattern]
    return sorted(op for op in known if op.startswith(pattern + "."))
