"""The routes of the life cycle."""

import asyncio
import tempfile
import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from latentwatch.api.bodies import body_of, options_body, read_options, receive
from latentwatch.api.replies import json_reply
from latentwatch.api.service import Service
from latentwatch.errors import BadInput, Conflict, UnknownMonitor
from latentwatch.lifecycle import requests
from latentwatch.lifecycle.learning import MOST_ROWS, Lesson
from latentwatch.manifest import check_name
from latentwatch.store import MonitorStore

Wait = Annotated[float, Query(ge=0, le=600, description="Seconds to wait for the outcome, before a 202.")]


class Refit(msgspec.Struct, forbid_unknown_fields=True):
    rows: Annotated[int, msgspec.Meta(ge=40, le=MOST_ROWS)] | None = None


class Rollback(msgspec.Struct, forbid_unknown_fields=True):
    version: str | None = None


def change_routes(service: Service) -> APIRouter:
    router, shelf = APIRouter(prefix="/v1/monitors/{name}", tags=["life cycle"]), service.catalogue.shelf

    def store_of(name: str) -> MonitorStore:
        return MonitorStore(service.store, check_name(name))

    def existing(name: str) -> MonitorStore:
        """A broken monitor too, since these routes can mend it."""
        return store_of(name) if name in service.broken else service.find(name).store

    async def outcome(kept: MonitorStore, asked: str, wait: float) -> Response:
        deadline = time.monotonic() + wait
        while True:
            state = await kept.snapshot()
            if (change := state.change) is None:
                raise Conflict("the change is gone: the monitor was removed, or Redis was emptied")
            if change.id != asked:
                raise Conflict(f"the change was overtaken by a later {change.kind}")
            if change.state == "cancelled":
                raise Conflict(f"the {change.kind} was cancelled")
            if change.state == "failed":
                raise BadInput(f"the {change.kind} failed, and nothing has changed: {change.error}")
            if not change.is_pending:
                await service.catalogue.refresh(kept.name)
            if not change.is_pending or time.monotonic() >= deadline:
                return json_reply(requests.change_document(change, state), 202 if change.is_pending else 200)
            await asyncio.sleep(0.1)

    @router.put("", openapi_extra=body_of("application/zip", {"type": "string", "format": "binary"}))
    async def publish(name: str, request: Request, wait: Wait = 60) -> Response:
        """Add a monitor, or a new version of its reference, from a zip file of the manifest and the tensors."""
        kept = store_of(name)
        with tempfile.TemporaryFile() as archive:
            await receive(request, archive.write, requests.MAX_REFERENCE_BYTES)
            change = await requests.publish(shelf, kept, archive)
        return await outcome(kept, change.id, wait)

    @router.post("/rollback", openapi_extra=options_body(Rollback))
    async def roll_back(name: str, request: Request, wait: Wait = 60) -> Response:
        """Serve a kept version; by default the one that was served before this."""
        kept, options = existing(name), await read_options(request, Rollback)
        change = await requests.roll_back(shelf, kept, options.version)
        return await outcome(kept, change.id, wait)

    @router.post("/refit", openapi_extra=options_body(Refit))
    async def refit(name: str, request: Request, wait: Wait = 0) -> Response:
        """Accept the new normal: fit on the rows since the traffic last changed, once there are enough."""
        served, options = service.find(name), await read_options(request, Refit)
        change = await requests.refit(shelf, served.store, served.manifest, options.rows)
        return await outcome(served.store, change.id, wait)

    @router.post("/learn", status_code=202, openapi_extra=options_body(Lesson))
    async def learn(name: str, request: Request) -> Response:
        """Add a monitor that fits its reference on the first rows that it is sent."""
        await requests.learn(shelf, store_of(name), await read_options(request, Lesson))
        await service.catalogue.refresh(name)
        return json_reply(await service.status(name), 202)

    @router.get("/change")
    async def show_change(name: str, id: str | None = None, wait: Wait = 0) -> Response:
        """The latest change of reference. With an `id`, the outcome of that one, as the request for it gives it."""
        if id is not None:
            return await outcome(store_of(name), id, wait)
        if (state := await store_of(name).snapshot()).change is None:
            raise UnknownMonitor(f"no change of reference was asked for {name!r}")
        return json_reply(requests.change_document(state.change, state))

    @router.delete("/change")
    async def cancel(name: str) -> Response:
        kept = store_of(name)
        return json_reply(requests.change_document(await requests.cancel(kept), await kept.snapshot()))

    @router.get("/versions")
    async def list_versions(name: str) -> Response:
        """Those that a roll-back can reach, the last served first."""
        served, kept = (await existing(name).snapshot()).reference, await asyncio.to_thread(shelf.versions, name)
        versions = [
            {"version": one.version, "served": one.version == served, "served_from": since}
            | {field: getattr(one, field) for field in ("rows", "window", "detector", "flow")}
            for since, one in kept
        ]
        return json_reply({"versions": versions})

    @router.delete("")
    async def remove(name: str) -> Response:
        """Delete its rows, verdicts and incidents. Its folder moves to `.removed` in the models folder."""
        await requests.remove(shelf, store_of(name))
        await service.catalogue.refresh(name)
        return json_reply({"removed": name})

    return router
