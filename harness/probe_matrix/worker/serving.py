"""Answers the controller: describes this build of torch, then probes one cell after another."""

from __future__ import annotations

import json
import platform
import sys
import time
from typing import IO, Any, Mapping, NamedTuple, Sequence

import torch

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import CellId
from probe_matrix.core.status import Fault
from probe_matrix.core.transforms import Transform
from probe_matrix.errors.cleanup import scrub
from probe_matrix.worker import compat, devices
from probe_matrix.worker.checker import Checker
from probe_matrix.worker.child_process import Limits
from probe_matrix.worker.compat import configure, import_for_meta, warm
from probe_matrix.worker.derivation import Deriver
from probe_matrix.worker.devices import DeviceReport
from probe_matrix.worker.discovery import python_schemas
from probe_matrix.worker.executor import PAUSES, Executor
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import ChildState, Death
from probe_matrix.worker.own_functions import read_own_functions
from probe_matrix.worker.prober import Prober
from probe_matrix.worker.sources import sources
from probe_matrix.worker.startup import send
from probe_matrix.worker.subclasses import import_subclass, torchao_version
from probe_matrix.worker.table import forget_tables
from probe_matrix.worker.transformer import Transformer, onnx_versions


def serve(requests: IO[bytes], answers: IO[bytes], scratch: str, imports: Sequence[str]) -> None:
    settings = json.loads(requests.readline())
    configure()
    schemas = compat.discover()
    recipe_index = RecipeIndex(settings["recipes"])
    if settings["python_calls"]:
        schemas.update(python_schemas(recipe_index, SchemaIndex(schemas)))
    planner = CallPlanner(recipe_index, SchemaIndex(schemas), torch.__version__)
    warm()
    isolator = Isolator(scratch, imports, private=(requests.fileno(), answers.fileno()))
    isolator.batch = settings["isolation"] == "batch"
    isolator.limits = Limits(settings["timeout"], settings["memory"])
    build = _describe(isolator, settings, bool(imports))
    isolator.absent = list(build["missing"])
    samples = read_own_functions(planner, isolator)
    recipe_index.samples.update(samples)
    executor = Executor(planner, isolator, build["default_engine"], settings["slot"])
    deriver = Deriver(planner, executor, isolator, settings["device_notes"])
    present = [device["type"] for device in build["devices"]]
    checks = [check for check in Check if check in settings["checks"]]
    checker = Checker(
        planner,
        isolator,
        checks,
        executor.engine_of,
        settings["slot"],
        bool(present),
        settings["keeps_summaries"],
    )
    under = [transform for transform in Transform if transform in settings["under"]]
    transformer = Transformer(planner, isolator, under, executor.engine_of, settings["slot"])
    if Transform.ONNX in under:
        build.update(onnx_versions())
    prober = Prober(planner, executor, deriver, checker, transformer, present, settings["derive"])
    code = sources(imports, settings["recipes"])
    send(answers, {**build, "schemas": schemas, "sources": code, "samples": samples})
    met: set[str] = set()
    for line in requests:
        cell_id = CellId(*json.loads(line))
        key = cell_id.target.key
        if (key.subclass or key.device) not in met:
            met.add(key.subclass or key.device)
            isolator.renew_server()
            _get_ready(key.device, isolator, settings["derive"])
            subclass = planner.subclass(key)
            if subclass and not import_subclass(subclass):
                import_for_meta()  # Subclasses import the same modules on first use.
                isolator.check_up()
        send(answers, prober.probe(cell_id).to_json())
        isolator.finish_probe()
        isolator.prepare()


def _get_ready(device: str, isolator: Isolator, derive: bool) -> None:
    """Does the setup that a device needs before its first cell."""
    if device == devices.LAZY and derive and devices.is_built(device):
        devices.start(device, 0)  # Until then its kernels are not in the dispatcher's table.
        forget_tables()
    if device in ("meta", devices.LAZY):  # The lazy backend gets its shapes from the Meta kernels.
        import_for_meta()
        isolator.check_up()


class _Inspection(NamedTuple):
    device: str
    slot: int

    def run(self, child: ChildState) -> DeviceReport:
        return devices.inspect(self.device, self.slot)


def _inspect(isolator: Isolator, inspection: _Inspection, has_imports: bool) -> DeviceReport:
    """A device may be busy for a moment, so a failure is tried again."""
    for pause in PAUSES:
        time.sleep(pause)
        answer = isolator.run_fresh(inspection)
        report = _report(answer, inspection.device)
        if report.details or report.is_absent:
            return report
        if isinstance(answer, Death) and answer.fault is Fault.HANG:
            break
    if has_imports and isolator.forks:
        # An imported module may have started the driver without torch noticing, so try spawning.
        isolator.forks = False
        report = _report(isolator.run_fresh(inspection), inspection.device)
        isolator.forks = not report.details
    return report


def _report(answer: DeviceReport | Death, device: str) -> DeviceReport:
    if isinstance(answer, Death):
        return DeviceReport(problem=f"{device}: {answer.message}")
    return answer


def _describe(isolator: Isolator, settings: Mapping[str, Any], has_imports: bool) -> dict[str, Any]:
    could_fork, checkup = isolator.forks, isolator.check_up()
    found, missing, absent = [], {}, []
    for device in [*devices.accelerators(), devices.LAZY]:
        if not devices.is_built(device):
            missing[device] = f"this build of torch has no {device} backend"
            continue
        if device == devices.LAZY or settings["derive"]:
            continue
        report = _inspect(isolator, _Inspection(device, settings["slot"]), has_imports)
        if report.details:
            found.append(report.details)
        else:
            missing[device] = scrub(report.problem)
        if report.is_absent:
            absent.append(device)
    engine = torch.backends.quantized.engine
    return {
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "platform": f"{sys.platform}-{platform.machine().lower()}",
        "torchao": torchao_version(),
        "cpu_capability": checkup.cpu_capability,
        "must_spawn": could_fork and not isolator.forks,
        "devices": found,
        "missing": missing,
        "has_cuda": devices.is_built("cuda"),
        "absent": absent,
        "vendor": compat.vendor_device(),
        "engines": compat.engines(),
        "default_engine": engine
        if engine in compat.engines()
        else next(iter(compat.engines()), None),
    }
