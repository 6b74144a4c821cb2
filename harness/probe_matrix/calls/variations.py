"""More trials for a library's own operator: its other arguments, other shapes and other values.

Nothing says which of these inputs the operator takes, or what it should return, so no check rests
on them. They are only summarised, and then held against the same call in an earlier run.
"""

from __future__ import annotations

from itertools import islice
from typing import Iterator

from probe_matrix.calls.binding import carries, specs_in
from probe_matrix.calls.recipe import Role, Value, Values, ValueSpec
from probe_matrix.calls.schema import Argument, Schema
from probe_matrix.calls.tensors import shape_of
from probe_matrix.calls.trials import Form, Special, Trial
from probe_matrix.core import dtypes
from probe_matrix.core.checks import Check

_SIGNED = (-2.5, 2.5)
_SQUARE = (3, 3)
_MAX_ARGUMENT_VALUES = 24
_VECTORS = ("bias", "weight", "gamma", "beta", "scale")  # These usually have one dimension.

_SHAPES = (
    Trial(shape=(3, 5), name="3x5"),
    Trial(shape=(1, 1), name="1x1"),
    Trial(shape=(7,), name="vector"),
    Trial(shape=(3, 2, 5), name="3x2x5"),
    Trial(shape=(67, 67), name="67x67"),  # Past a block of 64, and of 4096 elements.
    Trial((0.5, 0.5), _SQUARE, name="equal"),
)
_FLOATS = (
    Trial(shape=_SQUARE, special=Special.NAN, name="nan"),
    Trial((0.0, 0.0), _SQUARE, name="all-zeros"),
    Trial((-1e-4, 1e-4), _SQUARE, is_tiny=True, name="tiny"),
    Trial((-1000, 1000), _SQUARE, may_overflow=True, name="wide"),
)
# It shows a formula that cancels out. 16 bits cannot tell its values apart.
_LARGE_MEAN = Trial((1000, 1001), _SQUARE, may_overflow=True, name="large-mean")
_GRADIENTS = (
    Trial(_SIGNED, (5, 5), name="signed"),
    Trial(_SIGNED, special=Special.ZEROS, name="zeros"),
    Trial(shape=(3, 5), name="3x5"),
    Trial(form=Form.TRANSPOSED, name="transposed"),
)


def variations(check: Check, schema: Schema, values: Values, dtype: str) -> list[Trial]:
    """`values` are the arguments of the cell's own call."""
    if check is Check.VALUES:
        trials = [*_SHAPES, *(_FLOATS if dtype in dtypes.FLOATING else ())]
        trials += [_LARGE_MEAN] if dtype in ("float32", "float64") else []
    elif check is Check.BACKWARD:
        trials = list(_GRADIENTS)
    else:
        return []
    for label, name, value in islice(_other_arguments(schema, values), _MAX_ARGUMENT_VALUES):
        shape = None if isinstance(value, ValueSpec) else _SQUARE
        trial = Trial(shape=shape, arguments=((name, value),), name=label)
        trials += [trial, trial._replace(span=_SIGNED, name=f"{label},signed")]
    return [trial._replace(is_variation=True) for trial in trials]


def _other_arguments(schema: Schema, values: Values) -> Iterator[tuple[str, str, Value]]:
    """A label, the name of an argument, and another value for it."""
    carriers = (spec for value in values.values() if carries(value) for spec in specs_in(value))
    shape = shape_of(next(carriers, ValueSpec()))
    for argument in schema.inputs:
        name, given = argument.name, values.get(argument.name)
        if argument.is_list:
            continue
        if argument.is_tensor and given is None:
            yield f"{name}=tensor", name, ValueSpec(shape, role=Role.CARRIER)
            if name in _VECTORS:
                yield f"{name}=vector", name, ValueSpec(shape[-1:], role=Role.CARRIER)
        for value in _numbers_for(argument, given):
            if given is None or value != given:
                yield f"{name}={value}", name, value


def _numbers_for(argument: Argument, given: Value) -> tuple[Value, ...]:
    if argument.type == "bool":
        return True, False
    if argument.type == "float":
        return (0.25,)
    if argument.type == "Scalar":
        return (3,)
    if argument.type != "int":
        return ()
    if argument.name.startswith(("dim", "axis")) or argument.name.endswith(("dim", "axis")):
        return 0, 1, -1
    # Any other that a recipe gives may be a size, past which a kernel would read unchecked.
    return (2,) if given in (None, 1) else ()
