"""The labelled lines and the places in code that both a report and a forecast are made of."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable

from probe_matrix.core.text import printable
from probe_matrix.output.explain import LABEL_WIDTH, WIDTH, labelled
from probe_matrix.tracing.tracer.events import CallSite
from probe_matrix.tracing.tracer.shared.installed import installed_path


def paragraph(label: str, text: str) -> list[str]:
    return labelled(label, wrap(text, WIDTH - LABEL_WIDTH))


def as_sentence(text: str) -> str:
    """A name such as `torch.fft.fft2` keeps its spelling at the start."""
    if text.split()[0].rstrip(",").isalpha():
        text = text[0].upper() + text[1:]
    return f"{text.rstrip('.')}."


def wrap(text: str, width: int, indent: str = "") -> list[str]:
    # Or else the wrapping would turn some control characters into spaces.
    return textwrap.wrap(
        printable(text),
        width,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def join_blocks(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(map(_without_controls, block)) for block in blocks if block)


def _without_controls(line: str) -> str:
    """Escapes control characters, since names, source lines and messages come from the script."""
    return printable(line.expandtabs(4)).replace("\n", "\\n")


def users_line(place: CallSite, with_source: bool) -> str | None:
    if place.file is None:
        return None
    return _line(place.file, place.line, place.source, with_source)


def library_line(place: CallSite, with_source: bool) -> str | None:
    """As in `torchvision/models/resnet.py:102`, without the folders of the installation."""
    if not place.library_file:
        return None
    file = str(installed_path(place.library_file) or place.library_file)
    return _line(file, place.library_line, place.library_source, with_source)


def _line(file: str, number: int | None, source: str | None, with_source: bool) -> str:
    position = f"{file.removeprefix(os.getcwd() + os.sep)}:{number}"
    if source and with_source:
        return f"{position}: {source}"
    return position
