"""Finds PyTorch's errors in a text, and reads the operator, key and dtype from each."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import lru_cache
from typing import Any, Callable, Iterator, Match

from probe_matrix.core.dtypes import normalise_dtype
from probe_matrix.core.keys import normalise_key
from probe_matrix.errors import refusals
from probe_matrix.errors.chains import Hit, innermost
from probe_matrix.errors.wordings import (
    ErrorKind,
    TorchError,
    clean,
    expanded_wording,
    fold,
    folded_regex,
    regex,
    sections,
    written_wordings,
)
from probe_matrix.errors.wraps import unwrapped, with_whole_operators

# A fast path: most probes end in exactly this error, tens of thousands for each release.
_UNDAMAGED = re.compile(r"Could not run '(\w+::[\w.]+)' with arguments from the '(\w+)' backend")
_NEAR = 300  # How far from a match its wording's `near` and `unless` are looked for.
_LAST_FRAME = 600  # How far before it `after` is.
_NO_LETTERS = bytes(set(range(256)) - set(b"abcdefghijklmnopqrstuvwxyz':"))
_LOOSE_CONTEXT = 60
_LOOSE_REACH = 400  # No loose match extends further from its `::`.
_OPERATORS = re.compile(r"::(?:.{0,800}::){0,8}", re.DOTALL)  # A `::`, and any others soon after.
_LIST_FOLLOWS = re.compile(r"::[\w.]{1,160}' is only available")

# How far after the first sentence the list of keys may start, and the per-key lines may reach.
LIST_WITHIN = 900
TAIL = 8000
LEAD = 4000  # How much of the text before an error may hold its traceback.
UNNAMED_KEY = "UNKNOWN_TENSOR_TYPE_ID"

IsOperator = Callable[[str], bool]  # Whether any release has an operator or overload of this name.


@lru_cache(maxsize=64)
def parse_error(text: str) -> TorchError | None:
    """The first error in one of PyTorch's own wordings.

    Loose wordings, where an operator and a key are merely close, are used only by `find_errors`.
    """
    exact = _UNDAMAGED.match(text)
    if exact:
        keys = kernel_keys(text[exact.end() : exact.end() + TAIL])
        key = normalise_key(exact[2])
        return TorchError(
            ErrorKind.NO_KERNEL, exact[1], key, None, None, None, keys, "could-not-run"
        )
    text = clean(text)
    folded = fold(text)
    hits = _exact_hits(text, folded, _candidates(_letters(folded), with_transforms=False), None)
    return read_error(hits[0], tail_of(text, hits, 0)) if hits else None


def find_hits(text: str, is_operator: IsOperator) -> list[Hit]:
    """Matches in cleaned text, in order. Exact wordings win, then refusals, then loose wordings.

    A loose one counts where its line reads as a failure (`checked`), anywhere (`always`), or only
    in a text with no other match (`alone`).
    """
    folded = fold(text)
    letters = _letters(folded)
    wordings = _candidates(letters, with_transforms=True)
    hits = _exact_hits(text, folded, wordings, is_operator)
    if len(text) <= refusals.SHORT_TEXT or any(it in letters for it in refusals.ANCHORS):
        hits = _without_overlaps([*hits, *_refusals(text, folded, hits, is_operator)])
    for strength in ("checked", "always", "alone"):
        loose = [wording for wording in wordings if wording.get("loose") == strength]
        if not loose or (hits and strength == "alone"):
            continue
        found = [
            hit
            for start, end in _stretches(text, hits, strength == "checked")
            for wording in loose
            for hit in _search(text, folded, wording, (start, end), is_operator)
            if strength != "checked" or _reads_as_failure(text, hit)
        ]
        hits = _without_overlaps(hits + found)
    # A wrapper's wording may span the error that it wraps, so it competes with none for its place.
    whole = 0, len(text)
    general = [wording for wording in wordings if "general" in wording]
    wrappers = [hit for it in general for hit in _search(text, folded, it, whole, is_operator)]
    return innermost(text, sorted(hits + wrappers, key=lambda hit: hit.start))


def tail_of(text: str, hits: list[Hit], index: int) -> str:
    limit = hits[index + 1].start if index + 1 < len(hits) else len(text)
    return text[hits[index].end : min(limit, hits[index].end + TAIL)]


def read_error(hit: Hit, tail: str) -> TorchError:
    parts = hit.parts
    kind = ErrorKind(parts["kind"])
    kernel, dtype, engine = parts.get("kernel"), parts.get("dtype"), parts.get("engine")
    key = parts.get("key") or _key_of_kernel(kernel or "")
    return TorchError(
        kind,
        _operator(parts, hit.sentence) if "op" in parts else None,
        _subclass_key(parts) if "subclass" in parts else _key(key) if key else None,
        normalise_dtype(dtype) if dtype else None,
        kernel,
        engine.lower().replace("noqengine", "none") if engine else None,
        kernel_keys(tail) if kind is ErrorKind.NO_KERNEL else (),
        parts["id"],
        parts.get("feature"),
        parts.get("function"),
        parts.get("wants"),
        _assumes_cpu(parts.get("key", ""), hit.sentence),
        parts.get("under"),
    )


def _assumes_cpu(key: str, sentence: str) -> bool:
    """Whether a rule supplied this key, for a sentence that a GPU would print too."""
    is_on_cpu = key.endswith("CPU") and key != "MkldnnCPU"
    return is_on_cpu and not regex(sections()["names_cpu"]).search(sentence.replace("\n", ""))


def _letters(folded: str) -> str:
    """The letters and quotes between any two colons, each distinct run once. Anchors are in these.

    Lines of a log that differ only in their numbers give the same runs, so little is left of it.
    """
    runs = set(folded.encode().translate(None, _NO_LETTERS).split(b":"))
    return b" ".join(runs).decode() + ("::" if "::" in folded or ":\n:" in folded else "")


def _candidates(letters: str, with_transforms: bool) -> list[dict[str, Any]]:
    found = {number for anchor, number in _anchors(with_transforms) if anchor in letters}
    return [expanded_wording(number) for number in sorted(found)]


@lru_cache(maxsize=None)
def _anchors(with_transforms: bool) -> list[tuple[str, int]]:
    return [
        (anchor, number)
        for number, wording in enumerate(written_wordings())
        if with_transforms or "of_transform" not in wording
        for anchor in wording["anchors"]
    ]


def _exact_hits(
    text: str, folded: str, wordings: list[dict[str, Any]], is_operator: IsOperator | None
) -> list[Hit]:
    exact = [wording for wording in wordings if "loose" not in wording and "general" not in wording]
    if len(text) > refusals.SHORT_TEXT:
        # A pattern that starts with a name is slow to search for, and its plain words are not.
        exact = [it for it in exact if all(folded_regex(run).search(folded) for run in it["runs"])]
    found = [hit for it in exact for hit in _search(text, folded, it, (0, len(text)), is_operator)]
    return _without_overlaps(found)


def _search(
    text: str,
    folded: str,
    wording: dict[str, Any],
    span: tuple[int, int],
    is_operator: IsOperator | None,
) -> Iterator[Hit]:
    """`is_operator` is None for a message that comes straight from PyTorch, and is not wrapped."""
    for match in folded_regex(wording["pattern"]).finditer(folded, *span):
        around = max(0, match.start() - _NEAR), match.end() + _NEAR
        if "unless" in wording and folded_regex(wording["unless"]).search(folded, *around):
            continue
        traceback = max(0, match.start() - LEAD), match.end() + LEAD
        if "within" in wording and not folded_regex(wording["within"]).search(folded, *traceback):
            continue
        frame = max(0, match.start() - _LAST_FRAME), match.start()
        if "after" in wording and not folded_regex(wording["after"]).search(folded, *frame):
            continue
        if "near" not in wording or folded_regex(wording["near"]).search(folded, *around):
            spans = {name: match.span(name) for name, found in match.groupdict().items() if found}
            named = {name: text[slice(*span)].replace("\n", "") for name, span in spans.items()}
            hit = Hit(*match.span(), text[slice(*match.span())], {**wording, **named})
            yield _with_whole_names(hit, text, match, is_operator) if is_operator else hit


def _with_whole_names(hit: Hit, text: str, match: Match[str], is_operator: IsOperator) -> Hit:
    def is_spelled_operator(name: str) -> bool:
        return is_operator(_operator({**hit.parts, "op": name}, hit.sentence))

    names = {name: hit.parts[name] for name, found in match.groupdict().items() if found}
    end, whole = unwrapped(text, match, names, is_spelled_operator)
    if whole == names:
        return hit
    return Hit(hit.start, end, text[hit.start : end], {**hit.parts, **whole})


def _refusals(text: str, folded: str, hits: list[Hit], is_operator: IsOperator) -> Iterator[Hit]:
    """The refusals in the messages that hold none of `hits`."""
    ends = [hit.end for hit in hits]
    for start, end, speaker, raised_in in refusals.messages(text, folded):
        following = bisect_right(ends, start - 1)
        if following == len(hits) or hits[following].start >= end:
            parts = refusals.read(text[start:end], speaker, raised_in)
            if parts:
                mended = with_whole_operators(text[start:end], is_operator)
                parts = refusals.read(mended, speaker, raised_in) or parts
                yield Hit(start, end, text[start:end], parts)


def _without_overlaps(hits: list[Hit]) -> list[Hit]:
    kept: list[Hit] = []
    for hit in sorted(hits, key=lambda hit: hit.start):
        if not kept or hit.start >= kept[-1].end:
            kept.append(hit)
    return kept


def _stretches(text: str, hits: list[Hit], needs_sign: bool) -> Iterator[tuple[int, int]]:
    """The spans that may hold a loose wording. Those patterns are too slow for a whole log."""
    signs = [""]
    if needs_sign and len(text) > _LOOSE_REACH:
        whole = " ".join(set(_squeezed(text).split(":")))
        signs = [sign for sign in sections()["loose_signs"] if sign[-1] in whole and sign in whole]
    if not signs:
        return
    for low, high in zip(
        [0] + [hit.end for hit in hits], [hit.start for hit in hits] + [len(text)]
    ):
        for cluster in _OPERATORS.finditer(text, low, high):
            if low and cluster[0] == "::" and _LIST_FOLLOWS.match(text, cluster.start()):
                continue
            start = max(low, cluster.start() - _LOOSE_REACH)
            end = min(high, cluster.end() + _LOOSE_REACH)
            around = text[max(0, start - _LOOSE_CONTEXT) : end + _LOOSE_CONTEXT]
            squeezed = _squeezed(around)
            if any(sign in squeezed for sign in signs):
                yield start, end


def _squeezed(text: str) -> str:
    return text.lower().replace("\n", "").replace(" ", "")


def _reads_as_failure(text: str, hit: Hit) -> bool:
    """Whether a loose match is an error. Profiles, graphs and prose name operators and keys too."""
    before = text[max(0, hit.start - _LOOSE_CONTEXT) : hit.start].rpartition("\n")[2]
    after = text[hit.end : hit.end + _LOOSE_CONTEXT].partition("\n")[0]
    context = before + hit.sentence + after
    rules = sections()["loose"]
    if not regex(rules["marked"]).search(context):
        return False
    return bool(regex(rules["failure"]).search(context)) or not regex(rules["ordinary"]).search(
        context
    )


def _operator(parts: dict[str, str], sentence: str) -> str:
    op = re.sub(":+", "::", parts["op"])
    if "::" not in op:  # Python prints `aten::add.Tensor` as `aten.add.Tensor`.
        op = f"{parts['namespace']}::{op}" if "namespace" in parts else op.replace(".", "::", 1)
    op = re.sub(r"(?i)\.default$", "", f"{op}.{parts['overload']}" if "overload" in parts else op)
    op = str(sections()["operator_names"].get(op, op))
    namespace = op.partition("::")[0]
    recased = namespace.lower() in ("aten", "quantized") and not namespace.islower()
    if not (recased or sentence.islower() or sentence.isupper()):
        return op
    name, dot, overload = op.lower().partition(".")
    words = [sections()["overload_words"].get(word, word) for word in overload.split("_")]
    return name + dot + "_".join(words)


def _key(text: str) -> str:
    key = normalise_key(text)
    return str(sections()["key_spellings"].get(key.lower(), key))


def _subclass_key(parts: dict[str, str]) -> str:
    name = parts["subclass"]
    if parts.get("module", "").lower().startswith("torchao"):
        return f"torchao.{name}"
    return str(sections()["subclass_keys"].get(name.lower(), name))


def _key_of_kernel(kernel: str) -> str | None:
    device = re.search(r"(?:^|_)(cpu|cuda|mps|xpu)(?:_|$)", kernel.lower())
    # A sparse kernel's name does not say which of the sparse layouts it was given.
    return device[1] if device and "sparse" not in kernel.lower() else None


def kernel_keys(tail: str) -> tuple[str, ...]:
    """The keys that an error lists as having a kernel. `tail` follows its first sentence."""
    lists = sections()["lists"]
    lines = regex(lists["per_key"], False).findall(tail)
    opening = regex(lists["opening"]).search(tail, 0, LIST_WITHIN)
    listed = regex(lists["entries"]).match(tail, opening.end()) if opening else None
    backends = _backends(listed[0]) if listed else ()
    if not backends:
        return _backends(",".join(key for key, fallback in lines if not fallback))
    fallbacks = {normalise_key(key) for key, fallback in lines if fallback}
    return tuple(key for key in backends if key not in fallbacks)


@lru_cache(maxsize=512)
def _backends(listed: str) -> tuple[str, ...]:
    names = [name.strip() for name in listed.replace("\n", "").split(",")]
    no_backend = regex(sections()["lists"]["no_backend"])
    # 1.12 prints the wrong enum here. A valid list has unknown entries only after its backends.
    unknown = [name.upper() for name in names].count(UNNAMED_KEY)
    if unknown > 2 or no_backend.match(names[0]):
        return ()
    keys = (normalise_key(name) for name in names if name and " " not in name)
    return tuple(dict.fromkeys(key for key in keys if not no_backend.match(key)))


def kernel_in(message: str) -> str | None:
    """The C++ kernel in an error such as `"addmm_impl_cpu_" not implemented for 'Half'`."""
    error = parse_error(message) if "not implemented" in message else None
    return error.kernel if error else None
