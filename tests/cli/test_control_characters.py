"""What an operator or a device says stays text in the output of each command."""

import re
from dataclasses import replace

import pytest

from probe_matrix.core.results import Device
from probe_matrix.core.status import Status
from probe_matrix.core.text import one_line, printable
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.record import FOLDER_VARIABLE, Record
from support.runs import Project

RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]")
SHOWN = r"x1b\\?\[2J"  # Markdown puts a backslash before the bracket.
CELL = ("--key", "CPU", "--results", "probe-report")
ENDS = ("--key", "CPU", "--good", "1.4", "--bad", "latest", "--record-only")


def test_printable_keeps_only_newlines_and_tabs():
    text = "é\t\x00\r\n\x1b\x7f\x9b\u200f\u202e\u2066\udc80 漢"
    assert printable(text) == "é\t\\x00\\r\n\\x1b\\x7f\\x9b\\u200f\\u202e\\u2066\\udc80 漢"
    assert one_line(text) == "é \\x00 \\x1b\\x7f\\x9b\\u200f\\u202e\\u2066\\udc80 漢"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A real run, and a record of it and of an older release in which every call ran."""
    project = Project(tmp_path_factory.mktemp("garbled"))
    options = "--probe-import=garbled_ops", "--probe-key=CPU", "--probe-checks=empty"
    assert len(project.probe("--probe-op=garbled::*", *options).cells) == 5
    new = read_results(project.folder / "probe-report")
    (environment,) = new.environments
    with_device = replace(environment, devices=(Device("cuda", "card\x1b[2J"),))
    write_results(replace(new, environments=[with_device]), project.folder / "device.json")

    older = replace(environment, id="old", torch="1.4.0")
    cells = [it.id._replace(environment="old").cell(Status.OK, it.evidence) for it in new.cells]
    schemas = {"old": new.schemas[environment.id]}
    record = Record(project.folder / "record")
    record.store(new)
    record.store(replace(new, environments=[older], cells=cells, schemas=schemas))
    project.env[FOLDER_VARIABLE] = str(record.folder)

    project.write(
        "log.txt",
        """
        Traceback (most recent call last):
          File "a\x07\x9b\u202e.py", line 3, in <module>
            y = x + x
        NotImplementedError: Could not run 'aten::abs' with arguments from the 'SparseCPU' backend.
        """,
    )
    return project


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (("show", "--results", "probe-report"), SHOWN),
        (("show", "--results", "probe-report", "--check", "all"), SHOWN),
        (("show", "garbled::*", "--torch", "latest"), SHOWN),
        (("repro", "garbled::always_raises", *CELL), SHOWN),
        (("repro", "garbled::fails_a_check", "--check", "empty", *CELL), SHOWN),
        (("bisect", "garbled::refuses", *ENDS), SHOWN),
        (("bisect", "garbled::always_raises", *ENDS), SHOWN),
        (("findings", "device.json"), SHOWN),
        (("explain", "log.txt"), r"\\u202e\.py"),
    ],
)
def test_control_characters_are_shown_as_escapes(project, command, shown):
    done = project.command(*command)
    output = done.stdout + done.stderr
    assert not RAW.search(output)
    assert re.search(shown, output), output


def test_a_message_does_not_set_the_encoding_of_its_script(project):
    script = project.command("repro", "garbled::names_an_encoding", *CELL).stdout
    done = project.python(project.write("bug.py", script))
    assert done.stderr.endswith("RuntimeError: Float is not supported by the encoding: packed\n")
