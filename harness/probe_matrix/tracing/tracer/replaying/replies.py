"""What the process of a dry run is asked, and what it answers. Both are JSON lines in a folder."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import NamedTuple

from probe_matrix.core.status import Word

JOBS_FILE = "jobs.jsonl"
REPLIES_FILE = "replies.jsonl"
UNAVAILABLE_FILE = "unavailable.txt"


class ReplayJob(NamedTuple):
    op: str
    payload: str
    order: int  # How often to differentiate it.
    ran: bool  # On the CPU, in the script.


class Fate(Word):
    """How the dry run of a call ended. Only the first two are verdicts."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    BLIND = "blind"  # It failed after it had read a result that no kernel wrote.
    STUCK = "stuck"  # The stand-in itself, or a library above it, failed.
    UNLIKE = "unlike"  # It fails on the CPU too, where the script's call ran.
    UNSURE = "unsure"  # It depends on where an argument is, which is not known.
    UNMADE = "unmade"  # Its arguments, or its operator, could not be made.
    TOO_LARGE = "too-large"
    CRASHED = "crashed"
    HUNG = "hung"
    UNREACHED = "unreached"  # The dry run was stopped before it.


@dataclass(frozen=True)
class ReplayAnswer:
    fate: Fate
    exception: str | None = None
    message: str | None = None
    order: int = 0  # Where it failed: 0 is the call itself, and 1 its backward pass.
    read_blindly: bool = False
    on_host: bool = False  # It was accepted only with its integer arguments on the CPU.
    returns: tuple[str, ...] = ()  # The dtypes of its results.

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> ReplayAnswer:
        values = json.loads(line)
        values.update(fate=Fate(values["fate"]), returns=tuple(values["returns"]))
        return cls(**values)
