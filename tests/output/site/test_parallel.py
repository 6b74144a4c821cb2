"""A page that several cores build is the page that one core builds."""

import subprocess
import sys

import pytest

# In a process of its own, because there is no fork beside the threads of xdist or of a browser.
PAGES = """
import os
from probe_matrix.output.site import assembly, parallel
from probe_matrix.output.site.page import single_page
from probe_matrix.store.record import Record

record = Record()
ops = [op for op in record.operators() if op.startswith(("aten::ad", "aten::s", "quantized::c"))]
results = record.lookup(ops, record.releases()[-2:], ["CPU", "SparseCPU"], ["float32"])
assert any(cell.failed_checks for cell in results.cells)
read, read_here = assembly.read_operators, []
assembly.read_operators = lambda survey, ops: read_here.extend(ops) or read(survey, ops)

def page(cores):
    read_here.clear()
    parallel.usable_cores = lambda: cores
    return single_page(results), len(read_here)

(alone, every), (shared, some) = page(1), page(2)
assert shared == alone and 0 < some < every, (some, every)

parallel.pickle.dump = lambda *_: os._exit(1)
assert page(2) == (alone, every)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_the_page_is_the_same_even_if_a_process_dies():
    subprocess.run([sys.executable, "-c", PAGES], check=True)
