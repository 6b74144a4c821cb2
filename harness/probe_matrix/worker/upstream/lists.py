"""What PyTorch's tests say of each device, read once for a build and kept on disk."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

import torch

from probe_matrix.core.locations import PACKAGE, worker_cache
from probe_matrix.core.status import Word
from probe_matrix.worker.upstream.calls import View

_READER = "probe_matrix.worker.upstream.reading"
_READING_SECONDS = 300


class Standing(Word):
    """What the tests expect of an entry, on one device and in one dtype."""

    TESTED = "tested"
    UNSUPPORTED = "unsupported"
    DOUBTED = "doubted"  # The dtype is listed, but the test is skipped or expected to fail.


class Mention(NamedTuple):
    """One entry of the tests, whose samples call an operator with certain dtypes."""

    entry: str
    standing: Standing
    like_cpu: bool  # The entry's list for the CPU says the same of this dtype.
    is_direct: bool  # The samples call the operator themselves, and not through another.


class DeviceLists(NamedTuple):
    lacking: Sequence[str]  # The dtypes that no entry lists. The device has no such tensors.
    mentions: Mapping[str, Sequence[Mention]]  # By `CallNode.signature`.
    called: frozenset[str]  # The overloads that a test calls, in whichever dtype.
    layers: Mapping[str, Sequence[str]]  # The dtypes in which each layer is tested.

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> DeviceLists:
        mentions = {
            signature: [Mention(entry, Standing(word), *flags) for entry, word, *flags in found]
            for signature, found in data["mentions"].items()
        }
        return cls(data["lacking"], mentions, frozenset(data["called"]), data["layers"])


class Unreadable(Exception):
    """The release has the lists, but they cannot be imported in this interpreter."""


def read_lists(views: Mapping[str, View]) -> dict[str, DeviceLists]:
    """The lists of those devices in `views` that this release tests. Raises `Unreadable`."""
    if not _names_devices():
        return {}
    request = json.dumps(views)
    path = worker_cache() / "upstream" / f"{_digest(request)}.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        return _parsed(path.read_text(encoding="utf-8"))
    text = _ask_reader(request)
    with contextlib.suppress(OSError):  # With no cache, the next run reads the lists again.
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    return _parsed(text)


def _parsed(text: str) -> dict[str, DeviceLists]:
    return {device: DeviceLists.from_json(data) for device, data in json.loads(text).items()}


def _names_devices() -> bool:
    """Spares an old release the import: its `OpInfo` has no list for either device."""
    source = Path(torch.__file__).parent / "testing/_internal/opinfo/core.py"
    text = source.read_text(encoding="utf-8") if source.is_file() else ""
    return "dtypesIfMPS" in text or "dtypesIfXPU" in text


def _ask_reader(request: str) -> str:
    """A fresh interpreter, so that nothing that this run has imported can reach the cache."""
    command = [sys.executable, str(PACKAGE / "launch.py"), _READER, request]
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env={**os.environ, "TORCHINDUCTOR_CACHE_DIR": folder},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_READING_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Unreadable(f"no answer within {_READING_SECONDS} s") from None
    # A wrapper or a sitecustomize may print first.
    last_line = done.stdout.decode(errors="replace").strip().rpartition("\n")[2]
    if done.returncode:
        raise Unreadable(last_line or f"the process ended with code {done.returncode}")
    return last_line


def _digest(request: str) -> str:
    """Of all that the answer depends on: the build, NumPy, the request and the code that reads."""
    numpy = getattr(sys.modules.get("numpy"), "__version__", None)
    digest = hashlib.sha256(repr((torch.__version__, torch.version.git_version, numpy)).encode())
    digest.update(request.encode())
    here = Path(__file__).parent
    ours = [here / name for name in ("calls.py", "lists.py", "reading.py", "standing.py")]
    for source in (*ours, here.parent / "table.py"):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]
