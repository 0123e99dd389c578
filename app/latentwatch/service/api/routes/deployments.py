"""Declare the routes that add, change and remove monitors."""

import asyncio
import time
from functools import partial
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response

from latentwatch.core.errors import BadInput, Conflict, UnknownMonitor
from latentwatch.data.manifest import check_name
from latentwatch.fit_options import FitOptions
from latentwatch.service.api.bodies import read_options, receive
from latentwatch.service.api.openapi import spec
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.service import Service
from latentwatch.service.ingest.json_schema import BYTES
from latentwatch.service.registry import operations
from latentwatch.service.registry.archive import MAX_REFERENCE_BYTES
from latentwatch.service.registry.warmup import MOST_ROWS, WarmupOptions
from latentwatch.service.status import DeploymentReport, IncidentReport, MonitorStatus
from latentwatch.service.store import MonitorStore
from latentwatch.service.store.deployments import DeploymentState

Wait = Annotated[float, Query(ge=0, le=600, description="How many seconds to wait for the outcome before a 202.")]
_outcome_spec = partial(spec, DeploymentReport, statuses=(200, 202))


# This has each field of `FitOptions` with its limits, but without its default.
_FitChanges: Any = msgspec.defstruct(
    "FitChanges",
    [(one.name, one.type | msgspec.UnsetType, msgspec.UNSET) for one in msgspec.structs.fields(FitOptions)],
    forbid_unknown_fields=True,
)


class Refit(_FitChanges):
    """The options of a refit. An option of `fit` that is left out stays as the served reference has it.

    `rows` is the number of recent rows to fit on. While critical incidents are open, `accept` must have all their ids,
    or `accept_all` must be true.
    """

    rows: Annotated[int, msgspec.Meta(ge=40, le=MOST_ROWS)] | None = None
    accept: tuple[str, ...] = ()
    accept_all: bool = False


class RefitPreview(msgspec.Struct):
    """The open incidents that a refit would accept as normal, and whether it needs `accept` or `accept_all`."""

    incidents: list[IncidentReport]
    needs_confirmation: bool


class Rollback(msgspec.Struct, forbid_unknown_fields=True):
    """The options of a roll-back."""

    version: str | None = None


