"""The process of a dry run: it makes a script's calls again, on the stand-in for CUDA.

Arguments: FOLDER PACKAGES SECONDS. It imports torch from PACKAGES, and leaves the calls to a forked
child. A call that crashes, or takes more than SECONDS, costs that child, and the next one goes on.
"""

from __future__ import annotations

import importlib.util
import json
import os
import signal
import sys
import traceback
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Callable

from probe_matrix.tracing.tracer.replaying.replies import (
    JOBS_FILE,
    REPLIES_FILE,
    UNAVAILABLE_FILE,
    Fate,
    ReplayAnswer,
    ReplayJob,
)
from probe_matrix.worker.dryrun.runtime import Unavailable, load

_MAX_LOSSES = 3  # Of one operator. A child takes a moment to start, and a hang takes much longer.


def main() -> None:
    folder, packages, seconds = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin != os.path.join(packages, "torch", "__init__.py"):
        sys.path.insert(0, packages)  # The script found its torch by a path of its own.
    try:
        stand_in = load()
    except Unavailable as why:
        (folder / UNAVAILABLE_FILE).write_text(str(why), "utf-8")
        return
    # Windows has no `resource`, and torch must not be imported before the stand-in is loaded.
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    from probe_matrix.tracing.tracer.replaying.trying import import_libraries, try_call

    jobs = [ReplayJob(*json.loads(line)) for line in (folder / JOBS_FILE).read_bytes().splitlines()]
    import_libraries(jobs)
    answer_all(jobs, lambda job: try_call(job, stand_in), folder / REPLIES_FILE, seconds)


def answer_all(
    jobs: list[ReplayJob], answer: Callable[[ReplayJob], ReplayAnswer], path: Path, seconds: float
) -> None:
    """Writes one reply for each job, in order, whatever becomes of the child that answers it."""
    losses: dict[str, list[ReplayAnswer]] = defaultdict(list)  # By operator.

    def answer_in_child(job: ReplayJob) -> ReplayAnswer:
        # The default action ends the process, even inside C++.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        if len(losses[job.op]) >= _MAX_LOSSES:
            return losses[job.op][-1]
        return answer(job)

    with path.open("ab", buffering=0) as replies:
        done = 0
        while done < len(jobs):
            pid = os.fork()
            if pid == 0:
                try:
                    for job in jobs[done:]:
                        replies.write(answer_in_child(job).encode())
                except BaseException:
                    traceback.print_exc()
                os._exit(0)
            _, status = os.waitpid(pid, 0)
            done = path.read_bytes().count(b"\n")
            if done < len(jobs):
                loss = ReplayAnswer(_fate_of_child(status))
                losses[jobs[done].op].append(loss)
                replies.write(loss.encode())
                done += 1


def _fate_of_child(status: int) -> Fate:
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGALRM:
        return Fate.HUNG
    return Fate.CRASHED
