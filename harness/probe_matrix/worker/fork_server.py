"""A copy of the worker that does nothing but fork, which it does at a fraction of the cost.

Note [Why a fork is slow]
A fork copies the page tables of the 350 MB that torch has filled, and the child's exit clears them
again. With huge pages those tables are 512 times smaller. But a write to a huge page that a child
shares breaks it up for good, and the worker writes all over its heap as it plans. So the children
come from a process that stays still.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import os
import pickle
import signal
import socket
import traceback
from typing import Any, Callable, Iterable, Sequence

from probe_matrix.worker.parents import ChildEnds, become_child, status_of_fork
from probe_matrix.worker.warming import warm_up

_MADV_COLLAPSE = 25  # Since Linux 6.1. Where it fails, forks are as slow as the worker's.
_HUGE_PAGE = 2 << 20
_MESSAGE_BYTES = 8192
_ROOM_FOR_ENDS = 64


class ForkServerLost(Exception):
    """It ends the worker, as the same signal would have, and the controller starts another."""


class ForkServer:
    spawns = False

    def __init__(self, foreign: Iterable[int], has_only_torch: bool) -> None:
        """`foreign` are the worker's file descriptors.

        A user's module may have replaced the kernels that would be warmed up, or rely on Python's
        hooks around a fork. Those of torch and the standard library only serve threads, of which
        there are none here, and cause a fifth of a child's page faults.
        """
        self._socket, other_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.pid = os.fork()
        if self.pid:
            other_end.close()
            return
        try:
            self._socket.close()
            for descriptor in foreign:
                os.close(descriptor)
            fork = os.fork
            if has_only_torch:
                warm_up()
                fork = ctypes.PyDLL(None).fork
            _use_huge_pages()
            _serve(other_end, fork)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def start(self, ends: ChildEnds, folder: str, own_ends: Sequence[int]) -> int:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", ends)
        return int(self._ask(folder, [rights]))

    def status(self, pid: int, block: bool) -> int | None:
        status: int | None = self._ask((pid, block), [])
        return status

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        """For when all its children have ended."""
        self._socket.close()
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def _ask(self, request: object, descriptors: list[Any]) -> Any:
        try:
            self._socket.sendmsg([pickle.dumps(request)], descriptors)
            return pickle.loads(self._socket.recv(_MESSAGE_BYTES))
        except (OSError, EOFError):
            raise ForkServerLost("the process that forks the children has ended") from None


def _serve(requests: socket.socket, fork: Callable[[], int]) -> None:
    """A request with a child's pipes starts one in the folder it names. Any other asks a status."""
    while True:
        request, attached, _, _ = requests.recvmsg(
            _MESSAGE_BYTES, _ROOM_FOR_ENDS, socket.MSG_CMSG_CLOEXEC
        )
        if not request:
            return
        answer: int | None
        if attached:
            ends = ChildEnds(*array.array("i", attached[0][2]))
            answer = fork() or become_child(ends, pickle.loads(request), [requests.fileno()])
            if answer < 0:
                raise OSError("no more processes can be forked")
            for end in ends:
                os.close(end)
        else:
            answer = status_of_fork(*pickle.loads(request))
        requests.send(pickle.dumps(answer))


def _use_huge_pages() -> None:
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for start, end in _heaps():
        first = -(-start // _HUGE_PAGE) * _HUGE_PAGE
        # One by one, since a page that nothing has touched fails the rest of a range.
        for page in range(first, end - _HUGE_PAGE + 1, _HUGE_PAGE):
            madvise(page, _HUGE_PAGE, _MADV_COLLAPSE)


def _heaps() -> list[tuple[int, int]]:
    """The ranges of private, writable memory that no file is behind."""
    ranges = []
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in maps:
            addresses, permissions, _, _, _, *name = line.split()
            if permissions == b"rw-p" and name in ([], [b"[heap]"]):
                start, end = addresses.split(b"-")
                ranges.append((int(start, 16), int(end, 16)))
    return ranges
