"""Decides whose fault an error is: our input's, the machine's, or a gap in PyTorch."""

from __future__ import annotations

import re
from functools import lru_cache

from probe_matrix.core import dtypes
from probe_matrix.core.keys import HOST, Key, TensorKind
from probe_matrix.core.opnames import normalise_op
from probe_matrix.core.verdict import Blame, Meaning, MissingKernel, Observation, Trouble
from probe_matrix.errors.devices import NEEDS_INSTRUCTIONS, any_of, lacking_dtype, trouble_in
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import ErrorKind

# `check` uses these three patterns to choose which stand-in to try.
BLAMES_DTYPE = re.compile(
    r"not (support|implemented)|unsupported|floating.point|only (supports|works)"
    r"|\bfloat,? (or )?double|expected scalar type Float",
    re.IGNORECASE,
)
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory")
WANTS_SPARSE = re.compile(r"expected sparse", re.IGNORECASE)

_NO_VERDICT = any_of(
    NEEDS_INSTRUCTIONS.pattern,
    # The call never got past the Python binding.
    r"Expected a value of type|is missing value for argument|Unknown keyword argument",
    r"expected at most \d+ argument|takes \d+ positional argument",
    r"failed to (match|many) any schema",
    r"invalid combination of arguments|Overloads are not supported|unexpected keyword argument",
    r"\(\): argument '\w+'|required positional argument|Unable to cast|Cast error details",
    r"Cannot cast|No such operator|incompatible function arguments|object has no attribute",
    r"descriptor '\w+'|object is not callable|takes no (keyword )?arguments",
    # Tensors have named dimensions only because we chose an overload that takes names.
    r"named tensor|dimname|Name '\w+' not found",
)
_OUT = any_of(
    r"\bout\b(?! of)(?!-of)[`'\"]? ?(=|tensor|argument|to |must|should|dtype|is |has )",
    r"expected (the )?[`'\"]?(out|output|result)\b|for argument #?\d* ?'(out|output|result)'",
    r"\b(output|result) (tensor )?(must|should)|dtype of out",
    r"floating point (output|type for result) tensor",
)
_SHAPE = any_of(
    r"shape|\bsizes?\b|dimension|\bdims?\b|\bndim|\brank\b|\b\d+ ?-?d\b",
    r"\bnumel\b|number of elements",
    r"\blength\b|broadcast|square matri|must be a (matrix|vector)|(matrices|vectors?) expected",
    r"\d+ elements|\d+ channels|non-empty",
)
_VALUE = any_of(
    r"out of (range|bounds?)|positive.definite|singular|ZeroDivision|without overflow",
    r"(must|should) be (between|in the range)|invalid multinomial",
    r"unsigned type with negative",
)
# These errors mention a shape, but do not mean that our input has the wrong one.
_NOT_OUR_SHAPE = any_of(
    r"Only batched sparse (compressed|CSR)",
    r"dimensions of float|tensor of floating",
    r"data.dependent shape",
    r"its data is not allocated",
    r"Invalid scaling configuration",
)
# A stub kernel raises these on every key, so no control could ever succeed.
_STUB = any_of(
    r"(TORCH_LIBRARY_IMPL|RegisterOperators\(\)) to override",
    r"support has been removed|is now removed|has been removed|was removed",
    r"not intended to use the 'forward'|expected input tensor to be on GPU",
    r"Please (re-export|upgrade) your model",
    r"not compiled with (cuDNN|MIOpen|MKL)",
)
# Removed before matching, so that `TensorShape.cpp` or `sparse_mask:` is not read as a keyword.
_PATH = re.compile(r"\S*[/\\]\S*\.(cpp|h|cu|cuh|py|mm)\b\S*|https?://\S+")
_FUNCTION = re.compile(r"(^\w+|\b\w*_\w+|\b\w+\(\))(?=:\s)")
_DOTTED_OP = re.compile(r"\b(aten|quantized)\.\w+\.\w+")
_FLOAT_NAME = r"float(?:8_\w+|16|32|64)?|double|half|bfloat16|complex\w+"
_FLOAT = rf"\b(?:c10::|torch\.)?(?:{_FLOAT_NAME})(?:Tensor)?\b"
_TWO_FLOATS = re.compile(rf"({_FLOAT}).*?(?!\1\b){_FLOAT}|same (d|scalar )?type", re.I | re.S)

_NEGATION = any_of(
    r"unsupported|not (yet |currently )?(supported|implemented)",
    r"(does|do) ?n[o']t (yet )?(support|have)",
    r"\bNYI\b|no support|cannot (access|be called)|only supports?|is only (supported|implemented)",
)
_KIND_WORDS = {
    TensorKind.QUANTIZED: r"quantized|\bq(u?int\d+(x\d)?|scheme)\b",
    TensorKind.SPARSE: r"sparse",
    TensorKind.SPARSE_CSR: r"sparse|\bcsr\b",
    TensorKind.MKLDNN: r"mkldnn|opaque",
    TensorKind.NESTED: r"nested",
    TensorKind.SUBCLASS: r"nested|jagged|\bNJT|subclass|\b(Masked|D|NF4|Int\w+|Float8)Tensor",
}


