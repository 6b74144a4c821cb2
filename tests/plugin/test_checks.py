"""Real runs: choosing checks, expecting their outcomes, and resuming with them."""

import json
from xml.etree import ElementTree

import pytest

FLIP = ("--probe-op=flip", "--probe-key=QuantizedCPU")


def made(run, op="aten::flip", key="QuantizedCPU"):
    return {name: it["outcome"] for name, it in run.cell(op, key).get("checks", {}).items()}


def resume(project, *args):
    process = project.start("--probe-resume", *args)
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def test_failed_checks_are_shown_everywhere_and_fail_nothing(project):
    cells = ("--probe-op=flip,floor_divide,_lazy_clone", "--probe-key=CPU,QuantizedCPU")
    run = project.probe(*cells, "--probe-checks=values,backward,per-channel", "--junitxml=j.xml")
    assert run.code == 0, run.output
    markdown = (project.folder / "probe-report/matrix.md").read_text().replace("\\", "")
    for caveat in (
        "aten::flip on QuantizedCPU quint8 runs, but not on per-channel tensors",
        "aten::floor_divide on CPU float32 runs, but no backward",
        "aten::_lazy_clone on QuantizedCPU quint8 runs, but crashes on ordinary values",
    ):
        assert caveat in run.output
        assert caveat in markdown
    cases = ElementTree.parse(project.folder / "j.xml").iter("testcase")
    (case,) = [it for it in cases if it.get("name").startswith("flip[QuantizedCPU")]
    properties = {it.get("name"): it.get("value") for it in case.iter("property")}
    assert properties["caveats"] == "not on per-channel tensors"
    assert (properties["check.values"], properties["check.per-channel"]) == ("passed", "fails")
    assert properties["check.per-channel.message"]


def test_the_option_overrides_the_ini_file_which_overrides_the_matrix(project):
    project.write("m.yaml", "{operators: flip, keys: QuantizedCPU, checks: values}")
    assert made(project.probe("--probe-spec=m.yaml")) == {"values": "passed"}
    project.write("pytest.ini", "[pytest]\nprobe_spec = m.yaml\nprobe_checks = none\n")
    assert made(project.probe()) == {}
    assert made(project.probe("--probe-checks=Per_Channel", "-n", "1")) == {"per-channel": "fails"}


def test_a_rule_on_a_check_fails_the_run_even_when_it_is_resumed(project):
    project.write("m.yaml", "operators: flip\nexpect: {checks: [values, per-channel]}")
    run = project.probe("--probe-spec=m.yaml", *FLIP)
    for code, output in [(run.code, run.output), resume(project, "--probe-spec=m.yaml", *FLIP)]:
        assert code == 1
        assert "aten::flip on QuantizedCPU with quint8: expected per-channel to be passed" in output
        assert "expected values" not in output


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--probe-checks=valeus", "--probe-checks: unknown check 'valeus'; did you mean values?"),
        ("--probe-checks=none,values", "--probe-checks: 'none' cannot be combined"),
        ("--probe-checks=", "--probe-checks has an empty value"),
        ("--probe-checks=backward", "m.yaml:2: this rule names the check values, which the run"),
    ],
)
def test_a_mistake_is_a_usage_error(project, option, cause):
    project.write("m.yaml", "operators: flip\nexpect: {checks: values}")
    run = project.probe("--probe-spec=m.yaml", option)
    assert (run.code, cause in run.output) == (4, True), run.output


def test_resuming_needs_the_same_checks_unless_the_run_is_of_an_earlier_version(project):
    cells = ("--probe-op=abs,q_scale", "--probe-key=CPU")
    path = project.folder / "probe-report/results.json"
    old = project.probe(*cells, "--probe-checks=none").results
    code, output = resume(project, *cells)
    assert code == 4
    assert "probed with --probe-checks=none, and this run has --probe-checks=all" in output

    old["fingerprint"] = {name: old["fingerprint"][name] for name in ("matrix", "recipes")}
    path.write_text(json.dumps(old))
    code, output = resume(project, *cells, "--probe-checks=values")
    assert (code, "are probed again" in output) == (0, True), output
    assert json.loads(path.read_text())["cells"][0]["checks"]["values"]["outcome"] == "passed"


def test_ok_fails_on_a_wrong_result_until_a_rule_accepts_it(project):
    project.write(
        "halves.py",
        """
        import torch

        library = torch.library.Library("halves", "DEF")
        library.define("double(Tensor x) -> Tensor")
        library.impl("double", lambda x: x * (3 if x.dtype == torch.float32 else 2), "CPU")
        """,
    )
    matrix = (
        "operators: halves::double\nkeys: CPU\nimports: halves\nchecks: values\nexpect:\n- ok\n"
    )
    project.write("m.yaml", matrix)
    run = project.probe("--probe-spec=m.yaml")
    assert run.code == 1, run.output
    assert "m.yaml:6), but wrong result, in the check values" in run.output
    project.write("m.yaml", matrix + run.output.partition("`expect`: ")[2].partition("\n")[0])
    accepted = project.probe("--probe-spec=m.yaml")
    assert accepted.code == 0, accepted.output
