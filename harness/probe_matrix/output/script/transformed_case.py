"""What the scripts of all transforms share: the model, its inputs, and how results are read."""

from __future__ import annotations

from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.transforms.planning import OTHER, TRACED, Choice, ModelPlan
from probe_matrix.checks.transforms.tolerances import RANDOM_RUNS, tolerance_of
from probe_matrix.checks.trial import RETURNED
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason, TransformResult
from probe_matrix.output.script.source import names_in

EXAMPLE = "example"  # The variable of the traced inputs.


class TransformCase:
    """A writer adds to `imports` and `functions`, and returns the script's last lines."""

    def __init__(
        self, call: CellCall, plan: ModelPlan, choice: Choice, result: TransformResult
    ) -> None:
        self.call, self.plan, self.choice, self.result = call, plan, choice, result
        self.imports: list[str] = []
        self.functions: list[str] = []
        self.release = call.planner.dialect.release
        self.is_wrong = result.outcome is Outcome.WRONG
        self.places = [plan.parameters.index(name) for name in result.arguments]

    @property
    def tolerance(self) -> float:
        dtype = self.call.target.plain_dtype
        of_results = tolerance_of("float32" if dtype in dtypes.INTEGRAL else dtype)
        return max(self.call.rules.tolerance, of_results)

    @property
    def is_of_randomness(self) -> bool:
        """Whether what is wrong is no element, but that random values do not vary as eager's do."""
        return self.result.reason is TransformReason.OTHER_VALUES and not self.result.difference

    def model_lines(self) -> list[str]:
        plan = self.plan
        mode = f".train({plan.layer}.training)" if plan.layer else ".eval()"
        example = f"{EXAMPLE} = {_as_tuple(plan.parameters)}"
        return [*plan.inputs[TRACED], f"model = {plan.construction}{mode}", example]

    @property
    def failing_inputs_are_traced(self) -> bool:
        return self.choice.inputs == TRACED

    def failing_inputs(self) -> str:
        """An expression for the inputs on which it failed."""
        return self.inputs_named(self.choice.inputs)

    def untraced_inputs(self) -> str:
        return self.inputs_named(OTHER if self.choice.inputs == TRACED else self.choice.inputs)

    def inputs_named(self, name: str) -> str:
        if name == TRACED:
            return EXAMPLE
        lines = _needed(self.plan.inputs[name], self.plan.parameters)
        body = [*lines, f"return {_as_tuple(self.plan.parameters)}"]
        self.functions.append("\n    ".join([f"def {name}_inputs():", *body]))
        return f"{name}_inputs()"

    def read(self, results: str) -> str:
        """An expression for what is compared of `results`, which `inputs` have given."""
        plan = self.plan
        if not plan.reading or self.result.reason is TransformReason.OTHER_FORM:
            key = self.call.target.key
            return f"plain({results})" if key.subclass or key.kind is TensorKind.NESTED else results
        has_several = len(self.call.schema.returns) > 1
        function = "\n    ".join(
            [
                f"def read({', '.join((RETURNED.name, *plan.parameters))}):",
                "# Several results would be right, and all of them give the same here.",
                f"{RETURNED.name} = as_tensors({RETURNED.name}){'' if has_several else '[0]'}",
                f"return {plan.reading}",
            ]
        )
        if function not in self.functions:
            self.functions.append(function)
        return f"read({results}, *inputs)"

    def comparison(self, got: str) -> list[str]:
        """The lines that evaluate `got`, and hold it against eager's result for `inputs`."""
        if not self.is_wrong:
            return [got]
        if self.is_of_randomness:
            return [
                f"runs = [as_tensors({got})[0] for _ in range({RANDOM_RUNS})]",
                "assert any(not torch.equal(it, runs[0]) for it in runs), 'they never change'",
                f"eager = [as_tensors(model(*inputs))[0] for _ in range({RANDOM_RUNS})]",
                "assert have_same_mean(runs, eager)",
            ]
        both = f"{self.read(got)}, {self.read('model(*inputs)')}"
        return [f"assert_same({both}, tolerance={self.tolerance!r})"]


def _as_tuple(names: tuple[str, ...]) -> str:
    return f"({names[0]},)" if len(names) == 1 else f"({', '.join(names)})"


def _needed(statements: list[str], results: tuple[str, ...]) -> list[str]:
    """Those that `results` depend on. The layer, for one, is made only once."""
    wanted, kept = set(results), []
    for statement in reversed(statements):
        names = names_in(statement)
        if statement.partition(" = ")[0].partition(".")[0] in wanted:
            wanted.update(names)
            kept.append(statement)
    return kept[::-1]
