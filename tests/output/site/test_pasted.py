"""The advice on a pasted error must be that of `probe-matrix explain`."""

import pytest

from probe_matrix.diagnose.explain import explain
from probe_matrix.store.record import Record
from support.explain import TEXTS, transformed_releases
from support.pages import build_site, checks, recorded_slice
from support.results import cell, results

pytestmark = pytest.mark.browser

HALF = "RuntimeError: \"addmm_impl_cpu_\" not implemented for 'Half'"


def site_and_record(folder, parts):
    record = Record(folder / "record")
    for part in parts:
        record.store(part)
    return build_site(folder, *parts, suffix=".jsonl.xz"), record


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    parts = [recorded_slice(release) for release in ("1.8", "2.1", "2.2", "2.16")]
    return site_and_record(tmp_path_factory.mktemp("recorded"), parts)


@pytest.fixture(scope="module")
def mended(tmp_path_factory):
    """Two releases, of which the second supports all that the first refused."""

    def release(name, status, outcome):
        cells = [
            cell("aten::sort", status, dtype="complex64"),
            cell("aten::floor_divide", checks=checks(backward=outcome)),
            cell("aten::igamma"),
            cell("aten::copy_", key="Meta"),
        ]
        return results(name, *cells, patterns=["aten::*"])

    parts = [release("2.5.1", "refused", "fails"), release("2.6.0", "ok", "passed")]
    return site_and_record(tmp_path_factory.mktemp("mended"), parts)


def shown(visitor, place):
    return visitor.text(f"{place} [data-upgrade]"), visitor.texts(f"{place} .remedies pre")


def printed(text, record, release=None):
    [diagnosis] = explain(text, record=record, release=release)
    return diagnosis.upgrade, [remedy.code for remedy in diagnosis.remedies]


def test_the_advice_follows_the_release_that_is_chosen_in_the_strip(visitor, recorded):
    index, record = recorded
    page = visitor.open(index)
    visitor.paste(HALF)
    assert shown(visitor, "#cell") == printed(HALF, record)
    assert "torch>=2.2.2" in visitor.text("#cell .remedies")
    page.locator("#cell .strip a").last.click()
    assert shown(visitor, "#cell") == printed(HALF, record, "2.16")
    assert "torch>=" not in visitor.text("#cell .remedies")


def test_the_advice_follows_the_release_that_is_chosen_in_the_filters(visitor, recorded):
    index, record = recorded
    page = visitor.open(index)
    visitor.paste(HALF)
    page.get_by_role("button", name="Close").click()
    visitor.choose("Release", "2.16")
    assert shown(visitor, "#pasted") == printed(HALF, record, "2.16")


@pytest.mark.parametrize("name", ["convert on a GPU", "addition today"])
def test_the_page_says_whether_an_upgrade_helps(visitor, recorded, name):
    index, record = recorded
    visitor.open(index)
    visitor.paste(TEXTS[name])
    assert shown(visitor, "#cell") == printed(TEXTS[name], record)
    assert visitor.text("#cell [data-upgrade]").startswith("No")


@pytest.mark.parametrize("name", ["sorting complex numbers", "a gradient of floor division"])
def test_a_refused_dtype_or_derivative_opens_the_last_cell_that_shows_it(visitor, mended, name):
    index, record = mended
    page = visitor.open(index)
    visitor.paste(TEXTS[name])
    assert page.url.endswith("in=2.5")
    assert shown(visitor, "#cell") == printed(TEXTS[name], record)
    assert visitor.text("#cell [data-upgrade]").startswith("Yes")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("NotImplementedError: Cannot copy out of meta tensor; no data!", "meta-value"),
        (TEXTS["a gradient for one argument"], "no-derivative"),
        (f"torch==2.6.0\n{TEXTS['sorting complex numbers']}", "unsupported-dtype"),
    ],
    ids=["never a cell's fault", "not checked", "works in that release"],
)
def test_an_error_is_never_explained_under_a_cell_that_works(visitor, mended, text, cause):
    page = visitor.open(mended[0])
    visitor.paste(text)
    assert visitor.values("#pasted [data-cause]", "data-cause") == [cause]
    assert page.is_visible("#pasted .remedies")
    assert not page.is_visible("#cell")


def test_the_page_says_what_its_results_show_under_a_transform(visitor, tmp_path):
    index, record = site_and_record(tmp_path, transformed_releases())
    lgamma = TEXTS["a prims operator in the ONNX exporter"]
    roll = lgamma.replace("prims.lgamma", "aten.roll")
    for text in (TEXTS["fft2 in the TorchScript exporter"], lgamma, roll, f"torch==2.14.1\n{roll}"):
        page = visitor.open(index)
        visitor.paste(text)
        [diagnosis] = explain(text, record=record)
        assert visitor.text("#pasted summary >> nth=0") == diagnosis.causes[0].headline
        assert visitor.text("#pasted [data-transformed]") == diagnosis.transformed
        codes = page.locator("#pasted .remedies pre").all_text_contents()
        assert (visitor.text("#pasted [data-upgrade]"), codes) == printed(text, record)


@pytest.mark.parametrize("dismissed", [True, False])
def test_a_search_after_an_old_releases_error_shows_the_newest(visitor, recorded, dismissed):
    page = visitor.open(recorded[0])
    visitor.paste(HALF)
    page.get_by_role("button", name="Close").click()
    selected = page.get_by_role("combobox", name="Release", exact=True)
    assert selected.input_value() == "2.1"
    if dismissed:
        page.get_by_role("button", name="Dismiss").click()
        assert selected.input_value() == "2.16"
    page.fill("#search", "silu")
    assert selected.input_value() == "2.16"
    assert visitor.text("#pasted") == ""
