"""`probe-matrix bisect`: the first release in which a cell changed."""

from __future__ import annotations

import argparse
import json
from typing import Any

from packaging.specifiers import SpecifierSet

from probe_matrix.checks.registry import applies, parse_check
from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.keys import parse_key
from probe_matrix.core.opnames import base_name, is_glob, is_python_call, normalise_op
from probe_matrix.core.ranges import VersionForm
from probe_matrix.core.transforms import parse_transform
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import minor_of, release_order, timeline
from probe_matrix.envs.plan import EnvPlanner
from probe_matrix.envs.provision import say_plainly
from probe_matrix.envs.requests import EnvRequest, parse_version
from probe_matrix.lookup.names import overloads_named, resolve
from probe_matrix.output.escaping import terminal_line
from probe_matrix.output.summaries import bisection_json, bisection_lines
from probe_matrix.run.bisection import Bisection, CellFinder, within_one_minor
from probe_matrix.spec.parsing import (
    ALL_ENGINES,
    DEFAULT_ENGINE,
    parse_engine,
    parse_op,
    refuse_check,
    refuse_transform,
)
from probe_matrix.store.record import Record


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit code 1 means that the answer is a range, as a release gave no verdict."
    add = parser.add_argument
    add("op", metavar="OP", help="an operator: aten::addmm, torch.cat, F.silu")
    add("--key", required=True, help="the dispatch key")
    add("--dtype", help="default: float32, or quint8 on a quantized key")
    add("--engine", help="the quantized engine (default: each release's own)")
    follow = parser.add_mutually_exclusive_group().add_argument
    follow("--check", metavar="NAME", help="follow this check, such as values, not the status")
    follow("--under", metavar="NAME", help="follow this transform, such as onnx, not the status")
    add("--good", required=True, metavar="VERSION", help="a release before the change")
    add("--bad", required=True, metavar="VERSION", help="a later one, after it")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--patches", action="store_true", help="go on through the patch releases")
    where("--record-only", action="store_true", help="install nothing, and report the gaps")
    add("--keep", action="store_true", help="keep the environments that it builds")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    finder = _finder(args)
    for version in (args.good, args.bad):
        if parse_version(version).form is VersionForm.RANGE:
            raise InputError(f"--good and --bad each take one release, not {version!r}")
    ends = finder.release_of(args.good), finder.release_of(args.bad)
    _require_order(*ends)
    finder, good, bad = finder.ends(*ends)
    search = Bisection(good, bad)
    search.narrow(_minors_between(search, finder.record), finder.recorded, finder.probe)
    if args.patches or (finder.provisions and within_one_minor(search)):
        search.narrow(_patches_between(search), finder.recorded, finder.probe)
    if args.json:
        print(json.dumps(bisection_json(search, finder) | _check_json(search), indent=2))
    else:
        for line in bisection_lines(search, finder, args.patches):
            print("\n".join(map(terminal_line, line.split("\n"))))
    return 1 if search.undecided else 0


def _check_json(search: Bisection) -> dict[str, Any]:
    good, bad = search.last_good, search.first_bad
    fields = {
        "check": bad.check,
        "old_outcome": good.outcome,
        "outcome": bad.outcome,
        "check_message": bad.result.message if bad.result else None,
    }
    if result := bad.transformed:
        return fields | {
            "under": result.transform,
            "reason": result.reason,
            "stage": result.stage,
            "failed_op": result.failed_op,
            "under_message": result.message,
        }
    return fields


def _finder(args: argparse.Namespace) -> CellFinder:
    key = parse_key(args.key)
    dtype = parse_dtype(args.dtype) if args.dtype else key.default_dtype
    if not key.holds(dtype):
        raise InputError(f"a tensor on {key.name} cannot hold {dtype}")
    check = under = None
    if args.check is not None:
        refuse_transform(args.check, "follow it with --under")
        check = parse_check(args.check)
    if args.under is not None:
        refuse_check(args.under, "follow it with --check")
        under = parse_transform(args.under)
    if under and not under.applies(key, dtype):
        raise InputError(f"the transform {under} is not tried on {key.name} with {dtype}")
    if check and not applies(check, key, dtype):
        raise InputError(f"the check {check} is not made on {key.name} with {dtype}")
    record = Record()
    op = _python_call(args, record) or _overload(args.op, record, args.bad)
    engine = parse_engine(args.engine) if args.engine else DEFAULT_ENGINE
    if engine == ALL_ENGINES:
        raise InputError("a bisection follows one cell; name one engine")
    chosen = None if engine == DEFAULT_ENGINE else engine
    provisions = not args.record_only
    return CellFinder(
        op, key, dtype, chosen, record, say_plainly, provisions, args.keep, check, under=under
    )


def _python_call(args: argparse.Namespace, record: Record) -> str | None:
    """The Python call of that name. An operator stands for it if only that was recorded then."""
    name, good = normalise_op(args.op), record.find(args.good)
    if not is_python_call(name) or is_glob(name):
        return None
    has_operator = name == base_name(name) and overloads_named(args.op, record.operators())
    if name in record.operators(good) or (name in record.operators() and not has_operator):
        return name
    return None


def _overload(name: str, record: Record, bad: str) -> str:
    known = record.operators()
    found = overloads_named(name, known)
    if not found and not is_glob(name) and record.find(bad) is None:
        return parse_op(name).removesuffix(".default")  # It may be newer than the record.
    first, *others = found or resolve(name, known)
    if others and is_glob(name):
        raise InputError(f"{name!r} matches {len(found)} overloads; name one, such as {first}")
    if others:
        say_plainly(terminal_line(f"{name} has {len(found)} overloads; taking {first}"))
    return first


def _require_order(good: str, bad: str) -> None:
    if release_order(good) >= release_order(bad):
        raise InputError(
            f"--good {good} must be older than --bad {bad}. To find a fix, give the release that "
            "fails as --good: any change from it is found"
        )


def _minors_between(search: Bisection, record: Record) -> list[str]:
    """The releases between the two ends. A minor release that is not recorded is named `2.3`."""
    good, bad = search.last_good.release, search.first_bad.release
    line = timeline([good, bad, *record.releases()])
    return line[line.index(good) + 1 : line.index(bad)]


def _patches_between(search: Bisection) -> list[str]:
    good, bad = search.last_good.release, search.first_bad.release
    catalog = EnvPlanner(EnvRequest(bad), say_plainly).catalog
    listed = [str(each.version) for each in catalog.patches(SpecifierSet(f">{good},<{bad}"))]
    # A release that the index no longer lists is still a gap.
    names = {*listed, *map(minor_of, listed)}
    gaps = [each.release for each in search.undecided if each.release not in names]
    return sorted([*listed, *gaps], key=release_order)
