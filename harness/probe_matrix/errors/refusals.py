"""Reads an error that refuses something in its own words, by the rules in refusals.json.

Thousands of checks in PyTorch's kernels each have their own sentence. A rule therefore describes a
family of them, such as "denies support, and names a dtype". The first rule counts whose patterns in
`all` occur in the message, and whose `unless` does not. One with `raised_in` also needs a traceback
that ends in such a file. Each of the readers that it `reads` then adds a field from the first of
its patterns that matches.

The rules named `recorded-...` are for a person who pastes one of our own messages into `explain`.
Code that has the cell reads its `reason` instead.
"""

from __future__ import annotations

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from probe_matrix.core.status import Word
from probe_matrix.errors.wordings import expand, fold, folded_regex, regex

LONGEST_MESSAGE = 700
# A text up to this long may be a message that was pasted without the name of its exception.
SHORT_TEXT = 3000
# A longer text has a message only after a label, and a label has one of these words.
ANCHORS = ("error", "exception", "warning", "unsupported", "what")
_LONGEST_LABEL = 80
_LONGEST_FRAME = 500
_LABEL_WORD = 10  # The next label's line starts before its word `Error`, which is at most so long.
_WRAP = re.compile(r"(?<!\w)(\w*)\n(\w*)", re.ASCII)


class Speaker(Word):
    """What stands before a message."""

    SOURCE = "source"  # The `raise` statement, in a traceback.
    WARNING = "warning"
    TORCH = "torch"  # An exception that PyTorch's kernels raise, or nothing.
    OTHER = "other"  # An exception that any Python code raises, such as TypeError.


class Message(NamedTuple):
    start: int
    end: int
    speaker: Speaker
    raised_in: str = ""  # The traceback's last file, if that implements a tensor subclass.


@lru_cache(maxsize=None)
def rules() -> dict[str, Any]:
    """The data with every fragment expanded, and the `words` that its patterns spell."""
    data = json.loads(Path(__file__).with_name("refusals.json").read_text(encoding="utf-8"))
    text = json.dumps([data["fragments"], data["rules"], data["readers"]])
    fragments = data.pop("fragments")
    for rule in data["rules"]:
        rule["all"] = [expand(pattern, fragments) for pattern in rule["all"]]
        if "unless" in rule:
            rule["unless"] = expand(rule["unless"], fragments)
    for reader in data["readers"].values():
        for entry in reader:
            entry["find"] = expand(entry["find"], fragments)
    spelled = re.findall(r"[a-z]{2,}", re.sub(r"\\\\\w", " ", text.lower()))
    return {**data, "words": sorted({*spelled, *data["words"]})}


def messages(text: str, folded: str) -> Iterator[Message]:
    """The messages of the exceptions and warnings in cleaned text."""
    labels = [match.span() for match in folded_regex(rules()["label"]).finditer(folded)]
    limits = [start for start, _ in labels] + [len(text)]
    position = 0
    while len(text) <= SHORT_TEXT and position < limits[0]:
        end = _end(text, position, limits[0])
        # In front of a label stands the rest of the exception's name, or a traceback.
        if not labels or (position == 0 and not text.startswith(("Traceback", "File", " File"))):
            yield Message(position, end, Speaker.TORCH)
        position = end + 1
    for (_, start), limit in zip(labels, limits[1:]):
        label = text[max(0, start - _LONGEST_LABEL) : start].rpartition("\n")[2]
        frame = text.rfind("File '", max(0, start - _LONGEST_FRAME), start)
        file = _subclass_file(text[frame:start].partition("\n")[0]) if frame >= 0 else ""
        yield Message(start, _end(text, start, limit), _speaker(label), file)


@lru_cache(maxsize=4096)
def read(message: str, speaker: Speaker, raised_in: str) -> dict[str, Any] | None:
    """The rule that the message fits, with the fields that it gives."""
    data = rules()
    text = _WRAP.sub(_unwrapped, message).strip(" '") if "\n" in message else message.strip(" '")
    if speaker is Speaker.SOURCE or not _has_signs(
        fold(text + raised_in).encode().translate(None, b"0123456789")
    ):
        return None
    for tidying in data["tidy"]:
        text = regex(tidying["find"]).sub(tidying["put"].replace("$", "\\"), text)
    is_foreign = speaker is Speaker.OTHER and not regex(data["torch_words"]).search(
        text + raised_in
    )
    if is_foreign or regex(data["foreign"]).search(text):
        return None
    for rule in data["rules"]:
        is_heard = speaker is not Speaker.WARNING or "warns" in rule
        if is_heard and regex(rule.get("raised_in", "")).search(raised_in):
            fields = _fields(rule, text)
            if fields is not None:
                return {**rule, **fields}
    return None


@lru_cache(maxsize=4096)
def _has_signs(without_digits: bytes) -> bool:
    """A quick test that spares most messages the rules. Many differ only in their numbers."""
    text = without_digits.decode()
    return all(any(sign in text for sign in signs) for signs in rules()["signs"])


def _fields(rule: dict[str, Any], text: str) -> dict[str, str] | None:
    fields: dict[str, Any] = {}
    for pattern in rule["all"]:
        match = regex(pattern).search(text)
        if not match:
            return None
        fields.update(match.groupdict())
    if "unless" in rule and regex(rule["unless"]).search(text):
        return None
    for name in rule.get("reads", ()):
        for entry in rules()["readers"][name]:
            match = regex(entry["find"]).search(text)
            if match:
                fields = {**entry, **match.groupdict(), **fields}
                break
    return {name: value for name, value in fields.items() if value}


def _end(text: str, start: int, limit: int) -> int:
    """A message goes on over line breaks, until a line ends its sentence."""
    limit = min(limit, start + LONGEST_MESSAGE)
    ending = regex(rules()["ending"], False).search(text, start + 1, limit + _LABEL_WORD)
    return limit if ending is None else min(limit, ending.start() + (ending[0][0] != "\n"))


def _subclass_file(frame: str) -> str:
    found = regex(rules()["subclass_code"]).search(frame)
    return found[0] if found else ""


@lru_cache(maxsize=256)
def _speaker(label: str) -> Speaker:
    found = (name for name, sign in rules()["speakers"].items() if regex(sign).search(label))
    return Speaker(next(found, Speaker.OTHER))


def _unwrapped(wrap: re.Match[str]) -> str:
    """A line break is a space, unless it splits a word that the rules know."""
    joined = wrap[1] + wrap[2]
    splits = wrap[1] and wrap[2] and joined.lower().rstrip("0123456789") in _words()
    return joined if splits else f"{wrap[1]} {wrap[2]}"


@lru_cache(maxsize=None)
def _words() -> frozenset[str]:
    return frozenset(rules()["words"])
