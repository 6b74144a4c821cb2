"""`probe-matrix gpu`: probes every operator on a GPU, and audits what is said without one."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from probe_matrix.compare.audit import Audit
from probe_matrix.core.cell import CellId
from probe_matrix.core.results import Results
from probe_matrix.core.text import count, printable
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.escaping import without_commands
from probe_matrix.output.folder import claimed
from probe_matrix.output.labels import describe
from probe_matrix.output.summaries import audit_table
from probe_matrix.output.transforms import unanswered
from probe_matrix.run.auditing import claims_about, executed_on_device, why_no_dry_run
from probe_matrix.run.capacity import workers_on_device
from probe_matrix.run.crew import Briefing
from probe_matrix.run.device_run import TEST_LOG, DevicePlan, DeviceRun, open_archive
from probe_matrix.run.options import ProbeOptions, parse_workers
from probe_matrix.run.runner import Runner
from probe_matrix.run.steps import Shift, Steps
from probe_matrix.spec.build import Build
from probe_matrix.spec.devices import missing_devices
from probe_matrix.spec.matrix import load_matrix, parse_seconds
from probe_matrix.spec.parsing import UserText, parse_checks_option, parse_module, resolve_device
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.spec.unmatched import unmatched_rules
from probe_matrix.store.archive import NAME as ARCHIVE
from probe_matrix.store.archive import Archive
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.files import leads_through, read_results, write_results
from probe_matrix.store.locks import locked
from probe_matrix.store.merge import accelerator_cells

UNFINISHED = 3
_STEPS = ("statuses", "checks", "tests", "audit")
_RESULTS, _AUDIT = "results.jsonl.xz", "audit.txt"
_CORE, _EXECUTED = "core/results.json", f"executed/{_RESULTS}"
_CELL_FILES = (_RESULTS, _CORE, _EXECUTED)
_SECONDS_TO_END = 15  # Reserved for writing the results.
_LINES_SHOWN = 20
_REHEARSAL = """This is a rehearsal on a stand-in for CUDA: no GPU is used, and no kernel runs.
It finds statuses only, because the checks, the tests and the audit need executed calls."""


def say(*lines: str) -> None:
    """They may hold what an operator raised or printed."""
    for line in printable("\n".join(lines)).split("\n"):
        print(without_commands(line), flush=True)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Run it again to go on where it stopped. Exit code 1 means that the device is missing, a "
        f"step failed or the device contradicts the derived cells; {UNFINISHED}, that it stopped."
    )
    add = parser.add_argument
    add("-o", "--out", metavar="DIR", help="default: gpu-report, or gpu-report/rehearsal")
    add("--archive", metavar="FILE", help=f"the file that holds the run (default: DIR/{ARCHIVE})")
    add("--deadline", metavar="SECONDS", help="stop by then, with results that can be merged")
    add("--stop-after", choices=_STEPS, default=_STEPS[-1], help="leave out the later steps")
    add("--workers", default="auto", metavar="N|auto", help="auto: what cores and memory allow")
    add("--spec", default="gpu", metavar="NAME|FILE", help="the matrix to sweep (default: gpu)")
    add(
        "--checks",
        action="append",
        metavar="NAME",
        help="all, none, or names such as values,backward (default: the matrix's, or all)",
    )
    add("--device", default="cuda", metavar="TYPE", help="mps, xpu or a vendor's (default: cuda)")
    add(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module that registers the device",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--rehearse", action="store_true", help="use the stand-in for CUDA, and no GPU")
    add("--audit", metavar="RESULTS", help="only audit these results, which needs no device")


def run(args: argparse.Namespace) -> int:
    seconds = UserText(args.deadline, "--deadline").parse(parse_seconds) if args.deadline else None
    steps = Steps(seconds - min(_SECONDS_TO_END, seconds / 5) if seconds else None, say)
    workers = UserText(args.workers, "--workers").parse(parse_workers)
    typed = [UserText(name, "--import").parse(parse_module) for name in args.imports]
    matrix = load_matrix(args.spec)
    if args.checks:
        matrix = replace(matrix, checks=parse_checks_option(args.checks))
    matrix.require_expected_checks()
    recipes = load_recipes(matrix.recipes)
    options = ProbeOptions(
        matrix.isolation or "batch", matrix.timeout or ProbeOptions.timeout, checks=()
    )
    imports = list(dict.fromkeys([*matrix.imports, *typed]))
    briefing = Briefing(sys.executable, imports, options)
    shift = Shift(briefing, recipes.json, workers or workers_on_device(None))
    out = _path(args.out or ("gpu-report/rehearsal" if args.rehearse else "gpu-report"))
    if args.audit is not None:
        return _audit_elsewhere(args.audit, shift, steps, out)
    # Only a worker that is told of the transforms describes the packages that they use.
    with closing(shift.with_options(under=matrix.under).briefing.runner()) as runner:
        build = runner.start(shift.recipes)
        device = resolve_device(args.device, [build.vendor] if build.vendor else [])
        if args.rehearse:
            lacking = _without_stand_in(runner, build, device)
        else:
            lacking = missing_devices([device], [build])
    for line in lacking:
        print(printable(line), file=sys.stderr)
        return 1
    shift = replace(
        shift, workers=workers or workers_on_device(build.free_device_bytes.get(device))
    )
    if not args.rehearse:
        shift = shift.with_options(required=device)
    plan = DevicePlan(matrix, recipes, build, device, options)
    on_device = replace(matrix, devices=(UserText(device, "--device"),))
    for line in unmatched_rules(on_device, [build], plan.sweep):
        say(f"warning: {line}")
    path = _path(args.archive) if args.archive else out / ARCHIVE

    def refuse() -> None:
        raise InputError(f"--archive: another run is writing {path}; wait for it")

    with claimed(out, "-o"), locked(path, refuse):
        return _run_on_device(args, plan, shift, steps, out, path)


def _without_stand_in(runner: Runner, build: Build, device: str) -> list[str]:
    """Why there can be no rehearsal, if there cannot."""
    if device != "cuda":
        raise InputError(f"--rehearse: there is a stand-in for cuda, but none for {device}")
    reason = why_no_dry_run(runner, build)
    return [f"cannot rehearse: {reason}"] if reason else []


def _run_on_device(
    args: argparse.Namespace, plan: DevicePlan, shift: Shift, steps: Steps, out: Path, path: Path
) -> int:
    archive = open_archive(path, plan, args.rehearse, say)
    _prepare(out, path)
    visit = DeviceRun(plan, shift, steps, archive, path)
    wanted = _STEPS[: _STEPS.index(args.stop_after) + 1]
    later = _STEPS[len(wanted) :]
    if args.rehearse:
        say(_REHEARSAL)
        wanted = wanted[:1]
    say(f"{describe(plan.environment)}; {count(shift.workers, 'worker')}")
    with steps.stopping_on_signals():
        visit.find_statuses()
        if "checks" in wanted:
            visit.make_checks()
        if "tests" in wanted:
            visit.run_tests(out)
        if "audit" in wanted and steps.may_start():
            _audit_here(visit, archive, steps, out)
        visit.save()
        _write_results(archive.results(), plan, out)
    if plan.matrix.under and "checks" in wanted and not steps.was_stopped:
        for line in unanswered(archive.results(), plan.matrix.under):
            say(f"warning: {line}")
    steps.problems += visit.breaches()
    _say_what_is_next(archive, path, plan, later)
    return _exit_code(steps, "Run the same command again to go on.")


def _prepare(out: Path, archive: Path) -> None:
    if any(leads_through(archive, out / name) for name in (*_CELL_FILES, _AUDIT, TEST_LOG)):
        raise InputError(f"--archive: the run writes another file as {archive}; choose another")
    if not archive.exists() and any((out / name).exists() for name in _CELL_FILES):
        raise InputError(
            f"{out} holds the results of a run, but there is no archive {archive} to go on from; "
            "name it with --archive, or choose another folder with -o"
        )
    try:
        out.mkdir(parents=True, exist_ok=True)
        # If this run is killed, `record --merge` must not find older cells than the archive's.
        for stale in _CELL_FILES:
            (out / stale).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write in {out}: {error.strerror}; choose with -o") from None


def _write_results(results: Results, plan: DevicePlan, out: Path) -> None:
    def only(cell_ids: Sequence[CellId]) -> Results:
        wanted = set(cell_ids)
        return replace(results, cells=[it for it in results.cells if it.id in wanted])

    write_results(results, out / _RESULTS)
    write_results(replace(only(plan.core), patterns=(), schemas={}), out / _CORE)
    write_results(only(plan.sweep), out / _EXECUTED)


def _say_what_is_next(archive: Archive, path: Path, plan: DevicePlan, later: Sequence[str]) -> None:
    results, typed = archive.results(), _as_typed(path)
    say(f"{typed} holds the run: {len(results.cells):,} of {count(len(plan.cell_ids), 'cell')}.")
    if archive.progress.rehearsal:
        say("No GPU was used, so the record takes none of these cells.")
        return
    executed = len(accelerator_cells(results, plan.environment))
    say(f"{count(executed, 'verdict')} executed on {plan.device}. To add them to the record:")
    say(f"  probe-matrix record --merge {typed}")
    if plan.device == "cuda":
        say("To hold the dry run against them, on a machine without a GPU:")
        say(f"  probe-matrix gpu --audit {typed}")
    if later:
        say(f"Run it without --stop-after for the other steps: {', '.join(later)}.")


def _audit_here(visit: DeviceRun, archive: Archive, steps: Steps, out: Path) -> None:
    derived = visit.derive()
    if not steps.was_stopped:
        text = _conclude_audit(Audit(derived, archive.results().cells), steps, out)
        archive.attach(_AUDIT, text.encode())


def _audit_elsewhere(source: str, shift: Shift, steps: Steps, out: Path) -> int:
    theirs, executed = executed_on_device(read_results(source), source)
    claims = claims_about(executed, theirs, shift, steps)
    if claims or not steps.was_stopped:
        _conclude_audit(Audit(claims, executed), steps, out)
    return _exit_code(steps, "Only the cells that were probed so far have been compared.")


def _conclude_audit(audit: Audit, steps: Steps, out: Path) -> str:
    table, wrong = audit_table(audit), audit.contradictions()
    text = "\n".join([table, "", *wrong, ""])
    write_atomically(out / _AUDIT, text)
    say("", "What is said without the device, against the executed cells:", "")
    say(table, "", *wrong[:_LINES_SHOWN])
    if wrong:
        say(f"{_as_typed(out / _AUDIT)} lists all {len(wrong):,} that differ.")
    steps.problems += audit.objections()
    return text


def _exit_code(steps: Steps, advice: str) -> int:
    for problem in steps.problems[:_LINES_SHOWN]:
        say(f"failed: {problem}")
    if len(steps.problems) > _LINES_SHOWN:
        say(f"failed: and {len(steps.problems) - _LINES_SHOWN:,} more")
    if steps.was_stopped:
        say(f"Not finished. {advice}")
        return UNFINISHED
    return 1 if steps.problems else 0


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _as_typed(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))
