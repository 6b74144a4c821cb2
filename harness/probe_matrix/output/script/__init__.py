"""Prints a check as the few lines that a person would paste into an issue.

The worker runs an experiment as two sides that call the toolkit. A script has the same inputs and
calls, rewritten for what is known of the cell, and only the comparison that failed. No torch is at
hand, so it is all done on source text. `writing.py` chooses among the kinds of script, and
`verbatim.py` has the one that fits every case.
"""

from probe_matrix.output.script.verbatim import trial_script
from probe_matrix.output.script.writing import check_script

__all__ = ["check_script", "trial_script"]
