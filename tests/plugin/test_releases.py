"""The failures that this project starts from, each on the release that people hit it on."""

import re
import sys

import pytest

pytestmark = pytest.mark.releases
OLD = ("1.4.0", "1.8.1", "1.9.0", "1.12.1", "2.1.2")
ARGS = (f"--probe-torch={','.join(OLD)}", f"--probe-python={sys.executable}")


@pytest.fixture(scope="module")
def run(shared_project):
    return shared_project.probe(*ARGS, CUDA_VISIBLE_DEVICES="")


def cell(run, release, op, key):
    (found,) = [it for it in run.results["environments"] if it["torch"].split("+")[0] == release]
    return run.cell(op, key, environment=found["id"])


@pytest.mark.parametrize(
    ("release", "op", "key", "exception"),
    [
        ("1.9.0", "aten::q_scale", "CPU", "NotImplementedError"),
        ("1.9.0", "aten::q_scale", "CUDA", "NotImplementedError"),
        ("1.4.0", "aten::q_scale", "CPU", "RuntimeError"),
        ("1.4.0", "aten::q_scale", "CUDA", None),
        ("1.9.0", "quantized::cat", "QuantizedCUDA", "NotImplementedError"),
        ("1.9.0", "aten::empty_strided", "QuantizedCPU", "NotImplementedError"),
        ("1.8.1", "aten::add_.Tensor", "QuantizedCPU", "RuntimeError"),
        ("1.4.0", "aten::add.Tensor", "QuantizedCPU", "RuntimeError"),
        ("1.8.1", "aten::quantize_per_channel", "CUDA", "RuntimeError"),
    ],
)
def test_a_known_failure(run, release, op, key, exception):
    found = cell(run, release, op, key)
    assert (found["status"], found["failed_op"], found["failed_key"]) == ("no-kernel", op, key)
    assert found["exception"] == exception
    called = "dry-run" if "CUDA" in key else "executed"
    assert found["evidence"] == (called if exception else "dispatcher")


@pytest.mark.parametrize(
    ("release", "op", "key", "backends"),
    [
        ("1.9.0", "aten::q_scale", "CUDA", "QuantizedCPU, QuantizedCUDA, BackendSelect"),
        ("1.9.0", "quantized::cat", "QuantizedCUDA", "QuantizedCPU, BackendSelect"),
        ("1.8.1", "aten::quantize_per_channel", "CUDA", "CPU, BackendSelect"),
    ],
)
def test_a_dry_run_raises_the_error_that_people_got_on_a_gpu(run, release, op, key, backends):
    message = cell(run, release, op, key)["message"]
    assert message.startswith(f"Could not run '{op}' with arguments from the '{key}' backend.")
    assert f"'{op}' is only available for these backends: [{backends}," in message


def test_the_run_names_the_releases_that_have_no_dry_run(run):
    assert re.findall(r"cells of torch ([\d.]+)\S* are derived", run.output) == ["1.4.0", "1.12.1"]


def test_a_missing_kernel_stays_known_if_the_dry_run_has_no_verdict(run):
    found = cell(run, "1.9.0", "aten::add_.Tensor", "QuantizedCUDA")
    assert (found["status"], found["evidence"]) == ("no-kernel", "inferred")


def test_every_release_runs_and_no_cell_is_inconclusive(run):
    assert run.code == 0, run.output
    assert len(run.cells) == 6 * 24
    assert "inconclusive" not in {it["status"] for it in run.cells}


def test_what_changed_between_releases(run):
    def over_releases(field, op, key):
        return [cell(run, release, op, key)[field] for release in OLD]

    assert over_releases("failed_op", "aten::add_.Tensor", "QuantizedCPU") == (
        ["aten::add_.Tensor"] * 2 + ["aten::add.out"] * 3
    )
    assert over_releases("status", "aten::quantize_per_channel", "CUDA") == (
        ["no-kernel"] * 3 + ["registered"] * 2
    )
    assert over_releases("status", "aten::empty_strided", "QuantizedCPU") == (
        ["no-kernel"] * 3 + ["refused"] * 2
    )
    assert cell(run, "1.4.0", "aten::q_scale", "QuantizedCUDA")["status"] == "absent"


def test_old_spellings_are_normalised_and_the_message_is_kept(run):
    old = cell(run, "1.4.0", "aten::add.Tensor", "QuantizedCPU")
    assert "'QuantizedCPUTensorId' backend" in old["message"]
    assert {"CPU", "CUDA"} <= set(old["kernel_keys"])
    garbled = cell(run, "1.12.1", "aten::q_scale", "CPU")
    assert garbled["kernel_keys"] == ["QuantizedCPU", "QuantizedCUDA"]


def test_releases_stand_side_by_side_with_differences_marked(run):
    lines = run.output.partition("probe matrix")[2].splitlines()
    assert any(line.split()[-6:-1] == list(OLD) for line in lines)
    start = lines.index("aten::quantize_per_channel")
    assert [line[:6] for line in lines[start + 1 : start + 3]] == ["  CPU ", "! CUDA"]
    assert max(len(line) for line in lines[1:] if not line.startswith("warning: ")) <= 100


def test_a_second_run_needs_no_index(run, project):
    again = project.probe(
        *ARGS, "-n", "2", UV_OFFLINE="1", UV_NO_CACHE="1", CUDA_VISIBLE_DEVICES=""
    )
    assert again.cells == run.cells


def test_an_operator_that_one_release_lacks_is_absent_there(project):
    run = project.probe("--probe-torch=1.8.1,2.1.2", "--probe-op=gelu_", "--probe-key=CPU")
    assert [it["status"] for it in run.cells] == ["absent", "ok"]


def test_float16_addmm_was_lost_on_the_cpu(project):
    run = project.probe(
        "--probe-torch=1.9.0,1.12.1", "--probe-op=addmm", "--probe-key=CPU", "--probe-dtype=half"
    )
    assert cell(run, "1.9.0", "aten::addmm", "CPU")["status"] == "ok"
    assert cell(run, "1.12.1", "aten::addmm", "CPU")["status"] == "refused"
