"""Does the call take other ranks, sides of other lengths and of length 1, and broadcast them?"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Iterator, Sequence

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Trial
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.catalogue import Shape
    from probe_matrix.checks.sides import CellCall

_OF_ALL = {"3x5": (3, 5), "vector": (7,), "3x1x5": (3, 1, 5), "0-dim": ()}
_FOR_A_LIBRARY = {
    "1x1": (1, 1),
    "3x2x5": (3, 2, 5),
    "2x3x4x5": (2, 3, 4, 5),
    "2x3x2x4x5": (2, 3, 2, 4, 5),
    "2x2x3x2x2x3": (2, 2, 3, 2, 2, 3),
}
# The shape of the first tensor, and that of the others.
_OF_TWO = {
    "row": ((3, 5), (5,)),
    "column": ((3, 5), (3, 1)),
    "column-first": ((3, 1), (3, 5)),
    "column-and-row": ((3, 1), (1, 5)),
    "batch": ((2, 3, 3), (3, 3)),
    "3x5-and-5x3": ((3, 5), (5, 3)),
    "and-0-dim": ((3, 5), ()),
}


class Shapes(CheckDefinition):
    name = "shapes"
    place = 24
    inputs = "other shapes"
    takes_any_out = False

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        if call.rules.keep_shape:
            return []
        trials = [it for it in call.catalogue.samples() if not it.label]
        if call.rules.private:
            return trials
        guessed = _of_any_shape(call) if call.ingredients.any_shape else _of_other_batches(call)
        guessed = [it._replace(tries_laws=True) for it in guessed]
        # The guesses cover what few samples add to them, unless the call is particular.
        return guessed + (trials[:3] if call.ingredients.any_shape else trials)


def _of_any_shape(call: CellCall) -> list[Trial]:
    if not call.catalogue.reshaped(lambda name, shape: (3, 5)):
        return []
    shapes = {**_OF_ALL, **_FOR_A_LIBRARY} if call.is_of_library else _OF_ALL
    return [*(Trial(shape=shape, name=name) for name, shape in shapes.items()), *_broadcast(call)]


def _broadcast(call: CellCall) -> Iterator[Trial]:
    names = [name for name, spec in call.catalogue.free_tensors.items() if spec.shape]
    if len(names) < 2:
        return
    for trial_name, (first, later) in _OF_TWO.items():
        changes = call.catalogue.reshaped(partial(_shape_among, names, first, later))
        if not changes:
            continue
        yield Trial(arguments=changes, has_room=call.is_of_library, name=trial_name)
        mixed = call.catalogue.with_later_dense(changes)
        if mixed != changes:
            yield Trial(arguments=mixed, name=f"{trial_name},dense")
    if call.is_of_library and len(names) > 2:  # Such as a product with a bias.
        changes = call.catalogue.reshaped(lambda name, _: (3,) if name == names[-1] else (3, 3))
        yield Trial(arguments=changes, has_room=True, name="last-row")


def _shape_among(names: list[str], first: Shape, later: Shape, name: str, own: Shape) -> Shape:
    if name not in names:
        return own
    return first if name == names[0] else later


def _of_other_batches(call: CellCall) -> list[Trial]:
    """The recipe fixes the shapes, so only the tensors that are shaped like the first change."""
    own = call.ingredients.first_shape
    if len(own) < 2 or call.ingredients.has_fixed_results:
        return []
    shapes = {
        "one-sample": (1, *own[1:]),
        "unbatched": own[1:],
        "uneven": (own[0] + 1, *own[1:-1], own[-1] + 3 * (len(own) > 2)),
    }
    if call.target.key.subclass or call.target.key.kind is TensorKind.NESTED:
        del shapes["unbatched"]  # Its first dimension is no ordinary one.
    trials = []
    for name, other in shapes.items():
        changes = call.catalogue.like_first(other)
        if changes:
            trials.append(Trial(arguments=changes, has_room=call.is_of_library, name=name))
    # A second tensor may have the batch too, as a grid or a target does.
    changes = call.catalogue.reshaped(lambda _, it: (1, *it[1:]) if it[:1] == own[:1] else it)
    return [*trials, Trial(arguments=changes, instead_of="one-sample", name="one-sample-of-all")]


CHECK = Shapes()
