"""`probe-matrix repro`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Collection, Mapping
from contextlib import closing
from pathlib import Path

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import ALL_CHECKS, Check, applies, parse_check
from probe_matrix.core.cell import Cell, CellId, uses_engine
from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.opnames import normalise_op, select_ops
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.text import first_line
from probe_matrix.core.transforms import Transform, parse_transform
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import pick_release, release_order
from probe_matrix.lookup.names import is_pattern, resolve
from probe_matrix.lookup.support import verdict
from probe_matrix.output.escaping import python_comment
from probe_matrix.output.findings import defects
from probe_matrix.output.script import check_script, trial_script
from probe_matrix.output.script.transformed import transform_script
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.runner import Runner
from probe_matrix.spec.parsing import ENGINES, parse_engine, parse_module, resolve_key
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results
from probe_matrix.store.record import Record
from probe_matrix.store.transformed import onnx_text

_NEEDS_A_GPU = "That was a dry run, in which no kernel ran. This script needs a GPU."

Found = tuple[Cell, Environment, Mapping[str, str]]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("op", metavar="OP", help="such as aten::add.Tensor or torch.cat")
    add("--key", required=True, help="dispatch key, such as QuantizedCPU")
    add("--dtype", help="default: float32, and quint8 on quantized keys")
    add("--engine", help="quantized engine (default: the build's)")
    add("--check", metavar="NAME", help="print a script that fails as this check does")
    add("--under", metavar="NAME", help="print a script that tries this transform, such as onnx")
    add("--trial", metavar="NAME", help="with --check: print the result of this one of its calls")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--python", metavar="PATH", help="probe this interpreter (default: the current one)")
    source("--torch", metavar="VERSION", help="a release: from the record, or else provisioned")
    source("--results", metavar="RESULTS", help="take the cell from these results")
    add(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="to import first",
    )
    add(
        "--recipes", action="append", default=[], type=Path, metavar="PATH", help="your own recipes"
    )
    add("--json", action="store_true", help="print the cell and its script")


def run(args: argparse.Namespace) -> int:
    recipe_index = load_recipes(args.recipes)
    check = parse_check(args.check) if args.check else None
    if args.trial and not check:
        raise InputError("--trial names one of a check's calls, so it needs --check")
    if args.under and check:
        raise InputError("a script shows either a check or a transform; drop --check or --under")
    if args.under:
        return _run_under(args, recipe_index, parse_transform(args.under))
    found = _stored(args, recipe_index)
    if found and check and not (args.results or found[0].checks):
        found = None  # That release was recorded without checks.
    options = ProbeOptions(checks=[check] if check else ALL_CHECKS)
    cell, environment, schemas = found or _probed(args, recipe_index, options)
    planner = CallPlanner(recipe_index, SchemaIndex(schemas), environment.torch)
    target = cell.id.target
    result = _result(cell, check, args.trial) if check else None
    try:
        if result and args.trial:
            body = trial_script(planner, cell, result.check, args.trial, environment.imports)
        elif result:
            body = check_script(planner, cell, result, environment.imports)
        else:
            body = repro_script(planner, cell.op, target, cell.variant, environment.imports)
    except NoCall as reason:
        raise InputError(f"no call is made for {cell.op} on {cell.key}: {reason}") from None
    outcome = ": ".join(filter(None, (verdict(cell), cell.exception, first_line(cell.message, 70))))
    header = [f"{cell.op} on {target}, torch {environment.torch}", outcome]
    if result and args.trial:
        header[1] = f"The trial {args.trial} of {result.check}. Run it before and after a change."
    elif result:
        header[1] = f"{result.check}: {result.outcome}: {result.message}"
    else:
        header += [
            f"{it.check}: {it.outcome}. Add --check {it.check} for its script."
            for it in cell.failed_checks
        ]
        header += [
            f"{it.transform}: {it.outcome}. Add --under {it.transform} for its script."
            for it in cell.under
            if it.failed
        ]
    if cell.evidence is Evidence.DRY_RUN:
        header.append(_NEEDS_A_GPU)
    return _print(args, cell, header, body)


def _run_under(args: argparse.Namespace, recipe_index: RecipeIndex, transform: Transform) -> int:
    found = _stored(args, recipe_index)
    if found and not (args.results or found[0].result_under(transform)):
        found = None  # It was recorded without this transform.
    options = ProbeOptions(checks=(), under=[transform])
    cell, environment, schemas = found or _probed(args, recipe_index, options)
    where, target = f"{cell.op} on {cell.key}", cell.id.target
    result = cell.result_under(transform)
    if cell.status is not Status.OK:
        raise InputError(f"only calls that run are transformed, and {where} is {verdict(cell)}")
    if not transform.applies(target.key, cell.dtype):
        raise InputError(f"the transform {transform} does not apply to {target}")
    if result is None:
        raise InputError(f"these results have no transform {transform} for {where}")
    if result.outcome is Outcome.SKIPPED:
        raise InputError(f"the transform {transform} of {where} is skipped: {result.message}")
    planner = CallPlanner(recipe_index, SchemaIndex(schemas), environment.torch)
    try:
        body = transform_script(planner, cell, result, environment.imports)
    except NoCall as reason:
        raise InputError(f"no script can be written for {where}: {reason}") from None
    header = [f"{cell.op} on {target}, torch {environment.torch}"]
    if transform is Transform.ONNX:
        header[0] += f", {onnx_text(environment)}"
    if transform is Transform.COMPILE and cell.device == "cpu" and environment.cpu_capability:
        header[0] += f", with ATEN_CPU_CAPABILITY={environment.cpu_capability.lower()}"
    return _print(args, cell, [*header, f"{transform}: {result.outcome}: {result.message}"], body)


def _print(args: argparse.Namespace, cell: Cell, header: list[str], body: str) -> int:
    script = "".join(f"{python_comment(line)}\n" for line in header) + body
    print(
        json.dumps({"cell": cell.to_json(), "script": script}, indent=1)
        if args.json
        else script.rstrip()
    )
    return 0


def _result(cell: Cell, check: Check, trial: str | None) -> CheckResult:
    where, result = f"{cell.op} on {cell.key}", cell.check(check)
    if cell.status is not Status.OK:
        raise InputError(f"only calls that run are checked, and {where} is {verdict(cell)}")
    if not applies(check, cell.id.target.key, cell.dtype):
        raise InputError(f"the check {check} does not apply to {cell.id.target}")
    if result is None:
        raise InputError(f"these results have no check {check} for {where}")
    if result.outcome is Outcome.SKIPPED and not (trial or result.excuse):
        raise InputError(f"the check {check} of {where} is skipped: {result.message}")
    return result


def _stored(args: argparse.Namespace, recipe_index: RecipeIndex) -> Found | None:
    """The cell from `--results` or the record. None if it has to be probed instead."""
    record = Record()
    if args.results:
        results = read_results(args.results)
        releases = sorted({it.release for it in results.environments}, key=release_order)
        if not releases:
            raise InputError(f"{args.results} holds no cells")
        newest = pick_release("latest", releases)
        environment = _environment(args, results, newest)
        schemas = results.schemas.get(environment.id, {})
    elif args.torch and record.find(args.torch) and not args.imports:
        schemas = record.schemas(args.torch)
        results = record.lookup([_one_overload(args.op, schemas)], [args.torch])
        environment = results.environments[0]
    else:
        return None
    vendors = [device.type for device in environment.devices]
    cell_id = _cell_id(args, environment, schemas, vendors)
    cell = next((it for it in results.cells if it.id == cell_id), None)
    digest = CallPlanner(recipe_index, SchemaIndex(schemas), environment.torch).recipe_digest(
        cell_id.op, cell_id.target.key
    )
    if cell and cell.recipe in (None, digest):
        return cell, environment, schemas
    if args.results:
        why = "was probed with other recipes; name them with --recipes" if cell else "is not there"
        raise InputError(f"{args.results}: the cell of {cell_id.op} on {cell_id.key} {why}")
    return None


def _environment(args: argparse.Namespace, results: Results, release: str) -> Environment:
    """Of a release's builds and machines, one that has the cell, and if possible its fault."""

    def rank(environment: Environment) -> tuple[bool, bool]:
        vendors = [device.type for device in environment.devices]
        try:
            cell_id = _cell_id(args, environment, results.schemas.get(environment.id, {}), vendors)
        except InputError:
            return False, False
        cells = [it for it in results.cells if it.id == cell_id]
        check = parse_check(args.check) if args.check else None
        faults = [it.result and it.result.check for it in defects(cells)]
        return check in faults, bool(cells)

    return max((it for it in results.environments if it.release == release), key=rank)


