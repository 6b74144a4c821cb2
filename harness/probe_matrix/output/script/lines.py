"""Writes a script's lines, with a few words of PyTorch in place of each call of the toolkit.

A function of the toolkit takes any tensor or list. Here the facts of its argument are mostly known,
so one of its branches is enough. Where they are not, the call stays, and the script defines it.
"""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from probe_matrix.core import dtypes
from probe_matrix.output.mismatch import Aspect
from probe_matrix.output.script.case import Case, Step, TooParticular
from probe_matrix.output.script.definitions import called_in
from probe_matrix.output.script.facts import Facts, Inference
from probe_matrix.output.script.literals import literal_of
from probe_matrix.output.script.overwriting import (
    OVERWRITING,
    junk_source,
    junk_statement,
    special_value_lines,
)
from probe_matrix.output.script.source import (
    SCOPES,
    called_name,
    dtype_named,
    names_in,
    operand,
    parsed,
    rewritten,
    substituted,
    with_children_rewritten,
)
from probe_matrix.output.script.templates import Template, template_for

_OPERAND = "operand"
_FILLS_EVERY_KIND = (1, 8)
# How these are written does not depend on the cell.
_OF_INPUTS = frozenset(
    {"scattered", "whole", "doubled", "uncoalesced", "tracked", "list", *OVERWRITING}
)
# The lines and the facts of each input that uses no variable. The site writes thousands of scripts
# from a few hundred of those.
_INPUTS: dict[tuple[str, str, str | None], tuple[list[str], Facts]] = {}


