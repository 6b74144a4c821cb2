"""Whether the difference between two cells' calls is a regression, a gain or only a change.

A difference that the machine or another recipe could explain is only a change.
"""

from __future__ import annotations

from probe_matrix.compare.processors import (
    has_narrower_cpu,
    is_processor_bound,
    machine_explains,
    may_have_needed_gpu,
    other_processor,
)
from probe_matrix.compare.ruling import Impact, Ruling
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_named
from probe_matrix.core.results import Environment
from probe_matrix.core.status import FAILURES, NO_VERDICT, Evidence, Kernel, Status
from probe_matrix.core.versions import major_minor
from probe_matrix.errors.cleanup import warning_text
from probe_matrix.errors.devices import NO_GPU
from probe_matrix.lookup.method import (
    Method,
    differ_in_knowledge,
    failed_without_verdict,
    has_kernel,
    is_promising,
    lacks_kernel,
)

_UNSUPPORTED = FAILURES | {Status.ABSENT}
_NO_DEVICE = "not run, for want of the device or of a build for it"
_ACCEPTED_BEFORE = "a dry run accepted it before"
_ACCEPTED_NOW = "a dry run accepts it now"
_WARNINGS_KEPT_FROM = (1, 9)  # An older release's cells have none, whether or not it warns.


def judge(
    old: Cell, new: Cell, environment: Environment, earlier: Environment | None = None
) -> Ruling | None:
    """None where nothing changed. `environment` is that of `new`, and `earlier` that of `old`."""
    if was_never_built(old, new):
        return None
    if differ_in_knowledge(old, new):
        return _across_methods(old, new)
    if old.status is new.status:
        return _within_status(old, new, earlier)
    if Method.of(new) is Method.LISTED:
        # A dtype leaves those lists as soon as one of PyTorch's samples fails, not only our call.
        return Ruling(Impact.CHANGE, _both_findings(old, new))
    if _lacks_device(old, new, environment, earlier):
        return Ruling(Impact.CHANGE, _NO_DEVICE)
    loss = _loss(old, new, earlier)
    if loss and earlier and has_narrower_cpu(earlier, environment) and is_processor_bound(new):
        return Ruling(Impact.CHANGE, other_processor(earlier, environment))
    if loss:
        return Ruling(Impact.REGRESSION, loss)
    if new.status is Status.OK and old.status in _UNSUPPORTED:
        return Ruling(Impact.GAIN, "runs now")
    if new.is_accepted and _is_turned_down(old, new.recipe):
        return Ruling(Impact.GAIN, _ACCEPTED_NOW)
    if _gained_kernel(old, new):
        return Ruling(Impact.GAIN, "has a kernel now, not run")
    return Ruling(Impact.CHANGE, _change(old, new))


def was_never_built(old: Cell, new: Cell) -> bool:
    """Whether the old side has no answer to set against the new one, for want of the backend.

    A crash is worth a line all the same.
    """
    if old.status is Status.NOT_BUILT:
        return new.status is not Status.CRASH
    return old.status is Status.ABSENT and new.status is Status.NOT_BUILT


def _across_methods(old: Cell, new: Cell) -> Ruling | None:
    """See Note [More knowledge is not a change]."""
    if loss := loss_across_methods(old, new):
        return Ruling(Impact.REGRESSION, loss)
    if old.status is Status.ABSENT and is_promising(new):
        return Ruling(Impact.GAIN, _ACCEPTED_NOW if new.is_accepted else "PyTorch tests it now")
    if old.status is Status.NO_KERNEL and new.status is Status.OK:
        return Ruling(Impact.GAIN, "runs now")
    is_same = old.status is new.status and old.failed_op == new.failed_op
    if is_same and new.status is not Status.REGISTERED:
        return None
    if new.status is Status.NOT_BUILT:
        return Ruling(Impact.CHANGE, _NO_DEVICE)
    if Status.ABSENT in (old.status, new.status):
        return Ruling(Impact.CHANGE, _change(old, new))
    return Ruling(Impact.CHANGE, _both_findings(old, new))


