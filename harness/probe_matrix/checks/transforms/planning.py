"""Writes a cell's call as a module with several sets of inputs, which a child or a script runs."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.code import Steps, assignments, imported
from probe_matrix.calls.dialect import LAYER
from probe_matrix.calls.expression import Const, Name, assignment, invoke
from probe_matrix.calls.recipe import ValueSpec
from probe_matrix.calls.tensors import shape_of
from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.sides import CellCall, PlannedCall
from probe_matrix.checks.trial import RETURNED, SIGNED, Basis, Compared, Special, Trial, kit
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind

TRACED, OTHER, NEGATIVES, ZEROS = "traced", "other", "signed", "zeros"  # The sets of inputs.
# Trials of the check `large` that are long enough to be vectorised, the likeliest to fit first.
_LONG = ("35x35", "scaled", "long", "batch", "3x411")
_SMALL = (Trial(name="small"), Trial(span=None, name="plain"))
# It gives other values to a tensor whose own are fixed. A probability or a triangle stays one.
_FACTOR = 0.75
_FLAGS = ("converted", "narrow")
# `torch.export` adds these to check what it has assumed. They compute nothing, and a backend
# removes them, so they do not count as operators outside Core ATen.
ASSERTIONS = ("aten::_assert_", "aten::sym_constrain_range")


class Choice(NamedTuple):
    """What a result's `trial` says, as in `35x35/signed`."""

    trial: str
    inputs: str = TRACED  # The set on which it failed.
    converts: bool = False  # The call returns something other than tensors: see `as_tensors`.
    is_narrow: bool = False  # It takes no float64, so finite differences have to be coarse.

    def __str__(self) -> str:
        flags = [word for word, is_set in zip(_FLAGS, (self.converts, self.is_narrow)) if is_set]
        return "/".join([self.trial, self.inputs, *flags])

    @classmethod
    def parse(cls, text: str) -> Choice:
        trial, *others = text.split("/")
        converts, is_narrow = (word in others for word in _FLAGS)
        return cls(trial, others[0] if others else TRACED, converts, is_narrow)


class ModelPlan(NamedTuple):
    """The call of one trial. It holds only source, so that it can be sent to a child."""

    trial: str
    imports: list[str]
    inputs: dict[str, list[str]]  # The statements of each set. The layer is that of the first.
    arguments: tuple[str, ...]  # The tensors that the model takes, by their names in the schema.
    parameters: tuple[str, ...]  # Their variables.
    varied: tuple[str, ...]  # Those that are batched or differentiated.
    layer: str | None
    body: list[str]  # The statements of `forward`, up to the one that assigns `RETURNED`.
    results: str
    reading: str | None  # See `ModelSubject.reading`. It is an expression in `RETURNED`.

    def class_lines(self, converts: bool) -> list[str]:
        """The class `Model`. Its constructor takes the layer, if there is one."""
        lines = ["class Model(torch.nn.Module):"]
        if self.layer:
            lines += [
                f"    def __init__(self, {self.layer}):",
                "        super().__init__()",
                f"        self.{self.layer} = {self.layer}",
                "",
            ]
        body, results = list(self.body), self.results
        if self.layer:
            body.insert(0, f"{self.layer} = self.{self.layer}")
        start = f"{RETURNED.name} = "
        if results == RETURNED.name and body[-1].startswith(start):
            results = body.pop()[len(start) :]
        if converts:  # An exported graph needs an output, even if the call has none.
            results = f"as_tensors([{results}]) or [torch.zeros(0)]"
        body.append(f"return {results}")
        lines.append(f"    def forward({', '.join(('self', *self.parameters))}):")
        return [*lines, *(f"        {line}" for line in body)]

    @property
    def construction(self) -> str:
        return f"Model({self.layer or ''})"


def plans_for(call: CellCall) -> list[ModelPlan]:
    """The first that runs in eager mode is the one to use."""
    plans = []
    for trial in _trials(call):
        with contextlib.suppress(NoCall):
            plans.append(_plan(call, trial))
    return plans


def _trials(call: CellCall) -> list[Trial]:
    skipped = call.rules.skip
    if "all" in skipped or (call.variant.has_out and not call.has_out_for_any_input):
        return [_SMALL[-1]]
    # With other sizes, the elements of a view with the recipe's strides would overlap.
    is_fixed = Check.LARGE in skipped or {"size", "stride"} <= call.variant.values.keys()
    large = [] if is_fixed else call.trials(definition_of(Check.LARGE))
    by_name = {it.name: it.by_itself._replace(span=Trial().span) for it in large}
    long = [by_name[name] for name in _LONG if name in by_name]
    return [*(it for it in long if not _outgrows_its_index(call, it)), *_SMALL]


