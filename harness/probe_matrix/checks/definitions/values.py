"""Is the result right for ordinary values, in the cell's own call and in a larger one?"""

from __future__ import annotations

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import LARGE, Compared, Trial


class OrdinaryValues(CheckDefinition):
    name = "values"
    place = 10
    trials = (Trial(span=None, name="plain"), Trial(shape=LARGE, name="large"))
    compared = Compared.RESULTS_AND_INPUTS
    question = "Do the result's values, shape, dtype and device match the reference?"


CHECK = OrdinaryValues()
