"""Declare the routes that a sender may read before it sends rows. The `ingest` token opens all of them."""

from dataclasses import replace
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

import latentwatch
from latentwatch.data.schema import Schema
from latentwatch.data.task import Task
from latentwatch.service.api.openapi import path_parameters, spec
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.service import Service
from latentwatch.service.ingest.open_inference import describe_inputs
from latentwatch.service.registry.warmup import WHOLE_PHOTOS


def routes(service: Service) -> APIRouter:
    """Return the routes that describe the service as a model server, and each monitor as a model."""
    router = APIRouter(tags=["ingest"])

    described = {"schema": Schema | None, "segment": int, "order": str, "task": Task | None, "whole_photos": bool}

    @router.get("/v1/monitors/{name}/columns", openapi_extra=spec(described))
    async def show_columns(name: str) -> Response:
        """Show the monitor's schema, without its notes on the reference's values. It is null during learning."""
        schema = (handle := service.find(name)).manifest.schema
        columns = tuple(replace(column, note="") for column in schema.columns)
        shown = None if handle.learning else schema.replace(columns=columns)
        if task := (manifest := handle.manifest).task:  # A sender needs only the way to read labels.
            task = msgspec.structs.replace(task, label=replace(task.label, note=""), reference={})
        about = {"segment": manifest.segment, "order": manifest.order, "task": task}
        whole_photos = WHOLE_PHOTOS in schema.notes or any(column.kind == "image" for column in schema.contents)
        return json_reply({"schema": shown, **about, "whole_photos": whole_photos})

    @router.get("/v2", openapi_extra=spec({"name": str, "version": str, "extensions": list[str]}))
    async def server_metadata() -> Response:
        """Describe the service as a model server of the Open Inference Protocol."""
        about = {"name": "latentwatch", "version": latentwatch.__version__}
        return json_reply(about | {"extensions": ["binary_tensor_data"]})

    @router.get("/v2/health/live", openapi_extra=spec({"live": bool}))
    async def server_live() -> Response:
        """Answer as `/healthz` does."""
        return json_reply({"live": True})

    @router.get("/v2/health/ready", openapi_extra=spec({"ready": bool}))
    async def server_ready() -> Response:
        """Answer as `/readyz` does."""
        await service.readiness.check()
        return json_reply({"ready": True})

    async def model_metadata(request: Request) -> Response:
        """Return the tensors that the monitor expects."""
        name = request.path_params["name"]
        inputs = describe_inputs(service.find(name).manifest.schema)
        return json_reply({"name": name, "platform": "latentwatch", "inputs": inputs, "outputs": []})

    async def model_ready(request: Request) -> Response:
        """Answer 200 if the monitor is served."""
        name = request.path_params["name"]
        service.find(name)
        return json_reply({"name": name, "ready": True})

    # The version is that of the sender's model. A monitor takes the rows of every version.
    models = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
    metadata = {"name": str, "platform": str, "inputs": list[dict[str, Any]], "outputs": list}
    for path in models:
        router.get(path, openapi_extra=spec(metadata, parameters=path_parameters(path)))(model_metadata)
    for path in *(f"{model}/ready" for model in models), "/v1/models/{name}":
        router.get(path, openapi_extra=spec({"name": str, "ready": bool}, parameters=path_parameters(path)))(
            model_ready
        )
    return router
