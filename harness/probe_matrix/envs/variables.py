"""The variables of a process in one of our environments.

The user's variables were set for another Python, and may lead to its standard library, its NumPy
or its libtorch. These act before any code of ours runs, so the parent has to put them right.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from probe_matrix.launch import USER_PATH_VARIABLE, is_managed

# Each gives an interpreter the library of another. A virtual environment has no user site-packages.
_OF_ANOTHER_PYTHON = ("PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__")
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_OWN_LIBRARIES = ("torch/lib", "nvidia/*/lib")


def variables_for(python: str) -> Mapping[str, str]:
    """For launch.py in any interpreter. One that the user manages gets the user's variables."""
    folder = Path(python).parent.parent
    return isolated_variables(folder) if is_managed(str(folder)) else os.environ


def isolated_variables(folder: Path) -> dict[str, str]:
    variables = {name: text for name, text in os.environ.items() if name not in _OF_ANOTHER_PYTHON}
    if "PYTHONPATH" in variables:
        variables[USER_PATH_VARIABLE] = variables.pop("PYTHONPATH")
    for name in _LIBRARY_PATHS:
        # The loader searches it before the folders that torch's own libraries name.
        if variables.get(name):
            variables[name] = os.pathsep.join([*_library_folders(folder), variables[name]])
    return variables


def _library_folders(folder: Path) -> list[str]:
    patterns = (f"lib/python*/site-packages/{each}" for each in _OWN_LIBRARIES)
    return [str(path) for pattern in patterns for path in sorted(folder.absolute().glob(pattern))]
