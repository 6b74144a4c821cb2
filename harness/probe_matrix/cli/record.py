"""`probe-matrix record`: probes releases into the record."""

from __future__ import annotations

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.results import Results
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.plan import EnvPlan
from probe_matrix.envs.provision import announcer, discard, plan_all
from probe_matrix.envs.requests import EnvRequest, split_versions
from probe_matrix.output.conflicts import conflict_text, correction_text
from probe_matrix.output.summaries import disagreement_text
from probe_matrix.run.options import parse_workers
from probe_matrix.run.recording import Recorder, is_whole
from probe_matrix.spec.matrix import Matrix, load_matrix
from probe_matrix.spec.parsing import UserText, parse_checks_option, parse_under_option
from probe_matrix.store.corrections import Corrections
from probe_matrix.store.files import locate, read_results
from probe_matrix.store.index import NAME as INDEX
from probe_matrix.store.indexing import write_index
from probe_matrix.store.locks import locked
from probe_matrix.store.merge import absorb, accelerator_cells
from probe_matrix.store.record import FOLDER_VARIABLE, Record

_FEW_RELEASES = 3  # So many are read quickly enough from their own files.
_NO_CUDA = (
    "your package index gives {build}, which would drop the recorded CUDA cells. Give an --index "
    "that has a CUDA build, or drop them with: probe-matrix record {build} --force"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit code 1 means that a release failed, or that executed verdicts disagree."
    add = parser.add_argument
    add("versions", nargs="*", metavar="VERSION", help="1.8.1, 2.6, latest, nightly, '>=2.6', all")
    add("-o", "--out", type=Path, metavar="DIR", help="the record's folder")
    add(
        "--spec",
        metavar="NAME|FILE",
        help="the matrix (default: record, or with --under transforms)",
    )
    add(
        "--checks",
        action="append",
        metavar="NAME",
        help="all, none, or names such as values,backward (default: the matrix's, or all)",
    )
    add(
        "--under",
        action="append",
        metavar="NAME",
        help="add these transforms to recorded releases: all, or names such as compile,onnx",
    )
    add("--dtype", action="append", help="with --under: the dtypes (default: the matrix's)")
    add("--index", help="where torch comes from: a URL, a folder, or a build such as cu126")
    add(
        "--workers", default="auto", metavar="N|auto", help="how many probe at once (default: auto)"
    )
    add("--force", action="store_true", help="probe releases that are already recorded")
    add("--keep", action="store_true", help="keep the environments that it builds")
    add(
        "--merge",
        action="append",
        default=[],
        metavar="RESULTS",
        help="add the cells that these results executed on a GPU to their recorded releases",
    )
    add(
        "--correct",
        action="store_true",
        help="let them replace what any device executed before, and not only the same device",
    )


def run(args: argparse.Namespace) -> int:
    if not args.versions and not args.merge:
        raise InputError("name the releases to record, such as 2.6 or all, or give --merge")
    if args.correct and not args.merge:
        raise InputError("--correct needs --merge RESULTS")
    if args.dtype and not args.under:
        raise InputError("--dtype needs --under, since a release is recorded with all its dtypes")
    if args.under and (args.checks or not args.versions):
        raise InputError("--under adds only transforms, and needs a release, such as 2.14")
    record = Record(args.out.expanduser() if args.out else None)
    # Validate all input before the first download.
    versions = split_versions(",".join(args.versions)) if args.versions else []
    additions = {path: _device_results(path) for name in args.merge for path in locate(name)}
    _require_writable(record.folder)
    recorded = not versions or _record(versions, record, args)
    for path, results in additions.items():
        _require_recorded(path, results, record)
    corrections = Corrections(any_device=args.correct)
    agreed = [_add(path, results, record, corrections) for path, results in additions.items()]
    _renew_index(record)
    return 0 if recorded and all(agreed) else 1


def _renew_index(record: Record) -> None:
    """A look-up is right without it, but takes longer for each release that it lacks."""
    is_worth_it = (record.folder / INDEX).exists() or len(record.releases()) > _FEW_RELEASES
    if is_worth_it and not record.is_indexed():
        print(f"writing the index of {record.folder}, which keeps show and explain quick")
        with locked(record.folder / INDEX):
            write_index(record)


def _record(versions: list[str], record: Record, args: argparse.Namespace) -> bool:
    workers = UserText(args.workers, "--workers").parse(parse_workers)
    matrix = _matrix(args)
    probes_again = args.force or bool(args.under)
    done = [] if probes_again else [name for name in versions if is_whole(record, name)]
    if args.under:
        versions = [_recorded_release(name, record) for name in versions]
    requests = [
        matrix.with_packages(EnvRequest(name, args.index, for_record=True))
        for name in versions
        if name not in done
    ]
    with announcer(True, "recording") as say:
        plans, failed = plan_all(requests, say)
        for plan in plans:
            if not probes_again and is_whole(record, plan.release):
                done.append(plan.release)
                discard(plan)  # The run that recorded it may have been killed before cleanup.
        if args.force and not args.under and not args.index:
            losing = [
                it for it in plans if it.env.build not in versions and _loses_cuda(it, record)
            ]
            failed += [(it.release, _NO_CUDA.format(build=it.env.build)) for it in losing]
            plans = [it for it in plans if it not in losing]
        recorder = Recorder(record, matrix, say, args.keep, args.force, workers, bool(args.under))
        recorder.run([plan for plan in plans if plan.release not in done])
    done += recorder.recorded_meanwhile
    if done:
        print(f"already recorded: {', '.join(dict.fromkeys(done))} (--force probes again)")
    for release, path in recorder.stored.items():
        print(f"recorded {release} in {path}")
    for version, why in [*failed, *recorder.failed]:
        print(f"could not record {version}: {why}", file=sys.stderr)
    return not failed and not recorder.failed


def _loses_cuda(plan: EnvPlan, record: Record) -> bool:
    """pip's settings may offer a `+cpu` build, and that counts as the newer version."""
    if not plan.env.build.endswith("+cpu") or not is_whole(record, plan.release):
        return False
    return any("+cpu" not in it.torch for it in record.file(plan.release).environments)


def _matrix(args: argparse.Namespace) -> Matrix:
    matrix = load_matrix(args.spec or ("transforms" if args.under else "record"))
    if args.checks:
        matrix = replace(matrix, checks=parse_checks_option(args.checks))
    if args.under:
        matrix = replace(matrix, checks=(), under=parse_under_option(args.under))
    if args.dtype:
        names = [name for text in args.dtype for name in text.replace(",", " ").split()]
        matrix = replace(matrix, dtypes=tuple(dict.fromkeys(map(parse_dtype, names))))
    return matrix


def _recorded_release(name: str, record: Record) -> str:
    """`2.14` stands for the patch release that the record has, and not for the newest."""
    release = record.find(name)
    if not release:
        raise InputError(
            f"--under adds to a recorded release, and {name} is none; "
            f"first run: probe-matrix record {name}"
        )
    return release


def _require_writable(folder: Path) -> None:
    if folder.resolve().is_relative_to(PACKAGE):
        raise InputError(
            f"{folder} is part of the installed package, and its next upgrade would replace what "
            f"you record; copy that folder, and set {FOLDER_VARIABLE} to the copy"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}; choose with -o") from None


def _device_results(path: Path) -> Results:
    results = read_results(path)
    if not _releases(results):
        raise InputError(f"{path} has no verdict that was executed on a GPU or another device")
    return results


def _releases(results: Results) -> list[str]:
    found = (each.release for each in results.environments if accelerator_cells(results, each))
    return list(dict.fromkeys(found))


def _require_recorded(path: Path, results: Results, record: Record) -> None:
    for release in _releases(results):
        if release not in record.releases():
            raise InputError(
                f"{path} is from torch {release}, which is not recorded; "
                f"first run: probe-matrix record {release}"
            )


def _add(path: Path, results: Results, record: Record, corrections: Corrections) -> bool:
    agreed = True
    for release in _releases(results):
        with record.changing(release):
            recorded = record.load(release)
            cleared, corrected = corrections.make_room(recorded, results)
            merged = absorb(cleared, results)
            record.store(merged.results)
        sources = ["the record", *[str(path)] * len(results.environments)]
        for correction in corrected:
            print(correction_text(correction))
        for disagreement in merged.disagreements:
            print(disagreement_text(disagreement, sources))
        for conflict in merged.conflicts:
            print(conflict_text(conflict, sources))
        stored = {cell._replace(summaries=None) for cell in merged.results.cells}
        changed = len(stored.difference(recorded.cells))
        print(f"merged {path} into {release}: cells added or replaced {changed}")
        agreed = agreed and merged.agreed
    return agreed
