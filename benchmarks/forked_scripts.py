"""Runs scripts two at a time, each in a fork of this process, and says how each ended.

It reads a JSON list of `[script, seconds of processor time]`, and prints a list of the fields of
findings.py's `Ending`. It needs only Python 3.8 and torch, so that it runs on every release.
Given the folder that has probe_matrix, it runs them on the dry run's stand-in for CUDA.
"""

import ast
import contextlib
import gc
import json
import os
import re
import resource
import signal
import sys
import tempfile
import warnings
from pathlib import Path

AT_A_TIME = 2
# A script imports these too, but only once it calls them. That would take a second in each fork.
ON_FIRST_USE = ("torch.distributed.tensor", "torch._dynamo")


def prepare(scripts):
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        os.environ[name] = "1"  # A pool of threads does not survive a fork.
    warnings.simplefilter("ignore")
    sys.path[0] = os.getcwd()
    if sys.argv[1:]:
        sys.path.append(sys.argv[1])
        from probe_matrix.worker.dryrun.runtime import load

        load()
    import torch

    imports = set(re.findall(r"^(?:import|from) [\w., ]+$", "\n".join(scripts), re.MULTILINE))
    later = [f"import {name}" for name in ON_FIRST_USE] if len(scripts) > 1 else []
    for line in [*sorted(imports), *later]:
        with contextlib.suppress(Exception):
            exec(line, {})
    with contextlib.suppress(Exception):
        torch.testing.assert_close(torch.ones(1), torch.ones(1))
    gc.freeze()


def run_in_child(script, seconds, folder):
    """Notes each statement before it runs, so that a death can be placed."""
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(seconds * 10)  # For one that waits without computing.
    os.chdir(folder)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    ending, scope = {}, {"__name__": "__main__"}
    try:
        for statement in ast.parse(script).body:
            ending["line"] = script.splitlines()[statement.lineno - 1]
            Path("ending").write_text(json.dumps(ending))
            exec(compile(ast.Module([statement], []), "script", "exec"), scope)
        ending = {}
    except BaseException as error:
        ending.update(exception=type(error).__name__, message=str(error))
    Path("ending").write_text(json.dumps(ending))


def ending_of(status, folder):
    file = Path(folder, "ending")
    ending = json.loads(file.read_text() or "{}") if file.exists() else {}
    if not os.WIFSIGNALED(status):
        return ending
    if os.WTERMSIG(status) in (signal.SIGXCPU, signal.SIGALRM):
        return {**ending, "hung": True}
    return {**ending, "signal": os.WTERMSIG(status)}


def main():
    jobs = json.load(sys.stdin)
    with contextlib.redirect_stdout(sys.stderr):
        prepare([script for script, _ in jobs])
    endings, running = [None] * len(jobs), {}

    def wait_for_one():
        pid, status = os.wait()
        if pid in running:
            place, folder = running.pop(pid)
            endings[place] = ending_of(status, folder.name)
            folder.cleanup()

    for place, (script, seconds) in enumerate(jobs):
        while len(running) >= AT_A_TIME:
            wait_for_one()
        folder = tempfile.TemporaryDirectory()
        pid = os.fork()
        if not pid:
            try:
                run_in_child(script, seconds, folder.name)
            finally:
                os._exit(0)
        running[pid] = place, folder
    while running:
        wait_for_one()
    print(json.dumps(endings))


if __name__ == "__main__":
    main()
