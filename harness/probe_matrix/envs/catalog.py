"""Which builds of torch an index offers this machine.

uv cannot list an index, but it can name the newest version that fits a requirement and a Python,
without downloading it. Asking again below each answer gives the list, under all of the user's
own settings for mirrors, credentials and certificates.
"""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from probe_matrix.core.versions import major_minor
from probe_matrix.envs.indexes import UvOptions
from probe_matrix.envs.requests import OLDEST, ProvisionError
from probe_matrix.envs.uv import Reply, run_uv
from probe_matrix.envs.uvconfig import parse_toml

# These take the place of settings that only make sense for the user's own environment.
OWN_CHOICES = (
    "--no-sources",
    "--no-system",
    "--no-all-extras",
    "--deps",
    "--resolution=highest",
    "--only-binary=torch",
)
# uv also says "No solution found" after these errors, when it could not read the index.
_INDEX_UNREADABLE = re.compile(
    r"network was disabled|not found in the cache|could not be queried|\b40[13] [A-Z]", re.I
)


@dataclass(frozen=True)
class OfferedRelease:
    version: Version  # Without the label of a build, such as `+cpu`.
    builds: dict[int, Version]  # By the minor version of Python, ascending.

    @property
    def best_build(self) -> Version:
        return max(self.builds.values())


class IndexCatalog:
    def __init__(self, source: UvOptions, minors: Sequence[int]) -> None:
        self._source = source
        self.minors = sorted(minors)
        self._answers: dict[tuple[str, int, bool], Version | None] = {}
        self.complaint = ""  # uv's reason for the last answer of None.

    def build_for(self, minor: int, specifier: SpecifierSet, prerelease: bool) -> Version | None:
        """The newest build in `specifier` that has a wheel for this Python on this platform."""
        question = (str(specifier), minor, prerelease)
        if question not in self._answers:
            self._answers[question] = self._ask(*question)
        return self._answers[question]

    def newest(self, specifier: SpecifierSet, prerelease: bool = False) -> OfferedRelease | None:
        found = [(minor, self.build_for(minor, specifier, prerelease)) for minor in self.minors]
        releases = _gather((minor, build) for minor, build in found if build)
        return releases[-1] if releases else None

    def last_patches(self, specifier: SpecifierSet) -> list[OfferedRelease]:
        """The last patch of each minor release, ascending."""
        found = [(minor, build) for minor in self.minors for build in self._walk(minor, specifier)]
        return list({major_minor(release.version): release for release in _gather(found)}.values())

    def patches(self, specifier: SpecifierSet) -> list[OfferedRelease]:
        """Every release, ascending."""
        releases: list[OfferedRelease] = []
        while release := self.newest(specifier):
            releases.insert(0, release)
            specifier &= f"<{release.version}"
        return releases

    def around(self, version: Version) -> list[Version]:
        """The real releases nearest to one that is not there."""
        supported = SpecifierSet(f">={OLDEST}")
        series = supported & f"=={version.major}.{version.minor}.*"
        if siblings := self.patches(series):
            return [release.version for release in siblings]
        below = self.newest(supported & f"<{version.base_version}")
        before = below and self.newest(supported & "<{}.{}".format(*major_minor(below.version)))
        following = (f"{version.major}.{version.minor + 1}", f"{version.major + 1}.0")
        above = (self.newest(supported & f"=={minor}.*") for minor in following)
        near = [release for release in (before, below, next(filter(None, above), None)) if release]
        return [release.version for release in near or self.last_patches(supported)[:2]]

    def _walk(self, minor: int, specifier: SpecifierSet) -> Iterator[Version]:
        remaining = specifier
        while build := self.build_for(minor, remaining, False):
            yield build
            remaining = specifier & f"<{build.major}.{build.minor}"

    def _ask(self, specifier: str, minor: int, prerelease: bool) -> Version | None:
        options = ["--no-deps", f"--prerelease={'allow' if prerelease else 'disallow'}"]
        reply = compile_lock([f"torch{specifier}"], minor, self._source.plus(*options))
        if reply.ok:
            return _torch_in(reply, SpecifierSet(specifier), prerelease)
        if "No solution found" not in reply.log or _INDEX_UNREADABLE.search(reply.log):
            raise ProvisionError(f"cannot read the package index:\n{reply.complaint}")
        self.complaint = reply.complaint
        return None


def compile_lock(requirements: Sequence[str], minor: int, source: UvOptions) -> Reply:
    """Resolves for a Python that need not be installed. The output is a pylock.toml."""
    command = ["pip", "compile", "-", "--format=pylock.toml", "--no-header"]
    # Naming an interpreter keeps uv from searching for one, or downloading it.
    command += [f"--python={sys.executable}", f"--python-version=3.{minor}", "--no-universal"]
    command += [*OWN_CHOICES, *source.arguments]
    with tempfile.TemporaryDirectory() as folder:
        # Without a file of ours, uv would overwrite the user's `[pip] output-file`.
        command.append(f"--output-file={Path(folder, 'pylock.toml')}")
        return run_uv(command, source.variables, stdin="\n".join(requirements))


def locked_packages(reply: Reply) -> list[dict[str, Any]]:
    return list(parse_toml(reply.output).get("packages", ()))


def _torch_in(reply: Reply, specifier: SpecifierSet, prerelease: bool) -> Version | None:
    """None if the user's settings took torch out, or put in one that was not asked for."""
    for package in locked_packages(reply):
        if package["name"] == "torch" and specifier.contains(package["version"], prerelease):
            return Version(package["version"])
    return None


def _gather(found: Iterable[tuple[int, Version]]) -> list[OfferedRelease]:
    builds: dict[Version, dict[int, Version]] = {}
    for minor, build in found:
        builds.setdefault(Version(build.public), {})[minor] = build
    return [OfferedRelease(version, builds[version]) for version in sorted(builds)]
