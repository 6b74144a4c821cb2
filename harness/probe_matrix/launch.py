"""Runs a module of this package in another interpreter: `python launch.py MODULE [ARG...]`.

Only the package itself becomes importable. Putting its parent on `sys.path` would also expose the
controller's site-packages, and with it the wrong torch.

In an environment that we built, `PYTHONPATH` serves only to find the user's own modules. It was set
for another Python, and often holds that Python's packages too.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType
from typing import Any

MANIFEST = "probe-matrix.json"
# Takes the place of PYTHONPATH while Python starts, when it would import a `sitecustomize` there.
USER_PATH_VARIABLE = "PROBE_MATRIX_PYTHONPATH"
_HERE = os.path.dirname(os.path.abspath(__file__))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def is_managed(prefix: str) -> bool:
    """Whether this is the folder of an environment that we built."""
    return os.path.isfile(os.path.join(prefix, MANIFEST))


class UserModuleFinder:
    """Finds on the user's path what the environment does not have.

    The end of `sys.path` would not do. torch imports optional packages, and loads the plugins of
    every distribution, that it finds there, and a package there wins over a namespace package such
    as the environment's `nvidia`.
    """

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders
        self._own_path = list(sys.path)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None or PathFinder.find_spec(name, self._own_path):
            return None
        return PathFinder.find_spec(name, self._folders_for(name))

    def find_distributions(self, context: Any) -> Iterator[Any]:
        """Lets a user's package read its own version. It is left out of lists of all packages."""
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        def search(folders: list[str]) -> list[Any]:
            wanted = DistributionFinder.Context(name=context.name, path=folders)
            return list(MetadataPathFinder().find_distributions(wanted))

        if context.name and not search(self._own_path):
            yield from search(self._folders_for(context.name))

    def _folders_for(self, name: str) -> list[str]:
        if self._environment_asks():
            return []
        if name == "torchao":  # We probe it, and beside another torch it was built for that one.
            return [it for it in self._folders if not os.path.isdir(os.path.join(it, "torch"))]
        return self._folders

    def _environment_asks(self) -> bool:
        """Whether one of its packages is importing, and not on behalf of the user's code."""
        asks = False
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            file = frame.f_code.co_filename
            if _is_inside(file, sys.prefix):
                asks = True
            elif (
                not file.startswith("<") and not _is_inside(file, _HERE) and not _is_standard(file)
            ):
                return False
            frame = frame.f_back
        return asks


def _is_inside(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _is_standard(path: str) -> bool:
    return _is_inside(path, _STANDARD_LIBRARY) and "site-packages" not in path


def _holds_installed_packages(folder: str) -> bool:
    names = os.listdir(folder) if os.access(folder, os.R_OK) and os.path.isdir(folder) else []
    return any(name in ("torch", "numpy") or name.endswith(".dist-info") for name in names)


def _demote_user_path() -> None:
    if USER_PATH_VARIABLE in os.environ:
        # For the processes that the user's code starts.
        os.environ["PYTHONPATH"] = os.environ.pop(USER_PATH_VARIABLE)
    if not os.environ.get("PYTHONPATH"):
        return
    named = map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep))
    folders = [it for it in named if not _is_inside(it, sys.prefix) and not _is_standard(it)]
    sys.path[:] = [entry for entry in sys.path if entry not in folders]
    sys.meta_path.insert(sys.meta_path.index(PathFinder), UserModuleFinder(folders))
    # multiprocessing gives its children `sys.path`, but not the finder.
    sys.path += [folder for folder in folders if not _holds_installed_packages(folder)]


def launch() -> None:
    sys.path[:] = [it for it in sys.path if os.path.realpath(it) != os.path.realpath(_HERE)]
    if is_managed(sys.prefix):
        _demote_user_path()
    spec = importlib.util.spec_from_file_location(
        "probe_matrix", os.path.join(_HERE, "__init__.py"), submodule_search_locations=[_HERE]
    )
    assert spec is not None
    assert spec.loader is not None
    package = importlib.util.module_from_spec(spec)
    sys.modules["probe_matrix"] = package
    spec.loader.exec_module(package)
    importlib.import_module(sys.argv.pop(1)).main()


if __name__ == "__main__":
    launch()
