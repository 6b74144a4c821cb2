"""The scripts of the check `backward`."""

from __future__ import annotations

from collections.abc import Sequence

from probe_matrix.calls.expression import Call, Expression, Items, Lambda, Name
from probe_matrix.calls.repro import wait_lines
from probe_matrix.checks.sides import Side
from probe_matrix.checks.trial import ESTIMATES, RETURNED
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.outcomes import CheckReason
from probe_matrix.output.mismatch import Aspect, ComparedPart
from probe_matrix.output.script.case import Case, Step, TooParticular, named_parts
from probe_matrix.output.script.facts import Facts, Inference
from probe_matrix.output.script.lines import Lines
from probe_matrix.output.script.results import (
    RESULT,
    all_tensors,
    as_list,
    begin_call,
    begin_reference,
    call_and_read,
    compare,
    has_known_results,
    prepare_call,
    run_call,
    sides_of,
)
from probe_matrix.output.script.source import names_in, parsed, substituted

_GRADIENT = "the gradient of "
_LEAF = "_leaf"
_HAS_PYTREES, _FILLS_UNUSED = (1, 13), (2, 1)
_NO_GRADIENT = "'no gradient reaches the inputs'"


def write_backward_pass(case: Case, lines: Lines) -> None:
    """For one that raises or dies, or that no gradient comes out of."""
    side = case.experiment.actual
    steps, leaves = _tracking(case, side)
    tracking = [it for it in steps if it.value == f"tracked({it.variable})"]
    for some in _tracked_from_the_start([it for it in steps if it not in tracking], tracking):
        lines.assign_all(some)
    prepare_call(case, lines)
    returned = run_call(case, lines, side, RESULT)
    outputs = substituted(_outputs(case, _outputs_of(side)), {RETURNED.name: returned})
    inputs = as_list(list(leaves.values()))
    lacks_gradient = case.result.reason in (CheckReason.NO_GRADIENT, CheckReason.FOR_INFERENCE)
    if outputs == f"[{RESULT}]":
        lines.assign(RESULT, substituted(case.reader.of_result(), {"it": RESULT}))
        has_graph = f"{RESULT}.requires_grad"
        backward = f"torch.autograd.grad({RESULT}, {inputs}, torch.ones_like({RESULT})"
    else:
        lines.add(f"total = loss({outputs})")
        has_graph = "torch.is_tensor(total)"
        backward = f"torch.autograd.grad(total, {inputs}"
    backward += ", allow_unused=True)" if len(leaves) > 1 or lacks_gradient else ")"
    if lacks_gradient:
        lines.add(f"assert {has_graph}, {_NO_GRADIENT}")
        lines.add(f"assert any(it is not None for it in {backward}), {_NO_GRADIENT}")
    else:
        lines.add(backward, *wait_lines(case.key.device))


def write_gradient_comparison(case: Case, lines: Lines) -> None:
    """Compares the gradient that differs or, if the check passed, all."""
    actual, reference = case.experiment.actual, case.experiment.reference
    assert reference is not None
    steps, leaves = _tracking(case, actual)
    chosen = list(leaves)
    if case.mismatch:
        if case.mismatch.part not in leaves or case.mismatch.aspect in (
            Aspect.DEVICE,
            Aspect.PRESENCE,
        ):
            raise TooParticular
        chosen = [case.mismatch.part]
    is_single = len(chosen) == 1

    if case.basis in ESTIMATES:
        reference_steps, reference_lines = _estimating(case, reference, leaves, chosen)
    else:
        reference_steps, _ = _tracking(case, reference)
        reference_lines = _differentiating(case, reference, leaves, chosen, "result_ref")
    sides = sides_of(case, steps, reference_steps, reference_lines)
    if case.key.kind is TensorKind.DENSE:  # Another kind may not convert while autograd records.
        shared, of_call = _tracked_from_the_start(sides.shared, sides.of_call)
        sides = sides._replace(shared=shared, of_call=of_call)
    begin_reference(case, lines, sides)
    lines.assign_last("expected" if is_single else "references", sides.reference_lines)
    begin_call(case, lines, sides)
    own_lines = _differentiating(case, actual, leaves, chosen, RESULT)
    lines.assign_last("actual" if is_single else "results", own_lines)
    compare(case, lines, is_single)


def _differentiating(
    case: Case,
    side: Side,
    leaves: dict[ComparedPart, str],
    chosen: Sequence[ComparedPart],
    variable: str,
) -> list[str]:
    options = ""
    if len(leaves) > 1:  # A gradient that is never computed counts as 0.
        if case.release < _FILLS_UNUSED:
            raise TooParticular
        options = ", materialize_grads=True"
    total = f"loss({_outputs(case, _outputs_of(side))})"
    *statements, total = call_and_read(case, side, total, variable)
    gradients = f"torch.autograd.grad({total}, {as_list(list(leaves.values()))}{options})"
    if len(chosen) == 1:
        gradients += f"[{list(leaves).index(chosen[0])}]"
    return [*statements, gradients]


