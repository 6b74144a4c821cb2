"""Does once, in the fork server, what each of its children would do for the first time.

The first call of a function of torch looks up its symbols, and the first runs of a Python function
rewrite its bytecode. In a child, each such write also copies a page.
"""

from __future__ import annotations

import contextlib
import pickle

from probe_matrix.calls.code import compiled, formula
from probe_matrix.calls.program import RESULT, ProgramCode
from probe_matrix.checks.comparing import ExperimentCode
from probe_matrix.checks.registry import Check
from probe_matrix.checks.sides import SideCode
from probe_matrix.checks.summaries.lone_calls import LoneCall
from probe_matrix.checks.trial import RETURNED, Dtypes, Trial
from probe_matrix.core.cell import Target
from probe_matrix.worker.attempt import Attempt
from probe_matrix.worker.check_jobs import Comparing, Setting, Summarising
from probe_matrix.worker.jobs import ChildState, Job

# The usual inputs of the checks. There is no backward pass, which would start a GPU's driver.
_INPUTS = (
    "torch.linspace(0.1, 0.9, 4).reshape([2, 2])",
    "with_zeros(scattered([9, 9], 0.1, 0.9))",
    "with_infinities(scattered([9, 9], 0.1, 0.9))",
    "with_limits(scattered([9, 9], 0.1, 0.9))",
    "scattered([2, 2], 0.1, 0.9).transpose(-1, -2).contiguous().transpose(-1, -2)",
    "doubled(scattered([2, 2], 0.1, 0.9)).select(-1, 1)",
    "scattered([2, 3, 4, 4], 0.1, 0.9).contiguous(memory_format=torch.channels_last)",
    "spoiled(scattered([0, 2], 0.1, 0.9).clone(), 7)",
)
_CALL = "torch.ops.aten.sin.default(x)"
_HOST = Setting("cpu", None, 0)


def warm_up() -> None:
    for job in _jobs() * 3:
        with contextlib.suppress(Exception):
            answer = pickle.loads(pickle.dumps(job)).run(ChildState())
            pickle.dumps(answer)


def _jobs() -> list[Job[object]]:
    arguments, call = compiled([f"x = {_INPUTS[0]}"]), compiled([f"{RESULT} = {_CALL}"])
    code = ProgramCode(arguments, formula("[None, x]"), call, None)
    jobs: list[Job[object]] = [Attempt(code, Target(), None, 0)] * 4
    for tensor in _INPUTS:
        actual, reference = _side(tensor), _side(f"plain({tensor}).double()")
        experiment = ExperimentCode(actual, reference, "cpu", Dtypes.ALIKE, 2e-5, finite_only=True)
        lone = LoneCall(
            Check.VALUES, Trial(), actual, "", {"x": "x"}, ["x"], 2e-5, 5e-7, True, False, 0
        )
        jobs += [Comparing([experiment], _HOST), Summarising([lone], _HOST)]
    return jobs


def _side(tensor: str) -> SideCode:
    call = compiled([f"{RETURNED.name} = {_CALL}"])
    return SideCode(compiled([f"x = {tensor}"]), call, formula(f"dict(result={RETURNED.name})"))
