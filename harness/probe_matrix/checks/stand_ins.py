"""Writes what a reference calls in place of the operator under test.

Each function takes the reference's side of a trial, whose tensors are already converted, and
changes only what is called and what is read afterwards.
"""

from __future__ import annotations

from typing import Callable, Mapping

from probe_matrix.calls.binding import SAME_ARGUMENT, specs_in
from probe_matrix.calls.code import imported
from probe_matrix.calls.dialect import TENSOR, as_people_call
from probe_matrix.calls.expression import (
    ELEMENT,
    Const,
    Expression,
    Item,
    Lambda,
    Written,
    invoke,
    torch_name,
)
from probe_matrix.calls.recipe import FORWARD
from probe_matrix.calls.schema import Schema
from probe_matrix.checks.formulas import Uncovered, formula_call
from probe_matrix.checks.sides import CellCall, Given, PlannedCall
from probe_matrix.checks.trial import RETURNED, Basis, Trial, kit
from probe_matrix.core.opnames import is_python_call, split_op

_OUTPUT_SIZE = "output_size"
_MODULES_OF_REFS = ("linalg", "special", "fft")


def decomposed_overload(schema: Schema, functional: Schema | None) -> str | None:
    """The overload whose decomposition stands for the call's."""
    if is_python_call(schema.op):
        return schema.like if schema.is_binding else None
    return (functional or schema).op


def names_in_refs(schema: Schema, functional: Schema | None) -> list[str]:
    """Where `torch._refs` may have the call's namesake, such as `linalg.norm`."""
    namespace, name, _ = split_op((functional or schema).op)
    if name.startswith("_"):
        return []
    if is_python_call(schema.op):
        module = "" if namespace in ("torch", TENSOR) else f"{namespace[len('torch.') :]}."
        return [module + name.rstrip("_")]
    module, _, rest = name.partition("_")
    if namespace != "aten":
        return []
    return [f"{module}.{rest}"] if module in _MODULES_OF_REFS else [name, f"nn.functional.{name}"]


def _numpy(planned: PlannedCall) -> PlannedCall:
    call, imports = formula_call(planned)
    return _returning(planned, call, in_order=True)._replace(imports=imports)


def _function(planned: PlannedCall) -> PlannedCall:
    name = str(planned.rules.function)
    schema, given = _without_writes(planned)
    call = as_people_call(Written(name), schema.inputs, given)
    imports = tuple(imported([name.rpartition(".")[0]]))
    is_in_place = planned.cell_call.mutated and not planned.cell_call.schema.returns
    if is_in_place and schema is planned.cell_call.schema:  # It writes where the operator does.
        call = as_people_call(Written(name), schema.arguments, planned.given)
        return planned._replace(spell=lambda _: call, imports=imports)
    return _returning(planned, call)._replace(imports=imports)


def _decomposition(planned: PlannedCall) -> PlannedCall:
    planner, own = planned.cell_call.planner, planned.cell_call.schema
    schema, given = _without_writes(planned)
    name = decomposed_overload(own, schema)
    if name is None or name not in planner.schema_index:
        raise Uncovered("only an operator has a decomposition")
    call = planner.dialect.call(planner.schema_index[name], given)
    call = call._replace(function=kit("decomposed", call.function))
    if schema is own:  # It writes to its arguments, if the operator does.
        return planned._replace(spell=lambda _: call)
    return _returning(planned, call)


def _refs(planned: PlannedCall) -> PlannedCall:
    schema, given = _without_writes(planned)
    names = names_in_refs(planned.cell_call.schema, schema)
    arguments = list(schema.inputs)
    if any((it.name, it.type) == ("reduction", "int") for it in arguments):
        raise Uncovered("the Python function takes the name of a reduction, and not its number")
    if split_op(schema.op)[0] == TENSOR:
        arguments.sort(key=lambda it: it.name != "self")
    function = kit("in_refs", *map(Const, names))
    return _returning(planned, as_people_call(function, arguments, given))


