"""Operators for the `seeded` device. In a check, `stall::b` waits while the file `hold` exists."""

import os
import time
from pathlib import Path

import seeded_backend  # noqa: F401
import torch

_library = torch.library.Library("stall", "DEF")


def define(name, folder):
    def kernel(x):
        while name == "b" and not x.numel() and (folder / "hold").exists():
            (folder / "stalled").touch()
            time.sleep(0.05)
        with (folder / "calls").open("a") as log:
            print(name, file=log)
        return x.clone()

    _library.define(f"{name}(Tensor x) -> Tensor")
    _library.impl(name, torch.clone, "CPU")
    _library.impl(name, kernel, "PrivateUse1")


for letter in "abc":
    define(letter, Path(os.environ["STALL_FOLDER"]))
