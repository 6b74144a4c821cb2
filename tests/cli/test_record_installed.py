from probe_matrix.cli import record
from probe_matrix.cli.main import main


def test_nothing_is_recorded_where_an_upgrade_would_replace_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(record, "PACKAGE", tmp_path.resolve())
    monkeypatch.delenv("PROBE_MATRIX_RECORD", raising=False)
    monkeypatch.setattr("probe_matrix.store.record.REPORTS", tmp_path / "data/reports")
    assert main(["record", "2.6"]) == 2
    assert "set PROBE_MATRIX_RECORD to the copy" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