def backward_arguments(call: CellCall, trial: Trial) -> tuple[str, str] | None:
    """Of a backward operator, its incoming gradient, and the forward input or the size of that.

    None if its result is not determined by them and by the other arguments of the forward call.
    """
    forward = call.variant.op_recipes.forward
    if forward is None or not forward.inputs or not forward.inputs[0].is_tensor:
        return None
    own, values = [it.name for it in call.schema.inputs], call.values(trial)
    first = forward.inputs[0].name
    names = (first, SAME_ARGUMENT.get(first), "input_size", "input_sizes", "self_sizes")
    source = next((name for name in names if name in own), None)
    taken = {it.name for it in forward.inputs}
    lacking = (it for it in forward.inputs[1:] if it.name not in own and not it.has_default)
    lacks = any(it.name != _OUTPUT_SIZE for it in lacking)
    # What the forward call has saved has to come from these very inputs.
    saved = [it for name in own[1:] if name not in taken for it in specs_in(values.get(name))]
    is_made_up = any(it.call != FORWARD for it in saved if it is not values.get(str(source)))
    is_changed = saved and trial.special
    if source is None or lacks or is_made_up or is_changed or not own[0].startswith("grad"):
        return None
    return own[0], source


def _forward(planned: PlannedCall) -> PlannedCall:
    call = planned.cell_call
    forward, names = call.variant.op_recipes.forward, backward_arguments(call, planned.trial)
    if forward is None or names is None:
        raise Uncovered("the operator is no backward pass")
    gradient, x = (planned.given[name] for name in names)
    if names[1] not in planned.tensors:  # The forward operator is linear, so any input will do.
        x = invoke(gradient, "new_ones", x)
    given = {it.name: planned.given[it.name] for it in forward.inputs if it.name in planned.given}
    given[forward.inputs[0].name] = ELEMENT
    for argument in forward.inputs:
        if argument.name == _OUTPUT_SIZE and argument.name not in given:  # The gradient has it.
            given[_OUTPUT_SIZE] = Written(f"{gradient.source()}.shape[-{argument.size or 0}:]")
    function = Lambda((ELEMENT.name,), call.planner.dialect.call(forward, given))
    estimate = kit("pulled_back", function, x, gradient, Const(planned.step))
    return planned._replace(spell=lambda _: estimate, compared={"result": RETURNED})


def _functional(planned: PlannedCall) -> PlannedCall:
    return _returning(planned, planned.cell_call.planner.dialect.call(*_without_writes(planned)))


def _law(name: str) -> Callable[[PlannedCall], PlannedCall]:
    def stand_in(planned: PlannedCall) -> PlannedCall:
        call = kit(name, planned.as_function(), *planned.tensors.values())
        return planned._replace(spell=lambda _: call)

    return stand_in


def _without_writes(planned: PlannedCall) -> tuple[Schema, Given]:
    """The overload that returns what the call writes, and the arguments for it."""
    call = planned.cell_call
    schema = call.planner.schema_index.without_writes(call.schema)
    if schema is None:
        return call.schema_for(planned.trial), planned.given
    given = {
        it.name: planned.given.get(it.name, Const(None))
        for it in schema.arguments
        if it.name in planned.given or not it.has_default
    }
    if not any(it.is_tensor for it in schema.inputs) and "dtype" not in planned.given:
        given["dtype"] = torch_name(call.target.plain_dtype)  # A factory takes that of its `out`.
    return schema, given


def _returning(planned: PlannedCall, call: Expression, in_order: bool = False) -> PlannedCall:
    """`call` writes to no argument, so its results stand for those that the operator writes.

    With `in_order`, it gives all that an operator without results writes.
    """
    schema, compared = planned.cell_call.schema, dict(planned.compared)
    written = [it.name for it in schema.arguments if it.mutated]
    gives_all = in_order and not schema.returns and not schema.outs
    results = [it.name for it in schema.outs], [it.name for it in schema.arguments[:1]]
    if written and not gives_all and written not in results:
        raise Uncovered("the operator writes to arguments that are not its results")
    for place, name in enumerate(written):
        if f"the argument {name}" in compared:
            result = Item(RETURNED, place) if len(written) > 1 else RETURNED
            compared[f"the argument {name}"] = result
    if not schema.returns:
        del compared["result"]
    return planned._replace(spell=lambda _: call, compared=compared)


STAND_INS: Mapping[Basis, Callable[[PlannedCall], PlannedCall]] = {
    Basis.NUMPY: _numpy,
    Basis.FUNCTION: _function,
    Basis.DECOMPOSITION: _decomposition,
    Basis.WIDER_DECOMPOSITION: _decomposition,
    Basis.REFS: _refs,
    Basis.FORWARD: _forward,
    Basis.FUNCTIONAL: _functional,
    Basis.ELEMENTS: _law("by_elements"),
    Basis.SAMPLES: _law("by_samples"),
}
