from dataclasses import replace

import pytest

from probe_matrix.checks.registry import Check
from probe_matrix.checks.summaries.stored import ResultPart, TrialSummary, pack, unpack
from probe_matrix.compare.baseline import updated
from probe_matrix.compare.comparison import compare
from probe_matrix.core.results import Device
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.merge import merge
from support.results import cell, checks, results, side_by_side

ALL = ["aten::*"]


def table(found):
    release = {each.id: each.release for each in found.environments}
    return sorted((each.op, release[each.environment], each.status) for each in found.cells)


def test_a_whole_run_replaces_the_baseline_and_drops_what_vanished():
    run = results("2.14.1", cell("aten::a", "refused"), patterns=ALL)
    assert updated(results("2.14.1", cell("aten::a"), cell("aten::qr"), patterns=ALL), run) == run


def test_a_filtered_run_keeps_the_other_cells_and_still_knows_what_the_build_has():
    baseline = results("2.6.0", cell("aten::a"), cell("aten::b"), patterns=ALL)
    merged = updated(baseline, results("2.6.0", cell("aten::a", "refused"), patterns=["aten::a"]))
    assert table(merged) == [("aten::a", "2.6.0", "refused"), ("aten::b", "2.6.0", "ok")]
    assert (merged.patterns, merged.schemas) == (baseline.patterns, baseline.schemas)


def test_kept_cells_keep_their_release_and_do_not_seem_to_have_vanished():
    baseline = results("2.6.0", cell("aten::a"), cell("aten::b"), patterns=ALL, id="same")
    merged = updated(baseline, results("2.7.1", cell("aten::a"), patterns=["aten::a"], id="same"))
    assert table(merged) == sorted([*table(baseline), ("aten::a", "2.7.1", "ok")])
    assert not compare(baseline, merged).regressions
    later = results("2.7.1", cell("aten::a"), cell("aten::b", "crash"), patterns=ALL, id="same")
    assert [each.cell.op for each in compare(merged, later).regressions] == ["aten::b"]


def test_other_releases_of_the_baseline_stay():
    baseline = side_by_side(results("2.6.0", cell("aten::a")), results("2.7.1", cell("aten::a")))
    merged = updated(baseline, results("2.7.1", cell("aten::a", "crash")))
    assert table(merged) == [("aten::a", "2.6.0", "ok"), ("aten::a", "2.7.1", "crash")]


def test_a_runner_without_a_gpu_does_not_erase_what_one_with_a_gpu_found():
    gpu = (Device("cuda", "A100"),)
    baseline = results("2.6.0", cell("aten::a", key="CUDA"), cell("aten::b"), devices=gpu)
    run = results("2.6.0", cell("aten::a", "registered", "CUDA"), cell("aten::b", "refused"))
    merged = updated(baseline, run)
    assert table(merged) == [("aten::a", "2.6.0", "ok"), ("aten::b", "2.6.0", "refused")]
    devices = {each.id: each.devices for each in merged.environments}
    assert {each.op: devices[each.environment] for each in merged.cells}["aten::a"] == gpu


def on(run, **fields):
    """The same run on another machine, which has the same id."""
    return replace(run, environments=[replace(run.environments[0], **fields)])


def regressions(baseline, run):
    return [each.cell.op for each in compare(baseline, run).regressions]


@pytest.mark.parametrize("release", ["1.4.0", "1.9.0", "2.15.0"])
@pytest.mark.parametrize("earlier", [["1.8.1"], ["1.8.1", "2.14.1"]])
@pytest.mark.parametrize("patterns", [ALL, ["aten::[aq]*"]])
def test_an_update_from_another_release_deletes_nothing_and_is_settled(release, earlier, patterns):
    both = cell("aten::a"), cell("aten::qr")
    baseline = side_by_side(*(results(each, *both, patterns=ALL) for each in earlier))
    run = results(release, cell("aten::a", "refused"), patterns=patterns)
    assert regressions(baseline, run) == ["aten::a", "aten::qr"]
    merged = updated(baseline, run)
    assert set(baseline.cells) <= set(merged.cells)
    assert regressions(merged, run) == []
    assert updated(merged, run) == merged
    still = results("1.8.1", cell("aten::a", "refused"), patterns=ALL)
    assert regressions(merged, still) == ["aten::a", "aten::qr"]


@pytest.mark.parametrize(
    "other",
    [
        {"platform": "darwin-arm64"},
        {"python": "3.13.1"},
        {"torch": "2.6.0+cpu"},
        {"cpu_capability": "AVX512"},
    ],
    ids=str,
)
def test_an_update_keeps_the_cells_of_another_machine(other):
    here = results("2.6.0", cell("aten::a", "crash"), cpu_capability="AVX2")
    there = on(results("2.6.0", cell("aten::a"), cpu_capability="AVX2"), **other)
    merged = updated(there, here)
    assert sorted(each.status for each in merged.cells) == ["crash", "ok"]
    assert regressions(merged, here) == []
    for run in (there, here, there):
        merged = updated(merged, run)
        assert sorted(each.status for each in merged.cells) == ["crash", "ok"]