def _outgrows_its_index(call: CellCall, trial: Trial) -> bool:
    """As a `src` of `scatter` would. That is valid, but rare, and not what the cell is about."""
    resized = dict(trial.arguments)
    shape = call.ingredients.first_shape
    others = [value for name, value in call.variant.values.items() if name not in resized]
    shapes = [shape_of(it) for it in others if isinstance(it, ValueSpec) and it.data is not None]
    return len(resized) > 1 and shape in shapes


def _plan(call: CellCall, trial: Trial) -> ModelPlan:
    def planned(its: Trial) -> PlannedCall:
        bare = call.planned(Compared.RESULTS, its, Basis.PLAIN)
        return _with_distinct_diagonals(bare).with_room()

    traced = planned(trial)
    inputs = {TRACED: _with_shaped_layer(traced)}
    inputs[OTHER] = _unlike(traced, planned(trial._replace(draw=1)))
    if trial.span and Check.SIGNED not in call.rules.skip:
        with contextlib.suppress(NoCall):
            inputs[NEGATIVES] = assignments(planned(trial._replace(span=SIGNED, draw=2)).steps)
            with_zeros = trial._replace(span=SIGNED, special=Special.ZEROS, draw=3)
            inputs[ZEROS] = assignments(planned(with_zeros).steps)

    tensors = traced.tensors
    written = [tensors[name].name for name in tensors if traced.mutates(name)]
    varied = {*list(tensors)[:1], *call.of_cells_dtype(trial), *call.mutated}
    # In a model, what a call writes to is an earlier result, and no input.
    copies = [_copying(call, name, tensors[name]) for name in tensors if traced.mutates(name)]
    results = ", ".join([RETURNED.name, *written])
    return ModelPlan(
        trial=trial.name,
        imports=[*imported(call.imports), *traced.imports],
        inputs=inputs,
        arguments=tuple(tensors),
        parameters=tuple(variable.name for variable in tensors.values()),
        varied=tuple(variable.name for name, variable in tensors.items() if name in varied),
        layer=traced.layer.source() if traced.layer else None,
        body=[*copies, *assignment(RETURNED.name, traced.spell(traced.given))],
        results=results,
        reading=_reading(traced),
    )


def _with_distinct_diagonals(planned: PlannedCall) -> PlannedCall:
    """A recipe's large matrix has equal eigenvalues, at which no eigenvector has a derivative."""
    call, trial = planned.cell_call, planned.trial
    if not _has_ordinary_floats(call) or trial.span is None:
        return planned
    for name, value in call.values(trial).items():
        is_matrix = isinstance(value, ValueSpec) and value.fill in ("spd", "triu", "tril")
        if is_matrix and name in planned.tensors and name not in call.rules.keep:
            variable = planned.tensors[name]
            changed = kit("with_distinct_diagonal", variable, Const(trial.draw / 4))
            planned = planned.after(variable.name, changed)
    return planned


def _has_ordinary_floats(call: CellCall) -> bool:
    key, dtype = call.target.key, call.target.dtype
    is_dense = key.kind is TensorKind.DENSE and not key.subclass
    is_inexact = dtype not in (*dtypes.INTEGRAL, *dtypes.FEW_KERNELS)
    return is_dense and is_inexact and not call.rules.private


def _copying(call: CellCall, argument: str, variable: Name) -> str:
    is_list = any(it.name == argument and it.is_list for it in call.schema.arguments)
    if is_list:
        return f"{variable.name} = [each.clone() for each in {variable.name}]"
    return f"{variable.name} = {variable.name}.clone()"


def _with_shaped_layer(traced: PlannedCall) -> list[str]:
    """A lazy layer has no weights until its first call, and nobody exports it before that."""
    lines = assignments(traced.steps)
    if LAYER in traced.given and ".Lazy" in traced.cell_call.schema.op:
        lines.append(traced.spell(traced.given).source())
    return lines


def _unlike(traced: PlannedCall, other: PlannedCall) -> list[str]:
    """The statements of `other`, with other values also where the recipe fixes them."""
    call, steps = traced.cell_call, other.steps
    if not _has_ordinary_floats(call):
        return assignments(steps)
    lists = {it.name for it in call.schema.arguments if it.is_list}
    free = call.of_cells_dtype(traced.trial) - {*call.rules.keep, *lists}
    if any(_making(traced.steps, it) != _making(steps, it) for it in other.tensors.values()):
        return assignments(steps)
    for variable in (it for name, it in other.tensors.items() if name in free):
        steps = (*steps, (variable.name, invoke(variable, "mul", Const(_FACTOR))))
    return assignments(steps)


def _making(steps: Steps, variable: Name) -> list[str]:
    return [value.source() for name, value in steps if name == variable.name]


def _reading(planned: PlannedCall) -> str | None:
    rules = planned.rules
    if not (rules.defined_by or rules.results or rules.statistics):
        return None
    return planned.compared["result"].source()
