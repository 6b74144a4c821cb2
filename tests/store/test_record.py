import io
import json
import lzma
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probe_matrix.core.status import Status
from probe_matrix.core.usage_error import InputError
from probe_matrix.store import blocks, recordfile, streams
from probe_matrix.store.record import Record
from support.results import cell, results, side_by_side

BACKENDS = "[CPU, CUDA, Meta, BackendSelect, Python, Autograd]"


def missing(op, inner):
    message = f"Could not run '{inner}' with arguments from the 'SparseCPU' backend. {BACKENDS}."
    return cell(op, "no-kernel", "SparseCPU", failed_op=inner, message=message)


@pytest.fixture
def record(tmp_path):
    record = Record(tmp_path)
    many = [cell(f"aten::op{number:03}") for number in range(300)]
    old = [cell("aten::qr"), cell("aten::qr", dtype="int64"), missing("aten::mul", "aten::empty")]
    new = [cell("aten::mul", "refused", message="\"mul_cpu\" not implemented for 'Half'")]
    record.store(results("1.9.1", *many, *old, patterns=["aten::*"]))
    record.store(results("1.10.2+cu102", *many, *new, patterns=["aten::*"]))
    return record


def test_releases_are_in_numeric_order_and_other_files_are_ignored(record):
    (record.folder / "README.md").touch()
    (record.folder / "copy.jsonl.xz").touch()
    assert record.releases() == ["1.9.1", "1.10.2"]
    assert (record.find("1.10"), record.find("1.1")) == ("1.10.2", None)


def test_every_operator_is_found_in_its_block(record):
    whole = record.load("1.9")
    for op in record.operators("1.9"):
        assert record.lookup([op], ["1.9"]).cells == [c for c in whole.cells if c.op == op]


def test_a_lookup_inflates_only_the_shared_table_and_its_own_block(record, monkeypatch):
    record.file("1.9.1"), record.file("1.10.2")
    inflate, calls = streams._inflate, []
    monkeypatch.setattr(streams, "_inflate", lambda data: calls.append(1) or inflate(data))
    assert len(record.lookup(["aten::op150"]).cells) == 2
    assert len(calls) == 4


def test_an_operator_is_absent_from_a_release_that_lacks_it(record):
    found = record.lookup(["aten::qr", "aten::never", "aaa::first"])
    assert [(each.environment, each.dtype, each.status) for each in found.cells] == [
        ("torch-1.9.1", "float32", Status.OK),
        ("torch-1.9.1", "int64", Status.OK),
        ("torch-1.10.2+cu102", "float32", Status.ABSENT),
    ]
    assert [c.status for c in record.lookup(["aten::qr"], ["1.10"]).cells] == [Status.ABSENT]
    assert record.lookup(["aten::never"], ["1.10"]).cells == []


def test_an_operator_that_was_not_asked_for_or_not_probed_is_not_absent(record):
    record.store(results("2.0.1", cell("quantized::cat"), patterns=["quantized::*"]))
    record.store(results("2.1.2", cell(), patterns=["aten::*"], schemas={"aten::qr": "qr()"}))
    assert record.lookup(["aten::qr"], ["2.0", "2.1"]).cells == []


def test_releases_that_use_one_id_stay_apart(tmp_path):
    record = Record(tmp_path)
    record.store(results("2.0.1", cell(), id="e"))
    record.store(results("2.1.2", cell(status="crash"), id="e"))
    found = record.lookup(["aten::add.Tensor"])
    release = {each.id: each.release for each in found.environments}
    statuses = {release[each.environment]: each.status for each in found.cells}
    assert statuses == {"2.0.1": Status.OK, "2.1.2": Status.CRASH}


def test_reverse_lookups(record):
    assert record.leading_to("aten::empty", "SparseCPU", "1.9") == ["aten::mul"]
    assert record.leading_to("aten::empty", "CPU", "1.9") == []


def test_what_many_blocks_hold_is_stored_once_and_still_found(tmp_path):
    record = Record(tmp_path)
    many = [missing(f"aten::op{number:04}", "aten::rare_kernel") for number in range(1500)]
    stored = results("2.6.0", *many)
    record.store(stored)
    assert lzma.decompress(record.path("2.6.0").read_bytes()).count(b"Could not run") == 1
    assert record.load("2.6") == stored
    assert len(record.leading_to("aten::rare_kernel", "SparseCPU")) == 1500


