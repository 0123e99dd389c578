"""Set the limits on one request. Each limit is checked before the memory that it guards is spent.

The limits were chosen by hand. They allow large batches, and keep the memory for decoding one request near 1 GiB.
"""

from latentwatch.core.errors import BadInput, TooLarge

MAX_BODY_BYTES = 32 << 20  # This applies to the body as sent, and again once it is inflated.
MAX_ROWS = 200_000
MAX_COLUMNS = 20_000
MAX_VALUES = 4_000_000  # As float64, these are about as large as the largest body.
MAX_CONTAINERS = 1_000_000  # This counts JSON lists and objects. Each takes 100 bytes or more once parsed.
MAX_AXES = 8
MAX_GZIP_MEMBERS = 1000
MAX_NAME_LENGTH = 1000

SMALL_BYTES = 512 << 10  # A body up to this size is decoded on the event loop, in a few milliseconds.


class UnsupportedMedia(BadInput):
    """A Content-Type, Content-Encoding or charset that the route does not take."""


def check(count: int, limit: int, things: str) -> None:
    """Raise `TooLarge` if `count` is above `limit`. `things` names what was counted."""
    if count > limit:
        advice = "; send the rows in several requests" if limit >= MAX_ROWS else ""
        raise TooLarge(f"a request may have {limit:,} {things}, and this has more{advice}")
