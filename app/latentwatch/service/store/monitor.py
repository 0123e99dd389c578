"""Store and read one monitor's rows, verdicts, incidents and served reference."""

import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, takewhile
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from latentwatch.alarms import Incident, incident_document
from latentwatch.core.errors import BacklogFull, BadReference, RedisFull, TooLarge, Unavailable
from latentwatch.core.monitor_settings import BACKLOG_BYTES
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch
from latentwatch.service.store.connection import Store, entry_number, key, translate_redis_errors
from latentwatch.service.store.deployments import LEARNING, Deployment, DeploymentState, is_placeholder
from latentwatch.service.store.state import MonitorState
from latentwatch.service.store.state_hash import read_states

# These limits were chosen by hand, to bound the memory that one monitor takes in Redis.
HISTORY_WINDOWS = 10_000
HISTORY_INCIDENTS = 1000
WINDOW_BYTES = 64 << 20  # A window of text or photos closes at this size, even if it has few rows.
KEYS_KEPT = 200_000
KEY_SECONDS = 86_400
STAGED_KEYS = "staged staged_order"
LABEL_KEYS = "predictions label_queue prediction_queue quality"

_CHUNK_VALUES = 1 << 16  # A scorer reads whole chunks, so they should not be much larger than windows.
_CHUNK_BYTES = 1 << 20  # A chunk ends with the first text or photo that takes it past this size.
_AT_ONCE_BYTES = 4 << 20  # A larger request is staged, because one call would block Redis for too long.
_STAGED_AT_ONCE = 4
_ALL_KEYS = f"state manifest rows windows claims verdicts history incidents events keys scorer exhibits {STAGED_KEYS}"

Chunk = tuple[bytes, dict[bytes, bytes]]  # This is an entry of the stream of rows: its id and its fields.
RefusalKind = Literal["rejected", "missing_column", "redis_full"]


class ReferenceChanged(Exception):
    """Report that rows were parsed for a reference that is not being served any more."""


class Position(NamedTuple):
    """Name a field of the monitor's state that holds a source's position. "" stands for an absent field."""

    field: str
    expected: str
    new: str


class PositionMoved(Exception):
    """Report that nothing was stored, because another consumer has changed the position."""


class RepeatedBatch(Exception):
    """Report that a batch was not stored, because it equals the one before it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AppendRequest:
    """Hold the rows of some HTTP requests, ready to be stored in one call.

    `keys` are the requests' idempotency keys. `extra_columns` has the names of the unknown columns of each request that
    had any. `repeats` counts the requests that were left out because their keys had been seen before.

    If `batch_rows` is above 0, the rows are the sample of a batch of that many rows. A batch with the `digest` of the
    one before it is a repeat. A `position` is checked and advanced in the step that stores the rows.
    """

    chunks: Sequence[tuple[int, bytes]]
    requests: int = 1
    keys: Collection[bytes] = ()
    extra_columns: Sequence[list[str]] = ()
    repeats: int = 0
    batch_rows: int = 0
    digest: str = ""
    position: Position | None = None


def pack_chunks(batch: Batch) -> list[tuple[int, bytes]]:
    """Cut a batch into chunks, and return the number of rows and the bytes of each."""
    step = max(1, _CHUNK_VALUES // (batch.numbers.shape[1] + batch.categories.shape[1] + 8))
    starts = list(range(0, len(batch), step))
    if batch.contents is not None and len(batch) > 1:
        filled = np.cumsum(content_sizes(batch))[:-1] // _CHUNK_BYTES
        starts = sorted({*starts, *(np.flatnonzero(np.diff(filled, prepend=0)) + 1).tolist()})
    return [(stop - start, batch[start:stop].pack()) for start, stop in pairwise([*starts, len(batch)])]


def content_sizes(batch: Batch) -> list[int]:
    """Return the length of each row's texts and photos together. The list is empty if there are no such columns."""
    return [] if batch.contents is None else [sum(map(len, filter(None, row))) for row in batch.contents.tolist()]


