"""Says what became of a call under a transform: in a few words, or in a sentence.

Tables, `show` and the site all take their words from here. A pass that has a reason showed less
than a reader would assume, so it never reads like a plain pass.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import DERIVATIVES, Transform, TransformReason, TransformResult

NOT_PROBED = "not probed"

_OUTCOME_WORDS = {
    Outcome.PASSED: "passes",
    Outcome.WRONG: "wrong result",
    Outcome.FAILS: "fails",
    Outcome.CRASH: "crash",
    Outcome.SKIPPED: "skipped",
}
# The reasons that say more than their outcome does.
_REASON_WORDS = {
    TransformReason.SLOW_FALLBACK: "slow fallback",
    TransformReason.VALUES_UNCHECKED: "runs, values unchecked",
    TransformReason.NOT_DIFFERENTIABLE: "not differentiable",
    TransformReason.GRAPH_BREAK: "graph break",
    TransformReason.DATA_DEPENDENT: "fails, data-dependent",
    TransformReason.NOT_CORE: "not Core ATen",
    TransformReason.HANG: "hang",
}
_WHY_SKIPPED = {
    TransformReason.MISSING_TOOL: "the machine lacked a compiler or a package",
    TransformReason.NOT_IN_RELEASE: "this release of PyTorch does not have it",
    TransformReason.NOT_DIFFERENTIABLE: "the call is not differentiable",
    TransformReason.NOT_TRIED: "no fair test could be made of the call",
    TransformReason.MACHINE: "the machine ran out of memory, time or disk",
}


def words(result: TransformResult) -> str:
    """For a table's cell, such as `passes`, `slow fallback` or `graph break`."""
    if result.reason in _REASON_WORDS:
        return _REASON_WORDS[result.reason]
    if result.outcome is Outcome.PASSED and result.reason:
        return f"runs ({result.reason})"
    return _OUTCOME_WORDS[result.outcome]


def is_plain_pass(result: TransformResult) -> bool:
    """Whether the call ran, in the usual way, and its result was compared and agreed."""
    return result.outcome is Outcome.PASSED and result.reason is None


def in_brief(results: Iterable[TransformResult]) -> str:
    """Such as `passes under compile, export; fails under onnx`."""
    transforms: dict[str, list[Transform]] = defaultdict(list)
    for result in results:
        transforms[words(result)].append(result.transform)
    return "; ".join(f"{text} under {', '.join(names)}" for text, names in transforms.items())


def sentence(result: TransformResult) -> str:
    """A whole sentence with the stage and the operator that stopped it, but not the message."""
    return f"Under {result.transform.label}, {_clause(result)}."


def _clause(result: TransformResult) -> str:
    if result.outcome is Outcome.PASSED:
        return _how_it_passed(result)
    if result.outcome is Outcome.SKIPPED:
        if result.reason in _WHY_SKIPPED:
            return f"it was skipped, because {_WHY_SKIPPED[result.reason]}"
        return "it was skipped"
    if result.outcome is Outcome.WRONG:
        if result.reason is TransformReason.OTHER_FORM:
            return "it runs, but its result has the wrong shape, dtype or structure"
        return "it runs, but its result is wrong"
    return _how_it_stopped(result)


def _how_it_passed(result: TransformResult) -> str:
    if result.reason is TransformReason.SLOW_FALLBACK:
        lacking = result.failed_op or "an operator that it calls"
        return f"it runs in a slow loop over the batch, because {lacking} has no batching rule"
    if result.reason is TransformReason.VALUES_UNCHECKED:
        return "it runs, but its values could not be checked"
    if result.reason:
        return f"it runs ({result.reason})"
    if result.transform is Transform.CORE_ATEN:
        return "only Core ATen operators remain, and its result agrees with eager mode"
    if result.transform in DERIVATIVES:
        return "it runs, and its derivative agrees with a reference"
    return "it runs, and its result agrees with eager mode"


def _how_it_stopped(result: TransformResult) -> str:
    when = f" {result.stage.doing}" if result.stage else ""
    where = f", at {result.failed_op}" if result.failed_op else ""
    if result.reason is TransformReason.NOT_CORE:
        return f"{result.failed_op or 'an operator'} remains, and is not a Core ATen operator"
    if result.reason is TransformReason.GRAPH_BREAK:
        return f"it breaks the graph{where}, so it raises with fullgraph=True"
    if result.reason is TransformReason.DATA_DEPENDENT:
        return f"it fails{when}{where}, because it depends on the values in a tensor"
    if result.reason is TransformReason.TENSOR_KIND:
        return f"it fails{when}, because no tensor of this kind is taken, whatever the operator"
    if result.reason is TransformReason.HANG:
        return f"it hangs{when}{where}"
    verb = "crashes" if result.outcome is Outcome.CRASH else "fails"
    return f"it {verb}{when}{where}"
