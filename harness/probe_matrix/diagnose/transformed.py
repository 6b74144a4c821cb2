"""Looks up what the record shows of an error's operator under the transform that raised it.

Transforms are recorded for Python calls, while an error names an operator, often an inner one. The
call is found by the operator's name, and every sentence names that call, so it stays true even
where the user made another.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import Transform, TransformResult
from probe_matrix.core.versions import major_minor
from probe_matrix.diagnose.facts import Symptom
from probe_matrix.diagnose.history import ByRelease
from probe_matrix.diagnose.rulebook import Facts, rulebook
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.lookup.availability import cells_by_release
from probe_matrix.lookup.transformed import is_plain_pass, sentence
from probe_matrix.store.record import Record

KEY, DTYPE = "CPU", "float32"


class RecordedUnder(NamedTuple):
    call: str
    release: str  # The newest in which the transform was tried on it.
    result: TransformResult
    is_newest: bool  # Whether the record has no later release at all.

    def facts(self, symptom: Symptom) -> Facts:
        is_ahead = is_plain_pass(self.result) and not self._is_reached_by(symptom)
        outcome = "passes" if self.result.outcome is Outcome.PASSED else "fails"
        return {"transformed": outcome, "works_on": self.release if is_ahead else ""}

    def text(self) -> str:
        exporter = " and the default exporter" if self.result.transform is Transform.ONNX else ""
        tried = f"{self.call} was tried on {self.release}, with float32 on the CPU{exporter}."
        return f"{tried} {sentence(self.result)}"

    def upgrade(self, symptom: Symptom) -> tuple[bool | None, str]:
        """Our call is one of many, so a pass promises nothing for the user's."""
        if not is_plain_pass(self.result):
            if self.is_newest and self.result.failed:
                return False, f"No. It still fails on {self.release}, the newest recorded release."
            return None, f"Not to {self.release}, and later releases were not tried."
        works = f"test call works on {self.release}"
        if self._is_reached_by(symptom):
            return None, f"Unknown: our {works}, so your arguments or your packages may differ."
        if symptom.release:
            return None, f"Probably. Our {works}."
        return None, f"Probably, if your release is older: our {works}."

    def _is_reached_by(self, symptom: Symptom) -> bool:
        own = symptom.release
        return own is not None and major_minor(own) >= major_minor(self.release)


def look_up_transformed(symptom: Symptom, record: Record) -> RecordedUnder | None:
    """None where the error is not about one operator under a transform, or the record is silent."""
    transform = _transform_of(symptom)
    if transform is None or not record.releases():
        return None
    known = set(record.operators())
    for call in filter(known.__contains__, _calls_of(symptom)):
        cells = cells_by_release(record.lookup([call], keys=[KEY], dtypes=[DTYPE]))
        if found := newest_under(transform, {name: cells[name] for name in record.releases()}):
            return found
    return None


def newest_under(transform: Transform, cells: ByRelease) -> RecordedUnder | None:
    """`cells` are those of one call, on the key and dtype that are looked up."""
    for age, release in enumerate(reversed(list(cells))):
        for cell in cells[release]:
            result = cell.result_under(transform)
            if result and result.outcome is not Outcome.SKIPPED:
                return RecordedUnder(cell.op, release, result, is_newest=age == 0)
    return None


def _transform_of(symptom: Symptom) -> Transform | None:
    if symptom.kind == ErrorKind.NO_DERIVATIVE and "backward" in symptom.name:
        return Transform.DOUBLE_BACKWARD if symptom.feature != "forward-mode" else None
    name = rulebook().recorded_under.get(symptom.feature or "")
    return Transform(name) if name else None


def _calls_of(symptom: Symptom) -> list[str]:
    """The names that the call of this operator may have, likeliest first."""
    named = symptom.op or symptom.function or ""
    namespace, _, local = named.rpartition("::")
    if namespace not in ("", "aten", "prims"):
        return [named]
    name = re.sub(r"^_+|_(?:backward|forward)$", "", local.partition(".")[0])
    if name in rulebook().python_calls:
        return [rulebook().python_calls[name]]
    dotted = re.sub(r"^(linalg|special|fft)_", r"\1.", name)
    paths = f"nn.functional.{name}", dotted, f"special.{name}", f"Tensor.{name}"
    return [*(f"torch.{path}" for path in paths), named]
