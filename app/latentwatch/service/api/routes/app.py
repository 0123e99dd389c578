"""Put the routes, the guards and the handling of errors together into one ASGI app."""

from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import latentwatch
from latentwatch.core.errors import LatentwatchError
from latentwatch.service.api import openapi
from latentwatch.service.api.auth import AccessGuard, Tokens
from latentwatch.service.api.origin_guard import OriginGuard
from latentwatch.service.api.responses import json_reply, refusal_reply, status_of
from latentwatch.service.api.routes import deployments, models, monitors, otlp, quality, receivers, rows, silences, ui
from latentwatch.service.api.service import Service
from latentwatch.service.ingest.wire_format import plain_refusal


def create_app(service: Service, tokens: Tokens, public_url: str | None) -> ASGIApp:
    """Return the app of one API worker.

    Args:
        service: The service that does the work of the routes.
        tokens: The access tokens. If there are none, every request is allowed, but only under a local host name.
        public_url: The address at which people reach the service, if it is behind a proxy.
    """
    app = FastAPIOffline(  # It serves the scripts of /docs itself, so that they load without the internet.
        title="latentwatch",
        version=latentwatch.__version__,
        redoc_url=None,
        responses=dict.fromkeys(("4XX", 503), openapi.json_body(openapi.REFUSAL, "The request is refused.")),
        # Otherwise FastAPI looks for OpenTelemetry on every request.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    row_routes, otlp_routes = rows.routes(service), otlp.routes(service)
    app.router.routes[:0] = otlp_routes + row_routes  # The router refuses other methods than POST on their paths.
    app.include_router(model_routes := models.routes(service))
    for module in deployments, ui, silences, receivers, monitors, quality:
        app.include_router(module.routes(service))
    for kind in LatentwatchError, RequestValidationError, HTTPException:
        app.add_exception_handler(kind, _refuse)

    def complete_spec() -> dict[str, Any]:
        spec = FastAPI.openapi(app)
        paths = rows.operations() | otlp.operations() | spec["paths"]
        return spec | {"paths": paths, "components": {"schemas": openapi.COMPONENTS}}

    app.openapi = complete_spec  # type: ignore[method-assign]
    routed: ASGIApp = rows.RowsFirst(row_routes, app)
    if tokens:
        senders = [*row_routes, *otlp_routes, *model_routes.routes]
        count = partial(service.counters.add, "unauthorized")
        routed = AccessGuard(routed, tokens=tokens, sender_routes=senders, count_refusal=count)
    return OriginGuard(routed, check_host=not tokens, public_url=public_url)


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_reply({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return json_reply({"error": "; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors())}, 422)
    status = status_of(error)
    return refusal_reply(plain_refusal(error, status), status)
