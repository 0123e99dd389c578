"""Make JSON replies, and give each kind of error its HTTP status."""

from typing import Any

import msgspec
from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import Scope

from latentwatch.core import errors
from latentwatch.service.api.bodies import SlowBody
from latentwatch.service.ingest import otlp
from latentwatch.service.ingest.limits import UnsupportedMedia
from latentwatch.service.ingest.request import RawRequest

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


def otlp_reply(document: Any, status: int, scope: Scope) -> Response:
    """Return a reply or a refusal for an OpenTelemetry exporter, in the media type of its request."""
    asked = RawRequest(b"", dict(Headers(scope=scope))).media_type
    body, media_type = otlp.encode_reply(document, status, scope["path"], asked)
    return Response(body, status, _REFUSAL_HEADERS.get(status), media_type)