class MonitorStore:
    """Give access to one monitor's keys in Redis."""

    def __init__(self, store: Store, name: str, max_backlog: int | None = None) -> None:
        self._store, self._redis, self.name, self._key = store, store.redis, name, partial(key, name)
        self._max_backlog = max_backlog or BACKLOG_BYTES

    async def append(self, request: AppendRequest, version: str, max_age: float) -> list[bytes]:
        """Store all of the rows or none. If some idempotency keys were seen before, return those and store nothing."""
        extra, details = request.extra_columns, b""
        if extra:
            details = msgspec.json.encode({"time": time.time(), "columns": [name[:80] for name in extra[-1][:20]]})
        arguments: list[Any] = [version, round(max_age * 1000), self._max_backlog, KEYS_KEPT, request.requests]
        staged = sum(len(chunk) for _, chunk in request.chunks) > _AT_ONCE_BYTES
        chunks, refusal = await self._stage(request.chunks) if staged else (request.chunks, None)
        arguments += len(extra), details, request.repeats, "staged" if staged else "batch"
        arguments += request.batch_rows, request.digest, *(request.position or Position("", "", ""))
        arguments += len(request.keys), *request.keys, *(field for chunk in chunks for field in chunk)
        reply = await self._store.run("append", self.name, f"state rows windows keys history {STAGED_KEYS}", *arguments)
        if staged and reply != b"stored":
            with suppress(Unavailable), translate_redis_errors():  # If this fails, `maintain` drops them.
                await self._redis.hdel(self._key("staged"), *(name for _, name in chunks))
                await self._redis.zrem(self._key("staged_order"), *(name for _, name in chunks))
        if reply == b"unstaged" and refusal:
            reply = refusal
        if reply == b"unstaged":
            raise Unavailable("Redis no longer has the first part of this request; nothing was stored")
        if reply == b"repeat":
            raise RepeatedBatch
        if reply == b"moved":
            raise PositionMoved
        if reply == b"swapped":
            raise ReferenceChanged
        if reply in (b"backlog", b"share") and is_placeholder(version):
            problem = "the rows to learn from do not fit in the monitor's backlog"
            raise BacklogFull(f"{problem}; learn from fewer or smaller rows, or fit the reference from files")
        if reply == b"backlog":
            raise BacklogFull(f"{self._max_backlog >> 20} MiB of rows are already waiting to be scored")
        if reply == b"too large" and request.requests == 1:
            raise TooLarge("these rows need more than three quarters of Redis's maxmemory; send fewer at a time")
        if reply in (b"share", b"too large"):
            raise BacklogFull("with these rows, the monitor's unscored rows would exceed its share of Redis's memory")
        if reply == b"full":
            raise RedisFull("Redis is full: it has reached its maxmemory")
        return [] if reply == b"stored" else reply

    async def _stage(self, chunks: Sequence[tuple[int, bytes]]) -> tuple[list[tuple[int, bytes]], bytes | None]:
        """Store the chunks in advance. Return the number of rows and the name of each, and the refusal, if any."""
        named = [(rows, uuid.uuid4().hex.encode()) for rows, _ in chunks]
        for start in range(0, len(chunks), _STAGED_AT_ONCE):
            pairs = zip(named[start : start + _STAGED_AT_ONCE], chunks[start:], strict=False)
            fields = (field for (_, name), (_, chunk) in pairs for field in (name, chunk))
            sizes = self._max_backlog, sum(len(chunk) for _, chunk in chunks[start:])
            reply = await self._store.run("stage", self.name, f"state {STAGED_KEYS}", *sizes, *fields)
            if reply != b"staged":
                return named, reply  # `append` still runs, because it recognises a repeated request.
        return named, None

    async def record_rejection(self, kind: RefusalKind, details: dict[str, Any]) -> None:
        """Count a refused request, and keep its details for the monitor's status."""
        await self._store.run("record_rejection", self.name, "state", kind, msgspec.json.encode(details))

    async def snapshot(self) -> MonitorState:
        """Return the monitor's whole state at this moment."""
        return (await read_states(self._store, [self.name], MonitorState))[self.name]

    async def windows(self, limit: int, skip: int = 0) -> list[bytes]:
        """Return the latest verdicts as JSON, newest first."""
        with translate_redis_errors():
            return await self._redis.lrange(self._key("history"), skip, skip + limit - 1)

    async def incidents(self, limit: int) -> list[bytes]:
        """Return the latest incidents as JSON, newest first. Those of format 1 gain the fields that they lack."""
        with translate_redis_errors():
            stored = await self._redis.zrevrange(self._key("incidents"), 0, limit - 1)
        return [msgspec.json.encode(incident_document(msgspec.json.decode(one, type=Incident))) for one in stored]

    async def rows(
        self, start: int, through: int | None = None, chunks: Sequence[Chunk] = ()
    ) -> tuple[int, Batch | None]:
        """Return the number of the first row and the rows that are still kept, from `start` to the chunk `through`.

        A caller that has those `chunks` already passes them, and they are not read again.
        """
        with translate_redis_errors():
            end = "+" if through is None else through
            chunks = chunks or await self._redis.xrange(self._key("rows"), start + 1, end)
            for _, fields in chunks:
                if b"staged" in fields:
                    fields[b"batch"] = await self._redis.hget(self._key("staged"), fields[b"staged"])
        # If a staged chunk was dropped meanwhile, so were all the chunks before it.
        chunks = list(takewhile(lambda chunk: chunk[1][b"batch"], reversed(chunks)))[::-1]
        if not chunks:
            return start, None
        batches = [Batch.unpack(fields[b"batch"]) for _, fields in chunks]
        first = entry_number(chunks[0][0]) - len(batches[0])
        return max(first, start), Batch.join(batches)[max(0, start - first) :]

    async def window_bounds(self, number: int) -> tuple[int, int, int] | None:
        """Return a window's first row, the row after its last, and its last chunk, or None if it has expired."""
        with translate_redis_errors():
            found = await self._redis.xrange(self._key("windows"), number + 1, number + 1)
        return next(((int(f[b"start"]), int(f[b"stop"]), int(f[b"through"])) for _, f in found), None)

    async def bytes_per_row(self) -> float:
        """Return the mean stored size of the rows since the oldest kept window, or else of all rows so far."""
        with translate_redis_errors():
            oldest = await self._redis.xrange(self._key("windows"), count=1)
        state = await self.snapshot()
        rows, size = next(((int(f[b"through"]), int(f[b"bytes"])) for _, f in oldest), (0, 0))
        return (state.bytes - size) / (state.rows - rows) if state.rows > rows else state.bytes / max(1, state.rows)

    async def is_batch(self, number: int) -> bool:
        """Say whether a window that has not expired is a batch."""
        with translate_redis_errors():
            found = await self._redis.xrange(self._key("windows"), number + 1, number + 1)
        return any(b"batch_rows" in fields for _, fields in found)

    async def window_rows(self, number: int) -> Batch | None:
        """Return the rows of one window, or None if they have expired."""
        if (bounds := await self.window_bounds(number)) is None:
            return None
        start, stop, through = bounds
        first, rows = await self.rows(start, through)
        return None if rows is None or first != start else rows[: stop - start]

    async def served_manifest(self) -> Manifest | None:
        """Return the manifest of the reference that is being served, if there is one."""
        with translate_redis_errors():
            stored = await self._redis.get(self._key("manifest"))
        try:
            return stored and msgspec.json.decode(stored, type=Manifest)
        except msgspec.DecodeError as error:
            raise BadReference(f"this release cannot read the manifest that is being served: {error}") from None

    async def activate(self, manifest: Manifest, deployment: Deployment | None = None) -> bool:
        """Serve a reference, unless `deployment` was superseded. With no deployment, only a first one is served."""
        layout = LEARNING if is_placeholder(manifest.version) else manifest.schema.layout
        learned = deployment.first_row + deployment.rows if deployment and deployment.kind == "learn" else 0
        done: tuple[str, bytes] = "", b""
        if deployment:
            done = deployment.token, msgspec.json.encode(deployment.with_new_token(state=DeploymentState.DONE))
        document = msgspec.json.encode(manifest, enc_hook=str)  # A fresh manifest's notes are a subclass of str.
        most_bytes = WINDOW_BYTES if manifest.schema.contents else 0
        served = manifest.version, layout, manifest.window_rows, manifest.segment, most_bytes, document
        return bool(await self._store.run("activate", self.name, "state windows manifest", *served, learned, *done))

    async def submit(self, deployment: Deployment) -> None:
        """Make this the monitor's latest deployment, which supersedes any other."""
        await self._store.run("cas_deployment", self.name, "state", "*", msgspec.json.encode(deployment), 0)

    async def replace_deployment(self, seen: Deployment | None, deployment: Deployment, *, idle: float = 0) -> bool:
        """Replace `seen`. Return False if it is not the latest, or was written in the last `idle` seconds."""
        arguments = seen.token if seen else "", msgspec.json.encode(deployment), round(idle * 1000)
        return bool(await self._store.run("cas_deployment", self.name, "state", *arguments))

    async def set_folder_error(self, error: str | None) -> None:
        """Record why the version in the models folder cannot be served. None clears the record."""
        with translate_redis_errors():
            await self._redis.hset(self._key("state"), "folder_error", error or "")

    async def remove(self) -> bool:
        """Delete the monitor's state. Return False if it was not being served."""
        return bool(await self._store.run("remove", self.name, f"{_ALL_KEYS} {LABEL_KEYS}"))
