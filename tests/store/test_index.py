"""The index, and the parsed copies of YAML files, give the answers of their sources."""

import shutil

import pytest

from probe_matrix.core.locations import PROBES
from probe_matrix.core.usage_error import InputError
from probe_matrix.diagnose.rulebook import read_rulebook, rulebook
from probe_matrix.lookup import names
from probe_matrix.store import streams
from probe_matrix.store.index import NAME, RecordIndex
from probe_matrix.store.indexing import write_index
from probe_matrix.store.parsed import stored_copy
from probe_matrix.store.record import Record
from support.results import cell, command, results

RELEASES = ["2.1.2", "2.2.2", "2.3.1", "2.4.1", "2.5.1", "2.6.0"]


def without_index(record, folder):
    folder.mkdir()
    for release in record.releases():
        (folder / record.path(release).name).symlink_to(record.path(release))
    return Record(folder)


def test_the_shipped_index_is_current():
    hint = "run: python -m probe_matrix.cli.reindex record"
    assert list(RecordIndex(Record().folder).outlines) == Record().releases(), hint


def test_the_shipped_copies_of_yaml_files_are_current():
    hint = "run: python -m probe_matrix.cli.reindex probes"
    assert stored_copy("remedies", sorted((PROBES / "remedies").glob("*.yaml"))), hint
    assert stored_copy("names", [PROBES / "names.yaml"]) == names._read_aliases(), hint
    assert rulebook() == read_rulebook(), hint


def test_an_edited_yaml_file_applies_at_once(tmp_path):
    folder = shutil.copytree(PROBES / "remedies", tmp_path / "remedies")
    first = rulebook().own_namespaces[0]
    text = (folder / "operators.yaml").read_text()
    (folder / "operators.yaml").write_text(text.replace(f"[{first},", f"[mine, {first},", 1))
    assert rulebook(folder).own_namespaces[0] == "mine"


def test_the_shipped_index_answers_as_the_files_do(tmp_path):
    indexed = Record()
    plain = without_index(indexed, tmp_path / "plain")
    assert indexed.operators() == plain.operators()
    assert indexed.operators("1.9") == plain.operators("1.9")
    ops = [*indexed.operators()[::500], indexed.operators()[-1], "aten::qr", "a::no", "z::no"]
    assert indexed.lookup(ops) == plain.lookup(ops)
    place = ["CPU", "CUDA"], ["float16"]
    assert indexed.lookup(ops, RELEASES, *place) == plain.lookup(ops, RELEASES, *place)
    for place in (["QuantizedCPU"], None), (["CUDA"], ["int64"]), (["Nothing"], None):
        assert indexed.load("latest", *place) == plain.load("latest", *place)
    assert indexed.on_key(ops, "CPU", "latest") == plain.on_key(ops, "CPU", "latest")
    for question in (
        ("aten::add.out", "QuantizedCPU", "2.6"),
        ("aten::empty.memory_format", "QuantizedCPU", "1.8"),
    ):
        assert indexed.leading_to(*question) == plain.leading_to(*question) != []


def release(name, status="ok", *more):
    inner = cell("aten::outer", "no-kernel", failed_op=f"aten::in_{status}")
    return results(name, cell(status=status), inner, *more, patterns=["aten::*"], id="same")


@pytest.fixture
def record(tmp_path):
    record = Record(tmp_path / "record")
    for name in RELEASES:
        record.store(release(name, "ok", *[cell("aten::old")] * (name == "2.2.2")))
    assert write_index(record) == RELEASES
    return record


def answers(record):
    return (
        record.operators(),
        record.lookup(["aten::add.Tensor", "aten::old", "aten::new"]),
        record.load("latest", ["CPU"]),
        [record.leading_to("aten::in_crash", "CPU", name) for name in record.releases()],
    )


@pytest.mark.parametrize("name", ["2.2.2", "2.6.0", "2.7.1"])
def test_a_release_that_is_recorded_later_is_never_answered_from_the_index(record, tmp_path, name):
    before = answers(record)
    assert before == answers(without_index(record, tmp_path / "before"))
    record.store(release(name, "crash", cell("aten::new")))
    expected = answers(without_index(record, tmp_path / "after"))
    assert answers(record) == answers(Record(record.folder)) == expected != before


def test_a_change_that_keeps_every_length_is_seen(record):
    sizes = {}
    for number in range(40):
        record.store(release("2.6.0", "ok", cell("aten::new", recipe=f"{number:08}")))
        sizes.setdefault(record.path("2.6.0").stat().st_size, []).append(number)
    first, second, *_ = max(sizes.values(), key=len)
    record.store(release("2.6.0", "ok", cell("aten::new", recipe=f"{first:08}")))
    write_index(record)
    record.store(release("2.6.0", "ok", cell("aten::new", recipe=f"{second:08}")))
    assert record.lookup(["aten::new"]).cells[-1].recipe == f"{second:08}"


def test_a_release_that_is_removed_is_gone(record, tmp_path):
    record.path("2.2.2").unlink()
    assert "aten::old" not in Record(record.folder).operators()
    assert answers(Record(record.folder)) == answers(without_index(record, tmp_path / "plain"))


def test_a_look_up_opens_no_file_of_a_release(record, monkeypatch, capsys):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(record.folder))
    inflate, opened = streams._inflate, set()
    monkeypatch.setattr(streams, "_inflate", lambda it: opened.add(it.name) or inflate(it))
    assert command(capsys, "show", "add")[0] == 0
    assert opened == {str(record.folder / NAME)}


def test_a_damaged_index_is_named(record):
    (record.folder / NAME).write_bytes((record.folder / NAME).read_bytes()[:-9])
    with pytest.raises(InputError, match=r"index\.xz: the file is truncated"):
        Record(record.folder).operators()
