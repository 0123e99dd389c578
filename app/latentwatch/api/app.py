"""The routes. They translate, and leave the work to the service."""

from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

import latentwatch
from latentwatch import errors
from latentwatch.api import metrics
from latentwatch.api.browsers import BrowserGuard
from latentwatch.api.service import Service
from latentwatch.api.wire import ROWS_BODY, read_body

_STATUSES = {
    errors.BrokenJson: 400,
    errors.UnknownMonitor: 404,
    errors.TooLarge: 413,
    errors.BadInput: 422,
    errors.BacklogFull: 429,
    errors.Unavailable: 503,
}

Limit = Annotated[int, Query(ge=1, le=10**9)]


def create_app(service: Service, *, on_loopback: bool) -> FastAPI:
    app = FastAPI(title="latentwatch", version=latentwatch.__version__, redoc_url=None)
    app.add_middleware(BrowserGuard, on_loopback=on_loopback)

    @app.post(
        "/v1/monitors/{name}/rows",
        status_code=202,
        openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": ROWS_BODY}}}},
    )
    async def submit_rows(name: str, request: Request) -> Response:
        """Store all of the rows or none. The reply comes once Redis has them."""
        try:
            accepted = await service.accept(service.find(name), await read_body(request))
        except errors.LatentwatchError as error:
            await service.count_refusal(name, error, _STATUSES[type(error)])
            raise
        return _json({"accepted": accepted}, 202)

    @app.get("/v1/monitors")
    async def list_monitors() -> Response:
        broken = [{"name": name, "error": reason} for name, reason in service.broken.items()]
        return _json({"monitors": [await service.status(name) for name in service.monitors], "broken": broken})

    @app.get("/v1/monitors/{name}")
    async def show_monitor(name: str) -> Response:
        return _json(await service.status(name))

    @app.get("/v1/monitors/{name}/windows")
    async def list_windows(name: str, limit: Limit = 100) -> Response:
        """Verdicts, newest first."""
        return _json({"windows": [msgspec.Raw(one) for one in await service.find(name).store.windows(limit)]})

    @app.get("/v1/monitors/{name}/incidents")
    async def list_incidents(name: str, limit: Limit = 100) -> Response:
        """Newest first."""
        return _json({"incidents": [msgspec.Raw(one) for one in await service.find(name).store.incidents(limit)]})

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(await metrics.render(service), media_type="text/plain; version=0.0.4; charset=utf-8")

    @app.get("/healthz")
    async def alive() -> Response:
        return _json({"status": "alive"})

    @app.get("/readyz")
    async def ready() -> Response:
        """200 when Redis answers and every monitor has a scorer."""
        await service.check_ready()
        return _json({"status": "ready"})

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("v1/monitors")

    for kind in errors.LatentwatchError, RequestValidationError, HTTPException:
        app.add_exception_handler(kind, _refusal)
    return app


async def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return _json({"error": "; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors())}, 422)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    place = {name: value for name in ("row", "column") if (value := getattr(error, name, None)) is not None}
    return _json({"error": str(error), **place}, status, {"retry-after": "1"} if status in (429, 503) else None)


def _json(document: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(document), status, headers, "application/json")
