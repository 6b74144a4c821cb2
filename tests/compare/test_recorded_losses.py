"""Calls of the shipped record that stop working without a status that says so."""

from probe_matrix.compare.comparison import compare
from probe_matrix.store.record import Record


def regressions(op, old, new):
    before, after = (Record().lookup([op], [release]) for release in (old, new))
    found = compare(before, after, whole=False).regressions
    return {(it.cell.key, it.cell.dtype, it.check) for it in found}


def test_a_call_that_raises_in_words_about_its_input_has_regressed():
    assert ("CPU", "uint8", None) in regressions("aten::hardtanh", "1.11", "1.12")


def test_a_call_that_stops_taking_empty_tensors_has_regressed():
    assert ("CPU", "float32", "empty") in regressions("aten::amax", "1.11", "1.12")


def test_a_reference_that_breaks_is_not_held_against_the_call():
    """In 1.11 the wider call could not be made, since torch.complex32 was missing."""
    assert regressions("aten::_adaptive_avg_pool3d", "1.10", "1.11") == set()
