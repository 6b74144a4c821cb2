"""Which expected results make a check fill new memory with junk."""

import pytest
import torch

from probe_matrix.checks.comparing import _is_near_zero

DTYPES = [torch.bool, torch.uint16, torch.float8_e4m3fn, torch.int64, torch.half, torch.complex64]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_result_of_zeros_is_told_in_every_dtype(dtype):
    assert _is_near_zero(torch.tensor([0, 0]).to(dtype))
    assert not _is_near_zero(torch.tensor([0, 1]).to(dtype))


def test_an_imaginary_or_negative_value_is_no_zero():
    assert not _is_near_zero(torch.tensor([1j]))
    assert not _is_near_zero(torch.tensor([-1.0]))
