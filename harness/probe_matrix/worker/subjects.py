"""Adds what only torch can say of an operator to what its schema and its recipe say."""

from __future__ import annotations

import contextlib
import importlib
from functools import cached_property, lru_cache, partial
from typing import Any, Sequence

import torch

from probe_matrix.checks.comparing import ExperimentCode
from probe_matrix.checks.experiments import nudged_reference, plan_experiment, references_of
from probe_matrix.checks.formulas import packages_needed
from probe_matrix.checks.inquiry import Purpose, Question, Subject
from probe_matrix.checks.references import describe
from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.rig import is_installed
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.stand_ins import decomposed_overload, names_in_refs
from probe_matrix.checks.toolkit.dense import in_refs
from probe_matrix.checks.trial import (
    ESTIMATES,
    IN_PYTHON,
    INFINITE,
    Basis,
    Compared,
    Special,
    Trial,
)
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import is_python_call, split_op
from probe_matrix.core.status import Kernel
from probe_matrix.worker import compat
from probe_matrix.worker.composites import CAN_FOLLOW
from probe_matrix.worker.table import dumped_table

_COMPARABLE = ("Tensor", "Scalar", "int", "float", "bool")
_PACKAGES = {"numpy": "NumPy", "scipy": "SciPy"}


class Subjects:
    """Serves one cell."""

    def __init__(self, call: CellCall) -> None:
        self.call = call
        schema = call.schema
        self._overload = str(schema.like) if schema.is_binding else schema.op
        self._is_pointwise = _is_pointwise(self._overload)
        missing = [it for it in packages_needed(call.rules.formulas) if not is_installed(it)]
        self._lacking = _PACKAGES[missing[0]] if missing and call.rules.formulas else None
        self._absent = self._absent_references()

    def of(self, check: Check) -> Subject:
        call, definition = self.call, definition_of(check)
        schema, target = call.schema, call.target
        trials = call.trials_and_retries(definition)
        known: dict[Trial, Sequence[Basis]] = {}

        def references(trial: Trial) -> Sequence[Basis]:
            if trial not in known:
                bases = references_of(call, definition, trial)
                known[trial] = [it for it in bases if it not in self._absent]
            return known[trial]

        is_exact = self._is_pointwise and target.dtype not in dtypes.COMPLEX
        is_of_results = definition.compared in (Compared.RESULTS, Compared.RESULTS_AND_INPUTS)
        return Subject(
            check,
            schema.op,
            target,
            [trial for trial in trials if self._is_pointwise or not trial.only_pointwise],
            references,
            partial(describe, call),
            compared=definition.compared,
            has_result=bool(call.mutated) or any(it.type in _COMPARABLE for it in schema.returns),
            has_several_results=len(schema.returns) > 1,
            unspecified=call.rules.unspecified,
            documented=call.rules.documented,
            is_exact_at_extremes=is_exact or target.dtype in dtypes.QUANTIZED,
            is_private=call.rules.private,
            is_of_library=call.is_of_library,
            has_backward=definition.compared is not Compared.GRADIENTS or _has_backward(schema.op),
            has_kernel_apart=self._has_kernel_apart,
            lacking=self._lacking if is_of_results else None,
        )

    def compiled(self, subject: Subject, question: Question) -> ExperimentCode:
        """Raises `NoCall`."""
        call, check = self.call, definition_of(subject.check)
        trial, basis = question.trial, question.basis
        experiment = plan_experiment(call, check, trial, basis)
        nudged = None
        if question.purpose is Purpose.NUDGED:
            nudged = nudged_reference(call, check, trial, basis).compiled(call.imports)
        # Where infinities meet or a value overflows, another formula may end elsewhere.
        is_open = basis in IN_PYTHON or not subject.is_exact_at_extremes
        is_unbounded = trial.is_extreme and trial.special is not Special.NAN
        return ExperimentCode(
            experiment.actual.compiled(call.imports),
            experiment.reference.compiled(call.imports) if experiment.reference else None,
            experiment.device,
            experiment.dtypes,
            experiment.tolerance,
            experiment.compares_values,
            avoid=self._overload if basis in IN_PYTHON else None,
            finite_only=(is_unbounded and is_open)
            or trial.is_at_a_pole_of(basis)
            or basis in ESTIMATES,
            # Nothing overflows in these trials, so an infinity is what the author means.
            keeps_infinities=basis is Basis.FUNCTION and trial.special in INFINITE,
            nudged=nudged,
            may_overflow=trial.may_overflow,
            only_integers=trial.special is Special.MAGNITUDES
            and call.target.dtype in dtypes.INTEGRAL,
            is_of_metadata=check.compared is Compared.METADATA,
            is_of_gradients=check.compared is Compared.GRADIENTS,
            is_composite=basis in IN_PYTHON and _is_composite(self._overload),
            threads=trial.threads,
            wants_glimpse=subject.check is Check.OPTIONS,
        )

    def _absent_references(self) -> set[Basis]:
        absent = {Basis.NUMPY} if self._lacking else set()
        # Without dispatch modes, nothing could tell whether one ends in the operator's own kernel.
        if not CAN_FOLLOW:
            return absent | set(IN_PYTHON)
        schema = self.call.schema
        functional = self.call.planner.schema_index.without_writes(schema)
        decomposed = decomposed_overload(schema, functional)
        table = importlib.import_module("torch._decomp").decomposition_table
        if decomposed and _overload(decomposed) in table:
            return absent | {Basis.REFS}  # Most are the same function.
        absent |= {Basis.DECOMPOSITION, Basis.WIDER_DECOMPOSITION}
        return absent if _is_in_refs(*names_in_refs(schema, functional)) else absent | {Basis.REFS}

    @cached_property
    def _has_kernel_apart(self) -> bool:
        """A sparse or nested kernel often hands its values to the dense one."""
        key = self.call.target.key
        if key.kind not in (TensorKind.QUANTIZED, TensorKind.MKLDNN) or not compat.HAS_TABLE:
            return False
        if is_python_call(self._overload):
            return False
        return dumped_table(self._overload).get(key.name) is Kernel.OWN


def _is_pointwise(op: str) -> bool:
    return any(str(tag).endswith("pointwise") for tag in getattr(_overload(op), "tags", ()))


def _is_composite(op: str) -> bool:
    return is_python_call(op) or _has_kernel(op, "CompositeImplicitAutograd")


def _has_backward(op: str) -> bool:
    if op.startswith("aten::") or is_python_call(op):
        return True
    keys = "Autograd", "AutogradCPU", "AutogradCUDA", "AutogradPrivateUse1"
    return _is_composite(op) or any(_has_kernel(op, key) for key in keys)


@lru_cache(maxsize=16)
def _has_kernel(op: str, key: str) -> bool:
    """True where the release cannot tell."""
    with contextlib.suppress(Exception):
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op, key))
    return True


@lru_cache(maxsize=8)
def _is_in_refs(*names: str) -> bool:
    with contextlib.suppress(Exception):
        return bool(in_refs(*names))
    return False


@lru_cache(maxsize=8)
def _overload(op: str) -> Any:
    namespace, name, overload = split_op(op)
    with contextlib.suppress(Exception):
        return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
