"""Runs a search in a forked child, so that it changes nothing and a crash does not end it.

The model exists only in this process, since its classes are the script's, so the child is forked.
It writes the result of each attempt to a journal. If an attempt kills it, the next child makes the
same search, reads the earlier results in place of making those attempts again, and goes on.

A process that may use an accelerator cannot be forked. It makes the search itself, and so does one
whose search needs a backward pass that PyTorch refuses in a child.
"""

from __future__ import annotations

import io
import os
import pickle
import random
import signal
import sys
import tempfile
import threading
import time
import warnings
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import IO, Any, Callable, NamedTuple, TypeVar

import torch

from probe_matrix.checks.transforms.damage import dispatch_state
from probe_matrix.core.text import signal_name
from probe_matrix.core.transforms import TransformStage
from probe_matrix.tracing.tracer.detours.snapshot import gpus_in_use

SECONDS_FOR_AN_ATTEMPT = 1800.0
_MAX_LOSSES = 48  # It takes five to find one crashing call among sixteen.

_Result = TypeVar("_Result")


class LostChild(NamedTuple):
    """How an attempt ended its process."""

    how: str  # As it follows "The process": `was killed by SIGSEGV`.
    is_hang: bool
    is_crash: bool  # If not, it ran out of time or memory, which says nothing about the model.
    stage: TransformStage | None


class SearchLost(Exception):
    """The search ended its process outside any attempt, or too often. Its text says how."""


class _Began(NamedTuple):
    stage: TransformStage | None


class _Ended(NamedTuple):
    result: Any
    needs_new_child: bool


class _Returned(NamedTuple):
    result: Any


class _NeedsAutograd:
    """The last entry of a child that was asked for a backward pass, and cannot make one."""


class AttemptJournal:
    """Holds the results of the attempts that earlier children made, in their order."""

    def __init__(self, file: IO[bytes] | None = None, known: list[Any] | None = None) -> None:
        self._file = file
        self._known = list(known or ())
        self._is_damaged = False

    def attempt(self, make: Callable[[], _Result]) -> _Result | LostChild:
        """The search must ask for the same attempts, in the same order, in every child."""
        if self._known:
            known: _Result | LostChild = self._known.pop(0)
            return known
        if self._is_damaged:
            return LostChild("was left unusable by an earlier attempt", False, False, None)
        self.note_stage(None)
        if self._file:
            signal.setitimer(signal.ITIMER_REAL, SECONDS_FOR_AN_ATTEMPT)
        before = dispatch_state()
        result = make()
        self._is_damaged = dispatch_state() != before
        self.write(_Ended(result, self._is_damaged))
        if self._is_damaged and self._file:
            os._exit(0)
        return result

    def note_stage(self, stage: TransformStage | None) -> None:
        self.write(_Began(stage))

    def write(self, entry: object) -> None:
        if self._file:
            self._file.write(pickle.dumps(entry))


def isolated(search: Callable[[AttemptJournal], _Result], prepare: Callable[[], None]) -> _Result:
    """`prepare` is called first, in whichever process makes the search."""
    known: list[Any] = []
    if not _can_fork():
        return _in_this_process(search, prepare, known)
    for _ in range(_MAX_LOSSES):
        with tempfile.TemporaryFile(buffering=0) as file:
            status = _in_child(search, prepare, AttemptJournal(file, known))
            entries = _entries(file)
        last = entries[-1] if entries else None
        if isinstance(last, _Returned):
            result: _Result = last.result
            return result
        known += [entry.result for entry in entries if isinstance(entry, _Ended)]
        if isinstance(last, _NeedsAutograd):
            return _in_this_process(search, prepare, known)
        if isinstance(last, _Began):
            known.append(_loss(status, last.stage))
        elif not (isinstance(last, _Ended) and last.needs_new_child):
            raise SearchLost(f"the process that tried it {_loss(status, None).how}")
    raise SearchLost(f"the process that tried it was lost {_MAX_LOSSES} times")


def _can_fork() -> bool:
    if not sys.platform.startswith("linux") or torch.cuda.is_available():
        return False
    return not (hasattr(torch, "xpu") and torch.xpu.is_available())


def _in_this_process(
    search: Callable[[AttemptJournal], _Result], prepare: Callable[[], None], known: list[Any]
) -> _Result:
    prepare()
    state = random.getstate()
    try:
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(gpus_in_use()))
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(redirect_stderr(io.StringIO()))
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            return search(AttemptJournal(known=known))
    finally:
        random.setstate(state)


def _in_child(
    search: Callable[[AttemptJournal], object], prepare: Callable[[], None], journal: AttemptJournal
) -> int:
    """Returns the child's status, as `os.waitpid` gives it."""
    parent = os.getpid()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of a fork in a process with threads.
        pid = os.fork()
    if pid == 0:
        code = 1
        try:
            _detach_from(parent)
            prepare()
            if not _has_autograd():
                _leave_at_a_backward_pass(journal)
            journal.write(_Returned(search(journal)))
            code = 0
        finally:
            os._exit(code)
    try:
        return os.waitpid(pid, 0)[1]
    except BaseException:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        raise


def _detach_from(parent: int) -> None:
    import faulthandler
    import resource

    # OpenMP's threads do not survive a fork, and a parallel kernel would wait for them for ever.
    torch.set_num_threads(1)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if "torch._inductor.config" in sys.modules:
        sys.modules["torch._inductor.config"].compile_threads = 1  # type: ignore[attr-defined]
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, SECONDS_FOR_AN_ATTEMPT)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    sys.stdout = sys.stderr = os.fdopen(nowhere, "w", encoding="utf-8")
    warnings.simplefilter("ignore")
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _has_autograd() -> bool:
    """PyTorch refuses a backward pass in the child of a process that has started its threads.

    In old releases any backward pass starts them, and in new ones the first after an export.
    """
    try:
        with torch.inference_mode(False), torch.enable_grad():
            torch.ones((), requires_grad=True, device="cpu").exp().backward()
    except RuntimeError:
        return False
    return True


def _leave_at_a_backward_pass(journal: AttemptJournal) -> None:
    """Or else PyTorch's refusal would count as a failure of the model."""
    variable: Any = torch.autograd.Variable
    engine = variable._execution_engine

    class Leaving:
        def __getattr__(self, name: str) -> object:
            if name == "run_backward":
                journal.write(_NeedsAutograd())
                os._exit(0)
            return getattr(engine, name)

    variable._execution_engine = Leaving()


def _entries(file: IO[bytes]) -> list[object]:
    file.seek(0)
    written = io.BytesIO(file.read())
    entries = []
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            entries.append(pickle.load(written))
    return entries


def _loss(status: int, stage: TransformStage | None) -> LostChild:
    if not os.WIFSIGNALED(status):
        return LostChild(f"exited with code {os.WEXITSTATUS(status)}", False, True, stage)
    number = os.WTERMSIG(status)
    if number == signal.SIGALRM:
        return LostChild(f"was stopped after {SECONDS_FOR_AN_ATTEMPT:g} s", True, False, stage)
    is_crash = number not in (signal.SIGKILL, signal.SIGTERM)
    return LostChild(f"was killed by {signal_name(number)}", False, is_crash, stage)
