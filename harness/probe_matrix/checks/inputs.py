"""Writes the arguments of a trial: the cell's own, with the trial's values, shape and form.

A recipe may fix a tensor's values or shape, because the operator takes no others. So the cell's own
call is written first, to find its `Ingredients`, and a trial changes only what is free in them.
"""

from __future__ import annotations

import math
import zlib
from collections import Counter
from dataclasses import replace
from typing import Collection, NamedTuple

from probe_matrix.calls import tensors
from probe_matrix.calls.binding import NoCall, OperatorRecipes
from probe_matrix.calls.dialect import Dialect
from probe_matrix.calls.expression import TORCH, Const, Expression, invoke, torch_name
from probe_matrix.calls.program import ProgramWriter
from probe_matrix.calls.recipe import RecipeIndex, Role, Values, ValueSpec
from probe_matrix.calls.schema import Argument, Schema, SchemaIndex
from probe_matrix.checks.carrier import Carrier
from probe_matrix.checks.trial import FINE_SCALE, LARGE, POSITIVE, Special, Trial, Which, kit
from probe_matrix.core import dtypes
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import Key, TensorKind

_DEFAULT = ValueSpec()
_WITH_INFINITY = ("float64", "float32", "float16", "bfloat16", "float8_e5m2", *dtypes.COMPLEX)
_WEIGHTS = ("weight", "bias")
_MIDDLE_ZERO_POINTS = {"quint8": 125, "qint8": -3, "qint32": -3}


class Ingredients(NamedTuple):
    """What a cell's own call is made of."""

    any_shape: bool  # All its tensors are 2x2, and no other argument depends on that.
    first: str | None  # The first carrier whose values the recipe leaves open.
    first_shape: tuple[int, ...] = ()
    others: tuple[str, ...] = ()  # The tensors that are not carriers. They stay positive.
    has_calls: bool = False  # Some of its arguments are the results of other operators.
    has_fixed_results: bool = False  # Some of those are tensors, made for the recipe's shapes.


class _CheckWriter(ProgramWriter):
    """Writes arguments for a check's script, in which the toolkit's names are taken."""

    reserved = ("returned", "dict", "plain", "cast", "whole", "indices", "gradients", "eigenvalues",
                "eigenvectors", "parts", "widened", "transposed", "np", "scipy")  # fmt: skip

    def __init__(
        self, indexes: tuple[RecipeIndex, SchemaIndex, Dialect], keep: tuple[str, ...]
    ) -> None:
        """`keep` names the arguments whose values no trial may change."""
        super().__init__(*indexes)
        self._keep = keep

    def _is_free(self, spec: ValueSpec, argument: Argument) -> bool:
        """Whether a trial may choose the tensor's values."""
        is_kept = argument.name in self._keep or _name_of(argument) in self._keep
        return _is_ramp(spec, argument) and not spec.dtype and not is_kept


class Surveyor(_CheckWriter):
    """Writes the cell's own arguments, only to note what they are."""

    found = Ingredients(any_shape=True, first=None)

    def arguments(
        self, schema: Schema, values: Values, op_recipes: OperatorRecipes, target: Target
    ) -> dict[str, Expression]:
        given = super().arguments(schema, values, op_recipes, target)
        if self._nesting:
            self.found = self.found._replace(has_calls=True)
        lists = (value for value in values.values() if isinstance(value, tuple))
        if any(isinstance(size, int) and size > 1 for sizes in lists for size in sizes):
            self.found = self.found._replace(any_shape=False)  # They may be the tensors' sizes.
        return given

    def _place(
        self,
        result: Expression,
        spec: ValueSpec,
        argument: Argument,
        targets: tuple[Target, Target],
    ) -> Expression:
        self.found = self.found._replace(has_fixed_results=True)
        return super()._place(result, spec, argument, targets)

    def _tensor(self, spec: ValueSpec, argument: Argument, key: Key, dtype: str) -> Expression:
        name, shape = _name_of(argument), tensors.shape_of(spec)
        is_default = shape == _DEFAULT.shape and spec.data is None and spec.axis is None
        is_resized = argument.is_out and shape == (0,)
        if not (is_default or is_resized or shape == ()):
            self.found = self.found._replace(any_shape=False)
        if not self._nesting:
            if spec.role is not Role.CARRIER:
                self.found = self.found._replace(others=(*self.found.others, name))
            elif not self.found.first and self._is_free(spec, argument):
                self.found = self.found._replace(first=name, first_shape=shape)
        return super()._tensor(spec, argument, key, dtype)