def routes(service: Service) -> APIRouter:
    """Return the routes for the life cycle of monitors."""
    router, repository = APIRouter(prefix="/v1/monitors/{name}", tags=["life cycle"]), service.monitor_cache.repository

    def store_of(name: str) -> MonitorStore:
        return MonitorStore(service.store, check_name(name))

    def existing(name: str) -> MonitorStore:
        """Return the store of a monitor, even of a broken one, because these routes can repair it."""
        return store_of(name) if name in service.monitor_cache.broken else service.find(name).store

    async def outcome(monitor_store: MonitorStore, deployment_id: str, wait: float) -> Response:
        """Wait for the deployment with that id to end, and answer with its outcome or its progress."""
        deadline = time.monotonic() + wait
        while True:
            state = await monitor_store.snapshot()
            if (deployment := state.change) is None:
                raise Conflict("this request is gone, because the monitor was removed or Redis was emptied")
            if deployment.id != deployment_id:
                raise Conflict(f"this request was superseded by a newer {deployment.kind}")
            if deployment.state == DeploymentState.CANCELLED:
                raise Conflict(f"the {deployment.kind} was cancelled")
            if deployment.state == DeploymentState.FAILED:
                raise BadInput(f"the {deployment.kind} failed, and nothing has changed: {deployment.error}")
            if not deployment.is_pending:
                await service.monitor_cache.refresh(monitor_store.name)
            if not deployment.is_pending or time.monotonic() >= deadline:
                status = 202 if deployment.is_pending else 200
                return json_reply(operations.deployment_document(deployment, state), status)
            await asyncio.sleep(0.1)

    @router.put("", openapi_extra=_outcome_spec(requestBody={"content": {"application/zip": {"schema": BYTES}}}))
    async def publish(name: str, request: Request, wait: Wait = 60) -> Response:
        """Add a monitor, or a new version of its reference, from a zip file of the manifest and the tensors."""
        monitor_store = store_of(name)
        deployment = await operations.publish(
            repository, monitor_store, lambda write: receive(request, write, MAX_REFERENCE_BYTES)
        )
        return await outcome(monitor_store, deployment.id, wait)

    @router.post("/rollback", openapi_extra=_outcome_spec(Rollback))
    async def roll_back(name: str, request: Request, wait: Wait = 60) -> Response:
        """Serve an earlier version. The default is the one that was served before the present one."""
        monitor_store, options = existing(name), await read_options(request, Rollback)
        deployment = await operations.roll_back(repository, monitor_store, options.version)
        return await outcome(monitor_store, deployment.id, wait)

    @router.get("/refit", openapi_extra=spec(RefitPreview))
    async def preview_refit(name: str) -> Response:
        """Show what a refit would accept as normal, without starting one."""
        await operations.require_refit(repository, name, service.find(name).manifest)
        # A refit leaves the model as it is, so it cannot accept a drop in quality.
        incidents = [one for one in (await service.status(name)).incidents if one.kind == "data"]
        return json_reply(RefitPreview(incidents, bool(operations.unconfirmed(incidents))))

    @router.post("/refit", openapi_extra=_outcome_spec(Refit))
    async def refit(name: str, request: Request, wait: Wait = 0) -> Response:
        """Fit a new reference on recent rows, once there are enough. `accepts` names the change that it accepts."""
        handle, body = service.find(name), await read_options(request, Refit)
        given = {key: value for key, value in msgspec.to_builtins(body).items() if key in FitOptions.__struct_fields__}
        deployment = await operations.refit(
            repository,
            handle.store,
            handle.manifest,
            body.rows,
            options=given,
            accept=body.accept,
            accept_all=body.accept_all,
        )
        return await outcome(handle.store, deployment.id, wait)

    @router.post("/learn", status_code=202, openapi_extra=spec(MonitorStatus, WarmupOptions, (202,)))
    async def learn(name: str, request: Request) -> Response:
        """Add a monitor that fits its reference on the first rows that it is sent."""
        await operations.learn(repository, store_of(name), await read_options(request, WarmupOptions))
        await service.monitor_cache.refresh(name)
        return json_reply(await service.status(name), 202)

    @router.get("/change", openapi_extra=_outcome_spec())
    async def show_change(name: str, id: str | None = None, wait: Wait = 0) -> Response:
        """Show the latest change of reference. With an `id`, answer as the request for that change does."""
        if id is not None:
            return await outcome(store_of(name), id, wait)
        if (state := await store_of(name).snapshot()).change is None:
            raise UnknownMonitor(f"no change of reference has been requested for {name!r}")
        return json_reply(operations.deployment_document(state.change, state))

    @router.delete("/change", openapi_extra=spec(DeploymentReport))
    async def cancel(name: str) -> Response:
        """Cancel the pending publish, roll-back or refit."""
        deployment = await operations.cancel(monitor_store := store_of(name))
        return json_reply(operations.deployment_document(deployment, await monitor_store.snapshot()))

    @router.get("/versions", openapi_extra=spec({"versions": list[dict[str, str | float | bool]]}))
    async def list_versions(name: str) -> Response:
        """List the versions that a roll-back can return to. The one that was served most recently comes first."""
        served = (await existing(name).snapshot()).reference
        versions = [
            {"version": one.version, "served": one.version == served, "served_from": since}
            | {field: getattr(one, field) for field in ("rows", "window", "detector", "flow")}
            for since, one in await asyncio.to_thread(repository.versions, name)
        ]
        return json_reply({"versions": versions})

    @router.delete("", openapi_extra=spec({"removed": str}))
    async def remove(name: str) -> Response:
        """Delete a monitor's rows, verdicts and incidents. Its folder moves to `.removed` in the models folder."""
        await operations.remove(repository, store_of(name))
        await service.monitor_cache.refresh(name)
        return json_reply({"removed": name})

    return router
