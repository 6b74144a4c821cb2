"""Keeps an operator's name or an error text from being read as Markdown or as a CI command."""

from __future__ import annotations

import re

from probe_matrix.core.text import one_line

_MAX_TEXT = 300


def escape(text: str) -> str:
    """Text that renders as itself: no markup, no new table cell, no link and no mention."""
    line = one_line(text.strip())
    line = line if len(line) <= _MAX_TEXT else line[: _MAX_TEXT - 3] + "..."
    line = re.sub(r"[\\`*\[\]~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", r"\\\g<0>", line)
    for mark, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("|", "&#124;")):
        line = line.replace(mark, entity)
    # GitHub finds mentions, references and addresses after rendering, so a backslash is no help.
    return re.sub(r"@|\\#(?=\d)|:(?=//)|(?<=www)\.", r"\g<0>&#8203;", line)


def without_commands(line: str) -> str:
    """Breaks up CI commands: a runner executes a line that starts with `::` or contains `##[`."""
    text = line.replace("##[", "## [").replace("##vso[", "##vso [")
    return text.replace("::", ": :", 1) if text.lstrip().startswith("::") else text


def terminal_line(text: str) -> str:
    """One line that neither a terminal nor a CI runner acts on."""
    return without_commands(one_line(text))


def python_comment(text: str) -> str:
    """In a file's first two lines, Python would take `coding: x` for the file's encoding."""
    return "# " + re.sub(r"(?<=coding)(?=[:=])", " ", one_line(text))
