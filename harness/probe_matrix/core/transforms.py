"""What became of a call that was compiled, exported, batched or differentiated, as a cell keeps it.

The transforms themselves are in `checks/transforms/`.
"""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping, NamedTuple

from probe_matrix.core import dtypes
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.outcomes import FAILED, Difference, Outcome, result_to_json
from probe_matrix.core.status import Word
from probe_matrix.core.usage_error import InputError, unknown


class Transform(Word):
    """They are tried and listed in this order."""

    COMPILE = "compile"
    EXPORT = "export"
    CORE_ATEN = "core-aten"
    ONNX = "onnx"
    VMAP = "vmap"
    FORWARD_AD = "forward-ad"
    DOUBLE_BACKWARD = "double-backward"

    @property
    def label(self) -> str:
        """How a sentence names it, after the word "under"."""
        return _LABELS[self]

    def applies(self, key: Key, dtype: str) -> bool:
        """Whether it is tried on such tensors. If not, their cells leave it out."""
        if key.device in ("meta", "lazy"):
            return False
        if self in (Transform.COMPILE, Transform.EXPORT):
            return True
        if key.kind is not TensorKind.DENSE or key.subclass:
            return False
        return self not in DERIVATIVES or dtype not in dtypes.INTEGRAL


ALL_TRANSFORMS = tuple(Transform)
DERIVATIVES = (Transform.FORWARD_AD, Transform.DOUBLE_BACKWARD)
ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_LABELS = {
    Transform.COMPILE: "torch.compile",
    Transform.EXPORT: "torch.export",
    Transform.CORE_ATEN: "decomposition to Core ATen",
    Transform.ONNX: "ONNX export",
    Transform.VMAP: "torch.vmap",
    Transform.FORWARD_AD: "forward-mode AD",
    Transform.DOUBLE_BACKWARD: "double backward",
}


class TransformStage(Word):
    """The step of a transform at which a call failed. They are in the order in which they come."""

    CAPTURE = "capture"  # Dynamo, `torch.export` or TorchScript's tracer reads the Python.
    DECOMPOSITION = "decomposition"  # The graph is rewritten with fewer operators.
    CODEGEN = "codegen"  # Inductor writes and builds its kernels.
    TRANSLATION = "translation"  # The graph's operators become ONNX's.
    RUNTIME = "runtime"  # ONNX Runtime loads or runs the exported model.
    RUN = "run"  # PyTorch runs the compiled, exported, batched or differentiated call.

    @property
    def doing(self) -> str:
        """How a sentence names it, after "It fails"."""
        return _DOINGS[self]


_DOINGS = {
    TransformStage.CAPTURE: "while its graph is captured",
    TransformStage.DECOMPOSITION: "while its graph is decomposed",
    TransformStage.CODEGEN: "in Inductor",
    TransformStage.TRANSLATION: "while it is translated to ONNX",
    TransformStage.RUNTIME: "in ONNX Runtime",
    TransformStage.RUN: "when it is run",
}


class TransformReason(Word):
    """Why a transform has its outcome. Code reads this, and only people read the message."""

    # It passed, but with less than a reader would assume. A plain pass has no reason.
    SLOW_FALLBACK = "slow-fallback"  # `vmap` loops over the batch, for want of a batching rule.
    VALUES_UNCHECKED = "values-unchecked"  # They are random or unspecified, or there are none.
    # It was skipped.
    MISSING_TOOL = "missing-tool"  # The machine lacks a compiler or a package.
    NOT_IN_RELEASE = "not-in-release"  # This release does not have the transform.
    NOT_DIFFERENTIABLE = "not-differentiable"
    NOT_TRIED = "not-tried"  # No fair function or inputs could be made of the call.
    MACHINE = "machine"  # It ran out of memory, time or disk.
    # It fails.
    RAISED = "raised"
    GRAPH_BREAK = "graph-break"  # It runs in eager mode unless `fullgraph=True` is asked for.
    DATA_DEPENDENT = "data-dependent"  # The transform needs to know the values of a tensor.
    NOT_CORE = "not-core"  # An operator that is not of Core ATen remains.
    TENSOR_KIND = "tensor-kind"  # The transform takes no such tensors, whatever the operator.
    # The result is wrong.
    OTHER_FORM = "other-form"
    OTHER_VALUES = "other-values"
    # It crashes.
    DIED = "died"
    HANG = "hang"


class TransformResult(NamedTuple):
    transform: Transform
    outcome: Outcome
    message: str | None = None  # The error, what differed, what was compared, or why it is skipped.
    reason: TransformReason | None = None
    stage: TransformStage | None = None  # Of a failure.
    # The operator that stopped it, or that has no batching rule. It is the cell's own call if the
    # error names none, and None if no operator is the cause.
    failed_op: str | None = None
    difference: Difference | None = None  # Of a wrong result.
    # For `repro`: the name of the inputs, and the arguments that were batched or differentiated.
    trial: str | None = None
    arguments: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED


def parse_transform(text: str) -> Transform:
    """It takes `core_aten`, `ONNX` and `torch.compile` too."""
    letters = re.sub(r"^torch\.(func\.)?|[-_\s]", "", text.strip().lower())
    for transform in Transform:
        if transform.value.replace("-", "") == letters:
            return transform
    raise unknown("transform", text, [transform.value for transform in Transform])


def select_transforms(words: Iterable[str]) -> tuple[Transform, ...]:
    """The transforms that `all`, `none` or a list of names stands for."""
    names = [word.strip().lower() for word in words]
    if "none" in names and set(names) != {"none"}:
        raise InputError("'none' cannot be combined with other transforms")
    chosen = {parse_transform(name) for name in names if name not in ("all", "none")}
    return tuple(transform for transform in Transform if transform in chosen or "all" in names)


def under_to_json(results: Iterable[TransformResult]) -> dict[str, dict[str, Any]]:
    optional = ("reason", "stage", "failed_op", "trial")
    return {result.transform.value: result_to_json(result, optional) for result in results}


def under_from_json(entries: Mapping[str, Mapping[str, Any]]) -> tuple[TransformResult, ...]:
    """It trusts `entries`: store/decoding.py reads users' files."""
    results = []
    for transform in Transform:
        if transform in entries:
            fields = dict(entries[transform])
            for name, convert in _CONVERTERS.items():
                if name in fields:
                    fields[name] = convert(fields[name])
            results.append(TransformResult(transform, **fields))
    return tuple(results)


_CONVERTERS: dict[str, Any] = {
    "outcome": Outcome,
    "reason": TransformReason,
    "stage": TransformStage,
    "difference": lambda fields: Difference(**fields),
    "arguments": tuple,
}
