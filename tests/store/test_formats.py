"""Files as each format wrote them, from real runs. They must stay readable: never rewrite them."""

import json
import lzma
from pathlib import Path

import pytest

from probe_matrix.core.status import Evidence, Fault, Kernel, Status
from probe_matrix.store.files import read_results
from probe_matrix.store.record import Record

FOLDER = Path(__file__).parent / "format1"


@pytest.mark.parametrize("name", ["results.json", "2.14.1.jsonl.xz"])
def test_format_1_still_opens_with_every_value(name):
    written = json.loads((FOLDER / "results.json").read_text())
    found = read_results(FOLDER / name)
    for cell, values in zip(found.cells, written["cells"], strict=True):
        assert values.items() <= cell.to_json().items()
    assert (list(found.patterns), found.schemas) == (written["patterns"], written["schemas"])
    assert (found.environments[0].release, found.environments[0].default_engine) == (
        "2.14.1",
        "x86",
    )


def test_an_operator_is_still_looked_up_in_a_record_of_format_1():
    cells = Record(FOLDER).lookup(["aten::add_.Tensor", "aten::_neg_view_copy"]).cells
    found = {(cell.op, cell.key): cell for cell in cells}
    quantized = found["aten::add_.Tensor", "QuantizedCPU"]
    assert quantized.status is Status.NO_KERNEL
    assert quantized.message.startswith("Could not run 'aten::add.out' with arguments from the 'Qu")
    assert found["aten::add_.Tensor", "CUDA"].kernel is Kernel.OWN
    assert found["aten::add_.Tensor", "QuantizedCUDA"].evidence is Evidence.INFERRED
    assert found["aten::_neg_view_copy", "QuantizedCPU"].fault is Fault.SIGNAL


def test_a_record_of_format_2_still_opens_with_every_value():
    folder = FOLDER.with_name("format2")
    written = json.loads(lzma.decompress((folder / "results.json.xz").read_bytes()))
    found = Record(folder).load("2.14.1")
    assert any(cell.failed_checks for cell in found.cells)
    for cell, values in zip(found.cells, written["cells"], strict=True):
        opened = json.loads(json.dumps(cell.to_json()))
        for check in opened.get("checks", {}).values():
            check.pop("reason", None)
            check.pop("independent", None)
        assert values.items() <= opened.items()
    assert found.schemas == written["schemas"]
