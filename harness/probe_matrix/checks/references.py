"""Says what a trial's result can be compared with, and writes the call of each such reference."""

from __future__ import annotations

from typing import Iterator, Mapping

from probe_matrix.calls.binding import NoCall, specs_in
from probe_matrix.calls.expression import Const, Expression, Items, invoke, torch_name
from probe_matrix.calls.recipe import Counterpart
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.sides import CellCall, Given, PlannedCall, Side
from probe_matrix.checks.stand_ins import STAND_INS, backward_arguments
from probe_matrix.checks.trial import ESTIMATES, Basis, Trial, Validity, kit
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind

CASTS = (
    *(Basis.WIDER, Basis.WIDER_CARRIERS, Basis.WIDER_IN_LAYOUT, Basis.OTHER_DTYPE),
    *(Basis.WIDER_DECOMPOSITION, Basis.DIFFERENCES, Basis.FORWARD),
)
_NAMES = {
    Basis.CPU: "the CPU",
    Basis.DECOMPOSITION: "PyTorch's decomposition",
    Basis.WIDER_DECOMPOSITION: "PyTorch's decomposition",
    Basis.REFS: "PyTorch's Python version in torch._refs",
    Basis.DIFFERENCES: "finite differences",
    Basis.NARROW_DIFFERENCES: "finite differences",
    Basis.FORWARD: "finite differences of its forward operator",
    Basis.SCHEMA: "its schema",
    Basis.REAL_CALL: "the real call",
    Basis.FUNCTIONAL: "the call that returns its result",
    Basis.ELEMENTS: "the call on single elements",
    Basis.SAMPLES: "the call on single samples",
    Basis.HOME: "the call in its usual dtype",
    Basis.NONE: "no reference",
}
# Of finite differences. A kernel may compute in float32 whatever it is given, so it is not tiny.
# In a dispute, the coarse one shows how far the estimate can be trusted.
_STEP, _COARSE_STEP = 1e-3, 7e-3
KEEP_THE_LAYOUT = (Basis.CPU, Basis.WIDER_IN_LAYOUT)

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
_TO_DOUBLE = {
    **dict.fromkeys(("float32", "float16", "bfloat16"), "float64"),
    **dict.fromkeys(("complex64", "complex32"), "complex128"),
}
_OTHER = {
    **dict.fromkeys(_FROM_DOUBLE, _FROM_DOUBLE),
    "int64": {"int64": "int32"},
    "uint64": {"uint64": "int64"},
    "bool": {"bool": "uint8"},
}


def usual_references(call: CellCall, trial: Trial) -> list[Basis]:
    """Those of one `Authority` are asked in this order. checks/hearing.py says how they count."""
    bases = [
        *_independent(call, trial),
        *_related(call, trial),
        *_laws(call, trial),
        *_witnesses(call, trial),
    ]
    return [basis for basis in bases if basis not in call.rules.distrusts]


def _independent(call: CellCall, trial: Trial) -> Iterator[Basis]:
    rules = call.rules
    if rules.function:
        yield Basis.FUNCTION
    if rules.function or rules.reference or rules.unspecified:
        return
    if rules.formulas:
        yield Basis.NUMPY
    if Basis.DECOMPOSITION not in rules.distrusts and call.schema.constructor is None:
        yield Basis.DECOMPOSITION
        if call.target.dtype in _WIDER and call.target.dtype not in dtypes.INTEGRAL:
            yield Basis.WIDER_DECOMPOSITION
        yield Basis.REFS
    is_of_floats = call.target.dtype in dtypes.FLOATING and call.target.key.device != "meta"
    if is_of_floats and not trial.is_extreme and backward_arguments(call, trial):
        yield Basis.FORWARD


def _related(call: CellCall, trial: Trial) -> Iterator[Basis]:
    key, dtype = call.target.key, call.target.dtype
    if key.device != "cpu":
        yield Basis.CPU
    if key.device == "meta":
        return
    if call.rules.reference:
        yield Basis.COUNTERPART
        return
    is_dense = key.kind is TensorKind.DENSE
    if trial.has_layout or not is_dense:
        yield Basis.PLAIN
    if dtype in _WIDER and key.kind is not TensorKind.QUANTIZED:
        yield Basis.WIDER
        if is_dense and _has_fixed_dtypes(call):
            yield Basis.WIDER_CARRIERS
        if not is_dense and not key.subclass:
            yield Basis.WIDER_IN_LAYOUT


def _laws(call: CellCall, trial: Trial) -> Iterator[Basis]:
    key, rules = call.target.key, call.rules
    if key.kind is not TensorKind.DENSE or key.device == "meta" or rules.unspecified:
        return
    if call.planner.schema_index.without_writes(call.schema):
        yield Basis.FUNCTIONAL
    elif trial.tries_laws and not (call.mutated or rules.defined_by):
        yield from (Basis.ELEMENTS, Basis.SAMPLES)


