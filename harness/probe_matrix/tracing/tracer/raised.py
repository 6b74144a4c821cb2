"""Reads an error of PyTorch's, in the same way in the script's process and in the controller."""

from __future__ import annotations

from functools import lru_cache

from probe_matrix.errors.logs import find_errors
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import TorchError


@lru_cache(maxsize=64)
def parse_raised(exception: str, message: str, free_words: bool = True) -> TorchError | None:
    """As `explain` reads it. With `free_words`, a refusal need not have a known wording."""
    # The class matters in such as `NotImplementedError: aten.flip`.
    text = f"{exception}: {message}"
    exact = parse_error(message) or parse_error(text)
    if exact or not free_words:
        return exact
    for found in find_errors(text):
        return found.error
    return None
