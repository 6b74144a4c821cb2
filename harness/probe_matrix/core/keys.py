"""Dispatch keys. A key is a kind of tensor on a type of device."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Iterable

from probe_matrix.core import dtypes
from probe_matrix.core.status import Word
from probe_matrix.core.usage_error import unknown

PRIVATE_USE = "privateuse1"
_BACKENDS = {
    "cpu": "CPU",
    "cuda": "CUDA",
    "mps": "MPS",
    "xpu": "XPU",
    "lazy": "Lazy",
    "meta": "Meta",
    PRIVATE_USE: "PrivateUse1",
}
DEVICES = tuple(_BACKENDS)
HOST = ("cpu", "meta")  # These have no driver to start, and no queue of work to wait for.
NEED_NO_HARDWARE = (*HOST, "lazy")
_DENSE_ONLY = ("lazy", "meta")
# The keys that probes/recipes/subclasses.yaml defines. A user's own is named `package.Class`.
SUBCLASS_KEYS = (
    *("Jagged", "MaskedTensor", "DTensor", "torchao.Int8Tensor", "torchao.Float8Tensor"),
    *("torchao.IntxUnpackedToInt8Tensor", "torchao.NF4Tensor"),
)
_OWN_SUBCLASS = re.compile(r"(?!DispatchKey\.|torch\.)(\w+\.)+_*[A-Z]\w*", re.ASCII)


class TensorKind(Word):
    """The value is the prefix of the key's name."""

    DENSE = ""
    QUANTIZED = "Quantized"
    SPARSE = "Sparse"
    SPARSE_CSR = "SparseCsr"
    MKLDNN = "Mkldnn"
    NESTED = "NestedTensor"
    SUBCLASS = "Subclass"  # Written in Python. Its key has a name of its own, and is on the CPU.


@dataclass(frozen=True)
class Key:
    kind: TensorKind
    device: str
    subclass: str = ""

    @property
    def name(self) -> str:
        """The name that the dispatcher prints. A vendor's key has its device: `Quantizedtoy`."""
        return self.subclass or self.kind.value + _BACKENDS.get(self.device, self.device)

    @property
    def family(self) -> str:
        """What recipes call this kind of tensor, on whichever device it is."""
        return self.subclass or self.kind.value

    @property
    def default_dtype(self) -> str:
        return "quint8" if self.kind is TensorKind.QUANTIZED else "float32"

    def holds(self, dtype: str) -> bool:
        if self.kind is TensorKind.MKLDNN:
            return dtype in ("float32", "float16", "bfloat16", "int8", "uint8")
        return (dtype in dtypes.QUANTIZED) == (self.kind is TensorKind.QUANTIZED)

    def on(self, device: str) -> Key:
        return replace(self, device=device)


def keys_on(device: str) -> list[Key]:
    if device in _DENSE_ONLY:
        return [Key(TensorKind.DENSE, device)]
    lacking = (TensorKind.SUBCLASS, *([] if device == "cpu" else [TensorKind.MKLDNN]))
    return [Key(kind, device) for kind in TensorKind if kind not in lacking]


def _subclass_key(name: str) -> Key:
    return Key(TensorKind.SUBCLASS, "cpu", name)


_KEYS = {key.name.lower(): key for device in DEVICES for key in keys_on(device)}
_SUBCLASSES = {name.lower(): _subclass_key(name) for name in SUBCLASS_KEYS}
_SHORT = {
    "quantized": "quantizedcpu",
    "sparse": "sparsecpu",
    "sparsecsr": "sparsecsrcpu",
    "mkldnn": "mkldnncpu",
    "nested": "nestedtensorcpu",
    "nestedtensor": "nestedtensorcpu",
    "masked": "maskedtensor",
    **{name.partition(".")[2]: name for name in _SUBCLASSES if "." in name},
}


@lru_cache(maxsize=4096)
def normalise_key(text: str) -> str:
    """The current spelling of a key from an error text. An unknown key is left unchanged."""
    name = text.strip()
    if name.lower().endswith("tensorid"):
        name = name[: -len("TensorId")]
    # Up to 1.12 one key, `NestedTensor`, stood for every device.
    key = _KEYS.get("nestedtensorcpu" if name.lower() == "nestedtensor" else name.lower())
    return key.name if key else name


def parse_key(text: str, vendors: Iterable[str] = ()) -> Key:
    """The key that a person typed. `vendors` are the names of PrivateUse1 devices."""
    known = {
        **{k.name.lower(): k for device in vendors for k in keys_on(device)},
        **_KEYS,
        **_SUBCLASSES,
    }
    name = normalise_key(text).lower().replace("_", "").replace("-", "")
    key = known.get(text.strip().lower()) or known.get(_SHORT.get(name, name))
    if key is None and _OWN_SUBCLASS.fullmatch(text.strip()):
        return _subclass_key(text.strip())
    if key is None:
        raise unknown("dispatch key", text, [key.name for key in known.values()])
    return key


@lru_cache(maxsize=None)
def key_named(name: str) -> Key:
    """The key of a cell, whose name is already canonical and may be a vendor's."""
    if name.lower() in _KEYS:
        return _KEYS[name.lower()]
    if name in SUBCLASS_KEYS or "." in name:
        return _subclass_key(name)
    kind = max((it.kind for it in keys_on("cpu") if name.startswith(it.kind.value)), key=len)
    return Key(kind, name[len(kind) :])


@lru_cache(maxsize=None)
def key_order(name: str) -> tuple[int, int, str]:
    """Sorts keys as tables show them: CPU, CUDA, QuantizedCPU, QuantizedCUDA, ..., Meta, Jagged."""
    key = key_named(name)
    if key.subclass:
        return len(TensorKind) + 1, (*SUBCLASS_KEYS, name).index(name), name
    kind = len(TensorKind) if key.device in _DENSE_ONLY else list(TensorKind).index(key.kind)
    return kind, DEVICES.index(key.device) if key.device in DEVICES else len(DEVICES), name
