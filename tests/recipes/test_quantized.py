"""What docs/show.md says of the `quantized::` operators, held against real sweeps."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from probe_matrix.core.status import Status
from probe_matrix.run.recording import sweep
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.parsing import UserText

PAGE = Path(__file__).parents[2] / "docs" / "show.md"
DTYPES = ("float32", "int64", "uint8", "quint8", "qint8")
LIST_KERNELS = """
import torch
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
for op in torch._C._dispatch_get_all_op_names():
    if op.startswith("quantized::") and (has_kernel(op, "CPU") or has_kernel(op, "QuantizedCPU")):
        print(op)
"""


def table(heading):
    """The rows of a section's table, each with its first column as a list of overloads."""
    section = PAGE.read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line[:3] == "| `"]
    assert rows
    return [(re.findall(r"`(.+?)`", first), *rest) for first, *rest in rows]


def probe(operators, **axes):
    keys = UserText("CPU"), UserText("QuantizedCPU")
    matrix = Matrix(operators=tuple(map(UserText, operators)), keys=keys, dtypes=DTYPES, **axes)
    return sweep(replace(matrix, checks=()), Path(sys.executable)).cells


ENGINE_ROWS = table("The `quantized::` operators")
EVERY_ENGINE = "fbgemm, onednn, qnnpack, x86"
# The retired overloads, and what their errors say.
REASONS = {
    "quantized::linear_prepack_legacy": "outdated version",
    "quantized::linear_prepack_fp16_legacy": "outdated version",
    "quantized::linear_unpack.legacy": "Please upgrade your model",
    "quantized::linear_unpack_fp16.legacy": "Please upgrade your model",
}


@pytest.fixture(scope="module")
def with_kernel():
    listed = subprocess.run(
        [sys.executable, "-c", LIST_KERNELS], capture_output=True, text=True, check=True
    )
    return set(listed.stdout.split())


@pytest.fixture(scope="module")
def cells():
    """Every overload on the default engine, and those that the page names on all engines."""
    named = {op for ops, _, _ in ENGINE_ROWS for op in ops} | set(REASONS)
    return [*probe(["quantized::*"]), *probe(sorted(named), engines=("all",))]


def test_every_overload_with_a_kernel_succeeds_or_has_a_reason(cells, with_kernel):
    succeeded = {cell.op for cell in cells if cell.status is Status.OK}
    assert with_kernel - succeeded == set(REASONS)


@pytest.mark.parametrize(("op", "words"), REASONS.items())
def test_a_reason_is_what_the_kernel_says(cells, op, words):
    reached = [cell for cell in cells if cell.op == op and cell.status is not Status.NO_KERNEL]
    assert {(cell.status, words in cell.message) for cell in reached} == {(Status.REFUSED, True)}


@pytest.mark.parametrize(
    ("op", "dtype", "engines"),
    [(op, dtype, engines) for ops, dtype, engines in ENGINE_ROWS for op in ops],
)
def test_an_operator_succeeds_with_exactly_the_listed_engines(cells, op, dtype, engines):
    probed = [cell for cell in cells if (cell.op, cell.dtype) == (op, dtype)]
    listed = engines.replace("every engine", EVERY_ENGINE).split(", ")
    assert {cell.engine for cell in probed if cell.status is Status.OK} == set(listed)


def test_the_overloads_without_a_kernel_are_those_that_take_no_tensor(cells, with_kernel):
    unprobed = {cell.op for cell in cells if cell.status is Status.NOT_APPLICABLE}
    assert unprobed == {cell.op for cell in cells} - with_kernel
    assert "quantized::conv2d_unpack" in unprobed


def test_no_call_brings_the_process_down(cells):
    assert [cell.op for cell in cells if cell.fault] == []
