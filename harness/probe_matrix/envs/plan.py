"""Plans the environments for a request, and queries the package index only when necessary."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.cache import EnvFolder, cache_root, env_folders
from probe_matrix.envs.catalog import IndexCatalog, OfferedRelease
from probe_matrix.envs.indexes import Indexes, indexes_for
from probe_matrix.envs.pythons import OLDEST_MINOR, chosen_python, installed_pythons
from probe_matrix.envs.requests import OLDEST, EnvRequest, ProvisionError, VersionForm, package_name
from probe_matrix.envs.restrictions import Restrictions, listing, user_restrictions
from probe_matrix.envs.sources import sources_digest

NIGHTLY_INDEX = "PROBE_MATRIX_NIGHTLY_INDEX"
# A release may need a Python newer than any that is installed, and the user must be told so.
_PYTHONS_AHEAD = 2
# The record takes Python 3.11 from the first torch that fully supports it. An older Python would
# hold NumPy, SciPy and the ONNX packages back, and with them the results.
_RECORD_MINOR, _RECORD_MINOR_FROM = 11, Version("2.1")


class HiddenRelease(ProvisionError):
    """The user's own settings for uv keep the release out."""


@dataclass(frozen=True)
class EnvPlan:
    """One environment, and how to build it if it is not there."""

    request: EnvRequest  # For this one build.
    env: EnvFolder
    indexes: Indexes
    packages: tuple[str, ...]
    restrictions: Restrictions
    sources: str  # A digest of the local files that go into it, as they are now.
    minors: tuple[int, ...] = ()  # The versions of Python that it could have, the chosen one first.
    interpreter: Path | None = None  # None where uv has to download one.
    # A digest of the index settings under which the release resolved to this build. Empty if the
    # request named the build, or the index was not asked.
    settings: str = ""

    @property
    def release(self) -> str:
        return self.env.release


