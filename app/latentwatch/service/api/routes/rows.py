"""Declare the routes that take rows or labels: one for each path of each wire format, and the gate's."""

import re
from typing import Any

import msgspec
from fastapi import Response
from starlette.datastructures import QueryParams
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from latentwatch.core.errors import BadInput, LatentwatchError
from latentwatch.service.api.bodies import BodyReader
from latentwatch.service.api.gate import Gate
from latentwatch.service.api.openapi import REFUSAL, json_body, path_parameters
from latentwatch.service.api.responses import refusal_reply, status_of
from latentwatch.service.api.service import Service
from latentwatch.service.gate.calls import WAIT_SECONDS
from latentwatch.service.ingest.backpressure import WeightedSemaphore
from latentwatch.service.ingest.handler import IngestHandler, RequestContext
from latentwatch.service.ingest.json_schema import TEXT, list_of, object_of, schema_like
from latentwatch.service.ingest.native import NOVELTY
from latentwatch.service.ingest.registry import FORMATS, LABEL_FORMATS
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.ingest.wire_format import Receipt, WireFormat

BODY_MEMORY_BYTES = 128 << 20  # This holds four of the largest bodies: two being decoded, and two arriving.


def routes(service: Service) -> list[Route]:
    """Return plain Starlette routes, because FastAPI's handling of a request costs more than decoding a row."""
    handler, memory = IngestHandler(service), WeightedSemaphore(BODY_MEMORY_BYTES)
    endpoints = [Endpoint(wire_format, service, handler, memory) for wire_format in (*FORMATS, *LABEL_FORMATS)]
    # The gate has its own memory, so that a call does not wait behind a backfill. Someone waits for its answer, so its
    # route is tried early.
    endpoints.insert(
        1, _GateEndpoint(NOVELTY, service, Gate(service), WeightedSemaphore(BODY_MEMORY_BYTES, WAIT_SECONDS))
    )
    return [Route(path, one, methods=["POST"], name="take_rows") for one in endpoints for path in one.format.paths]


class RowsFirst:
    """Give a POST on one of the routes straight to its endpoint, and any other request to `app`.

    The endpoints answer their own errors, so they need none of FastAPI's layers, which cost more than reading a row.
    """

    def __init__(self, row_routes: list[Route], app: ASGIApp) -> None:
        self._routes, self._app = [(route.path_regex.match, route.app) for route in row_routes], app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            for match, endpoint in self._routes:
                if found := match(scope["path"]):
                    scope["path_params"] = found.groupdict()
                    return await endpoint(scope, receive, send)
        await self._app(scope, receive, send)


class Endpoint:
    """The ASGI app of one route. It reads the body, passes it to the handler, and answers in the sender's format."""

    def __init__(
        self, wire_format: WireFormat, service: Service, handler: IngestHandler | Gate, memory: WeightedSemaphore
    ) -> None:
        self.format, self._service, self._handler, self._memory = wire_format, service, handler, memory

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = RequestContext(self.format, scope["path_params"].get("name", ""))
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            self._read_query(scope["query_string"], context)
            receipt = await self._take_rows(context, headers, receive)
        except LatentwatchError as error:
            refusal = await self._refuse(context, error)
            return await refusal(scope, receive, send)
        if "prefer" in headers and _prefers_reply(headers["prefer"]):
            return await Response()(scope, receive, send)
        # This is the busiest path of the service, so it makes no `Response`.
        body = msgspec.json.encode(self.format.reply(receipt))
        head = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": self.format.status, "headers": head})
        await send({"type": "http.response.body", "body": body})

    def _read_query(self, query: bytes, context: RequestContext) -> None:
        """Put the options of the URL in the context. Only the gate has any."""

    async def _take_rows(self, context: RequestContext, headers: dict[str, str], receive: Receive) -> Receipt:
        if not context.wants(headers):
            return Receipt(monitor=context.monitor, accepted=0)
        if context.monitor:
            self._service.find(context.monitor)  # This refuses an unknown monitor before the body is read.
        reader, key = BodyReader(receive, headers.get("content-length")), headers.get("idempotency-key")
        if (body := await reader.read_if_small()) is not None:
            return await self._handler.handle(context, RawRequest(body, headers), key)
        # While it waits for memory, the connection is not read, so TCP holds the sender back.
        async with self._memory.hold(reader.largest_size, context.monitor):
            request = RawRequest(await reader.read_all(self._memory.has_waiters), headers)
            return await self._handler.handle(context, request, key)

    async def _refuse(self, context: RequestContext, error: LatentwatchError) -> Response:
        if (status := status_of(error)) == 422:
            status = self.format.bad_rows_status
        # Drop the traceback: it references the body, whose memory was released.
        error.__context__ = error.__traceback__ = None
        if context.stores:
            await self._service.count_refusal(context.monitor, error, status)
        return refusal_reply(self.format.refusal(error, status), status)


class _GateEndpoint(Endpoint):
    """The ASGI app of the gate's route."""

    def _read_query(self, query: bytes, context: RequestContext) -> None:
        store = QueryParams(query).get("store", "false").lower() if query else "false"
        context.stores = store not in ("false", "0")
        if store not in ("true", "1", "false", "0"):
            raise BadInput("store must be true or false")


def _prefers_reply(prefer: str) -> bool:
    """Recognise a Knative broker. It counts a reply as a failure unless the reply is empty or an event."""
    return any(preference.partition(";")[0].strip().lower() == "reply" for preference in prefer.split(","))


def operations() -> dict[str, Any]:
    """Return the OpenAPI description of these routes, by path. FastAPI describes only its own routes."""
    (gate_path,) = NOVELTY.paths
    gate = operation(gate_path, NOVELTY)
    store = {"name": "store", "in": "query", "description": "Also store the rows.", "schema": {"type": "boolean"}}
    gate["parameters"].append(store)
    gate["responses"]["200"] = json_body(object_of("p_values", p_values=list_of({"type": "number"})), "Success.")
    paths = {path: {"post": operation(path, one)} for one in (*FORMATS, *LABEL_FORMATS) for path in one.paths}
    return paths | {gate_path: {"post": gate}}


def operation(path: str, wire_format: WireFormat) -> dict[str, Any]:
    """Return the OpenAPI description of one route."""
    content: dict[str, Any] = {media_type: {"schema": schema} for media_type, schema in wire_format.bodies.items()}
    content.setdefault("application/json", {})["example"] = wire_format.example
    reply = schema_like(wire_format.reply(Receipt(monitor="churn", accepted=1)))
    # A refusal has the format's own shape, or the plain one if a middleware has refused the request.
    refusal = {"anyOf": [schema_like(wire_format.refusal(LatentwatchError(), 400)), REFUSAL]}
    about_key = "A repeat under the same key stores nothing."
    described = {"Idempotency-Key": about_key} | wire_format.headers
    headers = [{"name": name, "in": "header", "description": text, "schema": TEXT} for name, text in described.items()]
    return {
        "tags": ["ingest"],
        "summary": wire_format.summary,
        "operationId": re.sub(r"\W", "_", f"take_rows{path}_post"),  # The id has the form that FastAPI uses.
        "parameters": [*path_parameters(path), *headers],
        "requestBody": {"required": True, "content": content},
        "responses": {
            str(wire_format.status): json_body(reply, "The request is stored."),
            "4XX": json_body(refusal, "The request is refused, and nothing was stored. 408 and 429 may be retried."),
            "503": json_body(refusal, "Redis is down or full, or the reference is broken. Retry under the same key."),
        },
    }
