"""Queue rows between the caller and the sender thread, and count what happens to each row."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

Reason = Literal[
    "queue_full", "unreadable", "refused", "too_large", "unauthorized", "unknown_monitor", "unavailable", "closed"
]

_ENTRY_OVERHEAD = 64  # This is roughly the memory in bytes that Python needs for an entry besides its content.


@dataclass(frozen=True, slots=True)
class Stats:
    """What has happened to the logged rows. A mirrored request counts as one row until it has been parsed.

    Attributes:
        sent: The rows that the service accepted.
        queued: The rows that are waiting or being sent.
        dropped: The rows that were dropped, by reason.
        last_error: The most recent error. It may quote a row's value.
    """

    sent: int
    queued: int
    dropped: dict[str, int]
    last_error: str | None


@dataclass(frozen=True, slots=True)
class Mirrored:
    """A request to a model, which has not been parsed yet."""

    body: bytes
    headers: dict[str, str]
    extract: Callable[[Any], Any] | None

    def __len__(self) -> int:
        return len(self.body) + 1000  # The extra bytes are an estimate for the headers.


Entry = bytes | Mirrored  # Bytes hold a pickled row and its id.


class Backlog:
    """A thread-safe queue that is bounded in bytes. Setting `wake` wakes the sender thread."""

    def __init__(self, max_bytes: int, start_sender: Callable[[], None]) -> None:
        self._max_bytes, self._start_sender = max_bytes, start_sender
        self.closed = False
        self.reset()

    def reset(self) -> None:
        """Start with an empty queue. A forked child calls this, as it has neither its parent's rows nor its threads."""
        self._lock = threading.RLock()  # It is re-entrant because a signal handler may log during a `log`.
        self._progress = threading.Condition(self._lock)
        self.wake = threading.Event()
        self._entries: deque[Entry] = deque()
        self._has_sender = False
        self._bytes = self._queued = self._sent = 0
        self._taken = self._finished = 0  # These count entries, not rows.
        self._dropped: Counter[str] = Counter()
        self.last_error: str | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, entry: Entry) -> None:
        """Queue an entry, or count it as dropped if the queue is full or closed."""
        size = len(entry) + _ENTRY_OVERHEAD
        with self._lock:
            if self.closed or self._bytes + size > self._max_bytes:
                self._dropped["closed" if self.closed else "queue_full"] += 1
                return
            if not self._has_sender:
                self._need_sender()
            self._entries.append(entry)
            self._bytes += size
            self._queued += 1

    def drop_unqueued(self, reason: Reason, error: str) -> None:
        """Count a row that is dropped before it enters the queue."""
        with self._lock:
            self._dropped[reason] += 1
            self.last_error = error
            with suppress(RuntimeError):  # This is raised if no thread can be started.
                self._need_sender()  # The sender logs the warning.

    def _need_sender(self) -> None:
        if not self._has_sender:
            self._start_sender()
            self._has_sender = True

    def take(self, most_bytes: int) -> list[Entry]:
        """Remove and return the oldest entries. They count towards the queue's size until `finish` is called."""
        taken: list[Entry] = []
        with self._lock:
            while self._entries and most_bytes > 0:
                taken.append(self._entries.popleft())
                most_bytes -= len(taken[-1]) + _ENTRY_OVERHEAD
            self._taken += len(taken)
        return taken

    def expand(self, rows: int) -> None:
        """Record that a mirrored request, which counted as one row, holds this many rows."""
        with self._lock:
            self._queued += 0 if self.closed else rows - 1

    def count_outcome(self, rows: int, reason: Reason | None = None) -> None:
        """Count queued rows as sent, or as dropped if there is a reason."""
        with self._lock:
            if self.closed:
                return
            self._queued -= rows
            if reason:
                self._dropped[reason] += rows
            else:
                self._sent += rows

    def finish(self, entries: list[Entry]) -> None:
        """Free the space of entries that `take` returned, and wake any thread that waits in `flush`."""
        size = sum(map(len, entries)) + _ENTRY_OVERHEAD * len(entries)
        with self._lock:
            self._bytes -= size
            self._finished += len(entries)
            self._progress.notify_all()

    def is_filling(self) -> bool:
        """Tell whether the queue is more than a quarter full."""
        return 4 * self._bytes > self._max_bytes

    def release_sender(self) -> bool:
        """Let the sender thread end, unless there is work for it. The next row starts a new thread."""
        with self._lock:
            self._has_sender = bool(self._entries)
            return not self._has_sender

    def flush(self, timeout: float) -> bool:
        """Wait until every entry queued so far is finished. Return False if the time runs out."""
        with self._lock:
            goal = self._taken + len(self._entries)
            self.wake.set()
            self._progress.wait_for(lambda: self.closed or self._finished >= goal, timeout)
            return self._finished >= goal

    def close(self) -> None:
        """Count the queued rows as dropped, and drop all later ones."""
        with self._lock:
            self._dropped += Counter(closed=self._queued)
            self.closed, self._queued = True, 0
            self._entries.clear()
            self.wake.set()
            self._progress.notify_all()

    def stats(self) -> Stats:
        """Return a consistent copy of the counts."""
        with self._lock:
            return Stats(self._sent, self._queued, dict(self._dropped), self.last_error)