class TrialWriter(_CheckWriter):
    """Writes the arguments of one trial."""

    def __init__(
        self,
        indexes: tuple[RecipeIndex, SchemaIndex, Dialect],
        keep: tuple[str, ...],
        trial: Trial,
        ingredients: Ingredients,
        strided: Collection[str] | None,
    ) -> None:
        """Only the arguments in `strided` may get other strides. None stands for all."""
        super().__init__(indexes, keep)
        self._strided, self._argument = strided, ""
        self.inner: dict[str, Expression] = {}  # The arguments of the calls that pack a weight.
        # A ramp, or another operator's result, is computed in float32. Its last bit depends on the
        # processor, which a float64 result shows.
        self.has_inexact_values = False
        self._trial, self._ingredients = trial, ingredients
        self._written: Counter[tuple[int, str]] = Counter()  # Tensors, by nesting and argument.
        self._has_changed_an_input = False
        self._formed = 0

    def require_trial(self) -> None:
        """Raises `NoCall` if the arguments that were written are not what the trial is about."""
        trial = self._trial
        if trial.form:
            if self._formed < trial.form.carriers_needed:
                raise NoCall(trial.form.too_few)
            return
        is_about_shape = trial.shape and (not trial.is_variation or 0 in trial.shape)
        is_about_signs = trial.has_negatives and not trial.is_variation
        if (trial.special or is_about_shape or is_about_signs) and not self._has_changed_an_input:
            raise NoCall("the call has no input whose values and shape are free")

    def arguments(
        self, schema: Schema, values: Values, op_recipes: OperatorRecipes, target: Target
    ) -> dict[str, Expression]:
        given = super().arguments(schema, values, op_recipes, target)
        if self._nesting:
            self.has_inexact_values = True
            self.inner.update(given)
        return given

    def _place(
        self,
        result: Expression,
        spec: ValueSpec,
        argument: Argument,
        targets: tuple[Target, Target],
    ) -> Expression:
        self._argument = argument.name
        return super()._place(result, spec, argument, targets)

    def _tensor(self, spec: ValueSpec, argument: Argument, key: Key, dtype: str) -> Expression:
        name, self._argument = _name_of(argument), argument.name
        place = self._written[self._nesting, name]  # In a list of tensors.
        self._written[self._nesting, name] += 1
        keeps_values = self._trial.span is None or not self._is_free(spec, argument)
        if keeps_values and _is_ramp(spec, argument):
            self.has_inexact_values = True
        if self._trial.span is not None:
            spec = self._reshaped(spec, key)
        if keeps_values:
            tensor, has = tensors.filled(spec, dtype)
        else:
            tensor, has = self._values(spec, name, place, key, dtype)
            spec = self._requantized(spec, dtype)
        if argument.is_out:
            return super()._convert(tensor, has, key, dtype, spec)
        return self._convert(tensor, has, key, dtype, spec)

    def _reshaped(self, spec: ValueSpec, key: Key) -> ValueSpec:
        form, shape = self._trial.form, self._trial.shape
        if form and form.needs_three_dimensions_on is key.kind:
            shape = (2, 2, 2)
        if shape is None or spec.data is not None or not spec.shape:
            return spec
        is_empty = shape[:1] == (0,)
        if key.kind is TensorKind.NESTED and is_empty:
            raise NoCall("a nested tensor without components has no shape to compare")
        if self._ingredients.any_shape:
            changed = shape if spec.shape == _DEFAULT.shape else spec.shape
        elif is_empty and shape[1] and spec.shape == self._ingredients.first_shape:
            changed = (0, *spec.shape[1:])  # A batch without samples.
        else:
            return spec
        if len(changed) < 2 and spec.fill in tensors.MATRIX_FILLS:
            raise NoCall("the recipe asks for a matrix")
        self._has_changed_an_input |= is_empty
        return replace(spec, shape=changed)

    def _values(
        self, spec: ValueSpec, name: str, place: int, key: Key, dtype: str
    ) -> tuple[Expression, str]:
        """A dense CPU tensor with the trial's values, and the dtype that it has."""
        trial, ingredients = self._trial, self._ingredients
        seed = zlib.crc32(name.encode()) % 997 + 101 * place + 277 * trial.draw
        is_carrier = spec.role is Role.CARRIER and name not in ingredients.others
        has_span = is_carrier or (trial.has_signed_weights and name in _WEIGHTS)
        span = trial.span if trial.span and has_span else POSITIVE
        tensor, has = _scattered(spec.shape, self._span_in(dtype, *span), seed, dtype)
        if trial.special:
            is_first = name == ingredients.first and not place
            if not _is_among(trial.operands, is_first, is_carrier):
                return tensor, has
            self._has_changed_an_input = True
            return _with_special(tensor, has, trial.special, dtype, 0 if is_first else 1)
        if (trial.shape == LARGE or trial.is_variation) and span == trial.span:
            self._has_changed_an_input = True
            # Other operators get dense inputs, so their results would not have the same holes.
            is_sparse = key.kind in (TensorKind.SPARSE, TensorKind.SPARSE_CSR)
            if (
                is_sparse
                and trial.has_holes
                and math.prod(spec.shape) > 2
                and not ingredients.has_calls
            ):
                tensor = kit("with_zeros", tensor, Const(seed % 3))
        return tensor, has

    def _span_in(self, dtype: str, low: float, high: float) -> tuple[float, float]:
        if dtype in dtypes.QUANTIZED:
            # A packed weight keeps to 7 bits, as PyTorch requires on a processor without VNNI.
            limit = FINE_SCALE * (60 if self._nesting else 120)
            return max(low, -limit), min(high, limit)
        if dtype == "bool":
            return 0.0, 2.0
        if dtype in dtypes.UNSIGNED:
            return 0.1, min(high * 5, 12)
        if dtype in dtypes.INTEGRAL:
            return max(low * 5, -12), min(high * 5, 12)
        return low, high

    def _requantized(self, spec: ValueSpec, dtype: str) -> ValueSpec:
        """Gives a quantized tensor a range that fits the trial's values."""
        is_open = (spec.scale, spec.zero_point) == (_DEFAULT.scale, _DEFAULT.zero_point)
        if dtype not in _MIDDLE_ZERO_POINTS or not is_open:
            return spec
        zero_point = 0
        if (self._trial.special or self._trial.has_negatives) and not self._nesting:
            zero_point = _MIDDLE_ZERO_POINTS[dtype]
        return replace(spec, scale=FINE_SCALE, zero_point=zero_point)

    def _convert(
        self, tensor: Expression, has: str | None, key: Key, dtype: str, spec: ValueSpec
    ) -> Expression:
        form, convert = self._trial.form, super()._convert
        if form and form.is_of_strides and not self._may_have_strides():
            form = None
        if form and spec.role is Role.CARRIER and not self._nesting:
            formed = form.make(Carrier(tensor, has, key, dtype, spec, self._formed, convert))
            if formed:
                self._formed += 1
                return formed
        return convert(tensor, has, key, dtype, spec)

    def _may_have_strides(self) -> bool:
        return self._strided is None or self._argument in self._strided


