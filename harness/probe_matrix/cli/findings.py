"""`probe-matrix findings [RESULTS]`."""

from __future__ import annotations

import argparse
import json

from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import pick_release
from probe_matrix.output.findings import findings_of, markdown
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
    source = ["--torch", release] if is_recorded(name) else ["--results", name]
    findings = findings_of(results, release)
    if args.json:
        listed = [it.to_json(source) for it in findings.defects]
        print(json.dumps({"findings": listed, "gaps": findings.gaps}, indent=1))
    else:
        print(markdown(findings, source), end="")
    return 1 if findings.defects else 0


def _newest_checked(record: Record) -> str:
    for release in reversed(record.releases()):
        if any(cell.checks for cell in record.load(release, ["CPU"], ["float32"]).cells):
            return release
    raise InputError("no release was recorded with checks, so name a results file")
