"""Sites for tests, and a visitor who uses one in Chromium."""

import csv
import io
import json
from dataclasses import replace

from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.cli.main import main
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import checks_from_json
from probe_matrix.store.files import write_results
from probe_matrix.store.migrations import migrated_check
from probe_matrix.store.record import Record

RELEASES = ("1.4", "1.9", "2.6", "2.14")
_NAMES = """
    add add_ addmm batch_norm cat conv2d conv_transpose2d eig empty_strided im2col index linalg_qr
    linear log_sigmoid matmul mm mul neg q_scale quantize_per_channel relu relu_ silu softmax
    _softmax squeeze unfold upsample_nearest2d upsample_bilinear2d zero_ zeros_like
"""
OPERATORS = {f"aten::{name}" for name in _NAMES.split()}
OPERATORS |= {f"quantized::{name}" for name in ("add", "cat", "linear", "softmax")}


def recorded_slice(release):
    """A few operators of a recorded release, as if the run had asked for no others."""
    record = Record()
    ops = [op for op in record.operators(release) if base_name(op) in OPERATORS]
    found = record.file(release).read(ops)
    return replace(
        found,
        # A recipe may have changed since, which is not what these tests are about.
        cells=[cell._replace(recipe=None) for cell in found.cells],
        patterns=sorted(f"{name}.*" for name in OPERATORS),
        schemas={found.environments[0].id: record.schemas(release)},
    )


def checks(**outcomes):
    """Such as `checks(values="passed", per_channel=("fails", "the error"))`."""
    entries = {
        name.replace("_", "-"): dict(
            zip(("outcome", "message", "variant"), (it,) if type(it) is str else it, strict=False)
        )
        for name, it in outcomes.items()
    }
    return tuple(map(migrated_check, checks_from_json(entries, ALL_CHECKS)))


def build_site(folder, *parts, options=(), suffix=".json"):
    """The index of a site that `probe-matrix site` built from these results."""
    paths = [folder / f"results-{number}{suffix}" for number in range(len(parts))]
    for part, path in zip(parts, paths, strict=True):
        write_results(part, path)
    assert main(["site", *map(str, paths), "-o", str(folder / "site"), *options]) == 0
    return folder / "site" / "index.html"


class Visitor:
    """`complaints` collects console errors, dialogs, and requests that leave the site's folder."""

    def __init__(self, page):
        self.page = page
        self.complaints = []
        self.requests = []
        self._home = ""
        page.on("console", lambda it: it.type == "error" and self.complaints.append(it.text))
        page.on("pageerror", lambda error: self.complaints.append(error.stack))
        page.on("dialog", lambda it: (self.complaints.append(it.message), it.dismiss()))
        page.on("request", self._note)

    def _note(self, request):
        if not request.url.startswith(("blob:", "data:")):
            self.requests.append(request.url)
            if not request.url.startswith(self._home):
                self.complaints.append(f"requested {request.url}")

    def open(self, index, fragment=""):
        url = index if isinstance(index, str) else index.as_uri()
        self._home = url.rpartition("/")[0] + "/"
        self.page.goto(f"{url}#{fragment}")
        self.settle()
        return self.page

    def settle(self):
        self.page.wait_for_function("!document.querySelector('[aria-busy]')")

    def texts(self, selector):
        self.settle()
        return self.page.locator(selector).all_text_contents()

    def text(self, selector):
        return " ".join(self.texts(selector))

    def values(self, selector, attribute):
        self.settle()
        script = "(nodes, name) => nodes.map((node) => node.getAttribute(name))"
        return self.page.eval_on_selector_all(selector, script, attribute)

    def rows(self):
        return self.texts("#grid tbody th")

    def marks(self):
        """By call, the words of its row, with a dot where it was not probed."""
        script = """(rows) => rows.map((row) => [
            row.cells[0].textContent,
            [...row.querySelectorAll(".mark b")].map((word) => word.textContent).join(" "),
        ])"""
        self.settle()
        rows = self.page.eval_on_selector_all("#grid tbody tr", script)
        return {op: words.replace("Not probed", ".") for op, words in rows}

    def said(self):
        """By call, what the labels of its row say in the words of `show`."""
        script = """(rows) => rows.map((row) => [
            row.cells[0].textContent,
            [...row.querySelectorAll("a.mark")].map((mark) => mark.title),
        ])"""
        self.settle()
        rows = self.page.eval_on_selector_all("#grid tbody tr", script)
        return {op: [it.rpartition(f": {op}")[0] for it in titles] for op, titles in rows}

    def headings(self):
        return [" ".join(it.split()) for it in self.texts("#grid thead th")[1:]]

    def open_all(self, selector):
        self.settle()
        self.page.eval_on_selector_all(selector, "(all) => all.forEach((it) => (it.open = true))")
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        self.settle()

    def problems(self):
        """What axe finds wrong with the page, and whether it is wider than the screen."""
        from axe_playwright_python.sync_playwright import Axe

        self.settle()
        violations = Axe().run(self.page).response["violations"]
        found = [(it["id"], it["impact"], it["nodes"][0]["html"]) for it in violations]
        overflow = self.page.evaluate("document.documentElement.scrollWidth - innerWidth")
        return found + ([f"{overflow}px too wide"] if overflow > 0 else [])

    def show_all_rows(self):
        self.settle()
        while self.page.is_visible("#grid .more"):
            self.page.click("#grid .more")

    def choose(self, label, value):
        if label not in ("Release", "Columns", "Dispatch key", "Dtype", "From", "To"):
            self.open_all("#filters")
        self.page.get_by_role("combobox", name=label, exact=True).select_option(value)

    def show_only_changes(self):
        self.open_all("#filters")
        self.page.get_by_label("Only what changed").check()

    def paste(self, text):
        self.page.evaluate(
            """(text) => {
                const clipboardData = new DataTransfer();
                clipboardData.setData("text/plain", text);
                const event = new ClipboardEvent("paste", {clipboardData, bubbles: true});
                document.querySelector("#search").dispatchEvent(event);
            }""",
            text,
        )
        self.settle()

    def download(self, form):
        self.settle()
        with self.page.expect_download() as started:
            self.page.get_by_role("button", name=f"Download {form}").click()
        return started.value.path()

    def downloaded_json(self):
        return json.loads(self.download("JSON").read_text("utf-8"))

    def downloaded_csv(self):
        text = self.download("CSV").read_bytes().decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))
