"""Which keys have a kernel for an operator, by the dispatcher or by the wheel's declarations."""

from __future__ import annotations

import re
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Sequence

import torch

from probe_matrix.core.keys import PRIVATE_USE, Key, TensorKind, key_named, normalise_key
from probe_matrix.core.opnames import base_name
from probe_matrix.core.status import Kernel
from probe_matrix.worker import compat

_BACKENDS = "CPU|CUDA|HIP|XLA|MPS|IPU|XPU|HPU|VE|Lazy|MTIA|MAIA|Meta|PrivateUse1"
_KINDS = "Quantized|SparseCsr|Sparse|Mkldnn|NestedTensor"
# The alias keys that can produce an entry, by the tag at its end, highest priority first.
_ALIASES = {
    "[default backend kernel]": (
        "CompositeExplicitAutogradNonFunctional",
        "CompositeExplicitAutograd",
    ),
    "[nested kernel]": ("CompositeImplicitAutogradNestedTensor",),
    "[math kernel]": ("CompositeImplicitAutograd",),
}

_DECLARATIONS = "torchgen/packaged/ATen/native/native_functions.yaml"
_FUNCTION = re.compile(r"^- func: ([\w.]+)", re.MULTILINE)
_DISPATCH = re.compile(r"^  dispatch:.*\n((?:(?:    .*|\s*#.*|)\n)*)", re.MULTILINE)
_KEYS = re.compile(r"^    ([\w, ]+):", re.MULTILINE)
_DELEGATE = re.compile(r"^  structured_delegate: ([\w.]+)", re.MULTILINE)


class KernelEntry(Enum):
    """The kind of kernel that a key has for an operator."""

    OWN = auto()
    COMPOSITE = auto()
    MISSING = auto()
    UNKNOWN = auto()  # The backend's fallback, or an operator that the declarations do not cover.


class Backend(NamedTuple):
    """The kernels of one type of device, and what probes/devices.yaml adds. Needs `HAS_TABLE`."""

    is_declared: bool  # The build lacks the backend, so native_functions.yaml is read instead.
    branching: tuple[str, ...]
    undeclared: tuple[str, ...]

    def entry(self, op: str, key: str) -> KernelEntry:
        if self.is_declared:
            declared = declared_keys().get(op)
            if declared and key in declared:
                return KernelEntry.OWN
            if not lists_all_kernels(key) or _is_among(op, self.undeclared):
                return KernelEntry.UNKNOWN
            if declared is None and key not in _entries(op):
                return KernelEntry.UNKNOWN  # Such as `quantized::`, which is registered in C++.
        if key not in _entries(op):
            return KernelEntry.MISSING
        if dumped_table(op)[key] is Kernel.OWN:
            return KernelEntry.OWN
        return KernelEntry.COMPOSITE if _aliases(op, key) else KernelEntry.UNKNOWN

    def branches(self, op: str) -> bool:
        """Whether a composite calls different operators on this device than on the CPU."""
        return _is_among(op, self.branching)


def composite_alias(op: str, key: str) -> str:
    """The alias key under which the composite kernel of `key` is registered."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return next(alias for alias in _aliases(op, key) if has_kernel(op, alias))


def forget_tables() -> None:
    """Clears the cached dispatch tables. Call it after a backend has registered its kernels."""
    dumped_table.cache_clear()
    _entries.cache_clear()


def _aliases(op: str, key: str) -> Sequence[str]:
    entry = _entries(op)[key]
    return _ALIASES.get(entry[entry.rfind("[") :], ())


@lru_cache(maxsize=4096)
def _is_among(op: str, patterns: tuple[str, ...]) -> bool:
    """As in recipes, a name without an overload means all of them."""
    names = base_name(op), op if "." in op else f"{op}.default"
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


@lru_cache(maxsize=None)
def _entry_pattern() -> re.Pattern[str]:
    backends = "|".join(filter(None, [_BACKENDS, re.escape(compat.vendor_device() or "")]))
    return re.compile(rf"^((?:{_KINDS})?(?:{backends})|NestedTensor): (.*)$", re.MULTILINE)


@lru_cache(maxsize=1024)
def dumped_table(op: str) -> dict[str, Kernel]:
    """The kernel of each key. A backend fallback counts as a composite: it proves as little."""
    return {
        key: Kernel.OWN if entry.endswith("[kernel]") else Kernel.COMPOSITE
        for key, entry in _entries(op).items()
    }


def kernel_keys(op: str) -> list[str]:
    return [key for key, entry in _entries(op).items() if not entry.endswith("[backend fallback]")]


@lru_cache(maxsize=1024)
def _entries(op: str) -> dict[str, str]:
    """Needs `compat.HAS_TABLE`."""
    vendor = Key(TensorKind.DENSE, compat.vendor_device() or PRIVATE_USE).name
    return {
        normalise_key(name).replace("PrivateUse1", vendor): entry
        for name, entry in _entry_pattern().findall(torch._C._dispatch_dump_table(op))
        if not entry.startswith("fallthrough") or entry.endswith("[kernel]")
    }


@lru_cache(maxsize=None)
def declared_keys() -> dict[str, frozenset[str]]:
    """For each operator, the keys that native_functions.yaml gives a kernel. Empty before 1.12."""
    named = {op: _named_keys(text) for op, text in _declarations().items()}
    for op, delegate in shared_kernels().items():
        shared = named.get(delegate, ())
        named[op] |= {name for name in shared if key_named(name).kind is TensorKind.DENSE}
    return {op: frozenset(keys) for op, keys in named.items()}


@lru_cache(maxsize=None)
def shared_kernels() -> dict[str, str]:
    """The overloads whose dense kernels are generated from another's: `add_.Tensor`, `add.out`."""
    delegates = {op: _DELEGATE.search(text) for op, text in _declarations().items()}
    return {op: f"aten::{found[1]}" for op, found in delegates.items() if found}


def _declarations() -> dict[str, str]:
    path = Path(torch.__file__).parent.parent / _DECLARATIONS
    pieces = _FUNCTION.split(path.read_text(encoding="utf-8") + "\n")[1:] if path.is_file() else []
    return {f"aten::{name}": text for name, text in zip(pieces[::2], pieces[1::2])}


@lru_cache(maxsize=None)
def names_key(key: str) -> bool:
    return any(key in keys for keys in declared_keys().values())


def lists_all_kernels(key: str) -> bool:
    """Whether the declarations are complete for `key`. If even `empty` is missing, they are not."""
    return key in declared_keys().get("aten::empty.memory_format", ())


def _named_keys(entry: str) -> set[str]:
    table = _DISPATCH.search(entry)
    lines = _KEYS.findall(table[1]) if table else []
    generated = ["CPU", "CUDA"] if "\n  ufunc_inner_loop:" in entry else []
    return {name.strip() for line in [*lines, *generated] for name in line.split(",")}
