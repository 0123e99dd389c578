"""The routes. They translate, and leave the work to the service."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import latentwatch
from latentwatch.core import errors
from latentwatch.service.api.auth import AccessGuard, Tokens
from latentwatch.service.api.origin_guard import OriginGuard
from latentwatch.service.api.responses import json_reply, refusal_reply, status_of
from latentwatch.service.api.routes.deployments import deployment_routes
from latentwatch.service.api.routes.models import model_routes
from latentwatch.service.api.routes.receivers import notice_routes
from latentwatch.service.api.routes.rows import add_row_routes
from latentwatch.service.api.routes.ui import page_routes
from latentwatch.service.api.service import Service
from latentwatch.service.ingest.wire_format import plain_refusal

Limit = Annotated[int, Query(ge=1, le=10**9)]


def create_app(service: Service, tokens: Tokens, public_url: str | None) -> FastAPI:
    app = FastAPI(title="latentwatch", version=latentwatch.__version__, redoc_url=None)
    for_senders = model_routes(service)

    @for_senders.get("/v1/monitors/{name}/columns")
    async def show_columns(name: str) -> Response:
        """The schema, without its notes on the reference's values; null while the monitor is learning."""
        served = service.find(name)
        columns = tuple(replace(column, note="") for column in served.manifest.schema.columns)
        return json_reply({"schema": None if served.learning else served.manifest.schema.replace(columns=columns)})

    sender_routes = [*add_row_routes(app, service), *for_senders.routes]
    if tokens:
        count = partial(service.counts.add, "unauthorized")
        app.add_middleware(AccessGuard, tokens=tokens, for_senders=sender_routes, count_refusal=count)
    app.add_middleware(OriginGuard, check_host=not tokens, public_url=public_url)

    app.include_router(for_senders)
    app.include_router(deployment_routes(service))
    app.include_router(page_routes(service))
    app.include_router(notice_routes(service))

    @app.get("/v1/monitors")
    async def list_monitors() -> Response:
        broken = [{"name": name, "error": reason} for name, reason in service.broken.items()]
        return json_reply({"monitors": await service.statuses(), "broken": broken})

    @app.get("/v1/monitors/{name}")
    async def show_monitor(name: str) -> Response:
        return json_reply(await service.status(name))

    @app.get("/v1/monitors/{name}/windows")
    async def list_windows(name: str, limit: Limit = 100) -> Response:
        """Verdicts, newest first."""
        return json_reply({"windows": [msgspec.Raw(one) for one in await service.find(name).store.windows(limit)]})

    @app.get("/v1/monitors/{name}/incidents")
    async def list_incidents(name: str, limit: Limit = 100) -> Response:
        """Newest first."""
        return json_reply({"incidents": [msgspec.Raw(one) for one in await service.find(name).store.incidents(limit)]})

    @app.get("/healthz")
    async def alive() -> Response:
        return json_reply({"status": "alive"})

    @app.get("/readyz")
    async def ready() -> Response:
        """200 when Redis takes writes and, unless the role is `api`, scorers are at work."""
        await service.check_ready()
        return json_reply({"status": "ready"})

    for kind in errors.LatentwatchError, RequestValidationError, HTTPException:
        app.add_exception_handler(kind, _refusal)
    return app


async def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_reply({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return json_reply({"error": "; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors())}, 422)
    status = status_of(error)
    return refusal_reply(plain_refusal(error, status), status)
