"""Writes the stand-in's other functions, one line of C for each that the wheel calls.

`aN` is a function's argument N, counted from 0. A function that device.c or cudnn.c defines
takes the place of the one that is written here.
"""

from __future__ import annotations

import re
from typing import Iterable

FAMILIES = re.compile(r"_*cuda[A-Z]|cu[A-Z]|cu(blas|dnn|fft|solver|sparse)[A-Z]|nvrtc[A-Z]")
# The real libraries answer these without a GPU.
_LEFT_REAL = re.compile(
    r"(cuda|cudnn|cublas|cusparse).*(Error(String|Name)|StatusString|Property)$"
    r"|(cudnn|cublas|cublasLt|cusparse)Get\w*Version"
)
_ARGUMENTS = ", ".join(f"void *a{number}" for number in range(20))
_LAUNCH = "stand_in_launched = 1;"


def _int(place: int, value: object = 1) -> str:
    return f"if (a{place}) *(int *)a{place} = {value};"


def _size(*places: int, value: object = 16) -> str:
    return " ".join(f"if (a{place}) *(size_t *)a{place} = {value};" for place in places)


def _handle(place: int = 0) -> str:
    """Any address will do for a handle that is never looked into."""
    return f"*(void **)a{place} = &stand_in_launched;"


# The first pattern that matches a whole name gives its body.
_BODIES = (
    # The runtime and the driver.
    ("cudaGetDeviceCount", _int(0)),
    ("cudaGetDevice|cuDeviceGet", _int(0, 0)),
    ("cuda(Driver|Runtime)GetVersion", _int(0, "CUDA_VERSION")),
    ("cudaDeviceGetStreamPriorityRange", _int(0, 0) + _int(1, -1)),
    ("cudaStream(IsCapturing|GetCaptureInfo.*|GetPriority)", _int(1, 0)),
    ("cuDevicePrimaryCtxGetState", _int(1, 0) + _int(2)),
    ("cuGetErrorString", '*(const char **)a1 = "no answer from the stand-in";'),
    ("cu(da)?OccupancyMaxActive.*", _int(0)),
    ("cuda(Stream|Event)Create.*|cuCtxGetCurrent|cuModule(Load.*|GetFunction)", _handle()),
    ("__cudaGetKernel|cudaGetLastError|cuda(Stream|Event)Query", ""),
    ("cuda(Graph|Ipc|MemPool|MallocAsync|StreamBeginCapture).*|cuFile.*|cuLink.*", None),
    (".*Launch.*", _LAUNCH),
    # NVRTC, which compiles the kernels of many elementwise operators when they are first called.
    ("nvrtcVersion", _int(0, "CUDA_VERSION / 1000") + _int(1, "CUDA_VERSION % 1000 / 10")),
    ("nvrtcGet(CUBIN|PTX|ProgramLog)Size", _size(1, value=1)),
    ("nvrtcGet(CUBIN|PTX|ProgramLog)", "*(char *)a1 = 0;"),
    # cuBLAS. The batched solvers report invalid arguments to the host.
    ("cublasGet(MathMode|PointerMode_v2)", _int(1, 0)),
    ("cublasGet(Matrix|Vector)(Async)?", "note_read();"),
    ("cublasLtMatmulAlgoGetHeuristic", "memset(a8, 0, 96);" + _int(9)),
    ("cublas.(gels|getrs)Batched", _LAUNCH + _int(9, 0)),
    ("cublas.geqrfBatched", _LAUNCH + _int(6, 0)),
    # The sizes of workspaces.
    ("cusolverDn.gesvd_bufferSize", _int(3)),
    ("cusolverDn[SDCZ]sytrf_bufferSize", _int(4)),
    ("cusolverDn[SDCZ](geqrf|getrf|potrf)_bufferSize", _int(5)),
    ("cusolverDn[SDCZ]((or|un)gqr|(sy|he)ev(d|j|jBatched))_bufferSize", _int(7)),
    ("cusolverDn.((or|un)mqr|gesvdjBatched)_bufferSize|cusparse.bsrsv2_bufferSize", _int(11)),
    ("cusolverDn.gesvdj_bufferSize", _int(12)),
    ("cusparse.bsrsm2_bufferSize", _int(13)),
    ("cusolverDn.gesvdaStridedBatched_bufferSize", _int(16)),
    ("cusolverDnXpotrf_bufferSize", _size(8, 9)),
    ("cusolverDnXgeqrf_bufferSize", _size(10, 11)),
    ("cusolverDnX(syevd|syevBatched|sytrs)_bufferSize", _size(11, 12)),
    ("cusolverDnXgeev_bufferSize", _size(17, 18)),
    ("cusparseX(coo|csr)sort_bufferSizeExt", _size(6)),
    ("cusparse(SpMV|SpSV)_bufferSize", _size(9)),
    ("cusparse(SpMM|SpSM|SDDMM)_bufferSize", _size(10)),
    ("cusparseSpGEMM_(workEstimation|compute)", _LAUNCH + _size(11)),
    ("cusparse.csrgeam2_bufferSizeExt", _size(19)),
    ("cufftXtMakePlanMany", _size(12)),
    ("cudnnDropoutGetStatesSize", _size(1)),
    ("cudnnGetRNNTempSpaceSizes", _size(4, 5)),
    ("cudnnGet(BatchNormalizationTrainingExReserveSpaceSize|CTCLossWorkspaceSize_v8)", _size(5)),
    ("cudnnGet(BatchNormalizationForwardTrainingEx|CTCLoss)WorkspaceSize", _size(8)),
    ("cudnnGetBatchNormalizationBackwardExWorkspaceSize", _size(10)),
    # Results that cuSPARSE hands to the host.
    ("cusparseXcsrgeam2Nnz", _LAUNCH + "note_read();" + _int(13, 0)),
    ("cusparseSpMatGetSize", "note_read();" + _size(3, value=0)),
    ("cusparseXbsrs[mv]2_zeroPivot", "note_read();"),
    # Descriptors. Those of cudnn.c are the only ones that hold anything.
    ("cudnnDestroy(Tensor|RNN)Descriptor", "free(a0);"),
    ("cudnnBackendCreateDescriptor", _handle(1)),
    ("cudnnGetStream", "*(void **)a1 = NULL;"),
    ("cufftCreate", _int(0)),
    ("cusparseCreateIdentityPermutation", _LAUNCH),
    ("cu(blas|dnn|solver|sparse).*([Cc]reate).*", _handle()),
    # To return from any other question would leave its answer unset.
    (".*(Get|Size|Find|Query).*", None),
    (".*([Dd]estroy|Set|Finalize|Init).*|_*cuda.*|cu[A-Z].*|nvrtc.*", ""),
    (".*", _LAUNCH),
)


def source_of(names: Iterable[str]) -> str:
    """The C source that stands in for the functions `names`."""
    lines = ['#include "stand_in.h"']
    for name in sorted(names):
        if _LEFT_REAL.match(name):
            continue
        body = next(body for pattern, body in _BODIES if re.fullmatch(pattern, name))
        ending = "return cannot_answer(__func__);" if body is None else f"{body} return SUCCESS;"
        lines.append(f"__attribute__((weak)) int {name}({_ARGUMENTS}) {{ {ending} }}")
    return "\n".join([*lines, ""])
