"""A fault that only newer checks find is no regression, and older checks do not mend it."""

from dataclasses import replace

import pytest

from probe_matrix.compare.baseline import updated
from probe_matrix.compare.causes import cause_of
from probe_matrix.compare.comparison import compare
from probe_matrix.core.outcomes import Difference
from probe_matrix.output.ci import junit, markdown
from probe_matrix.output.diff import document
from probe_matrix.store.files import write_results
from probe_matrix.store.record import Record
from support.editions import EDITION_1
from support.pages import build_site
from support.results import cell, command, result, results

CHECK = "non-contiguous"
VIEW = "RuntimeError: view size is not compatible"
OLD_PASS, NEW_PASS = result(CHECK, "passed", edition=1), result(CHECK, "passed")
OFF = Difference(1, 4, 2.0, 1.0, 3.0)
NEW_FAULT = result(CHECK, "wrong", "got 1", "other-values", difference=OFF)
OLD_FAULT = NEW_FAULT._replace(edition=1)
DOCUMENTED = result(CHECK, "skipped", f"PyTorch documents that: {VIEW}", "documented")
PRIVATE = result(CHECK, "skipped", "the operator is private", "not-tried")
NO_REFERENCE = result(CHECK, "skipped", "nothing to compare", "no-reference", edition=1)


def run(torch, *made):
    return results(torch, cell("aten::view", checks=made))


def kind_of(before, after):
    found = compare(run("2.5.1", before), run("2.6.0", after))
    kinds = [it.kind.value for it in (*found.regressions, *found.gains, *found.changes)]
    return "newly found" if found.newly_found else " ".join(kinds)


@pytest.mark.parametrize(
    ("before", "after", "forth", "back"),
    [
        (OLD_PASS, NEW_FAULT, "newly found", "change"),
        (OLD_PASS, result(CHECK, "crash", "SIGSEGV"), "newly found", "change"),
        (NO_REFERENCE, NEW_FAULT, "newly found", "change"),
        (NEW_PASS, NEW_FAULT, "regression", "gain"),
        (OLD_PASS, OLD_FAULT, "regression", "gain"),
        (NEW_PASS, OLD_FAULT, "regression", "gain"),
        (OLD_PASS, NEW_PASS, "", ""),
        (NO_REFERENCE, NEW_PASS, "", ""),
        (OLD_PASS, PRIVATE, "", ""),
        (OLD_FAULT, PRIVATE, "change", "change"),
        (OLD_FAULT, DOCUMENTED, "change", "change"),
        (result(CHECK, "fails", VIEW, edition=1), DOCUMENTED, "", ""),
        (OLD_PASS, DOCUMENTED, "change", "change"),
        (NEW_PASS, DOCUMENTED, "regression", "change"),
        (NEW_FAULT, NEW_FAULT._replace(message="got 7", difference=replace(OFF, got=7)), "", ""),
        (NEW_FAULT, NEW_FAULT._replace(arguments=("dim=0",)), "change", "change"),
    ],
)
def test_two_results_in_both_directions(before, after, forth, back):
    assert (kind_of(before, after), kind_of(after, before)) == (forth, back)


def test_a_newly_found_fault_is_in_every_output_and_fails_nothing(tmp_path, capsys):
    old = run("2.5.1", result("values", "passed", edition=1), OLD_PASS)
    new = run("2.6.0", result("values", "passed"), NEW_FAULT)
    write_results(old, tmp_path / "old.json")
    write_results(new, tmp_path / "new.json")
    code, out, _ = command(capsys, "diff", tmp_path / "old.json", tmp_path / "new.json")
    assert code == 0
    assert "Checked less closely in" in out
    assert "wrong: got 1; largest difference 2.0" in out
    assert "no regressions, 1 newly found, 0 gains, 0 changes" in out
    found = compare(old, new)
    for text in (out, markdown(found), junit(found)):
        assert "gives a wrong result on non-contiguous tensors" in text.replace("\\", "")
    [entry] = document(found)["changes"]
    assert (entry["newly_found"], entry["difference"]["largest"]) == (True, 2.0)
    feed = build_site(tmp_path, old, new).with_name("feed.xml").read_text("utf-8")
    assert "<title>torch 2.6.0: no regressions</title>" in feed
    assert "no regressions, 1 newly found" in feed


def test_a_regression_is_not_put_down_to_a_newly_found_fault():
    old = run("2.5.1", result("values", "passed", edition=1), OLD_PASS)
    [lost] = compare(old, run("2.6.0", result("values", "wrong"), OLD_FAULT)).regressions
    assert cause_of(lost) == "aten::view gives a wrong result on non-contiguous tensors"


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (result("options", "fails", "no", arguments=("a=1", "b=2")), "fails with a=1 or b=2: no"),
        (result("options", "wrong"), "aten::view gives a wrong result with other arguments"),
        (result("schema", "wrong"), "aten::view does not keep to its schema"),
        (result("fake", "wrong"), "aten::view has a wrong fake kernel"),
        (result("fake", "fails", "none"), "fails in its fake kernel: none"),
    ],
)
def test_the_cause_of_a_regression_in_a_newer_check(after, cause):
    before = run("2.5.1", result(after.check, "passed"))
    assert [cause_of(it) for it in compare(before, run("2.6.0", after)).regressions] == [cause]


def test_an_update_takes_the_newer_checks_but_not_other_numbers():
    def stored(before, after):
        return updated(run("2.6.0", before), run("2.6.0", after)).cells[0].checks

    stray = NEW_FAULT._replace(message="got 7", difference=replace(OFF, got=7))
    assert stored(NEW_FAULT, stray) == (NEW_FAULT,)
    for after in (NEW_FAULT, PRIVATE, DOCUMENTED):
        assert stored(OLD_PASS, after) == (after,)


def test_a_released_record_against_what_newer_checks_make_of_it():
    old = (
        Record(EDITION_1)
        .file("2.13")
        .read(["aten::fmod.Tensor", "aten::view"], ["CPU"], ["float32"])
    )
    today = {
        "extremes": result("extremes", "skipped", "only there", "at-limits"),
        "non-contiguous": DOCUMENTED,
    }

    def again(made):
        if made.excuse:
            return today[made.check]
        return result("signed", "wrong") if made.check == "signed" else made._replace(edition=2)

    new = replace(old, cells=[it._replace(checks=tuple(map(again, it.checks))) for it in old.cells])
    assert sum(bool(it.excuse) for each in old.cells for it in each.checks) == 2
    forth, back = compare(old, new), compare(new, old)
    assert (
        [it.check for it in forth.changes]
        == ["signed", "signed"]
        == [it.check for it in forth.newly_found]
    )
    assert [*forth.regressions, *forth.gains, *back.regressions, *back.gains] == []
