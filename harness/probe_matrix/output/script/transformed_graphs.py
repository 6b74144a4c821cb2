"""The last lines of a script that compiles, exports or batches its model."""

from __future__ import annotations

from probe_matrix.checks.transforms.planning import ASSERTIONS
from probe_matrix.core.transforms import TransformReason
from probe_matrix.output.script.transformed_case import EXAMPLE, TransformCase

_EXPORTS_WITH_DYNAMO = (2, 9)
_EXPORT = f"program = torch.export.export(model, {EXAMPLE})"


def under_compile(case: TransformCase) -> list[str]:
    lines = ["compiled = torch.compile(model, fullgraph=True)"]
    if case.failing_inputs_are_traced:
        return [*lines, *_run(case, "compiled")]
    return [*lines, f"compiled(*{EXAMPLE})", *_run(case, "compiled")]


def under_export(case: TransformCase) -> list[str]:
    return [_EXPORT, *_run(case, "program.module()")]


def under_core_aten(case: TransformCase) -> list[str]:
    lines = [_EXPORT, "program = program.run_decompositions()"]
    if case.result.reason is not TransformReason.NOT_CORE:
        return [*lines, *_run(case, "program.module()")]
    return [
        *lines,
        "graphs = [it.graph for it in program.graph_module.modules() if hasattr(it, 'graph')]",
        "targets = [node.target for graph in graphs for node in graph.nodes]",
        "operators = [it for it in targets if isinstance(it, torch._ops.OpOverload)]",
        "others = [it.name() for it in operators if torch.Tag.core not in it.tags]",
        f"others = [name for name in others if not name.startswith({ASSERTIONS!r})]",
        "assert not others, f'{others} are not in Core ATen'",
    ]


def under_onnx(case: TransformCase) -> list[str]:
    if case.release >= _EXPORTS_WITH_DYNAMO:
        return [f"program = torch.onnx.export(model, {EXAMPLE})", *_run(case, "program")]
    case.imports += ["import io", "import onnxruntime"]
    case.functions.append(
        "\n    ".join(
            [
                "def in_onnx_runtime(*inputs):",
                "session = onnxruntime.InferenceSession(file.getvalue())",
                "given = dict(zip(names, as_tensors(inputs)))",
                "feed = {it.name: given[it.name].cpu().numpy() for it in session.get_inputs()}",
                "return session.run(None, feed)",
            ]
        )
    )
    return [
        "file = io.BytesIO()",
        f"names = [f'input{{place}}' for place in range(len(as_tensors({EXAMPLE})))]",
        f"torch.onnx.export(model, {EXAMPLE}, file, input_names=names)",
        *_run(case, "in_onnx_runtime"),
    ]


def _run(case: TransformCase, transformed: str) -> list[str]:
    if case.failing_inputs_are_traced and not case.is_wrong:
        return [f"{transformed}(*{EXAMPLE})"]
    return [f"inputs = {case.failing_inputs()}", *case.comparison(f"{transformed}(*inputs)")]


def under_vmap(case: TransformCase) -> list[str]:
    """Most failures show with the same sample twice."""
    differ = case.is_wrong or not case.failing_inputs_are_traced
    lists = {it.name for it in case.call.schema.arguments if it.is_list}
    batched, samples, dimensions = [], [], []
    for place, argument in enumerate(case.plan.arguments):
        first, second = f"{EXAMPLE}[{place}]", f"other[{place}]" if differ else None
        dimensions.append(0 if place in case.places else None)
        samples.append(second if second and place in case.places else first)
        if place not in case.places:
            batched.append(first)
        elif argument in lists:
            batched.append(f"[torch.stack(pair) for pair in zip({first}, {samples[-1]})]")
        else:
            batched.append(f"torch.stack([{first}, {samples[-1]}])")
    lines = [f"other = {case.untraced_inputs()}"] if differ else []
    if case.result.reason is TransformReason.SLOW_FALLBACK:
        lines.append("torch._C._functorch._set_vmap_fallback_warning_enabled(True)")
    function, options = "model", f"in_dims={tuple(dimensions)}, "
    if not case.places:  # The call takes no tensor, so another one gives the batch its size.
        function, options, batched = f"lambda _: model(*{EXAMPLE})", "", ["torch.zeros(2)"]
    lines += [
        f"batch = [{', '.join(batched)}]",
        f"batched = torch.vmap({function}, {options}randomness='different')",
    ]
    if not case.is_wrong:
        return [*lines, "batched(*batch)"]
    comparison = case.comparison("[it[number] for it in as_tensors(batched(*batch))]")
    loop = f"for number, inputs in enumerate([{EXAMPLE}, [{', '.join(samples)}]]):"
    return [*lines, loop, *(f"    {line}" for line in comparison)]
