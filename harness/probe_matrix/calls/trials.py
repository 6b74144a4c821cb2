"""The inputs of each check: a cell's own call, with other values, shapes or layouts."""

from __future__ import annotations

import zlib
from collections import Counter
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from probe_matrix.calls import tensors
from probe_matrix.calls.binding import NoCall, OperatorRecipes
from probe_matrix.calls.dialect import Dialect
from probe_matrix.calls.expression import (
    TORCH,
    Call,
    Const,
    Expression,
    Name,
    invoke,
    torch_name,
)
from probe_matrix.calls.program import ProgramWriter
from probe_matrix.calls.recipe import RecipeIndex, Role, Value, Values, ValueSpec
from probe_matrix.calls.schema import Argument, Schema, SchemaIndex
from probe_matrix.core import dtypes
from probe_matrix.core.cell import Target
from probe_matrix.core.checks import Check
from probe_matrix.core.keys import Key, TensorKind


class Special(Enum):
    """Values for the first operand only: in a divisor or a count, they are often invalid."""

    ZEROS = "with_zeros"
    LIMITS = "with_limits"
    INFINITIES = "with_infinities"
    NAN = "with_nan"
    TIES = "with_ties"
    MASKED_ROW = "with_masked_row"


class Form(Enum):
    """How the carriers hold their values."""

    TRANSPOSED = auto()
    WITH_GAPS = auto()
    CHANNELS_LAST = auto()
    PER_CHANNEL = auto()
    MIXED_SCALES = auto()
    UNCOALESCED = auto()
    HYBRID = auto()
    BATCHED = auto()
    CSC = auto()
    BSR = auto()


class Operand(Enum):
    """What becomes of other operands than the first. Each value is a function of the toolkit."""

    FIRST_ROW = "first_row"
    VECTOR = "first_vector"
    FIRST_COLUMN = "first_column"
    TRANSPOSED = "with_shape_reversed"
    EXPANDED = "expanded"
    NAN = "with_nan"
    SAME = "the very tensor that the first is"


class Gradients(Enum):
    """Which gradients are taken."""

    ALL = auto()
    FIRST = auto()  # Only the first operand gets one.
    LAST = auto()
    TWICE = auto()  # The gradients of the gradients.
    REPEATEDLY = auto()  # The backward pass runs a second time.


_POSITIVE = (0.1, 0.9)


class Trial(NamedTuple):
    """One set of inputs for a check."""

    span: tuple[float, float] | None = _POSITIVE  # Of the values. None keeps the cell's own.
    shape: tuple[int, ...] | None = None  # Replaces 2x2, in a call that has no other shape.
    special: Special | None = None
    form: Form | None = None
    is_fallback: bool = False  # It is tried only if the trials before it gave no answer.
    differentiated: Gradients = Gradients.ALL
    name: str = "only"  # Tells it from the other trials of its check, in results files too.
    # The rest is for calls/variations.py.
    is_variation: bool = False
    arguments: tuple[tuple[str, Value], ...] = ()  # These replace the recipe's.
    operand: Operand | None = None
    operands: tuple[int, ...] = (1,)  # Which it applies to, among the tensors of the cell's dtype.
    generator: str | None = None  # The argument that gets a generator of its own.
    may_overflow: bool = False
    is_tiny: bool = False  # Its results need only be as exact as those of ordinary values.


_LARGE = (9, 9)  # Longer than any vector register, and no multiple of one.
TRIALS: dict[Check, tuple[Trial, ...]] = {
    Check.VALUES: (Trial(span=None, name="plain"), Trial(shape=_LARGE, name="large")),
    Check.BACKWARD: (
        Trial(name="all"),
        Trial(is_fallback=True, differentiated=Gradients.FIRST, name="first"),
    ),
    Check.SIGNED: (
        Trial((-0.9, 0.9), special=Special.ZEROS, name="zeros"),
        Trial((-12, 12), _LARGE, name="large"),
    ),
    Check.EXTREMES: (
        Trial(shape=_LARGE, special=Special.INFINITIES, name="infinities"),
        Trial(shape=_LARGE, special=Special.LIMITS, name="limits"),
    ),
    Check.NON_CONTIGUOUS: (
        Trial(form=Form.TRANSPOSED, name="transposed"),
        Trial(form=Form.WITH_GAPS, name="gaps"),
    ),
    Check.CHANNELS_LAST: (Trial(shape=(2, 3, 4, 4), form=Form.CHANNELS_LAST),),
    Check.EMPTY: (
        Trial(shape=(0, 2), name="batch"),
        Trial(shape=(0, 0), is_fallback=True, name="matrix"),
    ),
    Check.PER_CHANNEL: (Trial(form=Form.PER_CHANNEL),),
    Check.MIXED_SCALES: (Trial(form=Form.MIXED_SCALES),),
    Check.UNCOALESCED: (Trial(form=Form.UNCOALESCED),),
    Check.HYBRID: (Trial(form=Form.HYBRID),),
    Check.BATCHED: (Trial(shape=(2, 2, 2), form=Form.BATCHED),),
    Check.CSC: (Trial(form=Form.CSC),),
    Check.BSR: (Trial(shape=(4, 4), form=Form.BSR),),
}

