"""A script that is planned once and reused must be the one that planning afresh would give."""

import inspect
import re

from probe_matrix.calls import dialect
from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Target
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.output.script import check_script
from probe_matrix.output.site.scripts import (
    NO_SCHEMA,
    OTHER_RECIPE,
    RESPELLINGS,
    ScriptBook,
    Scriptwriter,
)
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record
from support.results import cell, environment

RECIPES = load_recipes()


def texts(book, numbers):
    stored = book.to_json()

    def text(number):
        parts = (stored["parts"][part] for part in stored["scripts"][number])
        return "\n\n\n".join("\n".join(stored["lines"][line] for line in part) for part in parts)

    return [number if number < 0 else text(number) for number in numbers]


def writer_for(book, where, schemas, recipes=RECIPES):
    writer = Scriptwriter(recipes, where, schemas)
    writer.open(book)
    return writer


def written(book, where, schemas, cells):
    writer = writer_for(book, where, schemas)
    return texts(book, [writer.numbers(each.op, [each])[0] for each in cells])


def written_for_checks(book, where, schemas, cells, recipes=RECIPES):
    writer, numbers = writer_for(book, where, schemas, recipes), []
    for each in cells:
        numbers += writer.failure_numbers(each, writer.numbers(each.op, [each])[0])
    return texts(book, numbers)


def afresh(planner, each):
    try:
        return repro_script(
            planner, each.op, Target(each.key, each.dtype, each.engine), each.variant
        )
    except NoCall:
        return -1


def test_the_eras_are_those_of_the_dialect():
    source = inspect.getsource(dialect)
    bounds = re.findall(r"self\.release (?:>=|<) \((\d+), (\d+)\)", source)
    assert len(bounds) == source.count("self.release") - 1
    assert {(int(major), int(minor)) for major, minor in bounds} == set(RESPELLINGS)


def test_reused_scripts_are_exact_in_every_release(slices):
    book = ScriptBook()
    for part in slices.values():
        (where,) = part.environments
        schemas = part.schemas[where.id]
        cells = [it for it in part.cells if it.status in ("ok", "no-kernel", "refused")]
        planner = CallPlanner(RECIPES, SchemaIndex(schemas), where.torch)
        assert written(book, where, schemas, cells) == [afresh(planner, it) for it in cells]


def test_reused_scripts_of_failed_checks_are_exact_in_every_release():
    book, record, compared = ScriptBook(), Record(), 0
    for release in ("2.13", "2.14", "2.15"):
        part = record.file(release).read(["aten::flip", "aten::floor_divide", "aten::cat.out"])
        (where,) = part.environments
        schemas, cells = record.schemas(release), [it for it in part.cells if it.failed_checks]
        planner = CallPlanner(RECIPES, SchemaIndex(schemas), where.torch)
        fresh = [check_script(planner, it, one) for it in cells for one in it.failed_checks]
        assert written_for_checks(book, where, schemas, cells) == fresh
        compared += len(fresh)
    assert compared > 30


def test_a_rule_for_the_checks_of_older_releases_is_noticed(tmp_path):
    (tmp_path / "mine.yaml").write_text('- {ops: "a::f", checks: {before: "2.1", tolerance: 0.5}}')
    book, recipes = ScriptBook(), load_recipes([tmp_path / "mine.yaml"])
    schemas = {"a::f": "a::f(Tensor self) -> Tensor"}
    failed = CheckResult(Check.VALUES, Outcome.WRONG, "result has other values")
    cells = [cell("a::f", checks=(failed,))]
    (before,) = written_for_checks(book, environment("2.0.1"), schemas, cells, recipes)
    (after,) = written_for_checks(book, environment("2.1.2"), schemas, cells, recipes)
    assert ["rtol=0.5" in script for script in (before, after)] == [True, False]


def test_a_change_in_another_overload_that_the_call_uses_is_noticed():
    book, cells = ScriptBook(), [cell("a::f.out")]
    out = {"a::f.out": "a::f.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)"}
    functional = {"a::f": "a::f(Tensor self) -> Tensor"}
    (before,) = written(book, environment("2.5.1"), out, cells)
    (after,) = written(book, environment("2.6.0"), out | functional, cells)
    assert ["a.f.default(x)" in script for script in (before, after)] == [False, True]


def test_a_function_that_many_scripts_define_is_stored_once():
    book = ScriptBook()
    for call in ("f(1)", "f(2)"):
        book.add(f"import torch\n\n\ndef f(x):\n    return x\n\n\n{call}\n")
    assert book.to_json()["scripts"] == [(0, 1, 2), (0, 1, 3)]


def test_no_script_is_offered_where_the_call_is_not_known():
    schemas = {"a::f": "a::f(Tensor self) -> Tensor"}
    cells = [cell("a::f", recipe="00000000"), cell("a::g")]
    assert written(ScriptBook(), environment(), schemas, cells) == [OTHER_RECIPE, NO_SCHEMA]
