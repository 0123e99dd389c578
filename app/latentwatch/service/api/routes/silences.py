"""Declare the routes that begin, end and list silences."""

import time
from collections.abc import Collection
from difflib import get_close_matches
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from latentwatch.alarms.silences import MOST_COLUMNS, incident_columns, is_within
from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.results import Silence
from latentwatch.core.wording import shorten
from latentwatch.data.schema import Schema
from latentwatch.service.api.bodies import read_options
from latentwatch.service.api.openapi import spec
from latentwatch.service.api.responses import json_reply
from latentwatch.service.api.service import Service
from latentwatch.service.ingest.limits import MAX_NAME_LENGTH
from latentwatch.service.store.silences import begin_silence, end_silences, read_silences
from latentwatch.service.store.state import MonitorState

_LONGEST_SILENCE_DAYS = 90  # Chosen by hand, so that a forgotten silence ends.
_COLUMNS_SHOWN = 20

_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)]


class SilenceRequest(msgspec.Struct, forbid_unknown_fields=True):
    """A request for a silence. `for` is a duration such as `4h`, or a number of seconds.

    With `columns`, it holds back only the incidents that name no other column.
    """

    length: Annotated[str, msgspec.Meta(max_length=40, examples=["4h"])] | float = msgspec.field(name="for")
    reason: Annotated[str, msgspec.Meta(max_length=200)] = ""
    columns: Annotated[list[_Name], msgspec.Meta(min_length=1, max_length=MOST_COLUMNS)] | None = None


class NewSilence(msgspec.Struct, omit_defaults=True):
    """A silence that has just begun. One of the whole monitor has no `columns`."""

    until: float
    reason: str
    columns: list[str] = []


class SilenceReport(msgspec.Struct):
    """A new silence, and what the monitor's silences together do to its open incidents.

    `silenced_incidents` has the time until which each is held back. `unsilenced_columns` has the incidents that are
    not held back although some of their columns are silenced, each with its other columns.
    """

    silence: NewSilence
    silenced_incidents: dict[str, float]
    unsilenced_columns: dict[str, list[str]]


def routes(service: Service) -> APIRouter:
    """Return the routes for silences."""
    router = APIRouter(tags=["silences"])

    @router.put("/v1/monitors/{name}/silence", openapi_extra=spec(SilenceReport, SilenceRequest))
    async def silence(name: str, request: Request) -> Response:
        """Stop the messages about a monitor, or about some of its columns, for a time. It replaces their silence."""
        handle, options = service.find(name), await read_options(request, SilenceRequest)
        seconds, schema = parse_duration(str(options.length)), handle.manifest.schema
        if not 1 <= seconds <= _LONGEST_SILENCE_DAYS * 86_400:
            raise BadInput(f"a silence must last from a second to {_LONGEST_SILENCE_DAYS} days")
        columns = _find_columns(options.columns or (), schema, await handle.store.snapshot())
        all_columns = [column.name for column in schema.columns]
        new = await begin_silence(service.store, name, seconds, options.reason, columns, all_columns)
        state, now = await handle.store.snapshot(), time.time()
        report = SilenceReport(
            NewSilence(new.until, new.reason, columns),
            state.silences.silenced(state.open_incidents, now),
            state.silences.unsilenced_columns(state.open_incidents, now),
        )
        return json_reply(report)

    @router.delete(
        "/v1/monitors/{name}/silence",
        openapi_extra=spec({"silence": Silence | None, "column_silences": dict[str, Silence]}),
    )
    async def end_silence(name: str, column: Annotated[list[str] | None, Query()] = None) -> Response:
        """End the silence of each `column`, or all of the monitor's silences. The reply has those that remain."""
        handle = service.find(name)
        columns = _find_columns(column or (), handle.manifest.schema, await handle.store.snapshot())
        await end_silences(service.store, name, columns)
        left, now = (await handle.store.snapshot()).silences, time.time()
        # The silences end by Redis's clock, which may be ahead of this one.
        remaining = {key: one for key, one in left.of_columns(now).items() if columns and key not in columns}
        return json_reply({"silence": left.of_monitor(now) if columns else None, "column_silences": remaining})

    @router.get(
        "/v1/silences",
        openapi_extra=spec({"silences": dict[str, Silence], "column_silences": dict[str, dict[str, Silence]]}),
    )
    async def list_silences() -> Response:
        """List the silences that are in force: those of whole monitors, and those of columns, by monitor."""
        stored, now = await read_silences(service.store, list(service.monitors)), time.time()
        whole = {name: found for name, one in stored.items() if (found := one.of_monitor(now))}
        by_column = {name: columns for name, one in stored.items() if (columns := one.of_columns(now))}
        return json_reply({"silences": whole, "column_silences": by_column})

    return router


def _find_columns(wanted: Collection[str], schema: Schema, state: MonitorState) -> list[str]:
    """Return the columns as the monitor spells them. Refuse an unknown one, because its silence would do nothing."""
    if not wanted:
        return []
    # Incidents also name what a schema lacks, such as an image's brightness. A silence can outlast its column.
    others = [*(name for one in state.open_incidents for name in incident_columns(one)), *state.column_silences]
    watched = [column.name for column in schema.columns if column.monitored]
    found = []
    for name in wanted:
        own = name if name in others else schema.own_name(name)
        if own is None and name in schema.objects:
            own = name
        if own is None:
            known = list(dict.fromkeys([*watched, *others]))
            listed = ", ".join(known[:_COLUMNS_SHOWN]) + (", ..." if len(known) > _COLUMNS_SHOWN else "")
            close = get_close_matches(name, known, n=1)
            advice = f"did you mean {close[0]!r}?" if close else f"those that can be silenced are: {listed or 'none'}"
            raise BadInput(f"the monitor has no column {shorten(name)!r}; {advice}")
        if own not in others and own not in schema.monitored and not any(is_within(one, own) for one in watched):
            raise BadInput("it is not monitored, so it has no incidents to silence", column=own)
        found.append(own)
    return list(dict.fromkeys(found))
