"""Operators for the tests of `--probe-update`. Variables of the environment make them misbehave."""

import os
import signal
import time
from pathlib import Path

import torch

_library = torch.library.Library("depot", "DEF")
_WORKER = os.getpid()


def meet_the_other_run():
    """Returns once two runs are here, by when both have read their baseline."""
    folder = Path(os.environ["DEPOT_MEETING"])
    (folder / str(os.getppid())).touch()
    deadline = time.monotonic() + 120
    while len(list(folder.iterdir())) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)


def fragile(x):
    if "DEPOT_KILLS_WORKER" in os.environ:
        os.kill(_WORKER, signal.SIGKILL)
    return x.clone()


for name, kernel in {"a": torch.clone, "b": torch.neg, "c": torch.abs, "fragile": fragile}.items():
    _library.define(f"{name}(Tensor x) -> Tensor")
    _library.impl(name, kernel, "CPU")

if "DEPOT_MEETING" in os.environ:
    meet_the_other_run()
