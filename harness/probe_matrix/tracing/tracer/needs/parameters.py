"""How the record writes what a Python name of torch's is. It imports no torch.

A function or a class is written as its parameters, as in `input dim= * out= **`. A default is
marked, and not kept. Anything else is one of the two words below.
"""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from itertools import takewhile

MODULE = "module"
OPAQUE = "?"  # A value, or a function whose parameters Python cannot see.
WITH_METHODS = ("torch.Tensor", "torch.nn.Module")  # The classes whose members are listed too.

_MORE_POSITIONAL, _ONLY_KEYWORDS, _MORE_KEYWORDS = "*args", "*", "**"
ANY_PARAMETERS = f"{_MORE_POSITIONAL} {_MORE_KEYWORDS}"


def written_parameters(signature: inspect.Signature) -> str:
    words: list[str] = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            words.append(_MORE_POSITIONAL)
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            words.append(_MORE_KEYWORDS)
            continue
        is_past_positional = _ONLY_KEYWORDS in words or _MORE_POSITIONAL in words
        if parameter.kind is parameter.KEYWORD_ONLY and not is_past_positional:
            words.append(_ONLY_KEYWORDS)
        if parameter.default is parameter.empty:
            words.append(parameter.name)
        else:
            words.append(f"{parameter.name}=")
    return " ".join(words)


@dataclass(frozen=True)
class Parameters:
    positional: tuple[str, ...]
    names: frozenset[str]
    required: frozenset[str]
    takes_any_positional: bool
    takes_any_keyword: bool

    @classmethod
    def parse(cls, text: str) -> Parameters:
        words = [word for word in text.split() if word != "self"]
        named = [word for word in words if not word.startswith("*")]
        before_star = takewhile(lambda word: not word.startswith("*"), words)
        return cls(
            positional=tuple(word.rstrip("=") for word in before_star),
            names=frozenset(word.rstrip("=") for word in named),
            required=frozenset(word for word in named if not word.endswith("=")),
            takes_any_positional=_MORE_POSITIONAL in words,
            takes_any_keyword=_MORE_KEYWORDS in words,
        )
