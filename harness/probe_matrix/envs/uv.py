"""Running uv. Every argument goes in a list, so nothing reaches a shell."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from probe_matrix.envs.requests import ProvisionError
from probe_matrix.envs.restrictions import PIN_VARIABLES

# These describe the user's own environment, and would pin or redirect the ones built here.
_NOT_INHERITED = frozenset(
    {
        "CONDA_PREFIX",
        "PYTHONHOME",
        "PYTHONPATH",
        "PYTHONPLATLIBDIR",
        "UV_PIP_SYSTEM_PYTHON",
        "UV_PRERELEASE",
        "UV_PYTHON",
        "UV_RESOLUTION",
        "UV_SYSTEM_PYTHON",
        "UV_VENV_SEED",
        "VIRTUAL_ENV",
        *PIN_VARIABLES,  # An install is given those that do not pin torch.
    }
)
_LINES_SHOWN = 12


@dataclass(frozen=True)
class Reply:
    ok: bool
    output: str
    log: str

    @property
    def complaint(self) -> str:
        """uv's error, without the progress lines before it."""
        lines = [line.rstrip() for line in self.log.splitlines() if line.strip()]
        starts = (n for n, line in enumerate(lines) if line.lstrip().startswith(("error", "×")))
        start = next(starts, max(len(lines) - _LINES_SHOWN, 0))
        return "\n".join(lines[start : start + _LINES_SHOWN])


def run_uv(
    arguments: Sequence[str],
    variables: Mapping[str, str | None] | None = None,
    stdin: str = "",
    watch: Callable[[str], None] | None = None,
) -> Reply:
    """`variables` adds to the environment; None removes. `watch` gets each line of uv's log."""
    log = []
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(stdin.encode())
        given.seek(0)
        with subprocess.Popen(
            [_executable(), "--color=never", *arguments],
            env=_environment(variables or {}),
            stdin=given,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stderr or ():
                    log.append(without_credentials(line))
                    if watch:
                        watch(log[-1].strip())
            except BaseException:
                # Stop uv, or it would keep writing into a folder that the caller will remove.
                process.kill()
                process.wait()
                raise
        output.seek(0)
        return Reply(process.returncode == 0, output.read().decode(errors="replace"), "".join(log))


def without_credentials(text: str) -> str:
    """Logs of CI jobs are public, and an index's address often holds a token."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _environment(variables: Mapping[str, str | None]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    return {name: value for name, value in {**inherited, **variables}.items() if value is not None}


@cache
def _executable() -> str:
    try:
        from uv import find_uv_bin

        return str(find_uv_bin())
    except (ImportError, FileNotFoundError):
        found = shutil.which("uv")
    if found is None:
        raise ProvisionError("uv is needed to build environments, and is missing: pip install uv")
    return found
