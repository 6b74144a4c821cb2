"""Says what a trial's result can be compared with, and writes the call of each such reference."""

from __future__ import annotations

from typing import Mapping

from probe_matrix.calls.binding import NoCall, specs_in
from probe_matrix.calls.expression import Call, Const, Expression, Items, invoke, torch_name
from probe_matrix.calls.recipe import Counterpart
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.sides import CellCall, Given, PlannedCall, Side
from probe_matrix.checks.trial import Basis, Trial, kit
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind

CASTS = (Basis.WIDER, Basis.WIDER_CARRIERS, Basis.WIDER_IN_LAYOUT, Basis.OTHER_DTYPE)
_KEEP_THE_LAYOUT = (Basis.CPU, Basis.WIDER_IN_LAYOUT)

# For each dtype of a cell, what its call's dtypes become. Real and complex ones change together,
# because one call may take both.
_FROM_HALF = {"float16": "float32", "complex32": "complex64"}
_FROM_SINGLE = {"float32": "float64", "complex64": "complex128"}
_FROM_DOUBLE = {"float64": "float32", "complex128": "complex64"}
_WIDER = {
    **dict.fromkeys(_FROM_HALF, _FROM_HALF),
    **dict.fromkeys(_FROM_SINGLE, _FROM_SINGLE),
    **{it: {it: "float32"} for it in dtypes.FLOATING if it.startswith(("bfloat", "float8"))},
    **{it: {it: "int64"} for it in ("uint8", "int8", "int16", "int32", "uint16", "uint32")},
}
_OTHER = {
    **dict.fromkeys(_FROM_DOUBLE, _FROM_DOUBLE),
    "int64": {"int64": "int32"},
    "uint64": {"uint64": "int64"},
    "bool": {"bool": "uint8"},
}


def usual_references(call: CellCall, trial: Trial) -> list[Basis]:
    """In the order in which they are asked. The first that agrees passes the trial."""
    key, dtype = call.target.key, call.target.dtype
    bases = [] if key.device == "cpu" else [Basis.CPU]
    if key.device == "meta":
        return bases
    if call.rules.reference:
        return [*bases, Basis.COUNTERPART]
    is_dense = key.kind is TensorKind.DENSE
    if trial.form or not is_dense:
        bases.append(Basis.PLAIN)
    if dtype in _WIDER and key.kind is not TensorKind.QUANTIZED:
        bases.append(Basis.WIDER)
        if is_dense and _has_fixed_dtypes(call):
            bases.append(Basis.WIDER_CARRIERS)
        if not is_dense and not key.subclass:
            bases.append(Basis.WIDER_IN_LAYOUT)
    if is_dense and not trial.form:
        bases.append(Basis.DECOMPOSITION)
        if key.device == "cpu" and dtype in _OTHER:
            bases.append(Basis.OTHER_DTYPE)
    return bases


def _has_fixed_dtypes(call: CellCall) -> bool:
    specs = (spec for value in call.variant.values.values() for spec in specs_in(value))
    return any(spec.dtype in _WIDER[call.target.dtype] for spec in specs)


def describe(call: CellCall, basis: Basis) -> str:
    """The reference, as the end of a sentence."""
    kind = call.target.key.kind
    if basis is Basis.COUNTERPART and call.rules.reference:
        inputs = "dequantized" if kind is TensorKind.QUANTIZED else "dense"
        return f"{call.rules.reference.call} on {inputs} inputs"
    if basis in CASTS:
        return f"the {_casts(call, basis).get(call.target.plain_dtype)} call"
    if basis is Basis.PLAIN:
        names = {TensorKind.DENSE: "contiguous", TensorKind.QUANTIZED: "dequantized"}
        return f"the call on {names.get(kind, 'dense')} inputs"
    if basis is Basis.CPU:
        return "the CPU"
    return "PyTorch's decomposition"


def reference_side(
    call: CellCall, check: CheckDefinition, trial: Trial, basis: Basis, nudge: float = 0.0
) -> Side:
    """`nudge` changes its inputs by that share of their size, as rounding might."""
    planned = call.planned(check.compared, trial, basis, is_reference=True)
    planned = _with_tensors_converted(planned, basis, nudge)
    planned = _with_layer_converted(planned, basis)
    planned = _with_options_converted(planned, basis)
    if basis is Basis.COUNTERPART and call.rules.reference:
        other_call = _counterpart(planned, call.rules.reference)
        planned = planned._replace(spell=lambda given: other_call)
    if basis is Basis.DECOMPOSITION:
        spell = planned.spell
        planned = planned._replace(spell=lambda given: _decomposed(spell(given)))
    return check.wrap(planned)


