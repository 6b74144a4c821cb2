"""How a cell was found, and what cells that were found in different ways have in common.

Note [More knowledge is not a change]
A dry run, and the lists in PyTorch's own tests, tell more than the dispatcher does. So the same
call in the same build can be `registered` by one method and `refused` by another. Across methods,
only what the dispatcher knows can be compared: whether the operator exists, and whether the key
has a kernel for it.
"""

from __future__ import annotations

from enum import Enum, auto

from probe_matrix.core.cell import Cell
from probe_matrix.core.status import Evidence, Kernel, Status


class Method(Enum):
    EXECUTED = auto()
    DRY_RUN = auto()
    LISTED = auto()  # PyTorch's own tests list the dtype, as supported or as unsupported.
    DERIVED = auto()  # From the dispatcher or the declared kernels, which know no dtypes.

    @classmethod
    def of(cls, cell: Cell) -> Method:
        if cell.evidence is Evidence.EXECUTED:
            return cls.EXECUTED
        if cell.evidence is Evidence.DRY_RUN:
            return cls.DRY_RUN
        if cell.kernel is Kernel.TESTED:
            return cls.LISTED
        if cell.evidence is Evidence.DECLARED and cell.status is Status.REFUSED:
            return cls.LISTED
        return cls.DERIVED


# The methods that tell one dtype from another without the device.
BY_DTYPE = (Method.DRY_RUN, Method.LISTED)


def differ_in_knowledge(one: Cell, other: Cell) -> bool:
    """Whether the method alone could make the two differ. See the note above."""
    if one.evidence is other.evidence and one.evidence is Evidence.EXECUTED:
        return False
    first, second = Method.of(one), Method.of(other)
    return first is not second and (first in BY_DTYPE or second in BY_DTYPE)


def is_promising(cell: Cell) -> bool:
    """Whether a dry run accepted the call, or PyTorch's tests list it. Neither ran it here."""
    return cell.is_accepted or cell.kernel is Kernel.TESTED


def lacks_kernel(cell: Cell) -> bool:
    """Whether the dispatcher has no kernel for the operator itself on the cell's key."""
    if cell.status is not Status.NO_KERNEL or cell.is_inferred_failure:
        return False
    return cell.failed_op in (None, cell.op) and cell.failed_key in (None, cell.key)


def has_kernel(cell: Cell) -> bool:
    """Whether the cell shows that the dispatcher has a kernel for the operator on its key."""
    if cell.evidence is Evidence.DRY_RUN:
        # A call is also accepted where something above the backends, such as autograd, takes it.
        return cell.kernel is Kernel.OWN or _launched_a_kernel(cell)
    if cell.status is Status.REGISTERED:
        # Where no kernel is declared, a cell is `no-kernel` whatever PyTorch's tests list.
        return cell.kernel is not Kernel.COMPOSITE
    return cell.status is Status.OK


def failed_without_verdict(cell: Cell) -> bool:
    """Whether a dry run's call raised or died, with nothing to show that our input is valid."""
    return _is_undecided_dry_run(cell) and bool(cell.exception or cell.fault)


def _launched_a_kernel(cell: Cell) -> bool:
    """Whether a dry run's call got as far as reading a result, which no kernel had written."""
    return _is_undecided_dry_run(cell) and not failed_without_verdict(cell)


def _is_undecided_dry_run(cell: Cell) -> bool:
    return cell.evidence is Evidence.DRY_RUN and cell.status is Status.INCONCLUSIVE


def dispatchers_differ(one: Cell, other: Cell) -> bool:
    """Whether one build has the operator, or a kernel for it, and the other does not."""
    if (one.status is Status.ABSENT) != (other.status is Status.ABSENT):
        return True
    return (has_kernel(one) and lacks_kernel(other)) or (lacks_kernel(one) and has_kernel(other))
