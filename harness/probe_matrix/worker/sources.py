"""Finds the code that this worker's cells depend on, so that a resumed run can tell if it changed.

It errs towards too much: a package counts whole, and so does a module that is only imported inside
a kernel. What belongs to the machine is left out, which is Python's own library and the system's.
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

CODE_SUFFIXES = (".py", ".so", ".pyd", ".dylib", ".dll", ".c", ".cc", ".cpp", ".cu", ".h")

# Checks and tensor subclasses import these later, where they are installed.
_OPTIONAL = ("numpy", "scipy", "torchao")
_SYSTEM = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/dev/", "/proc/", "/sys/", "/etc/")
_INSTALLED = {"site-packages", "dist-packages"}
_IMPORT = re.compile(
    r"""(?:^|[:;])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))
      | \b(?:import_module|__import__)\(\s*["'](\w+)""",
    re.MULTILINE | re.VERBOSE,
)
_FILE_NAME = re.compile(r"""["']([\w./-]+\.(?:so|dylib|dll|py|c|cc|cpp|cu))["']""")

# What the user's imports brought into this process.
_modules: set[str] = set()
_libraries: set[str] = set()
_opened: set[str] = set()


@contextmanager
def watching() -> Iterator[None]:
    """Notes the modules, shared libraries and other files that are loaded meanwhile."""
    modules, libraries, is_watching = set(sys.modules), _mapped_libraries(), True

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if not is_watching or event != "open":
            return
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
            _opened.add(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(note)  # It cannot be removed again.
    try:
        yield
    finally:
        is_watching = False
    _modules.update(set(sys.modules) - modules)
    _libraries.update(_mapped_libraries() - libraries)


def sources(imports: Sequence[str], recipes: Sequence[Any]) -> dict[str, list[str]]:
    """The files and the packages' folders, by the part of a fingerprint that they decide."""
    for_subclasses = [name for entry in recipes for name in entry.get("imports", ())]
    functions = [entry.get("samples") for entry in recipes]
    functions += [it.get("checks", {}).get("reference", {}).get("function") for it in recipes]
    return {
        "torch": _places("torch"),
        "packages": sorted(_reached_from([*_OPTIONAL, *for_subclasses])),
        "imports": sorted(_imported([*imports, *filter(None, functions)])),
    }


def code_in(place: str) -> Iterator[str]:
    """The file itself, or the code in a package's folder."""
    if not os.path.isdir(place):
        yield place
    for folder, folders, names in os.walk(place):
        folders[:] = [it for it in folders if it.isidentifier() and it != "__pycache__"]
        for name in names:
            if name.endswith(CODE_SUFFIXES) or ".so." in name:
                yield os.path.join(folder, name)


def _imported(imports: Sequence[str]) -> set[str]:
    found = _reached_from([*imports, *_modules])
    homes = {os.getcwd(), *(it if os.path.isdir(it) else os.path.dirname(it) for it in found)}
    data = (
        path
        for path in _opened
        if os.path.isfile(path)
        and not path.endswith((".py", ".pyc"))
        and not _is_metadata(path)
        and not _is_of_the_machine(path)
        and not homes.isdisjoint(map(str, Path(path).parents))
    )
    mapped = (path for path in _libraries if not _is_of_the_machine(path))
    loaded = getattr(sys.modules["torch"].ops, "loaded_libraries", ())
    # A module that was loaded from a path may be in no list of modules, or outside its package.
    scripts = (path for path in map(_source_of, _opened) if not _is_of_the_machine(path))
    found.update(data, mapped, loaded, (it for it in scripts if _is_own_script(it)))
    places = {os.path.realpath(path) for path in found}
    in_packages = {
        path
        for path in places
        if path.endswith(CODE_SUFFIXES) and not places.isdisjoint(_packages_around(path))
    }
    return places - in_packages


def _packages_around(path: str) -> Iterator[str]:
    """The folders from which `code_in` would reach the file."""
    for folder in Path(path).parents:
        yield str(folder)
        if not folder.name.isidentifier():
            return


def _reached_from(names: Iterable[str]) -> set[str]:
    """The places of these modules, and of whatever the user's own code among them names."""
    waiting = {name.partition(".")[0] for name in names}
    seen = {"torch", "probe_matrix", "__main__", "__mp_main__"}
    found: set[str] = set()
    while waiting - seen:
        name = (waiting - seen).pop()
        seen.add(name)
        for place in _places(name):
            found.add(place)
            for script in filter(_is_own_script, () if _is_installed(place) else code_in(place)):
                text = Path(script).read_text("utf-8", "replace")
                waiting.update(_imports_in(text))
                found.update(_files_named(text, os.path.dirname(script)))
    return found


def _places(name: str) -> list[str]:
    """Where a top-level module is. This imports nothing."""
    if name in sys.modules:
        # Not `getattr`: some modules import others, or raise, for a name that they lack.
        known = getattr(sys.modules[name], "__dict__", {})
        folders, file = known.get("__path__"), known.get("__file__")
    else:
        spec = None
        with suppress(Exception):  # Any package may have added a finder.
            spec = importlib.util.find_spec(name)
        folders, file = (spec.submodule_search_locations, spec.origin) if spec else (None, None)
    places = [it for it in list(folders or ()) or [file] if isinstance(it, str)]
    return [it for it in places if os.path.exists(it) and not _is_of_the_machine(it)]


def _imports_in(text: str) -> Iterator[str]:
    for found in _IMPORT.findall(text):
        for part in "".join(found).split(","):
            yield from re.findall(r"^\s*(\w+)", part)


def _files_named(text: str, folder: str) -> Iterator[str]:
    """Such as a library that a kernel loads, or compiles, on its first call."""
    for name in _FILE_NAME.findall(text):
        paths = (os.path.join(folder, name), os.path.abspath(name))
        yield from filter(os.path.isfile, paths)


def _source_of(path: str) -> str:
    with suppress(ValueError):
        return importlib.util.source_from_cache(path)
    return path


def _mapped_libraries() -> set[str]:
    """Empty on a system without /proc."""
    with suppress(OSError):
        rows = (it.split(None, 5) for it in Path("/proc/self/maps").read_bytes().splitlines())
        paths = {os.fsdecode(row[5]) for row in rows if len(row) == 6 and b"x" in row[1]}
        return set(filter(os.path.isfile, paths))
    return set()


def _is_installed(path: str) -> bool:
    return not _INSTALLED.isdisjoint(Path(path).parts)


def _is_metadata(path: str) -> bool:
    """It tells how and where a package was installed, which differs between machines."""
    return any(part.endswith((".dist-info", ".egg-info")) for part in Path(path).parts)


def _is_own_script(path: str) -> bool:
    is_script = path.endswith(".py") and not _is_installed(path)
    return is_script and os.path.isfile(path) and os.access(path, os.R_OK)


def _is_of_the_machine(path: str) -> bool:
    standard = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep
    real = os.path.realpath(path)
    return real.startswith((*_SYSTEM, standard)) and not _is_installed(real)
