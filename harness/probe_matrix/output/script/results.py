"""The scripts of the checks that compare what a call returns and writes."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from probe_matrix.calls.expression import Call
from probe_matrix.calls.repro import wait_lines
from probe_matrix.calls.schema import Argument
from probe_matrix.checks.references import KEEP_THE_LAYOUT, describe
from probe_matrix.checks.sides import Side
from probe_matrix.checks.trial import ESTIMATES, RETURNED, Basis
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.outcomes import Outcome
from probe_matrix.output.escaping import python_comment
from probe_matrix.output.mismatch import Aspect, ComparedPart
from probe_matrix.output.script.assertions import assertion_lines
from probe_matrix.output.script.case import Case, Step, TooParticular, named_parts
from probe_matrix.output.script.formulas import with_formula_inlined
from probe_matrix.output.script.lines import Lines
from probe_matrix.output.script.sharing import Sides, shared_sides, with_outs_merged
from probe_matrix.output.script.source import called_name, names_in, operand, parsed, substituted

RESULT, ARGUMENT = "result", "the argument "
_LAWS = {Basis.ELEMENTS: "element_by_element", Basis.SAMPLES: "sample_by_sample"}


def write_call(case: Case, lines: Lines) -> None:
    """For a call that raises or dies, or whose result cannot be read. It needs no reference."""
    side = case.experiment.actual
    steps = [it for it in case.steps(side) if called_name(parsed(it.value)) != "spoiled"]
    lines.assign_all(with_outs_merged(steps))
    prepare_call(case, lines)
    template = case.reader.of_result()
    if case.result.outcome is Outcome.WRONG and TensorKind.SPARSE in case.reader.kinds:
        template = f"require_promised_order(it) or {operand(template)}"
    if "tolist()" in (case.result.message or ""):  # Such a tensor can still be printed.
        template = f"{operand(template)}.tolist()"
    may_be_in_reading = case.result.outcome in (Outcome.WRONG, Outcome.CRASH)
    if not may_be_in_reading or template == "it":
        run_call(case, lines, side, "" if case.key.device != "lazy" else RESULT)
        lines.add(*wait_lines(case.key.device))
        return
    returned = run_call(case, lines, side, RESULT)
    lines.add(*wait_lines(case.key.device))
    tensors = all_tensors(case, returned)
    inputs = [
        it for it in case.variables.values() if it not in names_in(as_list(tensors or [returned]))
    ]
    if inputs and case.result.outcome is Outcome.CRASH:
        lines.add(f"del {', '.join(inputs)}  # The result has to outlive its inputs.")
    if tensors is None:
        lines.add(f"print(plain({returned}))")
    elif len(tensors) == 1 and not tensors[0].startswith("*"):
        lines.add(f"print({substituted(template, {'it': tensors[0]})})")
    else:
        lines.add(f"print([{template} for it in {as_list(tensors)} if it is not None])")


def write_comparison(case: Case, lines: Lines) -> None:
    """Compares the part that differs or, if the check passed, all results."""
    actual, reference = case.experiment.actual, case.experiment.reference
    assert reference is not None
    parts = [case.mismatch.part] if case.mismatch else _all_parts(case)
    if case.mismatch and case.mismatch.aspect is Aspect.PRESENCE:
        parts = [ComparedPart(case.mismatch.part.name)]
    readings = [[_reading(case, side, it) for it in parts] for side in (actual, reference)]
    if case.mismatch and case.mismatch.aspect is Aspect.DEVICE:
        lines.assign_all(with_outs_merged(case.steps(actual)))
        prepare_call(case, lines)
        lines.assign_last("actual", call_and_read(case, actual, readings[0][0], RESULT))
        lines.add(*assertion_lines(case, "it"))
        return

    is_single = len(parts) == 1 and (case.mismatch is not None or _is_one_value(case, parts[0]))
    if case.mismatch and case.mismatch.aspect is Aspect.PRESENCE:
        got, wanted = (f"list(dict(parts({it[0]}, {parts[0].name!r})))" for it in readings)
    elif is_single:
        got, wanted = (_as_tensor(case, parts[0], it[0]) for it in readings)
        wanted = readings[1][0] if case.basis is Basis.NUMPY else wanted
    else:
        got, wanted = (as_list(_spread(case, parts, it)) for it in readings)
    reference_lines = call_and_read(case, reference, wanted, "result_ref")
    if case.basis in _LAWS and is_single and len(reference_lines) == 1 and "parts(" not in wanted:
        reference_lines = [_by_law(case, reference, wanted)]
    sides = sides_of(case, case.steps(actual), case.steps(reference), reference_lines)
    begin_reference(case, lines, sides)
    *first, last = sides.reference_lines
    for line in first:
        lines.run(line)
    if is_single:
        lines.assign("expected", with_formula_inlined(lines, last))
    else:
        lines.assign("references", last)
    begin_call(case, lines, sides)
    lines.assign_last(
        "actual" if is_single else "results", call_and_read(case, actual, got, RESULT)
    )
    compare(case, lines, is_single)


def _by_law(case: Case, reference: Side, reading: str) -> str:
    """The check has seen that the law holds for this call, so the script only applies it."""
    assert isinstance(reference.call, Call)
    function, *inputs = reference.call.args
    part = substituted(reading, {RETURNED.name: case.text(function.body)})
    # The variables outside get other names, and these must not follow them.
    own = {case.text(it): f"{case.text(it)}_part" for it in inputs}
    alone = f"lambda {', '.join(own.values())}: {substituted(part, own)}"
    return f"{_LAWS[case.basis]}({alone}, {', '.join(own)})"


def sides_of(
    case: Case, actual: Sequence[Step], reference: Sequence[Step], reference_lines: Sequence[str]
) -> Sides:
    return shared_sides(actual, reference, reference_lines, _written_by_reference(case))


def begin_reference(case: Case, lines: Lines, sides: Sides) -> None:
    """Writes the shared inputs, and what else comes before the reference's call."""
    lines.assign_all(sides.shared)
    if lines.lines:
        lines.add("")
    lines.add(python_comment(f"The reference is {describe(case.call, case.basis)}."))
    if case.trial.threads > 1 and case.basis is not Basis.NUMPY:
        lines.add("torch.set_num_threads(1)")
    has_drawn = any(it.may_be_random for it in sides.shared)
    if has_drawn and any(it.may_be_random for it in sides.of_reference):
        lines.add("torch.manual_seed(0)")
    lines.assign_all(sides.of_reference)
    lines.imports.update(dict.fromkeys(getattr(case.experiment.reference, "imports", ())))


