import gzip
import json
import lzma
from dataclasses import replace
from pathlib import Path

import pytest

from probe_matrix.core.results import Device
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.usage_error import InputError
from probe_matrix.store import files
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.record import Record
from support.results import cell, plain, results

SAMPLE = results(
    "2.6.0+cu124",
    cell("aten::abs", warnings=("abs is déprecated",), recipe="1f", variant=2),
    cell("aten::add.Tensor", "no-kernel", "QuantizedCPU", "quint8", "x86", kernel_keys=("CPU",)),
    cell("aten::neg", "crash", fault="signal", signal="SIGSEGV", stderr="a\nb"),
    patterns=["aten::*"],
    devices=(Device("cuda", "A100", "550.1"),),
    default_engine="x86",
)
NAMES = ["r.json", "r.json.gz", "r.json.xz", "r.jsonl.xz"]


def refusal(path, content):
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(InputError) as raised:
        read_results(path)
    assert str(path) in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("name", NAMES)
def test_what_is_written_is_read_back_whatever_the_file_is_then_called(tmp_path, name):
    write_results(SAMPLE, tmp_path / name)
    assert read_results((tmp_path / name).rename(tmp_path / "download")) == SAMPLE


@pytest.mark.parametrize("name", NAMES)
def test_the_order_of_cells_does_not_reach_the_bytes(tmp_path, name):
    write_results(SAMPLE, tmp_path / "a" / name)
    write_results(replace(SAMPLE, cells=SAMPLE.cells[::-1]), tmp_path / "b" / name)
    assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_the_file_is_the_models_json_with_a_cell_to_a_line(tmp_path):
    write_results(SAMPLE, tmp_path / "r.json")
    text = (tmp_path / "r.json").read_text()
    assert json.loads(text) == json.loads(json.dumps(SAMPLE.to_json()))
    lines = [line.strip(" ,") for line in text.splitlines() if '"status"' in line]
    assert [json.loads(line)["op"] for line in lines] == [each.op for each in SAMPLE.cells]


