"""The routes for silences and test messages. Receivers come only from the config, so no route takes a URL."""

import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.service.api.bodies import options_body, read_options
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.service import Service
from latentwatch.service.notify.sender import send_test
from latentwatch.service.store.outbox import read_silences, set_silence

_LONGEST_SILENCE_DAYS = 90


class SilenceRequest(msgspec.Struct, forbid_unknown_fields=True):
    length: Annotated[str, msgspec.Meta(max_length=40, examples=["4h"])] | float = msgspec.field(name="for")
    reason: Annotated[str, msgspec.Meta(max_length=200)] = ""


def notice_routes(service: Service) -> APIRouter:
    router, notifier = APIRouter(tags=["receivers"]), service.notifier

    @router.put("/v1/monitors/{name}/silence", openapi_extra=options_body(SilenceRequest))
    async def silence(name: str, request: Request) -> Response:
        """Hold back the monitor's pages for a while, in place of any other silence."""
        service.find(name)
        asked = await read_options(request, SilenceRequest)
        seconds = parse_duration(str(asked.length))
        if not 1 <= seconds <= _LONGEST_SILENCE_DAYS * 86_400:
            raise BadInput(f"a silence lasts from a second to {_LONGEST_SILENCE_DAYS} days")
        return json_reply({"silence": await set_silence(service.store, name, seconds, asked.reason)})

    @router.delete("/v1/monitors/{name}/silence")
    async def end_silence(name: str) -> Response:
        service.find(name)
        return json_reply({"silence": await set_silence(service.store, name, 0)})

    @router.get("/v1/silences")
    async def list_silences() -> Response:
        """List the silences that are in force, by monitor."""
        return json_reply({"silences": await read_silences(service.store, list(service.monitors), time.time())})

    @router.post("/v1/receivers/test")
    async def test_receivers(name: Annotated[list[str] | None, Query()] = None) -> Response:
        """Send one test message to each named receiver, or to all."""
        return json_reply({"receivers": await send_test(notifier.receivers, name or (), notifier.public_url)})

    return router