def begin_call(case: Case, lines: Lines, sides: Sides) -> None:
    lines.add("")
    if any(it.may_be_random for it in sides.of_call):
        lines.add("torch.manual_seed(0)")
    lines.assign_all(sides.of_call)
    prepare_call(case, lines)


def prepare_call(case: Case, lines: Lines) -> None:
    if case.key.device == "lazy":
        lines.add("torch._lazy.mark_step()")
    if case.trial.threads > 1:
        lines.add(f"torch.set_num_threads({case.trial.threads})")


def compare(case: Case, lines: Lines, is_single: bool) -> None:
    """`actual` with `expected`, or else each of `results` with its like in `references`."""
    reader = case.reader
    kinds = reader.kinds if case.basis in KEEP_THE_LAYOUT else reader.made_from_dense
    is_array = case.basis is Basis.NUMPY
    assertions = assertion_lines(case, "it" if is_array else reader.of_any(kinds))
    if is_single:
        lines.add(*assertions)
        return
    lines.add("assert len(results) == len(references)")
    lines.add("for actual, expected in zip(results, references):")
    lines.add("    if actual is None and expected is None:", "        continue")
    lines.add(*(f"    {line}" for line in assertions))


def run_call(case: Case, lines: Lines, side: Side, variable: str) -> str:
    """Gives the expression for what the call has returned."""
    if isinstance(side.call, Call) and side.call.is_statement:
        lines.run(case.text(side.call))
        return case.text(side.call.args[0])
    if variable:
        lines.assign(variable, case.text(side.call))
    else:
        lines.run(case.text(side.call))
    return variable


def call_and_read(case: Case, side: Side, reading: str, variable: str) -> list[str]:
    """The statements that make the call, and last the expression that reads it."""
    call = case.text(side.call)
    uses = names_in(reading).count(RETURNED.name)
    if isinstance(side.call, Call) and side.call.is_statement:
        return [call, substituted(reading, {RETURNED.name: case.text(side.call.args[0])})]
    if not uses:
        return [call, reading]
    if uses == 1 and set(names_in(reading)).isdisjoint(case.variables.values()):
        return [substituted(reading, {RETURNED.name: call})]
    return [f"{variable} = {call}", substituted(reading, {RETURNED.name: variable})]