class Lines:
    """The body of one script, and what is known of the variables that it has assigned."""

    def __init__(self, case: Case) -> None:
        self.lines: list[str] = []
        self.imports: dict[str, None] = {}
        self._case = case
        self._variables: dict[str, Facts] = {}
        self._inference = Inference(self._variables, case.reader.subclass_maker)
        self._spare_name = ""  # The variable that is being assigned, while it is free to use.
        self._stem = _OPERAND  # Of the names of further variables.

    def add(self, *lines: str) -> None:
        self.lines += lines

    def facts(self, expression: str) -> Facts:
        return self._inference.of(parsed(expression))

    def assign_all(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.assign(*step)

    def assign(self, variable: str, value: str) -> None:
        step = variable, value, self._case.reader.subclass_maker
        if step in _INPUTS:
            lines, self._variables[variable] = _INPUTS[step]
            self.add(*lines)
            return
        start, uses_variables = (
            len(self.lines),
            not self._variables.keys().isdisjoint(names_in(value)),
        )
        self._assign(variable, value)
        if not uses_variables and called_in(value) <= _OF_INPUTS:
            _INPUTS[step] = self.lines[start:], self._variables[variable]

    def _assign(self, variable: str, value: str) -> None:
        facts = self.facts(value)
        is_free = variable.isidentifier() and variable not in names_in(value)
        self._spare_name, self._stem = variable if is_free else "", variable.partition(".")[0]
        short = self._shortened(value)
        if short != variable:
            self.add(f"{variable} = {short}")
        self._variables[variable] = facts
        self._spare_name, self._stem = "", _OPERAND

    def assign_last(self, variable: str, lines: Sequence[str]) -> None:
        """Runs the statements, and assigns the expression that follows them."""
        for line in lines[:-1]:
            self.run(line)
        self.assign(variable, lines[-1])

    def run(self, statement: str) -> None:
        self.add(self._shortened(statement))

    def each(self, node: ast.expr, template: Template) -> str | None:
        """Applies the template to a tensor, or to each of a list."""
        facts = self._inference.of(node)
        items = (facts,) if facts.items is None else facts.items
        forms = ["it" if it.is_constant else template(it) for it in items]
        if None in forms or any(it.items is not None for it in items):
            return None
        if set(forms) <= {"it"}:
            return self._text(node)
        if facts.items is None:
            return self._filled(str(forms[0]), node)
        if len(set(forms)) == 1:
            return f"[{forms[0]} for it in {operand(self._text(node))}]"
        name = self._named(node)
        filled = (substituted(str(it), {"it": f"{name}[{n}]"}) for n, it in enumerate(forms))
        return f"[{', '.join(filled)}]"

    def _shortened(self, line: str) -> str:
        """It may add lines that have to come first."""
        return self._text(parsed(line)) if called_in(line) else line

    def _text(self, node: ast.AST) -> str:
        return ast.unparse(rewritten(node, self._rewrite))

    def _rewrite(self, node: ast.AST) -> ast.AST | None:
        if isinstance(node, SCOPES):  # No line can come before a part of it.
            return node
        if not isinstance(node, ast.Call):
            return None
        short = literal_of(node) or self._short_call(node)
        return parsed(short) if short else with_children_rewritten(node, self._rewrite)  # type: ignore[no-any-return]

    def _short_call(self, call: ast.Call) -> str | None:
        name = called_name(call)
        if isinstance(call.func, ast.Attribute) and call.func.attr == "to" and call.args:
            has = self._inference.of(call.func.value).dtype
            return self._text(call.func.value) if has and has == dtype_named(call.args[0]) else None
        if name in OVERWRITING:
            return self._with_special_values(name, call)
        if name == "spoiled":
            return self._spoiled(call)
        if name == "decomposed":
            self.imports["import torch._decomp"] = None
            return f"torch._decomp.decomposition_table[{ast.unparse(call.args[0])}]"
        if name == "in_refs":
            return self._in_refs([_constant(it) for it in call.args])
        template = template_for(self._case, call)
        return self.each(call.args[0], template) if template else None

    def _filled(self, template: str, node: ast.expr) -> str:
        is_used_once = names_in(template).count("it") == 1
        return substituted(
            template, {"it": self._text(node) if is_used_once else self._named(node)}
        )

    def _named(self, node: ast.expr) -> str:
        """A variable that holds the value."""
        text = self._text(node)
        if text.isidentifier():
            return text
        name, self._spare_name = self._spare_name, ""
        if not name:
            numbered = (f"{self._stem}_{number}" for number in itertools.count(1))
            name = next(it for it in numbered if it not in self._variables)
        self.add(f"{name} = {text}")
        self._variables[name] = self._inference.of(node)
        return name

    def _with_special_values(self, name: str, call: ast.Call) -> str | None:
        facts = self._inference.of(call.args[0])
        if facts.shape is None or facts.dtype is None:
            return None
        options = [_constant(it) for it in call.args[1:]]
        variable = self._named(call.args[0])
        self.add(*special_value_lines(name, variable, options, facts.dtype, math.prod(facts.shape)))
        return variable

    def _spoiled(self, call: ast.Call) -> str | None:
        """Fills an `out` argument with junk, which shows where the call writes nothing."""
        out, junk = call.args[0], _constant(call.args[1])
        case, kinds = self._case, self._case.reader.kinds
        is_of_form = case.mismatch and case.mismatch.aspect is not Aspect.VALUES
        if is_of_form or case.key.device == "meta" or (kinds and not junk):
            return self._text(out)
        if case.call.target.dtype in dtypes.FEW_KERNELS or case.release < _FILLS_EVERY_KIND:
            return None
        if not kinds:
            if isinstance(out, ast.Call) and isinstance(out.func, ast.Attribute):
                out = out.func.value if out.func.attr == "clone" else out
            return self.each(out, lambda _: f"torch.full_like(it, {junk_source(junk)})")
        statement = junk_statement(case, junk)
        if statement is None or self._inference.of(out).items is not None:
            return None
        variable = self._named(out)
        self.add(*substituted(statement, {"it": variable}).splitlines())
        return variable

    def _in_refs(self, names: list[str]) -> str:
        """Only torch knows which of the names it has."""
        for name in names:
            module = f"torch._refs.{name}".rpartition(".")[0]
            self.imports[f"import {module}"] = None
        *first, last = names
        tries = [f"getattr(torch._refs, {name!r}, None)" for name in first]
        return " or ".join([*tries, f"torch._refs.{last}"])


def _constant(node: ast.expr) -> Any:
    if ast.unparse(node) == "float('nan')":
        return math.nan
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise TooParticular from None
