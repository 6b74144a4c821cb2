"""More trials for a library's own operator: its other arguments, other shapes and other values.

Nothing says which of these inputs the operator takes, or what it should return, so no check rests
on them. They are only summarised, and then held against the same call in an earlier run.

A kernel may check nothing. So no trial has an index that is out of range, or a tensor with less
memory behind it than the others have.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, NamedTuple

from probe_matrix.calls.binding import carries, specs_in
from probe_matrix.calls.recipe import Role, Value, Values, ValueSpec
from probe_matrix.calls.schema import Argument, Schema
from probe_matrix.calls.tensors import shape_of
from probe_matrix.checks.definitions.non_contiguous import TRANSPOSED
from probe_matrix.checks.registry import Check
from probe_matrix.checks.trial import Gradients, Operand, Special, Trial
from probe_matrix.core import dtypes

_SIGNED = (-2.5, 2.5)
_SQUARE = (3, 3)
_OTHERS = tuple(range(1, 8))
_MAX_SETTINGS = 32
_VECTORS = ("bias", "weight", "gamma", "beta", "scale")  # These usually have one dimension.
_NUMBERS: dict[str, tuple[Value, ...]] = {
    "bool": (True, False),
    "float": (0.25, 0.0, -1.5),
    "Scalar": (3, 0, -2),
    "ScalarType": ("float64",),
}
_TEXTS = {
    "reduction": ("sum", "mean", "none"),
    "reduce": ("sum", "mean", "amax"),
    "approximate": ("tanh", "none"),
    "rounding_mode": ("floor", "trunc"),
    "activation": ("relu", "gelu", "silu"),
    "mode": ("reflect", "nearest", "bilinear", "sum", "mean", "max"),
}

# These are made for the results and for the gradients.
_COMMON = (
    Trial(shape=(3, 5), name="3x5"),
    Trial(shape=(1, 1), name="1x1"),
    Trial(shape=(7,), name="vector"),
    Trial(shape=(3, 2, 5), name="3x2x5"),
    Trial(shape=(67, 67), name="67x67"),  # Past a block of 64, and of 4096 elements.
    Trial((0.5, 0.5), _SQUARE, name="equal"),
    Trial((-2.5, -0.1), _SQUARE, name="negative"),
    Trial(shape=_SQUARE, operand=Operand.FIRST_ROW, name="row"),
    Trial(shape=_SQUARE, operand=Operand.FIRST_ROW, operands=(-1,), name="last-row"),
    Trial(shape=_SQUARE, operand=Operand.FIRST_COLUMN, name="column"),
    Trial(shape=(2, 3, 3), operand=Operand.FIRST_ROW, operands=_OTHERS, name="batch"),
    Trial(shape=(2, 3, 3), operand=Operand.VECTOR, operands=_OTHERS, name="batch-and-vectors"),
    Trial(shape=(2, 3), operand=Operand.TRANSPOSED, name="2x3-and-3x2"),
    Trial(shape=_SQUARE, operand=Operand.EXPANDED, operands=(0, *_OTHERS), name="expanded"),
    Trial(shape=_SQUARE, operand=Operand.SAME, operands=(-1,), name="same-tensor"),
)
_COMMON_FLOATS = (
    Trial((0.0, 0.0), _SQUARE, name="all-zeros"),
    Trial(_SIGNED, (6, 6), special=Special.TIES, name="ties"),
    Trial((-1e-4, 1e-4), _SQUARE, is_tiny=True, name="tiny"),
    Trial((-1000, 1000), _SQUARE, may_overflow=True, name="wide"),
)
_RESULTS = (
    Trial(shape=(), name="0-dim"),
    Trial(shape=(3, 1031), name="3x1031"),
    Trial((1.0, 1.0), (2, 4099), name="many-ones"),  # 16 bits cannot count that far.
)
_NAN = Trial(shape=_SQUARE, special=Special.NAN, name="nan")
_NAN_IN_LAST = Trial(shape=_SQUARE, operand=Operand.NAN, operands=(-1,), name="nan-in-last")
_RESULTS_OF_FLOATS = (
    _NAN,
    _NAN_IN_LAST,
    Trial(shape=_SQUARE, special=Special.MASKED_ROW, name="masked-row"),
)
# It shows a formula that cancels out. 16 bits cannot tell its values apart.
_LARGE_MEAN = Trial((1000, 1001), _SQUARE, may_overflow=True, name="large-mean")
_GRADIENTS = (
    Trial(_SIGNED, (5, 5), name="signed"),
    Trial(_SIGNED, special=Special.ZEROS, name="zeros"),
    Trial(form=TRANSPOSED, name="transposed"),
    Trial(differentiated=Gradients.FIRST, name="first-alone"),
    Trial(differentiated=Gradients.LAST, name="last-alone"),
    Trial(differentiated=Gradients.TWICE, name="second-order"),
    Trial(differentiated=Gradients.REPEATEDLY, name="repeated"),
)


class _Setting(NamedTuple):
    argument: str
    value: Value
    label: str


def variations(check: Check, schema: Schema, values: Values, dtype: str) -> list[Trial]:
    """`values` are the arguments of the cell's own call."""
    if check not in (Check.VALUES, Check.BACKWARD):
        return []
    is_float = dtype in dtypes.FLOATING
    trials = list(_GRADIENTS if check is Check.BACKWARD else _RESULTS)
    trials += _COMMON
    if is_float:
        trials += _COMMON_FLOATS
    if is_float and check is Check.VALUES:
        trials += _RESULTS_OF_FLOATS
    if dtype in ("float32", "float64") and check is Check.VALUES:
        trials.append(_LARGE_MEAN)
    generators = (it.name for it in schema.inputs if it.type == "Generator")
    trials += [Trial(shape=_SQUARE, generator=it, name=f"{it}=seeded") for it in generators]
    for trial in _with_other_arguments(schema, values):
        trials += [trial, trial._replace(span=_SIGNED, name=f"{trial.name},signed")]
        if trial.shape and any(isinstance(value, (int, tuple)) for _, value in trial.arguments):
            # A dimension, a size or a flag may matter only where the sides differ.
            trials.append(trial._replace(shape=(3, 2, 5), name=f"{trial.name},3x2x5"))
    if is_float and check is Check.VALUES:
        trials += _with_nan_times_zero(schema)
    return [trial._replace(is_variation=True) for trial in trials]


