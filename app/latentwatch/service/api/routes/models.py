"""The routes that clients of KServe and of the Open Inference Protocol call before they send rows."""

from fastapi import APIRouter, Request, Response

import latentwatch
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.routes.rows import path_parameters
from latentwatch.service.api.service import Service
from latentwatch.service.ingest.open_inference import describe_inputs


def model_routes(service: Service) -> APIRouter:
    """Return the routes that describe the service as a model server, and each monitor as a model."""
    router = APIRouter(tags=["ingest"])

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
        """Return the tensors that the monitor expects."""
        name = request.path_params["name"]
        inputs = describe_inputs(service.find(name).manifest.schema)
        return json_reply({"name": name, "platform": "latentwatch", "inputs": inputs, "outputs": []})

    async def model_ready(request: Request) -> Response:
        name = request.path_params["name"]
        service.find(name)
        return json_reply({"name": name, "ready": True})

    # The version is that of the sender's model. A monitor takes the rows of every version.
    models = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
    for path in models:
        router.get(path, openapi_extra={"parameters": path_parameters(path)})(model_metadata)
    for path in *(f"{model}/ready" for model in models), "/v1/models/{name}":
        router.get(path, openapi_extra={"parameters": path_parameters(path)})(model_ready)
    return router