@lru_cache(maxsize=256)
def meaning_of(seen: Observation, key: Key, dtype: str) -> Meaning:
    trouble = trouble_of(seen, key)
    if trouble or not (seen.called and seen.exception):
        return trouble
    error = parse_error(seen.message) if seen.message else None
    if error and error.kind is ErrorKind.NO_KERNEL and error.op:
        return MissingKernel(error.op, error.key, error.kernel_keys)
    if error and error.says_unsupported:
        is_certain = error.kind is not ErrorKind.QUANTIZED_INPUT and (
            error.dtype in (None, dtype) and error.key in (None, key.name)
        )
    elif key.device not in HOST and lacking_dtype(seen.message or ""):
        is_certain = lacking_dtype(seen.message or "") == dtype
    elif _blames_input(seen, key, dtype):
        return Blame.INPUT
    else:
        is_certain = _says_unsupported(seen, key, dtype)
    return Blame.UNSUPPORTED if is_certain else Blame.UNCLEAR


def missing_rule(seen: Observation, op: str, key: Key, wording: str | None) -> MissingKernel | None:
    """The operator for which a subclass has no rule. `wording` is how that subclass says so."""
    if not (seen.called and seen.exception):
        return None
    text = f"{seen.exception}: {seen.message}"
    error = parse_error(text)
    if error and error.kind is ErrorKind.NO_KERNEL and error.feature == "subclass":
        named = error.op
    elif wording and re.search(wording, text):
        found = _DOTTED_OP.search(text)
        named = found and normalise_op(found[0]).replace(".default", "")
    else:
        return None
    # With guessed arguments, only the operator's own name proves that its own rule is missing.
    return MissingKernel(named or op, key.name, ()) if named or not seen.bare else None


def blames_values(seen: Observation) -> bool:
    """Whether a check's values or its way of calling caused the error, not its kind of input."""
    return bool(_VALUE.search(seen.message or "") or _NO_VERDICT.search(seen.message or ""))


def lacks_autograd_formula(seen: Observation) -> bool:
    """Whether this is what `torch.library.custom_op` raises without `register_autograd`."""
    return "no autograd formula was registered" in (seen.message or "")


def denies_support(seen: Observation) -> bool:
    """Whether the error says that something is not implemented, for whichever key or dtype."""
    return seen.exception == "NotImplementedError" or bool(_NEGATION.search(seen.message or ""))


def _blames_input(seen: Observation, key: Key, dtype: str) -> bool:
    """Whether our input or this machine caused the error, so that no control can help."""
    message = seen.message or ""
    if _NO_VERDICT.search(message):
        return True
    if _says_unsupported(seen, key, dtype) or _NOT_OUR_SHAPE.search(message):
        return False
    text = _PATH.sub("", message)
    if (seen.has_out and _OUT.search(text)) or _SHAPE.search(text) or _VALUE.search(text):
        return True
    return seen.mixed and dtype not in dtypes.QUANTIZED and bool(_TWO_FLOATS.search(text))


def _says_unsupported(seen: Observation, key: Key, dtype: str) -> bool:
    """Whether the text says that this cell's own kind of tensor or dtype is not supported."""
    if _STUB.search(seen.message or ""):
        return True
    text = _FUNCTION.sub("", _PATH.sub("", seen.message or ""))
    denial = _NEGATION.search(text)
    if not denial or (seen.has_out and _OUT.search(text)):
        return False
    if "only" in denial[0].lower():
        # "only supports strided layout, got: Sparse" denies; "sparse only supports 2D" does not.
        text = "".join(re.split(r"\b(?:got|found|not)\b", text[denial.end() :], maxsplit=1)[1:])
    elif re.search(r"\b\d+ ?-?d\b|dimension|\brank\b", text, re.IGNORECASE):
        return False
    if key.kind in _KIND_WORDS and re.search(_KIND_WORDS[key.kind], text, re.IGNORECASE):
        return True
    words = {dtypes.normalise_dtype(word) for word in re.findall(r"[\w:]+", text)}
    return dtype in words or (dtype in dtypes.COMPLEX and "complex" in words)


def trouble_of(seen: Observation, key: Key) -> Trouble | None:
    """How the device or the machine failed, if it did."""
    on_device = key.device not in HOST
    if seen.fault:
        # A library with no code for this GPU aborts the process. Any other abort is a crash.
        dying = trouble_in(seen.stderr or "", None, on_device) if on_device else None
        return dying if dying is Trouble.MACHINE else None
    if seen.returned:
        return None
    text = seen.message or ""
    trouble = trouble_in(text, seen.exception, on_device)
    if trouble is None and not seen.device_failed:
        return None
    if trouble in (None, Trouble.UNKNOWN):
        # A device may report an ordinary refusal late, or worded as an error of its runtime.
        return None if lacking_dtype(text) or parse_error(text) else Trouble.UNKNOWN
    return trouble