def loss_across_methods(old: Cell, new: Cell) -> str | None:
    """Why the new cell is worse, whichever method found each: an operator or a kernel is gone."""
    if new.evidence is Evidence.DECLARED and old.evidence is not Evidence.DECLARED:
        return None  # This build lacks the whole backend.
    if new.status is Status.ABSENT and is_promising(old):
        return _ACCEPTED_BEFORE if old.is_accepted else "PyTorch tested it before"
    is_gone = new.status is Status.ABSENT or lacks_kernel(new)
    # Only composites get inferred failures, so a composite has replaced the key's own kernel.
    is_replaced = new.is_inferred_failure and old.kernel is Kernel.OWN
    if is_replaced or (is_gone and has_kernel(old)):
        return "ran before" if old.status is Status.OK else "had a kernel of its own before"
    return None


def _both_findings(old: Cell, new: Cell) -> str:
    return f"{_finding(old)} before, and {_finding(new)} now"


def _finding(cell: Cell) -> str:
    method = Method.of(cell)
    if method is Method.LISTED:
        return "tested by PyTorch" if is_promising(cell) else "unsupported in PyTorch's tests"
    if method is Method.DERIVED:
        return "derived"
    if cell.status is Status.INCONCLUSIVE:
        return "without a verdict"
    if method is Method.EXECUTED:
        return "executed"
    return "accepted in a dry run" if cell.is_accepted else "rejected in a dry run"


def _is_turned_down(cell: Cell, recipe: str | None) -> bool:
    """Whether a dry run did not accept a call that another one accepted with `recipe`."""
    return cell.status in _UNSUPPORTED or (failed_without_verdict(cell) and cell.recipe == recipe)


def judge_arrival(
    old: Cell, new: Cell, environment: Environment, earlier: Environment | None = None
) -> Ruling | None:
    """Judges an operator that the old build lacks. No code relied on it, so it cannot regress."""
    if new.status is Status.CRASH:
        return Ruling(Impact.CHANGE, "new, and crashes")
    ruling = judge(old, new, environment, earlier)
    return Ruling(Impact.GAIN, "new operator") if ruling and ruling.kind is Impact.GAIN else None


def _lacks_device(
    old: Cell, new: Cell, environment: Environment, earlier: Environment | None
) -> bool:
    if new.status is Status.NOT_BUILT:
        return True
    if new.evidence is Evidence.DECLARED:
        return old.evidence is not Evidence.DECLARED and old.status is not Status.ABSENT
    if old.evidence is not Evidence.EXECUTED:
        return False
    # A status derived without the device does not overrule an executed call.
    if new.status is Status.REGISTERED or new.evidence is Evidence.INFERRED:
        return key_named(new.key).device != "cpu"
    if new.status not in (Status.NO_KERNEL, Status.REFUSED) or not may_have_needed_gpu(
        new, earlier
    ):
        return False
    # A call on the CPU may need a GPU, as `pin_memory` does.
    here = {"cpu", "meta", key_named(new.key).device, *(each.type for each in environment.devices)}
    elsewhere = key_named(new.failed_key or new.key).device
    wanted_gpu = elsewhere == "cuda" and elsewhere not in here
    return wanted_gpu or NO_GPU.search(new.message or "") is not None


def _loss(old: Cell, new: Cell, earlier: Environment | None) -> str | None:
    if old.status is Status.OK and new.status in _UNSUPPORTED:
        return "ran before"
    if old.status is Status.OK and _broke(new, earlier) and old.recipe == new.recipe:
        return "ran before, with the same inputs"
    if old.is_accepted and _is_turned_down(new, old.recipe):
        return _ACCEPTED_BEFORE
    if old.evidence is Evidence.DRY_RUN and (loss := loss_across_methods(old, new)):
        return loss
    if new.status is Status.CRASH and old.status not in NO_VERDICT:
        return "did not crash before"
    if old.status is Status.REGISTERED and _lost_kernel(old, new):
        return "had a kernel of its own before"
    return None


