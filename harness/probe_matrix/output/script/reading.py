"""Writes the toolkit's `plain(x)` as the one conversion that a tensor needs."""

from __future__ import annotations

import ast
import re
from functools import cached_property

from probe_matrix.calls.expression import Name
from probe_matrix.calls.subclasses import Subclass
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.output.script.source import parsed, substituted

# A call that mentions one of these may return such a tensor, whatever its inputs are.
_LAYOUTS = {
    TensorKind.SPARSE: re.compile(r"sparse(?!=|_grad)|coalesce"),
    TensorKind.MKLDNN: re.compile(r"mkldnn|onednn"),
    TensorKind.NESTED: re.compile(r"nested|jagged"),
    TensorKind.QUANTIZED: re.compile(r"(?<!fake_)quantiz|torch\.qu?int"),
}
_WITH_TO_DENSE = {TensorKind.SPARSE, TensorKind.SPARSE_CSR, TensorKind.MKLDNN}
_TO_DENSE_TAKES_ANY = (1, 13)


class Reader:
    """Each method gives a template, in which `it` stands for the tensor."""

    def __init__(
        self, key: Key, subclass: Subclass | None, release: tuple[int, ...], op: str, source: str
    ) -> None:
        """`source` is that of the call under test, with its inputs."""
        self._key, self._subclass, self._release = key, subclass, release
        # What the call may return other than dense tensors, even if it is given only those.
        self.made_from_dense = _kinds_in(source if key.kind is TensorKind.DENSE else op)
        # The same on the key under test. A subclass is made by functions with misleading names.
        self.kinds = {key.kind, *_kinds_in(op if subclass else source)} - {TensorKind.DENSE}

    @cached_property
    def subclass_maker(self) -> str | None:
        """The function that makes the tensors of the key's subclass."""
        if self._subclass is None:
            return None
        made = self._subclass.from_dense(Name("x"), None, lambda hint, _: Name(hint))
        node = parsed(made.source())
        return ast.unparse(node.func) if isinstance(node, ast.Call) else None

    def of_kind(self, kind: TensorKind) -> str:
        if kind in _WITH_TO_DENSE:
            return "it.to_dense()"
        if kind is TensorKind.QUANTIZED:
            return "it.dequantize()"
        if kind is TensorKind.NESTED:
            return "unnested(it)"
        if kind is TensorKind.SUBCLASS and self._subclass:
            return self._subclass.as_dense(Name("it")).source()
        return "it"

    def of_any(self, kinds: set[TensorKind]) -> str:
        """For a tensor that is dense, or of one of these kinds."""
        if not kinds:
            return "it"
        if kinds <= _WITH_TO_DENSE:
            if self._release >= _TO_DENSE_TAKES_ANY:
                return "it.to_dense()"
            return "it if it.layout == torch.strided else it.to_dense()"
        if self._subclass and kinds == {TensorKind.SUBCLASS}:
            test = f"isinstance(it, {self._subclass.type.source()})"
            return f"{self.of_kind(TensorKind.SUBCLASS)} if {test} else it"
        if kinds == {TensorKind.QUANTIZED}:
            return "it.dequantize() if it.is_quantized else it"
        if kinds == {TensorKind.NESTED}:
            return "unnested(it) if it.is_nested else it"
        return "plain(it)"

    def of_result(self) -> str:
        """For a result of the call under test."""
        template = self.of_any(self.kinds)
        if self._key.device in ("cpu", "meta") or template == "plain(it)":
            return template
        return substituted(template, {"it": "it.cpu()"})

    @property
    def may_be_quantized(self) -> bool:
        return TensorKind.QUANTIZED in self.kinds and not self._subclass


def _kinds_in(text: str) -> set[TensorKind]:
    return {kind for kind, words in _LAYOUTS.items() if words.search(text)}
