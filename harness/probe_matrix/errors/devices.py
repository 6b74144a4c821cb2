"""What a device's runtime says when it fails, lacks a dtype, or runs a call on the CPU instead.

The CUDA texts are those of `cudaGetErrorString`, and the status names in the headers of cuBLAS,
cuDNN 9, cuFFT, cuRAND, cuSOLVER and cuSPARSE. HIP repeats most of them. The others are PyTorch's
own, or those of the Metal, ROCm and Level Zero runtimes as PyTorch passes them on.
"""

from __future__ import annotations

import re
from functools import lru_cache

from probe_matrix.core import dtypes
from probe_matrix.core.verdict import Trouble
from probe_matrix.errors.cleanup import is_dispatch_error

NO_GPU = re.compile(
    r"no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device|without ATen_cuda"
    r"|not compiled with CUDA|not linked with support for \w+ devices"
    r"|driver version is insufficient",
    re.IGNORECASE,
)
# Matches an error that names an instruction set, or a library that picks its kernels by one.
NAMES_INSTRUCTIONS = re.compile(
    r"mkldnn|onednn|fbgemm|nnpack|avx|\bamx|vnni|\bsve|\bisa\b", re.IGNORECASE
)
# Matches an operator, key, dtype or error whose CPU kernels depend on the instruction set.
PROCESSOR_BOUND = re.compile(
    rf"float16|_int_mm|int[48]pack|_dyn_quant|{NAMES_INSTRUCTIONS.pattern}", re.IGNORECASE
)


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_KERNEL = any_of(
    # CUDA and HIP.
    r"illegal (memory access|instruction) was encountered|misaligned address|hardware stack error",
    r"invalid program counter|not supported on global/shared address space",
    r"unspecified launch failure|device-side assert triggered|tensor memory not completely freed",
    r"(cuda|hip)_?Error_?(Illegal_?(Address|Instruction)|Misaligned_?Address|Launch_?Fail|Assert)",
    # ROCm.
    r"Memory access fault by GPU",
    r"HSA_STATUS_ERROR_(MEMORY_(FAULT|APERTURE_VIOLATION)|ILLEGAL_INSTRUCTION|EXCEPTION)",
    # MPS and XPU.
    r"CommandBufferCallbackErrorPageFault|GPU Address Fault|Segmentation fault from GPU",
)
OUT_OF_HOST_MEMORY = any_of(
    r"\b(out of|insufficient|not enough) memory|can(no|')t allocate memory|bad_alloc|MemoryError"
)
NAMES_ACCELERATOR = any_of(r"\b(CUDA|HIP|ROCm|XPU|MPS|GPU|cu(BLAS|DNN|FFT|SOLVER|SPARSE))")
ALLOCATION = re.compile(r"to allocate (\d+(?:\.\d+)?) ?([KMGTPE]?)i?B", re.IGNORECASE)
ABSURD_BYTES = 4 << 30  # No call on a few hundred elements needs this much.
# oneDNN takes 16-bit floats only with instructions that `cpu_capability` does not tell apart.
NEEDS_INSTRUCTIONS = any_of(r"needs the cpu support|could not create a primitive descriptor")
MACHINE = any_of(
    # Memory, or another resource, ran out.
    r"out[ _]?of[ _]?((device|host)_)?(memory|resources)|\b(insufficient|not enough) memory",
    r"can(no|')t allocate memory|bad_alloc|_ALLOC(ATION)?_FAILED|StatusAllocFailed",
    r"insufficient[ _]resources|SHARED_MEMORY_INSUFFICIENT|rocblas_status_memory_error",
    # The driver or a library did not start.
    r"Found no NVIDIA driver|No (CUDA|HIP|XPU) (GPUs|devices) are available",
    r"no (CUDA|ROCm)-capable device|busy or unavailable|driver initialization failed",
    r"(CUDA|HIP)( driver)? error: (initialization error|invalid device ordinal)",
    r"driver version is insufficient|NVIDIA driver on your system is too old|is a stub library",
    r"driver shutting down|system not yet initialized|unsupported display driver",
    r"forward compatibility was attempted|not supported in the installed CUDA driver",
    r"Cannot re-initialize \w+ in forked subprocess|exclusive-thread device already in use",
    r"_NOT_INITIALIZED|StatusNotInitialized|_INITIALIZATION_FAILED|CUFFT_SETUP_FAILED",
    r"_ERROR_UNINITIALIZED|_VERSION_MISMATCH|cuDNN version incompatibility|_LICENSE",
    r"_SUBLIBRARY_|_PREREQUISITE_MISSING|_INCOMPATIBLE_CUDA|_MISSING_DEPENDENCY",
    r"(Could not load library|Unable to load any of|Error in dlopen:|failed to open) \{?lib(cu|nv)",
    # The build has no code for this card.
    r"no kernel image is available|invalid device function|device kernel image is invalid",
    r"_ARCH_MISMATCH|PTX JIT compil|compiled with an unsupported toolchain",
    r"NoBinaryForGpu|InvalidDeviceFunction|Unable to find code object|TensileLibrary",
    r"Could not initialize Tensile|HSA_STATUS_ERROR_INVALID_ISA",
    # The hardware failed, or was taken away.
    r"uncorrectable (ECC|NVLink) error|launch timed out and was terminated|GPU is lost",
    r"fallen off the bus|_DEVICE_(LOST|NOT_AVAILABLE|NOT_FOUND|REQUIRES_RESET)",
    r"CommandBufferCallbackError(InnocentVictim|SubmissionsIgnored|ImpactingInteractivity)",
)
_UNKNOWN = any_of(
    r"\b(CUDA|HIP|ROCm|XPU|cu(BLAS|DNN|DSS|FFT|RAND|SOLVER|SPARSE)\w*|(hip|roc)[a-z]+|MIOpen|MAGMA)"
    r"( driver| runtime| NVRTC| Frontend)? error\b",
    r"\b(CU|HIP|ROC|HSA)[A-Z]*_STATUS_|\bmiopenStatus|\b(UR|ZE)_RESULT_ERROR_|\bPI_ERROR_",
    r"Native API failed|(UR|level_zero|opencl) backend failed|SYCL exception",
    r"unable to find an engine to execute|Unable to find a valid cuDNN algorithm",
    r"could not (create an engine|create a (primitive|memory)|execute a primitive)",
    r"command buffer exited with error|Failed to created? (pipeline|function) state object",
    r"Failed to create metal library|MTL\w+ErrorDomain|AGXMetal",
)
# Vendors model their errors on CUDA's: "MUSA error: ...", "CNNL_STATUS_...".
_VENDORS = re.compile(r"\w(?<![Ii]nternal) error: |[A-Z]_(STATUS|ERROR)_[A-Z]|error code is \d+")
_EXCEPTIONS = {
    "MemoryError": Trouble.MACHINE,
    "OutOfMemoryError": Trouble.MACHINE,
    "DeferredCudaCallError": Trouble.MACHINE,
    "AcceleratorError": Trouble.UNKNOWN,
    "CudaError": Trouble.UNKNOWN,
}
_NO_DTYPE = any_of(
    r"(?:framework|device|backend|platform|\bMPS) does(?: not|n't) support (?:dtype )?([\w.:]+)",
    r"Trying to convert (\w+) to the \w+ backend but it does not have support",
    r"Required aspect (\w+) is not supported|Undefined type (\w+)",
    r"([\w.:]+)(?: d?type)? is (?:not|only) supported (?:on|by|in)\b",
    r"Unsupported (?:data |d)?type:? '?([\w.:]+)",
    r"not implemented for '(\w+)'",
)
_FALLBACK = any_of(
    r"\bf[ae]ll(s|ing|en)?[ _-]?back\b[^.\n]{0,60}\b(to|on) (the )?(CPU|host)\b",
    r"\b(using|uses|via) (the |a )?CPU fallback",
)


