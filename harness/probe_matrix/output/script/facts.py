"""Works out what kind of tensor an input's expression makes, as far as its text shows that."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import NamedTuple

from probe_matrix.checks.trial import Special
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind
from probe_matrix.output.script.source import called_name, dtype_named


class Facts(NamedTuple):
    """None stands for what is not known. With no field set, it is some tensor."""

    kind: TensorKind | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    is_contiguous: bool = False
    is_new: bool = False  # No variable has its memory.
    is_constant: bool = False  # It is no tensor.
    items: tuple[Facts, ...] | None = None  # Of a list. One stands for all of a comprehension.


_DENSE = Facts(TensorKind.DENSE, "float32", is_contiguous=True, is_new=True)
_KEEP_ALL = {"whole", "with_values", "tracked", "with_room", *(it.value for it in Special)}
_CHANGE_STRIDES = {"column_major", "with_gaps", "channels_last"}
_VIEWS = {"transpose", "select", "narrow", "expand"}
_KEEP_THE_FORM = {"floor", "add", "triu", "tril", "detach", "refine_names"}
_FACTORIES = {"tensor", "ones", "zeros", "full", "linspace", "arange", "eye"}
_LAYOUT_METHODS = {
    "to_mkldnn": TensorKind.MKLDNN,
    "to_sparse": TensorKind.SPARSE,
    **dict.fromkeys(
        ("to_sparse_csr", "_to_sparse_csr", "to_sparse_csc", "to_sparse_bsr"), TensorKind.SPARSE_CSR
    ),
}


class Inference:
    def __init__(self, variables: Mapping[str, Facts], subclass_maker: str | None) -> None:
        self._variables, self._subclass_maker = variables, subclass_maker

    def of(self, node: ast.AST) -> Facts:
        if isinstance(node, ast.Name):
            return _each(self._variables.get(node.id, Facts()), is_new=False)
        if isinstance(node, (ast.Constant, ast.UnaryOp)) or dtype_named(node):
            return Facts(is_constant=True)
        if isinstance(node, (ast.List, ast.Tuple)):
            return Facts(items=tuple(map(self.of, node.elts)))
        if isinstance(node, ast.ListComp):
            return Facts(items=(self.of(node.elt),))
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            items, place = self.of(node.value).items, node.slice.value
            return (
                items[min(place, len(items) - 1)] if items and isinstance(place, int) else Facts()
            )
        if not isinstance(node, ast.Call):
            return Facts()
        if self._subclass_maker and ast.unparse(node.func) == self._subclass_maker:
            dense = self.of(node.args[0]) if node.args else Facts()
            return Facts(TensorKind.SUBCLASS, dense.dtype, is_new=True)
        if name := called_name(node):
            return self._of_toolkit(name, node)
        if name := dtype_named(node.func) or "":
            return self._of_torch(name, node)
        if isinstance(node.func, ast.Attribute):
            return self._of_method(node.func.attr, self.of(node.func.value), node)
        return Facts()

    def _of_toolkit(self, name: str, call: ast.Call) -> Facts:
        if name == "scattered":
            return _DENSE._replace(shape=_sizes(call.args[0]))
        if name == "float":
            return Facts(is_constant=True)
        given = self.of(call.args[0]) if call.args else Facts()
        if name in _KEEP_ALL or name == "spoiled":
            return given
        if name in _CHANGE_STRIDES:
            return _each(given, is_contiguous=False)
        if name == "doubled":
            return given._replace(shape=None)
        if name == "uncoalesced":
            return given._replace(kind=TensorKind.SPARSE)
        if name == "copied":
            return _each(given, is_new=True)
        if name == "plain":
            return _as_plain(given)
        if name == "cast":
            return _as_cast(given, casts_of(call))
        return Facts()

    def _of_torch(self, name: str, call: ast.Call) -> Facts:
        if name in _FACTORIES:
            named = [dtype_named(it.value) for it in call.keywords if it.arg == "dtype"]
            default = None if name == "tensor" else "float32"
            shape = _sizes(call.args[0]) if name in ("ones", "zeros", "full") else None
            return _DENSE._replace(dtype=named[0] if named else default, shape=shape)
        if name == "complex":
            return self.of(call.args[0])._replace(dtype="complex64")
        if name == "quantize_per_tensor":
            return Facts(TensorKind.QUANTIZED, None, self.of(call.args[0]).shape, is_new=True)
        if name == "quantize_per_channel":
            return Facts(TensorKind.QUANTIZED, is_new=True)
        if name == "nested_tensor":
            return Facts(TensorKind.NESTED, is_new=True)
        return Facts()

    def _of_method(self, name: str, owner: Facts, call: ast.Call) -> Facts:
        if name == "to" and len(call.args) == 1:
            dtype = dtype_named(call.args[0])
            return owner._replace(dtype=dtype) if dtype in dtypes.DTYPES else owner
        if name == "nested_tensor":
            return Facts(TensorKind.NESTED, is_new=True)
        if name in _LAYOUT_METHODS:
            return Facts(_LAYOUT_METHODS[name], owner.dtype, owner.shape, is_new=True)
        if name in ("to_dense", "dequantize", "to_padded_tensor"):
            return Facts(TensorKind.DENSE, "float32" if name == "dequantize" else owner.dtype)
        if name == "clone":
            return owner._replace(is_new=True)
        if name in _KEEP_THE_FORM:
            return owner
        if name in ("reshape", "repeat", "flatten"):
            has_sizes = name == "reshape" and len(call.args) == 1
            return owner._replace(shape=_sizes(call.args[0]) if has_sizes else None)
        if name == "contiguous":
            return owner._replace(is_contiguous=not call.keywords)
        if name in _VIEWS:
            return owner._replace(shape=None, is_contiguous=False)
        return Facts()


def casts_of(call: ast.Call) -> dict[str | None, str | None]:
    """What the toolkit's `cast` turns each dtype into."""
    old, new = (map(dtype_named, getattr(it, "elts", ())) for it in call.args[1:])
    return dict(zip(old, new, strict=True))


def _each(facts: Facts, **changes: bool) -> Facts:
    if facts.items is not None:
        return facts._replace(items=tuple(_each(it, **changes) for it in facts.items))
    return facts._replace(**changes)  # type: ignore[arg-type]


def _as_plain(facts: Facts) -> Facts:
    if facts.items is not None:
        return facts._replace(items=tuple(map(_as_plain, facts.items)))
    if facts.is_constant:
        return facts
    is_copied = facts.kind not in (None, TensorKind.DENSE, TensorKind.SUBCLASS)
    dtype = "float32" if facts.kind is TensorKind.QUANTIZED else facts.dtype
    if facts.kind is TensorKind.SUBCLASS and dtype not in ("float32", "float64"):
        dtype = None  # It may compute its values in another dtype than it was made from.
    return Facts(TensorKind.DENSE, dtype, facts.shape, True, facts.is_new or is_copied)


def _as_cast(facts: Facts, casts: Mapping[str | None, str | None]) -> Facts:
    if facts.items is not None:
        return facts._replace(items=tuple(_as_cast(it, casts) for it in facts.items))
    if facts.dtype in casts:
        return facts._replace(dtype=casts[facts.dtype], is_new=True)
    return facts


def _sizes(node: ast.AST) -> tuple[int, ...] | None:
    try:
        return tuple(ast.literal_eval(node))
    except (ValueError, TypeError):
        return None
