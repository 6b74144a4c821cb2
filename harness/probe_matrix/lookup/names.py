"""Resolves the names that a user types (`torch.cat`, `+=`, `half`) and selects cells by them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from probe_matrix.calls.syntax import SPELLINGS
from probe_matrix.checks.registry import Check, select_checks
from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.keys import DEVICES, parse_key
from probe_matrix.core.locations import PROBES
from probe_matrix.core.opnames import (
    base_name,
    is_glob,
    is_python_call,
    normalise_op,
    select_ops,
    split_op,
    with_base,
)
from probe_matrix.core.outcomes import FAILED, CheckResult, Outcome
from probe_matrix.core.results import Environment
from probe_matrix.core.status import Status, parse_status
from probe_matrix.core.transforms import Transform, TransformResult
from probe_matrix.core.usage_error import InputError, nearest, unknown
from probe_matrix.store.parsed import store_copy, stored_copy
from probe_matrix.store.record import Record

_NAMES = PROBES / "names.yaml"
_OUTCOME_SPELLINGS = {
    **dict.fromkeys(("pass", "passes"), "passed"),
    **dict.fromkeys(("crashes", "crashed"), "crash"),
    "skip": "skipped",
}

_OPERAND = r"[\w.]*"
_EXPRESSION = re.compile(rf"({_OPERAND})\s*([-+*/%@&|^~<>=!]{{1,3}})\s*({_OPERAND})")
_INDEXING = re.compile(r"(?:[\w.]*\[(?:[^\[\]:, ]*[:, ][^\[\]]*)?\]|[a-zA-Z]\[.*\])(\s*=.*)?")
_QUANTIZED_MODULES = {"quantized", "nnq", "nniq", "nnqd", "qF", "QFunctional", "FloatFunctional"}
# If an operator has one of these overloads, it is the usual call, not the default: `where.self`.
_MAIN_OVERLOADS = ("Tensor", "self", "new")
# Only old releases have the default overload of these, so it is no answer by itself.
_LOST_THEIR_DEFAULT = (
    *("aten::adaptive_avg_pool3d_backward", "aten::frobenius_norm", "aten::quantized_lstm"),
    *("aten::select", "aten::size", "aten::to"),
)
_SUBMODULES = {
    "linalg": ("linalg_{}",),
    "fft": ("fft_{}",),
    "special": ("special_{}",),
    "sparse": ("_sparse_{}", "sparse_{}"),
}


@cache
def aliases() -> Mapping[str, str]:
    """Maps the names that `_guesses` cannot derive to operators or globs: `+=` is `aten::add_`."""
    return stored_copy("names", [_NAMES]) or _read_aliases()


def store_aliases() -> None:
    store_copy("names", [_NAMES], _read_aliases())


def _read_aliases() -> dict[str, str]:
    from probe_matrix.store.yamlfile import read_document

    entries = read_document(_NAMES).mapping()
    return {name.text(): normalise_op(op) for op, node in entries.items() for name in node.items()}


@cache
def methods_by_symbol() -> Mapping[str, str]:
    """`+=` is `torch.Tensor.__iadd__`."""
    found = {"[]": "__getitem__", "[]=": "__setitem__", "__neg__": "__neg__", "~": "__invert__"}
    for method, spelling in SPELLINGS.items():
        if infix := re.fullmatch(r"\{0\} (\S+) \{1\}", spelling.template):
            found[infix[1]] = method
    return {symbol: f"torch.Tensor.{method}" for symbol, method in found.items()}


def resolve(name: str, known: Collection[str]) -> list[str]:
    """The Python call of that name and then its overloads. An unknown name raises an error."""
    found = [*calls_named(name, known), *overloads_named(name, known)]
    if found:
        return found
    if is_pattern(name):
        raise InputError(f"no recorded operator matches {name!r}")
    close = _suggestions(name, known)
    hint = f"; did you mean {' or '.join(close)}?" if close else ""
    raise InputError(f"unknown operator {name!r}{hint}")


def overloads_named(name: str, known: Collection[str]) -> list[str]:
    """The overloads in `known` that a name or glob means, the most used first."""
    text = _without_arguments(_unquoted(name))
    known = {op for op in known if "::" in op or not is_python_call(op)}
    if "::" in text or ".ops." in f".{text}":
        found = select_ops(normalise_op(text.replace("torchvision.ops.", "torchvision.")), known)
        if not found and not is_glob(text):
            found = _Index(known).overloads(normalise_op(text))
        return sorted(found, key=prominence)
    symbol = _symbol(text)
    if is_pattern(text):
        return sorted(select_ops(normalise_op(text.removeprefix("torch.")), known), key=prominence)
    index = _Index(known)
    guesses = [aliases()[symbol]] if symbol else _guesses(text)
    return sorted(next(filter(None, map(index.overloads, guesses)), []), key=prominence)


def calls_named(name: str, known: Collection[str]) -> list[str]:
    """The Python calls in `known` that a name or glob means: the default call, then its modes."""
    calls, typed = {op for op in known if "::" not in op and is_python_call(op)}, _unquoted(name)
    text = _without_arguments(typed)
    if is_pattern(text):
        return select_ops(normalise_op(text), calls)
    if text != typed and normalise_op(typed) in calls and not typed.endswith("()"):
        return [normalise_op(typed)]
    symbol = _symbol(text)
    guesses = [methods_by_symbol().get(symbol, "")] if symbol else _call_guesses(text, known)
    found = (with_base(it, calls) or calls & {it} for it in guesses)
    return sorted(next(filter(None, found), []))


def _call_guesses(text: str, known: Collection[str]) -> Iterator[str]:
    name = normalise_op(text)
    if is_python_call(name):
        yield name
        yield "{}({})".format(*name.rsplit(".", 1))  # A layer's method.
    elif "::" not in text and not select_ops(name, known):  # `relu` and `max.dim` are operators.
        *modules, last = text.split(".")
        if not modules:
            yield from (f"torch.{it}{last}" for it in ("nn.", "nn.functional.", "", "Tensor."))
        elif modules[-1] == "QFunctional":
            yield f"torch.ao.nn.quantized.QFunctional({last})"
        elif modules[0] in (*_SUBMODULES, "functional", "ao"):
            yield from (f"torch.{text}", f"torch.nn.{text}")
        elif not {*_QUANTIZED_MODULES, "torch", "ops", "aten"}.intersection(modules):
            yield f"torch.Tensor.{last}"


def _unquoted(name: str) -> str:
    return name.strip().strip("`'\"‘’“”").strip()


def _without_arguments(text: str) -> str:
    return re.sub(r"(?<=\w)\(.*\)$", "", text, flags=re.DOTALL)


def is_pattern(name: str) -> bool:
    """Whether a name is a glob, which `*=` and `q * 2` are not."""
    return is_glob(name) and _symbol(name.strip()) is None


def prominence(op: str) -> tuple[Any, ...]:
    """A sort key: public operators before private ones, `.Tensor` first and `out=` forms last."""
    namespace, name, overload = split_op(op)
    rare = re.search(r"(?i)(^|_)(out|grad_input)$|name", overload) is not None
    usual = overload in _MAIN_OVERLOADS, overload == "", overload.startswith("Tensor")
    return namespace, name.startswith("_"), name, rare, *(not each for each in usual), overload


def answer_order(op: str) -> tuple[Any, ...]:
    """A sort key for an answer: what a person writes, and then the overloads."""
    return (False, op) if is_python_call(op) else (True, *prominence(op))


def _symbol(text: str) -> str | None:
    """The Python operator in `+=`, `x[0]` or `a @ b`. `add*` and `conv[12]` are globs."""
    indexing = _INDEXING.fullmatch(text)
    if indexing:
        return "[]=" if indexing[1] else "[]"
    found = _EXPRESSION.fullmatch(text)
    if not found or found[2] not in aliases():
        return None
    if found[2] == "*" and " " not in text and not re.fullmatch(r"\*|\w\*\w", text):
        return None
    return "__neg__" if found[2] == "-" and found[3] and not found[1] else found[2]


def _guesses(text: str) -> Iterator[str]:
    """Operators that a dotted Python name may stand for, the likeliest first."""
    *modules, last = text.split(".")
    if _QUANTIZED_MODULES.intersection(modules):
        yield normalise_op(text)
        yield f"quantized::{last}_dynamic" if "dynamic" in modules else f"quantized::{last}"
        # Do not fall back to the float operator of the same name: its support is different.
        return
    if modules and modules[-1] in _SUBMODULES:
        yield from (f"aten::{form.format(last)}" for form in _SUBMODULES[modules[-1]])
        return
    if modules and modules[-1] in ("F", "functional", "nn"):
        place = "nn" if modules[-1] == "nn" else "functional"
        yield aliases().get(f"{place}.{last}", "")
    yield normalise_op(text)
    # In `add.Tensr` the last part is a misspelt overload, not a method of a module `add`.
    if len(modules) == 1 and last[:1].isupper() and modules[0] not in ("nn", "torch", "Tensor"):
        yield aliases().get(last, "")
        return
    yield normalise_op(text.removeprefix("torch."))
    yield f"aten::{last}"
    yield {name.lower(): op for name, op in aliases().items()}.get(last.lower(), "")
    if last[:1].isupper():
        yield f"aten::{re.sub(r'[123]d$', '', last)}"
    yield from (f"{namespace}::{last}" for namespace in ("quantized", "torchvision"))


class _Index:
    """Finds an operator by its exact name, or else ignoring case and inner underscores."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known

    @cached_property
    def _bases(self) -> set[str]:
        return set(map(base_name, self._known))

    def _spelled_like(self, typed: str) -> str | None:
        """`ConvTranspose2d` is `conv_transpose2d`, but `relu_` is never `relu`."""
        letters = typed.replace("_", "").lower()
        alike = (base for base in self._bases if base.replace("_", "").lower() == letters)
        return max((base for base in alike if _loosely(base) == _loosely(typed)), default=None)

    def overloads(self, guess: str) -> list[str]:
        if is_glob(guess):
            return select_ops(guess, self._known)
        base, _, overload = guess.partition(".")
        ops = with_base(base, self._known) if base else []
        if base and not ops and (other := self._spelled_like(base)):
            base, ops = other, with_base(other, self._known)
        if overload:
            wanted = "" if overload == "default" else overload.lower()
            return [op for op in ops if split_op(op)[2].lower() == wanted]
        has_main = any(f"{base}.{main}" in ops for main in _MAIN_OVERLOADS)
        return [base] if base in ops and not (has_main or base in _LOST_THEIR_DEFAULT) else ops


