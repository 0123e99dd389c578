"""The command line spells the options in the library's errors and notes as flags."""

import httpx
import pytest

from latentwatch import cli
from latentwatch.cli.remote import describe_refusal
from latentwatch.cli.terminal import table
from latentwatch.core.errors import BadInput, option, spell
from latentwatch.data.readers import formats
from latentwatch.data.schema.infer import infer_schema
from latentwatch.service.ingest.wire_format import plain_refusal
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


@pytest.mark.parametrize(
    "message",
    [
        "a refit cannot change " + option("time") + ": fit on a file",
        "give " + option("types", {"größe": "category"}) + ", or (" + option("keep", ["a b", "c"]) + ")",
        option("order", "shuffle") + " or " + option("window", 64) + ".",
        """expected a number, got '"window": 3'; the body needs "rows\"""",
    ],
)
def test_a_refusal_from_the_service_names_flags(message):
    reply = httpx.Response(422, json=plain_refusal(BadInput(message), 422))
    assert describe_refusal(reply) == spell(message, "cli")
