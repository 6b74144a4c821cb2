"""A report folder that several runs use loses no cell, and all that reads it tells one story."""

import json
import os
import signal

import pytest

from probe_matrix.store.files import read_results
from support.runs import wait_for

LIBRARY = """
    import os, pathlib, time, torch

    library = torch.library.Library("shop", "DEF")
    here = pathlib.Path(__file__).parent

    def define(name):
        def kernel(x):
            while (here / f"hold-{name}").exists():
                (here / f"stalled-{name}").touch()
                time.sleep(0.05)
            with (here / "calls").open("a") as log:
                print(name, file=log)
            return x * 2

        library.define(f"{name}(Tensor x) -> Tensor")
        library.impl(name, kernel, "SparseCPU" if name in BROKEN else "CPU")

    BROKEN = "%s"
    for name in "abcd":
        define(name)
"""
CELLS = "--probe-import=shop", "--probe-op=shop::*", "--probe-key=CPU", "--probe-checks=none"
GATE = "--probe-baseline=baseline.json"


class Shop:
    def __init__(self, project):
        self.project, self.out = project, project.folder / "probe-report"
        self.breaks("")

    def breaks(self, names):
        self.project.write("shop.py", LIBRARY % names)

    def run(self, *args):
        (self.project.folder / "calls").write_text("")
        process = self.project.start(*CELLS, *args)
        self.output = process.communicate(timeout=300)[0]
        return process.returncode

    @property
    def called(self):
        return "".join(sorted(set((self.project.folder / "calls").read_text().split())))

    def held_at(self, name, *args):
        """A run that has written the cells before `name`, and is stuck in that one."""
        self.project.write(f"hold-{name}", "")
        process, journal = self.project.start(*CELLS, *args), self.out / "progress.jsonl"
        wait_for((self.project.folder / f"stalled-{name}").exists)
        previous = f'"op": "shop::{chr(ord(name) - 1)}"'
        wait_for(lambda: journal.exists() and previous in journal.read_text())
        return process

    def release(self, name):
        for kind in "hold", "stalled":
            (self.project.folder / f"{kind}-{name}").unlink()

    def stop_at(self, name, number, *args):
        process = self.held_at(name, *args)
        process.send_signal(number)
        process.communicate(timeout=300)
        self.release(name)

    def ops(self):
        return "".join(sorted(cell.op[-1] for cell in read_results(self.out).cells))

    def files(self):
        return sorted(path.name for path in self.out.iterdir())

    def regressed(self):
        """The operators that regressed, after making sure that every file and command agrees."""
        diff = self.project.command("diff", "baseline.json", self.out, "--json")
        found, stored = json.loads(diff.stdout), json.loads((self.out / "diff.json").read_text())
        names = "".join(it["op"][-1] for it in found["regressions"])
        assert "".join(it["op"][-1] for it in stored["regressions"]) == names
        assert diff.returncode == bool(names)
        assert ('id="alert"' in (self.out / "index.html").read_text()) == bool(names)
        assert ("<failure" in (self.out / "diff.xml").read_text()) == bool(names)
        assert (self.out / "matrix.md").read_text().count("| no-kernel") >= len(names)
        assert ("regression" in (self.out / "matrix.md").read_text()) == bool(names)
        return names


@pytest.fixture
def shop(project):
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"  # It misses two edits within a second.
    return Shop(project)


def test_the_newest_result_of_each_cell_counts_everywhere(shop):
    assert shop.run(GATE, "--probe-update") == 0, shop.output
    shop.breaks("b")
    assert (shop.run(GATE, "probes::shop::b"), shop.regressed()) == (1, "b")
    assert (shop.run(GATE, "probes::shop::c"), shop.regressed()) == (0, "b")
    assert "lists 1 regression that an earlier run found" in shop.output

    command = shop.project.command
    assert "no-kernel" in command("show", "shop::b", "--results", shop.out).stdout
    assert command("merge", shop.out, "-o", "merged.json").returncode == 0
    assert read_results(shop.project.folder / "merged.json").cells == read_results(shop.out).cells
    assert "4 cells" in command("site", shop.out, "-o", "site").stdout
    refused = command("site", shop.out, "-o", shop.out)
    assert (refused.returncode, "reports the regressions" in refused.stderr) == (2, True)

    assert (shop.run(GATE), shop.regressed()) == (1, "b")
    assert not any("partial" in name for name in shop.files())
    shop.breaks("")
    assert (shop.run(GATE, "probes::shop::b"), shop.regressed()) == (0, "")

    shop.breaks("a")
    shop.stop_at("b", signal.SIGKILL, GATE)
    assert command("diff", "baseline.json", shop.out).returncode == 1
    assert not (shop.out / "diff.md").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_outlives_a_selection_and_a_run_that_is_stopped_earlier(shop, number):
    shop.stop_at("d", number)
    assert shop.run("-k", "shop::a") == 0, shop.output
    shop.stop_at("b", number)
    assert shop.ops() == "abc"
    assert all(json.loads(it.read_text())["partial"] for it in shop.out.glob("results*.json"))
    assert (shop.run("--probe-resume"), shop.called, shop.ops()) == (0, "d", "abcd"), shop.output
    assert shop.files() == ["index.html", "matrix.md", "results.json"]
    assert not read_results(shop.out).partial


