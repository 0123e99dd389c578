"""Declare the route that tests receivers. Receivers come only from the configuration, so it takes no URL."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from latentwatch.service.api.openapi import spec
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.service import Service
from latentwatch.service.notify.sender import send_test


def routes(service: Service) -> APIRouter:
    """Return the routes for receivers."""
    router, notifier = APIRouter(tags=["receivers"]), service.notifier

    @router.post("/v1/receivers/test", openapi_extra=spec({"receivers": list[dict[str, str | bool | None]]}))
    async def test_receivers(name: Annotated[list[str] | None, Query()] = None) -> Response:
        """Send a test message to the named receivers, or to all. Each gets `name`, `type`, `delivered`, `problem`."""
        return json_reply({"receivers": await send_test(notifier.receivers, name or (), notifier.public_url)})

    return router