def _broke(cell: Cell, earlier: Environment | None) -> bool:
    """Whether an `inconclusive` call raised or died, and the machine does not explain it.

    Such a cell lacks a control to show that its input is valid. An earlier `ok` is that control.
    """
    if cell.status is not Status.INCONCLUSIVE or cell.evidence is not Evidence.EXECUTED:
        return False
    if cell.fault or cell.signal:
        return True
    if not cell.exception:
        return False  # The worker or the device was lost.
    return not machine_explains(cell, f"{cell.exception}: {cell.message}", earlier)


def _lost_kernel(old: Cell, new: Cell) -> bool:
    if old.kernel is Kernel.COMPOSITE:
        return False
    if new.status is not Status.NO_KERNEL:
        return new.status is Status.ABSENT
    # Only composites get inferred failures, so a composite has replaced the key's own kernel.
    if new.is_inferred_failure:
        return old.kernel is Kernel.OWN
    # If the call fails in another operator or on another key, the kernel itself still exists.
    return lacks_kernel(new)


def _gained_kernel(old: Cell, new: Cell) -> bool:
    if new.status is not Status.REGISTERED or new.kernel is Kernel.COMPOSITE:
        return False
    if old.status is not Status.NO_KERNEL:
        return old.status is Status.ABSENT
    if old.is_inferred_failure:
        return new.kernel is Kernel.OWN
    return old.failed_op in (None, old.op)


def _change(old: Cell, new: Cell) -> str:
    if new.status is Status.INCONCLUSIVE:
        return "became inconclusive"
    if new.status is Status.ABSENT:
        return "removed, on keys and dtypes where it was not known to run"
    if old.status is Status.REGISTERED and old.kernel in (Kernel.COMPOSITE, Kernel.RESOLVED):
        return "was a composite, which proves nothing"
    if old.status in NO_VERDICT:
        return "had no verdict before"
    if new.status in NO_VERDICT:
        return "has no verdict now"
    return "was absent, and fails" if old.status is Status.ABSENT else "fails in another way"


def _within_status(old: Cell, new: Cell, earlier: Environment | None) -> Ruling | None:
    if new.fallback and not old.fallback:
        return Ruling(Impact.REGRESSION, "ran on the device before")
    if new.status is Status.OK and new.variant > old.variant and old.recipe == new.recipe:
        return Ruling(Impact.REGRESSION, "ran before with arguments that it fails on now")
    if old.fallback and not new.fallback:
        return Ruling(Impact.GAIN, "no longer falls back to the CPU")
    if old.failed_op != new.failed_op and old.failed_op and new.failed_op:
        return Ruling(Impact.CHANGE, "fails in another operator")
    # Ignore composite versus resolved: that depends on our test call more than on PyTorch.
    if old.kernel and new.kernel and (old.kernel is Kernel.OWN) != (new.kernel is Kernel.OWN):
        return Ruling(Impact.CHANGE, f"the kernel was {old.kernel}, and is {new.kernel}")
    had_warnings = earlier is None or keeps_warnings(earlier)
    if new.warnings and had_warnings and (added := _new_warnings(old, new)):
        return Ruling(Impact.CHANGE, "new deprecation warning", added[0])
    return None


def keeps_warnings(environment: Environment) -> bool:
    return major_minor(environment.release) >= _WARNINGS_KEPT_FROM


def _new_warnings(old: Cell, new: Cell) -> list[str]:
    """The warnings that `old` lacks, ignoring C++ line numbers, which change in every release."""
    before = set(map(warning_text, old.warnings))
    return [text for text in map(warning_text, new.warnings) if text not in before]
