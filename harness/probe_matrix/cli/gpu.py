"""`probe-matrix gpu`: runs the matrices and tests that need a GPU, and audits derived cells."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from probe_matrix.compare.audit import Audit
from probe_matrix.core.locations import PROBES
from probe_matrix.core.text import count
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.labels import describe
from probe_matrix.output.summaries import audit_table
from probe_matrix.run.matrix import load_matrix, parse_seconds
from probe_matrix.run.parsing import (
    UserText,
    checks_text,
    parse_checks_option,
    parse_module,
    resolve_device,
)
from probe_matrix.run.plan import missing_devices
from probe_matrix.run.runner import Build, ProbeOptions, Runner
from probe_matrix.run.steps import Steps, workers_for
from probe_matrix.store import journal
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.files import holds_complete_run, read_results, write_results
from probe_matrix.store.merge import accelerator_cells, merge
from probe_matrix.store.results import Results

UNFINISHED = 3
_TESTS = PROBES.parent / "tests"
_SECONDS_TO_END = 15  # Reserved for reading both sweeps and writing the results.
_LINES_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Run it again to go on where it stopped. Exit code 1 means that the device is missing, a "
        f"step failed or the device contradicts the derived cells; {UNFINISHED}, that it stopped."
    )
    add = parser.add_argument
    add("-o", "--out", default="gpu-report", metavar="DIR", help="default: gpu-report")
    add("--deadline", metavar="SECONDS", help="stop by then, with results that can be merged")
    add("--workers", type=int, metavar="N", help="default: as many as cores and memory allow")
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


def run(args: argparse.Namespace) -> int:
    seconds = UserText(args.deadline, "--deadline").parse(parse_seconds) if args.deadline else None
    steps = Steps(seconds - min(_SECONDS_TO_END, seconds / 5) if seconds else None)
    if args.workers is not None and args.workers < 1:
        raise InputError(f"--workers: expected 1 or more, found {args.workers}")
    typed = [UserText(name, "--import").parse(parse_module) for name in args.imports]
    matrix = load_matrix(args.spec)
    if args.checks:
        matrix = replace(matrix, checks=parse_checks_option(args.checks))
    matrix.require_expected_checks()
    imports = list(dict.fromkeys([*matrix.imports, *typed]))
    with closing(Runner(sys.executable, imports, ProbeOptions(checks=()))) as runner:
        build = runner.start([])
    device = resolve_device(args.device, [build.vendor] if build.vendor else [])
    for line in missing_devices([device], [build]):
        print(line, file=sys.stderr)
        return 1
    visit = _GpuRun(steps, Path(args.out).expanduser().absolute(), build, device)
    workers = args.workers or workers_for(build.free_device_bytes.get(device))
    print(f"{describe(build.environment)}; {count(workers, 'worker')}", flush=True)
    with steps.stopping_on_signals():
        # The core matrix makes the sweep's checks, since the cells of both go into one file.
        checks = f"--probe-checks={checks_text(matrix.checks)}"
        visit.probe("core", ["--probe-spec=core", f"--probe-device=cpu,{device}", checks])
        visit.test()
        sweep = [f"--probe-spec={args.spec}", f"--probe-device={device}", checks]
        visit.probe("executed", sweep, workers)
        # Derived cells go one folder deeper, so that `record --merge` does not find them.
        visit.probe("audit/derived", [*sweep, "--probe-derive"], workers)
        return visit.conclude()


def _as_typed(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))


class _GpuRun:
    """One run of the command. Later steps run even if one fails, since GPU time may be scarce."""

    def __init__(self, steps: Steps, out: Path, build: Build, device: str) -> None:
        self._steps, self._out, self._device = steps, out, device
        self._imports = build.environment.imports
        self._problems: list[str] = []
        self._is_unfinished = False
        try:
            (out / "audit").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write in {out}: {error.strerror}; choose with -o") from None

    def probe(self, name: str, selection: Sequence[str], workers: int = 1) -> None:
        folder = self._out / name
        arguments = ["-c", os.devnull, "--rootdir=.", "--noconftest", "-p", "probe_matrix.plugin"]
        arguments += ["--probe-matrix", "--probe-resume", f"--probe-out={folder}", *selection]
        arguments += [f"--probe-require-device={self._device}"]
        arguments += [f"--probe-import={module}" for module in self._imports]
        # A finished step is run again, without workers, to check that it used this build.
        if workers > 1 and not holds_complete_run(folder / "results.json"):
            arguments += [f"--numprocesses={workers}", "--maxschedchunk=64"]
        if self._steps.seconds_left is not None:
            arguments.append(f"--probe-deadline={max(self._steps.seconds_left, 1):.1f}")
        if not self._steps.must_stop and name == "executed":
            # If this run is killed, `record --merge` must find its cells, not the older ones.
            (self._out / "results.jsonl.xz").unlink(missing_ok=True)
        self._step(name, arguments, progress=folder / journal.NAME)

    def test(self) -> None:
        passed = self._out / "tests.passed"
        # Other test files import packages that a GPU machine need not have.
        files = [str(it) for it in _TESTS.rglob("test_*.py") if b"mark.gpu" in it.read_bytes()]
        if not files:
            print("tests: left out, as they are only in a source tree")
        elif not passed.exists():
            variables = {
                "PROBE_MATRIX_TEST_DEVICE": self._device,
                "PROBE_MATRIX_TEST_IMPORTS": ",".join(self._imports),
            }
            if self._step("tests", ["-m", "gpu", *sorted(files)], variables):
                passed.touch()

    def conclude(self) -> int:
        executed = self._read("executed")
        self._write([*executed, *self._read("core")])
        if not self._is_unfinished:
            self._audit(executed, self._read("audit/derived"))
        for problem in self._problems:
            print(f"failed: {problem}")
        if self._is_unfinished:
            print("Not finished. Run the same command again to go on.")
            return UNFINISHED
        return 1 if self._problems else 0

    def _step(
        self,
        name: str,
        arguments: Sequence[str],
        variables: dict[str, str] | None = None,
        progress: Path | None = None,
    ) -> bool:
        if self._is_unfinished or self._steps.must_stop:
            self._is_unfinished = True
            return False
        log, started = self._out / f"{name}.log", time.monotonic()
        print(f"{name}: running, with its output in {_as_typed(log)}", flush=True)
        code = self._steps.pytest(arguments, log, variables, progress)
        tail = "\n".join(log.read_text(errors="replace").strip().splitlines()[-_LINES_SHOWN:])
        if code == pytest.ExitCode.USAGE_ERROR and progress:
            raise InputError(tail.removeprefix("ERROR: "))
        # pytest ends with this code both at its deadline and when an xdist worker gives up.
        took, left = time.monotonic() - started, self._steps.seconds_left
        is_late = left is not None and left <= took
        self._is_unfinished = code is None or (code == pytest.ExitCode.INTERRUPTED and is_late)
        outcome = "stopped" if self._is_unfinished else "failed" if code else "done"
        print(f"{name}: {outcome} after {took:.0f} s", flush=True)
        if code and not self._is_unfinished:
            print(tail, flush=True)
            self._problems.append(f"the step {name} ended with exit code {code}")
        return code == 0

    def _read(self, name: str) -> list[Results]:
        folder = self._out / name
        has_any = any((folder / it).exists() for it in ("results.json", journal.NAME))
        found = read_results(folder) if has_any else None
        return [found] if found and found.cells else []

    def _write(self, parts: Sequence[Results]) -> None:
        if not parts:
            return
        merged = merge(parts)
        disputed = [it.kept for it in merged.disagreements] + [it.cell for it in merged.conflicts]
        for cell in disputed:
            self._problems.append(
                f"the core matrix and the sweep disagree on {cell.op}, {cell.key}"
            )
        results = replace(merged.results, partial=merged.results.partial or len(parts) < 2)
        path = self._out / "results.jsonl.xz"
        write_results(results, path)
        executed = len(accelerator_cells(results, results.environments[0]))
        print(
            f"{count(executed, 'verdict')} executed on {self._device}. To add them to the record:"
        )
        print(f"  probe-matrix record --merge {_as_typed(path)}")

    def _audit(self, executed: Sequence[Results], derived: Sequence[Results]) -> None:
        audit = Audit(*((cell for it in side for cell in it.cells) for side in (derived, executed)))
        wrong, path = audit.contradictions(), self._out / "audit.txt"
        write_atomically(path, "\n".join([audit_table(audit), "", *wrong, ""]))
        print("", "Cells derived without the device, against the executed ones:", "", sep="\n")
        print(audit_table(audit), "", *wrong[:_LINES_SHOWN], sep="\n")
        if wrong:
            print(f"{_as_typed(path)} lists all {len(wrong):,} that differ.")
        self._problems += audit.objections()
