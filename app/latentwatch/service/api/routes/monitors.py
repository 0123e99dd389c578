"""Declare the routes that report on the monitors and on the service itself."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response

from latentwatch.service.api.openapi import spec
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.service import Service
from latentwatch.service.status import IncidentReport, MonitorStatus, WindowReport

Limit = Annotated[int, Query(ge=1, le=10**9)]


def routes(service: Service) -> APIRouter:
    """Return the routes for statuses, history and health checks."""
    router = APIRouter()

    @router.get("/v1/monitors", openapi_extra=spec({"monitors": list[MonitorStatus], "broken": list[dict[str, str]]}))
    async def list_monitors() -> Response:
        """List the status of each served monitor. `broken` has the `name` and the `error` of each of the others."""
        broken = [{"name": name, "error": reason} for name, reason in service.monitor_cache.broken.items()]
        return json_reply({"monitors": await service.statuses(), "broken": broken})

    @router.get("/v1/monitors/{name}", openapi_extra=spec(MonitorStatus))
    async def show_monitor(name: str) -> Response:
        """Show the status of one monitor."""
        return json_reply(await service.status(name))

    @router.get("/v1/monitors/{name}/windows", openapi_extra=spec({"windows": list[WindowReport]}))
    async def list_windows(name: str, limit: Limit = 100) -> Response:
        """List the monitor's verdicts, newest first."""
        return json_reply({"windows": [msgspec.Raw(one) for one in await service.find(name).store.windows(limit)]})

    @router.get("/v1/monitors/{name}/incidents", openapi_extra=spec({"incidents": list[IncidentReport]}))
    async def list_incidents(name: str, limit: Limit = 100) -> Response:
        """List the monitor's incidents, newest first."""
        return json_reply({"incidents": [msgspec.Raw(one) for one in await service.find(name).store.incidents(limit)]})

    @router.get("/healthz", openapi_extra=spec({"status": str}))
    async def alive() -> Response:
        """Answer 200 as long as the process runs."""
        return json_reply({"status": "alive"})

    @router.get("/readyz", openapi_extra=spec({"status": str}))
    async def ready() -> Response:
        """Answer 200 if Redis accepts writes and, unless the role is `api`, the scorers are running."""
        await service.readiness.check()
        return json_reply({"status": "ready"})

    return router