def _is_among(which: Which, is_first: bool, is_carrier: bool) -> bool:
    if which is Which.FIRST:
        return is_first
    if which is Which.LATER:
        return is_carrier and not is_first
    return is_carrier


def _name_of(argument: Argument) -> str:
    """A Python call's `input` gets the same values as its operator's `self`."""
    return "self" if argument.name == "input" else argument.name


def _is_ramp(spec: ValueSpec, argument: Argument) -> bool:
    return spec.fill == "ramp" and spec.data is None and not argument.is_out


def _scattered(
    shape: tuple[int, ...], span: tuple[float, float], seed: int, dtype: str
) -> tuple[Expression, str]:
    def floats(start: int) -> Expression:
        return kit("scattered", *map(Const, (list(shape), *span, start % 997 / 1000)))

    if dtype in dtypes.COMPLEX:
        return invoke(TORCH, "complex", floats(seed), floats(seed + 431)), "complex64"
    if dtype == "bool":
        return invoke(floats(seed), "floor"), "float32"
    if dtype in dtypes.INTEGRAL:
        return kit("whole", floats(seed)), "float32"
    return floats(seed), "float32"


def _with_special(
    tensor: Expression, has: str, special: Special, dtype: str, turn: int
) -> tuple[Expression, str]:
    """`turn` is 1 for a later operand. Its special values then meet ordinary ones of the first."""
    if special in (Special.ZEROS, Special.ONES):
        return kit(special.value, tensor), has
    if special is Special.INFINITIES and dtype not in _WITH_INFINITY:
        raise NoCall(f"{dtype} has no infinity")
    if dtype in dtypes.QUANTIZED:
        return kit("with_values", tensor, Const([1e4, -1e4])), has  # Quantizing clips them.
    place = (Const(turn),) if turn and special is not Special.TIES else ()
    return kit(special.value, invoke(tensor, "to", torch_name(dtype)), *place), dtype
