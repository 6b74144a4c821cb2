"""Building one environment with uv."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from probe_matrix.core.versions import major_minor
from probe_matrix.envs.cache import Manifest, require_room, room_needed, size_text
from probe_matrix.envs.catalog import OWN_CHOICES, compile_lock, locked_packages
from probe_matrix.envs.execstack import clear_executable_stacks
from probe_matrix.envs.indexes import UvOptions
from probe_matrix.envs.onnx_packages import onnx_requirements
from probe_matrix.envs.plan import EnvPlan
from probe_matrix.envs.pythons import how_to_get
from probe_matrix.envs.requests import TORCHAO, ProvisionError, package_name
from probe_matrix.envs.uv import run_uv, without_credentials
from probe_matrix.envs.uvconfig import uv_settings
from probe_matrix.envs.variables import isolated_variables

_IMPORT_CHECK = """
import json, platform, torch
from importlib.metadata import distributions
installed = {each.metadata["Name"]: each.version for each in distributions()}
print(json.dumps([installed, platform.python_version(), torch.__file__]))
"""
_IMPORT_SECONDS = 600
_LINES_SHOWN = 6


def ensure(plan: EnvPlan, say: Callable[[str], None], temporary: bool = False) -> Path:
    """Builds or reuses an environment, leases it until this process ends, and returns its Python.

    A temporary environment leaves nothing in uv's cache.
    """
    env = plan.env

    def tell(message: str) -> None:
        say(f"torch {env.build}: {message}")

    with env.locked(on_wait=lambda: tell("waiting for another run that is building it")):
        manifest = env.manifest()
        if manifest is None:
            _build_or_clear(plan, tell, temporary)
        elif manifest.sources != plan.sources:
            env.end_lease()
            if env.leased():
                raise ProvisionError(
                    "its local packages have changed, and another run is using its environment; "
                    "run again when that has ended"
                )
            tell("its local packages have changed, so it is built again")
            _build_or_clear(plan, tell, temporary and manifest.temporary)
        else:
            # An earlier probe-matrix may have built it, or the user may have added a package.
            clear_executable_stacks(env.folder)
            settings = plan.settings or manifest.settings
            reused = replace(
                manifest, settings=settings, temporary=manifest.temporary and temporary
            )
            if reused != manifest:
                env.seal(reused)
        env.lease()
    return env.python


def _build_or_clear(plan: EnvPlan, tell: Callable[[str], None], temporary: bool) -> None:
    if not plan.minors:
        raise ProvisionError("another run removed its environment just now; run again")
    plan.env.clear()
    try:
        plan.env.seal(_build(plan, tell, temporary))
    except BaseException:
        plan.env.clear()
        raise
    tell("ready")


def _build(plan: EnvPlan, tell: Callable[[str], None], temporary: bool) -> Manifest:
    build, folder = Version(plan.env.build), plan.env.folder
    source = plan.indexes.packages.plus(**plan.restrictions.pin_variables)
    if build.is_prerelease:
        source = source.plus("--prerelease=allow")  # A nightly's dependencies are nightlies too.
    if temporary:
        # Hard links survive the removal of this cache, and take no extra disk space.
        downloads = str(folder / "downloads")
        source = source.plus(UV_CACHE_DIR=downloads, UV_LINK_MODE="hardlink", UV_NO_CACHE=None)
    wanted = requirements(build, plan.minors[0], plan.packages)
    _create(plan, tell)
    # torch alone first: with some indexes, uv must unpack it just to learn its dependencies.
    _check_room(plan, wanted[:1], source.plus("--no-deps"))
    others = [it for it in wanted if package_name(it) != "torchao"]
    is_optional = "torchao" in plan.packages and others != wanted
    if is_optional and not compile_lock(wanted, plan.minors[0], source).ok:
        reminder = plan.restrictions.reminder
        tell(f"the index has no torchao that fits, so its keys will be not-built{reminder}")
        wanted = others
    onnx = onnx_requirements(major_minor(build), plan.packages) if plan.request.onnx else []
    if "onnx" in onnx:  # Without a wheel for this Python, uv would try to compile it.
        source = source.plus("--only-binary=onnx")
    if onnx and not compile_lock([*wanted, *onnx], plan.minors[0], source).ok:
        reminder = plan.restrictions.reminder
        tell(f"the index has no ONNX packages that fit, so onnx will be skipped{reminder}")
        onnx = []
    wanted = [*wanted, *onnx]
    # The checks compare many results with SciPy's, and say so where it is missing.
    with_scipy = wanted if "scipy" in map(package_name, wanted) else [*wanted, "scipy"]
    if not compile_lock(with_scipy, plan.minors[0], source).ok:
        with_scipy = wanted
    needed = _check_room(plan, with_scipy, source)
    tell(f"installing for Python 3.{plan.minors[0]}, about {size_text(needed)}")
    _install(plan, with_scipy, source, tell)
    shutil.rmtree(folder / "downloads", ignore_errors=True)
    clear_executable_stacks(folder)
    installed, python, torch_file = _check_import(plan)
    _check_versions(plan, wanted, installed)
    packages = [without_credentials(package) for package in (*plan.packages, *onnx)]
    index = plan.indexes.name
    return Manifest(
        python, index, packages, plan.settings, torch_file, temporary, sources=plan.sources
    )


def _create(plan: EnvPlan, tell: Callable[[str], None]) -> None:
    minor = plan.minors[0]
    python = plan.interpreter or f"cpython@3.{minor}"
    source = plan.indexes.transport
    if plan.interpreter is None:
        tell(f"Python 3.{minor} is not installed; asking uv for it")
        # No Python on PATH fits, and a broken shim there would stop uv.
        source = source.plus(PATH=os.devnull)
    command = ["venv", "--no-project", f"--python={python}", str(plan.env.folder)]
    reply = run_uv(command, source.variables)
    if reply.ok:
        return
    if plan.interpreter:
        raise ProvisionError(f"cannot make a virtual environment:\n{reply.complaint}")
    needed = " or ".join(f"3.{each}" for each in plan.minors)
    raise ProvisionError(
        f"it needs Python {needed}, which is not installed and which uv could not download; "
        f"{how_to_get(minor)}, or put python3.{minor} on PATH\n{reply.complaint}"
    )


def _check_room(plan: EnvPlan, wanted: list[str], source: UvOptions) -> int:
    reply = compile_lock(wanted, plan.minors[0], source)
    if not reply.ok:
        raise ProvisionError(
            f"its packages cannot be resolved:\n{reply.complaint}{plan.restrictions.reminder}"
        )
    needed = room_needed(locked_packages(reply))
    uv_cache = run_uv(["cache", "dir"], source.variables).output.strip()
    require_room(needed, [plan.env.folder.parent, Path(uv_cache or plan.env.folder)])
    return needed


def _install(
    plan: EnvPlan, wanted: list[str], source: UvOptions, tell: Callable[[str], None]
) -> None:
    def watch(line: str) -> None:
        if line.startswith(("Downloading ", "Building ")):
            tell(line[0].lower() + line[1:])

    command = ["pip", "install", f"--python={plan.env.python}", *_destination(plan.env.folder)]
    command += [f"--python-version=3.{plan.minors[0]}", *OWN_CHOICES, *source.arguments]
    command += ["--", *wanted]
    reply = run_uv(command, source.variables, watch=watch)
    if not reply.ok:
        raise ProvisionError(f"the install failed:\n{reply.complaint}{plan.restrictions.reminder}")


def _destination(folder: Path) -> list[str]:
    """uv has no switch that undoes `[pip] target` or `prefix`, so they get another value."""
    if uv_settings("target"):
        return [f"--target={next(folder.rglob('site-packages'))}"]
    return [f"--prefix={folder}"] if uv_settings("prefix") else []


def _check_import(plan: EnvPlan) -> tuple[dict[str, str], str, str]:
    """The versions of the packages and of Python, and where torch is.

    An install can succeed and still not import.
    """
    try:
        reply = subprocess.run(
            [plan.env.python, "-I", "-c", _IMPORT_CHECK],
            env=isolated_variables(plan.env.folder),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_IMPORT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProvisionError(f"torch installs but cannot be imported: {error}") from error
    if reply.returncode:
        tail = "\n".join(reply.stderr.strip().splitlines()[-_LINES_SHOWN:])
        why = tail or f"Python ended with code {reply.returncode}"
        raise ProvisionError(
            f"torch installs but cannot be imported:\n{why}{plan.restrictions.reminder}"
        )
    installed, python, torch_file = json.loads(reply.stdout.strip().splitlines()[-1])
    torch_file = os.path.relpath(os.path.realpath(torch_file), plan.env.folder.resolve())
    return installed, python, torch_file


def _check_versions(plan: EnvPlan, wanted: list[str], installed: dict[str, str]) -> None:
    """An override or an exclusion makes uv install something else, and report success."""
    versions = {canonicalize_name(name): version for name, version in installed.items()}
    for requirement in map(Requirement, filter(package_name, wanted)):
        if requirement.marker:
            continue  # It may not be meant for this Python.
        version = versions.get(canonicalize_name(requirement.name))
        if requirement.name == "torch" and version == plan.release:
            continue  # Some wheels have a label such as `+cpu` only in their file's name.
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            got = f"{requirement.name} {version}" if version else f"no {requirement.name}"
            raise ProvisionError(
                f"it needs {requirement.name}{requirement.specifier}, but uv installed {got}"
                f"{plan.restrictions.reminder}"
            )


def requirements(build: Version, python_minor: int, packages: Sequence[str]) -> list[str]:
    """Everything to install, torch first. A package that the user names replaces our pin."""
    companions = {"numpy": _numpy(major_minor(build), python_minor)}
    if major_minor(build) < (2, 2):
        # These releases import `pkg_resources.packaging`, which setuptools 70 removed.
        companions["setuptools"] = "setuptools<70"
    if "torchao" in packages and major_minor(build) <= max(TORCHAO):  # It was given no version.
        packages = [it for it in packages if it != "torchao"]
        if major_minor(build) in TORCHAO:
            companions["torchao"] = f"torchao=={TORCHAO[major_minor(build)]}"
    named = set(map(package_name, packages))
    ours = [requirement for name, requirement in companions.items() if name not in named]
    # `==2.6.0` would also match `2.6.0+cpu`, from whichever index has one.
    return [f"torch==={build}", *ours, *packages]


def _numpy(release: tuple[int, int], python_minor: int) -> str:
    if python_minor == 8 or release < (2, 0):
        return "numpy<1.24"  # 1.24 removed aliases such as `np.object`.
    return "numpy<2" if release < (2, 3) else "numpy"  # Built against NumPy 1's ABI until then.