def test_a_stopped_run_outlives_another_matrix_and_a_selection_does_not_finish_it(shop):
    shop.stop_at("c", signal.SIGKILL)
    assert shop.run("--probe-dtype=int64") == 0
    assert "Kept an unfinished run as results.stopped.1.json" in shop.output
    assert {cell.dtype for cell in read_results(shop.out).cells} == {"int64"}
    assert (shop.run("--probe-resume", "-k", "shop::c"), shop.called) == (0, "c"), shop.output
    assert read_results(shop.out).partial
    assert (shop.run("--probe-resume"), shop.called, shop.ops()) == (0, "d", "abcd")


def test_a_selection_that_was_stopped_is_finished_by_the_same_selection(shop):
    shop.stop_at("b", signal.SIGTERM, "-k", "not shop::d")
    assert (shop.run("-k", "not shop::d", "--probe-resume"), shop.called) == (0, "bc")
    assert not read_results(shop.out).partial


def test_a_second_run_into_a_busy_folder_is_refused(shop):
    first = shop.held_at("c", "-n", "1")
    assert shop.run("--probe-shard=2/2") == 4
    assert "another run is writing to" in shop.output
    assert (shop.run("--collect-only"), shop.ops()) == (0, "ab")
    shop.release("c")
    first.communicate(timeout=300)
    assert (first.returncode, shop.ops()) == (0, "abcd")
    assert shop.files() == ["index.html", "matrix.md", "results.json"]


def test_a_baseline_that_the_run_would_replace_is_refused(shop):
    assert shop.run() == 0
    folder, before = shop.project.folder, (shop.out / "results.json").read_text()
    (folder / "link.json").symlink_to("probe-report/results.json")
    (folder / "linked").symlink_to("probe-report")
    (folder / "parts").mkdir()
    (folder / "parts" / "1").symlink_to(shop.out)
    os.link(shop.out / "results.json", folder / "hard.json")
    shop.breaks("b")
    for baseline, *more in [
        ("probe-report/results.json",),
        ("probe-report", "--probe-update"),
        ("link.json",),
        ("linked/results.partial.json", "--probe-update"),
        ("parts", "--probe-out=linked"),
        ("hard.json", "--junitxml=hard.json"),
    ]:
        assert shop.run(f"--probe-baseline={baseline}", *more) == 4, baseline
        assert "which would change the baseline" in shop.output
    assert (shop.out / "results.json").read_text() == before
    assert [shop.run("--probe-baseline=hard.json") for _ in range(2)] == [1, 1]

    for name in "results.json", "results.partial.json":
        diff = shop.project.command("diff", "hard.json", "linked", "--json-file", shop.out / name)
        assert (diff.returncode, "already read or written" in diff.stderr) == (2, True)


def test_a_damaged_journal_costs_one_cell_and_the_run_says_so(shop):
    shop.stop_at("d", signal.SIGKILL)
    journal = shop.out / "progress.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines[:2], b"\xff garbage\n", *lines[3:]]))
    shown = shop.project.command("show", "shop::c", "--results", shop.out)
    assert (shown.returncode, "1 damaged line (line 3)" in shown.stderr) == (0, True), shown.stderr
    assert (shop.run("--probe-resume"), shop.called) == (0, "bd")
    assert shop.output.count("1 damaged line (line 3)") == 1

    journal.write_bytes(b"".join([lines[0][:200] + b"\n", *lines[1:]]))
    (shop.out / "results.json").unlink()
    assert (shop.run("--probe-resume"), shop.called) == (0, "abcd"), shop.output
    assert "its first line, which describes the run, is lost" in shop.output


def test_a_merge_is_partial_until_it_has_every_shard(shop):
    for index in 1, 2:
        assert shop.run(f"--probe-shard={index}/2", f"--probe-out=parts/{index}") == 0
    merged = shop.project.folder / "all.json"
    assert "no input is shard 2/2" in shop.project.command("merge", "parts/1", "-o", merged).stdout
    assert read_results(merged).partial
    assert shop.project.command("merge", merged, "parts/2", "-o", merged).returncode == 0
    assert not read_results(merged).partial
    assert not read_results(shop.project.folder / "parts").partial