def _witnesses(call: CellCall, trial: Trial) -> Iterator[Basis]:
    target, home = call.target, call.variant.op_recipes.home
    is_dense = target.key.kind is TensorKind.DENSE
    if is_dense and target.key.device == "cpu" and target.dtype in _OTHER:
        yield Basis.OTHER_DTYPE
    is_away = home.key_name == "CPU" and home.dtype != target.plain_dtype
    if trial.validity is Validity.AT_HOME and is_away:
        yield Basis.HOME
    if trial.validity is Validity.DECLARED and target.key.kind is TensorKind.DENSE:
        yield Basis.NONE


def _has_fixed_dtypes(call: CellCall) -> bool:
    specs = (spec for value in call.variant.values.values() for spec in specs_in(value))
    return any(spec.dtype in _WIDER[call.target.dtype] for spec in specs)


def describe(call: CellCall, basis: Basis) -> str:
    """The reference, as the end of a sentence."""
    kind = call.target.key.kind
    if basis is Basis.COUNTERPART and call.rules.reference:
        inputs = "dequantized" if kind is TensorKind.QUANTIZED else "dense"
        return f"{call.rules.reference.call} on {inputs} inputs"
    if basis in CASTS and basis not in _NAMES:
        return f"the {_casts(call, basis).get(call.target.plain_dtype)} call"
    if basis is Basis.PLAIN:
        names = {TensorKind.DENSE: "contiguous", TensorKind.QUANTIZED: "dequantized"}
        return f"the call on {names.get(kind, 'dense')} inputs"
    if basis is Basis.FUNCTION:
        return str(call.rules.function)
    if basis is Basis.NUMPY:
        uses_scipy = any("scipy." in formula for formula in call.rules.formulas)
        return "SciPy" if uses_scipy else "NumPy"
    return _NAMES[basis]


def reference_side(
    call: CellCall, check: CheckDefinition, trial: Trial, basis: Basis, nudge: float = 0.0
) -> Side:
    """`nudge` changes its inputs by that share of their size, as rounding might.

    Raises `Uncovered` if this reference says nothing about the trial's call.
    """
    planned = call.planned(check.compared, trial, basis, is_reference=True)
    if basis is Basis.HOME:
        return check.wrap(planned.with_room())
    is_numerical = basis in ESTIMATES
    planned = _with_tensors_converted(planned, basis, 0.0 if is_numerical else nudge)
    planned = _with_layer_converted(planned, basis)
    planned = _with_options_converted(planned, basis).with_room()
    if basis is Basis.COUNTERPART and call.rules.reference:
        other_call = _counterpart(planned, call.rules.reference)
        planned = planned._replace(spell=lambda given: other_call)
    elif is_numerical:
        planned = planned._replace(step=_COARSE_STEP if nudge else _STEP)
    if basis in STAND_INS:
        planned = STAND_INS[basis](planned)
    return check.wrap(planned)


def _casts(call: CellCall, basis: Basis) -> Mapping[str, str]:
    if basis not in CASTS:
        return {}
    if basis in ESTIMATES:
        return _TO_DOUBLE
    table = _OTHER if basis is Basis.OTHER_DTYPE else _WIDER
    return table[call.target.dtype]


def _with_tensors_converted(planned: PlannedCall, basis: Basis, nudge: float) -> PlannedCall:
    call = planned.cell_call
    casts = _casts(call, basis)
    if casts is _TO_DOUBLE:  # Only what the cell has, which keeps its script short.
        own = (call.target.plain_dtype, *_WIDER.get(call.target.plain_dtype, ()), "float32")
        casts = {old: new for old, new in casts.items() if old in own}
    old, new = (Items(tuple(map(torch_name, names))) for names in (casts, casts.values()))
    is_plain = call.target.key.kind is TensorKind.DENSE and not planned.trial.form
    for name, variable in planned.tensors.items():
        value: Expression = variable
        if not is_plain and basis not in KEEP_THE_LAYOUT:
            value = kit("plain", value)
        keeps_dtype = basis is Basis.WIDER_CARRIERS and any(
            spec.dtype for spec in specs_in(call.values(planned.trial).get(name))
        )
        if casts and not keeps_dtype:
            value = kit("cast", value, old, new)
        # A number that the recipe fixes, such as a degree, is exact and may not move at all.
        specs = specs_in(call.values(planned.trial).get(name))
        if nudge and all(isinstance(spec.fill, str) for spec in specs):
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
    if target.key.kind is not TensorKind.DENSE and basis not in KEEP_THE_LAYOUT:
        words.update(dict.fromkeys(("sparse_coo", "sparse_csr", "_mkldnn"), "strided"))
        if target.dtype in dtypes.QUANTIZED:
            words[target.dtype] = "float32"
    given = dict(planned.given)
    for old, new in words.items():
        for name, value in planned.given.items():
            if value == torch_name(old):
                given[name] = torch_name(new)
    return planned._replace(given=given)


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
