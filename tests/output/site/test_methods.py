"""Dry runs and PyTorch's own lists on the site. They must never look like a call that ran."""

from dataclasses import replace

import pytest

from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence
from support.methods import UPGRADES, WAYS, history, known
from support.pages import build_site
from support.results import results

pytestmark = pytest.mark.browser

NEW_WAYS = [way for way in WAYS if way.startswith(("dry", "listed"))]


@pytest.fixture(scope="module")
def ways_index(tmp_path_factory):
    """An operator for each way, between two releases that only have a kernel for it."""
    own = [known("own", f"a::{way}") for way in NEW_WAYS]
    tried = [known(way, f"a::{way}") for way in NEW_WAYS]
    parts = results("2.13.0", *own), results("2.14.0", *tried), results("2.15.0", *own)
    return build_site(tmp_path_factory.mktemp("ways"), *parts)


def test_none_is_drawn_filtered_or_counted_as_a_call_that_ran(visitor, ways_index):
    visitor.open(ways_index, "release=2.14")
    assert set(visitor.marks().values()) == {"Likely", "Fails", "Crashes", "Unknown"}
    assert "it was not run on the device, but a dry run" in visitor.text("#remarks")
    visitor.choose("Status", "accepted")
    assert visitor.rows() == ["a::dry-own", "a::dry-resolved"]
    visitor.open(ways_index, "release=2.14&status=ok")
    assert visitor.rows() == []
    visitor.open(ways_index, "view=overview")
    [label] = visitor.values(".bars", "aria-label")
    assert "2.14: 2 accepted in a dry run, 1 tested by PyTorch;" in label


def test_a_call_that_pytorch_expects_to_fail_is_not_likely_to_run(visitor, tmp_path):
    declared = known("own", "a::f")._replace(key="MPS", device="mps", evidence=Evidence.DECLARED)
    failing = declared._replace(op="a::g", reason=CellReason.LISTED_AS_FAILING)
    visitor.open(build_site(tmp_path, results("2.14.0", declared, failing)))
    assert visitor.marks() == {"a::f": "Likely", "a::g": "Unknown"}


def test_a_comparison_has_the_words_of_the_table(visitor, ways_index):
    visitor.open(ways_index, "release=2.14")
    said = {op: words for op, (words,) in visitor.said().items()}
    visitor.open(ways_index, "view=compare&old=2.13&new=2.14")
    visitor.open_all("#compare details")
    now = visitor.texts(".move .mark:last-child")
    assert dict(zip(visitor.texts(".differences .op"), now, strict=True)) == said
    assert "but only derived in torch 2.13.0" in visitor.text("#gaps")


@pytest.mark.parametrize("view", ["release=2.14", "release=2.15", "by=release"])
def test_more_knowledge_is_not_listed_as_a_change(visitor, ways_index, view):
    visitor.open(ways_index, f"changed=1&{view}")
    assert visitor.rows() == ["a::dry-missing"]


def test_a_release_without_a_dry_run_says_that_it_knows_no_dtypes(visitor, ways_index):
    visitor.open(ways_index)
    assert "has a kernel for it, though perhaps not for this dtype" in visitor.text("#remarks")


def test_a_history_says_that_the_other_releases_were_not_tried(visitor, ways_index):
    visitor.open(ways_index, "op=a::dry-refused&on=CUDA")
    assert "Only some of these releases were tried by dtype" in visitor.text("#cell .note")


def test_the_feed_invents_nothing(tmp_path):
    index = build_site(tmp_path, *history("own", "dry-refused", "own"))
    feed = index.with_name("feed.xml").read_text("utf-8")
    assert feed.count("no regressions, 0 gains, 2 changes") >= 2


def test_a_cell_says_how_it_is_known_and_which_dtypes_are_accepted(visitor, tmp_path):
    [tried] = history("dry-refused")
    cells = [it._replace(recipe=None) for it in tried.cells]  # Or they would have no script.
    index = build_site(tmp_path, replace(tried, cells=cells))
    visitor.open(index, "op=aten::qr&on=CUDA/bfloat16")
    assert "refused (dry-run)" in visitor.text("#cell .verdict")
    facts = visitor.text("#cell .facts")
    assert "Accepted withfloat32EvidenceDry run" in facts
    assert "The script needs a GPU" in visitor.text("#script")


def test_a_dtype_that_pytorch_does_not_test_is_blamed_on_the_dtype(visitor, tmp_path):
    index = build_site(tmp_path, *history("listed-not", key="MPS", dtype="float64"))
    visitor.open(index, "op=aten::qr&on=MPS/float64")
    assert "Tested withfloat32" in visitor.text("#cell .facts")
    assert visitor.values("#cell [data-cause]", "data-cause") == ["device-lacks-float64"]


@pytest.mark.parametrize(("text", "key", "ways", "answer"), UPGRADES)
def test_a_pasted_error_gets_the_advice_of_explain(visitor, tmp_path, text, key, ways, answer):
    visitor.open(build_site(tmp_path, *history(*ways, key=key)))
    visitor.paste(text.replace("CUDA", key))
    visitor.page.wait_for_selector("[data-upgrade]")
    assert all(it.startswith(answer) for it in visitor.texts("[data-upgrade]"))