_DEFAULT_SHAPE = ValueSpec().shape
_FINE_SCALE = 0.02  # Results are compared to within a step, so a step has to be small.
_NEEDS_THREE_DIMENSIONS = {
    (TensorKind.NESTED, Form.TRANSPOSED),
    (TensorKind.SPARSE_CSR, Form.HYBRID),
}


def kit(name: str, /, *args: Expression, **kwargs: Expression) -> Call:
    """A call to a function of worker/toolkit.py."""
    return Call(Name(name), args, tuple(kwargs.items()))


class Ingredients(NamedTuple):
    """What a cell's own call is made of."""

    any_shape: bool  # All its tensors are 2x2, and no other argument depends on that.
    first: str | None  # The first carrier whose values the recipe leaves open.
    first_shape: tuple[int, ...] = ()
    others: tuple[str, ...] = ()  # The tensors that are not carriers. They stay positive.
    has_calls: bool = False  # Some of its arguments are the results of other operators.


class TrialWriter(ProgramWriter):
    """Writes the arguments of one trial. Without a `survey` it writes the cell's own."""

    reserved = ("returned", "dict", "plain", "cast", "whole", "indices", "gradients", "eigenvalues",
                "eigenvectors", "parts", "widened", "transposed", "expanded")  # fmt: skip

    def __init__(
        self,
        indexes: tuple[RecipeIndex, SchemaIndex, Dialect],
        trial: Trial,
        survey: Ingredients | None = None,
        keep: tuple[str, ...] = (),
    ) -> None:
        super().__init__(*indexes)
        self.inner: dict[str, Expression] = {}  # The arguments of the calls that pack a weight.
        self._trial, self._survey, self._keep = trial, survey, keep
        self._counts: Counter[tuple[int, str]] = Counter()
        self._found = Ingredients(any_shape=True, first=None)
        self._changed = self._formed = 0
        # A ramp, or another operator's result, is computed in float32. Its last bit depends on the
        # processor, which a float64 result shows.
        self.has_inexact_values = False

    @property
    def survey(self) -> Ingredients:
        return self._found

    def require_trial(self) -> None:
        """Raises `NoCall` if the arguments that were written are not what the trial is about."""
        trial = self._trial
        if trial.form is Form.MIXED_SCALES and self._formed < 2:
            raise NoCall("the call has fewer than two quantized inputs")
        if trial.form and not self._formed:
            raise NoCall("the call has no input that can be such a tensor")
        about_inputs = trial.special or (trial.span and trial.span[0] < 0) or trial.shape
        if about_inputs and not (trial.form or trial.is_variation or self._changed):
            raise NoCall("the call has no input whose values and shape are free")

    def arguments(
        self, schema: Schema, values: Values, op_recipes: OperatorRecipes, target: Target
    ) -> dict[str, Expression]:
        given = super().arguments(schema, values, op_recipes, target)
        if self._nesting:
            self.has_inexact_values = True
            self.inner.update(given)
            self._found = self._found._replace(has_calls=True)
        lists = (it for it in values.values() if isinstance(it, tuple))
        if any(isinstance(size, int) and size > 1 for sizes in lists for size in sizes):
            self._found = self._found._replace(any_shape=False)
        return given

    def _tensor(self, spec: ValueSpec, argument: Argument, key: Key, dtype: str) -> Expression:
        name = "self" if argument.name == "input" else argument.name
        place = self._counts[self._nesting, name]
        self._counts[self._nesting, name] += 1
        is_free = spec.fill == "ramp" and spec.data is None and not spec.dtype
        is_free = is_free and not {name, argument.name} & set(self._keep) and not argument.is_out
        self._note(spec, name, is_free, argument.is_out)
        is_ramp = spec.fill == "ramp" and spec.data is None and not argument.is_out
        self.has_inexact_values |= is_ramp and (self._trial.span is None or not is_free)
        if self._survey is None or self._trial.span is None:
            return self._convert(*tensors.filled(spec, dtype), key, dtype, spec)
        spec = self._reshaped(spec, key)
        if not is_free:
            tensor, has = tensors.filled(spec, dtype)
        else:
            is_first = name == self._survey.first and place == 0
            seed = zlib.crc32(name.encode()) % 997 + 101 * place
            is_carrier = spec.role is Role.CARRIER and name not in self._survey.others
            tensor, has = self._values(spec, key, dtype, seed, is_carrier, is_first)
            spec = self._requantized(spec, dtype)
        if argument.is_out:
            return super()._convert(tensor, has, key, dtype, spec)
        return self._convert(tensor, has, key, dtype, spec)

    def _note(self, spec: ValueSpec, name: str, is_free: bool, is_out: bool) -> None:
        shape = tensors.shape_of(spec)
        is_default = shape == _DEFAULT_SHAPE and spec.data is None and spec.axis is None
        if not (is_default or shape == () or (is_out and shape == (0,))):
            self._found = self._found._replace(any_shape=False)
        if spec.role is not Role.CARRIER and not self._nesting:
            self._found = self._found._replace(others=(*self._found.others, name))
        if is_free and spec.role is Role.CARRIER and not (self._nesting or self._found.first):
            self._found = self._found._replace(first=name, first_shape=shape)

    def _reshaped(self, spec: ValueSpec, key: Key) -> ValueSpec:
        survey, shape = self._survey, self._trial.shape
        if (key.kind, self._trial.form) in _NEEDS_THREE_DIMENSIONS:
            shape = (2, 2, 2)
        if survey is None or shape is None or spec.data is not None or not spec.shape:
            return spec
        is_empty = shape[:1] == (0,)
        if key.kind is TensorKind.NESTED and is_empty:
            raise NoCall("a nested tensor without components has no shape to compare")
        if survey.any_shape:
            changed = shape if spec.shape == _DEFAULT_SHAPE else spec.shape
        elif is_empty and shape[1] and spec.shape == survey.first_shape:
            changed = (0, *spec.shape[1:])  # A batch without samples.
        else:
            return spec
        if len(changed) < 2 and spec.fill in tensors.MATRIX_FILLS:
            raise NoCall("the recipe asks for a matrix")
        self._changed += is_empty
        return replace(spec, shape=changed)

    def _values(
        self, spec: ValueSpec, key: Key, dtype: str, seed: int, is_carrier: bool, is_first: bool
    ) -> tuple[Expression, str]:
        trial = self._trial
        low, high = trial.span if trial.span and is_carrier else _POSITIVE
        if dtype in dtypes.QUANTIZED:
            # A packed weight keeps to 7 bits, as PyTorch requires on a processor without VNNI.
            limit = _FINE_SCALE * (60 if self._nesting else 120)
            low, high = max(low, -limit), min(high, limit)
        elif dtype == "bool":
            low, high = 0.0, 2.0
        elif dtype in dtypes.INTEGRAL:
            low, high = 0.1 if dtype in dtypes.UNSIGNED else max(low * 5, -12), min(high * 5, 12)

        def scattered(start: int) -> Expression:
            return kit("scattered", *map(Const, (list(spec.shape), low, high, start % 997 / 1000)))

        tensor, has = scattered(seed), "float32"
        if dtype in dtypes.COMPLEX:
            tensor, has = invoke(TORCH, "complex", tensor, scattered(seed + 431)), "complex64"
        elif dtype in dtypes.INTEGRAL:
            tensor = invoke(tensor, "floor") if dtype == "bool" else kit("whole", tensor)
        if trial.special and is_first:
            self._changed += 1
            return _with_special(tensor, has, trial.special, dtype)
        if not trial.special and trial.shape == _LARGE and (is_carrier or trial.span == _POSITIVE):
            self._changed += 1
            # Other operators get dense inputs, so their results would not have the same holes.
            is_sparse = key.kind in (TensorKind.SPARSE, TensorKind.SPARSE_CSR)
            if is_sparse and spec.shape and self._survey and not self._survey.has_calls:
                tensor = kit("with_zeros", tensor, Const(seed % 3))
        return tensor, has

    def _requantized(self, spec: ValueSpec, dtype: str) -> ValueSpec:
        trial, default = self._trial, ValueSpec()
        is_open = (spec.scale, spec.zero_point) == (default.scale, default.zero_point)
        if dtype not in ("quint8", "qint8", "qint32") or not is_open:
            return spec
        is_signed = trial.special or (trial.span and trial.span[0] < 0)
        zero_point = (125 if dtype == "quint8" else -3) if is_signed and not self._nesting else 0
        return replace(spec, scale=_FINE_SCALE, zero_point=zero_point)

    def _convert(
        self, tensor: Expression, has: str | None, key: Key, dtype: str, spec: ValueSpec
    ) -> Expression:
        form = self._trial.form if self._survey else None
        if form and spec.role is Role.CARRIER and not self._nesting:
            formed = self._in_form(form, tensor, has, key, dtype, spec)
            if formed:
                self._formed += 1
                return formed
        return super()._convert(tensor, has, key, dtype, spec)

    def _in_form(
        self, form: Form, tensor: Expression, has: str | None, key: Key, dtype: str, spec: ValueSpec
    ) -> Expression | None:
        """The carrier in that form, or None if it cannot have it."""
        shape = tensors.shape_of(spec)
        rank = 0 if spec.call else len(shape)  # The shape of a call's result is not known here.
        convert, dense = super()._convert, Key(TensorKind.DENSE, key.device)
        last_two = Const(-1), Const(-2)
        if form is Form.TRANSPOSED and rank >= (3 if key.kind is TensorKind.NESTED else 2):
            if min(shape[-2:]) == 1 or spec.axis is not None:
                return None
            swapped = invoke(invoke(tensor, "transpose", *last_two), "contiguous")
            return invoke(convert(swapped, has, key, dtype, spec), "transpose", *last_two)
        if form is Form.WITH_GAPS and key.kind is not TensorKind.NESTED and spec.axis is None:
            if not spec.call and all(size == 1 for size in shape):
                return None
            wide = convert(kit("doubled", tensor), has, key, dtype, spec)
            return invoke(wide, "select", Const(-1), Const(1))
        if form is Form.CHANNELS_LAST and rank in (4, 5):
            layout = torch_name("channels_last" if rank == 4 else "channels_last_3d")
            made = convert(tensor, has, key, dtype, spec)
            return invoke(made, "contiguous", memory_format=layout)
        if form is Form.PER_CHANNEL and rank and spec.axis is None:
            return _per_channel(convert(tensor, has, dense, "float32", spec), shape, key, dtype)
        if form is Form.MIXED_SCALES and spec.axis is None:
            scale, zero_point = _FINE_SCALE * (1 + 1.5 * self._formed), 7 * self._formed
            return convert(
                tensor, has, key, dtype, replace(spec, scale=scale, zero_point=zero_point)
            )
        if form is Form.UNCOALESCED and rank:
            host = convert(tensor, has, dense.on("cpu"), dtype, spec)
            return tensors.move(kit("uncoalesced", host), key.device)
        return _compressed(form, convert(tensor, has, dense, dtype, spec), shape[:rank], key)


