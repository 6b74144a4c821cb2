"""The Python names of each recorded release, with their parameters: one file beside the record.

The schemas of operators say nothing of `torch.compile`, or of a layer's constructor. To add
releases, run `python -m probe_matrix.tracing.pythonapi PYTHON...` with an interpreter of each.
"""

from __future__ import annotations

import json
import lzma
import subprocess
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import minor_of, release_order
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.record import Record

FILE = "python-api.xz"

Names = Mapping[str, str]  # Each name with what it is, as `tracer/needs/parameters.py` writes that.


def read_python_api(folder: Path) -> dict[str, Names]:
    """By minor release, such as `2.6`. Empty if the record has no such file."""
    path = folder / FILE
    if not path.exists():
        return {}
    try:
        return _decoded(path.read_bytes())
    except (OSError, lzma.LZMAError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


@lru_cache(maxsize=1)
def _decoded(content: bytes) -> dict[str, Names]:
    """The file has only what each release changed, with null for a name that has gone."""
    releases: dict[str, Names] = {}
    names: dict[str, str] = {}
    for release, changes in json.loads(lzma.decompress(content)).items():
        names = {name: text for name, text in (names | changes).items() if text is not None}
        releases[release] = names
    return releases


def write_python_api(folder: Path, releases: Mapping[str, Names]) -> None:
    changes = {}
    before: Names = {}
    for release in sorted(releases, key=release_order):
        names = releases[release]
        changed = sorted(name for name in {*before, *names} if before.get(name) != names.get(name))
        changes[release] = {name: names.get(name) for name in changed}
        before = names
    write_atomically(folder / FILE, lzma.compress(json.dumps(changes).encode()))


def add_release(folder: Path, python: str) -> None:
    """Adds the torch that this interpreter has."""
    releases = read_python_api(folder)
    known = json.dumps(sorted(set().union(*releases.values())))
    command = [python, str(PACKAGE / "launch.py"), "probe_matrix.tracing.tracer.needs.signatures"]
    done = subprocess.run(command, input=known, stdout=subprocess.PIPE, text=True, check=True)
    found = json.loads(done.stdout.splitlines()[-1])
    write_python_api(folder, releases | {minor_of(found["torch"]): found["names"]})


if __name__ == "__main__":
    for interpreter in sys.argv[1:]:
        add_release(Record().folder, interpreter)
