from hypothesis import given, settings
from hypothesis import strategies as st

from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import keys_on
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.output.folder import write_report
from probe_matrix.output.report import terminal_report

KEYS = [key for device in ("cpu", "cuda") for key in keys_on(device)]


def results(ops, keys, releases=1, partial=False, **verdict):
    environments = [Environment(f"2.{n}.0", f"2.{n}.0", "3.11.0", "linux") for n in range(releases)]
    verdict = {"status": Status.OK, "evidence": Evidence.EXECUTED, **verdict}
    cells = [
        Cell(environment.id, op, key.name, key.device, key.default_dtype, None, **verdict)
        for environment in environments
        for op in ops
        for key in keys
    ]
    return Results(environments, cells, partial)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.integers(1, 90),
    st.integers(1, 70),
    st.integers(1, len(KEYS)),
    st.integers(1, 12),
    st.sampled_from(Status),
)
def test_any_report_fits_100_columns(length, ops, keys, releases, status):
    names = [f"aten::{'x' * length}{n}" for n in range(ops)]
    found = results(
        names, KEYS[:keys], releases, status=status, failed_op=names[0], message="y" * 300
    )
    assert max(map(len, terminal_report(found))) <= 100


def test_a_wide_table_is_split_and_loses_no_column():
    text = "\n".join(terminal_report(results(["aten::abs"], KEYS)))
    assert text.count("aten::abs") > 1
    assert all(key.name in text.split() for key in KEYS)


def test_a_large_matrix_gets_a_summary():
    lines = terminal_report(results([f"aten::op{n}" for n in range(1200)], KEYS[:1]))
    assert ["CPU", "1,200"] in [line.split() for line in lines]
    assert len(lines) < 12


def test_a_composite_is_shown_as_unknown():
    verdict = {
        "status": Status.REGISTERED,
        "evidence": Evidence.DISPATCHER,
        "kernel": Kernel.COMPOSITE,
    }
    lines = terminal_report(results(["aten::abs"], KEYS[-1:], **verdict))
    assert ["aten::abs", "unknown*"] in [line.split() for line in lines]


def test_a_partial_run_replaces_only_a_partial_one_and_a_complete_run_clears_it_away(tmp_path):
    def names_after(partial):
        write_report(results(["aten::abs"], KEYS[:1], partial=partial), tmp_path)
        return sorted(path.name for path in tmp_path.glob("*.json"))

    assert names_after(True) == names_after(True) == names_after(False) == ["results.json"]
    assert names_after(True) == ["results.json", "results.partial.json"]
    assert names_after(False) == ["results.json"]
