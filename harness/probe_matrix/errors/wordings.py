"""Turns wordings.json into regular expressions that Python and JavaScript read alike.

A wording's `pattern` is tokens with spaces between them. A run of plain words matches with a line
break inside any word, with any quotes and punctuation between words, and, from three words on, with
one word missing. Any other token is a regular expression, in which `{name}` is a fragment and text
in backticks may be wrapped anywhere. Every repeat is bounded, so a search takes linear time.

transforms.json has the wordings of compilers, exporters and other transforms. They decide no cell's
status, and no word of them may be missing. Inside backticks, `~` stands for what may be between two
words. `under` names the transform, `within` must occur in the error's traceback or after it,
`after` must end where the match begins, and chains.py explains `general`.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Pattern

from probe_matrix.core.status import Word

_PLAIN = re.compile(r"[a-z_|-]+")
# These words may never be the missing one: without them, a sentence says the opposite.
_ESSENTIAL = ("no", "not")


class ErrorKind(Word):
    NO_KERNEL = "no-kernel"  # The dispatcher, or a tensor subclass, lacks the operator.
    NO_ENGINE = "no-engine"
    DTYPE = "dtype"  # A C++ kernel was not compiled for this dtype.
    BACKEND = "backend"  # A kernel was reached, and rejected this key.
    QUANTIZED_INPUT = "quantized-input"  # Code written for floats was given a quantized dtype.
    META_VALUE = "meta-value"
    NO_OPERATOR = "no-operator"
    INPUT = "input"  # A kernel takes this key, but not the kind of input that `feature` names.
    NO_DERIVATIVE = "no-derivative"
    DATA_DEPENDENT = "data-dependent"  # Without data, the result's shape or value is unknown.
    CONVERTED_LAYER = "converted-layer"  # Python code reads what `convert` took from a layer.
    WRONG_RESULT = "wrong-result"  # One of our checks compared the result with a reference.
    FALLBACK = "fallback"  # A warning: the call ran, but on the CPU.
    # With these, the call may well run in eager mode.
    NOT_TRACEABLE = "not-traceable"  # A transform cannot follow the Python, or take the inputs.
    NOT_CONVERTIBLE = "not-convertible"  # An exporter, a converter or its runtime lacks something.
    COMPILER_FAILURE = "compiler-failure"
    MISSING_TOOL = "missing-tool"  # The machine lacks a compiler or a package.
    AUTOCAST = "autocast"
    NONDETERMINISTIC = "nondeterministic"


_KERNEL_REFUSALS = (
    *(ErrorKind.NO_ENGINE, ErrorKind.DTYPE, ErrorKind.BACKEND),
    *(ErrorKind.QUANTIZED_INPUT, ErrorKind.META_VALUE),
)


@dataclass(frozen=True)
class TorchError:
    """One parsed error. Names are normalised, and a field that the text does not give is None."""

    kind: ErrorKind
    op: str | None = None
    key: str | None = None
    dtype: str | None = None
    kernel: str | None = None  # The C++ kernel's name, which is not an operator's.
    engine: str | None = None
    # The backends that the text lists for `op`, without Autograd and the other wrapper keys.
    kernel_keys: tuple[str, ...] = ()
    wording: str = ""  # The id in wordings.json.
    feature: str | None = None  # What is not supported, such as `per-channel` or `backward`.
    function: str | None = None  # A function's name, where the text gives no operator.
    wants: str | None = None  # The dtype or layout that the text asks for instead.
    device_is_assumed: bool = False  # The text names no device, and `key` is that of the CPU.
    under: str | None = None  # One of `transforms` in transforms.json.

    @property
    def says_unsupported(self) -> bool:
        """Whether the text itself says that a kernel rejects the key, dtype or engine."""
        return self.kind in _KERNEL_REFUSALS


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    source: str | None = None


@dataclass(frozen=True)
class LoggedError:
    """An error in a log, with what the text around it adds."""

    error: TorchError
    count: int = 1
    clues: frozenset[str] = frozenset()  # Names from `clues` in wordings.json.
    frame: Frame | None = None  # The innermost frame of the traceback outside torch.
    release: str | None = None  # The torch release, where the text mentions one.


def grammar() -> dict[str, Any]:
    """The data with every pattern expanded: JSON values, and regexes in JavaScript's syntax.

    Clean-ups are case-sensitive. Everything else is matched with the `i` flag, on cleaned text.
    """
    data = {name: it for name, it in sections().items() if name not in ("gap", "fragments")}
    wordings = [expanded_wording(number) for number in range(len(written_wordings()))]
    return {**transform_sections(), **data, "wordings": wordings}


@lru_cache(maxsize=None)
def sections() -> dict[str, Any]:
    """Like `grammar`, but with the wordings as they are written. A text needs few of them."""
    data = json.loads(Path(__file__).with_name("wordings.json").read_text(encoding="utf-8"))
    data["fragments"]["gap"] = data["gap"]
    for section in ("loose", "lists"):
        data[section] = {name: expand(it, data["fragments"]) for name, it in data[section].items()}
    return dict(data)


@lru_cache(maxsize=None)
def transform_sections() -> dict[str, Any]:
    data = json.loads(Path(__file__).with_name("transforms.json").read_text(encoding="utf-8"))
    return dict(data)


@lru_cache(maxsize=None)
def written_wordings() -> list[dict[str, Any]]:
    """Those of both files. Where two match at one place, the earlier one counts."""
    of_transforms = [{**it, "of_transform": True} for it in transform_sections()["wordings"]]
    return [*of_transforms, *sections()["wordings"]]


@lru_cache(maxsize=None)
def expanded_wording(number: int) -> dict[str, Any]:
    data = sections()
    wording = written_wordings()[number]
    may_lose_word = "of_transform" not in wording
    pattern, runs = _sentence(wording["pattern"], data["fragments"], may_lose_word)
    return {**wording, "pattern": pattern, "runs": runs}


@lru_cache(maxsize=None)
def regex(source: str, ignore_case: bool = True) -> Pattern[str]:
    """Compiled on first use: most texts need two or three of the patterns."""
    flags = re.ASCII | (re.IGNORECASE if ignore_case else 0)
    return re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", source), flags)


@lru_cache(maxsize=None)
def folded_regex(source: str) -> Pattern[str]:
    """For text that went through `fold`. Python searches far faster if it need not ignore case."""
    return regex(re.sub(r"(?<!\\)[A-Z]", lambda letter: letter[0].lower(), source), False)


def fold(text: str) -> str:
    """In lower case, with every character in its place. One that is not ASCII becomes `?`."""
    return text.encode("ascii", "replace").lower().decode()


def clean(text: str) -> str:
    """Undoes the formatting added by terminals, loggers and forums. Every quote becomes `'`."""
    for cleanup in sections()["cleanups"]:
        # A single character is found, or ruled out, much faster than two.
        if any(it[0] in text and it[-1] in text and it in text for it in cleanup["when"]):
            text = regex(cleanup["find"], False).sub(cleanup["put"].replace("$", "\\"), text)
    return text


def _sentence(
    pattern: str, fragments: dict[str, str], may_lose_word: bool
) -> tuple[str, list[str]]:
    """The pattern as a regular expression, and its runs of plain words as one each."""
    gap = fragments["gap"]
    parts: list[str] = []
    runs: list[str] = []
    words: list[str] = []
    for token in [*pattern.split(" "), ""]:
        if _PLAIN.fullmatch(token):
            words.append(token)
            continue
        if words:
            runs.append(_run(words, gap, may_lose_word))
            parts.append(runs[-1])
            words = []
        if token:
            parts.append(expand(token, fragments))
    return gap.join(parts), runs


def _run(words: list[str], gap: str, may_lose_word: bool) -> str:
    spelled = [f"(?:{_wrappable(word)})" for word in words]
    readings = [spelled]
    if may_lose_word and len(words) >= 3:
        droppable = [index for index, word in enumerate(words) if word not in _ESSENTIAL]
        readings += [spelled[:index] + spelled[index + 1 :] for index in droppable]
    return "(?:" + "|".join(gap.join(reading) for reading in readings) + ")"


def expand(source: str, fragments: dict[str, str]) -> str:
    source = re.sub(r"`([^`]+)`", lambda match: _wrappable(match[1]), source)
    return re.sub(r"\{([a-z_]+)\}", lambda match: expand(fragments[match[1]], fragments), source)


def _wrappable(alternatives: str) -> str:
    spelled = "|".join(r"\n?".join(word) for word in alternatives.split("|"))
    return re.sub(r"(?:\\n\?)?~(?:\\n\?)?", "{gap}", spelled)
