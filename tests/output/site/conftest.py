import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.pages import RELEASES, Visitor, build_site, checks, recorded_slice
from support.results import cell, results


def _without(what):
    if os.environ.get("PROBE_MATRIX_REQUIRE_BROWSER") == "1":
        pytest.fail(f"{what}, and PROBE_MATRIX_REQUIRE_BROWSER is set")
    pytest.skip(what)


@pytest.fixture(scope="session")
def chromium():
    # Where Chromium is a snap, as on Ubuntu, it cannot read the tests' folders in /tmp.
    names = ("google-chrome", "chromium", "chromium-browser")
    path = next(filter(None, map(shutil.which, names)), None)
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        _without("playwright is not installed")
    with sync_playwright() as playwright:
        path = path or shutil.which(playwright.chromium.executable_path)
        if not path:
            _without("no chromium or google-chrome is on PATH, and playwright has none")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visitor(chromium):
    """Fails the test if the page logged an error or reached beyond its own files."""
    context = chromium.new_context(
        viewport={"width": 1440, "height": 900},
        permissions=["clipboard-read", "clipboard-write"],
        reduced_motion="reduce",
    )
    visitor = Visitor(context.new_page())
    yield visitor
    context.close()
    assert visitor.complaints == []


@pytest.fixture(scope="session")
def slices():
    return {release: recorded_slice(release) for release in RELEASES}


@pytest.fixture(scope="session")
def index(slices, tmp_path_factory):
    return build_site(tmp_path_factory.mktemp("site"), *slices.values(), suffix=".jsonl.xz")


@pytest.fixture(scope="session")
def checked():
    """A release with every kind of outcome, which was the first to be checked."""
    passed = "passed", "agrees with PyTorch's decomposition"
    mixed = checks(
        values=passed,
        backward=("fails", "derivative for 'mixed' is not implemented"),
        signed=("skipped", "the reference rejects this input too"),
        extremes=("wrong", "2 of 6 values differ", 2),
        empty=("crash", "SIGSEGV"),
    )
    cells = [
        cell("a::right", checks=checks(values=passed, backward="passed")),
        cell("a::random", checks=checks(values=("skipped", "it is random"), empty="passed")),
        cell("a::unchecked"),
        cell("a::partial", checks=checks(values=passed, backward="fails")),
        cell("a::crashing", checks=checks(values=passed, empty="crash")),
        cell("a::wrong", checks=checks(values="wrong")),
        cell("a::mixed", checks=mixed),
        cell("a::on_cpu", fallback="cpu", checks=checks(values="wrong")),
        cell("a::refused", "refused"),
    ]
    return results("2.6.0", *cells, patterns=["a::*"])


@pytest.fixture(scope="session")
def checked_index(checked, tmp_path_factory):
    before = results("2.5.1", *(it._replace(checks=()) for it in checked.cells), patterns=["a::*"])
    return build_site(tmp_path_factory.mktemp("checked"), before, checked)


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """The site of the whole record. That takes minutes, unless PROBE_MATRIX_SITE names one."""
    if built := os.environ.get("PROBE_MATRIX_SITE"):
        return Path(built).absolute() / "index.html"
    folder = tmp_path_factory.mktemp("shipped")
    # In a process of its own, because there is no fork beside the threads of a browser.
    subprocess.run([sys.executable, "-m", "probe_matrix", "site", "-o", folder], check=True)
    return folder / "index.html"
