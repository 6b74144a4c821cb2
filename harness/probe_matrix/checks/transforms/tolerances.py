"""How close a transformed call has to come, as a share of its result. Scripts print these too."""

from __future__ import annotations

# Wider than a kernel's own: another runtime approximates `erf` or `tanh` in its own way.
_OF_RESULTS = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 5e-3,
    "complex32": 5e-3,
    "bfloat16": 4e-2,
}
_OF_FLOAT8 = 0.25
# A derivative is held against finite differences. Their step and their least tolerance depend on
# whether the call takes float64.
STEP, OF_ESTIMATES = 1e-5, 2e-3
COARSE_STEP, OF_COARSE_ESTIMATES = 1e-2, 3e-2
RANDOM_RUNS = 16  # Of a random call, on each side.


def of_derivative(dtype: str) -> float:
    return max(OF_ESTIMATES, 4 * tolerance_of(dtype))


def tolerance_of(dtype: str) -> float:
    """`dtype` may start with `torch.`."""
    return _OF_RESULTS.get(dtype.rpartition(".")[2], _OF_FLOAT8)
