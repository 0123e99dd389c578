"""The routes that take rows, and those that their senders call first."""

from typing import Any

from fastapi import APIRouter, Request, Response

import latentwatch
from latentwatch.api.ingest import bulk, events, instances, mlflow, openapi, seldon, tensors
from latentwatch.api.ingest.door import Door, Protocol, Receipt
from latentwatch.api.replies import json_reply
from latentwatch.api.service import Service


def _accepted(receipt: Receipt) -> dict[str, Any]:
    return {"accepted": receipt.accepted}


def _no_predictions(_: Receipt) -> dict[str, Any]:
    return {"predictions": []}


def _no_outputs(receipt: Receipt) -> dict[str, Any]:
    echo = {} if receipt.request_id is None else {"id": receipt.request_id}
    return {"model_name": receipt.monitor, **echo, "outputs": []}


ROWS = Protocol(decode=bulk.decode, reply=_accepted, status=202, unreadable_status=422)
EVENTS = Protocol(decode=events.decode, reply=_accepted, is_event=True)
V1 = Protocol(decode=instances.decode, reply=_no_predictions)
V2 = Protocol(decode=tensors.decode, reply=_no_outputs)
SELDON = Protocol(decode=seldon.decode, reply=lambda receipt: seldon.reply(receipt.request_id), refusal=seldon.refusal)
MLFLOW = Protocol(decode=mlflow.decode, reply=_no_predictions, refusal=mlflow.refusal)

_ROUTES = (
    ("/v1/monitors/{name}/rows", ROWS, openapi.ROWS),
    ("/v1/monitors/{name}/events", EVENTS, openapi.EVENTS),
    ("/v1/events", EVENTS, openapi.EVENTS),
    ("/v2/models/{name}/infer", V2, openapi.V2),
    ("/v2/models/{name}/versions/{version}/infer", V2, openapi.V2),
    ("/v1/models/{name}:predict", V1, openapi.V1),
    ("/v1/monitors/{name}/api/v1.0/predictions", SELDON, openapi.SELDON),
    ("/v1/monitors/{name}/invocations", MLFLOW, openapi.MLFLOW),
)


def ingest_routes(service: Service) -> APIRouter:
    router, door = APIRouter(tags=["ingest"]), Door(service)
    for path, protocol, described in _ROUTES:
        extra = described | openapi.parameters(path, idempotent=True)
        router.post(path, status_code=protocol.status, openapi_extra=extra)(door.endpoint(protocol))

    @router.get("/v2")
    async def server_metadata() -> Response:
        about = {"name": "latentwatch", "version": latentwatch.__version__}
        return json_reply(about | {"extensions": ["binary_tensor_data"]})

    @router.get("/v2/health/live")
    async def server_live() -> Response:
        return json_reply({"live": True})

    @router.get("/v2/health/ready")
    async def server_ready() -> Response:
        await service.check_ready()
        return json_reply({"ready": True})

    async def model_metadata(request: Request) -> Response:
        """The tensors that the monitor expects."""
        name = request.path_params["name"]
        inputs = tensors.describe_inputs(service.find(name).manifest.schema)
        return json_reply({"name": name, "platform": "latentwatch", "inputs": inputs, "outputs": []})

    async def model_ready(request: Request) -> Response:
        name = request.path_params["name"]
        service.find(name)
        return json_reply({"name": name, "ready": True})

    # The version is that of the sender's model. A monitor takes the rows of every one.
    models = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
    for path in models:
        router.get(path, openapi_extra=openapi.parameters(path))(model_metadata)
    for path in *(f"{model}/ready" for model in models), "/v1/models/{name}":
        router.get(path, openapi_extra=openapi.parameters(path))(model_ready)
    return router
