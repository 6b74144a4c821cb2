"""The last lines of a script that takes a forward-mode or a second derivative of its model."""

from __future__ import annotations

from probe_matrix.checks.transforms import tolerances
from probe_matrix.output.script.transformed_case import TransformCase


def under_forward_ad(case: TransformCase) -> list[str]:
    case.imports.append("from torch.autograd import forward_ad")
    lines = [
        *_start(case),
        "with forward_ad.dual_level():",
        "    duals = [forward_ad.make_dual(x, v) for x, v in zip(point, directions)]",
        "    pairs = [forward_ad.unpack_dual(it) for it in results_at(duals)]",
        "    got = [torch.zeros_like(it) if tangent is None else tangent for it, tangent in pairs]",
    ]
    return [*lines, *_against_differences(case, "results_at")] if case.is_wrong else lines


def under_double_backward(case: TransformCase) -> list[str]:
    lines = [
        *_start(case),
        "point = [x.requires_grad_() for x in point]",
        "results = [it for it in results_at(point) if it.requires_grad]",
        "weights = [weights_for(it).requires_grad_() for it in results]",
        "first = gradients_of(results, point, weights, keep=True)",
        "second = gradients_of(first, [*point, *weights], directions)",
    ]
    if not case.is_wrong:
        return lines
    if not case.result.difference:
        return [
            *lines,
            "# The first gradient is linear in the incoming one, so these two sums are equal.",
            "one = sum((x.to_dense() * u).sum() for x, u in zip(second[len(point) :], weights))",
            "other = sum((x * v).sum() for x, v in zip(first, directions))",
            f"torch.testing.assert_close(one, other, rtol={_tolerance(case)!r}, atol=1e-6)",
        ]
    case.functions.append(
        "\n    ".join(
            [
                "def gradients_at(point):",
                "point = [x.detach().requires_grad_() for x in point]",
                "results = results_at(point)",
                "return gradients_of(results, point, [weights_for(it) for it in results])",
            ]
        )
    )
    return [*lines, "got = second[: len(point)]", *_against_differences(case, "gradients_at")]


def _start(case: TransformCase) -> list[str]:
    """Defines the model as a function of the tensors that are differentiated."""
    inputs = case.failing_inputs()
    lists = {it.name for it in case.call.schema.arguments if it.is_list}
    arguments = []
    for place, argument in enumerate(case.plan.arguments):
        if place not in case.places:
            arguments.append(f"inputs[{place}]")
        elif argument in lists:
            arguments.append(f"[next(values).clone() for _ in inputs[{place}]]")
        else:
            arguments.append("next(values).clone()")
    results = case.read("results").replace("*inputs", "*arguments")
    case.functions.append(
        "\n    ".join(
            [
                "def results_at(point):",
                "values = iter(point)",
                f"arguments = [{', '.join(arguments)}]",
                "torch.manual_seed(0)",
                "results = model(*arguments)",
                f"return [it for it in as_tensors({results}) if it.dtype.is_floating_point or it.is_complex()]",  # noqa: E501
            ]
        )
    )
    chosen = ", ".join(f"inputs[{place}]" for place in case.places)
    return [
        f"inputs = {inputs}",
        f"point = [x.detach() for x in as_tensors([{chosen}])]",
        "directions = [direction_for(x, number) for number, x in enumerate(point)]",
    ]


def _against_differences(case: TransformCase, function: str) -> list[str]:
    """They are taken in float64, unless the call refuses that."""
    tolerance, step, lines = _tolerance(case), tolerances.STEP, []
    if case.choice.is_narrow:
        tolerance, step = max(tolerance, tolerances.OF_COARSE_ESTIMATES), tolerances.COARSE_STEP
    else:
        narrow = "[torch.float32, torch.float16, torch.bfloat16, torch.complex64]"
        wide = "[torch.float64] * 3 + [torch.complex128]"
        lines = ["model.double()", f"inputs, point = cast([inputs, point], {narrow}, {wide})"]
    return [
        "",
        "# The same by finite differences.",
        *lines,
        f"below, above = ({function}([x + step * v.to(x.dtype) for x, v in zip(point, directions)]) for step in ({-step!r}, {step!r}))",  # noqa: E501
        f"expected = [((b - a) / {2 * step!r}).to(x.dtype) for a, b, x in zip(below, above, got)]",
        f"assert_same(got, expected, tolerance={tolerance!r})",
    ]


def _tolerance(case: TransformCase) -> float:
    return tolerances.of_derivative(case.call.target.dtype)
