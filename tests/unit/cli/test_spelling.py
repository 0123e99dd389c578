"""The command line spells the options in the library's errors and notes as flags."""

import pytest

from latentwatch import cli
from latentwatch.cli.terminal import table
from latentwatch.data.readers import formats
from latentwatch.data.schema.infer import infer_schema
from support.tables import load_table


def test_an_error_and_a_logged_note_name_flags(tmp_path, monkeypatch, capsys, caplog):
    (path := tmp_path / "a.csv").write_text("1,2\n3,4\n5,7\n")
    monkeypatch.setattr("latentwatch.cli.commands.app", lambda prog_name: infer_schema(load_table(path), keep=["z"]))
    monkeypatch.setattr(formats.log, "filters", [])
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    with pytest.raises(SystemExit):
        cli.main()
    assert capsys.readouterr().err == "error: --keep names 'z', but the columns are x0, x1\n"
    assert "(--header overrides this)" in caplog.text


def test_a_columns_note_names_a_flag(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text("c,n\n" + "NA,1\nEMEA,NA\nAPAC,3\n" * 20)
    table([""], [[infer_schema(load_table(path)).columns[0].note]])
    assert "give --type c=category" in " ".join(capsys.readouterr().out.split())
