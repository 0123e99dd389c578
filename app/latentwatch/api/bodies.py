"""The bodies of the operator's requests, read within a limit whatever their Content-Type."""

from typing import Any, TypeVar

import msgspec
from fastapi import Request
from starlette.requests import ClientDisconnect

from latentwatch.errors import BadInput, BrokenJson, TooLarge

_OPTIONS_BYTES = 1 << 20
_Options = TypeVar("_Options", bound=msgspec.Struct)


async def receive(request: Request, write: Any, limit: int) -> None:
    size, refusal = 0, TooLarge(f"this request's body may have {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    try:
        async for part in request.stream():
            if (size := size + len(part)) > limit:
                raise refusal
            write(part)
    except ClientDisconnect:
        raise BrokenJson("the connection closed before the body was complete") from None


async def read_options(request: Request, kind: type[_Options]) -> _Options:
    await receive(request, (body := bytearray()).extend, _OPTIONS_BYTES)
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except msgspec.ValidationError as error:
        raise BadInput(str(error)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BrokenJson(f"the body is not valid JSON: {error}") from None


def options_body(kind: type) -> dict[str, Any]:
    return body_of("application/json", msgspec.json.schema_components([kind])[1][kind.__name__])


def body_of(media_type: str, schema: Any) -> dict[str, Any]:
    return {"requestBody": {"content": {media_type: {"schema": schema}}}}
