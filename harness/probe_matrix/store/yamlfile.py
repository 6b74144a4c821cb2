"""Reads the YAML that users write into nodes that keep their file and line.

Scalars stay text until a reader asks for a type, so that an unquoted `2.10` never becomes 2.1.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from probe_matrix.core.usage_error import InputError, unknown

MAX_BYTES = 1 << 20
MAX_NODES = 200_000  # With every alias expanded.
MAX_DEPTH = 40

T = TypeVar("T")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?\d{1,30}")
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TYPOGRAPHIC_QUOTES = re.compile(r"[“‘„](.*)[”’“]")


@dataclass(slots=True)  # A frozen one takes three times as long to make.
class Node:
    value: str | list[Node] | dict[str, Node]
    file: str
    line: int
    quoted: bool = False
    size: int = 1
    depth: int = 0

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_null(self) -> bool:
        return not self.quoted and self.value in ("", "~", "null", "Null", "NULL")

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.where}: {cause}")

    def text(self) -> str:
        if not isinstance(self.value, str) or self.is_null:
            raise self.error(f"expected a single value, found {self._shape()}")
        return self.value

    def parse(self, parser: Callable[[str], T]) -> T:
        """Applies `parser` to the text, and adds this node's file and line to its error."""
        text = self.text()
        try:
            return parser(text)
        except InputError as error:
            raise self.error(error) from None

    def flag(self) -> bool:
        if self.text().lower() not in _FLAGS:
            raise self.error(f"expected true or false, found {self.value!r}")
        return _FLAGS[self.text().lower()]

    def scalar(self) -> str | int | float | bool | None:
        """The value with the type that it appears to have."""
        if self.is_null:
            return None
        text = self.text()
        if self.quoted:
            return text
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _DECIMAL.fullmatch(text) else text

    def items(self) -> list[Node]:
        """The entries of a list. A single value counts as a list of one, and null as empty."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.is_null else [self]

    def words(self) -> list[Node]:
        """Like `items`, for names: `a, b` without brackets is two of them."""
        return [
            Node(word.strip(), item.file, item.line, quoted=True)
            for item in self.items()
            for word in item.text().split(",")
            if word.strip()
        ]

    def mapping(self) -> dict[str, Node]:
        if self.is_null:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"expected `name: value` pairs, found {self._shape()}")
        return self.value

    def fields(
        self,
        allowed: Collection[str],
        required: Iterable[str] = (),
        aliases: dict[str, str] | None = None,
    ) -> dict[str, Node]:
        """A mapping with fixed field names, whatever their letter case."""
        found: dict[str, Node] = {}
        for typed, node in self.mapping().items():
            name = typed.strip().lower().replace("-", "_")
            name = (aliases or {}).get(name, name)
            if name not in allowed:
                raise node.error(unknown("field", typed, allowed))
            if name in found:
                raise node.error(f"{name!r} is given twice")
            found[name] = node
        for name in required:
            if name not in found:
                raise self.error(f"the field {name!r} is missing")
        return found

    def _shape(self) -> str:
        if isinstance(self.value, str):
            return "nothing" if self.is_null else repr(self.value[:60])
        return "a list" if isinstance(self.value, list) else "`name: value` pairs"


def read_document(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    return parse_document(_decode(raw, path), str(path))


def parse_document(text: str, file: str) -> Node:
    # Text copied from a web page is indented with no-break spaces.
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{ZERO WIDTH SPACE}", "")
    text = re.sub(r"(?m)^```\w*\s*?$", "", text)  # Drops code fences copied from Markdown.
    try:
        return _Composer(file).compose(yaml.parse(text, Loader=_LOADER))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        cause = " ".join(filter(None, [error.problem, error.context]))
        if error.context_mark and error.context_mark.line != line:
            cause += f" that starts on line {error.context_mark.line + 1}"
        source = "".join(text.splitlines()[line : line + 1])
        if "\t" in source:
            cause += "; YAML is indented with spaces, not tabs"
        elif re.search(r"[-:\[,]\s*[>*]", source) or "::" in source:
            cause += "; try quotes around the value"
        raise InputError(f"{file}:{line + 1}: not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{file}:{line}: not valid YAML: {error.reason}") from None


def _decode(raw: bytes, path: Path) -> str:
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: the file is not UTF-8 text; save it as UTF-8") from None


class _Composer:
    """Builds nodes from parser events, and stops as soon as a limit is passed."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._anchors: dict[str, Node] = {}
        self._open: list[tuple[Any, list[Node]]] = [(None, [])]
        self._count = 0

    def compose(self, events: Iterable[Any]) -> Node:
        for event in events:
            if isinstance(event, yaml.ScalarEvent):
                self._add(self._scalar(event), event, 1)
            elif isinstance(event, yaml.CollectionStartEvent):
                self._open.append((event, []))
                self._check_depth(event, 0)
            elif isinstance(event, yaml.CollectionEndEvent):
                start, children = self._open.pop()
                self._add(self._collection(start, children), start, 1)
            elif isinstance(event, yaml.AliasEvent):
                node = self._anchors.get(event.anchor or "")
                if node is None:
                    raise self._error(event, f"no anchor {event.anchor!r}; quote a leading *")
                self._check_depth(event, node.depth)
                self._add(node, event, node.size)
        documents = [node for node in self._open[0][1] if not node.is_null]
        if len(documents) > 1:
            raise documents[1].error("a second YAML document starts here; use one per file")
        return documents[0] if documents else Node("", self._file, 1)

    def _add(self, node: Node, event: Any, count: int) -> None:
        self._count += count
        if self._count > MAX_NODES:
            cause = f"more than the limit of {MAX_NODES:,} values, with aliases expanded"
            raise self._error(event, cause)
        if getattr(event, "tag", None) not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._error(event, f"the tag {event.tag} is not allowed: this file is plain data")
        if event.anchor:
            self._anchors[event.anchor] = node
        self._open[-1][1].append(node)

    def _scalar(self, event: Any) -> Node:
        curly = None if event.style else _TYPOGRAPHIC_QUOTES.fullmatch(event.value)
        quoted = bool(event.style or event.tag or curly)
        return Node(curly[1] if curly else event.value, self._file, _line(event), quoted)

    def _collection(self, start: Any, children: list[Node]) -> Node:
        value = children if isinstance(start, yaml.SequenceStartEvent) else _pairs(children)
        size = 1 + sum(child.size for child in children)
        depth = 1 + max((child.depth for child in children), default=0)
        return Node(value, self._file, _line(start), False, size, depth)

    def _check_depth(self, event: Any, below: int) -> None:
        if len(self._open) + below > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")

    def _error(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self._file}:{_line(event)}: {cause}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _pairs(children: list[Node]) -> dict[str, Node]:
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for name, node in zip(children[::2], children[1::2], strict=True):
        if name.value == "<<" and not name.quoted:
            for source in reversed(node.items()):
                merged.update(source.mapping())
        elif name.text() in own:
            raise name.error(f"{name.value!r} is given twice")
        else:
            # A block value starts below its name, and people look for the line of the name.
            line = min(name.line, node.line)
            own[name.text()] = Node(node.value, node.file, line, node.quoted, node.size, node.depth)
    return {**merged, **own}
