"""Lets a function of ours declare what it means to find it on the stack.

Note [Roles]
The tracer has to know when `mend` is at work, and where a checked model begins. A role belongs to a
function's code, and holds for as long as a frame of that code is on the stack. So it holds in one
thread only, and cannot be left set by an exception. The function is not wrapped and sets nothing
when it runs: a mended model pays nothing, and `torch.compile` and `torch.export` see nothing.
"""

from __future__ import annotations

from enum import Enum, auto
from types import CodeType
from typing import Callable, TypeVar

from probe_matrix.tracing.tracer.shared.stack import live_frames

_Function = TypeVar("_Function", bound=Callable[..., object])


class StackRole(Enum):
    # It builds a mended model. Its calls fail on purpose or are timed, so none is watched.
    MENDS = auto()
    # It runs a mended model. Its calls are watched, but a failure is left for it to repair.
    REPAIRS = auto()
    # It is a check of one model. Its callers are no part of that model, even if they are modules.
    CHECKS = auto()
    # It calls the checked model, which may be a plain function with no `forward` to tell it by.
    CALLS_MODEL = auto()


# By the code's `id`, since hashing a code object is slow. `_declared` keeps those ids in use.
_roles: dict[int, StackRole] = {}
_declared: list[CodeType] = []
_roles_in_use: set[StackRole] = set()


def plays(role: StackRole) -> Callable[[_Function], _Function]:
    """Declares a function's role, and returns the same function. Apply it before any wrapper."""

    def declare(function: _Function) -> _Function:
        _declared.append(function.__code__)
        _roles[id(function.__code__)] = role
        _roles_in_use.add(role)
        return function

    return declare


def role_of(code: CodeType) -> StackRole | None:
    return _roles.get(id(code))


def is_inside(role: StackRole) -> bool:
    """Whether this thread is running a function that has the role."""
    if role not in _roles_in_use:
        return False  # The usual case, in which no call pays for a walk.
    return any(_roles.get(id(frame.f_code)) is role for frame in live_frames())
