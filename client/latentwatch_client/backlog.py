"""The bounded queue between the caller and the sender, and the count of what became of each row."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

Reason = Literal[
    "queue_full", "unreadable", "refused", "too_large", "unauthorized", "unknown_monitor", "unavailable", "closed"
]

_ENTRY_OVERHEAD = 64  # bytes


@dataclass(frozen=True, slots=True)
class Stats:
    """In rows. A mirrored request counts as one until its rows are known."""

    sent: int
    queued: int
    dropped: dict[str, int]  # by reason
    last_error: str | None


@dataclass(frozen=True, slots=True)
class Mirrored:
    """A model's request, still unparsed."""

    body: bytes
    headers: dict[str, str]
    extract: Callable[[Any], Any] | None

    def __len__(self) -> int:
        return len(self.body) + 1000  # with its headers


Entry = bytes | Mirrored  # bytes are a pickled row and its id


class Backlog:
    def __init__(self, max_bytes: int, start_sender: Callable[[], None]) -> None:
        self._max_bytes, self._start_sender = max_bytes, start_sender
        self.closed = False
        self.reset()

    def reset(self) -> None:
        """Also after a fork: the queued rows are the parent's to send, and its threads are gone."""
        self._lock = threading.RLock()  # a signal handler may log while its thread is logging
        self._progress = threading.Condition(self._lock)
        self.hurry = threading.Event()
        self._entries: deque[Entry] = deque()
        self._has_sender = False
        self._bytes = self._queued = self._sent = 0
        self._taken = self._finished = 0  # entries
        self._dropped: Counter[str] = Counter()
        self.last_error: str | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, entry: Entry) -> None:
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

    def turn_away(self, reason: Reason, error: str) -> None:
        """A row that never entered the queue."""
        with self._lock:
            self._dropped[reason] += 1
            self.last_error = error
            with suppress(RuntimeError):  # no thread can be started
                self._need_sender()  # which will warn of it

    def _need_sender(self) -> None:
        if not self._has_sender:
            self._start_sender()
            self._has_sender = True

    def take(self, most_bytes: int) -> list[Entry]:
        """The oldest entries. They take up their room until `finish`."""
        taken: list[Entry] = []
        with self._lock:
            while self._entries and most_bytes > 0:
                taken.append(self._entries.popleft())
                most_bytes -= len(taken[-1]) + _ENTRY_OVERHEAD
            self._taken += len(taken)
        return taken

    def expand(self, rows: int) -> None:
        """A mirrored request has turned out to hold this many rows."""
        with self._lock:
            self._queued += 0 if self.closed else rows - 1

    def settle(self, rows: int, reason: Reason | None = None) -> None:
        with self._lock:
            if self.closed:
                return
            self._queued -= rows
            if reason:
                self._dropped[reason] += rows
            else:
                self._sent += rows

    def finish(self, entries: list[Entry]) -> None:
        size = sum(map(len, entries)) + _ENTRY_OVERHEAD * len(entries)
        with self._lock:
            self._bytes -= size
            self._finished += len(entries)
            self._progress.notify_all()

    def is_filling(self) -> bool:
        return 4 * self._bytes > self._max_bytes

    def release_sender(self) -> bool:
        """False if there is work after all. Otherwise the next row starts a new sender."""
        with self._lock:
            self._has_sender = bool(self._entries)
            return not self._has_sender

    def flush(self, timeout: float) -> bool:
        with self._lock:
            goal = self._taken + len(self._entries)
            self.hurry.set()
            self._progress.wait_for(lambda: self.closed or self._finished >= goal, timeout)
            return self._finished >= goal

    def close(self) -> None:
        with self._lock:
            self._dropped += Counter(closed=self._queued)
            self.closed, self._queued = True, 0
            self._entries.clear()
            self.hurry.set()
            self._progress.notify_all()

    def stats(self) -> Stats:
        with self._lock:
            return Stats(self._sent, self._queued, dict(self._dropped), self.last_error)
