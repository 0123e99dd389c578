"""Set the limits on one request. Each limit is checked before the memory that it guards is spent.

The limits were chosen by hand. They allow large batches, and keep the memory for decoding one request near 1 GiB.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from latentwatch.core.errors import BadInput, TooLarge

MAX_BODY_BYTES = 32 << 20  # This applies to the body as sent, and again once it is inflated.
MAX_ROWS = 200_000
MAX_COLUMNS = 20_000
MAX_VALUES = 4_000_000  # As float64, these are about as large as the largest body.
MAX_CONTAINERS = 1_000_000  # This counts JSON lists and objects. Each takes 100 bytes or more once parsed.
MAX_PIXEL_VALUES = MAX_BODY_BYTES  # For a monitor of photos, these two take the place of the two above.
MAX_PIXEL_CONTAINERS = 2_100_000  # A frame of 1080p in JSON has a list for each of its 2,073,600 pixels.
MAX_FORM_PARTS = 20_000
MAX_AXES = 8
MAX_GZIP_MEMBERS = 1000
MAX_NAME_LENGTH = 1000

SMALL_BYTES = 512 << 10  # A body up to this size is decoded on the event loop, in a few milliseconds.

_for_photos = ContextVar("for_photos", default=False)


class UnsupportedMedia(BadInput):
    """A Content-Type, Content-Encoding or charset that the route does not take."""


@contextmanager
def pixels_allowed(allowed: bool) -> Iterator[None]:
    """Apply the higher limits for pixels to what is decoded within the context, if `allowed` is set."""
    token = _for_photos.set(allowed)
    try:
        yield
    finally:
        _for_photos.reset(token)


def check_sent_values(count: int) -> None:
    """Refuse too many values as they were sent. Pixels may be many, because a photo is scaled down as it is read."""
    check(count, MAX_PIXEL_VALUES if _for_photos.get() else MAX_VALUES, "values")


def check_containers(count: int) -> None:
    """Refuse too many JSON lists and objects."""
    check(count, MAX_PIXEL_CONTAINERS if _for_photos.get() else MAX_CONTAINERS, "JSON lists and objects")


def check(count: int, limit: int, things: str) -> None:
    """Raise `TooLarge` if `count` is above `limit`. `things` names what was counted."""
    if count > limit:
        advice = "; send the rows in several requests" if limit >= MAX_ROWS else ""
        raise TooLarge(f"a request may have {limit:,} {things}, and this has more{advice}")
