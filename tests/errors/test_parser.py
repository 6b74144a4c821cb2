import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probe_matrix.errors.logs import find_errors
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.refusals import rules
from probe_matrix.errors.wordings import ErrorKind, grammar
from support.explain import CASES, DAMAGE, FREE, INTACT, TEXTS, UNRELATED, WRAPPABLE, hard_wrap

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
SENTENCE = "Could not run 'aten::add_.Tensor' with arguments from the 'QuantizedCPU' backend."


def named(text):
    return [(each.error.op, each.error.key, each.error.dtype) for each in find_errors(text)]


def expected(case):
    return [(error["op"], error["key"], error["dtype"]) for error in case["errors"]]


def folded(errors):
    """Letter case cannot be restored in an extension's or a vendor's own names."""
    return [tuple(part and part.lower() for part in error) for error in errors]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_shared_case(case):
    assert named(case["text"]) == expected(case)
    for sighting, error in zip(find_errors(case["text"]), case["errors"], strict=True):
        assert sighting.count == error.get("count", 1)
        assert sighting.error.kernel == error.get("kernel", sighting.error.kernel)
        assert sighting.error.function == error.get("function", sighting.error.function)
        assert sighting.error.under == error.get("under", sighting.error.under)
        keys = list(sighting.error.kernel_keys)
        assert keys == error.get("kernel_keys", keys)


def test_every_wording_has_a_case():
    seen = {each.error.wording for case in CASES for each in find_errors(case["text"])}
    assert {wording["id"] for wording in grammar()["wordings"] + rules()["rules"]} == seen


def test_no_error_about_something_else_is_recognised():
    messages = [text.partition(": ")[2] for text in UNRELATED]
    assert len(UNRELATED) >= 100
    assert [text for text in UNRELATED + messages if find_errors(text)] == []
    assert find_errors("\n".join(UNRELATED)) == []


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_refusal_in_free_words_survives_damage(damage):
    wrong = {
        case["name"]: found
        for case in FREE
        if (found := [it[1:] for it in named(DAMAGE[damage](case["text"]))])
        != [it[1:] for it in expected(case)]
    }
    assert wrong == {}


@pytest.mark.parametrize("case", FREE, ids=lambda case: case["name"])
def test_a_refusal_in_free_words_is_found_alone_and_in_a_log_but_gives_no_verdict(case):
    log = "step 1 loss 0.5\n" * 500
    assert named(f"{log}{case['text']}\n{log}") == expected(case)
    assert named(case["text"].partition(": ")[2]) == expected(case)
    assert parse_error(case["text"]) is None


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_nothing(damage):
    wraps = "1" * 100 not in DAMAGE[damage]("1" * 100)
    compare = folded if "case" in damage else list
    wrong = {
        case["name"]: found
        for case in (WRAPPABLE if wraps else INTACT)
        if compare(found := named(DAMAGE[damage](case["text"]))) != compare(expected(case))
    }
    assert wrong == {}


@pytest.mark.parametrize("recase", [str.lower, str.upper, str.title, str.swapcase])
def test_letter_case_is_restored(recase):
    assert named(recase(SENTENCE)) == [("aten::add_.Tensor", "QuantizedCPU", None)]


def test_a_wrap_at_any_place_changes_nothing():
    wrong = {
        (case["name"], at): found
        for case in WRAPPABLE
        for text in [case["text"][:330]]
        for at in range(1, min(len(text), 160))
        if (found := named(text[:at] + "\n" + text[at:])) != expected(case)
    }
    assert wrong == {}


@pytest.mark.parametrize(
    "name",
    [
        "the first sentence alone",
        "no kernel to dispatch to",
        "no function for a schema",
        "MPS",
        "a custom operator on Meta",
        "no engine",
        "quantized into a float linear layer",
        "quantized into a float convolution",
    ],
)
def test_a_dropped_word_changes_nothing(name):
    words = TEXTS[name].split(" ")
    plain = [
        at for at, word in enumerate(words) if re.fullmatch(r"(?!No$|not$)[A-Z]?[a-z]+\.?", word)
    ]
    wrong = {
        (at, words[at]): found
        for at in plain
        if (found := named(" ".join(words[:at] + words[at + 1 :]))) != named(TEXTS[name])
    }
    assert wrong == {}


@pytest.mark.parametrize("case", INTACT, ids=lambda case: case["name"])
def test_parse_error_agrees_with_the_finder(case):
    message = re.sub(r"^\w+Error: ", "", case["text"])
    assert parse_error(message) == parse_error(case["text"]) == find_errors(message)[0].error


def test_parse_error_takes_no_loose_wording_for_a_verdict():
    assert find_errors(TEXTS["German"])
    assert parse_error(TEXTS["German"]) is None


def test_only_a_kernels_own_complaint_says_unsupported():
    assert parse_error(TEXTS["half"]).says_unsupported
    assert not parse_error(SENTENCE).says_unsupported


NAMES = st.from_regex(r"_?[a-z][a-z0-9]{0,8}(_[a-z0-9]{1,8}){0,3}_?", fullmatch=True)
OVERLOADS = st.sampled_from(["", ".out", ".Tensor", ".Tensor_Scalar_out", ".dim_IntList", ".new"])
KEYS = st.sampled_from(["CPU", "CUDA", "QuantizedCPU", "SparseCsrCUDA", "MkldnnCPU", "MPS", "Meta"])
NOISE = st.text(st.characters(exclude_categories=["Cs"]), max_size=80)


@SEEDED
@given(NAMES, OVERLOADS, KEYS, st.sampled_from(sorted(DAMAGE)), NOISE, NOISE)
def test_any_operator_survives_damage_and_noise(name, overload, key, damage, before, after):
    op = f"aten::{name}{overload}"
    text = DAMAGE[damage](f"Could not run '{op}' with arguments from the '{key}' backend.")
    assert named(f"{before}\n{text}\n{after}") == [(op, key, None)]


@SEEDED
@given(st.sampled_from(WRAPPABLE), st.integers(12, 130))
def test_any_terminal_width_changes_nothing(case, width):
    assert named(hard_wrap(case["text"][:600], width)) == expected(case)


@SEEDED
@given(
    st.lists(st.one_of(NOISE, st.sampled_from(" ".join(TEXTS.values()).split(" "))), max_size=30)
)
def test_scrambled_text_gives_well_formed_errors_or_none(pieces):
    for sighting in find_errors(" ".join(pieces)):
        error = sighting.error
        assert error.op is None or re.fullmatch(r"\w+::\w+(\.\w+)?", error.op)
        assert error.key is None or re.fullmatch(r"(torchao\.)?\w+", error.key)
        assert error.op or error.function or error.kind is not ErrorKind.NO_KERNEL
