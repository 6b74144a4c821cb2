"""`probe-matrix show`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace

from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.results import Environment, Results, gc_paused
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import select_transforms
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import pick_releases
from probe_matrix.lookup.names import Selection, answer_order, is_pattern, resolve, words
from probe_matrix.lookup.support import recorded_releases
from probe_matrix.lookup.transform_search import TransformQuestion, search_record, search_results
from probe_matrix.output.show import cell_lines, other_overloads, scope_line, why_nothing
from probe_matrix.output.show_under import brief_lines, under_lines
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
        "--under",
        action="append",
        default=[],
        metavar="NAME",
        help="show how calls fare under compile, export, core-aten, onnx, vmap, forward-ad, "
        "double-backward or all",
    )
    add(
        "--outcome",
        action="append",
        default=[],
        help="show the checks, or with --under the transforms, with this outcome: passed, wrong, "
        "fails, crash, skipped or failed",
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
    if args.under:
        _show_transforms(args, names)
        return 0
    found, selection, known = (_from_file if args.results else _from_record)(args, names)
    chosen = replace(found, cells=list(filter(selection.holds, found.cells)), patterns=())
    if args.json:
        _print_json(chosen)
    elif not chosen.cells:
        print(why_nothing(found, selection))
    else:
        brief = not args.all and len(names) == 1 and not is_pattern(names[0])
        shown = {cell.op for cell in chosen.cells}
        if brief:
            most = sum(map(is_python_call, shown)) + _OVERLOADS_SHOWN
            shown = set(sorted(shown, key=answer_order)[:most])
        selection = replace(selection, ops=frozenset(shown))
        lines = cell_lines(found, selection)
        if names and not any(map(is_pattern, names)):
            lines += brief_lines(found, selection)
        footer = other_overloads(shown, known) if brief else []
        print("\n".join([*lines, *footer, scope_line(found, shown)]))
    return 0


def _show_transforms(args: argparse.Namespace, names: Sequence[str]) -> None:
    if args.check:
        raise InputError("--check and --under give different tables; ask for one at a time")
    transforms = frozenset(select_transforms(words(args.under)))
    if not transforms:
        raise InputError("--under: name a transform, such as onnx, or all")

    def question_for(environments: Sequence[Environment]) -> TransformQuestion:
        selection = replace(_selection(args, environments), transforms=transforms)
        return TransformQuestion(names, selection, args.torch, args.all)

    if args.results:
        from probe_matrix.store.files import read_results

        results = read_results(args.results)
        question = question_for(results.environments)
        answer = search_results(results, question)
    else:
        record = Record()
        question = question_for(_environments(record, recorded_releases(record)))
        answer = search_record(record, question)
    if args.json:
        cells = list(filter(question.selection.holds, answer.found.cells))
        _print_json(replace(answer.found, cells=cells, patterns=()))
    else:
        print("\n".join(under_lines(answer, question)))


def _print_json(results: Results) -> None:
    from probe_matrix.store.resultsfile import results_text

    sys.stdout.writelines(results_text(_with_own_schemas(results)))


def _environments(record: Record, releases: Sequence[str]) -> list[Environment]:
    return [each for release in releases for each in record.outline(release).environments]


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
    selection = _selection(args, _environments(record, releases))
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
