"""Encode the alarm rule's state for the two fields in which Redis holds it.

The whole state can take 100 KB or more, and only a scorer needs it. It is in the field `rule_state`, as MessagePack.
Every status and every poll reads the field `alarm`, so that has only a summary, as JSON.
"""

from dataclasses import replace

import msgspec

from latentwatch.alarms import AlarmState
from latentwatch.alarms.state import OpenIncident


def encode_alarm(state: AlarmState) -> tuple[bytes, bytes]:
    """Return the summary and the whole state. The summary has the open incidents and the levels of the CUSUMs."""
    summary = AlarmState(
        window_rate=state.window_rate,
        whole_rows=replace(state.whole_rows, strongest=None),
        column_cusums=state.column_cusums,
        open=tuple(OpenIncident(incident=one.incident, tracked=(), columns=()) for one in state.open),
    )
    return msgspec.json.encode(summary), msgspec.msgpack.encode(state)


def decode_alarm(summary: bytes, whole: bytes | None = None) -> AlarmState:
    """Return the whole state if it is given. Until a monitor's first commit in this format, `summary` has all of it."""
    return msgspec.msgpack.decode(whole, type=AlarmState) if whole else msgspec.json.decode(summary, type=AlarmState)
