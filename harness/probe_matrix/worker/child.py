"""The child process, in which operators are called. It runs jobs until its pipe closes."""

from __future__ import annotations

import binascii
import contextlib
import io
import os
import pickle
import sys
from typing import IO, Any

from probe_matrix.worker.startup import load, prepare_to_fault, private_streams

_END_OF_SERIES = None
_JOBS_PER_SERIES = 200  # Both processes keep every job of a series in memory.


class JobEncoder:
    """Pickles the jobs of one child in series, within which each object is sent only once.

    Most of a call is what others have too, such as its tensors. No part may be changed once sent.
    """

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._pickler = pickle.Pickler(self._buffer)
        self._count = 0

    def encode(self, job: Any) -> bytes:
        self._buffer.seek(0)
        self._buffer.truncate()
        self._pickler.dump(job)
        self._count += 1
        if self._count % _JOBS_PER_SERIES == 0:
            self._pickler.dump(_END_OF_SERIES)
            self._pickler.clear_memo()
        return self._buffer.getvalue()


def decode_answer(line: bytes) -> tuple[Any, bool]:
    """A job's answer, and whether the child is spent."""
    answer, is_spent = pickle.loads(binascii.a2b_base64(line))
    return answer, is_spent


def work(jobs: IO[bytes], answers: IO[bytes], folder: str) -> None:
    from probe_matrix.worker.jobs import ChildState  # It imports torch, which `main` has to first.

    prepare_to_fault()
    os.mkdir(folder)
    os.chdir(folder)
    own = os.getpid()
    with contextlib.suppress(EOFError):
        while True:
            for job in iter(pickle.Unpickler(jobs).load, _END_OF_SERIES):
                state = ChildState()
                answer = job.run(state)
                if os.getpid() != own:  # The operator has forked, and its copy must not answer.
                    os._exit(0)
                # As one line, so that the worker can tell a whole answer from a part of one.
                answers.write(binascii.b2a_base64(pickle.dumps((answer, state.is_spent))))
                answers.flush()


def main() -> None:
    """The entry point of a spawned child. A forked one goes straight to `work`."""
    folder, *imports = sys.argv[1:]
    jobs, answers = private_streams()
    load(imports)
    from probe_matrix.worker.compat import configure

    configure()
    answers.write(b"ready\n")
    answers.flush()
    work(jobs, answers, folder)
    os._exit(0)