@pytest.mark.parametrize("name", NAMES)
def test_a_file_cut_at_any_byte_is_refused(tmp_path, name):
    write_results(SAMPLE, tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for length in range(len(whole) - 1):
        message = refusal(tmp_path / name, whole[:length])
        assert length < 6 or "truncated" in message, length


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_flipped_bit_in_compressed_data_is_refused(tmp_path, name):
    write_results(SAMPLE, tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for place in (40, len(whole) // 3, len(whole) - 60):
        refusal(tmp_path / name, whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_with_only_the_basic_fields_is_read_as_any_tool_saves_it(tmp_path, encoding):
    data = plain("2.6.0", cell(message="größe")) | {"made_by": {"a": [1]}}
    data["environments"][0]["devices"] = ["cuda:0"]
    data["cells"][0]["seconds"] = 0.1
    text = json.dumps(data, indent=4, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "r.json").write_bytes(text.encode(encoding))
    found = read_results(tmp_path / "r.json")
    assert found.cells == [cell(message="größe")._replace(environment="e")]
    assert found.environments[0].devices == (Device("cuda", "cuda"),)


def test_device_and_evidence_follow_from_key_and_status_where_they_are_left_out(tmp_path):
    row = {"environment": "e", "op": "aten::a", "key": "CUDA", "dtype": "half"}
    data = plain("2.6.0") | {"cells": [row | {"status": "registered"}]}
    (tmp_path / "r.json").write_text(json.dumps(data))
    (found,) = read_results(tmp_path / "r.json").cells
    assert (found.device, found.dtype, found.evidence) == ("cuda", "float16", Evidence.DISPATCHER)


def with_cell(**fields):
    data = plain("2.6.0", cell())
    data["cells"][0] |= fields
    return data


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"<html>Not Found</html>", "does not hold a JSON object"),
        (b"\x89PNG\r\n\x1a\n\xff", "not UTF-8"),
        (b'{"format": 1,\n "cells": [nonsense, and more of it]}', "not valid JSON on line 2"),
        (b'{"format": 1, "cells": ' + b"[" * 100_000, "nested too deeply"),
        (json.dumps(plain("2.6.0")).encode() * 2, "more text follows"),
        ([1], "does not hold a JSON object"),
        ({"name": "left-pad"}, 'no "format" field'),
        ({"format": "yaml"}, "not a version number"),
        ({"format": True}, "not a version number"),
        ({"format": 2}, "format 2, newer than format 1"),
        ({"cells": [{"another": "shape"}], "format": 2}, "upgrade pytest-probe-matrix"),
        ({"format": 1, "environments": []}, 'no list of "cells"'),
        ({"format": 1, "cells": []}, 'no list of "environments"'),
        ({"format": 1, "cells": [], "environments": [{"id": "e"}]}, '"torch" is missing'),
        ({"format": 1, "cells": [], "environments": [{"id": "e", "torch": 2.1}]}, "a string"),
        (plain("2.6.0") | {"cells": [3]}, "cell 1: expected a JSON object"),
        (plain("2.6.0") | {"schemas": ["x"]}, '"schemas" must map'),
        (with_cell(status="no_kernel"), "did you mean no-kernel"),
        (with_cell(status=None), 'cell 1: the field "status" is missing'),
        (with_cell(op={"a": 1}), '"op" must be a string'),
        (with_cell(warnings=[["x"]]), '"warnings" must be a list of strings'),
        (with_cell(environment="other"), "environment 'other' is not listed"),
        (plain("2.6.0", cell(), cell(status="crash")), "given twice, with different results"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_or_broken_file_is_named_with_its_fault(tmp_path, content, cause):
    assert cause in refusal(tmp_path / "r.json", content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*nothing\.json: No such file"):
        read_results(tmp_path / "nothing.json")


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
@pytest.mark.parametrize("start", [b"", b'{"format": 1, "note": "', b'{"format": 1, "cells": ['])
def test_decompression_stops_at_the_limit_within_a_line(tmp_path, monkeypatch, compress, start):
    monkeypatch.setattr(files, "MAX_DECOMPRESSED", 1 << 20)
    assert "limit of 1 MiB" in refusal(tmp_path / "r", compress(start + b" " * (3 << 20)))


def test_decompression_stops_at_the_limit_for_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_DECOMPRESSED", 1 << 20)
    data = plain("2.6.0", *(cell(f"aten::a{n}", message="x" * 9999) for n in range(200)))
    message = refusal(tmp_path / "r.json.gz", gzip.compress(json.dumps(data).encode()))
    assert "decompresses to more than the limit of 1 MiB" in message


EDITS = {
    "on one line": lambda text: json.dumps(json.loads(text)),
    "indented": lambda text: json.dumps(json.loads(text), indent=2),
    "not indented": lambda text: json.dumps(json.loads(text), indent=0),
    "cells first": lambda text: json.dumps(json.loads(text), indent=0, sort_keys=True),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" * 5000 + text.replace("},\n", "},\n\n"),
    "one cell wrapped": lambda text: text.replace('"engine": "x86", ', '"engine": "x86",\n'),
    "two cells on a line": lambda text: text.replace("2},\n", "2},"),
    "other cells before": lambda text: text.replace("{\n", '{"x": {\n"cells": [\n {},\n1]},\n', 1),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("edit", EDITS)
def test_the_layout_of_the_text_changes_nothing(tmp_path, edit, encoding):
    write_results(SAMPLE, tmp_path / "r.json")
    text = (tmp_path / "r.json").read_text()
    assert EDITS[edit](text) != text
    (tmp_path / "r.json").write_bytes(EDITS[edit](text).encode(encoding))
    assert read_results(tmp_path / "r.json") == SAMPLE


@pytest.mark.parametrize("op", [each.op for each in SAMPLE.cells])
def test_a_fault_among_the_cells_is_given_with_its_line(tmp_path, op):
    write_results(SAMPLE, tmp_path / "r.json")
    lines = (tmp_path / "r.json").read_text().splitlines()
    place = next(number for number, line in enumerate(lines) if f'"op": "{op}"' in line)
    lines.insert(place, "<<<<<<< HEAD")
    message = refusal(tmp_path / "r.json", "\n".join(lines).encode())
    assert f"not valid JSON on line {place + 1}" in message


def test_a_folder_is_its_results_file_and_not_the_other_json_there(tmp_path):
    write_results(SAMPLE, tmp_path / "results.json")
    (tmp_path / "diff.json").write_text("{}")
    assert read_results(tmp_path) == SAMPLE


@pytest.mark.parametrize("layout", ["{}.json", "shard-{}/results.json"])
def test_a_folder_of_shards_is_joined_unless_they_disagree(tmp_path, layout):
    for op in ("a", "b"):
        write_results(results("2.6.0", cell(f"aten::{op}")), tmp_path / layout.format(op))
    assert [each.op for each in read_results(tmp_path).cells] == ["aten::a", "aten::b"]
    write_results(results("2.6.0", cell("aten::a", "crash")), tmp_path / layout.format("c"))
    with pytest.raises(InputError, match="disagree about aten::a on CPU"):
        read_results(tmp_path)


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no results file"):
        read_results(tmp_path)


def test_a_release_comes_from_the_record_unless_a_file_has_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path / "record"))
    monkeypatch.chdir(tmp_path)
    Record().store(SAMPLE)
    assert read_results("2.6") == SAMPLE
    with pytest.raises(InputError, match=r"torch 2\.7 is not recorded; the nearest is 2\.6\.0"):
        read_results("2.7")
    write_results(results("2.6.0", cell(status="timeout")), Path("2.6"))
    assert read_results("2.6").cells[0].status is Status.TIMEOUT
