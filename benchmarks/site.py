"""Builds the site from the record, and times the build, the first view and typing in Chromium.

Run it with the project's Python. PROBE_MATRIX_RECORD chooses another folder than reports/.
"""

from __future__ import annotations

import argparse
import gzip
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from playwright.sync_api import sync_playwright
from tabulate import tabulate

from probe_matrix.store.record import Record

Row = tuple[str, float, float | None]

BUILD_SECONDS_PER_MILLION_CELLS = 36  # On two cores. The record grows with every release.
TYPED = ("torch.nn.functional.conv2d", "add_", "quantized::*", "e")
# Both clocks stop once the next frame has been painted.
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
WATCH = f"""
    window.keystrokes = [];
    addEventListener("keydown", async ({{ timeStamp }}) => {{
        await {PAINTED};
        keystrokes.push(performance.now() - timeStamp);
    }});
    addEventListener("DOMContentLoaded", async () => {{
        do await {PAINTED}; while (!document.querySelector("#grid td a"));
        window.usable = performance.now();
    }});
"""
# In a process of its own, so that importing Jinja2 counts as it does in a run.
SINGLE_PAGE = """
import sys, time
from probe_matrix.store.record import Record
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.spec.recipes import load_recipes

file, cookbook, core = Record().file("latest"), load_recipes(), load_matrix("core")
if sys.argv[1] == "core":
    asked = [op.text for op in core.operators], [key.text for key in core.keys]
else:
    asked = None, ["CPU", "QuantizedCPU"]
results = file.read(*asked, ["float32", "quint8"])
start = time.perf_counter()
from probe_matrix.output.site.page import single_page
single_page(results, cookbook)
print(len(results.cells), time.perf_counter() - start)
"""


def build(folder: Path) -> list[Row]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "probe_matrix", "site", "-o", str(folder)]
    said = subprocess.check_output(command, text=True)
    wall, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    millions = int(re.findall(r"([\d,]+) cells?", said)[-1].replace(",", "")) / 1e6
    return [
        ("build, s", wall, round(max(60, BUILD_SECONDS_PER_MILLION_CELLS * millions))),
        ("build, s of CPU", usage.ru_utime + usage.ru_stime, None),
        ("build, peak MB of one process", peak, None),
        ("whole site, MB", size / 1e6, 300),
    ]


def single_page(size: str, runs: int) -> Row:
    command = [sys.executable, "-c", SINGLE_PAGE, size]
    samples = [subprocess.check_output(command).split() for _ in range(runs)]
    seconds = statistics.median(float(sample[1]) for sample in samples)
    return f"a run's index.html of {int(samples[0][0]):,} cells, s", seconds, None


def visit(browser: Any, url: str) -> tuple[Any, list[str]]:
    """Opens the site with an empty cache. Returns the page once it is usable, and its requests."""
    page, requested = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.add_init_script(WATCH)
    page.on("request", lambda request: requested.append(request.url))
    page.goto(url)
    page.wait_for_function("window.usable")
    return page, requested


def compressed_kilobytes(urls: list[str]) -> float:
    files = (Path(url2pathname(urlsplit(url).path)) for url in urls if url.startswith("file:"))
    return sum(len(gzip.compress(file.read_bytes(), 6)) for file in files) / 1e3


def first_view(browser: Any, url: str, runs: int) -> list[Row]:
    times = []
    for _ in range(runs):
        page, requested = visit(browser, url)
        times.append(page.evaluate("usable"))
        page.close()
    return [
        ("first view, kB with gzip", compressed_kilobytes(requested), 250),
        ("first view usable, ms", statistics.median(times), 1000),
    ]


def keystrokes(browser: Any, url: str) -> list[float]:
    page, _ = visit(browser, url)
    for text in TYPED:
        page.fill("#search", "")
        page.wait_for_timeout(150)
        page.keyboard.type(text, delay=150)
    times: list[float] = page.evaluate("keystrokes")
    page.close()
    return times


def typing(browser: Any, url: str, view: str, runs: int) -> list[Row]:
    """Reports each keystroke's median over the runs. The samples show what a busy machine adds."""
    visits = [keystrokes(browser, url) for _ in range(runs)]
    times = [statistics.median(same_key) for same_key in zip(*visits, strict=True)]
    samples = [taken for one in visits for taken in one]
    what = f"keystroke to paint, {view}"
    return [
        (f"{what}, median ms", statistics.median(times), None),
        (f"{what}, slowest of {len(times)} keys, ms", max(times), 50),
        (f"{what}, slowest of {len(samples)} samples, ms", max(samples), None),
        (f"{what}, samples over 50 ms", sum(taken > 50 for taken in samples), None),
    ]


def opening(browser: Any, url: str, what: str, fragment: str) -> list[Row]:
    page, requested = visit(browser, url)
    requested.clear()
    script = f"""async (fragment) => {{
        const start = performance.now();
        location.hash = fragment;
        do await {PAINTED}; while (document.querySelector("[aria-busy]"));
        return performance.now() - start;
    }}"""
    taken = page.evaluate(script, fragment)
    page.close()
    size = compressed_kilobytes(requested)
    return [(f"{what}, ms", taken, None), (f"{what}, more kB with gzip", size, None)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="the median of this many is shown")
    parser.add_argument("--built", type=Path, metavar="DIR", help="measure a site that exists")
    args = parser.parse_args()
    chromium = shutil.which("google-chrome") or shutil.which("chromium")
    if not chromium or not Record().releases():
        sys.exit("this needs chromium or google-chrome on PATH, and a recorded release")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.built or Path(scratch)).resolve()
        rows = [] if args.built else build(folder)
        rows += [single_page(size, args.runs) for size in ("core", "large")]
        url = (folder / "index.html").as_uri()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium)
            rows += first_view(browser, url, args.runs)
            rows += typing(browser, url, "by key", args.runs)
            rows += typing(browser, f"{url}#by=release", "by release", args.runs)
            rows += opening(browser, url, "a cell", "op=aten::add_.Tensor&on=QuantizedCPU")
            rows += opening(browser, url, "a call's page", "call=torch.cat")
            rows += opening(browser, url, "the findings", "view=findings")
            rows += opening(browser, url, "a comparison", "view=compare")
            rows += opening(browser, url, "the overview", "view=overview")
    print(tabulate(rows, ["", "measured", "limit"], "github", floatfmt=(None, ".2f", "g")))
    return int(any(limit and value > limit for _, value, limit in rows))


if __name__ == "__main__":
    sys.exit(main())
