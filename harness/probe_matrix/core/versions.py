"""Release numbers: their order, and which of the known ones a person means."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import pairwise
from typing import Iterable, Sequence

from packaging.version import VERSION_PATTERN, Version

from probe_matrix.core.ranges import ReleaseRange, VersionForm, parse_range, parse_ranges
from probe_matrix.core.usage_error import InputError

_FULL_NUMBER = re.compile(r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}")  # The commonest, and quickly read.
_LAST_MINOR = {1: 13}


@lru_cache(maxsize=4096)
def version_of(release: str) -> Version:
    """The version that a text starts with, as in a vendor's `2.1.0.nv23`, or else 0."""
    if _FULL_NUMBER.fullmatch(release):
        return Version(release)
    found = re.match(VERSION_PATTERN, release[:100], re.VERBOSE | re.IGNORECASE | re.ASCII)
    return Version(found[0] if found else "0")


def release_order(release: str) -> tuple[Version, str]:
    """Sorts 1.9 before 1.10, and a nightly before its release."""
    return version_of(release), release


def major_minor(release: str | Version) -> tuple[int, int]:
    version = version_of(str(release))
    return version.major, version.minor


def minor_of(release: str) -> str:
    """`2.6` for `2.6.0`."""
    numbers = version_of(release).release
    return f"{numbers[0]}.{numbers[1]}" if len(numbers) > 1 else release


def names_a_release(text: str) -> bool:
    """Whether a text that could also be a file's name is `latest` or a release's number."""
    if _FULL_NUMBER.fullmatch(text):
        return True
    wanted = _read(text)
    if wanted and wanted.named:
        return len(wanted.named.release) in (2, 3)
    return wanted is not None and wanted.form is VersionForm.LATEST


def _read(text: str) -> ReleaseRange | None:
    try:
        return parse_range(_without_build(text))
    except InputError:
        return None


def _without_build(text: str) -> str:
    """`2.6.0` for `2.6.0+cu124`. Results are kept by release, whichever build gave them."""
    return re.sub(r"(?<=[0-9])\+[\w.-]+", "", text)


def find_release(text: str, known: Iterable[str]) -> str | None:
    """The release that `2.6` (its last patch), `v2.6.0+cu124` or `latest` means, if known."""
    wanted = _read(text)
    if wanted is None:  # A vendor's number, such as `2.1.0.nv23`, means only itself.
        return text.strip() if text.strip() in known else None
    found = [] if wanted.form is VersionForm.RANGE else _chosen(wanted, known)
    return found[0] if found else None


def pick_release(text: str, known: Sequence[str]) -> str:
    """Like `find_release`, but raises the reason."""
    if release := find_release(text, known):
        return release
    if parse_range(text).form is VersionForm.RANGE:
        raise InputError(f"{text!r} is a range; name one torch release")
    raise InputError(f"torch {text.strip()} is not recorded; {_nearest(text, known)}")


def pick_releases(texts: Iterable[str], known: Sequence[str]) -> list[str]:
    """The releases that names and ranges mean, ascending: `1.8, 2.6` or `>=2.6,<2.9`."""
    picked: set[str] = set()
    for text in filter(str.strip, texts):
        if release := find_release(text, known):
            picked.add(release)
            continue
        for wanted in parse_ranges(_without_build(text)):
            if wanted.form is not VersionForm.RANGE:
                picked.add(pick_release(wanted.text, known))
            elif inside := _chosen(wanted, known):
                picked.update(inside)
            else:
                close = _nearest(wanted.text, known)
                raise InputError(f"no recorded release is {wanted.text}; {close}")
    return sorted(picked, key=release_order)


def _chosen(wanted: ReleaseRange, known: Iterable[str]) -> list[str]:
    """All that a range covers. Otherwise the newest, and a nightly only for want of a release."""
    releases = sorted(known, key=release_order)
    if wanted.form is VersionForm.EXACT:  # A nightly's results never stand in for its release's.
        return [it for it in releases if it == str(wanted.named)][-1:]
    covered = [it for it in releases if wanted.covers(version_of(it))]
    if wanted.form is VersionForm.RANGE:
        return covered
    final = [it for it in covered if not version_of(it).is_prerelease]
    return (final or covered)[-1:]


def _nearest(text: str, known: Sequence[str]) -> str:
    if not known:
        return "the record is empty. Record a release with: probe-matrix record VERSION"
    place = version_of(re.sub(r"^\D+", "", text))
    releases = sorted(known, key=release_order)
    below = [release for release in releases if version_of(release) < place]
    close = below[-1:] + releases[len(below) : len(below) + 1]
    return f"the nearest {'are' if len(close) > 1 else 'is'} {' and '.join(close)}"


def timeline(releases: Iterable[str]) -> list[str]:
    """The releases in order, with each minor release that is missing between them, as `2.3`."""
    ordered = sorted(set(releases), key=release_order)
    line = ordered[:1]
    for earlier, later in pairwise(ordered):
        line += [*_between(major_minor(earlier), major_minor(later)), later]
    return line


def _between(earlier: tuple[int, int], later: tuple[int, int]) -> list[str]:
    (major, minor), (next_major, next_minor) = earlier, later
    if earlier == (0, 0):
        return []
    if major == next_major:
        return _minors(major, minor + 1, next_minor)
    rest = _minors(major, minor + 1, _LAST_MINOR.get(major, minor) + 1)
    return rest + _minors(next_major, 0, next_minor)


def _minors(major: int, start: int, stop: int) -> list[str]:
    # A vendor's build may carry a date as its minor number.
    numbers = range(start, stop) if stop - start < 100 else (start, stop - 1)
    return [f"{major}.{number}" for number in numbers]


def short_release(release: str) -> str:
    """`2.6` for `2.6.0`; a nightly keeps its whole name."""
    return minor_of(release) if release.replace(".", "").isdigit() else release


def release_named(text: str | None) -> str | None:
    """`2.6.0` for `torch==2.6.0+cu124` or a nightly of 2.6.0; `2.6` for `2.6.x`."""
    if text is None:
        return None
    wanted = _read(re.sub(r"(?<=[0-9])\.[a-z]+[0-9][\w.]*", "", text))  # As in `2.1.0.nv23`.
    numbers = wanted.named.release if wanted and wanted.named else ()
    if len(numbers) < 2:
        raise InputError(f"{text!r} is not a torch release, such as 2.6 or 1.13.1")
    return ".".join(map(str, numbers[:3]))
