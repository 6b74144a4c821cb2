"""How many of the record's error messages `probe-matrix explain` recognises.

Run: python benchmarks/recognition.py [RELEASE ...] [--missed]. Needs Node or Playwright.

A message counts if it gets a cause and a remedy, both alone and after the name of its exception.
The exit code is 1 if fewer than 97% do, if an error that is not about support is explained, or if
the site's reader gives another answer than the command.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from tabulate import tabulate

from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.status import Evidence, Status
from probe_matrix.diagnose.explain import explain
from probe_matrix.errors.cleanup import is_dispatch_error
from probe_matrix.output.site.page import EXPLAINING_SCRIPTS, script_of
from probe_matrix.output.site.rules import browser_data
from probe_matrix.store.record import Record

GOAL = 0.97
UNRELATED = json.loads((Path(__file__).parents[1] / "tests/errors/unrelated.json").read_bytes())
DRIVER = """
const { data, texts } = JSON.parse(require("fs").readFileSync(0, "utf8"));
const [{ findErrors }, { advise }] = [createParser(data), createAdviser(data)];
const ids = (items) => items.map((item) => item.id);
const answer = (it) => [it.kind, it.op, it.key, it.dtype, ids(it.causes), ids(it.remedies)];
const answers = (text) => findErrors(text).map((it) => answer({ ...it, ...advise(it) }));
console.log(JSON.stringify(texts.map(answers)));
"""


def corpus(releases: list[str]) -> dict[str, dict[str, set[str]]]:
    """By where it occurs, each distinct message with the texts in which a person meets it."""
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for release in releases:
        for cell in Record().load(release).cells:
            if cell.status in (Status.NO_KERNEL, Status.REFUSED) and cell.message:
                is_ours = cell.evidence is not Evidence.EXECUTED and not cell.exception
                group = f"{cell.status} cells" + (", in our own words" if is_ours else "")
                texts = found[group][cell.message]
                texts.add(cell.message)
                if cell.exception and not is_dispatch_error(cell.message):
                    texts.add(f"{cell.exception}: {cell.message}")
            for check in cell.failed_checks:
                if check.message:
                    found[f"checks: {check.outcome}"][check.message].add(check.message)
            for result in cell.under:
                if result.outcome is Outcome.FAILS and result.message:
                    found[f"under {result.transform}"][result.message].add(result.message)
    return found


def command_answers(texts: list[str]) -> list[Any]:
    with tempfile.TemporaryDirectory() as empty:
        record = Record(Path(empty))
        return [
            [
                [it.kind.value, it.op, it.key, it.dtype]
                + [[each.id for each in part] for part in (it.causes, it.remedies)]
                for it in explain(text, record=record)
            ]
            for text in texts
        ]


def site_answers(texts: list[str]) -> list[Any]:
    playwright = importlib.util.find_spec("playwright")
    node = shutil.which("node") or Path(playwright.origin).parent / "driver/node"
    done = subprocess.run(
        [node, "-e", script_of(*EXPLAINING_SCRIPTS) + DRIVER],
        input=json.dumps({"data": browser_data(), "texts": texts}),
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
    )
    return list(json.loads(done.stdout))


def main(releases: list[str], list_missed: bool) -> int:
    groups = dict(sorted(corpus(releases).items()))
    whole: dict[str, set[str]] = defaultdict(set)
    for group in groups.values():
        for message, forms in group.items():
            whole[message] |= forms
    unrelated = [case["text"] for case in UNRELATED]
    texts = sorted(set(unrelated).union(*whole.values()))
    answers = dict(zip(texts, command_answers(texts), strict=True))
    explained = {text for text in texts if any(remedies for *_, remedies in answers[text])}
    missed = {message for message, forms in whole.items() if not forms <= explained}
    rows = [
        [name, len(group), len(set(group) - missed), 1 - len(missed & set(group)) / len(group)]
        for name, group in {**groups, "all": whole}.items()
    ]
    print(tabulate(rows, ["distinct messages of", "all", "explained", "share"], floatfmt=".1%"))
    mistaken = [text for text in unrelated if answers[text]]
    pairs = zip(texts, site_answers(texts), strict=True)
    disputed = [text for text, answer in pairs if answer != answers[text]]
    print(f"\nExplained, although not about support: {len(mistaken)} of {len(unrelated)}")
    print(f"Answered otherwise by the site: {len(disputed)} of {len(texts):,}")
    for text in [*mistaken, *disputed, *(sorted(missed) if list_missed else ())]:
        print(" ", " ".join(text.split())[:200])
    return int(rows[-1][-1] < GOAL or bool(mistaken or disputed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help="default: all")
    parser.add_argument("--missed", action="store_true", help="list the messages that are missed")
    args = parser.parse_args()
    sys.exit(main(args.releases or Record().releases(), args.missed))
