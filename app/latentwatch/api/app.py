"""The routes. They translate, and leave the work to the service."""

from typing import Annotated

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import latentwatch
from latentwatch import errors
from latentwatch.api.browsers import BrowserGuard
from latentwatch.api.ingest.routes import ingest_routes
from latentwatch.api.notices import notice_routes
from latentwatch.api.pages import page_routes
from latentwatch.api.replies import json_reply, status_of
from latentwatch.api.service import Service

Limit = Annotated[int, Query(ge=1, le=10**9)]


def create_app(service: Service, *, on_loopback: bool) -> FastAPI:
    app = FastAPI(title="latentwatch", version=latentwatch.__version__, redoc_url=None)
    app.add_middleware(BrowserGuard, on_loopback=on_loopback)

    app.include_router(ingest_routes(service))
    app.include_router(page_routes(service))
    app.include_router(notice_routes(service))

    @app.get("/v1/monitors")
    async def list_monitors() -> Response:
        broken = [{"name": name, "error": reason} for name, reason in service.broken.items()]
        return json_reply({"monitors": [await service.status(name) for name in service.monitors], "broken": broken})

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
        """200 when Redis answers and every monitor has a scorer."""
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
    place = {name: value for name in ("row", "column") if (value := getattr(error, name, None)) is not None}
    return json_reply({"error": str(error), **place}, status, {"retry-after": "1"} if status in (429, 503) else None)