def _with_special(
    tensor: Expression, has: str, special: Special, dtype: str
) -> tuple[Expression, str]:
    if special is Special.ZEROS:
        return kit(special.value, tensor), has
    if special is Special.INFINITIES and dtype not in _WITH_INFINITY:
        raise NoCall(f"{dtype} has no infinity")
    if dtype in dtypes.QUANTIZED:
        return kit("with_values", tensor, Const([1e4, -1e4])), has  # Quantizing clips them.
    return kit(special.value, invoke(tensor, "to", torch_name(dtype))), dtype


_WITH_INFINITY = ("float64", "float32", "float16", "bfloat16", "float8_e5m2", *dtypes.COMPLEX)


def _per_channel(floats: Expression, shape: tuple[int, ...], key: Key, dtype: str) -> Expression:
    axis = 1 if len(shape) > 2 and shape[0] == 1 else 0
    scales = [round(0.01 + 0.015 * (channel % 3), 3) for channel in range(shape[axis])]
    parameters = (
        invoke(TORCH, "tensor", Const(scales), dtype=torch_name("float64")),
        invoke(TORCH, "tensor", Const([0] * shape[axis])),
    )
    placed = (tensors.move(it, key.device) for it in parameters)
    return invoke(TORCH, "quantize_per_channel", floats, *placed, Const(axis), torch_name(dtype))


def _compressed(
    form: Form, dense: Expression, shape: tuple[int, ...], key: Key
) -> Expression | None:
    rank = len(shape)
    if form is Form.HYBRID and key.kind is TensorKind.SPARSE and rank >= 2:
        return invoke(dense, "to_sparse", Const(rank - 1))
    if form is Form.HYBRID and rank >= 3:
        return invoke(dense, "to_sparse_csr", dense_dim=Const(1))
    if form is Form.BATCHED and rank >= 3:
        return invoke(dense, "to_sparse_csr")
    if form is Form.CSC and rank >= 2:
        return invoke(dense, "to_sparse_csc")
    if form is Form.BSR and rank >= 2:
        side = 1 if shape[-1] % 2 or shape[-2] % 2 else 2
        return invoke(dense, "to_sparse_bsr", Const((side, side)))
    return None
