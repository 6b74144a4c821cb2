"""Prepares PyTorch's texts for a results file, which people compare and publish."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import socket
import sys
from functools import lru_cache

MAX_TEXT = 2000
_MAX_BRIEF = 300
SCRATCH_PREFIX = "probe-matrix-"
_SCRATCH = re.compile(rf"[^\s'\"]*{SCRATCH_PREFIX}\w+([/\\]\d+)?")
_ADDRESS = re.compile(r"\b0x[0-9a-f]{8,16}\b")
_OTHER_HOME = re.compile(r"(/home|/Users|[A-Z]:\\Users)[/\\][^/\\\s]+")
# A user or host name in this set is kept: replacing it would garble PyTorch's own words.
_ORDINARY = {"cpu", "cuda", "gpu", "torch", "pytorch", "aten", "tensor", "meta", "build"}
_CPP_TRACE = re.compile(
    r"\n(\n\w+: (registered|fallthrough|unknown)|frame #0|Exception raised from"
    r"|C\+\+ CapturedTraceback)"
)
_PRINTED_WARNING = re.compile(r"^\[W[^\]\n]*\] Warning: (.*)", re.MULTILINE)
_WARNING_SOURCE = re.compile(r" \((function |Triggered internally).*")
_DEPRECATION = re.compile(r"deprecat|will be removed", re.IGNORECASE)
_SOURCE_LINE = re.compile(r"\(Triggered internally at .*", re.DOTALL)


@lru_cache(maxsize=256)
def scrub(text: str) -> str:
    for literal, pattern, replacement in _identifying():
        if literal in text:  # Far quicker than a pattern that starts with a look-behind.
            text = pattern.sub(replacement, text)
    return _ADDRESS.sub("0x...", _OTHER_HOME.sub("~", text))


@lru_cache(maxsize=None)
def _identifying() -> list[tuple[str, re.Pattern[str], str]]:
    # A .pth file or PYTHONPATH may bring in the packages of another environment.
    others = [it.rpartition("/lib/")[0] for it in sys.path if it.endswith("site-packages")]
    folders = {**dict.fromkeys([sys.prefix, *others], "<env>"), os.path.expanduser("~"): "~"}
    host = socket.gethostname()
    names = {host: "<host>", host.partition(".")[0]: "<host>"}
    # A container's user may have no name.
    with contextlib.suppress(KeyError, OSError, ImportError):
        names[getpass.getuser()] = "<user>"
    return [
        (SCRATCH_PREFIX, _SCRATCH, "<scratch>"),
        *(
            (folder, re.compile(rf"(?<![\w.]){re.escape(folder)}(?![\w-])"), replacement)
            for folder, replacement in folders.items()
            if len(folder) > 1 and folder != "/usr"
        ),
        *(
            (name, re.compile(rf"(?<!\w)(?<!square ){re.escape(name)}(?!\w)"), replacement)
            for name, replacement in names.items()
            if len(name) > 1 and name.lower() not in _ORDINARY
        ),
    ]


def is_dispatch_error(message: str) -> bool:
    return message.startswith("Could not run '")


def without_key_lines(message: str) -> str:
    """Drops the dispatcher error's lines for each key, which go on for pages."""
    return re.split(r"\n+(?=\w+: (?:registered|fallthrough))", message, maxsplit=1)[0]


def without_trace(message: str) -> str:
    """An error's text without the C++ stack and the line for each registered key."""
    trace = _CPP_TRACE.search(message)
    return (message[: trace.start()] if trace else message).strip()


def brief(message: str) -> str:
    """The start of an error, for a check. The dispatcher's goes on to list every key."""
    text = without_trace(message).partition(" This could be because")[0]
    return " ".join(scrub(text).split())[:_MAX_BRIEF]


def unnumbered(message: str) -> str:
    """Ragged sizes print as j1, j2 and so on, counted over the life of the process."""
    numbers: dict[str, int] = {}
    return re.sub(
        r"\bj\d+\b", lambda size: f"j{numbers.setdefault(size[0], len(numbers) + 1)}", message
    )


def deprecations(raised: list[str], printed: str) -> list[str]:
    """The first line of each deprecation warning. Up to 2.14, kernels print theirs to stderr."""
    texts = [*raised, *_PRINTED_WARNING.findall(printed)]
    lines = {_WARNING_SOURCE.sub("", text.strip().partition("\n")[0])[:500] for text in texts}
    # The warning about a resized `out` is caused by our arguments, not by the operator.
    return sorted(it for it in lines if _DEPRECATION.search(it) and "was resized" not in it)


def without_clock(output: str) -> str:
    return re.sub(r"(?m)^\[([WEI])\d{3,4} [\d:.]+ ", r"[\1 ", output)


def warning_text(warning: str) -> str:
    return " ".join(_SOURCE_LINE.sub("", warning).split())