def _probed(args: argparse.Namespace, recipe_index: RecipeIndex, options: ProbeOptions) -> Found:
    python = args.python or sys.executable
    if args.torch:
        from probe_matrix.envs.provision import provision

        python = str(provision(args.torch))
    imports = [parse_module(name) for text in args.imports for name in text.split(",")]
    with closing(Runner(python, imports, options, borrowed=bool(args.python))) as runner:
        build = runner.start(recipe_index.json)
        recipe_index.samples.update(build.samples)
        cell_id = _cell_id(
            args, build.environment, build.schemas, [build.vendor] if build.vendor else []
        )
        return runner.probe(cell_id).cell, build.environment, build.schemas


def _cell_id(
    args: argparse.Namespace, environment: Environment, known: Collection[str], vendors: list[str]
) -> CellId:
    op, key = _one_overload(args.op, known), resolve_key(args.key, vendors)
    dtype = parse_dtype(args.dtype) if args.dtype else key.default_dtype
    if not key.holds(dtype):
        raise InputError(f"{key.name} cannot hold {dtype}")
    engine = parse_engine(args.engine or "default")
    chosen = engine if engine in ENGINES else environment.default_engine
    return CellId(
        environment.id, op, key.name, key.device, dtype, chosen if uses_engine(op, key) else None
    )


def _one_overload(name: str, known: Collection[str]) -> str:
    """The overload of that exact name or, for a name that people know, the most used one."""
    exact = select_ops(normalise_op(name), known)
    found = exact if len(exact) == 1 else resolve(name, known)
    if len(found) > 1 and is_pattern(name):
        raise InputError(f"{name!r} matches {len(found)} overloads; name one, such as {found[0]}")
    return found[0]
