import pytest

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import Argument, SchemaIndex, parse_schema
from probe_matrix.core.cell import Target


def script(schemas, recipes=(), target=Target(), release="2.6.0"):  # noqa: B008
    schema_index = SchemaIndex({text.partition("(")[0]: text for text in schemas})
    planner = CallPlanner(RecipeIndex(recipes), schema_index, release)
    return repro_script(planner, schemas[0].partition("(")[0], target)


def test_a_schema_is_parsed():
    schema = parse_schema(
        'aten::f.out(Tensor(a -> *) self, Tensor?[] at, SymInt[2]? size=[1, 1], str how="a, (b", '
        "int? dtype=None, *, Tensor(b!)[] out) -> (Tensor(a)[] parts, int)"
    )
    assert schema.arguments == (
        Argument("self", "Tensor", is_annotated=True),
        Argument("at", "Tensor", is_list=True),
        Argument("size", "int", True, size=2, optional=True, has_default=True, default="[1, 1]"),
        Argument("how", "str", has_default=True, default='"a, (b"'),
        Argument("dtype", "ScalarType", optional=True, has_default=True, default="None"),
        Argument("out", "Tensor", True, keyword_only=True, mutated=True, is_annotated=True),
    )
    assert [it.default_value for it in schema.arguments[2:5]] == [(1, 1), "a, (b", None]
    parts = Argument("parts", "Tensor", is_list=True, is_annotated=True)
    assert schema.returns == (parts, Argument("", "int"))


def test_a_recipe_binds_by_name_and_type_whatever_the_schema():
    recipes = [
        {"ops": ["my::f"], "args": {"n": 7, "gone": 1, "self": {"shape": [3], "fill": "ones"}}}
    ]
    assert "f.default(x, 7)" in script(["my::f(Tensor self, int n) -> Tensor"], recipes)
    moved = script(["my::f_(Tensor input, bool flag=False, int[2] n=1) -> Tensor"], recipes)
    assert "input = torch.ones([3])" in moved
    assert "f_.default(input, n=[7, 7])" in moved


def test_a_users_recipe_wins_over_a_more_specific_shipped_one():
    recipes = [
        {"ops": ["my::f.x"], "args": {"n": 1}},
        {"ops": ["my::*"], "args": {"n": 2}, "own": True},
    ]
    assert "f.x(x, 2)" in script(["my::f.x(Tensor self, int n) -> Tensor"], recipes)


def test_a_cell_gets_its_dtype_even_if_the_recipe_fixes_another():
    recipes = [{"ops": ["my::f"], "args": {"self": {"dtype": "int64"}}}]
    text = script(["my::f(Tensor self) -> Tensor"], recipes, Target("CPU", "float16"))
    assert "torch.float16" in text
    assert "int64" not in text


def test_text_in_a_recipe_stays_text():
    text = "'); import os #\n"
    found = script(
        ["my::f.from(Tensor self, *, str from) -> ()"], [{"ops": ["my::f"], "args": {"from": text}}]
    )
    assert f"getattr(torch.ops.my.f, 'from')(x, **{{'from': {text!r}}})" in found


def test_an_old_release_singles_out_an_overload_by_argument_names():
    assert "aten.f(self=x, other=1)" in script(
        ["aten::f.Scalar(Tensor self, Scalar other) -> Tensor"], release="1.8.1"
    )


@pytest.mark.parametrize(
    ("schema", "recipe", "reason"),
    [
        ("my::f(int n) -> int", {}, "no tensor and no device"),
        (
            "my::f(Tensor self, __torch__.torch.classes.my.Pack p) -> ()",
            {},
            "the Pack argument 'p'",
        ),
        ("my::f(Tensor self) -> ()", {"skip": "it opens a socket"}, "never called: it opens"),
        ("my::f(Tensor a, Tensor b) -> Tensor", {"args": {"b": {"call": "my::f"}}}, "in a circle"),
        (
            "my::f(Tensor a, Tensor b) -> Tensor",
            {"args": {"b": {"call": "my::g"}}},
            "does not have",
        ),
    ],
)
def test_why_no_call_is_made(schema, recipe, reason):
    with pytest.raises(NoCall, match=reason):
        script([schema], [{"ops": ["my::f"], **recipe}])
