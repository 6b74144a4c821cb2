"""`probe-matrix findings [RESULTS]`."""

from __future__ import annotations

import argparse
import json

from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import pick_release
from probe_matrix.output.findings import defects, gaps, page
from probe_matrix.store.files import is_recorded, read_results
from probe_matrix.store.record import Record


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit code 1 means that a call gives a wrong result, crashes or hangs."
    add = parser.add_argument
    add(
        "results",
        nargs="?",
        metavar="RESULTS",
        help="a results file, a folder or a release (default: the newest recorded with checks)",
    )
    add("--json", action="store_true", help="print each call, with the command for its script")


def run(args: argparse.Namespace) -> int:
    name = args.results or _newest_checked(Record())
    results = read_results(name)
    if not results.cells:
        raise InputError(f"{name} holds no cells")
    # `repro --results` takes its cell from the same release.
    release = pick_release("latest", [it.release for it in results.environments])
    environments = [it for it in results.environments if it.release == release]
    ids = {it.id for it in environments}
    source = ["--torch", release] if is_recorded(name) else ["--results", name]
    found = list(defects([it for it in results.cells if it.environment in ids]))
    left_out = gaps(results, environments)
    if args.json:
        findings = [it.to_json(source) for it in found]
        print(json.dumps({"findings": findings, "gaps": left_out}, indent=1))
    else:
        print(page(found, environments, source, left_out), end="")
    return 1 if found else 0


def _newest_checked(record: Record) -> str:
    for release in reversed(record.releases()):
        if any(cell.checks for cell in record.load(release, ["CPU"], ["float32"]).cells):
            return release
    raise InputError("no release was recorded with checks, so name a results file")
