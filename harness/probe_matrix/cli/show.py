"""`probe-matrix show`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace

from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.results import Environment, Results, gc_paused
from probe_matrix.core.status import Status
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import pick_releases
from probe_matrix.lookup.names import Selection, answer_order, is_pattern, resolve
from probe_matrix.lookup.support import recorded_releases
from probe_matrix.output.show import cell_lines, other_overloads, scope_line, why_nothing
from probe_matrix.store.record import Record

_OVERLOADS_SHOWN = 3

Found = tuple[Results, Selection, Collection[str]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Options may be repeated, and take commas."
    add = parser.add_argument
    add(
        "ops",
        nargs="*",
        metavar="OP",
        help="torch.cat, nn.SiLU, add_, +=, aten::add.Tensor or a glob; with none, list a release",
    )
    add("--key", action="append", default=[], help="dispatch key, such as QuantizedCPU")
    add("--dtype", action="append", default=[], help="such as float16")
    add("--status", action="append", default=[], help="such as ok or no-kernel")
    add(
        "--check",
        "--checks",
        action="append",
        default=[],
        metavar="NAME",
        help="show the outcome of this check, such as values or per-channel, or of all",
    )
    add(
        "--outcome",
        action="append",
        default=[],
        help="show the checks with this outcome: passed, wrong, fails, crash, skipped or failed",
    )
    add(
        "--torch",
        action="append",
        default=[],
        metavar="VERSION",
        help="2.6, latest or '>=2.6,<2.9' (default: all for an OP, the newest for a list)",
    )
    add("--results", metavar="RESULTS", help="look in these results instead of the record")
    add("--all", action="store_true", help="show every overload that the name means")
    add("--json", action="store_true", help="print the cells in the format of results.json")
    # argparse would take this operator for an unknown option.
    add("-=", dest="minus", action="store_true", help=argparse.SUPPRESS)


@gc_paused()
def run(args: argparse.Namespace) -> int:
    names = [*args.ops, *(["-="] if args.minus else [])]
    found, selection, known = (_from_file if args.results else _from_record)(args, names)
    chosen = replace(found, cells=list(filter(selection.holds, found.cells)), patterns=())
    if args.json:
        from probe_matrix.store.resultsfile import results_text

        sys.stdout.writelines(results_text(_with_own_schemas(chosen)))
    elif not chosen.cells:
        print(why_nothing(found, selection))
    else:
        brief = not args.all and len(names) == 1 and not is_pattern(names[0])
        shown = {cell.op for cell in chosen.cells}
        if brief:
            most = sum(map(is_python_call, shown)) + _OVERLOADS_SHOWN
            shown = set(sorted(shown, key=answer_order)[:most])
        lines = cell_lines(found, replace(selection, ops=frozenset(shown)))
        footer = other_overloads(shown, known) if brief else []
        print("\n".join([*lines, *footer, scope_line(found, shown)]))
    return 0


def _selection(args: argparse.Namespace, environments: Sequence[Environment]) -> Selection:
    selection = Selection.typed(
        environments, args.key, args.dtype, args.status, args.check, args.outcome
    )
    if args.check and not selection.checks:
        raise InputError("--check: name a check, such as values, or all")
    if args.outcome and not selection.outcomes:
        raise InputError("--outcome: name an outcome, such as wrong")
    return selection


def _from_record(args: argparse.Namespace, names: Sequence[str]) -> Found:
    record = Record()
    recorded = recorded_releases(record)
    releases = pick_releases(args.torch or ([] if names else ["latest"]), recorded) or recorded
    environments = [each for release in releases for each in record.outline(release).environments]
    selection = _selection(args, environments)
    keys, dtypes = selection.keys, selection.dtypes
    if names:
        ops = {op for name in names for op in resolve(name, record.operators())}
        if not args.torch and all(map(is_pattern, names)) and all(map(is_python_call, ops)):
            # A list of layers is for the newest release that probed them on these keys and dtypes.
            having = [it for it in recorded[::-1] if ops.intersection(record.operators(it))]
            probed = (it for it in having if record.file(it).read(ops, keys, dtypes).cells)
            releases = [next(probed, having[0])]
        return record.lookup(ops, releases, keys, dtypes), selection, record.operators()
    if Status.ABSENT in (selection.statuses or ()):
        return record.lookup(record.operators(), releases, keys, dtypes), selection, ()
    if len(releases) == 1:
        return record.load(releases[0], keys, dtypes, needs_schemas=args.json), selection, ()
    ops = {op for release in releases for op in record.operators(release)}
    return record.lookup(ops, releases, keys, dtypes), selection, ()


def _from_file(args: argparse.Namespace, names: Sequence[str]) -> Found:
    from probe_matrix.store.files import read_results  # The record needs none of its many formats.

    results = read_results(args.results)
    selection = _selection(args, results.environments)
    known = {cell.op for cell in results.cells}
    ops = {op for name in names for op in resolve(name, known)} if names else known
    releases = [environment.release for environment in results.environments]
    releases = pick_releases(args.torch, releases) or releases
    environments = [each for each in results.environments if each.release in releases]
    ids = {environment.id for environment in environments}
    places = replace(selection.whatever_happened(), ops=frozenset(ops))
    cells = [cell for cell in results.cells if cell.environment in ids and places.holds(cell)]
    return replace(results, environments=environments, cells=cells), selection, known


def _with_own_schemas(results: Results) -> Results:
    ops = {cell.op for cell in results.cells}
    schemas = {
        each.id: {op: text for op, text in results.schemas[each.id].items() if op in ops}
        for each in results.environments
        if each.id in results.schemas
    }
    return replace(results, schemas=schemas)