def _with_other_arguments(schema: Schema, values: Values) -> Iterator[Trial]:
    """One argument at a time, and then all at once, since a fault may need two of them."""
    carriers = (spec for value in values.values() if carries(value) for spec in specs_in(value))
    shape = shape_of(next(carriers, ValueSpec()))
    choices = [list(_settings(it, values.get(it.name), shape)) for it in schema.inputs]
    # The first choice of every argument comes before any second choice.
    ranked = sorted((pair for own in choices for pair in enumerate(own)), key=lambda it: it[0])
    for _, setting in ranked[:_MAX_SETTINGS]:
        yield _trial([setting], f"{setting.argument}={setting.label}")
    firsts = [own[0] for own in choices if own]
    if len(firsts) > 1:
        yield _trial(firsts, "all-arguments")


def _with_nan_times_zero(schema: Schema) -> Iterator[Trial]:
    """A factor of 0 often means that its operand is not to be read at all."""
    for argument in schema.inputs:
        if argument.type in ("float", "Scalar") and not argument.is_list:
            for trial in (_NAN, _NAN_IN_LAST):
                name = f"{argument.name}=0,{trial.name}"
                yield trial._replace(arguments=((argument.name, 0),), name=name)


def _trial(settings: list[_Setting], name: str) -> Trial:
    has_tensor = any(specs_in(it.value) for it in settings)
    arguments = tuple((it.argument, it.value) for it in settings)
    return Trial(shape=None if has_tensor else _SQUARE, arguments=arguments, name=name)


def _settings(argument: Argument, given: Value, shape: tuple[int, ...]) -> Iterator[_Setting]:
    if argument.is_tensor:
        for label, tensor in _other_tensors(argument, given, shape).items():
            yield _Setting(argument.name, tensor, label)
        return
    for value in _other_lists(argument, given) if argument.is_list else _others(argument, given):
        if given is None or value != given:
            label = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            yield _Setting(argument.name, value, label)


def _other_tensors(argument: Argument, given: Value, shape: tuple[int, ...]) -> dict[str, Value]:
    if isinstance(given, tuple):
        return {"one": given[:1], "longer": (*given, *given[:1])} if carries(given) else {}
    if given is None and not argument.is_list:
        tensors: dict[str, Value] = {"tensor": ValueSpec(shape, role=Role.CARRIER)}
        if argument.name in _VECTORS:
            tensors = {"vector": ValueSpec(shape[-1:], role=Role.CARRIER), **tensors}
        if "mask" in argument.name and len(shape) >= 2:
            mask = ValueSpec(shape, "tril", dtype="bool", role=Role.DENSE)
            tensors = {"tril": mask, **tensors}
        return tensors
    if not isinstance(given, ValueSpec) or given.call:
        return {}
    fills: tuple[str, ...] = ()
    if given.dtype == "bool":
        fills = ("zeros", "ones", "tril") if len(shape_of(given)) == 2 else ("zeros", "ones")
    elif given.dtype in dtypes.INTEGRAL:
        fills = ("zeros",)  # As indices, they repeat one that is in range.
    others: dict[str, Value] = {
        fill: replace(given, shape=shape_of(given), fill=fill, data=None) for fill in fills
    }
    if given.dtype in dtypes.INTEGRAL and len(shape_of(given)) == 1:
        is_range = given.data is None and given.fill == "arange"
        data = tuple(range(shape_of(given)[0])) if is_range else given.data
        if data:
            others["reversed"] = replace(given, data=data[::-1])
    return others


def _others(argument: Argument, given: Value) -> tuple[Value, ...]:
    if argument.type == "str":
        return _TEXTS.get(argument.name, ())
    if argument.type != "int":
        return _NUMBERS.get(argument.type, ())
    if _is_dimension(argument):
        return 0, 1, -1, -2
    # Any other that a recipe gives may be a size, past which a kernel would read unchecked.
    return (2, 0, 1, 3) if given in (None, 0, 1) else ()


def _other_lists(argument: Argument, given: Value) -> tuple[Value, ...]:
    if argument.type != "int":
        return ()
    if _is_dimension(argument):
        return (0,), (-1,), (1, 0)
    sizes = given if isinstance(given, tuple) else ()
    if not set(sizes) <= {0, 1}:
        return ()
    length = argument.size or max(len(sizes), 2)
    return tuple(tuple((first + place) % 2 + 1 for place in range(length)) for first in (0, 1))


def _is_dimension(argument: Argument) -> bool:
    words = argument.name.rstrip("0123456789").split("_")
    return not {"dim", "dims", "axis", "axes"}.isdisjoint(words)
