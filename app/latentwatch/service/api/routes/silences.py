"""Declare the routes that begin, end and list silences."""

import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response

from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.results import Silence
from latentwatch.service.api.bodies import read_options
from latentwatch.service.api.openapi import spec
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.service import Service
from latentwatch.service.store.outbox import read_silences, set_silence

_LONGEST_SILENCE_DAYS = 90  # Chosen by hand, so that a forgotten silence ends.


class SilenceRequest(msgspec.Struct, forbid_unknown_fields=True):
    """A request for a silence. `for` is a duration such as `4h`, or a number of seconds."""

    length: Annotated[str, msgspec.Meta(max_length=40, examples=["4h"])] | float = msgspec.field(name="for")
    reason: Annotated[str, msgspec.Meta(max_length=200)] = ""


def routes(service: Service) -> APIRouter:
    """Return the routes for silences."""
    router = APIRouter(tags=["silences"])

    @router.put("/v1/monitors/{name}/silence", openapi_extra=spec({"silence": Silence}, SilenceRequest))
    async def silence(name: str, request: Request) -> Response:
        """Stop sending the monitor's messages for a time. This replaces any silence that is in force."""
        service.find(name)
        options = await read_options(request, SilenceRequest)
        seconds = parse_duration(str(options.length))
        if not 1 <= seconds <= _LONGEST_SILENCE_DAYS * 86_400:
            raise BadInput(f"a silence must last from a second to {_LONGEST_SILENCE_DAYS} days")
        return json_reply({"silence": await set_silence(service.store, name, seconds, options.reason)})

    @router.delete("/v1/monitors/{name}/silence", openapi_extra=spec({"silence": None}))
    async def end_silence(name: str) -> Response:
        """End the monitor's silence, if it has one."""
        service.find(name)
        return json_reply({"silence": await set_silence(service.store, name, 0)})

    @router.get("/v1/silences", openapi_extra=spec({"silences": dict[str, Silence]}))
    async def list_silences() -> Response:
        """List the silences that are in force, by monitor."""
        return json_reply({"silences": await read_silences(service.store, list(service.monitors), time.time())})

    return router
