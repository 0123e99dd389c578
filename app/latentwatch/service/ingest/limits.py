"""The limits on one request. Each limit is checked before the memory that it guards is spent."""

from latentwatch.core.errors import BadInput, TooLarge

MAX_BODY_BYTES = 32 << 20  # as sent, and again once inflated
MAX_ROWS = 200_000
MAX_COLUMNS = 20_000
MAX_VALUES = 4_000_000  # as float64, about as large as the largest body
MAX_CONTAINERS = 1_000_000  # JSON lists and objects, each of which costs a hundred bytes or more once parsed
MAX_AXES = 8
MAX_GZIP_MEMBERS = 1000
MAX_NAME_LENGTH = 1000

SMALL_BYTES = 512 << 10  # up to here a body is decoded on the event loop, in a few milliseconds


class UnsupportedMedia(BadInput):
    """A Content-Type, Content-Encoding or charset that the route does not take."""


def check(count: int, limit: int, things: str) -> None:
    """Raise `TooLarge` if `count` is above `limit`. `things` names what was counted."""
    if count > limit:
        advice = "; send the rows in several requests" if limit >= MAX_ROWS else ""
        raise TooLarge(f"a request may have {limit:,} {things}, and this has more{advice}")
