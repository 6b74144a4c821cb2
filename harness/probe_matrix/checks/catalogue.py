"""What a check can vary in one cell's call: its arguments, its shapes, or all at once."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Callable, Mapping, Sequence, Tuple

from probe_matrix.calls.binding import NoCall, as_dense, offers, specs_in
from probe_matrix.calls.recipe import FORWARD, Value, ValueSpec
from probe_matrix.calls.tensors import KINDS, MATRIX_FILLS, shape_of
from probe_matrix.checks import settings
from probe_matrix.checks.registry import Check, applies, definition_of
from probe_matrix.checks.samples import changes_for, changes_for_given
from probe_matrix.checks.trial import LEFT_OUT, Changes, Trial, Validity

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall

Shape = Tuple[int, ...]
# The checks whose inputs serve `backward`, `schema` and `fake` too.
_OF_INPUTS = ("values", "signed", "non-contiguous", "channels-last", "empty", "options", "shapes")
_BATCH_SIZES = ("N",)
_PARAMETERS = ("weight", "bias", "running_", "packed")  # These are the same for every sample.


class Catalogue:
    """A check's module gets this as `call.catalogue`, and so needs to import no planner."""

    def __init__(self, call: CellCall) -> None:
        self._call, self._own = call, call.variant.values
        self._samples: list[Trial] | None = None
        # The arguments that are one tensor, of which the recipe fixes neither values nor source.
        self.free_tensors = {
            name: value
            for name, value in self._own.items()
            if isinstance(value, ValueSpec) and _is_free(value)
        }

    @cached_property
    def other_values(self) -> list[settings.OtherValue]:
        return settings.other_values(self._call)

    def first_other_values(self) -> list[settings.OtherValue]:
        """One for each argument."""
        return list({it.argument: it for it in reversed(self.other_values)}.values())[::-1]

    def scalars_that_tell(self) -> Changes:
        return settings.scalars_that_tell(self._call)

    def samples(self) -> list[Trial]:
        """One has a label if it changes more than the shapes of the tensors."""
        if self._samples is None:
            self._samples = self._trials_of(self._call.callers.calls)
        return self._samples

    def given_samples(self) -> list[Trial]:
        """Those that the operator's author gives, with their own values."""
        call, trials = self._call, []
        for number, sample in enumerate(call.planner.given_samples(call.schema.op), 1):
            changes = changes_for_given(sample, call.schema, self._own)
            trial = Trial(span=None, validity=Validity.DECLARED, name=f"given-{number}")
            trials.append(
                trial._replace(arguments=self._fit_for_key(changes), label=f"sample {number}")
            )
        return trials

    def empty_samples(self) -> list[Trial]:
        return self._trials_of(self._call.callers.empty)

    def _trials_of(self, samples: Sequence[Mapping[str, Any]]) -> list[Trial]:
        trials = []
        for number, sample in enumerate(samples, 1):
            with contextlib.suppress(NoCall):
                trials.append(self._trial_of(sample, f"sample-{number}"))
        return trials

    def _trial_of(self, sample: Mapping[str, Any], name: str) -> Trial:
        call = self._call
        schema = call.schema.with_options(sample)
        by_name = {it.name: it for it in schema.inputs}
        changes, labels, fixed = [], [], settings.fixed_arguments(call)
        for argument, value in changes_for(sample, schema, self._own):
            value, own = settings.in_dtype(value, by_name[argument], call), self._own.get(argument)
            if value is LEFT_OUT and argument in fixed:
                continue
            changes.append((argument, value))
            if value != own and value is not LEFT_OUT and argument in fixed:
                raise NoCall(f"the recipe fixes {argument}")
            if specs_in(value):
                labels += [] if specs_in(own) else [f"a tensor as {argument}"]
            elif value != own and value is not LEFT_OUT:
                labels.append(settings.label_of(argument, value))
        shapes = [str(list(shape_of(spec))) for _, value in changes for spec in specs_in(value)]
        if labels and shapes:  # They may be the cause as well.
            labels.append(f"the shape{'s' * (len(shapes) > 1)} {', '.join(shapes[:3])}")
        arguments, label = self._fit_for_key(tuple(changes)), " and ".join(labels)
        return Trial(arguments=arguments, label=label, validity=Validity.AT_HOME, name=name)

    def reshaped(self, shape_for: Callable[[str, Shape], Shape]) -> Changes:
        """`shape_for` is asked for each tensor. Empty if it changes none, or one that cannot."""

        def changed(name: str, value: Value) -> Value:
            if isinstance(value, tuple):
                return tuple(changed(name, it) for it in value)
            # Indices, and the scales of a tensor's channels, would no longer fit.
            if not isinstance(value, ValueSpec) or not _is_free(value) or value.axis is not None:
                return value
            shape = shape_for(name, value.shape)
            if value.fill in MATRIX_FILLS and len(shape) < 2:
                raise NoCall("the recipe asks for a matrix")
            return replace(value, shape=shape)

        with contextlib.suppress(NoCall):
            changes = ((name, changed(name, value)) for name, value in self._own.items())
            return self._fit_for_key(tuple(it for it in changes if it[1] != self._own[it[0]]))
        return ()

    def like_first(self, shape: Shape) -> Changes:
        """Gives `shape` to the tensors that are shaped like the first."""
        first = self._call.ingredients.first_shape
        return self.reshaped(lambda _, own: shape if own == first else own)

    def with_batch(self, elements: int) -> Changes:
        """Gives the call's input so many samples that it has more than `elements` elements.

        That of a backward operator may be no argument of its own, but one of its forward call.
        A private operator checks little, so it is left alone if another argument may depend on it.
        """
        call, own = self._call, self._own
        families = call.variant.op_recipes.families or [call.target.key.kind.value]
        offered = (
            it
            for value in offers("self", True, call.variant.op_recipes, families)
            for it in specs_in(value)
        )
        of_forward = next(offered, None) if call.variant.op_recipes.forward else None
        first = of_forward.shape if of_forward else call.ingredients.first_shape
        if len(first) < 2 or 0 in first:
            return ()
        shape = (elements // math.prod(first[1:]) + 2, *first[1:])
        changes = dict(self.reshaped(lambda _, it: shape if it == first else it))
        if of_forward and "self" not in own and "input" not in own:
            changes["self"] = replace(of_forward, shape=shape)
        for name, value in own.items():
            is_follower = any(spec.call == FORWARD for spec in specs_in(value))
            if value == first and name.endswith(("size", "sizes")):
                changes[name] = shape
            elif name in _BATCH_SIZES and value == first[0]:
                changes[name] = shape[0]
            elif specs_in(value) and name not in changes and not is_follower:
                is_parameter = any(word in name for word in _PARAMETERS)
                if call.rules.private and not is_parameter:
                    return ()
        return tuple(changes.items())

    def with_later_dense(self, changes: Changes) -> Changes:
        """The same, as people mix dense tensors with sparse or nested ones."""
        return tuple(
            (name, as_dense(value) if settings.may_be_dense(self._call, name) else value)
            for name, value in changes
        )

    def _fit_for_key(self, changes: Changes) -> Changes:
        """A later tensor stays dense if it has fewer dimensions than the key's tensors need."""
        call, key = self._call, self._call.target.key
        least = (call.planner.subclass(key) or KINDS[key.kind]).minimum_rank

        def is_too_small(name: str, value: Value) -> bool:
            ranks = [len(shape_of(spec)) for spec in specs_in(value) if not spec.call]
            return min(ranks, default=least) < least and name != call.first_carrier

        if not least:
            return changes
        return tuple((name, as_dense(it) if is_too_small(name, it) else it) for name, it in changes)

    def every_input(self) -> list[Trial]:
        """The inputs of the other checks, each under a name such as `shapes:3x5`."""
        call, found = self._call, []
        for check in map(Check, _OF_INPUTS):
            definition = definition_of(check)
            is_skipped = check in call.rules.skip or definition.why_not(call)
            if is_skipped or not applies(check, call.target.key, call.target.dtype):
                continue
            for trial in call.trials(definition):
                if not (trial.is_fallback or trial.instead_of or trial.after):
                    borrowed = trial._replace(name=f"{check}:{trial.name}", source=check.value)
                    found.append(borrowed._replace(control=None, tries_laws=False))
        return found


def _is_free(spec: ValueSpec) -> bool:
    return not spec.call and spec.data is None and spec.fill != "arange"
