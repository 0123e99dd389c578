"""Declare the routes of OTLP/HTTP. They differ from those in `rows.py` in that a part of a request may be rejected."""

from typing import Any

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from latentwatch.core.errors import BadInput, LatentwatchError
from latentwatch.service.api.responses import otlp_reply, status_of
from latentwatch.service.api.routes.rows import BODY_MEMORY_BYTES, Endpoint, operation
from latentwatch.service.api.service import Service
from latentwatch.service.ingest import otlp
from latentwatch.service.ingest.backpressure import WeightedSemaphore
from latentwatch.service.ingest.handler import IngestHandler, RequestContext
from latentwatch.service.ingest.json_schema import BYTES
from latentwatch.service.ingest.otlp_records import PROTOBUF
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.ingest.wire_format import Receipt

_INLINE_BYTES = 16 << 10  # Chosen by hand. Spans are read one by one, so more would hold up the event loop.
# The protocol has no 422. Exporters retry 503 but not 408, and a body that arrived too slowly should be sent again.
_STATUSES = {408: 503, 422: 400}


def routes(service: Service) -> list[Route]:
    """Return a route for each of OpenTelemetry's signals."""
    handler, memory = _Handler(service), WeightedSemaphore(BODY_MEMORY_BYTES)
    return [
        Route(path, _Endpoint(one, service, handler, memory), methods=["POST"], name="take_rows")
        for one in otlp.FORMATS
        for path in one.paths
    ]


def operations() -> dict[str, Any]:
    """Return the OpenAPI description of these routes, by path. They take no Idempotency-Key, as each call has one."""
    described = {path: operation(path, one) for one in otlp.FORMATS for path in one.paths}
    for one in described.values():
        one["parameters"] = [parameter for parameter in one["parameters"] if parameter["in"] == "path"]
        for response in one["responses"].values():
            response["content"] = response["content"] | {PROTOBUF: {"schema": BYTES}}
    return {path: {"post": one} for path, one in described.items()}


class _Handler(IngestHandler):
    """The path from an export to stored rows."""

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._service = service

    async def handle(self, context: RequestContext, request: RawRequest, key: str | None = None) -> Receipt:
        """Store the model calls that can be read and that are new."""
        name, request = context.monitor, request.inflated_if_small()
        export = context.format.decode(request)
        assert isinstance(export, otlp.Export)
        export.placeholder = lambda: self._service.find(name).manifest.schema
        if request.is_compressed or len(request.body) > _INLINE_BYTES:
            export.run = self._workers.call
            async with self._slots.hold(1, name):
                accepted = await self._service.accept(name, export, large=True)
        else:
            accepted = await self._service.accept(name, export, large=False)
        if export.calls.rejected > accepted:  # Few exporters show a partial success, so the monitor's status must.
            await self._service.count_refusal(name, BadInput("rejected", column=export.calls.column), 200)
        return otlp.ExportReceipt(monitor=name, accepted=accepted, calls=export.calls)


class _Endpoint(Endpoint):
    """The ASGI app of one signal's route. It answers in the media type of the request."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = RequestContext(self.format, scope["path_params"]["name"])
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            status, document = 200, self.format.reply(await self._take_rows(context, headers, receive))
        except LatentwatchError as error:
            status = _STATUSES.get(status_of(error), status_of(error))
            # Drop the traceback: it references the body, whose memory was released.
            error.__context__ = error.__traceback__ = None
            await self._service.count_refusal(context.monitor, error, status)
            document = self.format.refusal(error, status)
        await otlp_reply(document, status, scope)(scope, receive, send)
