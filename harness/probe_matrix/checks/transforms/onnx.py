"""Does the release's default exporter translate the call, and ONNX Runtime give eager's result?"""

from __future__ import annotations

import importlib
import inspect
import io
import re
import traceback
from typing import Any, Callable

import torch

from probe_matrix.checks.transforms import failures
from probe_matrix.checks.transforms.agreement import held_against_eager, runs_of
from probe_matrix.checks.transforms.definition import (
    Progress,
    TransformDefinition,
    TransformFinding,
    skipped,
)
from probe_matrix.checks.transforms.subject import ModelSubject, copied, tensors_in
from probe_matrix.core.transforms import TransformReason, TransformStage

_QUIET = 4  # ONNX Runtime's level for fatal errors. It raises the others.


class Onnx(TransformDefinition):
    def __init__(self) -> None:
        self._program: Any = None  # The last one, whose nodes an error of the runtime names.

    def why_missing(self) -> TransformFinding | None:
        for package in ("onnx", "onnxruntime", *(("onnxscript",) if uses_dynamo() else ())):
            try:
                importlib.import_module(package)
            except Exception as error:
                is_absent = isinstance(error, ModuleNotFoundError) and error.name == package
                problem = "is not installed" if is_absent else f"cannot be imported: {error}"
                return skipped(TransformReason.MISSING_TOOL, f"{package} {problem}")
        return None

    def try_on(self, subject: ModelSubject, progress: Progress) -> TransformFinding:
        self._program = None
        progress(TransformStage.TRANSLATION)
        with subject.keeping_buffers():
            load = self._exported(subject) if uses_dynamo() else _traced(subject)
        progress(TransformStage.RUNTIME)
        run, expected = load(), subject.eager(subject.inputs[0])

        def as_eager_returns(*arguments: Any) -> list[Any]:
            return _with_complex(list(run(*arguments)), expected)

        return held_against_eager(subject, runs_of(subject, as_eager_returns))

    def _exported(self, subject: ModelSubject) -> Callable[[], Callable[..., Any]]:
        program = torch.onnx.export(subject.model, copied(subject.inputs[0]), verbose=False)
        self._program = program

        def load() -> Any:
            program.initialize_inference_session(_session)
            return program

        return load

    def stage_of(self, error: BaseException, reached: TransformStage) -> TransformStage:
        if "FakeTensor" in failures.message_of(error) and reached is TransformStage.RUNTIME:
            return TransformStage.TRANSLATION  # The model could not even be written out.
        if reached is TransformStage.RUNTIME:
            return reached
        if failures.has_cause(error, "TorchExportError"):
            return TransformStage.CAPTURE
        if "step 2/3" in str(error):
            return TransformStage.DECOMPOSITION
        functions = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
        return TransformStage.CAPTURE if "_create_jit_graph" in functions else reached

    def operator_in(self, error: BaseException) -> str | None:
        """ONNX Runtime names a node, and the exporter has noted where each one came from."""
        if self._program is None:
            return None
        words = set(re.findall(r"\w+", str(error)))
        for node in self._program.model.graph:
            source = node.metadata_props.get("pkg.torch.onnx.fx_node", "")
            found = re.search(r"target=torch\.ops\.(\w+)\.(\w+)\.(\w+)", source)
            if found and node.name in words:
                return failures.overload_name(*found.groups())
        return None


def uses_dynamo() -> bool:
    """Since 2.9 the default exporter starts from `torch.export`, and before it from TorchScript."""
    parameter = inspect.signature(torch.onnx.export).parameters.get("dynamo")
    return parameter is not None and parameter.default is True


def _traced(subject: ModelSubject) -> Callable[[], Callable[..., Any]]:
    """Exports with TorchScript. That leaves out the inputs which the graph does not use."""
    example, file = copied(subject.inputs[0]), io.BytesIO()
    names = [f"input{place}" for place in range(len(tensors_in(example)))]
    torch.onnx.export(subject.model, example, file, input_names=names)

    def load() -> Callable[..., Any]:
        session = _session(file.getvalue())

        def run(*arguments: Any) -> list[Any]:
            given = dict(zip(names, tensors_in(arguments)))
            feed = {it.name: given[it.name].detach().cpu().numpy() for it in session.get_inputs()}
            return [_as_tensors(it) for it in session.run(None, feed)]

        return run

    return load


def _as_tensors(output: Any) -> Any:
    if isinstance(output, list):
        return [torch.as_tensor(it) for it in output]
    return torch.as_tensor(output)


def _session(model: Any) -> Any:
    """On the CPU, whatever providers are installed, so that one machine answers as another does."""
    runtime = importlib.import_module("onnxruntime")
    runtime.set_seed(0)
    options = runtime.SessionOptions()
    options.log_severity_level = _QUIET
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _with_complex(outputs: list[Any], expected: list[Any]) -> list[Any]:
    """ONNX has no complex numbers, and returns pairs of real ones. That is no wrong result."""
    for place, (output, like) in enumerate(zip(outputs, expected)):
        is_complex = torch.is_tensor(like) and like.is_complex()
        if is_complex and output.shape == (*like.shape, 2) and output.is_floating_point():
            outputs[place] = torch.view_as_complex(output.contiguous())
    return outputs


TRANSFORM = Onnx()
