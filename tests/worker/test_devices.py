import re

import pytest

TOY = ("--probe-import=toy_backend", "--probe-device=toy")
OPS = "--probe-op=abs,neg.out,relu,sigmoid"


@pytest.fixture(scope="module", params=["process", "batch"])
def run(shared_project, request):
    return shared_project.probe(*TOY, OPS, f"--probe-isolation={request.param}")


def test_a_vendors_device_is_recorded_and_executed_on(run):
    (device,) = run.results["environments"][0]["devices"]
    assert (device["type"], device["name"]) == ("toy", "Toy 1")
    cell = run.cell("aten::abs", "toy")
    assert (cell["status"], cell["evidence"], cell["device"]) == ("ok", "executed", "toy")


def test_a_missing_kernel_is_pinned_to_the_vendors_key(run):
    cell = run.cell("aten::neg.out", "toy")
    assert (cell["status"], cell["evidence"]) == ("no-kernel", "executed")
    assert (cell["failed_op"], cell["failed_key"]) == ("aten::neg.out", "toy")


def test_a_late_error_lands_on_its_own_cell_and_not_on_the_next(run):
    cell = run.cell("aten::relu", "toy")
    assert (cell["status"], cell["control"]) == ("crash", "CPU/float32")
    assert "illegal instruction" in cell["message"]
    assert run.cell("aten::sigmoid", "toy")["status"] == "ok"


def test_a_key_whose_tensors_cannot_be_made_is_left_to_the_dispatcher(run):
    cell = run.cell("aten::relu", "Quantizedtoy")
    assert (cell["status"], cell["evidence"]) == ("no-kernel", "dispatcher")


def test_the_dispatcher_answers_for_an_unplugged_device_and_agrees(run, project):
    unplugged = project.probe(
        "--probe-import=toy_backend", OPS, "--probe-key=PrivateUse1", TOY_UNPLUGGED="1"
    )
    statuses = {cell["op"]: cell["status"] for cell in unplugged.cells}
    assert statuses.pop("aten::neg.out") == "no-kernel"
    assert set(statuses.values()) == {"registered"}
    assert {cell["evidence"] for cell in unplugged.cells} == {"dispatcher"}


def test_a_required_device_that_is_missing_fails_the_run(project):
    run = project.probe("--probe-spec=gpu", CUDA_VISIBLE_DEVICES="")
    assert (run.code, run.results) == (1, None)
    assert "cuda is required, but torch" in run.output
    assert "torch finds no cuda device" in run.output


def test_a_backend_that_the_wheel_neither_has_nor_declares_is_not_built(project):
    run = project.probe("--probe-op=abs", "--probe-key=QuantizedMPS,PrivateUse1")
    assert {cell["status"] for cell in run.cells} == {"not-built"}


@pytest.mark.parametrize("isolation", ["process", "batch"])
def test_the_lazy_backend_needs_no_import_and_tells_its_fallbacks(project, isolation):
    ops, mode = "--probe-op=abs,cos,q_scale,sin,tanh", f"--probe-isolation={isolation}"
    run = project.probe(ops, "--probe-device=lazy,cpu", "--probe-require-device=lazy", mode)
    found = {
        it["op"]: (it["status"], it.get("fallback")) for it in run.cells if it["key"] == "Lazy"
    }
    assert found["aten::abs"] == found["aten::tanh"] == ("ok", None)
    assert found["aten::sin"] == ("ok", "cpu")
    assert found["aten::q_scale"] == ("no-kernel", None)
    assert run.cell("aten::q_scale", "Lazy")["failed_key"] == "CPU"
    assert run.results["environments"][0]["devices"] == []
    # Starting the backend would add it to the list in the errors of other keys.
    assert "Lazy" not in run.cell("aten::q_scale")["kernel_keys"]
    for text in (run.output, (project.folder / "probe-report/matrix.md").read_text()):
        assert re.search(r"aten::sin\b.* cpu-fallback", text)


def test_the_script_of_a_lazy_cell_shows_the_fallback(project):
    script = project.write("sin.py", project.command("repro", "sin", "--key=Lazy").stdout)
    assert project.python(script).stdout == "ran on the CPU: ['aten::sin']\nok\n"


def test_an_import_that_only_asks_for_cuda_does_not_spoil_the_children(project):
    run = project.probe("--probe-import=asks_for_cuda", "--probe-op=asks::*", "--probe-key=CPU")
    assert run.cell("asks::for_cuda")["status"] == "ok"
    assert "an imported module has started a device's driver" in run.output


def test_the_environment_names_the_instruction_set_of_the_cpu_kernels(project):
    run = project.probe("--probe-op=abs", "--probe-key=CPU", ATEN_CPU_CAPABILITY="default")
    assert run.results["environments"][0]["cpu_capability"] in ("DEFAULT", "NO AVX")


def test_a_mac_is_found_without_torch_mps_and_named_by_its_chip(project):
    """No Mac is at hand, so this has torch 2.0's modules around a tensor that stays on the CPU."""
    script = """
        import torch
        from probe_matrix.worker import devices

        del torch.mps
        torch.backends.mps.is_available = lambda: True
        torch.backends.mps.get_name = lambda: "Apple M2"
        torch.Tensor.to = lambda tensor, device: tensor
        print(devices.inspect("mps", 0).details)
    """
    output = project.python(project.write("mac.py", script)).stdout
    assert output == "{'type': 'mps', 'name': 'Apple M2'}\n"


def test_xdist_workers_are_spread_over_the_devices(project):
    log = project.folder / "log"
    run = project.probe(*TOY, "--probe-op=abs", "--dist=each", "--tx=2*popen", TOY_LOG=str(log))
    assert run.code == 0, run.output
    assert set(log.read_text().splitlines()) == {"gw0 0", "gw1 1"}
