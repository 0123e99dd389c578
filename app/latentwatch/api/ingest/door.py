"""What every route that takes rows does: read the body, have it decoded and stored, and count a refusal."""

import asyncio
import operator
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response

from latentwatch.api.ingest import bulk, events, limits
from latentwatch.api.ingest.message import Message
from latentwatch.api.ingest.payload import Payload
from latentwatch.api.ingest.room import Body, Room
from latentwatch.api.ingest.worker import Workers
from latentwatch.api.replies import json_reply, refusal_reply, status_of
from latentwatch.api.service import Service
from latentwatch.errors import BadInput, LatentwatchError
from latentwatch.schema import Batch, Schema

Decoder = Callable[[Message], Payload]

BODY_ROOM = 128 << 20
WORKERS = 2

_EXTRA_NAMES = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    monitor: str
    accepted: int
    request_id: str | None = None


def plain_refusal(error: Exception, _: int) -> dict[str, Any]:
    place = {name: value for name in ("row", "column") if (value := getattr(error, name, None)) is not None}
    return {"error": str(error), **place}


@dataclass(frozen=True, slots=True, kw_only=True)
class Protocol:
    """How one kind of sender speaks, and how it expects to be answered."""

    decode: Decoder
    reply: Callable[[Receipt], Any]
    refusal: Callable[[Exception, int], Any] = plain_refusal
    status: int = 200
    unreadable_status: int = 400  # for rows that do not fit the monitor
    is_event: bool = False


@dataclass(slots=True)
class _Visit:
    protocol: Protocol
    monitor: str  # empty until an event has named it


class Door:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._bytes, self._decoders, self._workers = Room(BODY_ROOM), Room(WORKERS), Workers()

    def endpoint(self, protocol: Protocol) -> Callable[[Request], Awaitable[Response]]:
        async def take_rows(request: Request) -> Response:
            visit = _Visit(protocol, request.path_params.get("name", ""))
            try:
                receipt = await self._admit(visit, request)
            except LatentwatchError as error:
                return await self._refuse(visit, error)
            if _wants_event_reply(request.headers.get("prefer", "")):
                return Response()
            return json_reply(protocol.reply(receipt), protocol.status)

        return take_rows

    async def _refuse(self, visit: _Visit, error: LatentwatchError) -> Response:
        status = status_of(error)
        status = visit.protocol.unreadable_status if status == 422 else status
        error.__context__ = error.__traceback__ = None  # their frames hold the body, which has given up its room
        await self._service.count_refusal(visit.monitor, error, status)
        return refusal_reply(visit.protocol.refusal(error, status), status)

    async def _admit(self, visit: _Visit, request: Request) -> Receipt:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in request.scope["headers"]}
        if visit.protocol.is_event:
            if events.is_about_outputs(headers):
                return Receipt(monitor=visit.monitor, accepted=0)
            visit.monitor = visit.monitor or events.monitor_of(headers)
        if visit.monitor:
            self._service.find(visit.monitor)
        body = Body(request.receive, int(headers["content-length"]) if "content-length" in headers else None)
        if (small := await body.small()) is not None:
            return await self._store(visit, Message(small, headers))
        async with self._bytes.hold(body.most, visit.monitor):
            return await self._store(visit, Message(await body.whole(self._bytes.has_waiters), headers))

    async def _store(self, visit: _Visit, message: Message) -> Receipt:
        if (light := _if_light(message)) is not None:
            return await self._accept(visit, light, here=True)
        # Held until Redis has the rows, which bounds the decoded batches in memory too.
        async with self._decoders.hold(1, visit.monitor):
            return await self._accept(visit, message, here=False)

    async def _accept(self, visit: _Visit, message: Message, *, here: bool) -> Receipt:
        key, decode = message.headers.get("idempotency-key"), visit.protocol.decode
        if visit.protocol.is_event:
            if events.is_structured(message):
                if here:
                    return await self._store(visit, events.to_binary_mode(message))
                message = await asyncio.to_thread(self._workers.call, events.to_binary_mode, message)
            if events.is_about_outputs(message.headers) or not message.body:  # a GET is logged with an empty body
                return Receipt(monitor=visit.monitor, accepted=0)
            visit.monitor = visit.monitor or events.monitor_of(message.headers)
            if not visit.monitor:
                raise BadInput("the event names no monitor: set Ce-Monitor, or send it to /v1/monitors/{name}/events")
            key = key or (
                events.delivery_key(message) if here else await asyncio.to_thread(events.delivery_key, message)
            )
        payload = _decode(decode, message) if here else _Elsewhere(self._workers, decode, message)
        accepted = await self._service.accept(visit.monitor, payload, large=not here, key=key)
        return Receipt(monitor=visit.monitor, accepted=accepted, request_id=payload.request_id)


def _wants_event_reply(prefer: str) -> bool:
    """Recognise a Knative broker, which takes any reply that is neither empty nor an event for a failure."""
    return any(one.partition(";")[0].strip().lower() == "reply" for one in prefer.split(","))


def _if_light(message: Message) -> Message | None:
    """The inflated message, if it is quick enough to decode on the event loop."""
    if len(message.body) > limits.SMALL_BYTES:
        return None
    plain = message.inflated_within(limits.SMALL_BYTES)
    return plain if len(plain.body) <= limits.SMALL_BYTES and not bulk.is_slow(plain) else None


def _decode(decode: Decoder, message: Message) -> Payload:
    payload = decode(message)
    payload.request_id = payload.request_id or message.headers.get("x-request-id")
    return payload


@dataclass(slots=True)
class _Elsewhere(Payload):
    """A payload that is decoded in a worker, once it is asked for. Its methods block."""

    workers: Workers
    decode: Decoder
    message: Message

    def _records(self) -> list[Any]:
        records, self.ids, self.request_id = self.workers.call(_read_records, self.decode, self.message)
        return records

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        is_quick = self.decode is bulk.decode and bulk.is_quick(self.message, schema)
        call = operator.call if is_quick else self.workers.call
        batch, extra, self.request_id = call(_read_batch, self.decode, self.message, schema)
        return batch, extra


def _read_batch(decode: Decoder, message: Message, schema: Schema) -> tuple[Batch, list[str], str | None]:
    payload = _decode(decode, message.inflated())
    batch, extra = payload.batch(schema)
    return batch, extra[:_EXTRA_NAMES], payload.request_id


def _read_records(decode: Decoder, message: Message) -> tuple[list[Any], Any, str | None]:
    payload = _decode(decode, message.inflated())
    return payload.records(), payload.ids, payload.request_id
