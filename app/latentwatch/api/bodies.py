"""The bodies of the operator's requests, read within a limit whatever their Content-Type."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from fastapi import Request

from latentwatch.api.ingest.room import Body
from latentwatch.errors import BadInput, BrokenJson

_OPTIONS_BYTES = 1 << 20
_Options = TypeVar("_Options", bound=msgspec.Struct)


async def receive(request: Request, write: Callable[[bytes], object], limit: int) -> None:
    declared = request.headers.get("content-length")
    await Body(request.receive, None if declared is None else int(declared), limit).copy(write)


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
