"""Describes one failure as the plain values (facts) that the rulebook tests."""

from __future__ import annotations

import re
from dataclasses import dataclass

from probe_matrix.checks.registry import Check
from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.core.keys import key_named
from probe_matrix.core.opnames import split_op
from probe_matrix.diagnose.rulebook import Facts, rulebook
from probe_matrix.errors.wordings import ErrorKind

# The kind given to a failure whose message matches no known wording.
REFUSED = "refused"
# The features that stand for several dtypes: their name in a sentence, and the one to look up.
DTYPE_FAMILIES = {"complex": ("complex numbers", "complex64"), "integer": ("integers", "int64")}
# No cell's status shows these kinds: they are about a setting, a tensor's state or a
# transform. diagnose/transformed.py looks up the last.
UNRECORDED_KINDS = (
    *(ErrorKind.NO_ENGINE, ErrorKind.META_VALUE, ErrorKind.DATA_DEPENDENT),
    *(ErrorKind.CONVERTED_LAYER, ErrorKind.WRONG_RESULT),
    *(ErrorKind.NOT_TRACEABLE, ErrorKind.NOT_CONVERTIBLE, ErrorKind.COMPILER_FAILURE),
    *(ErrorKind.MISSING_TOOL, ErrorKind.AUTOCAST, ErrorKind.NONDETERMINISTIC),
)
# A call that works in general fails in this way, so only a check of that feature shows it.
CHECKED_KINDS = (ErrorKind.INPUT, ErrorKind.NO_DERIVATIVE)
# The name of a call that writes into its argument, and a line that is nothing but such a call.
IN_PLACE = {
    "name": r"^(?:__i(?:add|sub|mul|and|or|xor|[lr]shift)__|.*[^_]_)$",
    "line": r"^(?:return )?[\w.\[\]]*[a-z0-9]_\(",
}


@dataclass(frozen=True)
class Symptom:
    kind: str
    op: str | None = None  # The operator that was called, or else the one that the error names.
    failed_op: str | None = None
    key: str | None = None
    dtype: str | None = None
    wording: str = ""
    kernel: str | None = None
    kernel_keys: tuple[str, ...] = ()
    clues: frozenset[str] = frozenset()
    source: str | None = None  # The failing line.
    library: str | None = None  # The installed package that holds that line.
    release: str | None = None
    feature: str | None = None
    function: str | None = None
    wants: str | None = None
    under: str | None = None  # The compiler, exporter or transform that raised it.

    @property
    def name(self) -> str:
        """What people call the operation."""
        return public_name(
            self.op
            or (self.function or "").lower().rpartition(".")[2]
            or kernel_stem(self.kernel or "")
        )

    @property
    def is_in_place(self) -> bool:
        called = split_op(self.op)[1] if self.op else self.function
        if "initializer" in self.clues or re.search(IN_PLACE["name"], called or ""):
            return True
        return bool(re.search(IN_PLACE["line"], self.source or ""))

    @property
    def is_allocation(self) -> bool:
        """Hundreds of operators call `empty*`. That it works does not mean that its caller does."""
        return self.name.startswith("empty")

    @property
    def is_about_dtype(self) -> bool:
        return self.kind in (ErrorKind.DTYPE, REFUSED)

    @property
    def check(self) -> Check | None:
        """The check that asks for the feature that is not supported."""
        return next((check for check in Check if check.value == self.feature), None)

    @property
    def is_recorded(self) -> bool:
        """Whether the record could show such a failure."""
        return bool(self.check) if self.kind in CHECKED_KINDS else self.kind not in UNRECORDED_KINDS

    @property
    def dtype_words(self) -> str:
        return self.dtype or DTYPE_FAMILIES.get(self.feature or "", ("this dtype",))[0]


def public_name(op: str) -> str:
    """`conv2d` for `aten::_slow_conv2d_forward`, and `add` for `aten::add_.Tensor`."""
    name = op.rpartition("::")[2].partition(".")[0].strip("_")
    return rulebook().public_names.get(name, name)


def python_op(op: str) -> str:
    """`torch.ops.aten.sin.default` for `aten::sin`."""
    namespace, name, overload = split_op(op)
    return f"torch.ops.{namespace}.{name}.{overload or 'default'}"


def kernel_stem(kernel: str) -> str:
    """`addmm` for `addmm_impl_cpu_`, and `layer_norm` for `LayerNormKernelImpl`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kernel.removeprefix("_th_")).lower()
    return re.sub(rulebook().kernel_suffix, "", words)


def layout_and_device(key: str | None, feature: str | None = None) -> tuple[str, str]:
    """The key of a tensor subclass does not say on which device the tensor is."""
    if (family := (key or "").partition(".")[0]) in rulebook().subclass_layouts:
        return rulebook().subclass_layouts[family], ""
    if feature == "subclass":
        return "subclass", ""
    if not key:
        return "", ""
    if key in rulebook().unnamed_keys:
        return "dense", "unknown"
    parts = key_named(key.removeprefix("Autograd"))
    return parts.kind.name.lower(), parts.device.lower()


def facts_of(symptom: Symptom) -> Facts:
    """The facts that need no record."""
    namespace = split_op(symptom.op)[0] if symptom.op else ""
    layout, device = layout_and_device(symptom.key, symptom.feature)
    examples, name = rulebook().examples, symptom.name
    quantized = (
        layout == "quantized"
        or namespace == "quantized"
        or symptom.kind == ErrorKind.NO_ENGINE
        or symptom.dtype in QUANTIZED
        or name.startswith(("q_", "quantize_"))
    )
    kernel = f"the kernel {symptom.kernel}" if symptom.kernel else "this operator"
    return {
        "kind": str(symptom.kind),
        "wording": symptom.wording,
        "op": symptom.op or "",
        "failed_op": symptom.failed_op or "",
        "operator": symptom.op or symptom.function or kernel,
        "namespace": namespace,
        "local_name": (symptom.op or "").partition("::")[2],
        "name": name,
        "origin": namespace
        and ("torch" if namespace in rulebook().own_namespaces else "extension"),
        "key": symptom.key or "",
        "layout": layout,
        "device": device,
        "quantized": "yes" if quantized else "no",
        "dtype": symptom.dtype or "",
        "dtype_words": symptom.dtype_words,
        "wants": symptom.wants or "",
        "kernel": symptom.kernel or "",
        "feature": symptom.feature or "",
        "kernels": symptom.kernel_keys,
        "clues": tuple(sorted(symptom.clues)),
        "source": symptom.source or "",
        "library": symptom.library or "",
        "release": symptom.release or "",
        "example": examples.get(name, examples["other"]),
        "method": "add" if name == "add" else "mul",
        "under": symptom.under or "",
        "in_place": "yes" if symptom.is_in_place else "no",
        "python_op": python_op(symptom.op) if symptom.op else "",
        **dict.fromkeys(("runs_from", "last_release", "equivalent", "equivalent_from"), ""),
        **dict.fromkeys(("recorded", "transformed", "works_on"), ""),
    }
