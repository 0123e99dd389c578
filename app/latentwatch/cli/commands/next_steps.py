"""Print the commands that follow a `fit`, so that they work as they are shown."""

import shlex
from pathlib import Path

from latentwatch.cli.commands.options import DEFAULT_URL
from latentwatch.cli.terminal import say


def say_next_steps(name: str, models: str | Path) -> None:
    """Say how to replay a file, how to serve the monitor, and how to send rows to it."""
    folder = "" if str(models) == "models" else f" --models {shlex.quote(str(models))}"
    say()
    say("Next:", "bold")
    say(f"  latentwatch check {name} FILE{folder}  # See what a file of recent rows would have raised.")
    say(f"  latentwatch serve{folder}  # Start the service. Its status page is at {DEFAULT_URL}.")
    say(f"  latentwatch send {name} FILE  # Send rows to it, from another terminal.")
    say(f'A model server can post {{"rows": [...]}} to {DEFAULT_URL}/v1/monitors/{name}/rows instead.')
