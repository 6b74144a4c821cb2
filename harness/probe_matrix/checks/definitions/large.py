"""Is the result right past the sizes at which a kernel vectorises, blocks and uses threads?"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Iterator, Sequence

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import SIGNED, Special, Trial, Which
from probe_matrix.core.keys import Key

if TYPE_CHECKING:
    from probe_matrix.calls.recipe import Values
    from probe_matrix.checks.sides import CellCall

# Three sizes: past 1,024 elements, past PyTorch's grain size of
# 32,768, and past the 65,504 that float16 can count. None is a multiple of a vector's width.
_MATRICES = ((3, 411), (2, 16_501), (2, 33_001))
_SQUARE = (35, 35)
# The same for the dimensions after the batch and the channels, by their number.
_IMAGES = {
    1: ((411,), (8_251,), (16_501,)),
    2: ((19, 21), (91, 93), (224, 227)),
    3: ((7, 9, 11), (19, 21, 23), (25, 26, 27)),
}
# The argument that says how large a factory's result is.
_OF_FACTORIES: Values = {
    "steps": 1233,
    "window_length": 1233,
    "end": 1233,
    "n": 1233,
    "size": (3, 411),
}
_GROWTH = 9  # A result that is larger than so many inputs may not fit into memory at the next size.
_SCALE = 17
_BATCH_ELEMENTS = 1100
# The errors of a long sum add up, if its terms are added one by one.
_TOLERANCES = 1e-4, 1e-3  # For the first size, and for the second.
_HALVES = ("float16", "bfloat16")


class Large(CheckDefinition):
    name = "large"
    place = 26
    inputs = "large tensors"
    takes_any_out = False

    def applies(self, key: Key, dtype: str) -> bool:
        return key.device != "meta"

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        if call.rules.keep_shape:
            return []
        if not call.schema.takes_tensor:
            trials = _of_factory(call)
        elif call.ingredients.any_shape:
            trials = _of_any_shape(call)
        else:
            trials = _of_fixed_shapes(call)
        return [
            it._replace(tolerance=_TOLERANCES[bool(it.after)], tries_laws=True) for it in trials
        ]


def _of_factory(call: CellCall) -> Iterator[Trial]:
    own = call.variant.values
    changes = tuple((name, it) for name, it in _OF_FACTORIES.items() if name in own)
    if changes and not call.rules.private and call.target.dtype not in (*_HALVES, "uint8", "int8"):
        yield Trial(arguments=changes[:1], name="long")


def _of_any_shape(call: CellCall) -> Iterator[Trial]:
    is_tall = call.variant.values.get("dim") in (0, (0,))
    shapes = [shape[::-1] if is_tall else shape for shape in _two_of(call, _MATRICES)]
    is_alone = len(call.catalogue.free_tensors) == 1
    if call.ingredients.first and (is_alone or not call.rules.private):
        first, second = (Trial(shape=shape, name="x".join(map(str, shape))) for shape in shapes)
        yield from _in_two_steps(call, first, second, math.prod(shapes[0]))
    yield Trial(SIGNED, _SQUARE, name="35x35")
    names = list(call.catalogue.free_tensors)
    if len(names) > 1 and not call.rules.private:
        # The last two may be the factors of a product, which then has a long sum in each element.
        shapes_of = dict(zip(names[-2:], ((3, 1233), (1233, 3))))
        changes = call.catalogue.reshaped(lambda name, _: shapes_of.get(name, (3, 3)))
        yield Trial(arguments=changes, has_room=call.is_of_library, name="long-product")
    if call.is_of_library:
        yield Trial(shape=(67, 67), name="67x67")  # Past a block of 64, and of 4,096 elements.
        # 16 bits cannot count that far.
        yield Trial(shape=(2, 4099), special=Special.ONES, operands=Which.ALL_OF_KEY, name="count")


def _of_fixed_shapes(call: CellCall) -> Iterator[Trial]:
    """Enlarges the tensors that are shaped like the first. A reference says if that is valid."""
    own = call.ingredients.first_shape
    if batch := call.catalogue.with_batch(_BATCH_ELEMENTS):
        yield Trial(arguments=batch, name="batch")
    # A private operator may have been told a size, which it would not check.
    if not own or call.ingredients.has_fixed_results or call.rules.private:
        return

    def shaped(other: tuple[int, ...], name: str) -> Trial:
        changes = call.catalogue.like_first(other)
        return Trial(arguments=changes, name=name)

    if len(own) - 2 in _IMAGES:
        shapes = [(*own[:2], *sides) for sides in _two_of(call, _IMAGES[len(own) - 2])]
    else:
        sizes = map(math.prod, _two_of(call, _MATRICES))
        shapes = [(*own[:-1], size // math.prod(own[:-1]) + 1) for size in sizes]
    first, second = shaped(shapes[0], "long"), shaped(shapes[1], "longer")
    yield from _in_two_steps(call, first, second, math.prod(shapes[0]))
    tensors = call.catalogue.free_tensors.values()
    if len(tensors) > 1 and all(len(spec.shape) <= 3 for spec in tensors):
        changes = call.catalogue.reshaped(lambda _, shape: _scaled(shape))
        yield Trial(arguments=changes, has_room=call.is_of_library, name="scaled")


def _two_of(call: CellCall, sizes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The largest takes long, so it is for 16-bit floats and a library's own kernels."""
    return [sizes[0], sizes[2 if call.target.dtype in _HALVES or call.is_of_library else 1]]


def _scaled(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Sizes that were equal stay so, as a product needs."""
    return (*shape[:-2], *(size * _SCALE if size > 1 else size for size in shape[-2:]))


def _in_two_steps(call: CellCall, first: Trial, second: Trial, elements: int) -> Iterator[Trial]:
    yield first
    second = second._replace(after=first.name, after_at_most=_GROWTH * elements)
    yield second._replace(threads=2)
    if call.target.dtype in _HALVES and not call.has_later_operands:
        # Their rounding hides much among other values, but neither a count nor a wrong index.
        yield second._replace(special=Special.ONES, operands=Which.FIRST, name="ones")


CHECK = Large()