class EnvPlanner:
    def __init__(self, request: EnvRequest, say: Callable[[str], None]) -> None:
        self._request, self._wanted, self._say = request, request.wanted, say
        nightly = os.environ.get(NIGHTLY_INDEX) if self._is_nightly() else None
        self._indexes = indexes_for(request.index or nightly or None)
        self._packages = tuple(sorted(set(map(_anchored, request.packages))))
        self._chosen = chosen_python(request.python) if request.python else None
        names_build = self._wanted.exact is not None and self._wanted.exact.local is not None
        self._settings = "" if names_build else _digest(self._indexes.settings)
        self._restrictions = user_restrictions()
        identity = (self._indexes.name, self._packages, self._chosen, *self._restrictions.identity)
        self._digest = _digest(repr(identity) + ("onnx" if request.onnx else ""))

    def plans(self) -> list[EnvPlan]:
        """The plans, oldest release first. Raises InputError if the index has no such release."""
        built = self._built()
        if self._wanted.form is VersionForm.EXACT:
            same = [plan for plan, built_under in built if self._settings in ("", built_under)]
            if same:
                return same[-1:]
        try:
            return [self._plan_for(release) for release in self._allowed_releases()]
        except HiddenRelease:
            raise
        except ProvisionError:
            # Do not use a cached build for `latest` or a range: it may be out of date.
            if not built or self._wanted.form not in (VersionForm.EXACT, VersionForm.SERIES):
                raise
            plan = built[-1][0]
            self._say(
                f"torch {self._request.version}: cannot read the index; using {plan.env.build}"
            )
            return [plan]

    def _plan_for(self, release: OfferedRelease) -> EnvPlan:
        """Plans with the oldest usable Python, as support for the newest is often a preview."""
        preferred = None
        if self._request.for_record and release.version >= _RECORD_MINOR_FROM:
            preferred = _RECORD_MINOR
        minors = sorted(
            release.builds,
            key=lambda minor: (minor not in self._pythons, minor != preferred, minor),
        )
        env = EnvFolder(cache_root(), str(release.builds[minors[0]]), self._digest)
        interpreter = self._pythons.get(minors[0])
        plan = self._plan_at(env)
        return replace(plan, minors=tuple(minors), interpreter=interpreter, settings=self._settings)

    def _plan_at(self, env: EnvFolder) -> EnvPlan:
        pinned = replace(self._request, version=env.build)
        sources = sources_digest(env.build, self._indexes.name, self._packages)
        return EnvPlan(pinned, env, self._indexes, self._packages, self._restrictions, sources)

    @cached_property
    def catalog(self) -> IndexCatalog:
        """Also lists the releases that the user's cutoff hides. Nothing is installed from it."""
        source = self._indexes.torch
        if self._restrictions.cutoffs_on_torch:
            source = source.plus("--exclude-newer-package=torch=false")
        return IndexCatalog(source, self._minors())

    def _minors(self) -> list[int]:
        if self._chosen:
            return [self._chosen[0]]
        newest = max([sys.version_info.minor, *self._pythons]) + _PYTHONS_AHEAD
        return list(range(OLDEST_MINOR, newest + 1))

    @cached_property
    def _pythons(self) -> dict[int, Path]:
        if self._chosen and self._chosen[1]:
            return {self._chosen[0]: self._chosen[1]}
        return installed_pythons()

    def _is_nightly(self) -> bool:
        exact = self._wanted.exact
        return self._wanted.form is VersionForm.NIGHTLY or (
            exact is not None and exact.is_devrelease
        )

    def _built(self) -> list[tuple[EnvPlan, str]]:
        """The built environments that fit the request, oldest first, with their index settings."""
        fitting = [env for env in env_folders(cache_root()) if env.digest == self._digest]
        built = []
        for env in sorted(fitting, key=lambda env: Version(env.build)):
            if self._wanted.admits(Version(env.build)) and (manifest := env.manifest()):
                plan = self._plan_at(env)
                if manifest.sources == plan.sources:
                    built.append((plan, manifest.settings))
        return built

    def _allowed_releases(self) -> list[OfferedRelease]:
        """The releases that the user's settings let in. Says so if those may not be the newest."""
        version = self._request.version
        offered = self._releases()
        pins = self._restrictions.pins_on_torch
        if pins and self._wanted.form is not VersionForm.EXACT:
            self._say(
                f"torch {version}: {listing(pins)} limits which releases uv sees, and may hide "
                f"others; using {_builds(offered)}"
            )
        cutoffs = self._restrictions.cutoffs_on_torch
        if not cutoffs:
            return offered
        allowed = self._matching(IndexCatalog(self._indexes.torch, self._minors()))
        allowed_builds = {release.best_build for release in allowed}
        hidden = [release for release in offered if release.best_build not in allowed_builds]
        if not hidden:
            return allowed
        why = (
            f"{listing(cutoffs)} hides {_builds(hidden)} (too new, or the index gives no "
            "upload time)"
        )
        if not allowed:
            raise HiddenRelease(
                f"{why}; to let torch in, give uv `exclude-newer-package = {{ torch = false }}`"
            )
        self._say(f"torch {version}: {why}; using {_builds(allowed)}")
        return allowed

    def _releases(self) -> list[OfferedRelease]:
        if releases := self._matching(self.catalog):
            return releases
        if pins := self._restrictions.pins_on_torch:
            raise HiddenRelease(
                f"{listing(pins)} limits which releases uv sees, and none of those matches; run in "
                "another folder, or name other settings with UV_CONFIG_FILE"
            )
        if self._wanted.form is VersionForm.NIGHTLY:
            raise ProvisionError(
                f"the index has no nightly build; set {NIGHTLY_INDEX} to the address of one that "
                "has, or give this release an `index` in the matrix"
            )
        raise self._missing()

    def _matching(self, catalog: IndexCatalog) -> list[OfferedRelease]:
        wanted = self._wanted
        if wanted.form is VersionForm.RANGE:
            return catalog.last_patches(wanted.specifier)
        newest = catalog.newest(wanted.specifier, wanted.prerelease)
        if newest is None:
            return []
        if wanted.form is VersionForm.NIGHTLY and not newest.version.is_devrelease:
            return []
        return [newest]

    def _missing(self) -> InputError:
        version, reason = self._request.version, self.catalog.complaint
        if self._chosen:
            wider = EnvPlanner(EnvRequest(version, self._request.index), self._say)._releases()[-1]
            return ProvisionError(
                f"torch {wider.version} has no wheel for Python 3.{self._chosen[0]}, only for "
                + ", ".join(f"3.{minor}" for minor in wider.builds)
            )
        if self._wanted.form is not VersionForm.RANGE and "has no wheels" in " ".join(
            reason.split()
        ):
            return ProvisionError(f"it has no wheel for this platform:\n{reason}")
        newest = self.catalog.newest(SpecifierSet(f">={OLDEST}"))
        if newest is None:
            return ProvisionError(f"the index has no release of torch for this machine:\n{reason}")
        near = self.catalog.around(self._highest_named())
        return InputError(
            f"no torch release matches {version!r}; the nearest: {', '.join(map(str, near))}"
        )

    def _highest_named(self) -> Version:
        """The version to suggest releases around: the highest one that the request names."""
        bounds = [Version(clause.version.removesuffix(".*")) for clause in self._wanted.specifier]
        return max((bound for bound in bounds if bound != OLDEST), default=OLDEST)


def _builds(releases: list[OfferedRelease]) -> str:
    return ", ".join(str(release.best_build) for release in releases)


def _anchored(package: str) -> str:
    """Makes a path absolute, so that it means the same from every working directory."""
    return package.strip() if package_name(package) else str(Path(package).expanduser().resolve())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
