"""Errors whose message is meant for the user: the CLI prints it as one line, the API as a reply."""

ERROR_STATUS = 2  # of a process that ends on such an error; starting it again would not help


class LatentwatchError(Exception):
    """The base of every error that names its own cause."""


class BadInput(LatentwatchError, ValueError):
    """Data or an option that cannot be used. `row` counts from 0."""

    def __init__(self, problem: str, *, row: int | None = None, column: str | None = None) -> None:
        place = ([] if row is None else [f"row {row}"]) + ([] if column is None else [f"column {column!r}"])
        super().__init__(f"{', '.join(place)}: {problem}" if place else problem)
        self.row = row
        self.column = column


class MissingColumn(BadInput):
    """Rows that lack a monitored column."""


class MalformedBody(BadInput):
    """A request body that does not parse."""


class TooLarge(BadInput):
    """Input past a stated limit."""


class BadReference(LatentwatchError, ValueError):
    """A saved reference that is absent, damaged or from a newer format."""


class UnknownMonitor(LatentwatchError):
    """A request for a monitor that the service does not have."""


class BacklogFull(LatentwatchError):
    """More unscored rows are waiting than a monitor may hold."""


class Unavailable(LatentwatchError):
    """Something that the service needs is not there right now."""


class RedisRefusal(Unavailable):
    """Redis answered a command with an error."""


class RedisFull(RedisRefusal):
    """Redis has reached its memory limit."""


class DiskFull(RedisRefusal):
    """Redis cannot write to its disk."""


class Conflict(LatentwatchError):
    """A request that the monitor's present state does not allow."""
