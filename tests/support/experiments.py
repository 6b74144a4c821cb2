"""Runs an experiment as the worker does, and the script that it would get if it had failed."""

import contextlib
import io

import torch

from probe_matrix.checks.comparing import compare
from probe_matrix.checks.endings import Stage
from probe_matrix.checks.inquiry import Question
from probe_matrix.checks.rig import arguments_of
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.toolkit.dense import parts, plain
from probe_matrix.core.outcomes import EDITION, CheckReason, CheckResult, Difference, Outcome
from probe_matrix.output.script import check_script
from probe_matrix.worker.subjects import Subjects


class Rig:
    device = "cpu"

    def reset(self):
        torch.manual_seed(0)

    def wait(self):
        pass

    def reach(self, stage):
        pass

    def dispatch_mode(self, follow):
        return contextlib.nullcontext()


class Experiments:
    """Those of one check of one cell."""

    def __init__(self, planner, cell, check):
        self._planner, self._cell, self._check = planner, cell, check
        self._subjects = Subjects(CellCall(planner, cell.op, cell.id.target, cell.variant))
        self._subject = self._subjects.of(check)

    def questions(self):
        subject = self._subject
        return [Question(trial, it) for trial in subject.trials for it in subject.references(trial)]

    def agreeing_parts(self, question):
        """What the call gives, by name. Empty unless the check finds that it is right."""
        with contextlib.suppress(Exception):
            code = self._subjects.compiled(self._subject, question)._replace(avoid=None)
            if code.reference and compare(code, Rig()).stage is Stage.SAME_VALUES:
                scope = code.actual.call.run(arguments_of(code.actual))
                return {name: plain(it) for name, it in parts(code.actual.reading.value(scope))}
        return {}

    def strides_of_inputs(self, question):
        """By variable, for the dense ones."""
        scope = arguments_of(self._subjects.compiled(self._subject, question).actual)
        return strides_in(scope)

    def script_as_if_wrong(self, question, name, value):
        x = torch.as_tensor(value)
        number = 1.5 if x.is_floating_point() or x.is_complex() else 1
        result = CheckResult(
            self._check,
            Outcome.WRONG,
            f"compared with the reference, {name} has other values",
            reason=CheckReason.OTHER_VALUES,
            trial=question.trial.name,
            reference=question.basis.value,
            difference=Difference(1, x.numel(), number, number, number),
            edition=EDITION,
        )
        return check_script(self._planner, self._cell, result)


def variables_after(script):
    scope = {}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(script, scope)
    return scope


def strides_in(scope):
    tensors = ((name, x) for name, x in scope.items() if type(x) is torch.Tensor)
    return {
        name: x.stride() for name, x in tensors if x.layout == torch.strided and not x.is_nested
    }


def are_same(x, y):
    """To the last bit. A script may have widened `x`."""
    x, y = (torch.as_tensor(it).detach().to(torch.complex128) for it in (plain(x), y))
    return x.shape == y.shape and bool(((x == y) | ((x != x) & (y != y))).all())
