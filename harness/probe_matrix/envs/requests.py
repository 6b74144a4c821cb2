"""What a person may ask of an environment: a release or a range, an index and extra packages."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from probe_matrix.core.ranges import ReleaseRange, parse_range, parse_ranges
from probe_matrix.core.ranges import VersionForm as VersionForm
from probe_matrix.core.usage_error import InputError

OLDEST = Version("1.4")
# The torchao that was built for each torch. Later releases take the newest, and earlier ones none.
TORCHAO = {
    (2, 5): "0.7.0",
    (2, 6): "0.9.0",
    (2, 7): "0.12.0",
    (2, 8): "0.13.0",
    (2, 9): "0.15.0",
    (2, 10): "0.16.0",
    (2, 11): "0.17.0",
}


class ProvisionError(InputError):
    """The request was valid, but the index, a Python, the disk or the install failed."""


@dataclass(frozen=True)
class EnvRequest:
    version: str
    index: str | None = None  # Where torch comes from: a URL, a folder, or `cpu`, `cu126`, ...
    packages: tuple[str, ...] = ()
    python: str | None = None  # A minor version such as `3.11`, or an interpreter's path.
    onnx: bool = False  # Whether to add the ONNX packages that fit the release, if there are any.
    for_record: bool = False  # Whether to prefer the Python that the shipped record was made with.

    def __post_init__(self) -> None:
        parse_version(self.version)
        if "torch" in map(package_name, self.packages):
            raise InputError("torch cannot be an extra package: the release decides its version")

    @property
    def wanted(self) -> VersionRequest:
        return parse_version(self.version)


def with_torchao(request: EnvRequest) -> EnvRequest:
    """Adds torchao, unless the request has it or names a release that is older than torchao."""
    named = parse_range(request.version).named
    if named and _is_before(named, min(TORCHAO)):
        return request
    if "torchao" in map(package_name, request.packages):
        return request
    return replace(request, packages=(*request.packages, "torchao"))


@dataclass(frozen=True)
class VersionRequest:
    """A release or a range, as it is asked of a package index."""

    form: VersionForm
    specifier: SpecifierSet
    exact: Version | None = None

    @property
    def prerelease(self) -> bool:
        return self.form is VersionForm.NIGHTLY or (
            self.exact is not None and self.exact.is_prerelease
        )

    def admits(self, version: Version) -> bool:
        return self.specifier.contains(version, prereleases=self.prerelease)


def parse_version(text: str) -> VersionRequest:
    """Parses one release or range. uv gets only the parsed specifier, never the user's text."""
    wanted = _supported(parse_range(text))
    bounds = SpecifierSet(",".join(map(str, wanted.bounds)))
    if wanted.form is VersionForm.EXACT:
        return VersionRequest(wanted.form, bounds, wanted.named)
    return VersionRequest(wanted.form, bounds & f">={OLDEST}")


def split_versions(text: str) -> list[str]:
    """The text of each release and range in a list."""
    return [_supported(wanted).text for wanted in parse_ranges(text)]


def _supported(wanted: ReleaseRange) -> ReleaseRange:
    if wanted.named and _is_before(wanted.named, OLDEST.release):
        raise InputError(
            f"torch {wanted.named} is too old: the oldest that can be probed is {OLDEST}.0"
        )
    return wanted


def _is_before(named: Version, minor: tuple[int, ...]) -> bool:
    """Whether a release, or all of a series such as `1`, comes before a minor release."""
    return named.release[:2] < minor[: len(named.release)]


def package_name(package: str) -> str | None:
    """The project that a requirement names; None for the path of a wheel or a source folder."""
    if re.match(r"[.~/\\]|[A-Za-z]:[/\\]", package) or re.fullmatch(r"[^@]*\.whl", package):
        if not Path(package).expanduser().exists():
            raise InputError(f"the extra package {package!r} does not exist")
        return None
    try:
        return canonicalize_name(Requirement(package).name)
    except InvalidRequirement:
        raise InputError(
            f"{package!r} is not a package; write torchvision, numpy<2 or ./path"
        ) from None
