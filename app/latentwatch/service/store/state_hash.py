"""Read a monitor's state hash into the records of `state.py`, and write its problems back."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import msgspec

from latentwatch.alarms.events import Event
from latentwatch.alarms.problems import ProblemState
from latentwatch.service.store.atomic import Fields, compare_and_set
from latentwatch.service.store.connection import STATE_FORMAT, Store, key
from latentwatch.service.store.migration import upgrade_monitor
from latentwatch.service.store.state import MonitorState, PollState

_TEXT = {"reference", "alarm_reference", "folder_error", "load_error"}  # The other fields hold JSON.

_View = TypeVar("_View", bound=PollState)


def decode_state(stored: Mapping[str, bytes | None], view: type[_View]) -> _View:
    """Decode fields of a state hash. Of a state in a later format, only the format is decoded."""
    if int(stored["format"] or 0) > STATE_FORMAT:
        stored = {"format": stored["format"]}
    values = {name: raw.decode() if name in _TEXT else msgspec.json.decode(raw) for name, raw in stored.items() if raw}
    return msgspec.convert(values, view)


async def read_states(store: Store, monitors: Sequence[str], view: type[_View]) -> dict[str, _View]:
    """Read the fields that `view` has for each monitor. A state in an earlier format is upgraded first."""
    names = [one.name for one in fields(view)]
    with_heartbeat = "scorer_seen" in names

    def add_commands(pipeline: Any, monitor: str) -> None:
        pipeline.hmget(key(monitor, "state"), names)
        if with_heartbeat:
            pipeline.get(key(monitor, "scorer"))

    replies, states = iter(await store.read_each(monitors, add_commands)), {}
    for monitor in monitors:
        stored = dict(zip(names, next(replies), strict=True))
        if with_heartbeat and (seen_ms := next(replies)):
            stored["scorer_seen"] = b"%.3f" % (int(seen_ms) / 1000)
        states[monitor] = decode_state(stored, view)
    if earlier := [monitor for monitor, state in states.items() if 1 == state.format < STATE_FORMAT]:
        for monitor in earlier:
            await upgrade_monitor(store, monitor)
        states |= await read_states(store, earlier, view)
    return states


async def write_problems(
    store: Store, monitor: str, seen: MonitorState, state: ProblemState, events: list[Event]
) -> bool:
    """Store the episodes of a monitor's problems, with their events. Return False if `seen` is out of date.

    A monitor that has never been served gets an epoch here, so that its outbox can be read.
    """
    expect = {"epoch": seen.epoch or None, "watch_writes": seen.watch_writes or None}
    values: Fields = {
        "format": STATE_FORMAT,
        "epoch": seen.epoch or int(time.time() * 1000),
        "watch": msgspec.json.encode(state),
        "watch_writes": seen.watch_writes + 1,
    }
    return await compare_and_set(store, monitor, "state", expect=expect, values=values, events=events)