def all_tensors(case: Case, returned: str) -> list[str] | None:
    """What the call returns or else writes, as the items of a list. None if that is not known."""
    schema, call = case.call.schema, case.experiment.actual.call
    if isinstance(call, Call) and call.is_statement:
        return [returned]
    if not has_known_results(case) or any(not it.is_tensor for it in schema.returns):
        return None
    if not schema.returns:
        written = (it for it in schema.arguments if it.mutated and it.name in case.variables)
        return [_item(it, case.variables[it.name]) for it in written]
    if len(schema.returns) == 1:
        return [_item(schema.returns[0], returned)]
    if not any(it.is_list for it in schema.returns):
        return [f"*{returned}"]
    return [_item(it, f"{returned}[{place}]") for place, it in enumerate(schema.returns)]


def has_known_results(case: Case) -> bool:
    """The schema of a function that is written in Python only says that it returns something."""
    schema = case.call.schema
    return schema.is_binding or not is_python_call(schema.op)


def _item(argument: Argument, source: str) -> str:
    return f"*{source}" if argument.is_list else source


def as_list(items: Sequence[str]) -> str:
    if len(items) == 1 and items[0].startswith("*"):
        return items[0][1:]
    return f"[{', '.join(items)}]"


def _all_parts(case: Case) -> list[ComparedPart]:
    """What the call returns, or else what it writes."""
    schema, rules = case.call.schema, case.call.rules
    if not has_known_results(case) or rules.defined_by or rules.results or rules.statistics:
        raise TooParticular
    if len(schema.returns) > 1 and not all(it.is_tensor for it in schema.returns):
        raise TooParticular
    if schema.returns:
        return [ComparedPart(RESULT)]
    return [ComparedPart(ARGUMENT + it.name) for it in schema.arguments if it.mutated]


def _is_one_value(case: Case, part: ComparedPart) -> bool:
    declared = _declared(case, part)
    return len(declared) == 1 and not declared[0].is_list


def _declared(case: Case, part: ComparedPart) -> Sequence[Argument]:
    schema = case.call.schema
    if part.name == RESULT:
        return schema.returns
    return [it for it in schema.arguments if ARGUMENT + it.name == part.name]


def _spread(case: Case, parts: Sequence[ComparedPart], readings: Sequence[str]) -> list[str]:
    if parts == [ComparedPart(RESULT)]:
        tensors = all_tensors(case, readings[0])
        if tensors is None:
            raise TooParticular
        return tensors
    return [_item(_declared(case, it)[0], text) for it, text in zip(parts, readings, strict=True)]


def _reading(case: Case, side: Side, part: ComparedPart) -> str:
    """The expression for one part, in which `returned` stands for the call."""
    compared = named_parts(side)
    if part.name not in compared:
        raise TooParticular
    node, path = parsed(case.text(compared[part.name])), list(part.path)
    while path and isinstance(node, ast.List) and path[0] < len(node.elts):
        node = node.elts[path.pop(0)]
    # These give the values as they are, and replace only the indices that follow them.
    is_of_indices = called_name(node) in ("indices", "window_indices")
    if is_of_indices and path == [0] and len(case.call.schema.returns) > 1:
        node = node.args[0]
    return ComparedPart(part.name, tuple(path)).of(ast.unparse(node))


def _as_tensor(case: Case, part: ComparedPart, reading: str) -> str:
    """The part may be a Python number."""
    schema, difference = case.call.schema, case.result.difference
    is_of_form = case.mismatch and case.mismatch.aspect is not Aspect.VALUES
    if part.name != RESULT or is_of_form or (difference and difference.of > 1):
        return reading
    if has_known_results(case):
        is_tensor = all(it.is_tensor for it in schema.returns)
    else:
        is_tensor = schema.op.startswith(("torch.nn.", "torch.ao."))
    return reading if is_tensor else f"torch.as_tensor({reading})"


def _written_by_reference(case: Case) -> list[str]:
    if case.basis in (Basis.NUMPY, Basis.FUNCTIONAL, *_LAWS, *ESTIMATES):
        return []
    differing = case.mismatch.part.name if case.mismatch else ""
    return [
        variable
        for name, variable in case.variables.items()
        # The schemas do not say that a norm updates its statistics.
        if name in case.call.mutated or name.startswith("running_") or ARGUMENT + name == differing
    ]
