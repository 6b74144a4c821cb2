"""Walks the Python stack of the current thread, from the innermost frame outwards.

It imports no torch, since a script is watched before it has imported that.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Iterator


def live_frames(bottom: FrameType | None = None) -> Iterator[FrameType]:
    """The caller's frame and those outside it, up to but without `bottom`."""
    return frames_from(sys._getframe(1), bottom)


def frames_from(frame: FrameType | None, bottom: FrameType | None = None) -> Iterator[FrameType]:
    while frame is not None and frame is not bottom:
        yield frame
        frame = frame.f_back
