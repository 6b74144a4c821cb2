"""A summary notices any one element and any exchange of two, and no rounding."""

import random

import pytest
import torch

from probe_matrix.checks.registry import Check
from probe_matrix.checks.summaries.drift import other_numbers
from probe_matrix.checks.summaries.elements import elements_of
from probe_matrix.checks.summaries.measuring import measured
from probe_matrix.checks.summaries.stored import TrialSummary, pack, unpack
from probe_matrix.core.usage_error import InputError

SIZES = (1, 81, 96, 97, 1000, 4096)
# A change that is well past the dtype's tolerance, for values of about 1.
CHANGES = {
    torch.float64: 1e-5,
    torch.float32: 1e-3,
    torch.complex64: 1e-3,
    torch.float16: 0.1,
    torch.bfloat16: 0.8,
    torch.int64: 1,
}


def stored(tensor):
    part = measured("result", elements_of(tensor), None, 0.0)
    [summary] = unpack(pack([TrialSummary(Check.VALUES, "plain", "", [part])]))
    return summary.parts[0]


def drawn(size, dtype):
    values = torch.rand(size, generator=torch.Generator().manual_seed(size), dtype=torch.float64)
    return (values * 2**62).long() if dtype == torch.int64 else (values * 2 - 1).to(dtype)


@pytest.mark.parametrize("dtype", CHANGES, ids=str)
@pytest.mark.parametrize("size", SIZES)
def test_one_changed_element_and_two_exchanged_ones_are_noticed(size, dtype):
    chooser, before = random.Random(size), drawn(size, dtype)
    old = stored(before)
    for place in {0, size - 1, *chooser.choices(range(size), k=20)}:
        after = before.clone()
        after[place] += CHANGES[dtype]
        assert other_numbers(old, stored(after)), place
        other = chooser.randrange(size)
        if abs(before[place] - before[other]) >= CHANGES[dtype]:
            after = before.clone()
            after[[place, other]] = before[[other, place]]
            assert other_numbers(old, stored(after)), (place, other)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("size", [*SIZES, 100_000])
def test_rounding_half_of_the_elements_the_other_way_is_not(size, dtype):
    before = drawn(size, dtype)
    steps = torch.randint(4, (size,), generator=torch.Generator().manual_seed(0))
    signs = torch.tensor([-1.0, 0.0, 0.0, 1.0], dtype=torch.float64)[steps]
    after = (before.double() * (1 + signs * torch.finfo(dtype).eps)).to(dtype)
    assert other_numbers(stored(before), stored(after)) is None


@pytest.mark.parametrize("odd", [float("nan"), float("inf"), float("-inf")])
@pytest.mark.parametrize("place", [0, 999])
def test_a_number_that_is_not_finite_equals_only_itself_in_its_place(odd, place):
    plain = drawn(1000, torch.float32)
    changed, moved = plain.clone(), plain.clone()
    changed[place] = moved[place - 1] = odd
    assert other_numbers(stored(changed), stored(changed.clone())) is None
    for other in (plain, moved, changed.nan_to_num(0.0, 0.0, 0.0)):
        assert other_numbers(stored(changed), stored(other))
        assert other_numbers(stored(other), stored(changed))


def test_a_huge_element_hides_no_change_in_a_small_one():
    before = drawn(1000, torch.float32)
    before[::10] = 1e30
    after = before.clone()
    after[501] += 0.01
    assert other_numbers(stored(before), stored(after))


@pytest.mark.parametrize("text", ["?", "AAAA", "eJyLjgUAARUAuQ==x", "eJyLro6tBQAEJAGx"])
def test_damaged_summaries_are_refused(text):
    with pytest.raises(InputError, match="damaged"):
        unpack(text)
