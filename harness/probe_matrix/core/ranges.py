"""Reads the releases and ranges that people type: `1.8.1`, `2.6`, `latest`, `>=2.6,<2.9`.

This is the only reader of them, so that a text means the same in a rule, in a request for an
environment and in a look-up. A number without its patch stands for all of its patches, as a bound
too: `<=2.1` includes 2.1.2, where pip would stop at 2.1.0.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from probe_matrix.core.usage_error import InputError, nearest

if TYPE_CHECKING:
    from packaging.specifiers import Specifier

_CLAUSE = r"(===|==|!=|~=|<=|>=|<|>|=|)v?([0-9][0-9a-z.*+]*)"
_SERIES = r"([0-9]+(?:\.[0-9]+)?)(\.[*x])?"
_EQUALS = ("", "=", "==", "===")
_MAX_LENGTH = 200


class VersionForm(Enum):
    """What was typed. The comments say which releases it selects, where one has to be chosen."""

    EXACT = auto()  # 1.8.1, 2.6.0+cpu, 2.17.0.dev20261224
    SERIES = auto()  # 2.6: its last patch
    LATEST = auto()
    NIGHTLY = auto()
    RANGE = auto()  # The last patch of each minor release in it.


_WORDS = {
    "latest": VersionForm.LATEST,
    "newest": VersionForm.LATEST,
    "nightly": VersionForm.NIGHTLY,
    "all": VersionForm.RANGE,
}


class Bound(NamedTuple):
    operator: str
    version: Version
    is_series: bool = False  # As in `==2.6.*`.

    def __str__(self) -> str:
        """The bound as pip and uv read it."""
        return f"{self.operator}{self.version}{'.*' if self.is_series else ''}"

    def holds(self, build: Version) -> bool:
        if self.operator == "==" and self.is_series:
            numbers = self.version.release
            return build.epoch == 0 and (*build.release, 0)[: len(numbers)] == numbers
        # A nightly or a vendor's build counts as the release whose number it carries, unless the
        # bound itself names such a build.
        names_a_release = str(self.version) == self.version.base_version
        compared = build.base_version if names_a_release else build
        return _specifier(str(self)).contains(compared, prereleases=True)


class ReleaseRange(NamedTuple):
    text: str
    form: VersionForm
    bounds: tuple[Bound, ...] = ()

    @property
    def named(self) -> Version | None:
        """The number of one release or series."""
        is_number = self.form in (VersionForm.EXACT, VersionForm.SERIES)
        return self.bounds[0].version if is_number else None

    def covers(self, build: Version) -> bool:
        """Whether the build is one of these. `latest` covers all, and leaves the choice open."""
        if self.form is VersionForm.NIGHTLY:
            return build.is_devrelease
        return all(bound.holds(build) for bound in self.bounds)


def parse_ranges(text: str) -> list[ReleaseRange]:
    """The releases and ranges in a list. A comma also joins the two ends of a range."""
    joined = re.sub(r"([<>=])\s+", r"\1", re.sub(r"(?i)\b(?:py)?torch\s+(?=\S)", "", text))
    groups: list[list[str]] = []
    for word in re.findall(r"[^,\s]+", joined):
        if groups and _continues(groups[-1], word):
            groups[-1].append(word)
        else:
            groups.append([word])
    if not groups:
        raise _malformed(text)
    return list(dict.fromkeys(map(_range, groups)))


def parse_range(text: str) -> ReleaseRange:
    first, *others = parse_ranges(text)
    if others:
        raise InputError(f"{text!r} is a list; name one torch release")
    return first


def _range(words: list[str]) -> ReleaseRange:
    text = ",".join(words)
    names = [_tidy(word) for word in words]
    if len(text) > _MAX_LENGTH:
        raise _malformed(text[:_MAX_LENGTH])
    if len(names) == 1 and names[0] in _WORDS:
        return ReleaseRange(text, _WORDS[names[0]])
    try:
        bounds = tuple(_bound(name) for name in names if name != "all")
    except ValueError:
        raise _malformed(text) from None
    if len(names) > 1 or bounds[0].operator != "==":
        return ReleaseRange(text, VersionForm.RANGE, bounds)
    if bounds[0].is_series and len(bounds[0].version.release) == 1 and names[0][-1] in "*x":
        return ReleaseRange(text, VersionForm.RANGE, bounds)  # `2.*` spans the minor releases.
    form = VersionForm.SERIES if bounds[0].is_series else VersionForm.EXACT
    return ReleaseRange(text, form, bounds)


def _specifier(text: str) -> Specifier:
    from packaging.specifiers import Specifier  # It is slow to load, and most look-ups need none.

    return Specifier(text)


def _tidy(word: str) -> str:
    return re.sub(r"^(?:py)?torch-?", "", word.strip("'\"").lower())


def _bound(name: str) -> Bound:
    """Raises `ValueError`, as `packaging` does, for anything that is not one."""
    clause = re.fullmatch(_CLAUSE, name)
    if clause is None:
        raise ValueError(name)
    operator = "==" if clause[1] in _EQUALS else clause[1]
    series = re.fullmatch(_SERIES, clause[2])
    if operator in ("==", "!="):
        return Bound(operator, Version(series[1] if series else clause[2]), bool(series))
    version = Version(clause[2])
    _specifier(f"{operator}{version}")  # It rejects `~=2` and `>=2.6.0+cpu`.
    if series and operator in ("<=", ">"):
        *leading, last = version.release
        following = Version(".".join(map(str, (*leading, last + 1))))
        return Bound("<" if operator == "<=" else ">=", following)
    return Bound(operator, version)


def _continues(group: list[str], word: str) -> bool:
    """Whether `word` narrows the range in `group`, rather than starting another."""
    names, name = [_tidy(it) for it in group], _tidy(word)
    sign, signs = name[:1], {it[:1] for it in names}
    if sign not in ("<", ">", "!") or (sign != "!" and sign in signs):
        return False
    if series := re.fullmatch(r"=*v?([0-9.]+)\.[*x]", names[0]):
        # `==2.*,<2.9` is one range, and `1.8.*,>=2.6` two.
        numbers = _numbers(series[1])
        return _numbers(name)[: len(numbers)] == numbers
    if names[0] != "all" and not signs <= set("<>!~"):
        return False
    # `<1.6,>=2.6` is two ranges, and `<2.9,>=2.6` one.
    uppers = [_numbers(it) for it in names if it.startswith("<")]
    return sign == "!" or not uppers or _numbers(name) <= uppers[0]


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]+", name[:_MAX_LENGTH])]


def _malformed(text: str) -> InputError:
    close = nearest(text, _WORDS, 1)
    hint = f"did you mean {close[0]}?" if close else "write 1.8.1, 2.6, latest, nightly or >=2.6"
    return InputError(f"{text!r} is not a torch release or a range of them; {hint}")