def _estimating(
    case: Case, side: Side, leaves: dict[ComparedPart, str], chosen: Sequence[ComparedPart]
) -> tuple[list[Step], list[str]]:
    """The reference's steps, and the expression that estimates the gradients."""
    assert isinstance(side.call, Call)
    function, _, step, _ = side.call.args
    reading: Lambda = function.body.function
    total = f"loss({_outputs(case, reading.body)})"
    call = case.text(function.body.args[0])
    if names_in(total).count(RETURNED.name) == 1:
        total = substituted(total, {RETURNED.name: call})
    else:
        total = f"(lambda {RESULT}: {substituted(total, {RETURNED.name: RESULT})})({call})"

    estimates = []
    for part in chosen:
        arguments = f"{_as_function_of(case, part, total)}, {leaves[part].replace(_LEAF, '')}"
        estimate = f"estimated({arguments}, {step.source()})"
        if case.call.target.dtype in dtypes.COMPLEX:
            imaginary = f"1j * estimated({arguments}, {step.source()}j)"
            estimate += f" + ({imaginary} if {leaves[part].replace(_LEAF, '')}.is_complex() else 0)"
        estimates.append(estimate)
    differentiated = dict.fromkeys(_variable_of(case, it) for it in leaves)
    tracking = [Step(it, f"tracked({it})") for it in differentiated]
    expression = estimates[0] if len(estimates) == 1 else as_list(estimates)
    return [*case.steps(side), *tracking], [expression]


def _variable_of(case: Case, gradient: ComparedPart) -> str:
    return case.variables[gradient.name.removeprefix(_GRADIENT)]


def _as_function_of(case: Case, gradient: ComparedPart, total: str) -> str:
    """The loss as a function of one input. Each call gets copies of the others that it writes."""
    variable, moved = _variable_of(case, gradient), "it"
    copies = {}
    for argument in case.call.schema.arguments:
        written = case.variables.get(argument.name) if argument.mutated else None
        if written and argument.is_list:
            copies[written] = f"[each.clone() for each in {written}]"
        elif written and written != variable:
            copies[written] = f"{written}.clone()"
    if gradient.path:
        place = gradient.path[0]
        moved = f"[*{variable}[:{place}], it, *{variable}[{place + 1}:]]"
    if copies:
        names = {it: f"{it}_copy" for it in copies}
        inner = f"lambda {', '.join(names.values())}: {substituted(total, names)}"
        total = f"({inner})({', '.join(copies.values())})"
    return f"lambda it: {substituted(total, {variable: moved})}"


def _tracked_from_the_start(
    first: Sequence[Step], later: Sequence[Step]
) -> tuple[list[Step], list[Step]]:
    """Joins `x = tracked(x)` of the `later` steps with the one of the `first` that makes `x`."""
    joined, rest = list(first), list(later)
    for place, (variable, value) in enumerate(first):
        tracking = Step(variable, f"tracked({variable})")
        users = [it for it in (*first, *later) if variable in names_in(it.value)]
        if users == [tracking] and tracking in rest:
            joined[place] = Step(variable, f"tracked({value})")
            rest.remove(tracking)
    return joined, rest


def _tracking(case: Case, side: Side) -> tuple[list[Step], dict[ComparedPart, str]]:
    """Its steps, and each tensor that gets a gradient. An input is its own leaf if it can be."""
    steps = case.steps(side)
    own = {it.value: it.variable for it in steps if it.value.isidentifier() and _LEAF in it.value}
    steps = [Step(own.get(name, name), value) for name, value in steps if value not in own]
    known: dict[str, Facts] = {}
    inference = Inference(known, case.reader.subclass_maker)
    for name, value in steps:
        known[name] = inference.of(parsed(value))

    leaves = {}
    for name, leaf in named_parts(side, "gradients").items():
        variable = own.get(case.text(leaf), case.text(leaf))
        facts = known[variable]
        for place, item in enumerate((facts,) if facts.items is None else facts.items):
            if facts.items is not None and item.dtype is None and item.kind is None:
                raise TooParticular  # It is not known how many there are.
            if not item.is_constant and item.dtype not in dtypes.INTEGRAL:
                part = ComparedPart(_GRADIENT + name, () if facts.items is None else (place,))
                leaves[part] = part.of(variable)
    if not leaves:
        raise TooParticular
    return steps, leaves


def _returns_only_tensors(case: Case) -> bool:
    return all(it.is_tensor and not it.is_list for it in case.call.schema.returns)


def _outputs_of(side: Side) -> Expression:
    named_parts(side, "gradients")
    return side.reading.args[0]  # type: ignore[union-attr,no-any-return]


def _outputs(case: Case, outputs: Expression) -> str:
    """A flat list of what the loss is made of, in which `returned` stands for the call."""
    if isinstance(outputs, Call):  # The toolkit's `transposed`, which flattens.
        return case.text(outputs)
    lists = {case.variables.get(it.name) for it in case.call.schema.arguments if it.is_list}
    items: list[str] = []
    for output in getattr(outputs, "items", ()):
        text = case.text(output)
        tensors = all_tensors(case, text) if output == RETURNED else None
        if isinstance(output, Name) and output != RETURNED:
            items.append(f"*{text}" if text in lists else text)
        elif isinstance(output, Items) and has_known_results(case) and _returns_only_tensors(case):
            items += map(case.text, output.items)
        elif has_known_results(case) and not case.call.schema.returns:
            items.append(text)  # It is None, but the call has to be made.
        elif tensors is not None:
            items += tensors
        elif case.release >= _HAS_PYTREES:
            items.append(f"*torch.utils._pytree.tree_flatten({text})[0]")
        else:
            raise TooParticular
    return as_list(items)
