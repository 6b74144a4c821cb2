"""constraints.txt fixes all that the Makefile installs, so that no new release breaks a clone."""

import os
import re
import shlex
import shutil
import subprocess
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from probe_matrix.envs.uvconfig import parse_toml
from support.runs import ROOT

LINES = (ROOT / "constraints.txt").read_text().splitlines()
PINS = [Requirement(line) for line in LINES if not line.startswith("#")]
PLATFORMS = {
    "linux": {"sys_platform": "linux", "os_name": "posix", "platform_machine": "x86_64"},
    "macos": {"sys_platform": "darwin", "os_name": "posix", "platform_machine": "arm64"},
    "windows": {"sys_platform": "win32", "os_name": "nt", "platform_machine": "AMD64"},
}
needs_make = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def applies(requirement, machine):
    return requirement.marker is None or requirement.marker.evaluate(machine)


def unmet(requirements, machine):
    """The requirements that do not have exactly one locked version, which they admit."""
    missing = []
    for requirement in requirements:
        fits = [
            version in requirement.specifier for version in locked_versions(requirement, machine)
        ]
        if fits != [True]:
            missing.append(str(requirement))
    return missing


def locked_versions(requirement, machine):
    name = canonicalize_name(requirement.name)
    pins = [pin for pin in PINS if pin.name == name and applies(pin, machine)]
    return [specifier.version for pin in pins for specifier in pin.specifier]


def pip_installs(target, folder, **variables):
    """The arguments of each `pip install` that the target would run in a fresh clone."""
    # Under `make test`, make's own variables would pass that run's settings down.
    environment = {"PATH": os.environ["PATH"], **variables}
    command = ["make", "--dry-run", target, f"VENV={folder}"]
    script = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    return [shlex.split(found) for found in re.findall(r"pip install (.*)", script)]


def test_every_line_is_one_version_and_names_no_host():
    exact = re.compile(r"[a-z0-9-]+==[0-9][0-9a-z.]*( ; .+)?|#.*")
    assert [line for line in LINES if "://" in line or not exact.fullmatch(line)] == []


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_it_covers_the_requirements_of_pyproject(python, platform):
    project = parse_toml((ROOT / "pyproject.toml").read_text())
    texts = project["build-system"]["requires"] + project["project"]["dependencies"]
    for extra in project["project"]["optional-dependencies"].values():
        texts += extra
    machine = {"python_version": python, "python_full_version": f"{python}.0"} | PLATFORMS[platform]
    required = [each for each in map(Requirement, texts) if applies(each, machine)]
    assert unmet(required, machine) == [], "run `make lock`"


def test_it_covers_what_the_locked_packages_need_in_turn():
    """Only a package that is installed in its locked version can say what that version needs."""
    required = []
    for package in metadata.distributions():
        if [package.version] == locked_versions(Requirement(package.name), {}):
            needs = map(Requirement, package.requires or ())
            required += [each for each in needs if applies(each, {"extra": ""})]
    if not required:
        pytest.skip("this environment was not installed from constraints.txt")
    assert unmet(required, {}) == [], "run `make lock`"


@needs_make
@pytest.mark.parametrize("target", ["matrix", "test", "gpu", "bench"])
def test_make_installs_the_locked_versions(target, tmp_path):
    installs = pip_installs(target, tmp_path)
    assert {tuple(each[:2]) for each in installs} == {("--constraint", "constraints.txt")}
    # An isolated build would fetch the newest backend.
    backend, project = installs[:2]
    assert "hatchling" in backend
    assert "--no-build-isolation" in project


@needs_make
def test_a_gpu_runner_can_choose_other_versions(tmp_path):
    mine = tmp_path / "mine.txt"
    mine.write_text("torch==2.6.0")
    own = pip_installs("gpu", tmp_path, CONSTRAINTS=str(mine))
    assert {tuple(each[:2]) for each in own} == {("--constraint", str(mine))}
    newest = pip_installs("gpu", tmp_path, CONSTRAINTS="")
    assert ["--constraint" in each for each in newest] == [False, False]
