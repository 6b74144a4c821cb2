"""What can be asked of a call that ran: a check, or a transform. Rules and `bisect` take either."""

from __future__ import annotations

from probe_matrix.checks.registry import Check, applies
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import Key
from probe_matrix.core.outcomes import CheckResult
from probe_matrix.core.transforms import Transform, TransformResult

Question = Check | Transform


def can_be_asked(question: Question, key: Key, dtype: str) -> bool:
    """If not, the cells of such tensors leave it out."""
    if isinstance(question, Transform):
        return question.applies(key, dtype)
    return applies(question, key, dtype)


def answer_to(question: Question, cell: Cell) -> CheckResult | TransformResult | None:
    if isinstance(question, Transform):
        return cell.result_under(question)
    return cell.check(question)


def named(question: Question) -> str:
    """`the check values`, or `the transform onnx`."""
    return f"the {'transform' if isinstance(question, Transform) else 'check'} {question}"
