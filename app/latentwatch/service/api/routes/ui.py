"""Declare the routes of the status page and of the Prometheus metrics."""

import asyncio
import gzip
from functools import cache

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from latentwatch.core.errors import Unavailable, UnknownMonitor
from latentwatch.service.api import metrics
from latentwatch.service.api.page_data import describe_monitor, service_warnings
from latentwatch.service.api.responses import status_of
from latentwatch.service.api.service import Service
from latentwatch.service.ui import render

_SAFE_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "same-origin"}


def routes(service: Service) -> APIRouter:
    """Return the routes that people and Prometheus read."""
    router = APIRouter()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def scrape() -> Response:
        """Return the Prometheus metrics."""
        return Response(await metrics.render(service), media_type="text/plain; version=0.0.4; charset=utf-8")

    @router.get("/", include_in_schema=False)
    async def status_page(monitor: str | None = None, incident: str | None = None, latest: bool = False) -> Response:
        """Render the page. All views share one path, so that relative links work behind a proxy that adds a prefix."""
        status = 200
        try:
            if monitor is None:
                statuses, warnings = await service.statuses(), await service_warnings(service)
                page = await asyncio.to_thread(render.fleet_page, statuses, service.monitor_cache.broken, warnings)
            else:
                view = await describe_monitor(service, monitor, incident, latest=latest)
                page = await asyncio.to_thread(render.monitor_page, view)
        except UnknownMonitor as error:
            status, page = status_of(error), render.notice_page("There is no such monitor", "It may have been removed.")
        except Unavailable as error:
            status, page = status_of(error), render.notice_page("The status cannot be read", str(error))
        headers = _SAFE_HEADERS | {"content-security-policy": page.policy, "cache-control": "no-store"}
        return HTMLResponse(page.html, status, headers)

    @router.get("/static/plotly.min.js", include_in_schema=False)
    def plotting_library(request: Request) -> Response:
        """Return plotly.js. The page puts its digest in the URL, so a browser may cache it for ever."""
        headers = _SAFE_HEADERS | {"cache-control": "private, max-age=31536000, immutable", "vary": "accept-encoding"}
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(_gzipped_library(), 200, headers | {"content-encoding": "gzip"}, "text/javascript")
        return Response(render.plotting_library().source, 200, headers, "text/javascript")

    return router


@cache
def _gzipped_library() -> bytes:
    return gzip.compress(render.plotting_library().source.encode(), 5)
