"""Make JSON replies, and give each kind of error its HTTP status."""

from typing import Any

import msgspec
from fastapi import Response

from latentwatch.core import errors
from latentwatch.service.api.bodies import SlowBody
from latentwatch.service.ingest.limits import UnsupportedMedia

_STATUSES = {
    errors.MalformedBody: 400,
    errors.UnknownMonitor: 404,
    SlowBody: 408,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    UnsupportedMedia: 415,
    errors.BadInput: 422,
    errors.BacklogFull: 429,
    errors.Unavailable: 503,
    errors.BadReference: 503,
}
_REFUSAL_HEADERS = {408: {"connection": "close"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


def status_of(error: Exception) -> int:
    """Return the status of the first kind in the table that `error` belongs to."""
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


def json_reply(document: Any, status: int = 200, headers: Any = None) -> Response:
    """Return a reply with a JSON body, which msgspec encodes."""
    return Response(msgspec.json.encode(document), status, headers, "application/json")


def refusal_reply(document: Any, status: int) -> Response:
    """Return a refusal with the headers that its status calls for."""
    return json_reply(document, status, _REFUSAL_HEADERS.get(status))
