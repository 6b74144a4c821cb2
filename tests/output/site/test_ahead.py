"""Scripts that are written on several cores give the page that one core gives."""

import subprocess
import sys

import pytest

# In a process of its own, because there is no fork beside the threads of xdist or of a browser.
PAGES = """
import os
from probe_matrix.output.site import ahead, scripts
from probe_matrix.output.site.page import single_page
from probe_matrix.store.record import Record

record = Record()
ops = [op for op in record.operators() if op.startswith(("aten::ad", "aten::s", "quantized::c"))]
results = record.lookup(ops, record.releases()[-2:], ["CPU", "SparseCPU"], ["float32"])
assert any(cell.failed_checks for cell in results.cells)
plan, planned_here = scripts.repro_script, []
scripts.repro_script = lambda *call: planned_here.append(call) or plan(*call)

def page(cores):
    planned_here.clear()
    ahead.usable_cores = lambda: cores
    return single_page(results), len(planned_here)

(alone, every), (shared, some) = page(1), page(2)
assert shared == alone and 0 < some < every, (some, every)

ahead.pickle.dump = lambda *_: os._exit(1)
assert page(2) == (alone, every)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_the_page_is_the_same_even_if_a_process_dies():
    subprocess.run([sys.executable, "-c", PAGES], check=True)
