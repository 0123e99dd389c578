"""Test the settings of `serve`: their sources, their errors and their secrets."""

import re

import pytest
from pydantic import TypeAdapter
from typer.testing import CliRunner

from latentwatch.cli.commands.service import app
from latentwatch.core.errors import BadInput
from latentwatch.service.notify.sender import build_receivers
from latentwatch.service.runtime import serve
from latentwatch.service.runtime.settings import Settings, read_settings

SECRET = "hunter2"


@pytest.fixture
def settings_of(monkeypatch):
    """Return a function that runs `serve` with some flags, and returns the settings that it would start with."""
    seen = []
    monkeypatch.setattr(serve, "serve", seen.append)

    def run(*flags, **environment):
        CliRunner().invoke(app, ["serve", *flags], env=environment, catch_exceptions=False)
        return seen.pop()

    return run


def test_flags_beat_the_environment_which_beats_the_file(settings_of, tmp_path):
    (tmp_path / "serve.toml").write_text('port = 1\nkeep-rows = 1\nlease = 30\nwebhook = "http://localhost/"')
    settings = settings_of(
        f"--config={tmp_path}/serve.toml", "--port=0", LATENTWATCH_PORT="2", LATENTWATCH_KEEP_ROWS="0"
    )
    assert (settings.port, settings.keep_rows, settings.seconds("lease")) == (0, 0, 30)
    assert settings.secrets("webhook") == ["http://localhost/"]
    assert settings_of() == Settings()


def test_the_help_shows_the_defaults_of_the_settings():
    shown = CliRunner().invoke(app, ["serve", "--help"], env={"COLUMNS": "200"}).output
    flags = [flag.replace("-", "_") for flag in re.findall(r"^\W+--([\w-]+)", shown, re.MULTILINE)]
    fields = [Settings.model_fields[name] for name in flags if name in Settings.model_fields]
    defaults = [str(field.default) for field in fields if field.default]
    assert "15m" in defaults
    assert re.findall(r"default:\W+?([\w.]+)\]", shown) == defaults


def test_settings_reach_another_process_whole():
    receivers = [
        {"name": "a", "type": "pagerduty", "routing_key": {"env": "KEY"}, "severity": "info"},
        {"name": "b", "type": "webhook", "url": {"file": "url"}, "secret": ["one", "two"], "remind_every": "1h"},
    ]
    settings = read_settings(None, {"receivers": receivers, "admin_token": SECRET, "redis": {"env": "URL"}})
    adapter = TypeAdapter(Settings)
    assert adapter.validate_json(adapter.dump_json(settings, exclude_unset=True)) == settings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'prot = "{SECRET}"', "no key `prot`"),
        (f'port = "{SECRET}"', "`port`"),
        (f'role = "{SECRET}"', "`role`"),
        (f'admin_token = [["{SECRET}"]]', r"`admin_token\[0\]`"),
        (f"admin_token = {SECRET}", "line 1"),
        (f'[[receivers]]\ntype = "{SECRET}"', r"`receivers\[0\].type`"),
        ('max-window-age = "soon"', "`max_window_age`"),
        ("keep-rows = 1\nkeep_rows = 2", "`keep_rows` is given twice"),
    ],
)
def test_a_bad_config_file_names_the_key_and_no_secret(tmp_path, text, cause):
    (tmp_path / "serve.toml").write_text(text + "\n")
    with pytest.raises(BadInput, match=cause) as refused:
        read_settings(tmp_path / "serve.toml", {})
    assert SECRET not in str(refused.value)


def test_folders_in_a_config_file_lie_beside_it(tmp_path):
    (tmp_path / "serve.toml").write_text(f'models = "references"\nadmin_token = "{SECRET}"')
    settings = read_settings(tmp_path / "serve.toml", {})
    assert (settings.models, SECRET in repr(settings)) == (str(tmp_path / "references"), False)


@pytest.mark.parametrize("size", ["0", "512", "1mb", "-1gb", "much"])
def test_a_bad_limit_is_refused(size):
    with pytest.raises(BadInput, match="`redis_memory`: give a size"):
        read_settings(None, {"redis_memory": size})


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"type": "slack", "url": "hunter2"}, "`url`"),
        ({"type": "slack", "url": {"env": "hunter2"}}, "`url` names an environment variable"),
        ({"type": "slack", "url": {"file": "hunter2"}}, "`url` names a file"),
        ({"type": "slack", "url": {}}, "`env` or `file`"),
        ({"type": "slack", "url": "http://localhost/hunter2", "chanel": "hunter2"}, r"no key `receivers\[0\].chanel`"),
        ({"type": "slack", "url": "http://localhost/hunter2", "remind_every": "often"}, "remind_every`"),
        ({"type": "slack", "url": "http://localhost/hunter2", "monitors": []}, "monitors"),
        ({"type": "slack", "url": "http://localhost/", "name": "hunter2\n"}, "name`"),
        ({"type": "webhook", "url": "http://localhost/", "secret": "whsec_hunter2"}, "`secret`"),
        ({"type": "pagerduty", "url": "http://localhost/", "routing_key": "hunter2"}, "`routing_key`"),
    ],
)
def test_a_bad_receiver_is_refused_by_its_key_and_not_its_secret(keys, named):
    with pytest.raises(BadInput, match=named) as refusal:
        build_receivers(read_settings(None, {"receivers": [{"name": "team"} | keys]}), [])
    assert "hunter2" not in str(refusal.value)


def test_secrets_come_from_the_environment_or_a_file_and_stay_out_of_reprs(tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", "http://localhost/a")
    (tmp_path / "hook").write_text("http://localhost/b\n")
    urls = [{"env": "HOOK"}, {"file": str(tmp_path / "hook")}, "http://localhost/c"]
    receivers = [{"name": f"r{number}", "type": "slack", "url": url} for number, url in enumerate(urls)]
    settings = read_settings(None, {"receivers": receivers})
    built = build_receivers(settings, ["http://localhost/d"])
    assert [receiver.protocol.url for receiver in built] == [f"http://localhost/{name}" for name in "abcd"]
    assert "localhost" not in repr(settings) + repr(built) + built[-1].name
