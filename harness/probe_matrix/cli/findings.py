"""`probe-matrix findings [RESULTS]`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from probe_matrix.core.results import Results, gc_paused
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import pick_release
from probe_matrix.output.findings.defects import ReleaseFindings, composites_among, findings_of
from probe_matrix.output.findings.listing import listed
from probe_matrix.output.findings.markdown import markdown
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import is_recorded, read_results
from probe_matrix.store.record import Record

_DERIVED_KEY = "XPU"  # The record's cells of this key say what each composite ends in.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit code 1 means that a call gives a wrong result, crashes or hangs, also under a "
        "transform, or that its schema or fake kernel misstates it."
    )
    add = parser.add_argument
    add(
        "results",
        nargs="?",
        metavar="RESULTS",
        help="a results file, a folder or a release (default: the newest recorded with checks)",
    )
    add(
        "--recipes", action="append", default=[], type=Path, metavar="PATH", help="your own recipes"
    )
    add(
        "--json", action="store_true", help="print each finding and call, with its script's command"
    )


@gc_paused()
def run(args: argparse.Namespace) -> int:
    record = Record()
    name = args.results or _newest_checked(record)
    results = read_results(name)
    if not results.cells:
        raise InputError(f"{name} holds no cells")
    # `repro --results` takes its cell from the same release.
    release = pick_release("latest", [it.release for it in results.environments])
    source = ["--torch", release] if is_recorded(name) else ["--results", name]
    source += [word for path in args.recipes for word in ("--recipes", str(path))]

    def look_up(
        ops: Collection[str], keys: Collection[str], dtypes: Collection[str]
    ) -> list[Results]:
        own = replace(results, cells=[it for it in results.cells if it.op in ops])
        return [own, record.lookup(ops, None, keys, dtypes)]

    of_release = _with_recorded_composites(findings_of(results, release), record)
    findings = listed(of_release, load_recipes(args.recipes), look_up)
    if args.json:
        print(json.dumps(findings.to_json(source), indent=1))
    else:
        print(markdown(findings, source), end="")
    return 1 if of_release.defects else 0


def _with_recorded_composites(findings: ReleaseFindings, record: Record) -> ReleaseFindings:
    """A run on the CPU alone does not know that `multiply` is `mul`."""
    if findings.reaches or not findings.defects or not record.releases():
        return findings
    ops = {it.cell.op for it in findings.defects}
    cells = record.on_key(ops, _DERIVED_KEY, record.find(findings.release) or "latest")
    return replace(findings, reaches=composites_among(cells, ops))


def _newest_checked(record: Record) -> str:
    for release in reversed(record.releases()):
        if any(cell.checks for cell in record.load(release, ["CPU"], ["float32"]).cells):
            return release
    raise InputError("no release was recorded with checks, so name a results file")
