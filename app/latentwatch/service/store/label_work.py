"""Read and commit the steps of the join of labels and predictions.

No lease is needed. Each commit writes a new random token, and is refused unless the token is still the one that was
read. So of two scorers that take the same step, only one counts.
"""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from latentwatch.alarms import AlarmState, Incident
from latentwatch.alarms.budget import WindowRate
from latentwatch.alarms.performance import RECORD
from latentwatch.data.label_ids import LABEL
from latentwatch.service.store.alarm_state import decode_alarm
from latentwatch.service.store.atomic import EVENTS_KEPT
from latentwatch.service.store.connection import Store, by_name, entry_number, key, translate_redis_errors
from latentwatch.service.store.label_summary import LabelSummary
from latentwatch.service.store.labels import CHUNK_ROWS
from latentwatch.service.store.monitor import HISTORY_INCIDENTS, LABEL_KEYS
from latentwatch.service.store.work import incident_arguments

PREDICTION = np.dtype([("id", "<u8"), *RECORD.descr])
QUALITY_POINTS = 2000  # Chosen by hand. They take about 1 MiB.


class OutOfDate(Exception):
    """Report that another scorer has committed a step since this one was read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Chunk:
    """Hold one entry of a queue.

    Attributes:
        end: The entry's id. For labels, it is their count up to its end. For predictions, it is `rows`.
        rows: The number of rows that came before these labels, or up to the end of these predictions.
        task: The `Task.version` that they belong to.
        items: An array of `LABEL` or of `PREDICTION`.
        is_sample: Whether the predictions come from the sample of a larger batch.
    """

    end: int
    rows: int
    task: str
    items: np.ndarray
    is_sample: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class JoinInput:
    """Hold what Redis had for one step, at one moment.

    Attributes:
        seen: The epoch, the served version and the token, which the commit must still find.
        time: The time by Redis's clock.
        layout: The encoded `TableLayout`, if there is one.
        labels: The oldest chunks of labels.
        next_label_rows: The `rows` of the chunk after those, if there is one.
        predictions: The oldest chunks of predictions.
        known_rows: All predictions of the rows before this number are in those chunks, or were taken earlier.
        open_rows: The numbers of the rows after those, if all of them are in the open window. Otherwise it is None.
        prediction_bytes: The size of all queued predictions.
        memory: The monitor's share of Redis's free memory and Redis's limit, in bytes, if it has a limit.
    """

    seen: tuple[bytes, bytes, bytes]
    time: float
    latest_window: int
    window_rate: WindowRate
    summary: LabelSummary
    layout: bytes | None
    labels: list[Chunk]
    next_label_rows: int | None
    predictions: list[Chunk]
    known_rows: int
    open_rows: range | None
    prediction_bytes: int
    memory: tuple[int, int] | None


@dataclass(slots=True, kw_only=True)
class JoinOutput:
    """Hold what one step writes.

    Attributes:
        is_fresh: Whether the table and the history are emptied first.
        labels: The chunks of labels that were taken.
        predictions: The chunks of predictions that were taken to their end.
        fields: The changed fields of the table. An empty value deletes one.
        due: The time of the next step if nothing is queued, or 0 for none.
        open_incidents: The open incidents, or None if the rule did not run.
        is_new_point: Whether `summary.measured` is added to the history or replaces its latest point, or None.
    """

    summary: LabelSummary
    is_fresh: bool = False
    labels: Sequence[Chunk] = ()
    predictions: Sequence[Chunk] = ()
    fields: dict[str | int, bytes] = field(default_factory=dict)
    due: float = 0
    changes: Sequence[Incident] = ()
    open_incidents: Sequence[Incident] | None = None
    is_new_point: bool | None = None


class LabelQueue:
    """Give a scorer access to the queued labels and predictions of one monitor, and to its table."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name

    async def read(self) -> JoinInput | None:
        """Return the input of the next step, or None if the monitor is gone."""
        sizes = CHUNK_ROWS * LABEL.itemsize, CHUNK_ROWS * PREDICTION.itemsize
        keys = "state predictions label_queue prediction_queue"
        if not (reply := await self._store.run("read_join", self._name, keys, *sizes)):
            return None
        found = by_name(reply)
        predictions, has_more = _chunks(found["predictions"], PREDICTION), found["has_more_predictions"]
        is_current = found["scored"] == found["windows"] and not has_more
        return JoinInput(
            seen=(found["epoch"], found["reference"], found["token"] or b""),
            time=found["now_ms"] / 1000,
            latest_window=max(0, found["scored"] - 1),
            window_rate=(decode_alarm(found["alarm"]) if found["alarm"] else AlarmState()).window_rate,
            summary=msgspec.json.decode(found["summary"] or b"{}", type=LabelSummary),
            layout=found["layout"],
            labels=_chunks(found["labels"], LABEL),
            next_label_rows=found["next_label_rows"] and int(found["next_label_rows"]),
            predictions=predictions,
            known_rows=predictions[-1].rows if has_more else found["scored_rows"],
            open_rows=range(found["scored_rows"], found["rows"]) if is_current else None,
            prediction_bytes=int(found["prediction_bytes"] or 0),
            memory=found["memory_limit"] and (int(found["memory_share"]), found["memory_limit"]),
        )

    async def fields(self, step: JoinInput, names: Iterable[str | int]) -> list[bytes]:
        """Return fields of the table as they were when `step` was read, or raise `OutOfDate`. An absent one is b""."""
        with translate_redis_errors():
            token, *values = await self._store.redis.hmget(key(self._name, "predictions"), ["token", *names])
        if (token or b"") != step.seen[2]:
            raise OutOfDate
        return [value or b"" for value in values]

    async def commit(self, step: JoinInput, output: JoinOutput) -> None:
        """Store the outcome of a step, or raise `OutOfDate` and change nothing."""
        encode, has_point = msgspec.json.encode, output.is_new_point is not None
        arguments: list[Any] = [*step.seen, int(output.is_fresh)]
        arguments += (taken[-1].end if taken else 0 for taken in (output.labels, output.predictions))
        arguments += sum(chunk.items.nbytes for chunk in output.predictions), round(output.due), encode(output.summary)
        arguments.append("" if output.open_incidents is None else encode(output.open_incidents))
        arguments += encode(output.summary.measured) if has_point else "", int(bool(output.is_new_point))
        arguments += QUALITY_POINTS, HISTORY_INCIDENTS, EVENTS_KEPT
        arguments += sum(one.is_open for one in output.changes), len(output.changes)
        arguments += incident_arguments(self._name, output.changes)
        arguments += "token", uuid.uuid4().hex, *(part for pair in output.fields.items() for part in pair)
        if not await self._store.run("commit_join", self._name, f"state {LABEL_KEYS} incidents events", *arguments):
            raise OutOfDate


def _chunks(entries: list[Any], dtype: np.dtype) -> list[Chunk]:
    found = [(entry_number(entry_id), by_name(fields)) for entry_id, fields in entries]
    return [
        Chunk(
            end=end,
            rows=int(one.get("rows", end)),
            task=one["task"].decode(),
            items=np.frombuffer(one["chunk"], dtype),
            is_sample=one.get("is_sample") == b"1",
        )
        for end, one in found
    ]