@lru_cache(maxsize=1024)
def trouble_in(text: str, exception: str | None, on_device: bool) -> Trouble | None:
    """Classifies a runtime error. A CPU call may use a GPU, so most patterns ignore `on_device`."""
    if is_dispatch_error(text):
        return None  # The dispatcher's error is the commonest, and too long to search quickly.
    if _KERNEL.search(text):
        return Trouble.KERNEL
    if MACHINE.search(text):
        return Trouble.MACHINE
    if on_device and (_UNKNOWN.search(text) or _VENDORS.search(text)):
        return _EXCEPTIONS.get(exception or "", Trouble.UNKNOWN)
    return _EXCEPTIONS.get(exception or "")


def blames_machine(error: str, on_device: bool) -> bool:
    """Whether the machine can explain why a call that ran before now raises `error`.

    `error` starts with the exception's name. The worker has repeated the call in a fresh process,
    and has seen that the device still makes tensors.
    """
    asked = ALLOCATION.search(error)
    if asked:
        unit: int = 1024 ** " KMGTPE".index(asked[2].upper() or " ")
        return float(asked[1]) * unit < ABSURD_BYTES
    if OUT_OF_HOST_MEMORY.search(error):
        # Other programs may fill a GPU. A host on which the worker still runs is not full.
        return on_device or NAMES_ACCELERATOR.search(error) is not None
    return any(pattern.search(error) for pattern in (MACHINE, NO_GPU, NEEDS_INSTRUCTIONS))


def prints_failure(output: str) -> bool:
    """Whether stderr reports a failed kernel. Metal does that, and the call still returns."""
    return "command buffer exited with error status" in output


def lacking_dtype(text: str) -> str | None:
    """The dtype that a device says it does not have."""
    for match in _NO_DTYPE.finditer(text):
        name = dtypes.normalise_dtype(match[match.lastindex or 0].rstrip(".:"))
        if name in dtypes.DTYPES:
            return name
    return None


def announces_fallback(text: str) -> bool:
    return _FALLBACK.search(text) is not None
