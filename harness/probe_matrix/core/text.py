"""Formats text for output: safe single lines, wrapping, paths, counts and signal names."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

# Control characters but for tab and newline, the marks that reorder or break a line, lone
# surrogates, and characters that XML forbids.
_UNPRINTABLE = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f"
    "\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    "\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """The text with its newlines and tabs, and each other control character as an escape."""
    return re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """The text with line breaks as spaces, and each other control character as an escape."""
    if text.isprintable():
        return text
    return printable(re.sub(r"[\t\r\n]+", " ", text))


def first_line(text: str | None, length: int = 160) -> str:
    line = " ".join((text or "").strip().partition("\n")[0][: 4 * length].split())
    line = re.sub(r"^\w*(Error|Warning): ", "", line)
    return line if len(line) <= length else line[: length - 3] + "..."


def wrapped(text: str, indent: str = "") -> list[str]:
    import textwrap

    line = one_line(text)
    return textwrap.wrap(
        line, 100, initial_indent=indent, subsequent_indent=indent, break_long_words=False
    )


def shown_path(source: str | Path) -> str:
    """Leaves out the folders above the current one, because reports get published."""
    path = Path(source)
    if not path.is_absolute():
        return str(source)
    return str(path.relative_to(Path.cwd())) if Path.cwd() in (path, *path.parents) else path.name


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def signal_name(number: int) -> str:
    import signal

    with contextlib.suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"
