"""Declare the routes of the status page and of the Prometheus metrics."""

import asyncio
import gzip
from functools import cache
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, PositiveInt

from latentwatch.core.errors import Unavailable, UnknownMonitor
from latentwatch.service.api import metrics
from latentwatch.service.api.page_data import Choice, describe_monitor, service_warnings
from latentwatch.service.api.page_replies import SAFE_HEADERS, page_reply
from latentwatch.service.api.responses import status_of
from latentwatch.service.api.service import Service
from latentwatch.service.store.chart_data import Period
from latentwatch.service.ui import render
from latentwatch.service.ui.fleet import Fleet
from latentwatch.service.ui.words import sentence


class _Address(BaseModel):
    """The query of the page's address. `Choice` and `Fleet` explain most of the fields."""

    monitor: str | None = None
    column: str | None = None  # The column whose history to show. The empty name stands for the drift score.
    incident: str | None = None
    period: Period | None = None
    before: PositiveInt | None = None
    page: PositiveInt = 1
    search: str = ""
    state: str | None = None


def routes(service: Service) -> APIRouter:
    """Return the routes that people and Prometheus read."""
    router = APIRouter()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def scrape() -> Response:
        """Return the Prometheus metrics."""
        return Response(await metrics.render(service), media_type="text/plain; version=0.0.4; charset=utf-8")

    @router.get("/", include_in_schema=False)
    async def status_page(address: Annotated[_Address, Query()]) -> Response:
        """Render the page. All views share one path, so that relative links work behind a proxy that adds a prefix."""
        name, url = address.monitor, service.notifier.public_url
        try:
            return page_reply(await (_fleet(service, address) if name is None else _monitor(service, name, address)))
        except UnknownMonitor as error:
            return page_reply(
                render.notice_page("There is no such monitor", "It may have been removed."), status_of(error)
            )
        except Unavailable as error:
            if name and (cause := service.monitor_cache.broken.get(name)):
                return page_reply(render.broken_page(name, cause, url), status_of(error))
            return page_reply(render.notice_page("The status cannot be read", sentence(str(error))), status_of(error))

    @router.get("/static/plotly.min.js", include_in_schema=False)
    def plotting_library(request: Request) -> Response:
        """Return plotly.js. The page puts its digest in the URL, so a browser may cache it for ever."""
        headers = SAFE_HEADERS | {"cache-control": "private, max-age=31536000, immutable", "vary": "accept-encoding"}
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(_gzipped_library(), 200, headers | {"content-encoding": "gzip"}, "text/javascript")
        return Response(render.plotting_library().source, 200, headers, "text/javascript")

    return router


async def _fleet(service: Service, address: _Address) -> render.Page:
    fleet = Fleet.of(
        await service.statuses(), service.monitor_cache.broken, address.search, address.state, address.page
    )
    return await asyncio.to_thread(
        render.fleet_page, fleet, await service_warnings(service), service.notifier.public_url
    )


async def _monitor(service: Service, name: str, address: _Address) -> render.Page:
    choice = Choice(incident=address.incident, period=address.period, before=address.before, page=address.page)
    view = await describe_monitor(service, name, choice)
    return await asyncio.to_thread(render.monitor_page, view, address.model_dump(exclude_defaults=True))


@cache
def _gzipped_library() -> bytes:
    return gzip.compress(render.plotting_library().source.encode(), 5)
