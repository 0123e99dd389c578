"""Read the HTTP header Retry-After."""

import time
from email.utils import parsedate_to_datetime


def parse_retry_after(header: str) -> float | None:
    """Return the seconds to wait, from a number of seconds or a date. Return None if the header is neither."""
    try:
        return float(header) if header.isdecimal() else max(0, parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