def test_a_refusal_leads_to_the_kernel_that_names_itself_in_it(tmp_path):
    record = Record(tmp_path)
    refused = cell("aten::lerp.out", "refused", message="lerp not supported on CPU")
    record.store(results("2.6.0", cell(), refused))
    assert record.leading_to("aten::lerp.Tensor", "CPU") == ["aten::lerp.out"]


PIECES = ["{name}", "{overload}", "{key}", "{list}", "'aten::a'", " out ", "'CPU'", BACKENDS]
PIECES += ["\ud800", "\n"]
TEXTS = st.none() | st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=5).map("".join)
CELLS = st.builds(
    cell,
    st.sampled_from(["aten::a", "aten::a.out", "my::b", "{key}"]),
    st.sampled_from([status.value for status in Status]),
    st.sampled_from(["CPU", "Quantizedtoy"]),
    engine=st.sampled_from([None, "x86"]),
    failed_op=st.sampled_from([None, "", "aten::a"]),
    failed_key=st.sampled_from([None, "CPU"]),
    message=TEXTS,
    stderr=TEXTS,
    warnings=st.lists(st.sampled_from(PIECES), max_size=2).map(tuple),
    variant=st.integers(0, 2),
    recipe=st.sampled_from([None, "0a1b2c3d", "ffffffff"]),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(CELLS, max_size=8, unique_by=lambda each: each.order))
def test_nothing_is_lost(tmp_path_factory, cells):
    stored = results("2.6.0", *sorted(cells, key=lambda each: each.order), patterns=["*::*"])
    record = Record(tmp_path_factory.getbasetemp() / "lossless")
    record.store(stored)
    assert record.load("2.6") == stored


def test_the_file_is_json_lines_to_any_xz_reader(record):
    lines = lzma.decompress(record.path("1.9.1").read_bytes()).splitlines()
    header, operators, _, *rest = map(json.loads, lines)
    assert header["probe-matrix-record"] == 2
    assert operators == record.operators("1.9") == [op for b in rest for op in b["operators"]]


def with_header(path, **changes):
    data = path.read_bytes()
    line, end = streams._inflate(io.BytesIO(data))
    path.write_bytes(lzma.compress(json.dumps(json.loads(line) | changes).encode()) + data[end:])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"probe-matrix-record": 3}, "format 3, newer than format 2"), ({"targets": 3}, "damaged")],
)
def test_a_newer_or_damaged_header_is_refused(record, changes, cause):
    with_header(record.path("1.9.1"), **changes)
    with pytest.raises(InputError, match=rf"1\.9\.1\.jsonl\.xz: .*{cause}"):
        record.lookup(["aten::qr"])


def test_a_field_that_a_later_version_added_is_skipped(record):
    before = record.load("1.9")
    fields = ["later" if name == "message" else name for name in blocks.STORED_FIELDS]
    with_header(record.path("1.9.1"), fields=fields)
    after = Record(record.folder).load("1.9")
    assert after == replace(before, cells=[each._replace(message=None) for each in before.cells])


@pytest.mark.parametrize(
    ("module", "limit"), [(streams, "MAX_LINE"), (recordfile, "MAX_DECOMPRESSED")]
)
def test_decompression_has_limits(record, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2000)
    with pytest.raises(InputError, match="more than the limit"):
        record.load("1.9")


def test_only_one_real_release_can_be_stored(record):
    with pytest.raises(InputError, match="holds one release"):
        record.store(side_by_side(results("2.0.1"), results("2.1.2")))
    with pytest.raises(InputError, match="not a release number"):
        record.store(results("../elsewhere"))


def test_a_file_that_is_replaced_while_it_is_open_gives_no_mixed_cells(record):
    record.file("1.9.1")
    Record(record.folder).store(results("1.9.1", cell("aten::neg")))
    with pytest.raises(InputError, match="replaced while it was being read"):
        record.load("1.9.1")
