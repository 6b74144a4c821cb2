"""`probe-matrix site`: its sources, its folder and its feed."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from probe_matrix.compare.causes import group_by_cause
from probe_matrix.compare.comparison import compare
from probe_matrix.core.results import Results
from probe_matrix.output.folder import write_report
from probe_matrix.store.files import write_results
from probe_matrix.store.record import Record
from support.pages import build_site
from support.results import cell, command, plain, results


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path / "record"))
    record = Record()
    for torch in ("1.9.0", "1.10.2", "2.6.0"):
        record.store(results(torch, cell(message=torch)))
    return record


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.usefixtures("record")
@pytest.mark.parametrize(
    ("sources", "summary"),
    [([], "3 releases, 3 cells"), (["1.10", "latest", "2.6"], "2 releases, 2 cells")],
)
def test_the_record_is_the_default_source(capsys, tmp_path, sources, summary):
    code, out, _ = command(capsys, "site", *sources, "-o", tmp_path / "out")
    assert (code, out) == (0, f"Wrote {tmp_path / 'out' / 'index.html'}: {summary}\n")


@pytest.mark.usefixtures("record")
def test_results_of_one_release_are_merged_and_a_disagreement_is_named(capsys, tmp_path):
    path = tmp_path / "other.json"
    path.write_text(json.dumps(plain("2.6.0", cell(status="crash"), cell("aten::abs"))))
    code, out, err = command(capsys, "site", "2.6", path, "-o", tmp_path / "out")
    assert (code, out.endswith("1 release, 2 cells\n")) == (0, True)
    assert "disagree about 1 cell, such as aten::add.Tensor on CPU" in err


@pytest.mark.usefixtures("record")
def test_a_rebuild_removes_its_own_outdated_files_and_no_others(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    out, fresh = tmp_path / "out", tmp_path / "fresh"
    command(capsys, "site", "1.9", "1.10", "-o", out)
    edited = min((out / "data").iterdir())
    theirs = {f"data/{edited.name}": edited.read_bytes() + b"// mine"}
    theirs |= {"CNAME": b"a", "data/mine.js": b"b", "data/0123456789abcdef.js": b"c"}
    for name, content in theirs.items():
        (out / name).write_bytes(content)
    for folder in (out, fresh):
        command(capsys, "site", "2.6", "-o", folder)
    assert files_in(out) == files_in(fresh) | theirs


@pytest.mark.usefixtures("record")
@pytest.mark.parametrize("name", ["index.html", "feed.xml"])
def test_somebody_elses_page_is_not_replaced(capsys, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    code, _, err = command(capsys, "site", "-o", tmp_path / "out")
    assert (code, f"{name} was not written by probe-matrix" in err) == (2, True)
    assert files_in(tmp_path / "out") == {name: b"mine"}


def test_a_damaged_release_is_named_and_the_earlier_site_stays(capsys, tmp_path, record):
    command(capsys, "site", "-o", tmp_path / "out")
    before = files_in(tmp_path / "out")
    content = record.path("2.6.0").read_bytes()
    record.path("2.6.0").write_bytes(content[:-40] + bytes(40))
    code, _, err = command(capsys, "site", "-o", tmp_path / "out")
    assert (code, "2.6.0.jsonl.xz" in err) == (2, True)
    assert files_in(tmp_path / "out") == before


@pytest.mark.usefixtures("record")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.json", "-o", "out"], "cannot read missing.json"),
        (["2.5", "-o", "out"], "torch 2.5 is not recorded"),
        (["-o", "record/2.6.0.jsonl.xz"], "is a file, and a site needs a folder"),
        (["-o", "record/2.6.0.jsonl.xz/below"], "cannot write"),
        (["-o", ""], "the name of the folder is empty"),
        (["-o", "out", "--url", "example.org"], "--url takes an address"),
    ],
)
def test_bad_input_is_one_message(capsys, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    code, _, err = command(capsys, "site", *arguments)
    assert (code, cause in err, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.browser
@pytest.mark.parametrize("empty", [Results([], []), results("2.6.0")])
def test_empty_results_give_a_page_that_says_so(visitor, tmp_path, capsys, empty):
    visitor.open(build_site(tmp_path, empty))
    assert visitor.texts("h1") == ["No results yet"]
    assert "the results hold no cell" in capsys.readouterr().err


@pytest.mark.browser
def test_a_partial_run_says_so_on_a_page_beside_the_complete_one(visitor, tmp_path):
    cells = cell(), cell(key="CUDA"), cell("aten::abs"), cell("aten::abs", key="CUDA")
    write_report(results("2.6.0", *cells), tmp_path)
    write_report(results("2.6.0", *cells[:3], partial=True, patterns=["aten::*"]), tmp_path)
    visitor.open(tmp_path / "index.partial.html")
    assert "was stopped before every cell was probed" in visitor.text("#partial")
    assert visitor.marks() == {"aten::add.Tensor": "Runs Runs", "aten::abs": "Runs ."}
    visitor.open(tmp_path / "index.html")
    assert visitor.texts("#partial") == []


@pytest.mark.browser
def test_two_builds_of_one_release_stay_apart(visitor, tmp_path):
    builds = results("2.6.0+cpu", cell(status="refused")), results("2.6.0+cu124", cell())
    visitor.open(build_site(tmp_path, *builds), "by=release")
    assert visitor.texts("#grid thead th")[1:] == ["2.6.0+cpu", "2.6.0+cu124"]
    assert visitor.marks() == {"aten::add.Tensor": "Fails Runs"}


def test_the_feed_has_an_entry_for_each_release_with_its_regressions(index, slices):
    entries = ElementTree.parse(index.with_name("feed.xml")).findall("{*}entry")
    titles = [entry.findtext("{*}title") for entry in entries]
    releases = [part.environments[0].release for part in reversed(slices.values())]
    assert [title.partition(":")[0] for title in titles] == [f"torch {it}" for it in releases]
    assert len({entry.findtext("{*}id") for entry in entries}) == 4
    lost = compare(slices["1.9"], slices["2.6"], whole=False).regressions
    assert titles[1] == f"torch 2.6.0: {len(lost)} regressions"
    causes = [each.text for each in entries[1].findall(".//{*}strong")]
    assert set(causes) <= {alert.cause for alert in group_by_cause(lost)}
    assert len(causes) == min(len(group_by_cause(lost)), 40)


@pytest.mark.browser
def test_many_releases_are_each_compared_with_the_one_before_and_have_scripts(visitor, tmp_path):
    """More than one process builds them."""
    parts = [
        results(f"2.{minor}.0", cell(status="refused" if minor % 2 else "ok"), patterns=["aten::*"])
        for minor in range(20)
    ]
    index = build_site(tmp_path, *parts, suffix=".jsonl.xz")
    entries = ElementTree.parse(index.with_name("feed.xml")).findall("{*}entry")[::-1]
    for minor, entry in enumerate(entries[1:], 1):
        assert f"old=2.{minor - 1}.0&new=2.{minor}.0" in entry.find("{*}link").get("href")
        assert entry.findtext("{*}title").endswith("1 regression") == bool(minor % 2)
    assert len(entries) == len(parts)
    for release in ("2.0", "2.10", "2.19"):
        visitor.open(index, f"op=aten::add.Tensor&on=CPU&in={release}")
        assert "torch.ops.aten.add.Tensor(" in visitor.text("#script pre")


@pytest.mark.browser
def test_an_entry_links_to_its_comparison(visitor, tmp_path):
    parts = [results(torch, cell()) for torch in ("2.4.1", "2.5.1", "2.6.0")]
    index = build_site(tmp_path, *parts, options=["--url", "https://example.org/matrix"])
    link = ElementTree.parse(index.with_name("feed.xml")).findall("{*}entry/{*}link")[1]
    address, _, fragment = link.get("href").partition("#")
    assert address == "https://example.org/matrix/index.html"
    visitor.open(index, fragment)
    assert "from torch 2.4.1 to torch 2.5.1" in visitor.text("#compare .report")


def test_a_site_needs_only_what_the_pages_workflow_installs(tmp_path):
    write_results(results("2.6.0", cell()), tmp_path / "results.json")
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys("torch pytest uv rich filelock platformdirs".split()))
        from probe_matrix.cli.main import main
        sys.exit(main(["site", ".", "-o", "out"]))
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "aten::add.Tensor" in (tmp_path / "out" / "index.html").read_text("utf-8")
