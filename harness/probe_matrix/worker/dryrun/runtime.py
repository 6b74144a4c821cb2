"""Loads the stand-in into this process, and asks it what a call has done."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import runpy
import sys
import traceback
from pathlib import Path

from probe_matrix.worker.dryrun.build import Unavailable, Wheel, built

__all__ = ["CudaStandIn", "Unavailable", "load", "loaded"]

_SET = {
    "CUDA_VISIBLE_DEVICES": "0",
    # Each tensor then gets new memory, and nothing that an earlier call left there.
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    # Nothing that the stand-in's compiler makes up may reach the user's cache of kernels.
    "USE_PYTORCH_KERNEL_CACHE": "0",
}
# These choose other allocators, or look for devices with NVIDIA's management library.
_UNSET = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_NVML_BASED_CUDA_CHECK")
# These compile and launch kernels by themselves, and not through PyTorch's libraries.
_NEED_A_DRIVER = ("triton", "cutlass", "cuda", "cupy", "numba")


class CudaStandIn:
    """The loaded stand-in. Its answers are about the time since the last `reset`."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._launched = ctypes.c_int.in_dll(library, "stand_in_launched")
        self._read_blindly = ctypes.c_int.in_dll(library, "stand_in_read_blindly")
        self._reads_ones = ctypes.c_int.in_dll(library, "stand_in_reads_ones")
        self._stuck_at = ctypes.c_char_p.in_dll(library, "stand_in_stuck_at")

    def reset(self, reads_ones: bool = False) -> None:
        """A count or a flag that no kernel wrote reads as 0, or with `reads_ones` as 1."""
        self._reads_ones.value = reads_ones
        self._launched.value = self._read_blindly.value = 0
        self._stuck_at.value = None

    def read_blindly(self) -> bool:
        """Whether the host has read device memory after a launch, which wrote nothing there."""
        return bool(self._read_blindly.value)

    def stuck_at(self, error: BaseException | None = None) -> str | None:
        """The function that it had no answer for, or the package in which `error` was raised."""
        if self._stuck_at.value:
            return self._stuck_at.value.decode()
        for frame, _ in traceback.walk_tb(error.__traceback__ if error else None):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package in _NEED_A_DRIVER:
                return package
        return None


_loaded: CudaStandIn | None = None


def loaded() -> CudaStandIn | None:
    """The stand-in, if this process has it. Its `cuda` device is then no GPU."""
    return _loaded


def load() -> CudaStandIn:
    """Call it before `import torch`, whose libraries then find the stand-in's functions first.

    No other process gets it, not even one that this process starts. Raises `Unavailable`.
    """
    global _loaded
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unavailable("the stand-in for CUDA needs Linux on x86-64")
    if "torch" in sys.modules:
        raise Unavailable("this interpreter imports torch when it starts, before the stand-in")
    try:
        libraries = [ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL) for path in built(_wheel())]
    except OSError as error:
        raise Unavailable(f"the stand-in for CUDA could not be loaded: {error}") from None
    os.environ.update(_SET)
    for name in _UNSET:
        os.environ.pop(name, None)
    _loaded = CudaStandIn(libraries[0])
    return _loaded


def _wheel() -> Wheel:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise Unavailable("torch is not installed")
    folder = Path(spec.origin).parent
    cuda = runpy.run_path(str(folder / "version.py")).get("cuda")
    if not cuda:
        raise Unavailable("this build of torch has no CUDA")
    major, minor = map(int, cuda.split(".")[:2])
    patterns = ("libtorch*.so", "libc10*.so", "libcaffe2_nvrtc.so")
    libraries = sorted(path for pattern in patterns for path in folder.glob(f"lib/{pattern}"))
    return Wheel(libraries, (major, minor))
