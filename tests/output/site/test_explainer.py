"""errors.js and rulebook.js must say what the Python side says."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from probe_matrix.core.opnames import base_name
from probe_matrix.diagnose.explain import explain
from probe_matrix.output.site.page import EXPLAINING_SCRIPTS, script_of
from probe_matrix.output.site.rules import browser_data
from probe_matrix.store.record import Record
from support.explain import CASES, CUT_NAMES, DAMAGE, FREE, INTACT, UNRELATED, WHOLE_NAMES

DRIVER = """
const { data, texts, names } = JSON.parse(require("fs").readFileSync(0, "utf8"));
const { findErrors } = createParser(data, (name) => names.includes(name));
const { advise } = createAdviser(data);
const errors = texts.map((text) => findErrors(text).map((one) => ({ ...one, ...advise(one) })));
console.log(JSON.stringify(errors));
"""
SHARED = ("kind", "op", "key", "dtype", "kernel", "kernel_keys", "count", "frame")
SHARED += ("causes", "remedies", "notes", "feature", "function", "device_assumed", "under")


@pytest.fixture(scope="module")
def node():
    """Playwright carries a Node of its own."""
    return shutil.which("node") or Path(
        pytest.importorskip("playwright").__path__[0], "driver/node"
    )


def test_the_page_and_the_command_agree(node, tmp_path):
    texts = [case["text"] for case in CASES]
    texts += [damage(case["text"]) for case in INTACT + FREE for damage in DAMAGE.values()]
    texts += UNRELATED + [text for text, _ in CUT_NAMES + WHOLE_NAMES]
    for text, errors in zip(texts, read_by_the_page(node, texts), strict=True):
        ours = [each.to_json() for each in explain(text, record=Record(tmp_path))]
        assert shared(errors) == shared(ours), text


def test_the_page_restores_a_wrapped_name_as_the_command_does(node):
    texts, ops = zip(*CUT_NAMES, *WHOLE_NAMES, strict=True)
    known = Record().operators()
    found = read_by_the_page(node, texts, [*known, *map(base_name, known)])
    assert tuple(error["op"] or error["function"] for [error] in found) == ops


def read_by_the_page(node, texts, names=()):
    done = subprocess.run(
        [node, "-e", script_of(*EXPLAINING_SCRIPTS) + DRIVER],
        input=json.dumps({"data": browser_data(), "texts": texts, "names": names}),
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    return json.loads(done.stdout)


def shared(errors):
    return [{name: error[name] for name in SHARED} for error in errors]
