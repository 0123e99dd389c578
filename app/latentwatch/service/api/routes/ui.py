"""What people and Prometheus read."""

import asyncio
import gzip
from functools import cache

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from latentwatch.core.errors import Unavailable, UnknownMonitor
from latentwatch.service import ui
from latentwatch.service.api import metrics
from latentwatch.service.api.page_data import describe_fleet, describe_monitor, service_warnings
from latentwatch.service.api.responses import status_of
from latentwatch.service.api.service import Service

_GUARDS = {"x-content-type-options": "nosniff", "referrer-policy": "same-origin"}


def page_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics")
    async def scrape() -> Response:
        return Response(await metrics.render(service), media_type="text/plain; version=0.0.4; charset=utf-8")

    @router.get("/", include_in_schema=False)
    async def status_page(monitor: str | None = None, incident: str | None = None, latest: bool = False) -> Response:
        """Every view is at this one path, so that relative links also hold behind a proxy that adds a prefix."""
        status = 200
        try:
            if monitor is None:
                monitors, warnings = await describe_fleet(service), await service_warnings(service)
                page = await asyncio.to_thread(ui.fleet_page, monitors, warnings)
            else:
                view = await describe_monitor(service, monitor, incident, latest=latest)
                page = await asyncio.to_thread(ui.monitor_page, view)
        except UnknownMonitor as error:
            status, page = status_of(error), ui.notice_page("No such monitor", "It may have been removed.")
        except Unavailable as error:
            status, page = status_of(error), ui.notice_page("Cannot tell", str(error))
        headers = _GUARDS | {"content-security-policy": page.policy, "cache-control": "no-store"}
        return HTMLResponse(page.html, status, headers)

    @router.get("/static/plotly.min.js", include_in_schema=False)
    def plotting_library(request: Request) -> Response:
        """The page asks for it by its digest, so it can be cached for good."""
        packed = "gzip" in request.headers.get("accept-encoding", "")
        headers = _GUARDS | {"cache-control": "private, max-age=31536000, immutable", "vary": "accept-encoding"}
        if packed:
            return Response(_packed_library(), 200, headers | {"content-encoding": "gzip"}, "text/javascript")
        return Response(ui.plotting_library().source, 200, headers, "text/javascript")

    return router


@cache
def _packed_library() -> bytes:
    return gzip.compress(ui.plotting_library().source.encode(), 5)
