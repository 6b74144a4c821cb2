"""A release or a range means the same in a rule, in a request and in a look-up."""

import json
import random

import pytest
from packaging.version import Version

from probe_matrix.core.cell import CellId
from probe_matrix.core.results import Environment
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import find_release, pick_release, pick_releases, release_named
from probe_matrix.envs.requests import VersionForm, parse_version, split_versions
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.store.record import Record

CELL = CellId("any", "aten::abs", "CPU", "cpu", "float32", None)


@pytest.fixture
def matched(tmp_path):
    """The builds to which rules with these `releases`, written in YAML, apply."""

    def find(releases, builds):
        path = tmp_path / "m.yaml"
        rule = f"releases: {releases}"
        path.write_text(f"operators: abs\nexclude:\n- {rule}\nexpect:\n- status: ok\n  {rule}")
        environments = [Environment("any", it, "3.11.0", "linux") for it in builds]
        excluded, expected = (
            [it.torch for it in environments if selector.matches(CELL, it)]
            for selector in load_matrix(path).selectors()
        )
        assert excluded == expected
        return expected

    return find


@pytest.mark.parametrize(
    "releases",
    [
        *('"<=2.14"', '"==2.14"', '"=2.14"', '"~=2.14"', '"~=2.14.0"', '">=2.14"', '">2.14.0"'),
        *("2.14", "2.14.*", "2.14.x", "2", "v2.14", "V2.14.1", "2.14.1+cu130", "torch==2.14"),
        *('">= 2.6, <= 2.14"', '">2.13 <2.15"', "2.6 2.14", "2.6, 2.14", "[2.6, 2.14]", "all"),
        *('"<1.6,>=2.6"', '"1.8.1,>=2.6"', '"<=2"', '"!=2.1"', '"!=2.14.0"', "torch 2.14", "2.014"),
    ],
)
def test_rules_that_apply_to_2_14_1(matched, releases):
    assert matched(releases, ["2.14.1+cu130"])


@pytest.mark.parametrize(
    "releases",
    [
        *('">2.14"', '"<2.14"', '"!=2.14"', '"!=2.14.*"', '"<=2.14.0"', '"~=2.13.0"', '">2"'),
        *("2.1", "2.14.0", "1", "2.14.1+cpu", "2.14.1rc1", "nightly", '">=2.6,!=2.14"'),
        *('"==2.*,!=2.14"', '"==2.*,<2.9"', '"==2.14.*,!=2.14.1"', '"all,!=2.14"', '"<1.6,>2.14"'),
    ],
)
def test_rules_that_do_not_apply_to_2_14_1(matched, releases):
    assert not matched(releases, ["2.14.1+cu130"])


def test_an_unquoted_release_keeps_its_zero(matched):
    assert matched("2.10", ["2.1.2", "2.10.0"]) == ["2.10.0"]


@pytest.mark.parametrize(
    "build", ["2.15.0.dev20261201+cpu", "2.15.0a0+git123", "2.15.0rc1", "2.15.0.nv26"]
)
def test_a_preview_counts_as_the_release_whose_number_it_has(matched, build):
    ranges = ["2.15", "2.15.0", ">=2.15", ">2.14", "<=2.15", "<2.15", "<=2.14", "!=2.15", ">2.15"]
    assert [it for it in ranges if matched(f'"{it}"', [build])] == ranges[:5]


def test_a_rule_can_name_a_preview(matched):
    builds = ["2.15.0.dev20261201+cpu", "2.15.0.dev20261202", "2.15.0a0+git123", "2.15.0"]
    assert matched("2.15.0.dev20261201", builds) == builds[:1]
    assert matched('">2.15.0.dev20261201"', builds) == builds[1:]
    assert matched("2.15.0a0+git123", builds) == builds[2:3]
    assert matched("nightly", builds) == builds[:2]


@pytest.mark.parametrize(
    ("releases", "complaint"),
    [
        ("latest", "a rule cannot name it"),
        ('"=>2.6"', "is not a torch release or a range"),
        ('"~=2"', "is not a torch release or a range"),
        ("2.6-2.9", "is not a torch release or a range"),
        ("2.6-9", "is not a torch release or a range"),
        ('""', "is not a torch release or a range"),
    ],
)
def test_what_a_rule_cannot_mean_is_refused_with_its_line(matched, releases, complaint):
    with pytest.raises(InputError, match=f"m.yaml:3: .*{complaint}"):
        matched(releases, [])


def typed(chance, recorded):
    def clause():
        major, minor, patch = chance.choice(recorded).split(".")
        number = chance.choice([major, *[f"{major}.{minor}"] * 3, f"{major}.{minor}.{patch}"])
        signs = ["", "==", "!=", "<", "<=", ">", ">="] + ["~="] * ("." in number)
        sign = chance.choice(signs)
        has_star = sign in ("", "==", "!=") and number.count(".") < 2 and chance.random() < 0.3
        return sign + chance.choice(["", "", " ", "v"]) + number + ".*" * has_star

    return chance.choice([",", ", ", " "]).join(clause() for _ in range(chance.randint(1, 3)))


def test_a_rule_a_request_and_a_look_up_agree_on_every_recorded_release(matched):
    recorded, chance = Record().releases(), random.Random(0)
    assert len(recorded) > 20
    for _ in range(400):
        text = typed(chance, recorded)
        requests = [parse_version(it) for it in split_versions(text)]
        offered = [[it for it in recorded if each.admits(Version(it))] for each in requests]
        assert set(matched(json.dumps(text), recorded)) == set().union(*offered), text

        if not all(offered):
            with pytest.raises(InputError, match="recorded"):
                pick_releases([text], recorded)
            continue
        installed = [
            found if each.form is VersionForm.RANGE else found[-1:]
            for each, found in zip(requests, offered, strict=True)
        ]
        assert set(pick_releases([text], recorded)) == set().union(*installed), text


@pytest.mark.parametrize("text", ["2.6.*", "2.6.x", "==2.6", "'2.6'", "torch 2.6", "PyTorch-2.6"])
def test_one_release_is_spelt_alike_for_every_command(text):
    assert find_release(text, ["2.6.0", "2.7.1"]) == "2.6.0"
    assert release_named(text) == "2.6"
    assert parse_version(text) == parse_version("2.6")


@pytest.mark.parametrize("text", [">=2.6", "2.6,2.7", "2.6 2.7"])
def test_several_releases_are_refused_where_one_is_needed(text):
    with pytest.raises(InputError, match="name one torch release"):
        pick_release(text, ["2.6.0", "2.7.1"])


@pytest.mark.parametrize("text", ["2.*", "==2.*", "2.x"])
def test_a_wildcard_for_the_minor_number_is_every_such_release(matched, text):
    known = ["1.13.1", "2.0.1", "2.14.1", "3.0.0"]
    assert pick_releases([text], known) == matched(json.dumps(text), known) == known[1:3]
    assert parse_version(text).form is VersionForm.RANGE
