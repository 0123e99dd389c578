"""The commands that `fit` prints are ones that the command line accepts, with the right folder."""

import shlex

import pytest
import typer

from latentwatch.cli.commands import app
from latentwatch.cli.commands.next_steps import say_next_steps


@pytest.mark.parametrize("models", ["models", "my models/$(it's)"])
def test_the_commands_after_a_fit_work_as_shown(capsys, models):
    say_next_steps("churn", models)
    lines = [shlex.split(line, comments=True) for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    commands = typer.main.get_command(app).commands
    options = {verb: commands[verb].make_context(verb, rest).params for _, verb, *rest in lines}
    assert [str(options[verb]["models"] or "models") for verb in ("check", "serve")] == [models] * 2
    assert options["send"]["name"] == options["check"]["name"] == "churn"
