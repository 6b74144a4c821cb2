"""What an operator or its library says stays text in all that pytest prints and writes."""

from xml.etree import ElementTree

import pytest

MARKS = "\x1b\x07\x00\x08\x9b\u202e"
SAID = ascii(MARKS + "\udc80\r[2J\n::error::forged")
LIBRARY = f"""
    import os, torch

    library = torch.library.Library("loud", "DEF")

    def raises(x):
        raise RuntimeError("said " + {SAID})

    def dies(x):
        os.write(2, ("printed " + {SAID}).encode(errors="surrogateescape"))
        os.abort()

    def fails_a_check(x):
        return x * 2 if x.numel() else raises(x)

    for name, kernel in ("a", raises), ("b", raises), ("c", dies), ("d", fails_a_check):
        library.define(name + "(Tensor x) -> Tensor")
        library.impl(name, kernel, "CPU")
"""
MATRIX = """
    operators: ["loud::*"]
    keys: CPU
    imports: loud
    checks: [empty]
    expect:
      - {operators: ["loud::b", "loud::c"], status: ok}
      - {operators: ["loud::d"], checks: empty}
"""


def assert_plain(text):
    assert "\\x1b" in text, text
    assert not set(text) & set(MARKS)
    assert not any(line.lstrip().startswith("::") for line in text.splitlines())


@pytest.mark.parametrize("workers", ["0", "1"])
def test_in_skips_failures_the_summary_and_junit(project, workers):
    project.write("loud.py", LIBRARY)
    project.write("m.yaml", MATRIX)
    run = project.probe("--probe-spec=m.yaml", "-v", "-rA", "--junitxml=j.xml", "-n", workers)
    assert "3 failed, 1 skipped" in run.output, run.output
    assert_plain(run.output)
    elements = list(ElementTree.parse(project.folder / "j.xml").iter())
    assert_plain("\n".join(it for one in elements for it in (one.text or "", *one.attrib.values())))


def test_in_the_error_of_an_import(project):
    project.write("loud.py", f"raise RuntimeError({SAID})")
    run = project.probe("--probe-import=loud")
    assert run.code == 4
    assert_plain(run.output)
