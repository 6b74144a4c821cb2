"""The marks that say where a tensor would be if the model were moved.

Note [Marks are compared by identity]
Each side has one mark, a constant below, except for `INPUT`. There each input gets a mark of its
own, which the integers that are computed from it share. When one of them turns out to be needed on
the device, `must_move` is set, and so holds for the input and all the others.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto


class DeviceSide(IntEnum):
    """In order of precedence: a result is on the first side that one of its arguments is on."""

    DEVICE = auto()
    CHOSEN = auto()  # A variable named its device, which we take for the model's.
    INPUT = auto()  # Given to the model, and so moved, unless it holds lengths for the CPU.
    PLACED = auto()  # As `CHOSEN`, but outside the model, which has not used it yet.
    UNSURE = auto()  # It looks left behind, but code that we do not see running may move it.
    HOST = auto()
    FREE = auto()  # Made outside the model, so the script can put it wherever it is needed.


@dataclass(eq=False)
class Mark:
    side: DeviceSide
    must_move: bool = False  # An input of floats, or one that has met a tensor on the device.


DEVICE = Mark(DeviceSide.DEVICE)
CHOSEN = Mark(DeviceSide.CHOSEN)
PLACED = Mark(DeviceSide.PLACED)
UNSURE = Mark(DeviceSide.UNSURE)
HOST = Mark(DeviceSide.HOST)
FREE = Mark(DeviceSide.FREE)
