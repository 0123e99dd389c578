"""Define the errors whose message is meant for the user, and the way that a message names an option.

The command line prints such an error as one line, and the API returns it as a reply. An option has a different name in
each of them, so a message holds it as data:

    raise BadInput(f"the column {name!r} holds codes; give " + option("types", {name: "category"}))

`str(error)` spells the option for Python, and `spell(error, "cli")` or `spell(error, "http")` for the other two.
"""

import json
import shlex
from typing import Any, Literal, NamedTuple, Self

ERROR_STATUS = 2  # A process that ends on such an error has this exit status. Restarting it would not help.

Interface = Literal["python", "cli", "http"]


class _Option(NamedTuple):
    """An option's keyword in Python, with the value that a message suggests for it or None."""

    name: str
    value: Any

    def spell(self, interface: Interface) -> str:
        """Return the option, with its value, as a user of `interface` would write it."""
        name, value = self
        if interface == "python":
            return f"{name}=" if value is None else f"{name}={value!r}"
        if interface == "http":
            return f'"{name}"' if value is None else f'"{name}": {json.dumps(value, ensure_ascii=False)}'
        flag = "--" + {"types": "type", "slices": "slice"}.get(name, name.replace("_", "-"))
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        values = value if isinstance(value, list) else [value]
        return flag if value is None else " ".join(f"{flag} {shlex.quote(str(item))}" for item in values)


class OptionText(str):
    """Text that names options. As a `str` it has their Python spelling.

    Joining it with `+` keeps the options as data, whereas an f-string or `str.join` gives plain text. The text is
    never parsed, so nothing that a user wrote can be taken for an option.
    """

    pieces: tuple[str | _Option, ...]

    def __new__(cls, *pieces: str | _Option) -> Self:
        text = super().__new__(cls, "".join(spell(piece, "python") for piece in pieces))
        text.pieces = pieces
        return text

    def __add__(self, other: str) -> str:
        return OptionText(self, other)

    def __radd__(self, other: str) -> str:
        return OptionText(other, self)


def option(name: str, value: Any = None) -> str:
    """Name an option in an error or a note. Join the result to the rest of the message with `+`.

    Args:
        name: The option's keyword in Python, such as "false_alarm_every".
        value: The value to suggest, as Python takes it: a list for `keep`, a dict for `types`, and so on.
    """
    return OptionText(_Option(name, value))


def spell(message: object, interface: Interface) -> str:
    """Return an error's message or a note as plain text, with its options spelled for `interface`."""
    if isinstance(message, LatentwatchError) and len(message.args) == 1:
        message = message.args[0]
    if isinstance(message, OptionText):
        return "".join(spell(piece, interface) for piece in message.pieces)
    return message.spell(interface) if isinstance(message, _Option) else str(message)


class LatentwatchError(Exception):
    """The base of every error that names its own cause."""

    @property
    def message(self) -> str:
        """Return the message with its options still as data, to build a longer message from it with `+`."""
        return self.args[0]


class BadInput(LatentwatchError, ValueError):
    """Data or an option that cannot be used.

    Attributes:
        problem: What is wrong, without the row and the column that the message starts with.
        row: The row at fault, counted from 0, or None.
        column: The column at fault, or None.
    """

    def __init__(self, problem: str, *, row: int | None = None, column: str | None = None) -> None:
        place = ([] if row is None else [f"row {row}"]) + ([] if column is None else [f"column {column!r}"])
        super().__init__(f"{', '.join(place)}: " + problem if place else problem)
        self.problem, self.row, self.column = problem, row, column


class MissingColumn(BadInput):
    """Rows that lack a monitored column."""


class MalformedBody(BadInput):
    """A request body that does not parse."""


class TooLarge(BadInput):
    """Input that exceeds a stated limit."""


class BadReference(LatentwatchError, ValueError):
    """A saved reference that is absent, damaged or from a newer format."""


class UnknownMonitor(LatentwatchError):
    """A request for a monitor that the service does not have."""


class BacklogFull(LatentwatchError):
    """More unscored rows are waiting than a monitor may hold."""


class Unavailable(LatentwatchError):
    """Something that the service needs is unavailable for the moment."""


class RedisRefusal(Unavailable):
    """Redis answered a command with an error."""


class RedisFull(RedisRefusal):
    """Redis has reached its memory limit."""


class DiskFull(RedisRefusal):
    """Redis cannot write to its disk."""


class Conflict(LatentwatchError):
    """A request that the monitor's present state does not allow."""
