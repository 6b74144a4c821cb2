"""Restores a name that a line break has cut, where no quote or word marks its end.

In `No such operator aten::_scaled_` the next line may hold the rest of the name, or the next thing
that the program printed. The names of real operators settle that. For any other name, such as an
extension's, the look of the next line decides, and the result is marked as a guess.
"""

from __future__ import annotations

import re
from typing import Any, Callable, Match, NamedTuple

from probe_matrix.errors.wordings import regex, sections

# The fields of a wording that hold a name, which a sentence may begin or end with.
NAMES = ("op", "function", "kernel", "subclass")
_LONGEST_START = 200


class Unwrapped(NamedTuple):
    end: int  # Of the sentence, with the rest of its name.
    names: dict[str, Any]


def unwrapped(
    text: str, match: Match[str], names: dict[str, str], is_operator: Callable[[str], bool]
) -> Unwrapped:
    """`names` are the fields that `match` found in `text`."""
    signs = sections()["wraps"]
    whole: dict[str, Any] = dict(names)
    sentence_end = match.end()
    for field in filter(names.__contains__, NAMES):
        start, end = match.span(field)
        if start == match.start() and text[start - 1 : start] == "\n":
            before = regex(signs["start"], False).search(
                text, max(0, start - _LONGEST_START), start
            )
            if before:
                whole[field] = before["start"] + whole[field]
        rest = regex(signs["rest"], False).match(text, end)
        if not rest:
            continue
        joined = whole[field] + rest[0].replace("\n", "")
        if field != "op" or not is_operator(joined):
            looks_cut = end == match.end() and regex(signs["likely_rest"], False).match(text, end)
            if not looks_cut or (field == "op" and is_operator(whole[field])):
                continue
            whole["is_guessed"] = True
        whole[field] = joined
        sentence_end = max(sentence_end, rest.end())
    return Unwrapped(sentence_end, whole)


def with_whole_operators(message: str, is_operator: Callable[[str], bool]) -> str:
    """A message in free words, without the line breaks that are inside an operator's name."""

    def mended(wrap: Match[str]) -> str:
        joined = wrap[0].replace("\n", "")
        name = re.sub(r"^torch\.(?:ops\.)?|\.default$", "", joined)
        as_function = "aten::" + name.lower().replace(".", "_")
        spellings = name, name.replace(".", "::", 1), as_function
        return joined if any(map(is_operator, spellings)) else wrap[0]

    return regex(sections()["wraps"]["in_sentence"]).sub(mended, message)
