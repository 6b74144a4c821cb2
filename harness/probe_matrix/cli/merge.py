"""`probe-matrix merge`: one results file from those of shards and machines."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from probe_matrix.core.usage_error import InputError
from probe_matrix.output.conflicts import conflict_json, conflict_text
from probe_matrix.output.summaries import disagreement_json, disagreement_text
from probe_matrix.store.archive import require_no_archive
from probe_matrix.store.files import locate, read_results, write_results
from probe_matrix.store.locks import locked
from probe_matrix.store.merge import CheckConflict, merge
from probe_matrix.store.shards import missing_shards
from probe_matrix.store.storeroom import Storeroom


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", nargs="+", metavar="RESULTS", help="a file, a folder or a recorded release"
    )
    parser.add_argument("-o", "--out", required=True, metavar="FILE", help="the merged results")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    out = _destination(args.out)
    require_no_archive(out)
    with locked(out) as target, Storeroom() as storeroom:  # It may be among the inputs.
        # Read each file on its own: reading a folder would resolve disagreements without
        # reporting them.
        paths = list(dict.fromkeys(path for source in args.results for path in locate(source)))
        merged = merge([read_results(path, storeroom) for path in paths], storeroom)
        write_results(merged.results, target)
    results, sources = merged.results, [str(path) for path in paths]
    if args.json:
        of_checks = [it for it in merged.conflicts if isinstance(it, CheckConflict)]
        others = (it for it in merged.conflicts if not isinstance(it, CheckConflict))
        under = [conflict_json(each, sources) for each in others]
        summary = {
            "out": str(out),
            "inputs": sources,
            "environments": [environment.id for environment in results.environments],
            "cells": len(results.cells),
            "partial": results.partial,
            "disagreements": [disagreement_json(each, sources) for each in merged.disagreements],
            "check_disagreements": [conflict_json(each, sources) for each in of_checks],
            **({"under_disagreements": under} if under else {}),
        }
        print(json.dumps(summary, indent=2))
    else:
        for disagreement in merged.disagreements:
            print(disagreement_text(disagreement, sources))
        for conflict in merged.conflicts:
            print(conflict_text(conflict, sources))
        print(
            f"wrote {out}: inputs {len(paths)}, environments {len(results.environments)}, "
            f"cells {len(results.cells)}, "
            f"disagreements {len(merged.disagreements) + len(merged.conflicts)}"
        )
        if missing := missing_shards([results]):
            print(f"the merged results are partial: no input is shard {', '.join(missing[:10])}")
        elif results.partial:
            print("an input is from a run that was cut short, so the merged results are partial")
    return 0 if merged.agreed else 1


def _destination(text: str) -> Path:
    if not text.strip():
        raise InputError("the name after -o is empty")
    path = Path(text).expanduser()
    return path / "results.json" if path.is_dir() or text.endswith(("/", "\\")) else path
