"""Partial support in a run's terminal report and in matrix.md."""

from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.output.report import markdown_report, terminal_report
from support.results import cell, checks, results, side_by_side

RUN = results(
    "2.6.0",
    cell("aten::abs", checks=checks(values="passed")),
    cell("aten::floor_divide", checks=checks(values="passed", backward="fails: no derivative")),
    cell("aten::sin", checks=checks(values="wrong: 3 of 4 differ", empty="skipped")),
)


def rows(found):
    return [" ".join(line.split()) for line in terminal_report(found)]


def test_the_terminal_marks_a_failed_check_and_lists_the_worst_first():
    lines = rows(RUN)
    table = {"aten::abs ok", "aten::floor_divide ok (partial)", "aten::sin ok (wrong result)"}
    assert table <= set(lines)
    assert lines[-7].startswith("Checks of the 3 calls that ran: 2 passed, 1 wrong, 1 fails, 1 sk")
    assert lines[-5:-1] == [
        "aten::sin on CPU float32 runs, but wrong result",
        "values (wrong): 3 of 4 differ",
        "aten::floor_divide on CPU float32 runs, but no backward",
        "backward (fails): no derivative",
    ]


def test_markdown_spells_out_the_caveats():
    lines = markdown_report(RUN).splitlines()
    assert "| `aten::floor_divide` | ok, but no backward |" in lines
    assert "  - values (wrong): 3 of 4 differ" in lines


def test_a_run_without_checks_claims_nothing_of_them():
    found = results("2.6.0", cell())
    assert "check" not in "\n".join([*terminal_report(found), markdown_report(found)]).lower()


def test_releases_differ_only_in_a_check_that_both_answered():
    def report(*outcomes):
        parts = [
            results(f"2.{n}.0", cell(checks=checks(backward=it))) for n, it in enumerate(outcomes)
        ]
        return rows(side_by_side(*parts))

    assert "CPU ok ok (partial)" in report("skipped", "fails")
    assert "! CPU ok ok (partial)" in report("passed", "fails")
    assert "aten::add.Tensor on CPU float32 in 2.1.0 runs, but no backward" in report(
        "passed", "fails"
    )


def test_a_large_run_counts_its_checks_and_still_fits():
    everything = checks(**{it.value: f"crash: {'y' * 400}" for it in ALL_CHECKS})
    kinds = [checks(values="passed"), everything, checks(values="wrong"), checks(values="skipped")]
    found = results("2.6.0", *(cell(f"aten::op{n}", checks=kinds[n % 4]) for n in range(500)))
    assert {"CPU 500", "CPU 125 125 125 125", "and 238 more, listed in matrix.md"} <= set(
        rows(found)
    )
    assert markdown_report(found).count(" runs, but ") == 250
    small = results("2.6.0", cell(f"aten::{'x' * 90}", checks=everything))
    assert max(map(len, terminal_report(found) + terminal_report(small))) <= 100


def test_a_message_stays_text():
    found = results("2.6.0", cell(checks=checks(values="wrong: <b>x</b> | ##[error] \x1b[2J")))
    terminal, markdown = "\n".join(terminal_report(found)), markdown_report(found)
    assert r"<b>x</b> | ## [error] \x1b[2J" in terminal
    assert "&lt;b&gt;x&lt;/b&gt; &#124;" in markdown
