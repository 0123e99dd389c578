"""What people and Prometheus read."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from latentwatch.api import metrics
from latentwatch.api.service import Service


def page_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics")
    async def scrape() -> Response:
        return Response(await metrics.render(service), media_type="text/plain; version=0.0.4; charset=utf-8")

    @router.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("v1/monitors")

    return router
