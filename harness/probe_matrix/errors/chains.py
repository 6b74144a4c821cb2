"""Tells which of the errors in a chain of exceptions is the one to explain.

A compiler or an exporter wraps what stopped it in errors of its own, and quotes it again in a
summary. Each hit therefore has a rank, and only those of the lowest rank in a chain are kept:

0. A wording that says what went wrong.
1. to 3. A wording that is marked `general`, from the innermost wrapper to the outermost.
4. A doubtful hit: one that blames an operator or a layout in words that a tracer uses too. While
   PyTorch traces, it makes calls of its own on fake tensors, so such an error does not show that
   the user's call fails in eager mode.

A chain that has no wording of transforms.json is left as it is.
"""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

from probe_matrix.errors.wordings import ErrorKind, regex, transform_sections

_DOUBTFUL = 4
_LONGEST_STATEMENT = 600


class Hit(NamedTuple):
    start: int
    end: int
    sentence: str
    parts: dict[str, Any]  # The wording or rule, with the fields that the sentence gives.


def innermost(text: str, hits: list[Hit]) -> list[Hit]:
    """`hits` are in order. Each that is kept learns the transform of its whole chain."""
    if not any("of_transform" in hit.parts for hit in hits):
        return hits
    raised = [hit for hit in hits if not _is_source_code(text, hit)]
    return [hit for chain in _chains(text, raised) for hit in _explaining(chain)]


def is_doubtful(parts: dict[str, Any]) -> bool:
    signs = transform_sections()["doubtful"]
    is_trusted = parts["kind"] in signs["trusted_kinds"] or "of_transform" in parts
    if is_trusted or parts.get("feature") in signs["trusted_features"]:
        return False
    is_in_free_words = "all" in parts or "loose" in parts
    if is_in_free_words:
        return parts.get("key") != "Meta"
    return bool(regex(signs["keys"]).search(parts.get("key", "")))


def outermost(transforms: list[str | None]) -> str | None:
    """An export to ONNX calls torch.export, which may call Dynamo. The user called the first."""
    order = transform_sections()["transforms"]
    return next((name for name in order if name in transforms), None)


def _is_source_code(text: str, hit: Hit) -> bool:
    """A traceback shows the `raise` statement, and a notebook's also others that did not run."""
    if "of_transform" not in hit.parts:
        return False
    before = text[max(0, hit.start - _LONGEST_STATEMENT) : hit.start]
    return bool(regex(transform_sections()["source_line"], False).search(before))


def _chains(text: str, hits: list[Hit]) -> Iterator[list[Hit]]:
    chain: list[Hit] = []
    for hit in hits:
        if chain and _starts_another_error(text[chain[-1].start : hit.end + 1]):
            yield chain
            chain = []
        chain.append(hit)
    yield chain


def _starts_another_error(between: str) -> bool:
    signs = transform_sections()["chain"]
    links = len(regex(signs["link"], False).findall(between))
    if len(regex(signs["traceback"], False).findall(between)) > links:
        return True
    if links or regex(signs["inner"], False).search(between):
        return False
    return bool(regex(signs["label"], False).search(between))


def _rank(hit: Hit, is_in_backend: bool) -> int:
    if is_doubtful(hit.parts) or (is_in_backend and _may_be_backends_call(hit.parts)):
        return _DOUBTFUL
    return int(hit.parts.get("general", 0))


def _may_be_backends_call(parts: dict[str, Any]) -> bool:
    """A backend runs none of the user's calls, so a kernel that it misses is one that it chose."""
    is_about_tracing = parts.get("key") == "Meta" or parts.get("feature") == "subclass"
    kinds = transform_sections()["doubtful"]["kinds_in_backend"]
    return parts["kind"] in kinds and not is_about_tracing


def _explaining(chain: list[Hit]) -> list[Hit]:
    if not any("of_transform" in hit.parts for hit in chain):
        return chain
    under = outermost([hit.parts.get("under") for hit in chain])
    is_in_backend = any(hit.parts["kind"] == ErrorKind.COMPILER_FAILURE for hit in chain)
    ranks = [_rank(hit, is_in_backend) for hit in chain]
    lowest = min(ranks)
    kept = [hit for hit, rank in zip(chain, ranks) if rank == lowest]
    # A wrapper's name and its sentence are two hits of one error.
    if lowest:
        kept = kept[:1]
    first = kept[0]._replace(parts={**kept[0].parts, "under": under})
    later = [
        hit._replace(parts={**hit.parts, "under": under, "is_quoted": True}) for hit in kept[1:]
    ]
    return [first, *later]
