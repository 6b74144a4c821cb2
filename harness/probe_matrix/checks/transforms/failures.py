"""Reads the error of a transform: what it says, which operator it is about, and of what kind."""

from __future__ import annotations

import re
import traceback
from typing import Iterator

from probe_matrix.errors.cleanup import scrub

_LONGEST = 400
# How errors name an operator: `aten.add.Tensor`, `<OpOverload(op='aten.add', overload='Tensor')>`
# or `aten::add.Tensor`. The first is the node at which the ONNX exporter stopped.
_OPERATORS = tuple(
    re.compile(pattern)
    for pattern in (
        r"call_function\[target=torch\.ops\.(\w+)\.(\w+)\.(\w+)\]",
        r"OpOverload\(op='(\w+)\.(\w+)', overload='(\w+)'\)",
        r"\b(aten|prims|quantized)\.(\w+)\.(default|[A-Z]\w*|out|dim\w*|values?)\b",
        r"(?<![\w:])(?!c10::|at::|std::|torch::|onnxruntime::)([a-z_]\w*)::(\w+)(?:\.(\w+))?(?![\w:])",
    )
)
# Autograd names only the formula that it lacks.
_FORMULAS = re.compile(
    r"[Tt]rying to use forward AD with (\w+) that|derivative for '(\w+)[:']|"
    r"Exporting the operator '?(\w+)'? to ONNX"
)
_DATA_DEPENDENT = re.compile(
    r"GuardOnDataDependentSymNode|DataDependentOutputException|DynamicOutputShapeException"
    r"|[Dd]ata[- ]dependent (branching|control flow|expression|operat|jump|assert)"
    r"|Dynamic control flow is not supported|[Dd]ynamic shape operator"
    r"|calling \.item\(\) on a Tensor|operators that (can )?(output|support) dynamic shape"
)
_OF_MACHINE = re.compile(r"No space left on device|Cannot allocate memory|Killed signal terminated")
# What follows these is advice, a stack or a dump of the graph.
_TRAILER = re.compile(
    r"\s*(Hint:|Developer debug context|from user code|Set TORCH|While executing|Caused by:"
    r"|For more (information|details)|consider using data-dependent|Please (file|report|feel|open)"
    r"|Original traceback|Exception raised from|\(Size-like symbols|Command:|Next steps:"
    r"|Signature: \S+\(|See the stack trace"
    r"|This operator is only available|'\w+::[\w.]+' is only available).*",
    re.DOTALL,
)
# Addresses, places in ONNX Runtime's source, dumps of fake tensors, and where a recursion struck.
_NOISE = re.compile(
    r" at 0x[0-9a-f]+|/onnxruntime_src/\S+ .*?\) (const )?(\[with [^]]*\] )?"
    r"|Dynamo failed to run FX node with fake tensors: .*?\): got "
    r"|(?<=recursion depth exceeded) .*|\. The branch condition involves.*"
)


def causes(error: BaseException) -> list[BaseException]:
    """The error, and then the ones that it wraps."""
    chain = [error]
    while True:
        inner = getattr(chain[-1], "inner_exception", None) or chain[-1].__cause__
        if not isinstance(inner, BaseException) or inner in chain:
            return chain
        chain.append(inner)


def message_of(error: BaseException) -> str:
    """The innermost cause in one line, and the same in every run."""
    root = next((it for it in reversed(causes(error)) if str(it).strip()), error)
    text = re.sub(r"\x1b\[\d*m", "", str(root))
    text = _TRAILER.sub("", text) or text
    text = _NOISE.sub("", " ".join(text.split())).replace(" Explanation: ", ": ")
    text = scrub(f"{type(root).__name__}: {text}".rstrip(": "))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def operator_named(error: BaseException) -> str | None:
    """The overload that the error or its stack names, such as `aten::add.Tensor`."""
    texts = [_TRAILER.sub("", str(it)) for it in causes(error)]
    for pattern in _OPERATORS:
        for found in filter(None, map(pattern.search, texts)):
            return overload_name(*found.groups())
    for found in filter(None, map(_FORMULAS.search, texts)):
        return overload_name("aten", next(filter(None, found.groups())))
    return next(_operators_on_stack(error), None)


def overload_name(namespace: str, name: str, overload: str | None = None) -> str:
    return f"{namespace}::{name}" + (f".{overload}" if overload not in (None, "default") else "")


def _operators_on_stack(error: BaseException) -> Iterator[str]:
    """Those that were being dispatched or lowered, from the outermost in."""
    for cause in reversed(causes(error)):
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            for variable in ("func", "target", "op"):
                value = frame.f_locals.get(variable)
                if type(value).__name__ in ("OpOverload", "TorchBindOpOverload"):
                    yield overload_name(*str(value).split("."))


def is_data_dependent(error: BaseException) -> bool:
    """Whether the transform would have had to know the values in a tensor."""
    return any(_DATA_DEPENDENT.search(f"{type(it).__name__}: {it}") for it in causes(error))


def is_of_machine(error: BaseException) -> bool:
    return any(isinstance(it, MemoryError) or _OF_MACHINE.search(str(it)) for it in causes(error))


def has_cause(error: BaseException, *classes: str) -> bool:
    """By the names of the classes, which move between PyTorch's modules from release to release."""
    return any(base.__name__ in classes for it in causes(error) for base in type(it).__mro__)
