"""The call syntax of each release. This is the only place where planning depends on it."""

from __future__ import annotations

import re
from typing import Mapping, Sequence

from probe_matrix.calls.expression import (
    TORCH,
    Attribute,
    Call,
    Const,
    Expression,
    FirstOf,
    Items,
    Member,
    Name,
    Slice,
    invoke,
    torch_name,
)
from probe_matrix.calls.schema import Argument, Schema
from probe_matrix.core.opnames import is_python_call, split_op

MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
TENSOR, QUANTIZED_LAYERS = "torch.Tensor", "torch.ao.nn.quantized"
LAYER = "layer"  # Stands for the layer itself among the arguments of its call.
TRAINING = "training"  # A recipe gives a layer's mode as if its constructor took it.


def release_of(torch_version: str) -> tuple[int, ...]:
    """`(2, 6)` for `2.6.0+cpu`. For code in the probed interpreter, which has no `packaging`."""
    return tuple(int(part) for part in re.findall(r"\d+", torch_version)[:2])


class Dialect:
    def __init__(self, torch_version: str) -> None:
        self.release = release_of(torch_version)

    def call(self, schema: Schema, given: Mapping[str, Expression]) -> Call:
        namespace, name, overload = split_op(schema.op)
        if is_python_call(schema.op):
            return self._python_call(schema, given)
        if _takes_names(schema, given):
            return _public(name, schema, given)
        if self.release >= (1, 12):
            function = torch_name("ops", namespace, name, overload or "default")
            return _positional(function, schema, given)
        if self.release >= (1, 5):
            # An overload cannot be named before 1.12. Keyword arguments select it best.
            return Call(torch_name("ops", namespace, name), (), tuple(given.items()))
        if namespace != "aten":
            return _positional(torch_name("ops", namespace, name), schema, given)
        return _public(name, schema, given)

    def module_name(self, module: str) -> str:
        """Where this release has a module of Python calls."""
        return module.replace(".ao.", ".") if self.release < (1, 13) else module

    def construction(self, schema: Schema, given: Mapping[str, Expression]) -> Call:
        """The call that makes a layer."""
        names = set(schema.constructor or ()) - {TRAINING}
        arguments = [it for it in schema.arguments if it.name in names]
        return as_people_call(self._function(schema.op), arguments, given)

    def _function(self, op: str) -> Expression:
        module, name, _ = split_op(op)
        return torch_name(*self.module_name(module).split(".")[1:], name)

    def _python_call(self, schema: Schema, given: Mapping[str, Expression]) -> Call:
        module, name, _ = split_op(schema.op)
        arguments = [it for it in schema.arguments if it.name not in (schema.constructor or ())]
        if schema.constructor is not None:
            layer = Attribute(given[LAYER], schema.method) if schema.method else given[LAYER]
            return as_people_call(layer, arguments, given)
        if module != TENSOR:
            return as_people_call(self._function(schema.op), arguments, given)
        if name in ("__getitem__", "__setitem__"):
            given = {name: _as_index(value) for name, value in given.items()}
        arguments.sort(key=lambda it: it.name != "self")
        return as_people_call(Member(name), arguments, given)

    def memory_format(self, name: str) -> Expression:
        return torch_name(name) if self.release >= (1, 12) else Const(MEMORY_FORMATS.index(name))

    def storage(self, tensor: Expression) -> Expression:
        return invoke(tensor, "untyped_storage" if self.release >= (2, 0) else "storage")

    def sparse_csr(self, tensor: Expression) -> Expression:
        return invoke(tensor, "to_sparse_csr" if self.release >= (1, 10) else "_to_sparse_csr")

    def nested(self, tensor: Expression) -> Expression:
        owner = torch_name("nested") if self.release >= (1, 13) else TORCH
        return invoke(owner, "nested_tensor", Call(Name("list"), (invoke(tensor, "unbind"),)))

    @property
    def moves_quantized_tensors(self) -> bool:
        return self.release >= (1, 12)

    @property
    def sparsifies_every_dtype(self) -> bool:
        return self.release >= (1, 12)


def _takes_names(schema: Schema, given: Mapping[str, Expression]) -> bool:
    """Whether the call has named tensors, which `torch.ops` rejects."""
    return schema.op == "aten::align_as" or any(
        item.type == "Dimname" and given.get(item.name, Const(None)) != Const(None)
        for item in schema.inputs
    )


def _positional(function: Expression, schema: Schema, given: Mapping[str, Expression]) -> Call:
    """Arguments go by position up to the first that is left out or keyword-only."""
    rest = dict(given)
    args = []
    for argument in schema.arguments:
        if argument.keyword_only or argument.name not in rest:
            break
        args.append(rest.pop(argument.name))
    return Call(function, tuple(args), tuple(rest.items()))


def as_people_call(
    function: Expression | Member, arguments: Sequence[Argument], given: Mapping[str, Expression]
) -> Call:
    """Required arguments and the tensors that follow them go by position, and others by name."""
    args: list[Expression] = []
    kwargs = []
    for place, argument in enumerate(arguments):
        if argument.name not in given:
            continue
        is_option = argument.has_default and not argument.is_tensor
        if is_option or argument.keyword_only or place > len(args):
            kwargs.append((argument.name, given[argument.name]))
        else:
            args.append(given[argument.name])
    return Call(function, tuple(args), tuple(kwargs))


def _as_index(value: Expression) -> Expression:
    """A recipe writes a slice as text, such as `"1:"`."""
    found = (
        re.fullmatch(r"(-?\d+)?:(-?\d+)?", str(value.value)) if isinstance(value, Const) else None
    )
    return Slice(*(it and int(it) for it in found.groups())) if found else value  # type: ignore[arg-type]


def _public(name: str, schema: Schema, given: Mapping[str, Expression]) -> Call:
    """A call that avoids `torch.ops`, which rejects named tensors and, on 1.4, overloads."""
    owners = (("_C", "_VariableFunctions"), ("_C", "_nn"), ("_C", "_TensorBase"), ("ops", "aten"))
    function = FirstOf(tuple(torch_name(*path) for path in owners), name)
    rest = dict(given)
    if any(it.name == "reduction" and it.has_default for it in schema.arguments):
        # The schema's default is the mean, and these bindings do not reduce unless told to.
        rest.setdefault("reduction", Const(1))
    outs = tuple(rest.pop(out.name) for out in schema.outs)
    if outs:
        rest["out"] = outs[0] if len(outs) == 1 else Call(Name("tuple"), (Items(outs),))
    return _positional(function, schema, rest)
