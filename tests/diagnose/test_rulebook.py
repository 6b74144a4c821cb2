import re
import shutil

import pytest

from probe_matrix.core.locations import PROBES
from probe_matrix.core.usage_error import InputError
from probe_matrix.diagnose.facts import Symptom, facts_of
from probe_matrix.diagnose.rulebook import FACTS, rulebook

DESCRIPTION = (PROBES / "remedies" / "causes.yaml").read_text(encoding="utf-8")
SOUND = "id: mine, text: Do it., code: 'x = 1'"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ("causes: [no-engin], untested: no", "unknown cause 'no-engin'; did you mean no-engine"),
        ("causes: [no-engine], untested: no, when: {layuot: dense}", "unknown fact 'layuot'"),
        ("causes: [no-engine], untested: no, when: {name: '('}", "not a regular expression"),
        ("causes: [no-engine]", "the field 'failing' is missing"),
    ],
)
def test_a_faulty_remedy_is_refused_with_its_place(tmp_path, fields, complaint):
    folder = shutil.copytree(PROBES / "remedies", tmp_path / "remedies")
    (folder / "mine.yaml").write_text(f"remedies:\n  - {{{SOUND}, {fields}}}\n")
    with pytest.raises(InputError, match=rf"mine\.yaml:2: {re.escape(complaint)}"):
        rulebook(folder)


def test_ids_are_unique():
    for rules in (rulebook().causes, rulebook().remedies):
        assert len({rule.id for rule in rules}) == len(rules)


def test_every_fact_has_a_value_and_is_documented():
    assert set(facts_of(Symptom("no-kernel"))) == set(FACTS)
    assert [fact for fact in FACTS if f"`{fact}`" not in DESCRIPTION] == []