def test_a_card_replaces_its_own_cells_whatever_its_driver():
    def run(status, *card):
        cells = cell("aten::a", status, "CUDA"), cell("aten::a", status)
        return results("2.6.0", *cells, devices=(Device("cuda", *card),))

    def stored(found):
        cards = {each.id: each.devices[0].name for each in found.environments}
        return sorted((each.key, cards[each.environment], each.status) for each in found.cells)

    merged = updated(run("ok", "A100", "550"), run("crash", "T4"))
    assert stored(merged) == [
        ("CPU", "T4", "crash"),
        ("CUDA", "A100", "ok"),
        ("CUDA", "T4", "crash"),
    ]
    merged = updated(merged, run("refused", "A100", "570"))
    assert [status for _, card, status in stored(merged) if card == "A100"] == ["refused"] * 2
    assert len(merged.cells) == 3


def test_another_default_engine_replaces_no_cell_of_the_first():
    def run(engine):
        quantized = cell("aten::a", key="QuantizedCPU", dtype="quint8", engine=engine)
        return results("2.6.0", quantized, default_engine=engine)

    assert [each.engine for each in updated(run("x86"), run("qnnpack")).cells] == ["x86", "qnnpack"]


def test_two_interpreters_of_one_build_keep_their_own_cells():
    first = results("2.6.0", cell("aten::a"), id="e")
    baseline = side_by_side(first, results("2.6.0", cell("aten::a", "refused"), id="e#2"))
    assert set(updated(baseline, first).cells) == set(baseline.cells)


@pytest.mark.parametrize("release", ["2.6.0", "2.7.1"])
@pytest.mark.parametrize(
    "lost",
    [
        {"message": "the worker was killed by SIGKILL"},
        {"message": "no CUDA/float32 tensor could be made in 3 tries", "recipe": "other"},
        {"message": "CUDA error: GPU is lost", "exception": "RuntimeError", "recipe": "same"},
    ],
)
def test_a_machine_that_broke_down_hides_no_later_regression(release, lost):
    def run(release, status, **fields):
        cells = cell("aten::a", status, "CUDA", **fields), cell("aten::b")
        return results(release, *cells, devices=(Device("cuda", "T4"),))

    merged = updated(run("2.6.0", "ok", recipe="same"), run(release, "inconclusive", **lost))
    assert regressions(merged, run(release, "refused", recipe="same")) == ["aten::a"]


def test_a_call_on_the_cpu_that_needs_a_gpu_is_kept():
    gpu = results("2.6.0", cell("aten::pin_memory"), devices=(Device("cuda", "T4"),))
    without = cell("aten::pin_memory", "refused", message="Found no NVIDIA driver")
    assert [each.status for each in updated(gpu, results("2.6.0", without)).cells] == ["ok"]


def test_shards_by_operator_add_their_patterns_and_schemas():
    merged = updated(*(results("2.6.0", cell(f"{it}::f"), patterns=[f"{it}::*"]) for it in "ab"))
    assert merged.patterns == ("a::*", "b::*")
    whole = results("2.6.0", cell("a::f"), cell("b::f"), cell("b::g"), patterns=merged.patterns)
    assert regressions(whole, merged) == ["b::g"]


def test_an_environment_that_was_not_searched_for_an_operator_does_not_lack_it():
    baseline = results("2.6.0", cell("a::f"), patterns=["a::*"])
    merged = updated(baseline, results("2.7.1", cell("b::f"), patterns=["b::*"]))
    for release in ("2.6.0", "2.7.1"):
        broken = cell("a::f", "crash"), cell("b::f", "crash")
        run = results(release, *broken, patterns=["a::*", "b::*"])
        assert regressions(merged, run) == ["a::f", "b::f"]


def test_a_run_that_did_not_import_a_library_does_not_say_that_it_is_gone():
    def run(release, *cells, **more):
        return results(release, cell("aten::a"), *cells, patterns=["*"], **more)

    merged = updated(run("2.6.0", cell("shop::f"), imports=("shop",)), run("2.7.1"))
    later = run("2.7.1", cell("shop::f", "refused"), imports=("shop",))
    assert regressions(merged, later) == ["shop::f"]


def shard(name, *ops, partial=False):
    run = results("2.6.0", *(cell(f"aten::{op}") for op in ops), patterns=ALL, partial=partial)
    return replace(run, schemas={}, fingerprint={"matrix": name})


