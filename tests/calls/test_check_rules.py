"""A rule of a check can be limited to old releases."""

import pytest

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.cell import Target
from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record


@pytest.mark.parametrize(
    ("release", "definition"), [("1.6.0", "indices"), ("1.7.1", None), ("1.10.2", None)]
)
def test_any_of_equal_elements_may_be_the_maximum_only_before_1_7(release, definition):
    planner = CallPlanner(load_recipes(), SchemaIndex(Record().schemas(release)), release)
    assert planner.check_rules("aten::max.dim", Target()).defined_by == definition


@pytest.mark.parametrize("text", ["2", "1.7.1", "latest"])
def test_before_takes_a_minor_release(tmp_path, text):
    path = tmp_path / "rule.yaml"
    path.write_text(f"{{ops: abs, checks: {{before: {text}, tolerance: 0.1}}}}")
    with pytest.raises(InputError, match=r"expected a minor release such as 1\.7"):
        load_recipes([path])
