"""Finds every error in a log of any size, holding only a few blocks of it at a time."""

from __future__ import annotations

import codecs
import json
import re
from dataclasses import replace
from itertools import chain, islice
from typing import Iterable, Iterator

from probe_matrix.errors.chains import Hit, is_doubtful, outermost
from probe_matrix.errors.parser import LEAD, TAIL, IsOperator, find_hits, read_error, tail_of
from probe_matrix.errors.wordings import (
    ErrorKind,
    Frame,
    LoggedError,
    TorchError,
    clean,
    regex,
    sections,
    transform_sections,
)
from probe_matrix.errors.wraps import NAMES

BLOCK = 1 << 16
MAX_DISTINCT = 1000
_LONGEST_TRACEBACK = 30_000


def decode(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decodes a log. Invalid bytes are replaced, so reading never fails."""
    rest = iter(chunks)
    head = b"".join(islice(rest, 3))
    # Pass three bytes, so that only the byte order mark decides: a log can start with anything.
    return codecs.iterdecode(chain([head], rest), json.detect_encoding(head[:3]), "replace")


def find_errors(
    text: str | Iterable[str], is_operator: IsOperator = lambda name: False
) -> list[LoggedError]:
    """Each distinct error once, in the order of first appearance; at most `MAX_DISTINCT`.

    `text` may come in chunks that are cut anywhere. `is_operator` tells where a wrapped name ends.
    """
    tally = _Tally(is_operator)
    before, block = "", ""
    for after in map(clean, _blocks([text] if isinstance(text, str) else text)):
        if block:
            tally.read(before, block, after)
        before, block = block, after
    tally.read(before, block, "")
    return tally.sightings()


def _blocks(chunks: Iterable[str]) -> Iterator[str]:
    """Splits into blocks at a line break or space if possible, to keep escape sequences whole."""
    pending = ""
    for chunk in chunks:
        for start in range(0, len(chunk), BLOCK):
            pending += chunk[start : start + BLOCK]
            while len(pending) > BLOCK:
                cuts = (pending.rfind(mark, BLOCK // 2, BLOCK) for mark in "\n ")
                cut = next((cut for cut in cuts if cut > 0), BLOCK)
                yield pending[:cut]
                pending = pending[cut:]
    yield pending


class _Tally:
    def __init__(self, is_operator: IsOperator) -> None:
        self._is_operator = is_operator
        self._first: dict[tuple[object, ...], LoggedError] = {}
        self._counts: dict[tuple[object, ...], int] = {}
        self._readings: dict[tuple[object, ...], int] = {}
        self._identities: dict[tuple[object, ...], tuple[object, ...]] = {}
        self._release: str | None = None

    def read(self, before: str, block: str, after: str) -> None:
        """Counts the errors that start in `block`. All three are cleaned text."""
        if not before:
            self._note_release(block)
        lead = before[-LEAD:]
        text = lead + block + after[:TAIL]
        hits = find_hits(text, self._is_operator)
        for index, hit in enumerate(hits):
            if len(lead) <= hit.start < len(lead) + len(block):
                self._add(text, hits, index)

    def sightings(self) -> list[LoggedError]:
        found = [
            replace(sighting, count=self._counts[identity], release=self._release)
            for identity, sighting in self._first.items()
        ]
        # An issue title cut off before the key is the same error as the full text below it.
        keyed = {sighting.error.op for sighting in found if sighting.error.key}
        return [
            sighting
            for sighting in found
            if sighting.error.key
            or sighting.error.kind is not ErrorKind.NO_KERNEL
            or sighting.error.op not in keyed
        ]

    def _add(self, text: str, hits: list[Hit], index: int) -> None:
        hit = hits[index]
        identity = self._identify(hit)
        first = self._first.get(identity)
        if first is None and len(self._first) >= MAX_DISTINCT:
            return
        if first is None or "is_quoted" not in hit.parts:
            self._counts[identity] = self._counts.get(identity, 0) + 1
        # Read the first three occurrences: a post often has the traceback only with a later one.
        self._readings[identity] = self._readings.get(identity, 0) + 1
        if self._readings[identity] > 3:
            return
        start = _start_of_lead(text, hits[index - 1].end if index else 0, hit.start)
        lead, tail = text[start : hit.start], tail_of(text, hits, index)
        self._note_release(lead + tail)
        own = _own_text(lead, hit.sentence + tail)
        clues = frozenset(name for name, it in sections()["clues"].items() if regex(it).search(own))
        if "is_guessed" in hit.parts:
            clues |= {"guessed-name"}
        error = _in_context(read_error(hit, tail), hit, own)
        traced = _traced_frame(text[hit.end : hit.end + TAIL]) if error.under else None
        sighting = LoggedError(error, 1, clues, traced or _frame(lead))
        self._first[identity] = _joined(first, sighting) if first else sighting

    def _identify(self, hit: Hit) -> tuple[object, ...]:
        # The start of a wrapped name lies before the sentence.
        sentence = hit.sentence, *map(hit.parts.get, NAMES)
        if sentence not in self._identities:
            if len(self._identities) > 4 * MAX_DISTINCT:
                self._identities.clear()
            error = read_error(hit, "")
            names = error.op, error.key, error.dtype, error.kernel, error.feature, error.function
            self._identities[sentence] = error.kind, *names
        return self._identities[sentence]

    def _note_release(self, text: str) -> None:
        if self._release is None:
            match = regex(sections()["release"]).search(text)
            self._release = match["release"] if match else None


def _joined(first: LoggedError, later: LoggedError) -> LoggedError:
    error = first.error if first.error.kernel_keys or not later.error.kernel_keys else later.error
    error = replace(error, under=outermost([first.error.under, later.error.under]))
    return LoggedError(error, 1, first.clues | later.clues, first.frame or later.frame)


def _start_of_lead(text: str, earliest: int, end: int) -> int:
    """An error's traceback is read whole even if it is long, as those of a compiler are."""
    start = max(earliest, end - LEAD)
    opening = text.rfind("Traceback (most recent", max(earliest, end - _LONGEST_TRACEBACK), end)
    if not 0 <= opening < start:
        return start
    has_ended = regex(transform_sections()["chain"]["label"], False).search(text, opening, start)
    return start if has_ended else opening


def _own_text(lead: str, tail: str) -> str:
    """The error's own traceback and message, without whatever the log did before or after."""
    text = lead[max(0, lead.rfind("Traceback (most recent")) :] + tail.partition("Traceback (")[0]
    return regex(sections()["lists"]["per_key"], False).sub("", text)


def _in_context(error: TorchError, hit: Hit, own_text: str) -> TorchError:
    """Adds the transform whose frames are in the traceback, and doubts what a tracer raised."""
    signs = transform_sections()
    seen = [name for name, frames in signs["frames"].items() if regex(frames).search(own_text)]
    under = outermost([error.under, *seen])
    if under and is_doubtful(hit.parts) and regex(signs["tracing"]).search(own_text):
        return TorchError(ErrorKind.NOT_TRACEABLE, feature="while-tracing", under=under)
    return replace(error, under=under)


def _traced_frame(tail: str) -> Frame | None:
    """A tracer's own frames fill the traceback, so it lists the user's after its message."""
    message = tail.partition("Traceback (")[0]
    heading = regex(transform_sections()["user_frames"], False).search(message)
    if not heading:
        return None
    return _frame(message[heading.end() :].partition("\n\n")[0] + "\n")


def _frame(lead: str) -> Frame | None:
    frames = list(regex(sections()["frame"]).finditer(lead))
    # A traceback that ended some lines above belongs to another exception.
    if not frames or re.search(r"\n[\w.]*(?:Error|Exception)\b.*\n", lead[frames[-1].end() :]):
        return None
    start = lead.rfind("Traceback ")
    for match in reversed(frames):
        if match.start() > start and not regex(sections()["library_file"], False).search(
            match["file"]
        ):
            shown = match.end() < len(lead) and "Error:" not in (match["source"] or "")
            return Frame(match["file"], int(match["line"]), match["source"] if shown else None)
    return None
