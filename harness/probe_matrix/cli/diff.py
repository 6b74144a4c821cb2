"""`probe-matrix diff OLD NEW`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from probe_matrix.compare.accepted import read_accepted
from probe_matrix.compare.comparison import Comparison, compare
from probe_matrix.core.results import Results, gc_paused
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import names_a_release
from probe_matrix.lookup.names import Selection
from probe_matrix.output.ci import (
    MAX_LENGTH,
    annotation_lines,
    append_summary,
    in_actions,
    junit,
    markdown,
)
from probe_matrix.output.diff import json_text, terminal_lines
from probe_matrix.spec.parsing import parse_under_option
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.files import changes_with, is_recorded, leads_through, read_results
from probe_matrix.store.shelf import Shelf
from probe_matrix.store.storeroom import Storeroom


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit code 1 means a regression, and 2 that nothing could be compared."
    add = parser.add_argument
    add("old", metavar="OLD", help="a results file, a folder, or a recorded release such as 2.6")
    add("new", metavar="NEW", help="likewise")
    add("--op", action="append", default=[], help="only these operators: names or globs")
    add("--key", action="append", default=[], help="only these dispatch keys")
    add("--dtype", action="append", default=[], help="only these dtypes")
    add("--under", action="append", metavar="NAME", help="only these transforms, such as onnx")
    add("--accepted", type=Path, metavar="FILE", help="a YAML file of accepted regressions")
    add("--all", action="store_true", help="list every cell, and shorten nothing")
    add("--json", action="store_const", const="json", dest="format", help="same as --format json")
    add("--format", choices=["terminal", "json", "markdown", "junit"], help="what to print")
    add("--markdown", type=Path, metavar="FILE", help="also write Markdown to this file")
    add("--junit", type=Path, metavar="FILE", help="also write JUnit XML to this file")
    add("--json-file", type=Path, metavar="FILE", help="also write JSON to this file")
    add(
        "--github",
        action=argparse.BooleanOptionalAction,
        help="print annotations and add to the job summary (default: in GitHub Actions)",
    )


@gc_paused()
def run(args: argparse.Namespace) -> int:
    files = {"markdown": args.markdown, "junit": args.junit, "json": args.json_file}
    _refuse_overwriting(args, [path for path in files.values() if path])
    with Storeroom() as storeroom:
        comparison = _comparison(args, storeroom)
    renderers: dict[str, Callable[[Comparison], str]] = {
        "terminal": lambda found: "\n".join(terminal_lines(found, args.all)) + "\n",
        "markdown": lambda found: markdown(found, None if args.all else MAX_LENGTH),
        "json": json_text,
        "junit": junit,
    }
    for name, path in files.items():
        if path:
            write_atomically(path, renderers[name](comparison))
    sys.stdout.write(renderers[args.format or "terminal"](comparison))
    if args.github is not False:
        lines = append_summary(comparison)
        if args.github or in_actions():
            lines += annotation_lines(comparison)
        # GitHub's runner reads both streams, so keep annotations out of a document on stdout.
        stream = sys.stdout if args.format in (None, "terminal") else sys.stderr
        stream.writelines(f"{line}\n" for line in lines)
    return 1 if comparison.regressions else 0


def _comparison(args: argparse.Namespace, storeroom: Storeroom) -> Comparison:
    under = parse_under_option(args.under) if args.under else ()
    accepted = read_accepted(args.accepted)
    old, new = read_results(args.old, storeroom), read_results(args.new, storeroom)
    names = _name(args.old, old), _name(args.new, new)
    selection = Selection.typed([*old.environments, *new.environments], args.key, args.dtype)
    if args.op:
        selection = selection.named(args.op, _operators(old) | _operators(new))
    whole = not is_recorded(args.old)
    only = None if selection == Selection() else selection.holds
    return accepted.apply(compare(old, new, names, whole, only, under))


def _operators(results: Results) -> set[str]:
    shelf = Shelf.of(results.cells)
    return {op for each in results.environments for op in shelf.operators(each.id)}


def _name(source: str, results: Results) -> str:
    if names_a_release(source) and not os.path.lexists(source) and results.environments:
        return f"torch {results.environments[0].release}"
    return source


def _refuse_overwriting(args: argparse.Namespace, outputs: list[Path]) -> None:
    taken = [args.accepted] if args.accepted else []
    for path in outputs:
        for written in path, Path(os.path.realpath(path)):
            is_input = changes_with(args.old, written) or changes_with(args.new, written)
            if is_input or any(leads_through(other, written) for other in taken):
                raise InputError(
                    f"{path} is already read or written by this command; choose another"
                )
        taken.append(path)