def _loosely(base: str) -> str:
    return re.sub(r"(?<=[^_:])_(?=[^_])", "", base).lower()


def _suggestions(name: str, known: Collection[str]) -> list[str]:
    typed = normalise_op(name)
    siblings = with_base(base_name(typed), known)
    if siblings:
        return nearest(typed, siblings)
    word = split_op(typed)[1] if "::" in name else name.rpartition(".")[2]
    by_word = _by_word(known)
    return [by_word[match] for match in nearest(word, by_word)]


def _by_word(known: Iterable[str]) -> dict[str, str]:
    # In reverse order, so that `aten::` wins a name that several namespaces have.
    return {split_op(op)[1]: base_name(op) for op in sorted(known, reverse=True)}


@dataclass(frozen=True)
class Selection:
    """A filter on cells. A field that is None matches every cell."""

    keys: frozenset[str] | None = None
    dtypes: frozenset[str] | None = None
    statuses: frozenset[Status] | None = None
    ops: frozenset[str] | None = None
    checks: frozenset[Check] | None = None
    outcomes: frozenset[Outcome] | None = None
    transforms: frozenset[Transform] | None = None  # With any, `outcomes` are about these.

    @classmethod
    def typed(
        cls,
        environments: Iterable[Environment],
        keys: Sequence[str] = (),
        dtypes: Sequence[str] = (),
        statuses: Sequence[str] = (),
        checks: Sequence[str] = (),
        outcomes: Sequence[str] = (),
    ) -> Selection:
        """Parses repeated, comma-separated options. `environments` supply vendors' device names."""
        devices = {device.type for environment in environments for device in environment.devices}
        vendors = sorted(devices.difference(DEVICES, [""]))
        return cls(
            frozenset(parse_key(word, vendors).name for word in words(keys)) or None,
            frozenset(map(parse_dtype, words(dtypes))) or None,
            frozenset(map(parse_status, words(statuses))) or None,
            checks=frozenset(select_checks(words(checks))) or None,
            outcomes=frozenset(it for word in words(outcomes) for it in parse_outcomes(word))
            or None,
        )

    @cached_property
    def asks_for_checks(self) -> bool:
        if self.transforms is not None:
            return False
        return self.checks is not None or self.outcomes is not None

    def whatever_happened(self) -> Selection:
        """The same calls, with any status, any checks and any transforms."""
        return replace(self, statuses=None, checks=None, outcomes=None, transforms=None)

    def named(self, names: Sequence[str], known: Collection[str]) -> Selection:
        ops = (op for name in words(names) for op in resolve(name, known))
        return replace(self, ops=frozenset(ops))

    def holds(self, cell: Cell) -> bool:
        return (
            (self.statuses is None or cell.status in self.statuses)
            and (self.ops is None or cell.op in self.ops)
            and (self.keys is None or cell.key in self.keys)
            and (self.dtypes is None or cell.dtype in self.dtypes)
            and (not self.asks_for_checks or any(map(self.holds_check, cell.checks)))
            and (self.transforms is None or any(map(self.holds_transform, cell.under)))
        )

    def holds_transform(self, result: TransformResult) -> bool:
        return (self.transforms is None or result.transform in self.transforms) and (
            self.outcomes is None or result.outcome in self.outcomes
        )

    def holds_check(self, result: CheckResult) -> bool:
        return (self.checks is None or result.check in self.checks) and (
            self.outcomes is None or result.outcome in self.outcomes
        )


def parse_outcomes(text: str) -> tuple[Outcome, ...]:
    """An outcome, or `failed` for each way in which a check can fail."""
    meanings: dict[str, tuple[Outcome, ...]] = {it.value: (it,) for it in Outcome}
    meanings["failed"] = tuple(it for it in Outcome if it in FAILED)
    name = text.strip().lower()
    name = _OUTCOME_SPELLINGS.get(name, name)
    if name not in meanings:
        raise unknown("outcome", text, meanings)
    return meanings[name]


def words(options: Iterable[str]) -> list[str]:
    return [word.strip() for option in options for word in option.split(",") if word.strip()]


def recorded_spelling(op: str, record: Record) -> str:
    """Restores the letter case and underscores of an operator's name from the record."""
    if op in record.operators():
        return op
    for simplify in (str.lower, lambda name: name.lower().replace("_", "")):
        same = [name for name in record.operators() if simplify(name) == simplify(op)]
        if len(same) == 1 and len(same[0]) >= len(op):
            return same[0]
    return op
