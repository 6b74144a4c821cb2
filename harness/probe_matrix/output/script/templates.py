"""What the toolkit's conversions come to for one tensor, whose facts are mostly known.

A template is an expression in which `it` stands for the tensor. None keeps the toolkit's call.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping
from functools import partial

from probe_matrix.checks.definitions.channels_last import FORMATS_BY_RANK
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind
from probe_matrix.output.script.case import Case
from probe_matrix.output.script.facts import Facts, casts_of
from probe_matrix.output.script.source import called_name, operand

Template = Callable[[Facts], "str | None"]

_CAST_METHODS = {"float64": "double", "float32": "float", "int64": "long"}


def template_for(case: Case, call: ast.Call) -> Template | None:
    name = called_name(call)
    if name == "cast":
        return partial(_cast, casts_of(call))
    if name == "plain":
        return partial(_plain, case)
    if name in ("column_major", "with_gaps", "channels_last"):
        return partial(_with_strides, case, name)
    return _OF_FACTS_ALONE.get(name)


def cast_to(dtype: str) -> str:
    return f"it.{_CAST_METHODS[dtype]}()" if dtype in _CAST_METHODS else f"it.to(torch.{dtype})"


def _cast(casts: Mapping[str | None, str | None], facts: Facts) -> str | None:
    if facts.dtype is None:
        return None
    new = casts.get(facts.dtype)
    return cast_to(new) if new else "it"


def _plain(case: Case, facts: Facts) -> str:
    reader = case.reader
    if facts.kind not in (None, TensorKind.DENSE):
        template = reader.of_kind(facts.kind)
        keeps_strides = facts.kind in (TensorKind.QUANTIZED, TensorKind.MKLDNN)
        return f"{template}.contiguous()" if keeps_strides and case.trial.form else template
    template = reader.of_any(reader.kinds) if facts.kind is None else "it"
    if facts.is_contiguous or template == "plain(it)":
        return template
    return f"{operand(template)}.contiguous()"


def _with_strides(case: Case, name: str, facts: Facts) -> str | None:
    kind, shape = facts.kind, facts.shape
    is_dense = kind is TensorKind.DENSE or (kind is None and not case.reader.kinds)
    is_per_tensor = kind is TensorKind.QUANTIZED and shape is not None
    if not (is_dense or is_per_tensor):
        return None
    if shape is not None and math.prod(shape) < 2:
        return "it"
    if name == "with_gaps":
        return "torch.stack([it.flip(-1), it], -1).select(-1, 1)"
    if name == "channels_last" and shape is None:
        # By its name, since torch 1.4 has no channels_last_3d.
        chosen = f"{FORMATS_BY_RANK}.get(it.dim(), 'preserve_format')"
        return f"it.clone(memory_format=getattr(torch, {chosen}))"
    if name == "channels_last":
        memory_format = FORMATS_BY_RANK.get(len(shape or ()))
        return f"it.clone(memory_format=torch.{memory_format})" if memory_format else "it"
    if shape is not None and len(shape) == 1:
        return "it"
    order = "*range(it.dim())[::-1]"
    if shape is not None:
        order = ", ".join(map(str, reversed(range(len(shape)))))
    return f"it.permute({order}).contiguous().permute({order})"


def _tracked(facts: Facts) -> str:
    if facts.dtype in dtypes.INTEGRAL or facts.kind is TensorKind.QUANTIZED:
        return "it"
    return "it.requires_grad_()" if facts.is_new else "it.detach().requires_grad_()"


def _with_room(facts: Facts) -> str | None:
    if facts.kind is TensorKind.DENSE and facts.is_contiguous:
        return "torch.cat([it.flatten(), it.new_zeros(4096)])[:it.numel()].view(it.shape)"
    return None if facts.kind in (None, TensorKind.DENSE) else "it"


_OF_FACTS_ALONE: Mapping[str, Template] = {
    "copied": lambda facts: "it" if facts.is_new else "it.clone()",
    "tracked": _tracked,
    "with_room": _with_room,
    "with_ones": lambda _: "torch.ones_like(it)",
    "doubled": lambda _: "torch.stack([torch.ones_like(it), it], -1)",
}
