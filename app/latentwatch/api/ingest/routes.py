"""The routes that take rows."""

from fastapi import APIRouter, Request, Response

from latentwatch.api.ingest.payload import Payload
from latentwatch.api.ingest.wire import ROWS_BODY, decode_rows, read_body
from latentwatch.api.replies import json_reply, status_of
from latentwatch.api.service import Service
from latentwatch.errors import LatentwatchError


def ingest_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post(
        "/v1/monitors/{name}/rows",
        status_code=202,
        openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": ROWS_BODY}}}},
    )
    async def submit_rows(name: str, request: Request) -> Response:
        """Store all of the rows or none. The reply comes once Redis has them."""
        try:
            service.find(name)
            body = await read_body(request)
            accepted = await service.accept(name, lambda: Payload(*decode_rows(body)), size=len(body))
        except LatentwatchError as error:
            await service.count_refusal(name, error, status_of(error))
            raise
        return json_reply({"accepted": accepted}, 202)

    return router