def _casts(call: CellCall, basis: Basis) -> Mapping[str, str]:
    if basis not in CASTS:
        return {}
    table = _OTHER if basis is Basis.OTHER_DTYPE else _WIDER
    return table[call.target.dtype]


def _with_tensors_converted(planned: PlannedCall, basis: Basis, nudge: float) -> PlannedCall:
    call = planned.cell_call
    casts = _casts(call, basis)
    old, new = (Items(tuple(map(torch_name, names))) for names in (casts, casts.values()))
    is_plain = call.target.key.kind is TensorKind.DENSE and not planned.trial.form
    for name, variable in planned.tensors.items():
        value: Expression = variable
        if not is_plain and basis not in _KEEP_THE_LAYOUT:
            value = kit("plain", value)
        keeps_dtype = basis is Basis.WIDER_CARRIERS and any(
            spec.dtype for spec in specs_in(call.variant.values.get(name))
        )
        if casts and not keeps_dtype:
            value = kit("cast", value, old, new)
        if nudge:
            value = kit("nudged", value, Const(nudge))
        if value is not variable:
            planned = planned.after(variable.name, value)
    return planned


def _with_layer_converted(planned: PlannedCall, basis: Basis) -> PlannedCall:
    layer, target = planned.layer, planned.cell_call.target
    if layer is None:
        return planned
    if target.key.subclass:
        planned = planned.after(layer.source(), kit("with_plain_weights", layer))
    dtype = _casts(planned.cell_call, basis).get(target.dtype)
    if dtype and target.dtype not in dtypes.INTEGRAL:  # A layer's weights are never integers.
        planned = planned.after(layer.source(), invoke(layer, "to", torch_name(dtype)))
    return planned


def _with_options_converted(planned: PlannedCall, basis: Basis) -> PlannedCall:
    """Arguments such as `dtype=` and `layout=` follow the tensors."""
    target = planned.cell_call.target
    words = dict(_casts(planned.cell_call, basis))
    if target.key.kind is not TensorKind.DENSE and basis not in _KEEP_THE_LAYOUT:
        words.update(dict.fromkeys(("sparse_coo", "sparse_csr", "_mkldnn"), "strided"))
        if target.dtype in dtypes.QUANTIZED:
            words[target.dtype] = "float32"
    given = dict(planned.given)
    for old, new in words.items():
        for name, value in planned.given.items():
            if value == torch_name(old):
                given[name] = torch_name(new)
    return planned._replace(given=given)


def _decomposed(call: Expression) -> Expression:
    if not isinstance(call, Call) or call.is_of_member:
        raise NoCall("only an operator has a decomposition")
    return call._replace(function=kit("decomposed", call.function))


def _counterpart(planned: PlannedCall, counterpart: Counterpart) -> Expression:
    """The call of the float operator that a recipe names, and of those that follow it."""
    planner = planned.cell_call.planner
    named = _counterpart_arguments(planned, counterpart)
    call: Expression = Const(None)
    for number, name in enumerate((counterpart.call, *counterpart.then)):
        schema = planner.schema_index.callable_named(name)
        if schema is None:
            raise NoCall(f"the reference is {name}, which this build does not have")
        if number:
            named = {schema.arguments[0].name: call}
        taken = {
            argument.name: named.get(argument.name, Const(None))
            for argument in schema.arguments
            if argument.name in named or not argument.has_default
        }
        call = planner.dialect.call(schema, taken)
    return call


def _counterpart_arguments(planned: PlannedCall, counterpart: Counterpart) -> Given:
    """A packed weight gives way to the tensors and options that it was packed from."""
    inputs = planned.cell_call.schema.inputs
    packed = {argument.name for argument in inputs if argument.type.startswith("__torch__")}
    named: dict[str, Expression] = {name: kit("plain", it) for name, it in planned.inner.items()}
    named.update({name: value for name, value in planned.given.items() if name not in packed})
    named.update({new: named[old] for old, new in counterpart.rename if old in named})
    named.update({name: Const(value) for name, value in counterpart.args})
    return named
