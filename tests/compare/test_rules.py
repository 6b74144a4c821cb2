import pytest

from probe_matrix.compare.rules import judge
from probe_matrix.core.results import Device
from probe_matrix.core.status import Status
from support.results import cell, environment

OWN = cell(status="registered", key="CUDA", kernel="own")
COMPOSITE = cell(status="registered", key="CUDA", kernel="composite")
UNSTATED = cell(status="registered", key="CUDA")
MISSING = cell(status="no-kernel", key="CUDA", evidence="dispatcher")
INNER = cell(status="no-kernel", key="CUDA", failed_op="aten::empty")
INFERRED = cell(status="no-kernel", key="CUDA", failed_op="aten::empty", evidence="inferred")
RAN_ON_GPU = cell(key="CUDA")
NOT_BUILT = cell(status="not-built", key="CUDA")


def kind(old, new, **more):
    ruling = judge(old, new, environment(**more))
    return ruling and ruling.kind


def pairs_judged(wanted):
    words = [status.value for status in Status if status is not Status.REGISTERED]
    return {(a, b) for a in words for b in words if kind(cell(status=a), cell(status=b)) == wanted}


def test_these_statuses_and_no_others_regress():
    lost = {("ok", new) for new in ("no-kernel", "refused", "crash", "timeout", "absent")}
    crashed = {(old, "crash") for old in ("no-kernel", "refused", "timeout", "absent")}
    assert pairs_judged("regression") == lost | crashed


def test_these_statuses_and_no_others_gain():
    failing = ("no-kernel", "refused", "crash", "timeout", "absent")
    assert pairs_judged("gain") == {(old, "ok") for old in failing}


def test_only_an_unchanged_status_goes_unlisted_or_a_backend_that_was_never_built():
    changed = {(old, new) for old, new in pairs_judged(None) if old != new}
    assert {(old, new) for old, new in changed if old != "not-built"} == {("absent", "not-built")}
    assert ("not-built", "crash") not in changed


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (OWN, MISSING, "regression"),
        (OWN, INFERRED, "regression"),
        (OWN, cell(status="absent", key="CUDA"), "regression"),
        (UNSTATED, MISSING, "regression"),
        (RAN_ON_GPU, MISSING, "regression"),
        (UNSTATED, INFERRED, "change"),
        (COMPOSITE, MISSING, "change"),
        (COMPOSITE, INFERRED, "change"),
        (COMPOSITE, cell(status="absent", key="CUDA"), "change"),
        (OWN, COMPOSITE, "change"),
        (MISSING, OWN, "gain"),
        (MISSING, UNSTATED, "gain"),
        (MISSING, COMPOSITE, "change"),
        (INFERRED, COMPOSITE, "change"),
    ],
)
def test_kernels_that_were_not_run(old, new, expected):
    assert kind(old, new) == expected


@pytest.mark.parametrize("new", [INNER, RAN_ON_GPU, cell(status="crash", key="CUDA")])
def test_running_a_kernel_for_the_first_time_is_no_regression_and_no_gain(new):
    assert kind(OWN, new) == kind(new, OWN) == "change"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (RAN_ON_GPU, OWN),
        (RAN_ON_GPU, COMPOSITE),
        (RAN_ON_GPU, INFERRED),
        (RAN_ON_GPU, NOT_BUILT),
        (OWN, NOT_BUILT),
        (cell(), cell(status="no-kernel", failed_op="aten::_pin_memory", failed_key="CUDA")),
        (cell(), cell(status="refused", message="Found no NVIDIA driver on your system.")),
    ],
)
def test_a_missing_gpu_or_a_cpu_wheel_is_only_a_change(old, new):
    assert kind(old, new) == "change"


def test_a_missing_cuda_kernel_counts_where_there_is_a_gpu():
    new = cell(status="no-kernel", failed_op="aten::_pin_memory", failed_key="CUDA")
    assert kind(cell(), new, devices=(Device("cuda", "A100"),)) == "regression"


@pytest.mark.parametrize(
    ("fault", "recipe", "expected"),
    [
        ("signal", "r1", "regression"),
        ("hang", "r1", "regression"),
        ("signal", "r2", "change"),
        ("memory", "r1", "regression"),
        ("exit", "r1", "regression"),
    ],
)
def test_dying_needs_no_control_if_the_recipe_is_the_same(fault, recipe, expected):
    new = cell(status="inconclusive", fault=fault, recipe=recipe)
    assert kind(cell(recipe="r1"), new) == expected


@pytest.mark.parametrize(
    ("key", "error", "expected"),
    [
        ("CPU", "ValueError: expected 3 dimensions", "regression"),
        ("CPU", "MemoryError: ", "regression"),
        ("CPU", "RuntimeError: std::bad_alloc", "regression"),
        ("CPU", "RuntimeError: can't allocate memory: you tried to allocate 16 bytes", "change"),
        ("CPU", "RuntimeError: Found no NVIDIA driver on your system", "change"),
        ("CPU", "RuntimeError: CUDA error: out of memory", "change"),
        ("CPU", "RuntimeError: bf16 path needs the cpu support avx512bw", "change"),
        ("CUDA", "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 MiB", "change"),
        ("CUDA", "OutOfMemoryError: CUDA out of memory. Tried to allocate 900 GiB", "regression"),
        ("CUDA", "RuntimeError: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", "change"),
        ("CUDA", "RuntimeError: CUDA error: uncorrectable ECC error encountered", "change"),
        ("CUDA", "RuntimeError: CUDA error: invalid configuration argument", "regression"),
    ],
)
def test_a_call_that_raises_now_is_at_fault_unless_the_machine_is(key, error, expected):
    exception, _, message = error.partition(": ")
    new = cell(status="inconclusive", key=key, exception=exception, message=message, recipe="r1")
    assert kind(cell(key=key, recipe="r1"), new) == expected
    assert kind(cell(key=key, recipe="r0"), new) == "change"


def test_a_call_that_only_runs_with_its_recipes_second_choice_has_regressed():
    assert kind(cell(recipe="r1"), cell(recipe="r1", variant=1)) == "regression"
    assert kind(cell(recipe="r1"), cell(recipe="r2", variant=1)) is None
    assert kind(cell(recipe="r1", variant=1), cell(recipe="r1")) is None


def test_another_inner_operator_is_a_change_and_another_wording_is_nothing():
    assert kind(MISSING, INNER) == "change"
    assert kind(INNER, INNER._replace(message="reworded", exception="RuntimeError")) is None


def test_only_a_new_deprecation_is_a_change():
    def warned(line):
        return cell(warnings=(f"qr is deprecated (Triggered internally at a.cpp:{line}.)",))

    assert kind(cell(), warned(1)) == "change"
    assert kind(warned(1), warned(2)) is None
    assert kind(warned(1), cell()) is None