def test_a_baseline_is_partial_until_each_stopped_shard_has_finished():
    merged = updated(shard("1", "a", partial=True), shard("2", "c", "d"))
    assert merged.partial
    assert updated(merged, shard("1", "a"), is_selection=True).partial
    merged = updated(merged, shard("3", "e", partial=True))
    merged = updated(merged, shard("1", "a", "b"))
    assert merged.partial
    merged = updated(merged, shard("3", "e", "f"))
    assert (merged.partial, len(merged.cells)) == (False, 6)
    assert not updated(merged, shard("1", "a", partial=True)).partial


def test_a_stopped_selection_is_finished_by_itself_or_by_its_whole_matrix():
    def selection(name, *ops, **more):
        return replace(shard("1", *ops, **more), fingerprint={"matrix": "1", "selection": name})

    stopped = updated(shard("2", "z"), selection("k", "a", partial=True), True)
    assert updated(stopped, selection("other", "a", "c"), True).partial
    assert not updated(stopped, selection("k", "a", "b"), True).partial
    assert not updated(stopped, shard("1", "a", "b", "c")).partial


def test_the_version_that_probed_names_no_other_machine():
    def run(version, *ops):
        return results("2.6.0", *map(cell, ops), probe_matrix=version)

    def versions(found):
        return [(each.id, each.probe_matrix) for each in found.environments]

    old, new = run(None, "aten::a", "aten::b"), run("0.10.0", "aten::a")
    mixed = updated(old, new)
    assert (
        versions(mixed) == versions(merge([new, old]).results) == [("torch-2.6.0", "0.1.0, 0.10.0")]
    )
    later = updated(mixed, run("0.2.0", "aten::c"))
    assert versions(later) == [("torch-2.6.0", "0.1.0, 0.2.0, 0.10.0")]
    assert versions(updated(mixed, run("0.2.0", "aten::a", "aten::b"))) == [
        ("torch-2.6.0", "0.2.0")
    ]


def summarised(recipe="same", **numbers):
    summaries = pack(
        TrialSummary(Check(name), "t", "call", [ResultPart("result", "float32", (), [it], 1e-5)])
        for name, it in numbers.items()
    )
    made = checks(**dict.fromkeys(numbers, "passed"))
    return results("2.6.0", cell(recipe=recipe, checks=made, summaries=summaries))


def numbers_in(found):
    [only] = found.cells
    return {each.check: each.parts[0].values[0] for each in unpack(only.summaries)}


def test_an_update_takes_the_new_results_and_keeps_those_that_the_run_did_not_make():
    baseline = summarised(values=2.0, backward=1.0)
    assert numbers_in(updated(baseline, summarised(values=3.0))) == {"values": 3.0, "backward": 1.0}
    assert numbers_in(updated(baseline, summarised("other", values=3.0))) == {"values": 3.0}
    assert updated(baseline, summarised()) == baseline


def test_rounding_neither_rewrites_a_cell_nor_upsets_a_merge():
    baseline = summarised(values=2.0, backward=1.0)
    assert updated(baseline, summarised(values=2.000001, backward=1.0)) == baseline
    sides = [summarised(values=2.0, backward=1.0), summarised(values=2.000001, empty=0.0)]
    assert merge(sides).agreed
    assert merge(sides).results == merge(sides[::-1]).results
    assert numbers_in(merge(sides).results).keys() == {"values", "backward", "empty"}


@pytest.mark.parametrize(("error", "is_kept"), [("CUDA error: GPU is lost", True), ("no", False)])
def test_a_check_during_which_the_machine_failed_keeps_its_answer(error, is_kept):
    baseline = summarised(values=2.0)
    summaries = pack([TrialSummary(Check.VALUES, "t", "call", error=f"RuntimeError: {error}")])
    failed = baseline.cells[0]._replace(checks=checks(values="skipped"), summaries=summaries)
    run = replace(baseline, cells=[failed])
    assert updated(baseline, run) == (baseline if is_kept else run)


@pytest.mark.parametrize(
    "machines",
    [
        ({"devices": (Device("cuda", "A100"),)}, {"devices": (Device("cuda", "T4"),)}),
        ({"cpu_capability": "AVX2"}, {"cpu_capability": "AVX512"}),
    ],
)
def test_each_machine_is_compared_with_its_own_cells_whoever_updated_last(machines):
    def run(machine, status):
        return results("2.6.0", cell(status=status, key=key), **machine)

    first, second = machines
    key = "CUDA" if "devices" in first else "CPU"
    merged = updated(run(first, "ok"), run(second, "refused"))
    assert regressions(merged, run(first, "refused")) == ["aten::add.Tensor"]
    assert regressions(merged, run(second, "refused")) == []


def test_a_baseline_in_the_form_of_a_record_file_keeps_its_summaries(tmp_path):
    baseline = summarised(values=2.0)
    write_results(baseline, tmp_path / "base.jsonl.xz")
    assert read_results(tmp_path / "base.jsonl.xz").cells == baseline.cells
