"""`probe-matrix check SCRIPT`: every call that cannot run, in one pass."""

from __future__ import annotations

import argparse
import itertools
import json
import math
import shlex
import sys
from pathlib import Path

from probe_matrix.core.text import printable
from probe_matrix.core.transforms import Transform, select_transforms
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import pick_releases
from probe_matrix.output.check import forecast_text, report_text
from probe_matrix.store.record import Record
from probe_matrix.tracing.answers import Forecast, Verdict
from probe_matrix.tracing.findings import Findings
from probe_matrix.tracing.forecast import look_ahead, parse_device
from probe_matrix.tracing.matrixfile import require_replaceable, write_matrix
from probe_matrix.tracing.process import ScriptRun, check_script, termination_as_interrupt
from probe_matrix.tracing.tracer.script import ScriptForm, TraceDetail
from probe_matrix.tracing.under import look_under

_OPTIONS_OF_CHECK = ("--json", "--torch", "--under", "--emit-matrix")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION...] (SCRIPT | -m MODULE) [ARG...]"
    parser.epilog = "Options go before SCRIPT or -m. Everything after that is passed to the script."
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add = parser.add_argument
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("--json", action="store_true", help="print JSON; the script's output goes to stderr")
    add("--python", metavar="PATH", help="the interpreter or virtual environment to run it with")
    add("--timeout", metavar="SECONDS", type=_seconds, help="stop the script then, and report")
    add = parser.add_argument_group("looking ahead").add_argument
    add("--device", action="append", default=[], help="would it run on cuda, mps, xpu, ...?")
    add(
        "--torch",
        metavar="VERSION",
        action="append",
        default=[],
        help="would it run on these recorded releases? 2.16, latest, '>=2.6'",
    )
    add(
        "--under",
        metavar="NAME",
        action="append",
        default=[],
        help=f"does the model go through it? {', '.join(Transform)} or all",
    )
    add("--no-dry-run", action="store_true", help="answer for cuda from the record alone")
    add("--fail-on-unknown", action="store_true", help="exit 1 unless it is known to run there")
    add("--emit-matrix", metavar="FILE", type=Path, help="write its operators as a matrix")


def run(args: argparse.Namespace) -> int:
    command = _command(args)
    record = Record()
    # The script may run for an hour, so every option is checked before it starts.
    transforms = _transforms(args)
    targets = _targets(args, record)
    if args.emit_matrix:
        require_replaceable(args.emit_matrix)
    _warn_of_late_options(command)
    report = check_script(
        ScriptRun(
            script=command[0],
            arguments=command[1:],
            form=ScriptForm.FILE if args.module is None else ScriptForm.MODULE,
            detail=_detail(args),
            python=args.python,
            output_to_stderr=args.json,
            timeout=args.timeout,
            transforms=transforms,
        )
    )
    try:
        # A dry run that is interrupted has to take its processes with it.
        with termination_as_interrupt():
            forecasts = [
                look_ahead(report, device, release, record, try_calls=not args.no_dry_run)
                for device, release in targets
            ]
            if transforms:
                forecasts = _under_each(report, transforms, forecasts, record)
    except KeyboardInterrupt:
        _print(report, [], args.json)  # The script may have run for an hour.
        raise
    _print(report, forecasts, args.json)
    if args.emit_matrix:
        _emit(report, args.emit_matrix)

    failing = {Verdict.FAILS}
    if args.fail_on_unknown:
        failing.add(Verdict.UNKNOWN)
    if not report.ok or any(forecast.verdict in failing for forecast in forecasts):
        return 1
    # A transform that was skipped, or found no model, must not look like a pass in CI.
    if any(forecast.under and not forecast.went_through for forecast in forecasts):
        return 1
    return 0


def _transforms(args: argparse.Namespace) -> tuple[Transform, ...]:
    transforms = select_transforms(name for text in args.under for name in text.split(","))
    if args.under and not transforms:
        raise InputError("--under needs a transform, such as onnx")
    if transforms and args.device:
        raise InputError("--under cannot be combined with --device: the model is tried where it is")
    return transforms


def _under_each(
    report: Findings, transforms: tuple[Transform, ...], eager: list[Forecast], record: Record
) -> list[Forecast]:
    """`eager` has a forecast for each release that was asked about."""
    if not eager:
        return [look_under(report, transform, record) for transform in transforms]
    pairs = itertools.product(eager, transforms)
    return [look_under(report, transform, record, there) for there, transform in pairs]


def _detail(args: argparse.Namespace) -> TraceDetail:
    """No more than the options need, since each level slows the script."""
    if args.device:
        return TraceDetail.CALLS
    if args.torch or args.emit_matrix:
        return TraceDetail.OPERATORS
    return TraceDetail.FAILURES


def _command(args: argparse.Namespace) -> list[str]:
    """The script or the module, and its arguments."""
    if args.module is not None:
        if not args.module or args.module[0].startswith("-"):
            raise InputError("-m needs a module's name: probe-matrix check [OPTION...] -m MODULE")
        return [*args.module, *args.command]  # argparse ends the first list at a `--`.
    command: list[str] = args.command
    if command[:1] == ["--"]:
        command = command[1:]
    if not command:
        raise InputError("name the script to run: probe-matrix check [OPTION...] SCRIPT [ARG...]")
    return command


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")
    return seconds


def _targets(args: argparse.Namespace, record: Record) -> list[tuple[str | None, str | None]]:
    """Every pair of a device and a release. None is the script's own."""
    if not args.device and not args.torch:
        if args.fail_on_unknown and not args.under:
            raise InputError("--fail-on-unknown needs --device or --torch, or else --under")
        return []
    devices = dict.fromkeys(parse_device(name) for text in args.device for name in text.split(","))
    releases = pick_releases(args.torch, record.releases())
    if args.torch and not releases:
        raise InputError("--torch needs a release, such as 2.6")
    own: list[str | None] = [None]
    return list(itertools.product(list(devices) or own, releases or own))


def _warn_of_late_options(command: list[str]) -> None:
    for argument in command[1:]:
        if argument.partition("=")[0] in _OPTIONS_OF_CHECK:
            _say(f"{argument} comes after {command[0]}, so it is passed to the script")


def _print(report: Findings, forecasts: list[Forecast], as_json: bool) -> None:
    if as_json:
        if report.error:
            print(printable(report.error), file=sys.stderr)
        ahead = [forecast.to_json() for forecast in forecasts]
        print(json.dumps(report.to_json() | {"ahead": ahead}, indent=2))
    else:
        print(report_text(report), *map(forecast_text, forecasts), sep="\n\n")
    sys.stdout.flush()


def _emit(report: Findings, path: Path) -> None:
    try:
        write_matrix(report, path)
    except InputError as error:
        if report.error is None:
            raise
        _say(str(error))  # The script's failure is the finding here, and sets the exit code.
        return
    _say(f"wrote {path}. To probe it: pytest --probe-matrix --probe-spec={shlex.quote(str(path))}")


def _say(text: str) -> None:
    print(f"probe-matrix: {printable(text)}", file=sys.stderr)
