"""Keep a copy on disk of the incidents and problems that a receiver was told are open.

Redis has the record. The copy serves when Redis loses that record while no replica is running.
"""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from latentwatch.alarms.delivery import ReceiverState
from latentwatch.data.reference_files import replace_file

log = logging.getLogger(__name__)


def cache_folder(state: Path, redis_url: str | None) -> Path:
    """Return a folder in `state` for the Redis in the settings, if any. Services on other servers must not share it."""
    url = urlsplit(redis_url or "")
    server = url.netloc.rpartition("@")[2] + url.path  # This leaves out the password.
    return state / "notified" / hashlib.sha256(server.encode()).hexdigest()[:12]


class DiskCache:
    """Keep one file for each monitor that has something open. Delivery goes on if the folder cannot be used."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._has_failed = folder, False
        self._saved: dict[str, set[str]] = {}  # These are the ids in each monitor's file.

    def load(self) -> dict[str, ReceiverState]:
        """Return the saved state of each monitor."""
        states = {}
        for file in self._folder.glob("[!.]*.json"):
            with suppress(OSError, msgspec.DecodeError):
                states[file.stem] = msgspec.json.decode(file.read_bytes(), type=ReceiverState)
        self._saved = {monitor: set(state.open) for monitor, state in states.items()}
        return states

    def is_current(self, monitor: str, state: ReceiverState) -> bool:
        """Return whether the monitor's file already lists what is open in `state`."""
        return self._saved.get(monitor, set()) == {id for id, item in state.open.items() if item.attempted}

    def save(self, monitor: str, state: ReceiverState) -> None:
        """Write the monitor's file, or delete it if nothing is open."""
        items, file = {id: item for id, item in state.open.items() if item.attempted}, self._folder / f"{monitor}.json"
        try:
            if items:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                replace_file(file, msgspec.json.encode(ReceiverState(open=items)))
                self._saved[monitor] = set(items)
            else:
                self._saved.pop(monitor, None)
                file.unlink(missing_ok=True)
        except OSError as error:
            if not self._has_failed:
                log.warning("cannot keep a copy of the open incidents in %s: %s", self._folder, error.strerror)
            self._has_failed = True
