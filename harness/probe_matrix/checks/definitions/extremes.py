"""Is the result right for infinities, NaN, huge and tiny values, and the limits of the dtype?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator, Sequence

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import LARGE, SIGNED, Special, Trial, Which
from probe_matrix.core import dtypes
from probe_matrix.core.keys import Key

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall

_NAN = Trial(shape=LARGE, special=Special.NAN, tries_laws=True, name="nan")
# Only a pointwise operator can be asked not to overflow on the way, as PyTorch documents.
_MAGNITUDES = Trial(
    SIGNED,
    LARGE,
    Special.MAGNITUDES,
    operands=Which.ALL_OF_KEY,
    only_pointwise=True,
    may_overflow=True,
    name="magnitudes",
)
_FOR_A_LIBRARY = (
    Trial((-1e-4, 1e-4), (3, 3), is_tiny=True, name="tiny"),
    Trial((0.5, 0.5), (3, 3), name="equal"),
    Trial((0.0, 0.0), (3, 3), name="all-zeros"),
    Trial(shape=(3, 3), special=Special.MASKED_ROW, name="masked-row"),
    Trial(shape=(3, 3), special=Special.MASKED_ELEMENTS, name="masked-elements"),
)
# It shows another `eps` than the reference's. A wider call is no judge: it may have its own.
_MINUTE = Trial((-1e-7, 1e-7), (3, 3), is_tiny=True, name="minute")


class Extremes(CheckDefinition):
    name = "extremes"
    place = 40
    inputs = "extreme values"
    trials = (
        Trial(shape=LARGE, special=Special.INFINITIES, name="infinities"),
        Trial(shape=LARGE, special=Special.LIMITS, name="limits"),
    )

    def applies(self, key: Key, dtype: str) -> bool:
        return key.device != "meta" and dtype != "bool"

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        dtype = call.target.dtype
        if not call.ingredients.first:
            return []
        if dtype in ("int64", "int32"):  # These show a kernel that computes in floats.
            return [_MAGNITUDES._replace(only_pointwise=False)]
        if dtype in ("complex64", "complex128") and not call.ingredients.has_fixed_results:
            return [_MAGNITUDES]
        if dtype in dtypes.FLOATING and dtype not in dtypes.FLOAT8:
            return list(_of_floats(call))
        return []


def _of_floats(call: CellCall) -> Iterator[Trial]:
    if "_backward" not in call.schema.op:  # Nothing says what the gradient at NaN is.
        yield _NAN
    if call.has_later_operands and not call.rules.private:
        yield _NAN._replace(operands=Which.LATER, name="later-nan")
        infinities = Trial(SIGNED, LARGE, Special.INFINITIES, operands=Which.ALL_OF_KEY)
        yield infinities._replace(name="later-infinities")
    if call.is_of_library:
        yield from _FOR_A_LIBRARY
    if call.rules.function and call.target.dtype != "float16":
        yield _MINUTE
    if call.ingredients.has_fixed_results:
        return
    yield _MAGNITUDES
    widest = 20 if call.target.dtype == "float16" else 1000  # Its `exp` overflows, its square not.
    yield Trial((-widest, widest), LARGE, may_overflow=True, name="wide")
    if call.target.dtype in ("float32", "float64"):  # 16 bits cannot tell these values apart.
        yield Trial((1000, 1001), LARGE, may_overflow=True, name="large-mean")
    for argument in call.schema.inputs if not call.rules.private else ():
        # A factor of 0 often means that its operand is not to be read at all.
        is_factor = argument.type in ("float", "Scalar") and not argument.is_list
        if is_factor and (call.is_of_library or argument.name == "beta"):
            zero = ((argument.name, 0),)
            yield _NAN._replace(arguments=zero, name=f"{argument.name}=0,nan")
            if call.has_later_operands and call.is_of_library:
                name = f"{argument.name}=0,later-nan"
                yield _NAN._replace(arguments=zero, operands=Which.LATER, name=name)


CHECK = Extremes()
