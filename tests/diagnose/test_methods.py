"""What `explain` makes of a record in which only some releases had a dry run, or the lists."""

import pytest

from probe_matrix.diagnose.explain import explain
from support.methods import DTYPE_ERROR, NO_KERNEL_ERROR, UPGRADES, history, record_with


def diagnosis(text, folder, *ways, key="CUDA", **options):
    record = record_with(folder, history(*ways, key=key))
    [found] = explain(text.replace("CUDA", key), record=record, **options)
    return found


@pytest.mark.parametrize(("text", "key", "ways", "answer"), UPGRADES)
def test_an_upgrade_is_advised_only_for_a_change_in_pytorch(text, key, ways, answer, tmp_path):
    found = diagnosis(text, tmp_path, *ways, key=key)
    assert found.upgrade.startswith(answer)
    assert found.upgrade_helps is not True
    is_fixed = answer.startswith("Probably. ")
    assert is_fixed or "release-too-old" not in [cause.id for cause in found.causes]


def test_a_dtype_error_names_the_dtypes_that_are_accepted(tmp_path):
    found = diagnosis(DTYPE_ERROR, tmp_path, "own", "dry-refused", "own")
    assert found.history == "aten::qr on CUDA with bfloat16: is rejected in a dry run on 2.13.0."
    assert found.runs_on == (
        "On 2.13.0 a dry run, in which no kernel runs, accepts it on CUDA with float32."
    )


def test_the_dtypes_are_those_of_the_users_own_release(tmp_path):
    ways = "dry-refused", "dry-own"
    assert diagnosis(DTYPE_ERROR, tmp_path, *ways).runs_on.endswith("with float32, bfloat16.")
    assert diagnosis(DTYPE_ERROR, tmp_path, *ways, release="2.12").runs_on.endswith("with float32.")


def test_a_missing_kernel_names_the_dtypes_that_pytorch_tests(tmp_path):
    found = diagnosis(NO_KERNEL_ERROR, tmp_path, "undeclared", "listed-not", key="MPS")
    assert found.runs_on == "On 2.13.0 PyTorch's own tests list it on MPS with float32."


@pytest.mark.parametrize("between", ["dry-own", "dry-refused", "dry-read-back"])
def test_a_kernel_on_another_key_is_not_dated_from_after_the_dry_run(between, tmp_path):
    record = record_with(tmp_path, history("own", between, "own"))
    [found] = explain(NO_KERNEL_ERROR.replace("CUDA", "SparseCPU"), record=record)
    assert found.runs_on == "Has a kernel, not run, on CUDA since 2.12.0."
