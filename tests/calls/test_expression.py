"""A child executes the source of an expression, so that has to mean what its parts do."""

import pytest

from probe_matrix.calls.code import compiled
from probe_matrix.calls.expression import (
    Attribute,
    Call,
    Const,
    Either,
    Item,
    Lambda,
    Member,
    Name,
    Slice,
    as_value,
    assignment,
    invoke,
)

A, B = Name("a"), Name("b")
SUM = Call(Member("__add__"), (A, B))


@pytest.mark.parametrize(
    ("expression", "a", "b", "expected"),
    [
        (invoke(Either(A, B), "upper"), "x", "y", "X"),
        (Item(Either(A, B), 0), "xy", "z", "x"),
        (Call(Either(A, B), (Const(-3),)), abs, str, 3),
        (Attribute(SUM, "imag"), 1 + 2j, 3j, 5),
        (Call(Member("__mul__"), (SUM, B)), 1, 2, 6),
        (Call(Member("__rpow__"), (A, Const(-3))), 2, None, 9),
        (Call(Member("upper"), (SUM,)), "x", "y", "XY"),
        (Call(Lambda(("a",), A), (B,)), 1, 2, 2),
        (Call(Member("__iadd__"), (A, B)), [1], [2], [1, 2]),
        (as_value(Call(Member("__iadd__"), (A, B))), [1], [2], [1, 2]),
        (as_value(Call(Member("__setitem__"), (A, Slice(1, None), B))), [1, 2], [3], [1, 3]),
    ],
)
def test_a_part_stays_whole_inside_another(expression, a, b, expected):
    assert compiled(assignment("value", expression)).run({"a": a, "b": b})["value"] == expected
