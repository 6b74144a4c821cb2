"""Does the call decompose into Core ATen operators, which are what ExecuTorch takes?"""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.transforms.definition import (
    Progress,
    TransformDefinition,
    TransformFinding,
    skipped,
)
from probe_matrix.checks.transforms.export import exported, run_program
from probe_matrix.checks.transforms.failures import overload_name
from probe_matrix.checks.transforms.planning import ASSERTIONS
from probe_matrix.checks.transforms.subject import ModelSubject
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason, TransformStage


class CoreAten(TransformDefinition):
    def why_missing(self) -> TransformFinding | None:
        program = getattr(getattr(torch, "export", None), "ExportedProgram", None)
        if not hasattr(program, "run_decompositions"):
            message = "this release cannot decompose an exported program"
            return skipped(TransformReason.NOT_IN_RELEASE, message)
        return None

    def try_on(self, subject: ModelSubject, progress: Progress) -> TransformFinding:
        program = exported(subject, progress)
        progress(TransformStage.DECOMPOSITION)
        program = program.run_decompositions()
        others = operators_outside_core(program)
        if others:
            verb = "remains, which is" if len(others) == 1 else "remain, which are"
            message = f"{', '.join(others)} {verb} not in Core ATen"
            return TransformFinding(Outcome.FAILS, message, TransformReason.NOT_CORE, others[0])
        return run_program(program, subject, progress)


def operators_outside_core(program: Any) -> list[str]:
    """Those in the branches of `torch.cond` count too."""
    graphs = [it.graph for it in program.graph_module.modules() if hasattr(it, "graph")]
    targets = [node.target for graph in graphs for node in graph.nodes]
    operators = [it for it in targets if isinstance(it, torch._ops.OpOverload)]
    names = [
        overload_name(*str(it).split(".")) for it in operators if torch.Tag.core not in it.tags
    ]
    return [name for name in dict.fromkeys(names) if not name.startswith(ASSERTIONS)]


TRANSFORM = CoreAten()
