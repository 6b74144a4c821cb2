"""Does the call compile into one graph with `torch.compile`, and give eager's result?"""

from __future__ import annotations

import contextlib
import importlib
from typing import Iterator

import torch

from probe_matrix.checks.transforms import failures
from probe_matrix.checks.transforms.agreement import held_against_eager, runs_of
from probe_matrix.checks.transforms.definition import (
    Progress,
    TransformDefinition,
    TransformFinding,
    skipped,
)
from probe_matrix.checks.transforms.subject import ModelSubject
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason, TransformStage

_SETTINGS = (
    # It would hide a failure.
    ("torch._dynamo.config", "suppress_errors", False),
    # These caches do not notice that a custom operator's fake kernel has changed. The cache of
    # built kernels goes by their source, and stays on.
    ("torch._inductor.config", "fx_graph_cache", False),
    ("torch._functorch.config", "enable_autograd_cache", False),
    # A pool of compilers would outlive a child that is killed.
    ("torch._inductor.config", "compile_threads", 1),
)


class Compile(TransformDefinition):
    def why_missing(self) -> TransformFinding | None:
        if not hasattr(torch, "compile"):
            return skipped(TransformReason.NOT_IN_RELEASE, "this release has no torch.compile")
        if not _is_switched_on():
            message = "torch.compile is switched off, as by TORCHDYNAMO_DISABLE=1"
            return skipped(TransformReason.MISSING_TOOL, message)
        return None

    def try_on(self, subject: ModelSubject, progress: Progress) -> TransformFinding:
        progress(TransformStage.RUN)
        try:
            return _compiled_and_run(subject, fullgraph=True)
        except Exception as error:
            is_break = failures.has_cause(error, "Unsupported", "UserError")
            if not is_break or failures.has_cause(error, "BackendCompilerFailed"):
                raise
            refusal = error
        try:
            in_pieces = _compiled_and_run(subject, fullgraph=False)
        except Exception:
            raise refusal from refusal.__cause__
        if in_pieces.outcome is not Outcome.PASSED:
            raise refusal
        message = "the graph breaks, so it runs only without fullgraph=True: "
        return TransformFinding(
            Outcome.FAILS,
            message + failures.message_of(refusal),
            TransformReason.GRAPH_BREAK,
            failures.operator_named(refusal),
            stage=TransformStage.CAPTURE,
            error=refusal,
        )

    def stage_of(self, error: BaseException, reached: TransformStage) -> TransformStage:
        if failures.has_cause(error, "BackendCompilerFailed", "InductorError"):
            return TransformStage.CODEGEN
        if failures.has_cause(error, "TorchDynamoException"):
            return TransformStage.CAPTURE
        return reached


def _compiled_and_run(subject: ModelSubject, fullgraph: bool) -> TransformFinding:
    with _fresh_compiler():
        compiled = torch.compile(subject.model, fullgraph=fullgraph)
        return held_against_eager(subject, runs_of(subject, compiled))


@contextlib.contextmanager
def _fresh_compiler() -> Iterator[None]:
    """What Dynamo has learnt from one call, such as which sizes vary, must not reach the next."""
    with contextlib.ExitStack() as stack:
        for module, name, value in _SETTINGS:
            config = importlib.import_module(module)
            if hasattr(config, name):
                stack.enter_context(config.patch({name: value}))
        torch._dynamo.reset()
        yield


def _is_switched_on() -> bool:
    graphs = []

    def noting(graph: torch.nn.Module, _: object) -> object:
        graphs.append(graph)
        return graph.forward

    try:
        torch.compile(lambda x: x + 1, backend=noting)(torch.ones(1))
    except RuntimeError:  # It does not support this Python, which the control then says.
        return True
    return bool(graphs)


TRANSFORM = Compile()
