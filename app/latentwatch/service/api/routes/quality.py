"""Declare the route that gives the history of a model's measured quality."""

import msgspec
from fastapi import APIRouter, Response

from latentwatch.core.labels import MeasuredQuality
from latentwatch.service.api.openapi import spec
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.routes.monitors import Limit
from latentwatch.service.api.service import Service
from latentwatch.service.store.labels import read_quality_history


def routes(service: Service) -> APIRouter:
    """Return the route for measured quality."""
    router = APIRouter()

    @router.get("/v1/monitors/{name}/quality", openapi_extra=spec({"measured": list[MeasuredQuality]}))
    async def list_measurements(name: str, limit: Limit = 100) -> Response:
        """List the quality that labels have shown, newest first. The estimates are in the verdicts."""
        service.find(name)
        points = await read_quality_history(service.store, name, limit)
        return json_reply({"measured": [msgspec.Raw(one) for one in points]})

    return router
