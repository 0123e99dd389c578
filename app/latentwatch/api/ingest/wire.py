"""Request bodies to rows."""

from typing import Any

from fastapi import Request
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from latentwatch.errors import BadInput, BrokenJson, TooLarge

MAX_BODY_BYTES = 32 << 20
MAX_ROWS = 200_000

ROWS_BODY = {
    "type": "object",
    "required": ["rows"],
    "properties": {
        "rows": {
            "type": "array",
            "maxItems": MAX_ROWS,
            "items": {"anyOf": [{"type": "object"}, {"type": "array"}]},
        },
        "ids": {"type": "array", "items": {"type": ["string", "number", "null"]}},
    },
    "examples": [{"rows": [{"age": 41, "plan": "basic"}], "ids": ["request-17"]}],
}


async def read_body(request: Request) -> bytes:
    refusal = f"a request body may have {MAX_BODY_BYTES:,} bytes; send the rows in several requests"
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise TooLarge(refusal)
    parts, size = [], 0
    try:
        async for part in request.stream():
            if (size := size + len(part)) > MAX_BODY_BYTES:
                raise TooLarge(refusal)
            parts.append(part)
    except ClientDisconnect:
        raise BrokenJson("the connection closed before the body was complete") from None
    return b"".join(parts)


def decode_rows(body: bytes) -> tuple[list[Any], Any]:
    """The rows, and their ids or None. The NaN and Infinity that Python writes are accepted."""
    try:
        document = from_json(body)
    except ValueError as error:
        raise BrokenJson(f"the body is not valid JSON: {error}") from None
    rows = document.get("rows") if isinstance(document, dict) else None
    if not isinstance(rows, list):
        raise BadInput('expected {"rows": [...]}, where each row is an object or a list')
    if len(rows) > MAX_ROWS:
        raise TooLarge(f"a request may have {MAX_ROWS:,} rows, and this has {len(rows):,}")
    return rows, document.get("ids")
