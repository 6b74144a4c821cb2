"""The functions with which a check makes its inputs, and reads and compares its results.

A check's script contains the ones that it uses, word for word. So they may use only torch, the
built-ins and each other, and they have to work in every release. Those `WITH_NUMPY` serve the
formulas of probes/references.
"""

MODULES = (
    "operands",
    "dense",
    "autograd",
    "ambiguous",
    "closeness",
    "laws",
    "metadata",
    "transforming",
)
WITH_NUMPY = ("arrays", "windows", "matrices", "training")
